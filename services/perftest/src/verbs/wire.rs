//! The set-up's messages. The client sends each one first, and the server answers in kind.

use core::fmt::Write;

use bareib_infiniband::{Lid, Mtu, Psn, Qpn};
use bareib_rdma::{RemoteAddress, RemoteKey, RemoteMemory};

use super::options::Options;
use super::plan::Plan;
use crate::Error;

/// That of Debian 13's perftest 25.01.0. Later ones hold back what this one does not know.
const VERSION: &[u8] = b"6.24\0";
const MAJOR_VERSION: u8 = 6;
/// In the byte after the version, which the stock programs leave zero. They never say which test they
/// run, and read no further than the version's end. So two images know each other by this, and the
/// client then tells its plan.
const IS_IMAGE: u8 = 0x40;
pub(crate) const MAX_24_BITS: u64 = 0xff_ffff;

/// The stock programs spread small messages over a page, so no buffer is smaller.
pub(crate) const PAGE_BYTES: usize = 4096;
pub(crate) const CACHE_LINE_BYTES: u32 = 64;
pub(crate) const KEYS_BYTES: usize = 59;
/// The connection manager's connection carries keys as numbers, in so many bytes.
pub(crate) const BINARY_KEYS_BYTES: usize = 56;
pub(crate) const MESSAGE_BYTES: usize = 128;

/// A message, padded with zeros.
pub(crate) type Message = [u8; MESSAGE_BYTES];

/// The kinds of message, in the order in which they first come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Version,
    /// A command line, between two images.
    Plan,
    PageSize,
    CacheLine,
    Mtu,
    /// Sent again and again, as a way to wait for the peer.
    Keys,
    /// One figure of a report.
    Word,
}

impl Kind {
    /// What follows the greeting in every test.
    pub(crate) const OPENING: [Self; 3] = [Self::PageSize, Self::CacheLine, Self::Mtu];

    /// What a message after the test is, by its first eight bytes.
    pub(crate) fn after_test(start: &Message) -> Self {
        if start[0].is_ascii_hexdigit() && start[4] == b':' { Self::Keys } else { Self::Word }
    }

    pub(crate) fn bytes(self) -> usize {
        [16, MESSAGE_BYTES, 4, 4, 2, KEYS_BYTES, 8][self as usize]
    }
}

pub(crate) fn message(start: &[u8]) -> Message {
    let mut message = [0; _];
    message[..start.len()].copy_from_slice(start);
    message
}

/// The big-endian number that a message of this kind holds.
pub(crate) fn number(kind: Kind, message: &Message) -> u64 {
    big_endian(&message[..kind.bytes()])
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub(crate) fn version(is_image: bool) -> Message {
    let mut message = message(VERSION);
    message[VERSION.len()] = if is_image { IS_IMAGE } else { 0 };
    message
}

/// Checks the peer's version, and returns whether it is an image.
pub(crate) fn read_version(message: &Message) -> Result<bool, Error> {
    let text = str::from_utf8(&message[..VERSION.len()]).map_err(|_| Error::Protocol)?;
    let (major, minor) = text.trim_end_matches('\0').split_once('.').ok_or(Error::Protocol)?;
    match major.parse().ok().zip(minor.parse().ok()).ok_or(Error::Protocol)? {
        (MAJOR_VERSION, _) => Ok(message[VERSION.len()] == IS_IMAGE),
        (major, minor) => Err(Error::Version(major, minor)),
    }
}

pub(crate) fn plan(plan: &Plan) -> Message {
    message(heapless::format!(MESSAGE_BYTES; "{plan}").expect("the longest fits").as_bytes())
}

pub(crate) fn read_plan(message: &Message) -> Result<Plan, Error> {
    let text = str::from_utf8(message).map_err(|_| Error::Protocol)?;
    let mut words = text.trim_end_matches('\0').split_whitespace();
    let options = Options::parse(words.next().unwrap_or_default(), &mut words);
    options.map(|options| options.plan).map_err(|_| Error::Protocol)
}

/// Its code, as one decimal digit.
pub(crate) fn mtu(mtu: Mtu) -> Message {
    message(&[b'0' + mtu.0 % 10])
}

pub(crate) fn read_mtu(message: &Message) -> Result<Mtu, Error> {
    let mtu = Mtu(message[0].wrapping_sub(b'0'));
    mtu.bytes().map(|_| mtu).ok_or(Error::Protocol)
}

/// One side's queue pair and buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keys {
    pub(crate) lid: Lid,
    /// How many RDMA reads it answers at once. The stock programs say 1 unless they test reads.
    pub(crate) reads: u8,
    pub(crate) qpn: Qpn,
    pub(crate) psn: Psn,
    pub(crate) memory: RemoteMemory,
}

bareib_infiniband::wire_struct! {
    struct BinaryKeys[BINARY_KEYS_BYTES] {
        lid: Lid = (2, 0, 16),
        reads: u8 = (7, 0, 8),
        qpn: Qpn = (9, 0, 24),
        psn: Psn = (13, 0, 24),
        key: RemoteKey = (16, 0, 32),
        address: RemoteAddress = (24, 0, 64),
    }
}

impl Keys {
    /// Each field's hexadecimal digits. The last names a shared receive queue, which we do not use.
    const DIGITS: [usize; 7] = [4, 4, 6, 6, 8, 16, 8];

    pub(crate) fn to_message(self) -> Message {
        let Self { lid, reads, qpn, psn, memory: RemoteMemory { address, key } } = self;
        let values: [u64; 7] =
            [lid.0.into(), reads.into(), qpn.0.into(), psn.0.into(), key.0.into(), address.0, 0];
        let mut text = heapless::String::<KEYS_BYTES>::new();
        for (value, digits) in values.iter().zip(Self::DIGITS) {
            _ = write!(text, "{value:0digits$x}:");
        }
        text.pop();
        message(text.as_bytes())
    }

    pub(crate) fn to_binary(self) -> [u8; BINARY_KEYS_BYTES] {
        let Self { lid, reads, qpn, psn, memory: RemoteMemory { address, key } } = self;
        BinaryKeys { lid, reads, qpn, psn, key, address }.to_bytes()
    }

    pub(crate) fn from_binary(bytes: &[u8; BINARY_KEYS_BYTES]) -> Self {
        let BinaryKeys { lid, reads, qpn, psn, key, address } = BinaryKeys::from_bytes(bytes);
        Self { lid, reads, qpn, psn, memory: RemoteMemory { address, key } }
    }

    pub(crate) fn read(message: &Message) -> Result<Self, Error> {
        let (text, end) = (&message[..KEYS_BYTES - 1], message[KEYS_BYTES - 1]);
        let mut fields = str::from_utf8(text).map_err(|_| Error::Protocol)?.split(':');
        let mut next = |most: u64| {
            let value = fields.next().and_then(|field| u64::from_str_radix(field, 16).ok());
            value.filter(|&value| value <= most).ok_or(Error::Protocol)
        };
        let (lid, reads) = (Lid(next(u16::MAX.into())? as u16), next(u8::MAX.into())? as u8);
        let (qpn, psn) = (Qpn(next(MAX_24_BITS)? as u32), Psn(next(MAX_24_BITS)? as u32));
        let key = RemoteKey(next(u32::MAX.into())? as u32);
        let memory = RemoteMemory { key, address: RemoteAddress(next(u64::MAX)?) };
        match end {
            0 => Ok(Self { lid, reads, qpn, psn, memory }),
            _ => Err(Error::Unsupported("a GID index (-x)")),
        }
    }
}

/// Reads `bytes` as each kind of message, and returns whether they are a version, a plan or keys.
///
/// # Panics
///
/// If what was read does not survive being written.
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub, reason = "tests share it"))]
pub fn check_message(bytes: &[u8]) -> bool {
    use super::figures::{Bandwidth, Results, Unit};
    let message = message(&bytes[..bytes.len().min(MESSAGE_BYTES)]);
    let report =
        Bandwidth::from_words(core::array::from_fn(|at| big_endian(&message[8 * at..][..8])));
    let shown =
        heapless::format!(512; "{}{:?}", Results::Bandwidth(report).row(Unit::Mib), report.unit());
    assert!(shown.is_ok());
    assert!(read_mtu(&message).is_err() || read_mtu(&message).map(mtu).unwrap()[0] == message[0]);
    let told = read_plan(&message).inspect(|it| {
        assert!(read_plan(&plan(it)).is_ok_and(|again| again.agrees_with(it)));
    });
    let binary = Keys::from_binary(message.first_chunk().expect("a message is longer"));
    assert_eq!(Keys::read(&binary.to_message()).map(Keys::to_binary), Ok(binary.to_binary()));
    let keys =
        Keys::read(&message).inspect(|keys| assert_eq!(Keys::read(&keys.to_message()), Ok(*keys)));
    read_version(&message).is_ok() || told.is_ok() || keys.is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEYS: &[u8] = b"0003:0010:000219:a1b2c3:08010100:00007f1122334000:00000000";

    #[test]
    fn keys_are_laid_out_as_the_stock_programs_have_them() {
        let memory =
            RemoteMemory { address: RemoteAddress(0x7f11_2233_4000), key: RemoteKey(0x0801_0100) };
        let keys = Keys { lid: Lid(3), reads: 16, qpn: Qpn(0x219), psn: Psn(0xa1_b2c3), memory };
        assert_eq!(keys.to_message(), message(KEYS));
        assert_eq!(Keys::read(&message(KEYS)), Ok(keys));
        let with_gid = message(&[&KEYS[..50], b"fe:80:00:"].concat());
        assert_eq!(Keys::read(&with_gid), Err(Error::Unsupported("a GID index (-x)")));
    }

    #[test]
    fn only_version_six_is_spoken() {
        assert_eq!(read_version(&message(b"6.24")), Ok(false));
        assert_eq!(read_version(&message(b"6.28")), Ok(false));
        assert_eq!(read_version(&message(b"5.60")), Err(Error::Version(5, 60)));
        assert_eq!(read_version(&message(b"GET / HTTP/1.1")), Err(Error::Protocol));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plan_that_is_read_can_be_told_again(
            line in "ib_(send|write|atomic)_(bw|lat)( -[abRz]| -[snqtm] [0-9]{1,4}| -c U[CD]| --reversed){0,5}",
        ) {
            check_message(line.as_bytes());
        }

        #[test]
        fn damaged_keys_are_refused_or_survive_being_written(at in 0..KEYS_BYTES, byte in any::<u8>()) {
            let mut damaged = message(KEYS);
            damaged[at] = byte;
            check_message(&damaged);
        }
    }
}

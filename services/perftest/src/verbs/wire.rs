//! The set-up's messages. The client sends each one first, and the server answers in kind.

use core::fmt::Write;

use bareib_infiniband::{Lid, Mtu, Psn, Qpn};
use bareib_rdma::{RemoteAddress, RemoteKey, RemoteMemory};

use super::plan::{Length, Plan};
use crate::Error;

/// That of Debian 13's perftest 25.01.0. Later ones hold back what this one does not know.
const VERSION: &[u8] = b"6.24\0";
const MAJOR_VERSION: u8 = 6;
/// In the byte after the version, which the stock programs leave zero.
const HAS_PLAN: u8 = 0x80;
const IS_TIMED: u8 = 0x10;
const IS_DUPLEX: u8 = 0x08;
const PROGRAM: u8 = 0x07;
pub(crate) const MAX_24_BITS: u64 = 0xff_ffff;

/// The stock programs spread small messages over a page, so no buffer is smaller.
pub(crate) const PAGE_BYTES: usize = 4096;
pub(crate) const CACHE_LINE_BYTES: u32 = 64;
pub(crate) const KEYS_BYTES: usize = 59;

/// A message, padded with zeros.
pub(crate) type Message = [u8; KEYS_BYTES];

/// The kinds of message. The first four open every test, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Version,
    PageSize,
    CacheLine,
    Mtu,
    /// Sent again and again, as a way to wait for the peer.
    Keys,
    /// One figure of a report.
    Word,
}

impl Kind {
    pub(crate) const OPENING: [Self; 4] =
        [Self::Version, Self::PageSize, Self::CacheLine, Self::Mtu];

    /// What a message after the test is, by its first eight bytes.
    pub(crate) fn after_test(start: &Message) -> Self {
        if start[0].is_ascii_hexdigit() && start[4] == b':' { Self::Keys } else { Self::Word }
    }

    pub(crate) fn bytes(self) -> usize {
        [16, 4, 4, 2, KEYS_BYTES, 8][self as usize]
    }
}

pub(crate) fn message(start: &[u8]) -> Message {
    let mut message = [0; KEYS_BYTES];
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

/// Our version. The stock programs never say which test they run, and read no further than the
/// version's end. So our client puts its plan there, for a server that is another image.
pub(crate) fn version(plan: Option<&Plan>) -> Message {
    let mut message = message(VERSION);
    if let Some(plan) = plan {
        let (timed, count) = match plan.length {
            Length::Iterations(count) => (0, count),
            Length::Seconds(seconds) => (IS_TIMED, seconds),
        };
        let duplex = if plan.is_duplex { IS_DUPLEX } else { 0 };
        message[5] = HAS_PLAN | timed | duplex | plan.program() as u8;
        message[6..8].copy_from_slice(&plan.depth.to_be_bytes());
        message[8..12].copy_from_slice(&plan.bytes.to_be_bytes());
        message[12..16].copy_from_slice(&count.to_be_bytes());
    }
    message
}

/// Checks the peer's version, and returns its plan if it has told that.
pub(crate) fn read_version(message: &Message) -> Result<Option<Plan>, Error> {
    let text = str::from_utf8(&message[..VERSION.len()]).map_err(|_| Error::Protocol)?;
    let (major, minor) = text.trim_end_matches('\0').split_once('.').ok_or(Error::Protocol)?;
    let (major, minor) = major.parse().ok().zip(minor.parse().ok()).ok_or(Error::Protocol)?;
    let (flags, count) = (message[5], big_endian(&message[12..16]) as u32);
    if major != MAJOR_VERSION {
        return Err(Error::Version(major, minor));
    } else if flags & HAS_PLAN == 0 {
        return Ok(None);
    }
    let plan = Plan {
        is_duplex: flags & IS_DUPLEX != 0,
        depth: big_endian(&message[6..8]) as u16,
        bytes: big_endian(&message[8..12]) as u32,
        length: if flags & IS_TIMED != 0 {
            Length::Seconds(count)
        } else {
            Length::Iterations(count)
        },
        ..Plan::usual((flags & PROGRAM).into()).ok_or(Error::Protocol)?
    };
    if plan.is_valid() { Ok(Some(plan)) } else { Err(Error::Protocol) }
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

    pub(crate) fn read(message: &Message) -> Result<Self, Error> {
        let [text @ .., end] = message;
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

/// Reads `bytes` as each kind of message, and returns whether they are a version or keys.
///
/// # Panics
///
/// If what was read does not survive being written.
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub, reason = "tests share it"))]
pub fn check_message(bytes: &[u8]) -> bool {
    use super::figures::{Bandwidth, Results};
    let message = message(&bytes[..bytes.len().min(KEYS_BYTES)]);
    let report =
        Bandwidth::from_words(core::array::from_fn(|at| big_endian(&message[8 * at..][..8])));
    let shown = heapless::format!(512; "{}{:?}", Results::Bandwidth(report), report.unit());
    assert!(shown.is_ok());
    assert!(read_mtu(&message).is_err() || read_mtu(&message).map(mtu).unwrap()[0] == message[0]);
    let plan = read_version(&message).inspect(|plan| {
        assert!(plan.is_none_or(|plan| plan.is_valid()));
        assert_eq!(read_version(&version(plan.as_ref())), Ok(*plan));
    });
    let keys =
        Keys::read(&message).inspect(|keys| assert_eq!(Keys::read(&keys.to_message()), Ok(*keys)));
    plan.is_ok() || keys.is_ok()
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
        assert_eq!(read_version(&message(b"6.24")), Ok(None));
        assert_eq!(read_version(&message(b"6.28")), Ok(None));
        assert_eq!(read_version(&message(b"5.60")), Err(Error::Version(5, 60)));
        assert_eq!(read_version(&message(b"GET / HTTP/1.1")), Err(Error::Protocol));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plan_that_is_read_is_valid_and_can_be_told_again(
            flags in any::<u8>(), depth in 0..300_u16, bytes in 0..9_u32 << 20, count in 0..99_999_u32,
        ) {
            let fields = [VERSION, &[flags], &depth.to_be_bytes(), &bytes.to_be_bytes(), &count.to_be_bytes()];
            check_message(&fields.concat());
        }

        #[test]
        fn damaged_keys_are_refused_or_survive_being_written(at in 0..KEYS_BYTES, byte in any::<u8>()) {
            let mut damaged = message(KEYS);
            damaged[at] = byte;
            check_message(&damaged);
        }
    }
}

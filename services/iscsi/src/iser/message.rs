//! The messages of RFC 7145, 9.2, and the words of a connection's set-up (IBA annex A12).

use bareib_rdma::{PRIVATE_DATA_BYTES, PrivateData, RemoteAddress, RemoteKey, RemoteMemory};

use crate::pdu::{Field, HEADER_BYTES, Header, flag, opcode};

pub(super) const PREFIX_BYTES: usize = 28;
/// What a message has beside its PDU's additional headers and data.
pub(super) const HEADERS_BYTES: usize = PREFIX_BYTES + HEADER_BYTES;

pub(super) const KIND_MASK: u8 = 0xf0;
const CONTROL: u8 = 0x10;
/// The flag that says that the initiator has named its memory, and where in the prefix it has.
const TO_WRITE: (u8, usize) = (0x08, 4);
const TO_READ: (u8, usize) = (0x04, 16);

const NO_ZERO_BASED_ADDRESSES: u8 = 0x80;
const NO_INVALIDATION: u8 = 0x40;

/// Our reply to a request for a connection, and whether responses are to invalidate their keys.
pub(super) fn terms(request: &PrivateData) -> (PrivateData, bool) {
    let mut reply = [0; PRIVATE_DATA_BYTES];
    reply[0] = NO_ZERO_BASED_ADDRESSES | request[0] & NO_INVALIDATION;
    (reply, request[0] & NO_INVALIDATION == 0)
}

/// A PDU from the initiator.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Message<'a> {
    pub(super) header: Header,
    pub(super) data: &'a [u8],
    /// Where the data of a command lies. Every command that moves any has this.
    pub(super) remote: Option<RemoteMemory>,
}

impl<'a> Message<'a> {
    /// An error names what was sent.
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, &'static str> {
        const SHORT: &str = "a message shorter than its headers";
        let (prefix, rest) = bytes.split_first_chunk::<PREFIX_BYTES>().ok_or(SHORT)?;
        if prefix[0] & KIND_MASK != CONTROL {
            return Err("an iSER message that carries no PDU");
        }
        let (header, rest) = rest.split_first_chunk().ok_or(SHORT)?;
        let header = Header(*header);
        let padded = rest.get(header.additional_bytes()..).ok_or(SHORT)?;
        let data = (padded.get(..header.data_bytes()))
            .filter(|data| padded.len() <= data.len().next_multiple_of(4))
            .ok_or("a message whose length is not that of its PDU")?;
        if header.opcode() != opcode::COMMAND || !header.has(flag::READ | flag::WRITE) {
            return Ok(Self { header, data, remote: None });
        }
        let (is_named, at) = if header.has(flag::WRITE) { TO_WRITE } else { TO_READ };
        let remote = remote_memory(&prefix[at..]).filter(|_| prefix[0] & is_named != 0);
        if remote.is_none() && header.get(Field::EXPECTED_LENGTH) > 0 {
            return Err("a command without the key to its data");
        }
        Ok(Self { header, data, remote })
    }
}

fn remote_memory(bytes: &[u8]) -> Option<RemoteMemory> {
    let (key, rest) = bytes.split_first_chunk()?;
    let address = RemoteAddress(u64::from_be_bytes(*rest.first_chunk()?));
    Some(RemoteMemory { address, key: RemoteKey(u32::from_be_bytes(*key)) })
}

/// Writes a message at the start of `room`, and returns its length.
#[inline]
pub(super) fn write(room: &mut [u8], header: &Header, data: &[u8]) -> usize {
    let bytes = HEADERS_BYTES + data.len();
    room[..PREFIX_BYTES].fill(0);
    room[0] = CONTROL;
    room[PREFIX_BYTES..HEADERS_BYTES].copy_from_slice(&header.0);
    room[HEADERS_BYTES..bytes].copy_from_slice(data);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(prefix_flags: u8, flags: u8, expected_bytes: u32) -> Vec<u8> {
        let header = Header::new(opcode::COMMAND, flags, 7);
        let header = header.with(Field::EXPECTED_LENGTH, expected_bytes);
        [prefix_flags].into_iter().chain(1..28).chain(header.0).collect()
    }

    #[test]
    fn a_command_takes_the_memory_of_its_own_direction() {
        let remote = |bytes: Vec<u8>| {
            Message::parse(&bytes).map(|it| it.remote.map(|it| (it.key.0, it.address.0)))
        };
        let (to_write, to_read) =
            ((0x0405_0607, 0x0809_0a0b_0c0d_0e0f), (0x1011_1213, 0x1415_1617_1819_1a1b));
        assert_eq!(remote(command(0x18, 0xa0, 512)), Ok(Some(to_write)));
        assert_eq!(remote(command(0x14, 0xc0, 512)), Ok(Some(to_read)));
        assert_eq!(remote(command(0x1c, 0xe0, 512)), Ok(Some(to_write)));
        assert_eq!(remote(command(0x1c, 0x80, 512)), Ok(None));
        assert_eq!(remote(command(0x10, 0xc0, 0)), Ok(None));
        for (prefix_flags, flags) in [(0x14, 0xa0), (0x18, 0xc0), (0x10, 0xc0)] {
            assert!(remote(command(prefix_flags, flags, 1)).is_err());
        }
    }

    #[test]
    fn invalidation_is_used_unless_the_initiator_declines_it() {
        for (asked, reply, is_used) in [(0x80, 0x80, true), (0xc0, 0xc0, false), (0x3f, 0x80, true)]
        {
            let terms = terms(&[asked; PRIVATE_DATA_BYTES]);
            assert_eq!((&terms.0[..4], terms.1), (&[reply, 0, 0, 0][..], is_used));
        }
    }

    #[test]
    fn a_message_reads_back_only_at_its_own_length_or_padded() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let data: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            let header = Header::new(opcode::NOP_OUT, random.u8(..), random.u32(..));
            let (header, mut room) = (header.with_data_bytes(data.len()), [0xff; 128]);
            let bytes = write(&mut room, &header, &data);
            for length in 0..room.len() {
                let is_right = (bytes..=bytes.next_multiple_of(4)).contains(&length);
                let message = is_right.then_some(Message { header, data: &data, remote: None });
                assert_eq!(Message::parse(&room[..length]).ok(), message);
            }
        }
    }

    #[test]
    fn a_damaged_command_that_passes_has_its_data_and_its_key() {
        let (mut random, mut passed) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let mut bytes = command(0x18, 0xa0, 512);
            bytes.resize(HEADERS_BYTES + 4 * random.usize(..2), 0);
            for _ in 0..random.usize(..4) {
                bytes[random.usize(..HEADERS_BYTES)] ^= 1 << random.u8(..8);
            }
            let Ok(Message { header, data, remote }) = Message::parse(&bytes) else { continue };
            let moves_data = header.opcode() == opcode::COMMAND
                && header.has(flag::READ | flag::WRITE)
                && header.get(Field::EXPECTED_LENGTH) > 0;
            assert!(data.len() == header.data_bytes() && (remote.is_some() || !moves_data));
            passed += 1;
        }
        assert!((5_000..15_000).contains(&passed), "{passed}");
    }
}

//! The exchange that may open a session (RFC 7145, 5.1.3, 9.3 and 9.4).

use super::message::{KIND_MASK, PREFIX_BYTES};

const HELLO: u8 = 0x20;
const REPLY: u8 = 0x30;
const REJECTED: u8 = 0x01;
const VERSION: u8 = 10;

/// Our answer to a Hello.
pub(super) struct Reply {
    pub(super) is_accepted: bool,
    /// How many RDMA reads we may have under way.
    pub(super) reads: u16,
}

impl Reply {
    /// Answers a session's first message, if that is a Hello. An error names what was sent.
    pub(super) fn to(
        message: &[u8],
        needs_hello: Option<bool>,
        own_reads: u16,
    ) -> Result<Option<Self>, &'static str> {
        let is_hello = message.first().is_some_and(|first| first & KIND_MASK == HELLO);
        if needs_hello.is_some_and(|is_needed| is_needed != is_hello) {
            return Err("a first message that contradicts its iSERHelloRequired");
        }
        match *message {
            _ if !is_hello => Ok(None),
            [_, versions, high, low, ..] if message.len() == PREFIX_BYTES => Ok(Some(Self {
                is_accepted: (versions & 0xf..=versions >> 4).contains(&VERSION),
                reads: u16::from_be_bytes([high, low]).min(own_reads),
            })),
            _ => Err("a Hello of the wrong length"),
        }
    }

    /// Writes it at the start of `room`, and returns its length.
    pub(super) fn write(&self, room: &mut [u8]) -> usize {
        let kind = if self.is_accepted { REPLY } else { REPLY | REJECTED };
        let [high, low] = self.reads.to_be_bytes();
        room[..PREFIX_BYTES].fill(0);
        room[..4].copy_from_slice(&[kind, VERSION << 4 | VERSION, high, low]);
        PREFIX_BYTES
    }
}

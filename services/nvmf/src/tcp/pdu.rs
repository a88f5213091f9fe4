//! The headers of NVMe over TCP.

use bareib_checksum::Crc32c;
use bareib_storage::BUFFER_BYTES;

use crate::wire::{Command, u16_at, u32_at};

pub(super) mod kind {
    pub(in crate::tcp) const INITIALIZE_REQUEST: u8 = 0;
    pub(in crate::tcp) const INITIALIZE_RESPONSE: u8 = 1;
    pub(in crate::tcp) const HOST_TERMINATE: u8 = 2;
    pub(in crate::tcp) const CONTROLLER_TERMINATE: u8 = 3;
    pub(in crate::tcp) const COMMAND: u8 = 4;
    pub(in crate::tcp) const RESPONSE: u8 = 5;
    pub(in crate::tcp) const HOST_DATA: u8 = 6;
    pub(in crate::tcp) const CONTROLLER_DATA: u8 = 7;
    pub(in crate::tcp) const READY_TO_TRANSFER: u8 = 9;
}

pub(super) const HEADER_DIGEST: u8 = 1 << 0;
pub(super) const DATA_DIGEST: u8 = 1 << 1;
pub(super) const LAST: u8 = 1 << 2;

/// What every header starts with.
pub(super) const COMMON_BYTES: usize = 8;
pub(super) const INITIALIZE_BYTES: usize = 128;
/// The size of all other headers but a command's.
pub(super) const SHORT_BYTES: usize = 24;
/// The most data in a capsule, and in an H2CData PDU.
pub(super) const MAX_DATA_BYTES: usize = BUFFER_BYTES;

/// What ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    /// What was sent.
    pub(super) what: &'static str,
    /// The fatal error status, and where in the header the field at fault is.
    pub(super) status: u16,
    pub(super) offset: u8,
}

impl Fault {
    pub(super) const fn field(what: &'static str, offset: u8) -> Self {
        Self { what, status: 1, offset }
    }

    const OUT_OF_TURN: Self = Self { what: "a PDU out of turn", status: 2, offset: 0 };
    pub(super) const DIGEST: Self = Self { what: "a wrong header digest", status: 3, offset: 0 };
    pub(super) const UNSOLICITED: Self =
        Self { what: "data that was not asked for", status: 4, offset: 0 };
    const TOO_LONG: Self = Self { what: "a PDU with too much data", status: 5, offset: 0 };
}

/// What a connection's first exchange has settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    /// [`HEADER_DIGEST`] and [`DATA_DIGEST`].
    pub(super) digests: u8,
    /// The data of our PDUs starts at a multiple of this.
    pub(super) alignment: usize,
}

impl Terms {
    /// Reads an ICReq. Its digests are granted exactly as they are asked for.
    pub(super) fn read(request: &[u8]) -> Result<Self, Fault> {
        match (u16_at(request, 8), request[10]) {
            (0, dwords @ ..32) => {
                Ok(Self { digests: request[11] & 3, alignment: 4 * (usize::from(dwords) + 1) })
            }
            (0, _) => Err(Fault::field("an impossible alignment", 10)),
            _ => Err(Fault { what: "an unknown version", status: 6, offset: 8 }),
        }
    }

    /// The size of that digest, which is zero if it is off.
    #[inline]
    pub(super) fn digest_bytes(self, digest: u8) -> usize {
        if self.digests & digest != 0 { Crc32c::BYTES } else { 0 }
    }
}

/// The lengths of the parts of a host's PDU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) header: usize,
    pub(super) header_digest: usize,
    pub(super) padding: usize,
    pub(super) data: usize,
    pub(super) data_digest: usize,
}

impl Layout {
    /// Checks the common header, before anything relies on its lengths.
    #[inline]
    pub(super) fn read(common: &[u8], terms: Option<Terms>) -> Result<Self, Fault> {
        let (flags, data_offset, total) =
            (common[1], usize::from(common[3]), u32_at(common, 4) as usize);
        let (header, terms) = match (common[0], terms) {
            (kind::COMMAND, Some(terms)) => (COMMON_BYTES + Command::BYTES, terms),
            (kind::HOST_DATA, Some(terms)) => (SHORT_BYTES, terms),
            (kind::INITIALIZE_REQUEST, None) if total != INITIALIZE_BYTES => {
                return Err(Fault::field("an ICReq of the wrong length", 4));
            }
            (kind::INITIALIZE_REQUEST, None) => {
                (INITIALIZE_BYTES, Terms { digests: 0, alignment: 4 })
            }
            // Whatever follows its header is never read.
            (kind::HOST_TERMINATE, _) => {
                return Ok(Self { header: SHORT_BYTES, ..Self::default() });
            }
            (kind::COMMAND | kind::HOST_DATA | kind::INITIALIZE_REQUEST, _) => {
                return Err(Fault::OUT_OF_TURN);
            }
            _ => return Err(Fault::field("a PDU of a type that no host sends", 0)),
        };
        let mut layout =
            Self { header, header_digest: terms.digest_bytes(HEADER_DIGEST), ..Self::default() };
        let head = header + layout.header_digest;
        let digests =
            terms.digests & if total > head { HEADER_DIGEST | DATA_DIGEST } else { HEADER_DIGEST };
        if usize::from(common[2]) != header {
            return Err(Fault::field("a header of the wrong length", 2));
        } else if flags & (HEADER_DIGEST | DATA_DIGEST) != digests {
            return Err(Fault::field("other digests than were agreed", 1));
        } else if total == head {
            return Ok(layout);
        }
        layout.data_digest = terms.digest_bytes(DATA_DIGEST);
        layout.padding = data_offset
            .checked_sub(head)
            .ok_or(Fault::field("data that starts within its header", 3))?;
        layout.data = total.saturating_sub(data_offset + layout.data_digest);
        match layout.data {
            0 => Err(Fault::field("a PDU that is too short for its parts", 4)),
            1..=MAX_DATA_BYTES => Ok(layout),
            _ => Err(Fault::TOO_LONG),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_any_header_that_passes_add_up_to_its_length() {
        let (mut random, mut passed) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let terms = Terms { digests: random.u8(..4), alignment: 4 };
            let (kind, header) = [(kind::COMMAND, 72), (kind::HOST_DATA, 24)][random.usize(..2)];
            let total = if random.bool() { random.u32(..200) } else { random.u32(..200_000) };
            let mut common =
                [[kind, terms.digests, header, header + 4 * random.u8(..3)], total.to_le_bytes()]
                    .concat();
            if random.bool() {
                common[random.usize(1..8)] = random.u8(..);
            }
            let Ok(it) = Layout::read(&common, Some(terms)) else { continue };
            let parts = it.header + it.header_digest + it.padding + it.data + it.data_digest;
            assert!(
                parts == u32_at(&common, 4) as usize && it.data <= MAX_DATA_BYTES,
                "{common:?}"
            );
            passed += 1;
        }
        assert!((20_000..150_000).contains(&passed), "{passed}");
    }
}

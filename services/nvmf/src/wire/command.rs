//! The submission queue entry.

use bareib_rdma::{RemoteAddress, RemoteKey, RemoteMemory};

use super::{u16_at, u32_at, u64_at};

/// The opcodes of the admin queue.
pub(crate) mod admin {
    pub(crate) const GET_LOG_PAGE: u8 = 0x02;
    pub(crate) const IDENTIFY: u8 = 0x06;
    pub(crate) const ABORT: u8 = 0x08;
    pub(crate) const SET_FEATURES: u8 = 0x09;
    pub(crate) const GET_FEATURES: u8 = 0x0a;
    pub(crate) const ASYNCHRONOUS_EVENT_REQUEST: u8 = 0x0c;
    pub(crate) const KEEP_ALIVE: u8 = 0x18;
}

/// The opcodes of an I/O queue.
pub(crate) mod io {
    pub(crate) const FLUSH: u8 = 0x00;
    pub(crate) const WRITE: u8 = 0x01;
    pub(crate) const READ: u8 = 0x02;
    pub(crate) const WRITE_ZEROES: u8 = 0x08;
    pub(crate) const DATASET_MANAGEMENT: u8 = 0x09;
    pub(crate) const RESERVATION_REGISTER: u8 = 0x0d;
    pub(crate) const RESERVATION_REPORT: u8 = 0x0e;
    pub(crate) const RESERVATION_ACQUIRE: u8 = 0x11;
    pub(crate) const RESERVATION_RELEASE: u8 = 0x15;
}

/// The types of Fabrics command, which share one opcode on any queue.
pub(crate) mod fabrics {
    pub(super) const OPCODE: u8 = 0x7f;
    pub(crate) const PROPERTY_SET: u8 = 0x00;
    pub(crate) const CONNECT: u8 = 0x01;
    pub(crate) const PROPERTY_GET: u8 = 0x04;
    pub(crate) const AUTHENTICATION_SEND: u8 = 0x05;
    pub(crate) const AUTHENTICATION_RECEIVE: u8 = 0x06;
}

/// Which way a command's data goes, if it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    FromHost,
    ToHost,
    /// It has no data, or both ways, which no supported command has.
    Other,
}

/// Where a command's data is. Fabrics hosts give one descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sgl {
    /// It follows the command.
    InCapsule,
    /// In the host's memory. The response may be asked to invalidate the key.
    Keyed { memory: RemoteMemory, invalidates: bool },
    /// The transport fetches and delivers it in its own way.
    Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Command(pub(crate) [u8; Self::BYTES]);

impl Command {
    pub(crate) const BYTES: usize = 64;

    #[inline]
    pub(crate) fn opcode(&self) -> u8 {
        self.0[0]
    }

    #[inline]
    pub(crate) fn is_fused(&self) -> bool {
        self.0[1] & 3 != 0
    }

    /// All 16 bits are the host's own, and go back as they are.
    #[inline]
    pub(crate) fn id(&self) -> u16 {
        u16_at(&self.0, 2)
    }

    #[inline]
    pub(crate) fn namespace(&self) -> u32 {
        self.dword(1)
    }

    /// The type of a Fabrics command.
    #[inline]
    pub(crate) fn fabrics_type(&self) -> Option<u8> {
        (self.opcode() == fabrics::OPCODE).then_some(self.0[4])
    }

    #[inline]
    pub(crate) fn dword(&self, number: usize) -> u32 {
        u32_at(&self.0, 4 * number)
    }

    /// That dword and the next.
    #[inline]
    pub(crate) fn qword(&self, number: usize) -> u64 {
        u64_at(&self.0, 4 * number)
    }

    #[inline]
    pub(crate) fn direction(&self) -> Direction {
        match self.fabrics_type().unwrap_or(self.opcode()) & 3 {
            1 => Direction::FromHost,
            2 => Direction::ToHost,
            _ => Direction::Other,
        }
    }

    /// Where its data is, and how long. `None` for a descriptor of any other kind, and for data that
    /// does not start its capsule's.
    #[inline]
    pub(crate) fn sgl(&self) -> Option<(Sgl, u32)> {
        let (address, length) = (self.qword(6), self.dword(8));
        match self.0[39] {
            0x01 if address == 0 => Some((Sgl::InCapsule, length)),
            kind @ (0x40 | 0x4f) => {
                let key = RemoteKey(u32_at(&self.0, 35));
                let memory = RemoteMemory { address: RemoteAddress(address), key };
                Some((Sgl::Keyed { memory, invalidates: kind == 0x4f }, length & 0xff_ffff))
            }
            0x5a => Some((Sgl::Transport, length)),
            // Some hosts leave the descriptor of a command without data empty.
            0x00 if length == 0 => Some((Sgl::InCapsule, 0)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyed_descriptor_has_three_bytes_of_length_and_four_of_key() {
        let mut command = Command([0; _]);
        command.0[24..40].copy_from_slice(&[1, 0, 0, 0, 0, 0, 0, 2, 0, 0x10, 3, 4, 5, 6, 7, 0x4f]);
        let memory =
            RemoteMemory { address: RemoteAddress(2 << 56 | 1), key: RemoteKey(0x0706_0504) };
        assert_eq!(command.sgl(), Some((Sgl::Keyed { memory, invalidates: true }, 0x03_1000)));
    }

    #[test]
    fn only_four_kinds_of_descriptor_can_have_data() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut command = Command([0; _]);
            random.fill(&mut command.0);
            command.0[24..32].iter_mut().for_each(|byte| *byte *= u8::from(random.u8(..8) == 0));
            let is_usable =
                matches!((command.0[39], command.qword(6)), (0x01, 0) | (0x40 | 0x4f | 0x5a, _));
            assert_eq!(command.sgl().is_some(), is_usable, "{command:x?}");
        }
    }
}

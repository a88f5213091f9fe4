//! What a send work request asks for: the segments that come before its data.

use bareib_infiniband::wire::packet::AtomicEth;
use bareib_infiniband::wire_struct;

use crate::region::Registration;
use crate::violation::{Checked, violation};
use crate::window::Bind;

wire_struct! {
    /// The segment that starts every send work request.
    pub(crate) struct Control[16] {
        /// "BLH": the LSO segment is longer than a block.
        has_long_headers: bool = (3, 1, 1),
        opcode: u8 = (3, 3, 5),
        /// It waits for the reads and atomics before it.
        is_fenced: bool = (7, 1, 1),
        size_segments: u8 = (7, 2, 6),
        /// Only on QP0 and QP1, as is the next.
        uses_management_lane: bool = (9, 6, 1),
        keeps_source_lid: bool = (9, 7, 1),
        sums_segment: bool = (11, 2, 1),
        sums_ip_header: bool = (11, 3, 1),
        completion: u8 = (11, 4, 2),
        solicited: bool = (11, 6, 1),
        forces_loopback: bool = (11, 7, 1),
        /// Or the key to invalidate. On QP0 and QP1 the upper half repeats the destination LID.
        immediate: u32 = (12, 0, 32),
    }

    /// The peer's memory, which follows the control segment of a write, a read or an atomic.
    pub(crate) struct Remote[16] {
        address: u64 = (0, 0, 64),
        key: u32 = (8, 0, 32),
    }

    /// What follows that in an atomic.
    struct Operands[16] {
        swap_or_add: u64 = (0, 0, 64),
        compare: u64 = (8, 0, 64),
    }

    struct Invalidation[32] {
        key: u32 = (8, 0, 32),
    }
}

impl Control {
    const NOP: u8 = 0x00;
    const SEND_INVALIDATE: u8 = 0x01;
    const WRITE: u8 = 0x08;
    const WRITE_IMMEDIATE: u8 = 0x09;
    const SEND: u8 = 0x0a;
    const SEND_IMMEDIATE: u8 = 0x0b;
    pub(super) const LARGE_SEND: u8 = 0x0e;
    pub(crate) const READ: u8 = 0x10;
    pub(crate) const COMPARE_SWAP: u8 = 0x11;
    const FETCH_ADD: u8 = 0x12;
    const MASKED_COMPARE_SWAP: u8 = 0x14;
    const MASKED_FETCH_ADD: u8 = 0x15;
    const BIND: u8 = 0x18;
    const REGISTER: u8 = 0x19;
    const INVALIDATE: u8 = 0x1b;

    pub(crate) fn needs_connection(&self) -> bool {
        !matches!(self.opcode, Self::SEND | Self::SEND_IMMEDIATE | Self::LARGE_SEND)
    }

    pub(crate) fn needs_reliability(&self) -> bool {
        self.awaits_reply() || self.opcode == Self::SEND_INVALIDATE
    }

    /// Whether the peer answers it with data.
    pub(crate) fn awaits_reply(&self) -> bool {
        matches!(self.opcode, Self::READ | Self::COMPARE_SWAP | Self::FETCH_ADD)
    }

    pub(crate) fn invalidated_key(&self) -> Option<u32> {
        (self.opcode == Self::SEND_INVALIDATE).then_some(self.immediate)
    }

    pub(crate) fn immediate(&self) -> Option<u32> {
        matches!(self.opcode, Self::SEND_IMMEDIATE | Self::WRITE_IMMEDIATE)
            .then_some(self.immediate)
    }

    pub(crate) fn wants_checksums(&self) -> bool {
        self.sums_ip_header || self.sums_segment
    }

    pub(crate) fn is_signalled(&self) -> bool {
        self.completion != 0
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Operation {
    #[default]
    Send,
    Write(Remote),
    Read(Remote),
    Atomic(AtomicEth),
    Register(Registration),
    Bind(Bind),
    Invalidate(u32),
}

impl Operation {
    /// Whether it changes a key, and sends nothing.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Register(_) | Self::Bind(_) | Self::Invalidate(_))
    }

    /// Reads an operation's own segments from the start of `rest`, and says how long they are.
    #[inline]
    pub(super) fn parse(opcode: u8, rest: &[u8]) -> Checked<(Self, usize)> {
        let remote = || Remote::parse(rest);
        let (operation, bytes) = match opcode {
            Control::SEND
            | Control::SEND_IMMEDIATE
            | Control::SEND_INVALIDATE
            | Control::LARGE_SEND => (Some(Self::Send), 0),
            Control::WRITE | Control::WRITE_IMMEDIATE => (remote().map(Self::Write), Remote::BYTES),
            Control::READ => (remote().map(Self::Read), Remote::BYTES),
            Control::COMPARE_SWAP | Control::FETCH_ADD => {
                (Self::atomic(rest), Remote::BYTES + Operands::BYTES)
            }
            Control::REGISTER => {
                (Registration::parse(rest).map(Self::Register), Registration::BYTES)
            }
            Control::INVALIDATE => {
                (Invalidation::parse(rest).map(|it| Self::Invalidate(it.key)), Invalidation::BYTES)
            }
            Control::BIND => (Bind::parse(rest).map(Self::Bind), Bind::BYTES),
            Control::NOP | Control::MASKED_COMPARE_SWAP | Control::MASKED_FETCH_ADD => {
                return Err(violation!(NotModelled, "work requests with opcode {opcode:#x}"));
            }
            _ => return Err(violation!(WorkRequest, "opcode {opcode:#x} is not offered")),
        };
        operation.map(|operation| (operation, bytes)).ok_or_else(|| {
            violation!(WorkRequest, "opcode {opcode:#x} needs {bytes} bytes, not {}", rest.len())
        })
    }

    fn atomic(rest: &[u8]) -> Option<Self> {
        let Remote { address, key } = Remote::parse(rest)?;
        let Operands { swap_or_add, compare } = Operands::parse(&rest[Remote::BYTES..])?;
        Some(Self::Atomic(AtomicEth { address, key, swap_or_add, compare }))
    }
}

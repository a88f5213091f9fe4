//! What goes round the rings: work requests (WQEs), completions (CQEs) and events (EQEs).

use bareib_infiniband::verbs::{RemoteAddress, RemoteKey, WorkError};
use bareib_infiniband::{Gid, Lid, PortNumber, QKey, Qpn, ServiceLevel, wire_code, wire_struct};

use super::LocalKey;

/// The size of a completion and of an event.
pub(crate) const ENTRY_BYTES: usize = 32;

wire_code! {
    /// What an event is about.
    pub(crate) struct EventKind(u8) {
        COMPLETION = 0x00,
        CQ_ERROR = 0x04,
        QP_FATAL = 0x05,
        CARD_FATAL = 0x08,
        PORT_STATE = 0x09,
        COMMAND = 0x0a,
        EQ_OVERFLOW = 0x0f,
        QP_INVALID_REQUEST = 0x10,
        QP_ACCESS_ERROR = 0x11,
        SRQ_FATAL = 0x12,
        LAST_WQE = 0x13,
        WARNING = 0x1b,
        PORT_MANAGEMENT = 0x1d,
    }
}

wire_struct! {
    /// Where a datagram goes.
    pub(crate) struct DatagramSegment[48] {
        port: PortNumber = (0, 0, 8),
        pd: u32 = (1, 0, 24),
        has_grh: bool = (5, 0, 1),
        lid: Lid = (6, 0, 16),
        rate: u8 = (10, 0, 8),
        hop_limit: u8 = (11, 0, 8),
        service_level: ServiceLevel = (12, 0, 4),
        traffic_class: u8 = (12, 4, 8),
        flow_label: u32 = (13, 4, 20),
        gid: Gid = (16, 0, 128),
        qpn: Qpn = (33, 0, 24),
        qkey: QKey = (36, 0, 32),
    }

    /// The peer's side of a read or a write.
    pub(crate) struct RemoteSegment[16] {
        address: RemoteAddress = (0, 0, 64),
        key: RemoteKey = (8, 0, 32),
    }

    /// A buffer. The card reads a length of zero as 2 GiB.
    pub(crate) struct DataSegment[16] {
        bytes: u32 = (0, 1, 31),
        key: LocalKey = (4, 0, 32),
        address: u64 = (8, 0, 64),
    }

    /// A completion. After an error only the queue pair, the index and the syndrome mean anything.
    pub(crate) struct Cqe[ENTRY_BYTES] {
        qpn: Qpn = (1, 0, 24),
        /// On QP1, its low bits are the index of the partition.
        immediate: u32 = (4, 0, 32),
        has_grh: bool = (8, 0, 1),
        source_qpn: Qpn = (9, 0, 24),
        service_level: ServiceLevel = (12, 0, 4),
        source_lid: Lid = (14, 0, 16),
        is_ip_header_right: bool = (16, 3, 1),
        /// One bit for UDP, and one for TCP.
        transport: u8 = (16, 4, 2),
        /// Newer firmware says in one bit what older firmware leaves to the fields around it.
        is_transport_right: bool = (19, 5, 1),
        bytes: u32 = (20, 0, 32),
        wqe_index: u16 = (24, 0, 16),
        /// The sum over a TCP or UDP packet. After an error, its low byte is the syndrome.
        sum_or_syndrome: u16 = (26, 0, 16),
        is_send: bool = (31, 1, 1),
        opcode: u8 = (31, 3, 5),
    }

    /// An event.
    pub(crate) struct Eqe[ENTRY_BYTES] {
        kind: EventKind = (1, 0, 8),
        subtype: u8 = (3, 0, 8),
        /// The number of the queue, or of the managed port in its low byte.
        subject: u32 = (5, 0, 24),
        /// The port whose state changed in its top four bits, the attributes that changed, or a
        /// command's status in its low byte.
        detail: u32 = (12, 0, 32),
    }
}

impl DataSegment {
    /// Ends a list of receive buffers.
    pub(crate) const END: Self = Self { bytes: 0, key: LocalKey(0x100), address: 0 };
}

impl Cqe {
    const OPCODE_WRITE_WITH_IMMEDIATE: u8 = 0x00;
    const OPCODE_SEND_WITH_IMMEDIATE: u8 = 0x02;
    const OPCODE_ERROR: u8 = 0x1e;

    #[inline]
    pub(crate) fn pkey_index(&self) -> u16 {
        self.immediate as u16 & 0x7f
    }

    /// What came with a receive.
    #[inline]
    pub(crate) fn immediate_data(&self) -> Option<u32> {
        matches!(self.opcode, Self::OPCODE_WRITE_WITH_IMMEDIATE | Self::OPCODE_SEND_WITH_IMMEDIATE)
            .then_some(self.immediate)
    }

    /// How much of a receive's buffer is filled. A write that uses one up puts nothing in it.
    #[inline]
    pub(crate) fn received_bytes(&self) -> usize {
        if self.opcode == Self::OPCODE_WRITE_WITH_IMMEDIATE { 0 } else { self.bytes as usize }
    }

    #[inline]
    pub(crate) fn result(&self) -> Result<(), WorkError> {
        if self.opcode != Self::OPCODE_ERROR {
            return Ok(());
        }
        Err(match self.sum_or_syndrome as u8 {
            0x01 => WorkError::Length,
            0x05 => WorkError::Flushed,
            0x12 | 0x14 | 0x22 => WorkError::Remote,
            0x13 => WorkError::RemoteAccess,
            0x15 => WorkError::RetriesExceeded,
            0x16 => WorkError::ReceiverNotReady,
            other => WorkError::Other(other),
        })
    }

    #[inline]
    pub(crate) fn has_good_checksums(&self) -> bool {
        let sum_is_right = self.transport != 0 && self.sum_or_syndrome == u16::MAX;
        self.is_ip_header_right && (self.is_transport_right || sum_is_right)
    }
}

impl Eqe {
    /// The port that a port event is about.
    pub(crate) fn port(&self) -> PortNumber {
        PortNumber(match self.kind {
            EventKind::PORT_STATE => (self.detail >> 28) as u8,
            _ => self.subject as u8,
        })
    }

    /// Whether a subnet manager has set `ClientReregister`.
    pub(crate) fn asks_to_reregister(&self) -> bool {
        const PORT_INFO: u8 = 0x15;
        const REREGISTER: u32 = 1 << 3;
        self.kind == EventKind::PORT_MANAGEMENT
            && self.subtype == PORT_INFO
            && self.detail & REREGISTER != 0
    }
}

//! The context of a queue pair, and which of its fields each transition covers.

use std::fmt;

use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::{Gid, Lid, Mtu, Psn, QKey, Qpn, ServiceLevel, wire_code, wire_struct};

wire_code! {
    /// The state of a queue pair that is not in reset.
    pub(crate) struct State(u8) {
        INIT = 1,
        RTR = 2,
        RTS = 3,
        SEND_ERROR = 4,
        ERROR = 6,
    }

    /// A transport service.
    pub(crate) struct Service(u8) {
        RELIABLE = 0,
        UNRELIABLE = 1,
        DATAGRAM = 3,
        /// XRC.
        EXTENDED = 6,
        /// "MLX": software builds the headers of what it sends.
        MANAGEMENT = 7,
    }
}

impl Service {
    #[inline]
    pub(crate) fn is_connected(self) -> bool {
        matches!(self, Self::RELIABLE | Self::UNRELIABLE)
    }

    /// Whether a packet is of this service.
    #[inline]
    pub(crate) fn takes(self, packet: &Packet<'_>) -> bool {
        self.is_connected() == packet.deth.is_none()
            && (self == Self::UNRELIABLE) == packet.bth.opcode.is_unreliable_connected()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::INIT => "INIT",
            Self::RTR => "RTR",
            Self::RTS => "RTS",
            Self::SEND_ERROR => "SQERR",
            _ => "ERR",
        })
    }
}

wire_struct! {
    /// A queue pair's context.
    pub(crate) struct QpContext[0xf8] {
        state: State = (0, 0, 4),
        service: Service = (1, 0, 8),
        pd: u32 = (0x05, 0, 24),
        mtu: Mtu = (0x08, 0, 3),
        log_message_bytes: u8 = (0x08, 3, 5),
        log_receive_entries: u8 = (0x09, 1, 4),
        log_receive_segments: u8 = (0x09, 5, 3),
        no_prefetch: bool = (0x0a, 0, 1),
        log_send_entries: u8 = (0x0a, 1, 4),
        log_send_segments: u8 = (0x0a, 5, 3),
        may_use_reserved_key: bool = (0x0b, 3, 1),
        doorbell_page: u32 = (0x0d, 0, 24),
        qpn: Qpn = (0x11, 0, 24),
        peer_qpn: Qpn = (0x15, 0, 24),
        pkey_index: u8 = (0x1b, 1, 7),
        flow_counter: u8 = (0x1c, 0, 8),
        has_grh: bool = (0x1d, 0, 1),
        path_bits: u8 = (0x1d, 1, 7),
        peer_lid: Lid = (0x1e, 0, 16),
        log_ack_timeout: u8 = (0x20, 0, 5),
        gid_index: u8 = (0x21, 1, 7),
        hop_limit: u8 = (0x23, 0, 8),
        traffic_class: u8 = (0x24, 4, 8),
        flow_label: u32 = (0x25, 4, 20),
        peer_gid: Gid = (0x28, 0, 128),
        /// This and the next are parts of the schedule queue.
        port_index: u8 = (0x38, 1, 1),
        service_level: ServiceLevel = (0x38, 2, 4),
        /// How many reads and atomics it may have under way.
        log_initiator_depth: u8 = (0x71, 0, 3),
        retry_count: u8 = (0x71, 5, 3),
        rnr_retry_count: u8 = (0x72, 0, 3),
        may_register: bool = (0x72, 4, 1),
        /// The first number that no request has been given.
        send_psn: Psn = (0x79, 0, 24),
        send_cq: u32 = (0x7d, 0, 24),
        /// How many reads and atomics its peer may have under way.
        log_responder_resources: u8 = (0x91, 0, 3),
        /// "RRE", "RWE" and "RAE".
        serves_reads: bool = (0x92, 0, 1),
        serves_writes: bool = (0x92, 1, 1),
        serves_atomics: bool = (0x92, 2, 1),
        page_offset_blocks: u8 = (0x92, 4, 6),
        rnr_timer: u8 = (0x94, 3, 5),
        /// The number that the next packet must have.
        receive_psn: Psn = (0x95, 0, 24),
        receive_cq: u32 = (0x9d, 0, 24),
        doorbell_record: u64 = (0xa0, 0, 64),
        qkey: QKey = (0xa8, 0, 32),
        uses_srq: bool = (0xac, 7, 1),
        srq: u32 = (0xad, 0, 24),
        log_pages: u8 = (0xc8, 2, 6),
        mtt_offset: u64 = (0xcb, 0, 40),
    }
}

impl QpContext {
    /// What RST2INIT latches: all that the later transitions do not.
    pub(crate) fn at_creation(self) -> Self {
        let nothing = Self::default();
        Self { state: State::INIT, ..self }.with_receiving(&nothing).with_sending(&nothing)
    }

    /// What INIT2RTR latches.
    pub(crate) fn with_receiving(self, given: &Self) -> Self {
        Self {
            mtu: given.mtu,
            log_message_bytes: given.log_message_bytes,
            peer_qpn: given.peer_qpn,
            flow_counter: given.flow_counter,
            has_grh: given.has_grh,
            path_bits: given.path_bits,
            peer_lid: given.peer_lid,
            gid_index: given.gid_index,
            hop_limit: given.hop_limit,
            traffic_class: given.traffic_class,
            flow_label: given.flow_label,
            peer_gid: given.peer_gid,
            port_index: given.port_index,
            service_level: given.service_level,
            log_responder_resources: given.log_responder_resources,
            rnr_timer: given.rnr_timer,
            receive_psn: given.receive_psn,
            ..self
        }
    }

    /// What RTR2RTS latches.
    pub(crate) fn with_sending(self, given: &Self) -> Self {
        Self {
            log_ack_timeout: given.log_ack_timeout,
            log_initiator_depth: given.log_initiator_depth,
            retry_count: given.retry_count,
            rnr_retry_count: given.rnr_retry_count,
            send_psn: given.send_psn,
            ..self
        }
    }

    /// INIT2RTR has checked the code, so the fallback is never used for a packet.
    pub(crate) fn mtu_bytes(&self) -> usize {
        self.mtu.bytes().unwrap_or(256)
    }

    /// How many packets carry a message.
    pub(crate) fn packets_for(&self, bytes: u32) -> u32 {
        bytes.div_ceil(self.mtu_bytes() as u32).max(1)
    }
}

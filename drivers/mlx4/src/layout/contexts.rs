//! The contexts by which the driver hands queues, keys and groups to the firmware.
//!
//! Every ring starts on a page and has 4 KiB pages, so page offsets and page sizes stay zero.

use bareib_infiniband::verbs::{Access, RemoteMemory};
use bareib_infiniband::{Gid, Lid, Mtu, Psn, QKey, Qpn, wire_code, wire_struct};

use super::MttOffset;
use crate::PAGE_BYTES;

wire_code! {
    /// The state of a queue pair in the card.
    pub(crate) struct CardState(u8) {
        RESET = 0,
        INIT = 1,
        READY_TO_RECEIVE = 2,
        READY_TO_SEND = 3,
        ERROR = 6,
    }

    /// A queue pair's transport.
    pub(crate) struct Service(u8) {
        RELIABLE_CONNECTION = 0,
        UNRELIABLE_CONNECTION = 1,
        DATAGRAM = 3,
        /// Software builds the headers. The card's manual calls it MLX.
        RAW = 7,
    }
}

wire_struct! {
    /// The input of `SW2HW_EQ`.
    pub(crate) struct EqContext[0x20] {
        state: u8 = (0x02, 4, 4),
        log_entries: u8 = (0x0c, 3, 5),
        vector: u8 = (0x17, 0, 8),
        mtt: MttOffset = (0x1b, 0, 40),
    }

    /// The input of `SW2HW_CQ` and of `MODIFY_CQ`.
    pub(crate) struct CqContext[0x40] {
        log_entries: u8 = (0x0c, 3, 5),
        uar: u32 = (0x0d, 0, 24),
        moderation_micros: u16 = (0x10, 0, 16),
        moderation_completions: u16 = (0x12, 0, 16),
        eqn: u8 = (0x17, 0, 8),
        mtt: MttOffset = (0x1b, 0, 40),
        record_address: u64 = (0x38, 0, 64),
    }

    /// The input of `SW2HW_SRQ`.
    pub(crate) struct SrqContext[0x30] {
        log_entries: u8 = (0x00, 4, 4),
        srqn: u32 = (0x01, 0, 24),
        log_stride_16_bytes: u8 = (0x04, 5, 3),
        mtt: MttOffset = (0x13, 0, 40),
        pd: u32 = (0x19, 0, 24),
        record_address: u64 = (0x28, 0, 64),
    }

    /// The input of `SW2HW_MPT`: a memory region.
    ///
    /// The bits for invalidation stay zero: only the driver ends a key.
    pub(crate) struct Region[0x40] {
        status: u8 = (0x00, 0, 4),
        memory_io: bool = (0x01, 6, 1),
        atomic: bool = (0x02, 1, 1),
        remote_write: bool = (0x02, 2, 1),
        remote_read: bool = (0x02, 3, 1),
        local_write: bool = (0x02, 4, 1),
        local_read: bool = (0x02, 5, 1),
        physical: bool = (0x02, 6, 1),
        is_region: bool = (0x02, 7, 1),
        /// In its low bits. The top byte varies the key.
        index: u32 = (0x08, 0, 32),
        pd: u32 = (0x0d, 0, 24),
        start: u64 = (0x10, 0, 64),
        bytes: u64 = (0x18, 0, 64),
        mtt: MttOffset = (0x2f, 0, 40),
        log_page_bytes: u8 = (0x3b, 0, 8),
    }

    /// The mailbox of a queue pair's transitions and of `QUERY_QP`.
    ///
    /// The context proper starts at byte 8, after a mask of the optional fields that are meant.
    pub(crate) struct QpContext[0xd8] {
        optional: u32 = (0x00, 0, 32),
        state: CardState = (0x08, 0, 4),
        service: Service = (0x09, 0, 8),
        migration: u8 = (0x0a, 3, 2),
        pd: u32 = (0x0d, 0, 24),
        mtu: Mtu = (0x10, 0, 3),
        log_message_bytes: u8 = (0x10, 3, 5),
        log_receive_entries: u8 = (0x11, 1, 4),
        log_receive_stride_16_bytes: u8 = (0x11, 5, 3),
        log_send_entries: u8 = (0x12, 1, 4),
        log_send_stride_16_bytes: u8 = (0x12, 5, 3),
        uar: u32 = (0x15, 0, 24),
        local_qpn: Qpn = (0x19, 0, 24),
        remote_qpn: Qpn = (0x1d, 0, 24),
        pkey_index: u8 = (0x23, 0, 8),
        counter: u8 = (0x24, 0, 8),
        remote_lid: Lid = (0x26, 0, 16),
        ack_timeout: u8 = (0x28, 0, 5),
        rate: u8 = (0x2a, 0, 8),
        schedule: u8 = (0x40, 0, 8),
        log_packets_per_ack: u8 = (0x78, 0, 4),
        log_reads_issued: u8 = (0x79, 0, 3),
        retry_count: u8 = (0x79, 5, 3),
        rnr_retry_count: u8 = (0x7a, 0, 3),
        send_psn: Psn = (0x81, 0, 24),
        send_cqn: u32 = (0x85, 0, 24),
        log_reads_served: u8 = (0x99, 0, 3),
        remote_read: bool = (0x9a, 0, 1),
        remote_write: bool = (0x9a, 1, 1),
        remote_atomic: bool = (0x9a, 2, 1),
        /// A shared receive queue has no credits to advertise.
        no_credits: bool = (0x9b, 3, 1),
        rnr_timer: u8 = (0x9c, 3, 5),
        receive_psn: Psn = (0x9d, 0, 24),
        receive_cqn: u32 = (0xa5, 0, 24),
        record_address: u64 = (0xa8, 0, 64),
        qkey: QKey = (0xb0, 0, 32),
        has_srq: bool = (0xb4, 7, 1),
        srqn: u32 = (0xb5, 0, 24),
        mtt: MttOffset = (0xd3, 0, 40),
    }

    /// The start of an entry in the multicast table. Its members follow.
    pub(crate) struct GroupHeader[0x20] {
        next: u32 = (0x00, 0, 26),
        members: u32 = (0x05, 0, 24),
        group: Gid = (0x10, 0, 128),
    }

    /// A queue pair in an entry of the multicast table.
    pub(crate) struct GroupMember[4] {
        block_loopback: bool = (0, 1, 1),
        qpn: Qpn = (1, 0, 24),
    }
}

impl EqContext {
    pub(crate) const ARMED: u8 = 9;
}

impl Region {
    /// Every bus address, for the card's own reads and writes and for no peer's.
    pub(crate) fn all_memory(index: u32, pd: u32) -> Self {
        const SOFTWARE_OWNED: u8 = 0xf;
        Self {
            status: SOFTWARE_OWNED,
            memory_io: true,
            local_write: true,
            local_read: true,
            physical: true,
            is_region: true,
            index,
            pd,
            bytes: u64::MAX,
            log_page_bytes: PAGE_BYTES.ilog2() as u8,
            ..Self::default()
        }
    }

    /// The pages listed at `mtt`, for a peer that knows them as `remote`.
    pub(crate) fn for_peer(
        remote: RemoteMemory,
        bytes: usize,
        access: Access,
        pd: u32,
        mtt: MttOffset,
    ) -> Self {
        Self {
            remote_write: access.contains(Access::WRITE),
            remote_read: access.contains(Access::READ),
            atomic: access.contains(Access::ATOMIC),
            physical: false,
            start: remote.address.0,
            bytes: bytes as u64,
            mtt,
            ..Self::all_memory(remote.key.0.rotate_right(8), pd)
        }
    }
}

impl QpContext {
    /// There is no alternate path.
    pub(crate) const MIGRATED: u8 = 3;
    pub(crate) const NO_COUNTER: u8 = 0xff;
}

bitflags::bitflags! {
    /// The fields that a transition announces in its mask.
    pub(crate) struct Optional: u32 {
        const ACCESS = 0b111 << 1;
        const PKEY_INDEX = 1 << 4;
        const QKEY = 1 << 5;
        const RNR_TIMER = 1 << 6;
        /// With its schedule.
        const PATH = 1 << 7 | 1 << 16;
        const READS_ISSUED = 1 << 8;
        const READS_SERVED = 1 << 9;
        /// Both counts, and the timeout.
        const RETRIES = 0b111 << 12;
    }
}

impl Optional {
    /// For the transition to `state`. iPXE announces nothing that a transition requires anyway, but
    /// firmware is tested with Linux, which does.
    pub(crate) fn towards(state: CardState, service: Service) -> Self {
        const RC: Service = Service::RELIABLE_CONNECTION;
        const UC: Service = Service::UNRELIABLE_CONNECTION;
        match (state, service) {
            (CardState::INIT, RC | UC) => Self::PKEY_INDEX | Self::ACCESS,
            (CardState::INIT, _) => Self::PKEY_INDEX | Self::QKEY,
            (CardState::READY_TO_RECEIVE, RC) => {
                Self::PATH | Self::RNR_TIMER | Self::READS_SERVED | Self::ACCESS
            }
            (CardState::READY_TO_RECEIVE, UC) => Self::PATH | Self::ACCESS,
            (CardState::READY_TO_SEND, RC) => Self::RETRIES | Self::READS_ISSUED,
            _ => Self::empty(),
        }
    }
}

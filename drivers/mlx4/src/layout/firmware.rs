//! The mailboxes of the commands that start the firmware and its ports.

use bareib_infiniband::verbs::IpOffloads;
use bareib_infiniband::{Mtu, Qpn, wire_struct};

bitflags::bitflags! {
    /// What the firmware can do.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Features: u64 {
        const RELIABLE_CONNECTIONS = 1 << 0;
        const UNRELIABLE_CONNECTIONS = 1 << 1;
        const DATAGRAMS = 1 << 2;
        const SHARED_RECEIVE_QUEUES = 1 << 6;
        const IPOIB_CHECKSUMS = 1 << 7;
        const MIXED_PORT_TYPES = 1 << 12;
        /// Large sends may have long headers. Linux trusts no large send to firmware without this.
        const LONG_SEND_HEADERS = 1 << 15;
        const ATOMICS = 1 << 18;
        const MULTICAST = 1 << 21;
        /// Unicast and multicast steering, which together are the mode called B0.
        const STEERING_B0 = 1 << 41 | 1 << 42;
        const PORT_SENSING = 1 << 55;
        const PORT_MANAGEMENT_EVENTS = 1 << 59;
    }
}

wire_struct! {
    /// The answer to `QUERY_FW`.
    pub(crate) struct Firmware[0x40] {
        area_pages: u16 = (0x00, 0, 16),
        major: u16 = (0x02, 0, 16),
        patch: u16 = (0x04, 0, 16),
        minor: u16 = (0x06, 0, 16),
        interface: u16 = (0x0a, 0, 16),
        error_offset: u64 = (0x30, 0, 64),
        error_dwords: u32 = (0x38, 0, 32),
        /// Counts 64-bit BARs, so it is half the index.
        error_bar_pair: u8 = (0x3c, 0, 2),
    }

    /// One piece of memory given to `MAP_FA`, `MAP_ICM_AUX` or `MAP_ICM`.
    pub(crate) struct Mapping[16] {
        icm_address: u64 = (0, 0, 64),
        bus_page: u64 = (8, 0, 52),
        log_pages: u8 = (15, 2, 6),
    }

    /// The input of `MOD_STAT_CFG`.
    pub(crate) struct StaticConfig[4] {
        set_page_size: bool = (2, 7, 1),
        log_pages_per_page: u8 = (3, 0, 8),
    }

    /// The answer to `QUERY_DEV_CAP`.
    pub(crate) struct Limits[0xb4] {
        log_srq_entries: u8 = (0x10, 0, 8),
        log_qp_entries: u8 = (0x11, 0, 8),
        log_reserved_qps: u8 = (0x12, 4, 4),
        log_qps: u8 = (0x13, 3, 5),
        log_reserved_srqs: u8 = (0x14, 0, 4),
        log_srqs: u8 = (0x15, 3, 5),
        reserved_eqs: u8 = (0x18, 0, 8),
        log_cq_entries: u8 = (0x19, 0, 8),
        log_reserved_cqs: u8 = (0x1a, 4, 4),
        log_cqs: u8 = (0x1b, 3, 5),
        log_mpts: u8 = (0x1d, 2, 6),
        log_reserved_eqs: u8 = (0x1e, 4, 4),
        log_eqs: u8 = (0x1f, 4, 4),
        log_reserved_mtts: u8 = (0x20, 0, 4),
        log_reserved_mpts: u8 = (0x22, 4, 4),
        log_reads_issued: u8 = (0x29, 2, 6),
        log_reads_served: u8 = (0x2b, 2, 6),
        /// Zero if the card cuts no large sends.
        log_large_send_bytes: u8 = (0x2d, 3, 5),
        ports: u8 = (0x37, 4, 4),
        log_message_bytes: u8 = (0x38, 3, 5),
        /// One bit for each static rate, by the card's code for it.
        rates: u16 = (0x3c, 0, 16),
        features: u64 = (0x40, 0, 64),
        reserved_uars: u8 = (0x48, 0, 4),
        log_uar_mebibytes: u8 = (0x49, 2, 6),
        log_smallest_page_bytes: u8 = (0x4b, 0, 8),
        has_blueflame: bool = (0x4c, 0, 1),
        log_blueflame_bytes: u8 = (0x4d, 3, 5),
        send_wqe_bytes: u16 = (0x52, 0, 16),
        log_groups: u8 = (0x63, 0, 8),
        reserved_pds: u8 = (0x64, 0, 4),
        log_pds: u8 = (0x65, 2, 6),
        rdmarc_bytes: u16 = (0x80, 0, 16),
        qpc_bytes: u16 = (0x82, 0, 16),
        auxc_bytes: u16 = (0x84, 0, 16),
        altc_bytes: u16 = (0x86, 0, 16),
        eqc_bytes: u16 = (0x88, 0, 16),
        cqc_bytes: u16 = (0x8a, 0, 16),
        srqc_bytes: u16 = (0x8c, 0, 16),
        cmpt_bytes: u16 = (0x8e, 0, 16),
        mtt_bytes: u16 = (0x90, 0, 16),
        dmpt_bytes: u16 = (0x92, 0, 16),
        icm_bytes: u64 = (0xa0, 0, 64),
        has_mad_demux: bool = (0xb3, 7, 1),
    }

    /// The answer to `QUERY_PORT`.
    pub(crate) struct PortLimits[8] {
        senses_by_default: bool = (0, 3, 1),
        suggests_ethernet: bool = (0, 4, 1),
        ethernet: bool = (0, 6, 1),
        infiniband: bool = (0, 7, 1),
        mtu: Mtu = (1, 4, 4),
        log_pkeys: u8 = (7, 4, 4),
    }

    /// The input of `INIT_HCA`: where each table lies in context memory (ICM).
    ///
    /// A field named for a table alone holds its address plus the logarithm of its entry count.
    /// Like iPXE, and unlike Linux, the driver turns on no flow counters, memory windows or 64-byte
    /// entries, and does not share out the event queues among virtual functions.
    pub(crate) struct HcaSetup[0x12c] {
        version: u8 = (0x00, 0, 8),
        log_cache_line_16_bytes: u8 = (0x0e, 0, 3),
        cache_line_is_given: bool = (0x0e, 3, 1),
        ipoib_checksums: bool = (0x17, 4, 1),
        check_datagram_port: bool = (0x17, 7, 1),
        qpc: u64 = (0x30, 0, 64),
        srqc: u64 = (0x48, 0, 64),
        cqc: u64 = (0x50, 0, 64),
        altc_address: u64 = (0x60, 0, 64),
        auxc_address: u64 = (0x70, 0, 64),
        eqc: u64 = (0x80, 0, 64),
        /// The count is that of each queue pair's entries.
        rdmarc: u64 = (0x90, 0, 64),
        mcg_address: u64 = (0xc0, 0, 64),
        log_mcg_entry_bytes: u8 = (0xd3, 0, 8),
        log_mcg_buckets: u8 = (0xd7, 0, 8),
        steering_b0: bool = (0xd8, 4, 1),
        log_mcg_entries: u8 = (0xdb, 0, 8),
        dmpt_address: u64 = (0xf0, 0, 64),
        log_mpts: u8 = (0xfb, 0, 8),
        mtt_address: u64 = (0x100, 0, 64),
        cmpt_address: u64 = (0x108, 0, 64),
        log_uars: u8 = (0x12a, 0, 8),
    }

    /// The input of `SET_PORT` for InfiniBand.
    pub(crate) struct PortSetup[8] {
        set_mtu: bool = (1, 1, 1),
        set_lanes: bool = (1, 2, 1),
        mtu: Mtu = (2, 0, 4),
        /// A count, and not the code that `PortInfo` uses.
        lanes: u8 = (3, 0, 4),
        capabilities: u32 = (4, 0, 32),
    }

    /// What follows a datagram from the wire in the input of `MAD_IFC`.
    pub(crate) struct MadOrigin[12] {
        local_qpn: Qpn = (1, 0, 24),
        remote_qpn: Qpn = (9, 0, 24),
    }
}

impl Limits {
    pub(crate) fn ip_offloads(&self) -> IpOffloads {
        let mut offloads = IpOffloads::default();
        offloads.checksums = self.has(Features::IPOIB_CHECKSUMS);
        let cuts = self.has(Features::IPOIB_CHECKSUMS | Features::LONG_SEND_HEADERS)
            && self.log_large_send_bytes > 0;
        offloads.large_send_bytes = cuts.then(|| 1 << self.log_large_send_bytes);
        offloads
    }

    pub(crate) fn has(&self, features: Features) -> bool {
        Features::from_bits_retain(self.features).contains(features)
    }
}

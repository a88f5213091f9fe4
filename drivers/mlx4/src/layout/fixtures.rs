//! Each layout against bytes that were worked out apart from it, from the field positions that the
//! Linux and iPXE drivers use. The card model shares no layout with the driver, nor with these.

use bareib_infiniband::verbs::{Access, RemoteAddress, RemoteKey, RemoteMemory, WorkError};
use bareib_infiniband::{Gid, Lid, Mtu, PortNumber, Psn, QKey, Qpn, ServiceLevel};

use super::*;

/// Zeros, but for these big-endian dwords at these byte offsets.
pub(crate) fn dwords<const N: usize>(values: &[(usize, u32)]) -> [u8; N] {
    let mut bytes = [0; N];
    for &(offset, value) in values {
        bytes[offset..offset + 4].copy_from_slice(&value.to_be_bytes());
    }
    bytes
}

/// What a ConnectX-3 is reported to answer to `QUERY_DEV_CAP`.
pub(crate) fn connectx3_limits() -> Limits {
    Limits::from_bytes(&dwords(&[
        (0x10, 0x0e0e_0618),
        (0x14, 0x6017_0000),
        (0x18, 0x0016_0718),
        (0x1c, 0x0018_0309),
        (0x20, 0x5040_0800),
        (0x28, 0x0007_0007),
        (0x34, 0x0000_0082),
        (0x38, 0x1e00_0000),
        (0x3c, 0x1f81_0000),
        (0x40, 0x0800_0600),
        (0x44, 0x0020_1045),
        (0x48, 0x2003_000c),
        (0x50, 0x003e_03f0),
        (0x60, 0x0000_0010),
        (0x64, 0x4017_0000),
        (0x80, 0x0020_0100),
        (0x84, 0x0001_0040),
        (0x88, 0x0080_0080),
        (0x8c, 0x0080_0040),
        (0x90, 0x0008_0040),
        (0xa0, 0x0000_0100),
        (0xb0, 1),
    ]))
}

const MTT: MttOffset = MttOffset(0x12_3456_7898);
const GROUP: Gid = Gid(0xff12_401b_ffff_0000_0000_0000_0102_0304_u128.to_be_bytes());

#[test]
fn firmware_answers() {
    let firmware = Firmware::from_bytes(&dwords(&[
        (0x00, 0x0606_0002),
        (0x04, 0x1388_002a),
        (0x08, 3),
        (0x34, 0x1_f020),
        (0x38, 16),
        (0x3c, 0x4000_0000),
    ]));
    let Firmware { area_pages, major, minor, patch, interface, .. } = firmware;
    assert_eq!((area_pages, major, minor, patch, interface), (1542, 2, 42, 5000, 3));
    let Firmware { error_offset, error_dwords, error_bar_pair, .. } = firmware;
    assert_eq!((error_offset, error_dwords, error_bar_pair), (0x1_f020, 16, 1));

    let port = PortLimits::from_bytes(&dwords(&[(0, 0x9105_0000), (4, 0x0177)]));
    assert!(port.infiniband && port.senses_by_default && !port.ethernet && !port.suggests_ethernet);
    assert_eq!((port.mtu, port.log_pkeys), (Mtu::BYTES_4096, 7));
    let port = PortLimits::from_bytes(&dwords(&[(0, 0x0a00_0000)]));
    assert!(port.ethernet && port.suggests_ethernet && !port.infiniband);
}

#[test]
fn card_limits() {
    let it = connectx3_limits();
    let reserved = [it.log_reserved_qps, it.log_reserved_srqs, it.log_reserved_cqs];
    assert_eq!(reserved, [6, 6, 7]);
    assert_eq!([it.log_reserved_eqs, it.log_reserved_mtts, it.log_reserved_mpts], [3, 5, 8]);
    assert_eq!([it.reserved_uars, it.reserved_pds, it.ports, it.log_uar_mebibytes], [2, 4, 2, 3]);
    assert_eq!([it.log_qps, it.log_srqs, it.log_cqs, it.log_eqs, it.log_mpts], [24, 23, 24, 9, 24]);
    assert_eq!([it.log_qp_entries, it.log_srq_entries, it.log_cq_entries], [14, 14, 22]);
    assert_eq!([it.qpc_bytes, it.rdmarc_bytes, it.auxc_bytes, it.altc_bytes], [256, 32, 1, 64]);
    assert_eq!([it.cmpt_bytes, it.mtt_bytes, it.dmpt_bytes, it.srqc_bytes], [64, 8, 64, 128]);
    assert_eq!((it.send_wqe_bytes, it.log_message_bytes, it.icm_bytes), (1008, 30, 1 << 40));
    assert_eq!([it.log_reads_issued, it.log_reads_served, it.log_pds], [7, 7, 23]);
    assert!(it.has(Features::STEERING_B0 | Features::PORT_MANAGEMENT_EVENTS | Features::MULTICAST));
    assert!(it.has_mad_demux && !it.has(Features::PORT_SENSING));
}

#[test]
fn firmware_inputs() {
    let mapping = Mapping { icm_address: 0x1_0004_0000, bus_page: 0x12_3440, log_pages: 6 };
    assert_eq!(mapping.to_bytes(), dwords(&[(0, 1), (4, 0x4_0000), (8, 1), (12, 0x2344_0006)]));
    let config = StaticConfig { set_page_size: true, log_pages_per_page: 0 };
    assert_eq!(config.to_bytes(), [0, 0, 1, 0]);
    let port =
        PortSetup { set_mtu: true, set_lanes: true, mtu: Mtu(5), lanes: 8, capabilities: 0x1_0868 };
    assert_eq!(port.to_bytes(), dwords(&[(0, 0x0060_5080), (4, 0x1_0868)]));
    let origin = MadOrigin { local_qpn: Qpn(1), remote_qpn: Qpn(2) };
    assert_eq!(origin.to_bytes(), dwords(&[(0, 1), (8, 2)]));
}

#[test]
fn queue_contexts() {
    let eq = EqContext { state: EqContext::ARMED, log_entries: 9, vector: 3, mtt: MTT };
    let expected = [(0, 0x900), (0xc, 0x0900_0000), (0x14, 3), (0x18, 0x12), (0x1c, 0x3456_7898)];
    assert_eq!(eq.to_bytes(), dwords(&expected));

    let cq = CqContext {
        log_entries: 17,
        uar: 128,
        eqn: 8,
        moderation_micros: 50,
        moderation_completions: 16,
        mtt: MTT,
        record_address: 5 << 32 | 64,
    };
    let expected = [
        (0xc, 0x1100_0080),
        (0x10, 50 << 16 | 16),
        (0x14, 8),
        (0x18, 0x12),
        (0x1c, 0x3456_7898),
        (0x38, 5),
        (0x3c, 64),
    ];
    assert_eq!(cq.to_bytes(), dwords(&expected));

    let srq = SrqContext {
        log_entries: 9,
        srqn: 64,
        log_stride_16_bytes: 1,
        mtt: MTT,
        pd: 4,
        record_address: 128,
    };
    let expected =
        [(0, 0x0900_0040), (4, 1 << 24), (0x10, 0x12), (0x14, 0x3456_7898), (0x18, 4), (0x2c, 128)];
    assert_eq!(srq.to_bytes(), dwords(&expected));
}

#[test]
fn the_region_of_all_memory_allows_no_remote_access() {
    let expected = [(0, 0xf002_0f00), (8, 256), (0xc, 4), (0x18, !0), (0x1c, !0), (0x38, 12)];
    assert_eq!(Region::all_memory(256, 4).to_bytes(), dwords(&expected));
}

#[test]
fn a_peers_region_has_its_bounds_its_key_and_no_more_access_than_was_asked_for() {
    let remote = RemoteMemory { address: RemoteAddress(1 << 32), key: RemoteKey(0x1_0207) };
    let rest =
        [(8, 0x0700_0102), (0xc, 5), (0x10, 1), (0x1c, 100), (0x2c, 0x12), (0x30, 0x3456_7898)];
    for (access, flags) in [(Access::READ, 0xf002_1d00), (Access::WRITE, 0xf002_2d00)] {
        let expected = [&[(0, flags), (0x38, 12)], &rest[..]].concat();
        assert_eq!(Region::for_peer(remote, 100, access, 5, MTT).to_bytes(), dwords(&expected));
    }
}

#[test]
fn queue_pair_context() {
    let context = QpContext {
        optional: 0,
        state: CardState::READY_TO_SEND,
        service: Service::RAW,
        migration: QpContext::MIGRATED,
        pd: 4,
        mtu: Mtu::BYTES_2048,
        log_message_bytes: 30,
        log_receive_entries: 10,
        log_receive_stride_16_bytes: 1,
        log_send_entries: 7,
        log_send_stride_16_bytes: 2,
        uar: 128,
        local_qpn: Qpn(0x48),
        remote_qpn: Qpn(0xab_cdef),
        pkey_index: 3,
        counter: QpContext::NO_COUNTER,
        remote_lid: Lid(0x1234),
        ack_timeout: 14,
        rate: 8,
        schedule: 0xc3,
        log_packets_per_ack: 8,
        log_reads_issued: 4,
        retry_count: 5,
        rnr_retry_count: 6,
        send_psn: Psn(0x11_2233),
        send_cqn: 0x80,
        log_reads_served: 3,
        remote_read: true,
        remote_write: false,
        remote_atomic: true,
        no_credits: true,
        rnr_timer: 12,
        receive_psn: Psn(0x44_5566),
        receive_cqn: 0x81,
        record_address: 0x1_0000_0040,
        qkey: QKey(0xb1b),
        has_srq: true,
        srqn: 64,
        mtt: MTT,
    };
    // Offsets within the context, which follows eight bytes of mailbox.
    let expected = [
        (0x00, 0x3007_1800),
        (0x04, 4),
        (0x08, 0x9e51_3a00),
        (0x0c, 128),
        (0x10, 0x48),
        (0x14, 0xab_cdef),
        (0x18, 3),
        (0x1c, 0xff00_1234),
        (0x20, 0x7000_0800),
        (0x38, 0xc300_0000),
        (0x70, 0x8085_c000),
        (0x78, 0x11_2233),
        (0x7c, 0x80),
        (0x90, 0x0060_a010),
        (0x94, 0x0c44_5566),
        (0x9c, 0x81),
        (0xa0, 1),
        (0xa4, 0x40),
        (0xa8, 0xb1b),
        (0xac, 0x0100_0040),
        (0xc8, 0x12),
        (0xcc, 0x3456_7898),
    ];
    assert_eq!(context.to_bytes(), dwords(&expected.map(|(offset, value)| (offset + 8, value))));
}

#[test]
fn optional_masks() {
    let states =
        [CardState::INIT, CardState::READY_TO_RECEIVE, CardState::READY_TO_SEND, CardState::ERROR];
    let masks = |service| states.map(|state| Optional::towards(state, service).bits());
    assert_eq!(masks(Service::DATAGRAM), [0x30, 0, 0, 0]);
    assert_eq!(masks(Service::UNRELIABLE_CONNECTION), [0x1e, 0x1_008e, 0, 0]);
    assert_eq!(masks(Service::RELIABLE_CONNECTION), [0x1e, 0x1_02ce, 0x7100, 0]);
}

#[test]
fn multicast_entry() {
    let header = GroupHeader { next: 129, members: 2, group: GROUP };
    let expected = [(0, 129 << 6), (4, 2), (16, 0xff12_401b), (20, 0xffff_0000), (28, 0x0102_0304)];
    assert_eq!(header.to_bytes(), dwords(&expected));
    assert_eq!(GroupMember { block_loopback: true, qpn: Qpn(0x4c) }.to_bytes(), [0x40, 0, 0, 0x4c]);
}

#[test]
fn datagram_segment() {
    let segment = DatagramSegment {
        port: PortNumber(2),
        pd: 4,
        has_grh: true,
        lid: Lid(0xc001),
        rate: 8,
        hop_limit: 9,
        service_level: ServiceLevel(5),
        traffic_class: 0x67,
        flow_label: 0x8_9abc,
        gid: GROUP,
        qpn: Qpn::MULTICAST,
        qkey: QKey(0xb1b),
    };
    let expected = [
        (0, 0x0200_0004),
        (4, 0x0080_c001),
        (8, 0x0809),
        (12, 0x5678_9abc),
        (16, 0xff12_401b),
        (20, 0xffff_0000),
        (28, 0x0102_0304),
        (32, 0xff_ffff),
        (36, 0xb1b),
    ];
    assert_eq!(segment.to_bytes(), dwords(&expected));
}

#[test]
fn completions() {
    let cqe = Cqe::from_bytes(&dwords(&[
        (0, 0xee00_004c),
        (4, 0x83),
        (8, 0x8100_0123),
        (12, 0x5000_0007),
        (20, 2088),
        (24, 0xfffe_1111),
        (28, 0x81),
    ]));
    assert_eq!((cqe.qpn, cqe.source_qpn, cqe.source_lid), (Qpn(0x4c), Qpn(0x123), Lid(7)));
    assert_eq!((cqe.pkey_index(), cqe.has_grh, cqe.service_level), (3, true, ServiceLevel(5)));
    assert_eq!(
        (cqe.bytes, cqe.wqe_index, cqe.is_send, cqe.result()),
        (2088, 0xfffe, false, Ok(()))
    );
    let verdicts = [(0x1440_0000, 0xffff), (0x1840_0000, 0xffff), (0x1000_0004, 0)]
        .into_iter()
        .chain([(0x1440_0000, 0xfffe), (0x0440_0000, 0xffff), (0x1040_0000, 0xffff), (4, 0)])
        .map(|(status, sum)| {
            Cqe::from_bytes(&dwords(&[(16, status), (24, sum)])).has_good_checksums()
        });
    assert!(verdicts.eq([true, true, true, false, false, false, false]));
    let error = Cqe::from_bytes(&dwords(&[(24, 0x0002_8115), (28, 0x5e)]));
    assert_eq!((error.is_send, error.result()), (true, Err(WorkError::RetriesExceeded)));
}

#[test]
fn events() {
    let state = Eqe::from_bytes(&dwords(&[(0, 0x0009_0004), (12, 0x2000_0008)]));
    assert_eq!((state.kind, state.port()), (EventKind::PORT_STATE, PortNumber(2)));
    assert!(!state.asks_to_reregister());
    let managed = Eqe::from_bytes(&dwords(&[(0, 0x001d_0015), (4, 1), (12, 8)]));
    assert_eq!((managed.port(), managed.asks_to_reregister()), (PortNumber(1), true));
    let last = Eqe::from_bytes(&dwords(&[(0, 0x0013_0000), (4, 0xee00_0050)]));
    assert_eq!((last.kind, last.subject), (EventKind::LAST_WQE, 0x50));
}

//! Management datagrams, with a value of its own in each field.

use bareib_infiniband::wire::cm::{self, CommunicationId, RejectReason, ServiceId, Subject};
use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, Method, Status, TransactionId};
use bareib_infiniband::wire::sa::{self, JoinState, Rate, Selector};
use bareib_infiniband::wire::smp::{self, MKey, NodeType, PhysicalState, PortState};
use bareib_infiniband::{Gid, Guid, Lid, Mtu, PKey, PortNumber, Psn, QKey, Qpn, ServiceLevel};

use crate::hex;

/// Checks both directions, and every field.
macro_rules! assert_layout {
    ($bytes:expr, $type:path { $($field:ident: $value:expr),+ $(,)? }) => {{
        type Layout = $type;
        let (bytes, value) = (hex(&$bytes), Layout { $($field: $value),+ });
        assert_eq!(value.to_bytes()[..], bytes);
        assert_eq!(Layout::parse(&bytes), Some(value));
    }};
}

fn run(byte: &str, count: usize) -> String {
    byte.repeat(count)
}

#[test]
#[rustfmt::skip]
fn the_common_header() {
    let bytes = format!("01030281 0300 0506 1112131415161718 0035 0000 21222324 {}", run("dd", 232));
    assert_layout!(bytes, Mad {
        base_version: 1, class: Class::SUBNET_ADMINISTRATION, class_version: 2,
        method: Method::GET_RESPONSE, status: sa::NO_RECORDS, class_specific: 0x506,
        transaction: TransactionId(0x1112_1314_1516_1718), attribute: sa::PATH_RECORD,
        modifier: 0x2122_2324, data: [0xdd; 232],
    });
    let answers = [Method::GET, Method::SET, Method::GET_TABLE, Method::DELETE];
    assert_eq!(answers.map(|method| method.response().0), [0x81, 0x81, 0x92, 0x95]);
}

#[test]
#[rustfmt::skip]
fn a_directed_route_packet() {
    let bytes = [
        "01810102 801c 0304 0000000000000009 0015 0000 00000002 3132333435363738 ffff 0007",
        &run("00", 28), &run("aa", 64), &run("bb", 64), &run("cc", 64),
    ];
    assert_layout!(bytes.concat(), smp::Smp {
        base_version: 1, class: Class::SUBNET_DIRECTED, class_version: 1, method: Method::SET,
        returning: true, status: Status::INVALID_FIELD, hop_pointer: 3, hop_count: 4,
        transaction: TransactionId(9), attribute: AttributeId(0x15), modifier: 2,
        mkey: MKey(0x3132_3334_3536_3738), route_source: Lid::PERMISSIVE,
        route_destination: Lid(7), data: [0xaa; 64], initial_path: [0xbb; 64],
        return_path: [0xcc; 64],
    });
}

#[test]
#[rustfmt::skip]
fn the_attributes_of_a_port() {
    let bytes = "01020103 0000000000000004 0000000000000005 0000000000000006 0080 1003 000000a1
        02 0002c9";
    assert_layout!(bytes, smp::NodeInfo {
        base_version: 1, class_version: 2, node_type: NodeType::ADAPTER, port_count: 3,
        system_guid: Guid(4), node_guid: Guid(5), port_guid: Guid(6), partition_capacity: 128,
        device_id: 0x1003, revision: 0xa1, local_port: PortNumber(2), vendor_id: 0x2c9,
    });
    let bytes = "0000000000000001 fe80000000000000 0002 0003 02514868 0004 0005 06070809
        74 52 83 41 4a 3b 0c 0d 0e 65 f1 29 0010 0011 0012 13 d2 14 87 0015 00 161718 0019 13 1e";
    assert_layout!(bytes, smp::PortInfo {
        mkey: MKey(1), gid_prefix: Gid::DEFAULT_PREFIX, lid: Lid(2), sm_lid: Lid(3),
        capabilities: 0x0251_4868, diagnostic_code: 4, mkey_lease_seconds: 5,
        local_port: PortNumber(6), width_enabled: 7, width_supported: 8, width_active: 9,
        speed_supported: 7, state: PortState::ACTIVE, physical_state: PhysicalState::LINK_UP,
        link_down_default: PhysicalState::POLLING, mkey_protection: 2, lid_mask_bits: 3,
        speed_active: 4, speed_enabled: 1, neighbour_mtu: Mtu::BYTES_2048,
        sm_service_level: ServiceLevel(10), lane_capacity: 3, init_type: 11, lane_high_limit: 12,
        arbitration_high_capacity: 13, arbitration_low_capacity: 14, init_type_reply: 6,
        mtu_capacity: Mtu::BYTES_4096, lane_stall_count: 7, head_of_queue_life: 17,
        operational_lanes: 2, enforcement: 9, mkey_violations: 16, pkey_violations: 17,
        qkey_violations: 18, guid_capacity: 19, client_reregister: true,
        multicast_trap_suppression: 2, subnet_timeout: 18, response_time: 20, local_phy_errors: 8,
        overrun_errors: 7, max_credit_hint: 21, round_trip_latency: 0x16_1718, capabilities2: 25,
        extended_speed_active: 1, extended_speed_supported: 3, extended_speed_enabled: 30,
    });
    assert_layout!("0000000000000001 0000000000000002 00000003 e3", smp::SmInfo {
        guid: Guid(1), sm_key: 2, activity_count: 3, priority: 14, state: 3,
    });
    let keys = smp::pkey_block(&std::array::from_fn(|index| index as u8));
    assert_eq!((keys[0], keys[31]), (PKey(0x0001), PKey(0x3e3f)));
}

#[test]
#[rustfmt::skip]
fn administration_records() {
    let (first, second) = (run("a1", 16), run("b2", 16));
    let bytes = [&run("11", 12), "0000000000000002 0008 0000 000000000000300c", &run("dd", 200)];
    assert_layout!(bytes.concat(), sa::SaData {
        rmpp: [0x11; 12], sm_key: 2, record_stride_qwords: 8, components: 0x300c,
        record: [0xdd; 200],
    });
    let bytes = format!(
        "0000000000000001 {first} {second} 0002 0003 8abcde04 05 86 8001 1237 84 47 d2 09
        000000000000"
    );
    assert_layout!(bytes, sa::PathRecord {
        service_id: 1, destination_gid: Gid([0xa1; 16]), source_gid: Gid([0xb2; 16]),
        destination_lid: Lid(2), source_lid: Lid(3), raw_traffic: true, flow_label: 0xabcde,
        hop_limit: 4, traffic_class: 5, reversible: true, path_count: 6, pkey: PKey(0x8001),
        qos_class: 0x123, service_level: ServiceLevel(7), mtu_selector: Selector::EXACTLY,
        mtu: Mtu::BYTES_2048, rate_selector: Selector::LESS, rate: Rate::GBITS_40,
        lifetime_selector: Selector::BEST, lifetime: 18, preference: 9,
    });
    let bytes = format!("{first} {second} 00000b1b c001 85 06 8002 43 d2 7abcde08 21 80 0000");
    assert_layout!(bytes, sa::MemberRecord {
        group: Gid([0xa1; 16]), port: Gid([0xb2; 16]), qkey: QKey(0xb1b), lid: Lid(0xc001),
        mtu_selector: Selector::EXACTLY, mtu: Mtu::BYTES_4096, traffic_class: 6,
        pkey: PKey(0x8002), rate_selector: Selector::LESS, rate: Rate::GBITS_10,
        lifetime_selector: Selector::BEST, lifetime: 18, service_level: ServiceLevel(7),
        flow_label: 0xabcde, hop_limit: 8, scope: 2, join_state: JoinState::FULL_MEMBER,
        proxy_join: true,
    });
}

#[test]
#[rustfmt::skip]
fn connection_messages() {
    let (one, two) = (CommunicationId(1), CommunicationId(2));
    let bytes = [
        "00000001 00000000 1000000000000048 0000000000000003 00000000 00000000 0a0b0c04 00000005
        000000a3 0d0e0f9e 8001 47 f8 0006 0007",
        &run("a1", 16), &run("b2", 16), "abcde003 08 09 58 90", &run("00", 44), &run("dd", 92),
    ];
    assert_layout!(bytes.concat(), cm::Request {
        local_id: one, service: ServiceId(0x1000_0000_0000_0048), node_guid: Guid(3),
        qpn: Qpn(0xa0b0c), responder_resources: 4, initiator_depth: 5,
        remote_response_timeout: 20, transport: cm::Transport(1), flow_control: true,
        starting_psn: Psn(0xd0e0f), local_response_timeout: 19, retry_count: 6,
        pkey: PKey(0x8001), mtu: Mtu::BYTES_2048, rnr_retry_count: 7, max_retries: 15,
        shared_receive_queue: true, local_lid: Lid(6), remote_lid: Lid(7),
        local_gid: Gid([0xa1; 16]), remote_gid: Gid([0xb2; 16]), flow_label: 0xabcde,
        rate: Rate::GBITS_10, traffic_class: 8, hop_limit: 9, service_level: ServiceLevel(5),
        subnet_local: true, ack_timeout: 18, private_data: [0xdd; 92],
    });
    let bytes = "00000001 00000002 00000000 0a0b0c00 00000000 0d0e0f00 04 05 7b d0 0000000000000003";
    assert_layout!([bytes, &run("dd", 196)].concat(), cm::Reply {
        local_id: one, remote_id: two, qpn: Qpn(0xa0b0c), starting_psn: Psn(0xd0e0f),
        responder_resources: 4, initiator_depth: 5, target_ack_delay: 15, failover: 1,
        flow_control: true, rnr_retry_count: 6, shared_receive_queue: true, node_guid: Guid(3),
        private_data: [0xdd; 196],
    });
    assert_layout!("00000001 00000002", cm::Exchange { local_id: one, remote_id: two });
    assert_layout!("00000001 00000002 40 00 001c", cm::Reject {
        local_id: one, remote_id: two, subject: Subject::REPLY, reason: RejectReason::CONSUMER,
    });
    assert_layout!("00000001 00000002 80 c0", cm::Receipt {
        local_id: one, remote_id: two, subject: Subject::OTHER, service_timeout: 24,
    });
    assert_layout!("00000001 00000002 0a0b0c", cm::DisconnectRequest {
        local_id: one, remote_id: two, remote_qpn: Qpn(0xa0b0c),
    });
}

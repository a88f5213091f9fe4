//! The built-in subnet administrator.

use std::time::Duration;

use bareib_fabric::{Sender, Verdict};
use bareib_infiniband::wire::mad::{AttributeId, Method, Status};
use bareib_infiniband::wire::sa::{
    self, JoinState, MemberComponents, MemberRecord, PathComponents, PathRecord, Rate, Selector,
};
use bareib_infiniband::{Gid, Guid, Lid, Mtu, PKey, QKey};
use bareib_test_rigs::fabric::{BROADCAST, PORT, Subnet, TO_JOIN, record_in};

const FULL: JoinState = JoinState::FULL_MEMBER;
pub(crate) const BY_GIDS: PathComponents =
    PathComponents::SOURCE_GID.union(PathComponents::DESTINATION_GID);
/// What Linux sends for every group but the broadcast group.
const TO_CREATE: MemberComponents = MemberComponents::all();

fn ipv4_group(number: u16) -> Gid {
    Gid((0xff12_401b_ffff_u128 << 80 | u128::from(number)).to_be_bytes())
}

#[test]
fn a_path_carries_what_both_ends_can() {
    let mut subnet = Subnet::unmanaged(3);
    subnet.card(2).info.mtu_capacity = Mtu::BYTES_1024;
    subnet.card(2).info.speed_active = 1;
    subnet.start_manager();
    let (fast, slow) = (subnet.towards(1), subnet.towards(2));

    let path = subnet.path(BY_GIDS, fast).unwrap().unwrap();
    assert_eq!((path.source_lid, path.destination_lid, path.pkey), (Lid(2), Lid(3), PKey::DEFAULT));
    assert_eq!((path.mtu, path.rate, path.reversible), (Mtu::BYTES_4096, Rate::GBITS_40, true));
    let path = subnet.path(BY_GIDS, slow).unwrap().unwrap();
    assert_eq!((path.mtu, path.rate), (Mtu::BYTES_1024, Rate::GBITS_10));

    let with_mtu = BY_GIDS | PathComponents::MTU | PathComponents::MTU_SELECTOR;
    let below = PathRecord { mtu_selector: Selector::LESS, mtu: Mtu::BYTES_4096, ..fast };
    assert_eq!(subnet.path(with_mtu, below).unwrap().unwrap().mtu, Mtu::BYTES_2048);
    let above = PathRecord { mtu_selector: Selector::GREATER, mtu: Mtu::BYTES_1024, ..slow };
    assert_eq!(subnet.path(with_mtu, above), Some(Err(sa::NO_RECORDS)));
    assert_eq!(subnet.join_broadcast(2), Err(sa::REQUEST_INVALID), "below the group's MTU");
}

#[test]
fn there_is_no_path_to_a_stranger_a_pulled_port_or_another_partition() {
    let mut subnet = Subnet::managed(2);
    let peer = subnet.towards(1);
    let stranger = PathRecord { destination_gid: Gid::new(Gid::DEFAULT_PREFIX, Guid(7)), ..peer };
    assert_eq!(subnet.path(BY_GIDS, stranger), Some(Err(sa::NO_RECORDS)));
    let apart = PathRecord { pkey: PKey(0x8001), ..peer };
    assert_eq!(subnet.path(BY_GIDS | PathComponents::PKEY, apart), Some(Err(sa::NO_RECORDS)));
    subnet.fabric.pull(subnet.now, subnet.ids[1], PORT);
    subnet.settle();
    assert_eq!(subnet.path(BY_GIDS, peer), Some(Err(sa::NO_RECORDS)));
    assert_eq!(subnet.fabric.counters().administrator_refusals, 3);
}

#[test]
fn a_restarted_manager_denies_no_port_that_it_is_still_asking() {
    let mut subnet = Subnet::managed(2);
    let (peer, slow) = (subnet.towards(1), Sender::Adapter(subnet.ids[1], PORT));
    subnet
        .fabric
        .set_filter(move |_, from, _| if from == slow { Verdict::Drop } else { Verdict::Pass });
    subnet.start_manager();
    assert_eq!(subnet.path(BY_GIDS, peer), None);
    subnet.run_for(Duration::from_secs(1));
    assert_eq!(subnet.path(BY_GIDS, peer), Some(Err(sa::NO_RECORDS)));
}

#[test]
fn the_broadcast_group_is_opensm_s_and_outlives_its_members() {
    let mut subnet = Subnet::managed(2);
    let joined = subnet.join_broadcast(1).unwrap();
    assert_eq!((joined.qkey, joined.lid, joined.pkey), (QKey(0xb1b), Lid(0xc000), PKey::DEFAULT));
    assert_eq!((joined.mtu, joined.rate), (Mtu::BYTES_2048, Rate::GBITS_10));
    assert_eq!((joined.scope, joined.join_state), (2, FULL));
    assert_eq!(subnet.receivers(0, joined.lid, 8), [1]);

    subnet.membership(1, Method::DELETE, TO_JOIN, joined).unwrap();
    assert_eq!(subnet.receivers(0, joined.lid, 8), []);
    assert_eq!(subnet.membership(1, Method::DELETE, TO_JOIN, joined), Err(sa::REQUEST_INVALID));
    assert_eq!(subnet.membership(0, Method::GET, TO_JOIN, joined), Err(sa::NO_RECORDS));
    let found = subnet.membership(0, Method::GET, MemberComponents::GROUP, joined).unwrap();
    assert_eq!((found.group, found.lid), (BROADCAST, joined.lid));
}

#[test]
fn a_group_lives_as_long_as_it_has_a_full_member() {
    let mut subnet = Subnet::managed(2);
    let sender = subnet.creation(0, ipv4_group(1), JoinState::SEND_ONLY_NON_MEMBER);
    let listener = subnet.creation(1, ipv4_group(1), FULL);
    assert_eq!(subnet.membership(0, Method::SET, TO_CREATE, sender), Err(sa::REQUEST_INVALID));
    let lid = subnet.membership(1, Method::SET, TO_CREATE, listener).unwrap().lid;
    assert_eq!(subnet.membership(0, Method::SET, TO_JOIN, sender).unwrap().lid, lid);
    assert_eq!(subnet.receivers(0, lid, 8), [1]);
    let any = MemberComponents::empty();
    assert_eq!(subnet.membership(0, Method::GET, any, sender), Err(sa::TOO_MANY_RECORDS));

    let also_sender = MemberRecord { join_state: JoinState::SEND_ONLY_FULL_MEMBER, ..listener };
    let both = subnet.membership(1, Method::SET, TO_JOIN, also_sender).unwrap();
    assert_eq!(both.join_state, JoinState(9));
    let found = |subnet: &mut Subnet| subnet.membership(0, Method::GET, TO_JOIN, sender).is_ok();
    subnet.membership(1, Method::DELETE, TO_JOIN, listener).unwrap();
    assert!(found(&mut subnet));
    subnet.membership(1, Method::DELETE, TO_JOIN, also_sender).unwrap();
    assert!(!found(&mut subnet));
    assert_eq!(subnet.receivers(1, lid, 8), []);
}

#[test]
fn bad_joins_get_opensm_s_statuses() {
    let mut subnet = Subnet::managed(2);
    let new = subnet.creation(0, ipv4_group(1), FULL);
    let old = MemberRecord { group: BROADCAST, ..new };
    let other_subnet = Gid::new(1, subnet.card(0).guid);
    let other_partition = Gid((0xff12_401b_8001_u128 << 80 | 0xffff_ffff).to_be_bytes());
    for (components, record, status) in [
        (MemberComponents::GROUP, old, sa::INSUFFICIENT_COMPONENTS),
        (TO_JOIN, new, sa::INSUFFICIENT_COMPONENTS),
        (TO_JOIN, MemberRecord { port: other_subnet, ..old }, sa::INVALID_GID),
        (TO_JOIN, MemberRecord { port: subnet.card(1).gid(), ..old }, sa::REQUEST_INVALID),
        (TO_JOIN, MemberRecord { join_state: JoinState(0), ..old }, sa::REQUEST_INVALID),
        (TO_CREATE, MemberRecord { mtu: Mtu::BYTES_4096, ..old }, sa::REQUEST_INVALID),
        (TO_CREATE, MemberRecord { rate: Rate::GBITS_40, ..old }, sa::REQUEST_INVALID),
        (TO_CREATE, MemberRecord { qkey: QKey(1), ..old }, sa::REQUEST_INVALID),
        (TO_CREATE, MemberRecord { qkey: QKey(1), ..new }, sa::REQUEST_INVALID),
        (TO_CREATE, MemberRecord { group: other_partition, ..new }, sa::REQUEST_INVALID),
        (TO_CREATE, MemberRecord { group: other_subnet, ..new }, sa::REQUEST_INVALID),
    ] {
        assert_eq!(
            subnet.membership(0, Method::SET, components, record),
            Err(status),
            "{record:?}"
        );
    }
}

#[test]
fn groups_are_named_on_request_until_there_are_1024() {
    let mut subnet = Subnet::managed(2);
    let request = subnet.creation(1, Gid::default(), FULL);
    for offset in 1..1024 {
        let group = subnet.membership(1, Method::SET, TO_CREATE, request).unwrap();
        assert_eq!((group.lid.0, &group.group.0[..4]), (0xc000 + offset, &b"\xff\x12\xa0\x1b"[..]));
    }
    assert_eq!(subnet.membership(1, Method::SET, TO_CREATE, request), Err(sa::NO_RESOURCES));
    assert_eq!(subnet.receivers(0, Lid(0xc3ff), 8), [1]);
}

#[test]
fn other_requests_are_answered_while_the_manager_runs() {
    let mut subnet = Subnet::managed(1);
    let class_port_info = sa::request(Method::GET, AttributeId::CLASS_PORT_INFO, 0, []);
    let info: [u8; 8] = record_in(&subnet.ask_administrator(0, class_port_info).unwrap()).unwrap();
    assert_eq!(info, [1, 2, 0x22, 0, 0, 0x02, 0, 16]);
    for (method, attribute, status) in [
        (Method::GET, AttributeId(0x16), Status::UNSUPPORTED_ATTRIBUTE),
        (Method(0x14), sa::PATH_RECORD, Status::UNSUPPORTED_METHOD),
    ] {
        let response = subnet.ask_administrator(0, sa::request(method, attribute, 0, [])).unwrap();
        assert_eq!((response.method, response.status), (method.response(), status));
    }
    subnet.fabric.stop_manager();
    assert_eq!(subnet.ask_administrator(0, class_port_info), None);
    assert_eq!(subnet.fabric.counters().dropped_no_manager, 1);
}

//! LIDs, partitions and broadcast groups under the built-in manager.

use bareib_fabric::PolicyError;
use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::sa::{self, JoinState, PathComponents, PathRecord, Rate};
use bareib_infiniband::{Lid, Mtu, PKey, PortNumber};
use bareib_test_rigs::fabric::{BROADCAST, Card, PORT, Subnet, TO_JOIN};

use crate::administrator::BY_GIDS;

const FULL: PKey = PKey(0x8012);
const LIMITED: PKey = PKey(0x0012);

#[test]
fn a_port_moves_to_another_lid_and_stays_there() {
    let mut subnet = Subnet::managed(2);
    for (old, new, is_silent) in [(Lid(3), Lid(0xbfff), true), (Lid(0xbfff), Lid(700), false)] {
        let (now, id, before) = (subnet.now, subnet.ids[1], subnet.card(0).reregistrations);
        match is_silent {
            true => subnet.fabric.set_lid_silently(now, id, PORT, new).unwrap(),
            false => subnet.fabric.set_lid(now, id, PORT, new).unwrap(),
        }
        subnet.settle();
        // Only this makes Linux look up its paths again.
        assert_eq!(subnet.card(0).reregistrations == before, is_silent);
        assert_eq!(subnet.card(1).info.lid, new);
        assert_eq!((subnet.receivers(0, old, 8), subnet.receivers(0, new, 8)), (vec![], vec![1]));
        let towards = subnet.towards(1);
        assert_eq!(subnet.path(BY_GIDS, towards).unwrap().unwrap().destination_lid, new);
        subnet.join_broadcast(1).unwrap();
        assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), [1]);
    }
    assert_eq!(subnet.card(1).reregistrations, 3);
    subnet.start_manager();
    assert_eq!(subnet.card(1).info.lid, Lid(700));
}

#[test]
fn the_manager_moves_and_a_later_cable_avoids_its_lid() {
    let mut subnet = Subnet::managed(1);
    subnet.fabric.set_manager_lid(subnet.now, Lid(3)).unwrap();
    subnet.ids.push(subnet.fabric.add(subnet.now, Card::new(9), &[PORT]).unwrap());
    subnet.settle();
    assert_eq!((subnet.card(0).info.sm_lid, subnet.card(1).info.lid), (Lid(3), Lid(4)));
    assert_eq!(subnet.fabric.lid(subnet.ids[1], PORT), Some(Lid(4)));
    subnet.join_broadcast(0).unwrap();
}

#[test]
fn impossible_instructions_are_refused() {
    let Subnet { mut fabric, now, ids } = Subnet::managed(2);
    let id = ids[0];
    assert_eq!(fabric.set_lid(now, id, PORT, Lid(3)), Err(PolicyError::LidInUse(Lid(3))));
    assert_eq!(fabric.set_lid(now, id, PORT, Lid(1)), Err(PolicyError::LidInUse(Lid(1))));
    assert_eq!(fabric.set_lid(now, id, PortNumber(2), Lid(9)), Err(PolicyError::NoCable));
    assert_eq!(fabric.set_manager_lid(now, Lid(0)), Err(PolicyError::NotUnicast(Lid(0))));
    let mut set = |keys: &[PKey]| fabric.set_partitions(now, id, PORT, keys);
    assert_eq!(set(&[PKey(0x8000)]), Err(PolicyError::InvalidPKey(PKey(0x8000))));
    assert_eq!(set(&[FULL; 128]), Err(PolicyError::TooManyPartitions));
    let group = Some((Mtu(9), Rate::GBITS_10));
    assert_eq!(fabric.set_broadcast_group(now, FULL, group), Err(PolicyError::InvalidGroup));
    assert_eq!(fabric.poll_at(), None);
}

#[test]
fn paths_and_joins_follow_the_partitions() {
    let mut subnet = Subnet::managed(2);
    let mut group = BROADCAST;
    group.0[4..6].copy_from_slice(&FULL.0.to_be_bytes());
    subnet.set_partitions(0, &[LIMITED]);
    assert_eq!(subnet.card(0).pkeys[..3], [PKey(0x7fff), LIMITED, PKey(0)]);
    for (keys, has_path, joins) in
        [(&[][..], false, false), (&[LIMITED], false, true), (&[FULL], true, true)]
    {
        subnet.set_partitions(1, keys);
        let asked = PathRecord { pkey: FULL, ..subnet.towards(1) };
        assert_eq!(subnet.path(BY_GIDS | PathComponents::PKEY, asked).unwrap().is_ok(), has_path);
        let member = subnet.member(1, group, JoinState::FULL_MEMBER);
        let joined = subnet.membership(1, Method::SET, TO_JOIN, member);
        assert_eq!(joined.ok().map(|record| record.pkey), joins.then_some(FULL));
    }
    assert_eq!(subnet.card(1).reregistrations, 1);
}

#[test]
fn the_broadcast_group_can_go_come_and_change() {
    let mut subnet = Subnet::managed(1);
    subnet.set_broadcast_group(None);
    assert_eq!(subnet.join_broadcast(0), Err(sa::INSUFFICIENT_COMPONENTS));
    subnet.set_broadcast_group(Some((Mtu::BYTES_4096, Rate(16))));
    assert_eq!(subnet.card(0).reregistrations, 2);
    assert_eq!(subnet.join_broadcast(0), Err(sa::REQUEST_INVALID), "the port is too slow");
    subnet.set_broadcast_group(Some((Mtu::BYTES_4096, Rate::GBITS_40)));
    assert_eq!(subnet.join_broadcast(0).unwrap().mtu, Mtu::BYTES_4096);
}

#[test]
fn a_write_of_earlier_partitions_that_arrives_late_is_undone() {
    let mut subnet = Subnet::managed(1);
    let delay = std::time::Duration::from_millis(50);
    let slow = bareib_fabric::Impairment::of(bareib_fabric::PacketClass::Smp).delaying(delay);
    subnet.fabric.impair(slow.on_link(subnet.ids[0], PORT)).unwrap();
    // Whichever request is then on its way, the later assignment must be the one that stays.
    for half_trips in 1..10 {
        subnet.fabric.set_partitions(subnet.now, subnet.ids[0], PORT, &[LIMITED]).unwrap();
        subnet.run_for(delay * half_trips - delay / 2);
        subnet.fabric.clear_impairments();
        subnet.set_partitions(0, &[FULL]);
        subnet.run_for(20 * delay);
        assert_eq!(subnet.card(0).pkeys[..2], [PKey(0x7fff), FULL], "{half_trips}");
        subnet.fabric.impair(slow.on_link(subnet.ids[0], PORT)).unwrap();
    }
}

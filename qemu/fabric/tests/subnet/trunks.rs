//! Switches that a user has laid out, and the cables between them.

use bareib_fabric::{Fabric, Impairment, Layout, LayoutError, TrunkId};
use bareib_infiniband::Lid;
use bareib_platform::Instant;
use bareib_test_rigs::fabric::{Card, PORT, Subnet};

/// Card `n` is on switch `n`, and has joined the broadcast group.
fn laid_out(switches: usize, trunks: &[(usize, usize)]) -> (Subnet, Vec<TrunkId>) {
    let mut layout = Layout::default();
    let switches = Vec::from_iter((0..switches).map(|_| layout.add_switch("", 1).unwrap()));
    let lay = |&(one, other): &(usize, usize)| layout.add_trunk(switches[one], switches[other]);
    let trunks = trunks.iter().map(lay).collect::<Result<_, _>>().unwrap();
    let mut subnet =
        Subnet { fabric: Fabric::with_layout(layout), now: Instant::ZERO, ids: vec![] };
    for (&switch, guid) in switches.iter().zip(1..) {
        let id = subnet.fabric.add(subnet.now, Card::new(guid), &[]).unwrap();
        subnet.fabric.plug_into(subnet.now, id, PORT, switch).unwrap();
        subnet.ids.push(id);
    }
    subnet.start_manager();
    (0..switches.len()).for_each(|n| _ = subnet.join_broadcast(n).unwrap());
    (subnet, trunks)
}

fn set(subnet: &mut Subnet, trunk: TrunkId, plugged: bool) {
    subnet.fabric.set_trunk(subnet.now, trunk, plugged);
    subnet.settle();
}

/// Every card reaches every other, and a broadcast arrives once.
#[track_caller]
fn assert_whole(subnet: &mut Subnet) {
    let cards = subnet.ids.len();
    for from in 0..cards {
        let others = Vec::from_iter((0..cards).filter(|&other| other != from));
        assert_eq!(subnet.receivers(from, Lid::FIRST_MULTICAST, 8), others);
        for to in others {
            let lid = subnet.card(to).info.lid;
            assert_eq!(subnet.receivers(from, lid, 8), [to]);
        }
    }
}

#[test]
fn traffic_goes_round_any_one_cable_of_a_pair_or_a_ring() {
    for (switches, cables) in [(2, &[(0, 1); 2][..]), (4, &[(0, 1), (1, 2), (2, 3), (3, 0)])] {
        let (mut subnet, trunks) = laid_out(switches, cables);
        for trunk in trunks {
            for plugged in [false, true] {
                set(&mut subnet, trunk, plugged);
                assert_whole(&mut subnet);
            }
        }
        assert_eq!(subnet.fabric.poll_at(), None);
    }
}

#[test]
fn switches_that_were_cut_off_come_back_and_their_ports_are_told_to_join_again() {
    let (mut subnet, trunks) = laid_out(3, &[(0, 1), (1, 2)]);
    let (far, before) = (subnet.card(2).info.lid, subnet.card(2).reregistrations);
    set(&mut subnet, trunks[0], false);
    assert_eq!(subnet.receivers(0, far, 8), []);
    assert_eq!(subnet.receivers(1, far, 8), [2]);
    set(&mut subnet, trunks[0], true);
    assert_eq!(subnet.card(2).reregistrations, before + 1);
    (1..3).for_each(|n| _ = subnet.join_broadcast(n).unwrap());
    assert_whole(&mut subnet);
}

#[test]
fn a_trunk_can_be_impaired_alone() {
    let (mut subnet, trunks) = laid_out(3, &[(0, 1), (1, 2)]);
    subnet.fabric.impair(Impairment::default().on_trunk(trunks[1]).losing(1.0, 0)).unwrap();
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), [1]);
    assert_eq!(subnet.receivers(2, Lid::FIRST_MULTICAST, 8), []);
}

#[test]
fn the_longest_chain_works_and_what_cannot_be_built_is_refused() {
    let (mut subnet, _) = laid_out(63, &Vec::from_iter((1..63).map(|n| (n - 1, n))));
    assert_eq!(subnet.receivers(62, Lid::FIRST_MULTICAST, 8), Vec::from_iter(0..62));

    let mut layout = Layout::default();
    assert_eq!(layout.add_switch("", 255), Err(LayoutError::TooManyPorts));
    let [full, other] = [254, 0].map(|ports| layout.add_switch("", ports).unwrap());
    assert_eq!(layout.add_trunk(other, full), Err(LayoutError::TooManyPorts));
    assert_eq!(layout.add_trunk(other, other), Err(LayoutError::Loop));
    assert_eq!((2..).find(|_| layout.add_switch("", 0).is_err()), Some(63));
}

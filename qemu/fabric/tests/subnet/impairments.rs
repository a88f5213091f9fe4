//! Loss and delay.

use std::time::Duration;

use bareib_fabric::{Impairment, ImpairmentError, MAX_DELAY, PacketClass};
use bareib_infiniband::wire::packet::{Bth, Opcode, Packet};
use bareib_infiniband::{Lid, Qpn};
use bareib_test_rigs::fabric::{DATA_QPN, PORT, Subnet, datagram};

const DELAY: Duration = Duration::from_millis(5);

#[test]
fn each_class_holds_its_own_packets() {
    use PacketClass::{All, Cm, Multicast, Rc, Sa, Smp, Uc, Ud};
    let mut reliable = Vec::new();
    Packet::default().emit(&mut reliable);
    let (mut unreliable, bth) = (Vec::new(), Bth { opcode: Opcode(0x24), ..Bth::default() });
    Packet { bth, ..Packet::default() }.emit(&mut unreliable);
    let to = |lid, qpn, class| datagram(Lid(2), lid, qpn, &[1, class]);
    for (packet, classes) in [
        (to(Lid(1), Qpn::SUBNET_MANAGEMENT, 1), &[All, Smp][..]),
        (to(Lid(1), Qpn::GENERAL_SERVICES, 3), &[All, Sa]),
        (to(Lid(3), Qpn::GENERAL_SERVICES, 7), &[All, Cm]),
        (to(Lid(3), DATA_QPN, 7), &[All, Ud]),
        (to(Lid::FIRST_MULTICAST, Qpn(0xff_ffff), 3), &[All, Multicast, Ud]),
        (reliable, &[All, Rc]),
        (unreliable, &[All, Uc]),
        (vec![0; 3], &[All]),
    ] {
        let found = [All, Smp, Sa, Cm, Multicast, Ud, Rc, Uc].into_iter();
        assert_eq!(Vec::from_iter(found.filter(|class| class.contains(&packet))), classes);
    }
}

#[test]
fn a_seed_decides_which_packets_are_lost() {
    let arrivals = |seed| {
        let mut subnet = Subnet::managed(2);
        subnet.fabric.impair(Impairment::of(PacketClass::Ud).losing(0.25, seed)).unwrap();
        Vec::from_iter((0..1000).filter(|_| subnet.receivers(0, Lid(3), 8) == [1]))
    };
    assert!((700..800).contains(&arrivals(1).len()), "a packet is judged once");
    assert_eq!(arrivals(1), arrivals(1));
    assert_ne!(arrivals(1), arrivals(2));
}

#[test]
fn loss_on_a_link_acts_both_ways_and_nowhere_else() {
    let mut subnet = Subnet::managed(3);
    let link = Impairment::of(PacketClass::Ud).on_link(subnet.ids[1], PORT);
    subnet.fabric.impair(link.losing(1.0, 0)).unwrap();
    for n in 0..3 {
        subnet.join_broadcast(n).unwrap();
    }
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), [2]);
    assert_eq!(subnet.receivers(1, Lid(2), 8), []);
    assert_eq!(subnet.fabric.counters().dropped_by_loss, 2);
    subnet.fabric.impair(link).unwrap();
    assert_eq!(subnet.receivers(1, Lid(2), 8), [0]);
}

#[test]
fn delays_add_up_keep_the_order_and_are_bounded() {
    let mut subnet = Subnet::managed(2);
    let slow = Impairment::of(PacketClass::All).delaying(DELAY);
    subnet.fabric.impair(slow).unwrap();
    subnet.fabric.impair(slow.on_link(subnet.ids[1], PORT)).unwrap();
    let numbered = |n: u32| datagram(Lid(2), Lid(3), DATA_QPN, &n.to_be_bytes());
    subnet.card(0).to_send.extend((0..8200).map(numbered));
    subnet.run_for(2 * DELAY - Duration::from_nanos(1));
    assert!(subnet.card(1).received.is_empty());
    subnet.fabric.clear_impairments();
    subnet.run_for(Duration::from_nanos(1));
    assert!(subnet.card(1).received.iter().cloned().eq((0..8192).map(numbered)));
    assert_eq!((subnet.fabric.counters().dropped_delay_full, subnet.fabric.poll_at()), (8, None));
}

#[test]
fn a_slowed_link_carries_its_rate_in_each_direction_and_loses_nothing() {
    let mut subnet = Subnet::managed(2);
    let packet = |from, to| datagram(Lid(from), Lid(to), DATA_QPN, &[0; 2048]);
    let thousand_a_second = packet(2, 3).len() as u64 * 8 * 1000;
    let link = Impairment::default().on_link(subnet.ids[1], PORT);
    subnet.fabric.impair(link.limited_to(thousand_a_second)).unwrap();
    subnet.card(0).to_send.extend(vec![packet(2, 3); 10_000]);
    subnet.card(1).to_send.extend(vec![packet(3, 2); 10_000]);
    for expected in [1000, 10_000] {
        subnet.run_for(Duration::from_millis(expected));
        assert_eq!([0, 1].map(|n| subnet.card(n).received.len() as u64), [expected; 2]);
    }
}

#[test]
fn what_is_out_of_range_is_refused() {
    let mut fabric = Subnet::managed(1).fabric;
    for loss in [-0.1, 1.1, f64::NAN] {
        let refusal = fabric.impair(Impairment::default().losing(loss, 0));
        assert!(matches!(refusal, Err(ImpairmentError::Loss(_))));
    }
    assert_eq!(fabric.impair(Impairment::default().limited_to(0)), Err(ImpairmentError::Rate(0)));
    let delay = MAX_DELAY + DELAY;
    let refusal = fabric.impair(Impairment::default().delaying(delay));
    assert_eq!(refusal, Err(ImpairmentError::Delay(delay)));
}

//! The built-in subnet manager.

use std::time::Duration;

use bareib_fabric::{Impairment, MAX_SWITCH_PORTS, PacketClass, Verdict};
use bareib_infiniband::Lid;
use bareib_infiniband::wire::mad::{AttributeId, Method};
use bareib_infiniband::wire::smp::{self, SmInfo, Smp};
use bareib_test_rigs::fabric::{PORT, Subnet, smp_packet};

#[test]
fn a_full_switch_comes_up_at_once_and_falls_idle() {
    let mut subnet = Subnet::managed(MAX_SWITCH_PORTS.into());
    for n in 0..254 {
        subnet.assert_configured(n);
        subnet.join_broadcast(n).unwrap();
    }
    assert_eq!(subnet.receivers(0, Lid(255), 4096), [253]);
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), Vec::from_iter(1..254));
    assert_eq!(subnet.fabric.poll_at(), None);
    let mut trouble = subnet.fabric.counters().named().filter(|&(_, count)| count > 0);
    assert!(trouble.all(|(name, _)| name.starts_with("delivered")));
}

#[test]
fn a_late_port_gets_the_lid_of_its_cable() {
    let mut subnet = Subnet::unmanaged(2);
    subnet.card(0).open = false;
    subnet.start_manager();
    subnet.assert_configured(1);
    assert_eq!(subnet.card(0).info.lid, Lid::UNASSIGNED);
    subnet.card(0).open = true;
    subnet.settle();
    subnet.assert_configured(0);
}

#[test]
fn a_cable_put_back_before_any_poll_is_noticed() {
    let mut subnet = Subnet::managed(2);
    subnet.join_broadcast(1).unwrap();
    subnet.fabric.pull(subnet.now, subnet.ids[1], PORT);
    subnet.fabric.plug(subnet.now, subnet.ids[1], PORT).unwrap();
    subnet.settle();
    subnet.assert_configured(1);
    assert_eq!((subnet.card(0).reregistrations, subnet.card(1).reregistrations), (1, 2));
    assert_eq!(subnet.receivers(0, Lid(3), 8), [1]);
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), [], "its memberships have ended");
}

#[test]
fn any_one_packet_of_a_bring_up_may_be_lost() {
    for lost in 1..=12 {
        let mut subnet = Subnet::unmanaged(1);
        let mut count = 0;
        subnet.fabric.set_filter(move |_, _, _| {
            count += 1;
            if count == lost { Verdict::Drop } else { Verdict::Pass }
        });
        subnet.start_manager();
        subnet.run_for(Duration::from_millis(500));
        subnet.assert_configured(0);
        assert_eq!(subnet.fabric.counters().manager_timeouts, 1, "packet {lost}");
        assert_eq!(subnet.fabric.poll_at(), None);
    }
}

#[test]
fn a_port_that_was_silent_for_long_still_comes_up() {
    let mut subnet = Subnet::unmanaged(1);
    subnet.fabric.set_filter(|_, _, _| Verdict::Drop);
    subnet.start_manager();
    subnet.run_for(Duration::from_secs(600));
    assert!(subnet.fabric.counters().manager_port_failures > 100);
    subnet.fabric.clear_filter();
    subnet.run_for(Duration::from_secs(3));
    subnet.assert_configured(0);
}

#[test]
fn a_port_that_answers_after_the_last_retry_still_comes_up() {
    let mut subnet = Subnet::unmanaged(1);
    let slow = Impairment::of(PacketClass::Smp).delaying(Duration::from_secs(1));
    subnet.fabric.impair(slow.on_link(subnet.ids[0], PORT)).unwrap();
    subnet.start_manager();
    subnet.run_for(Duration::from_secs(30));
    subnet.assert_configured(0);
}

#[test]
fn a_partition_table_that_is_right_is_not_written_again() {
    let mut subnet = Subnet::managed(1);
    subnet.fabric.stop_manager();
    subnet.start_manager();
    subnet.assert_configured(0);
    assert_eq!((subnet.card(0).reregistrations, subnet.card(0).partition_writes), (2, 1));
}

#[test]
fn traffic_outlives_the_manager_and_a_new_one_asks_for_rejoins() {
    let mut subnet = Subnet::managed(2);
    subnet.join_broadcast(1).unwrap();
    subnet.fabric.stop_manager();
    assert_eq!(subnet.receivers(0, Lid(3), 8), [1]);
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), [1]);

    subnet.start_manager();
    subnet.assert_configured(1);
    assert_eq!(subnet.card(1).reregistrations, 2);
    assert_eq!(subnet.receivers(0, Lid(3), 8), [1]);
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), []);
    subnet.join_broadcast(1).unwrap();
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), [1]);
}

#[test]
fn the_manager_says_that_it_is_master_and_alive() {
    let mut subnet = Subnet::managed(1);
    let [before, after] = [(); 2].map(|()| {
        subnet.run_for(Duration::from_secs(1));
        let request = smp_packet(Lid(2), Lid(1), Smp::new(Method::GET, smp::SM_INFO, 0));
        SmInfo::parse(&Smp::parse(&subnet.exchange(0, request).unwrap()).unwrap().data).unwrap()
    });
    assert_eq!(after.state, 3);
    assert!(after.activity_count > before.activity_count);
}

#[test]
fn only_links_that_are_up_have_a_route() {
    let mut subnet = Subnet::managed(3);
    subnet.fabric.pull(subnet.now, subnet.ids[1], PORT);
    subnet.settle();
    let linear_table = Smp::new(Method::GET, AttributeId(0x19), 0);
    let response = subnet.exchange(0, smp_packet(Lid(2), Lid(1), linear_table)).unwrap();
    assert_eq!(Smp::parse(&response).unwrap().data[..6], [0xff, 0, 1, 0xff, 3, 0xff]);
}

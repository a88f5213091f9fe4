//! Two tiers of switches.

use std::sync::mpsc::channel;

use bareib_fabric::{Fabric, Impairment, MAX_CABLES, PacketClass, Verdict};
use bareib_infiniband::wire::mad::{AttributeId, Class, Method};
use bareib_infiniband::wire::smp::{self, NodeInfo, PortInfo, PortState, Smp};
use bareib_infiniband::{Lid, Mtu};
use bareib_platform::Instant;
use bareib_test_rigs::fabric::{Card, PORT, Subnet, smp_packet};

const THIRD_LEAF: Lid = Lid(2051);

#[test]
fn the_largest_fabric_comes_up_and_falls_idle() {
    let mut subnet = Subnet::managed(MAX_CABLES as u16);
    for n in 0..MAX_CABLES {
        subnet.assert_configured(n);
        subnet.join_broadcast(n).unwrap();
    }
    assert_eq!(subnet.receivers(0, Lid(1025), 4096), [1023]);
    assert_eq!(subnet.receivers(1023, Lid::FIRST_MULTICAST, 8), Vec::from_iter(0..1023));
    assert_eq!(subnet.fabric.poll_at(), None);
    let mut fabric = Fabric::with_cables(usize::MAX);
    let added = (0..).take_while(|&n| fabric.add(Instant::ZERO, Card::new(n), &[PORT]).is_ok());
    assert_eq!(added.count(), MAX_CABLES);
}

#[test]
fn a_leaf_reports_its_cables_and_follows_a_lid() {
    let mut subnet = Subnet::managed(300);
    let id = subnet.ids[299];
    subnet.join_broadcast(299).unwrap();
    subnet.fabric.pull(subnet.now, id, PORT);
    subnet.settle();
    subnet.fabric.plug(subnet.now, id, PORT).unwrap();
    subnet.settle();
    subnet.assert_configured(299);
    assert_eq!(subnet.receivers(0, Lid::FIRST_MULTICAST, 8), []);
    assert!(subnet.fabric.set_lid(subnet.now, id, PORT, THIRD_LEAF).is_err());
    subnet.fabric.set_lid(subnet.now, id, PORT, Lid(9000)).unwrap();
    subnet.fabric.set_manager_lid(subnet.now, Lid(5000)).unwrap();
    subnet.settle();
    subnet.join_broadcast(299).unwrap();
    assert_eq!(subnet.receivers(0, Lid(9000), 8), [299]);
}

#[test]
fn the_filter_and_impairments_see_a_packet_once() {
    let mut subnet = Subnet::managed(300);
    let (note, seen) = channel();
    subnet.fabric.set_filter(move |_, sender, _| {
        note.send(sender).map_or(Verdict::Drop, |()| Verdict::Pass)
    });
    subnet.join_broadcast(299).unwrap();
    assert_eq!(subnet.receivers(0, Lid(301), 8), [299]);
    assert_eq!(seen.try_iter().count(), 3);
    let last_link = Impairment::of(PacketClass::Ud).on_link(subnet.ids[299], PORT);
    subnet.fabric.impair(last_link.losing(1.0, 0)).unwrap();
    assert_eq!(
        (subnet.receivers(0, Lid(301), 8), subnet.receivers(0, Lid(300), 8)),
        (vec![], vec![298])
    );
}

#[test]
fn a_directed_route_finds_three_different_switches() {
    let mut subnet = Subnet::unmanaged(300);
    let guids = [1, 2, 3].map(|hop_count| {
        let mut request = Smp {
            class: Class::SUBNET_DIRECTED,
            hop_pointer: 1,
            hop_count,
            route_source: Lid::PERMISSIVE,
            route_destination: Lid::PERMISSIVE,
            ..Smp::new(Method::GET, smp::NODE_INFO, 0)
        };
        request.initial_path[1..4].copy_from_slice(&[1, 129, 3]);
        let response = subnet.exchange(0, smp_packet(Lid::PERMISSIVE, Lid::PERMISSIVE, request));
        NodeInfo::parse(&Smp::parse(&response.unwrap()).unwrap().data).unwrap().node_guid.0 & 0xff
    });
    assert_eq!(guids, [2, 1, 4]);
}

#[test]
fn a_loop_in_the_tables_drops_the_packet_and_a_retrained_trunk_comes_back() {
    let mut subnet = Subnet::managed(300);
    let all_upwards = Smp { data: [129; 64], ..Smp::new(Method::SET, AttributeId(0x19), 4) };
    subnet.exchange(0, smp_packet(Lid(2), THIRD_LEAF, all_upwards)).unwrap();
    assert_eq!(subnet.receivers(0, Lid(301), 8), []);
    let down =
        PortInfo { state: PortState::DOWN, neighbour_mtu: Mtu::BYTES_4096, ..PortInfo::default() };
    let retrain = Smp { data: down.to_bytes(), ..Smp::new(Method::SET, smp::PORT_INFO, 3) };
    subnet.exchange(0, smp_packet(Lid(2), Lid(1), retrain)).unwrap();
    subnet.run_for(std::time::Duration::from_secs(2));
    assert_eq!(subnet.receivers(0, Lid(301), 8), [299]);
}

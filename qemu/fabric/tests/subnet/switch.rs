//! The switch, as a manager on card 0 sees it. Switch attributes are read and written as raw bytes,
//! so that a mistake in the crate's own layouts cannot hide.

use std::sync::mpsc;
use std::time::Duration;

use bareib_fabric::{Fabric, Sender, Verdict};
use bareib_infiniband::wire::mad::{AttributeId, Method, Status, padded};
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::wire::smp::{self, NodeInfo, NodeType, PhysicalState, PortState, Smp};
use bareib_infiniband::{Lid, Mtu, PortNumber};
use bareib_platform::Instant;
use bareib_test_rigs::fabric::{
    Card, DATA_QPN, MULTICAST_TABLE, PORT, SWITCH_INFO, SWITCH_LID, Subnet, datagram, directed,
    smp_packet,
};

#[test]
fn the_switch_names_the_port_by_which_it_was_asked() {
    let mut subnet = Subnet::unmanaged(3);
    let request = directed(&[1], Method::GET, smp::NODE_INFO, 0);
    let packet = smp_packet(Lid::PERMISSIVE, Lid::PERMISSIVE, request);
    let response = Smp::parse(&subnet.exchange(2, packet).unwrap()).unwrap();
    assert!(response.returning);
    assert_eq!((response.hop_pointer, response.return_path[1]), (1, 3));
    let node = NodeInfo::parse(&response.data).unwrap();
    assert_eq!((node.node_type, node.port_count, node.local_port.0), (NodeType::SWITCH, 36, 3));

    assert_eq!(subnet.switch_port(2).local_port, PORT);
    assert_eq!(subnet.switch_port(2).state, PortState::INIT);
    assert_eq!(subnet.switch_port(4).state, PortState::DOWN);
    assert_eq!(subnet.get(smp::PORT_INFO, 37).status, Status::INVALID_FIELD);
    assert_eq!(subnet.get(AttributeId(0xff90), 0).status, Status::UNSUPPORTED_ATTRIBUTE);
    assert!(subnet.get(smp::NODE_DESCRIPTION, 0).data.starts_with(b"bareib switch\0"));
    assert_eq!(subnet.get(smp::PKEY_TABLE, 0).data[..4], [0xff, 0xff, 0, 0]);
    assert_eq!(subnet.get(smp::GUID_INFO, 0).data[..8], node.port_guid.0.to_be_bytes());
    assert_eq!(subnet.get(SWITCH_INFO, 0).data[..6], [0xc0, 0, 0, 0, 0x04, 0]);
}

#[test]
fn lane_tables_are_read_back() {
    let mut subnet = Subnet::unmanaged(1);
    for (attribute, modifier) in
        [(smp::SL_TO_VL_TABLE, 0x0102), (smp::VL_ARBITRATION_TABLE, 0x3_0001)]
    {
        subnet.set(attribute, modifier, padded([1, 2, 3]));
        assert_eq!(subnet.get(attribute, modifier).data, padded([1, 2, 3]));
        assert_eq!(subnet.get(attribute, modifier | 0xff).status, Status::INVALID_FIELD);
    }
}

#[test]
fn a_directed_route_crosses_the_switch_and_comes_back() {
    let mut subnet = Subnet::unmanaged(3);
    let response = subnet.ask(Lid::PERMISSIVE, directed(&[1, 3], Method::GET, smp::NODE_INFO, 0));
    let response = response.unwrap();
    assert_eq!(NodeInfo::parse(&response.data).unwrap().port_guid, subnet.card(2).guid);
    assert_eq!((response.hop_pointer, &response.return_path[..3]), (1, &[0, 1, 1][..]));
}

#[test]
fn a_directed_route_may_start_with_a_stretch_by_lid() {
    let mut subnet = Subnet::routed(3);
    let request = directed(&[3], Method::GET, smp::NODE_INFO, 0);
    let response = subnet.ask(SWITCH_LID, Smp { hop_pointer: 0, route_source: Lid(1), ..request });
    let response = response.unwrap();
    assert_eq!(NodeInfo::parse(&response.data).unwrap().port_guid, subnet.card(2).guid);
    assert_eq!(response.hop_pointer, 0);
}

#[test]
fn impossible_directed_routes_are_dropped() {
    let mut subnet = Subnet::unmanaged(2);
    let good = directed(&[1, 2], Method::GET, smp::NODE_INFO, 0);
    let through = |port| directed(&[1, port], Method::GET, smp::NODE_INFO, 0);
    let bad_pointers = [0, 3, 4].map(|hop_pointer| Smp { hop_pointer, ..good });
    let bad_paths = [Smp { hop_count: 64, ..good }, through(0), through(3), through(200)];
    for request in bad_pointers.into_iter().chain(bad_paths) {
        assert_eq!(subnet.ask(Lid::PERMISSIVE, request), None);
    }
    let counters = subnet.fabric.counters();
    assert_eq!(counters.dropped_bad_directed_route, 5);
    assert_eq!((counters.dropped_link_down, counters.dropped_no_route), (1, 1));
}

#[test]
fn management_by_lid_passes_before_any_port_is_active() {
    let mut subnet = Subnet::routed(2);
    for (lid, node_type) in [(SWITCH_LID, NodeType::SWITCH), (Lid(2), NodeType::ADAPTER)] {
        let response = subnet.ask(lid, Smp::new(Method::GET, smp::NODE_INFO, 0)).unwrap();
        assert_eq!(NodeInfo::parse(&response.data).unwrap().node_type, node_type);
    }
}

#[test]
fn data_passes_only_active_ports() {
    let mut subnet = Subnet::routed(2);
    assert_eq!(subnet.move_port(1, PortState::ACTIVE), Status::INVALID_FIELD);
    assert_eq!(subnet.receivers(0, Lid(2), 8), []);
    subnet.move_port(1, PortState::ARMED);
    subnet.move_port(2, PortState::ARMED);
    assert_eq!(subnet.receivers(0, Lid(2), 8), []);
    assert_eq!(subnet.switch_port(1).state, PortState::ACTIVE, "it follows its neighbour");
    subnet.move_port(2, PortState::ACTIVE);
    assert_eq!(subnet.receivers(0, Lid(2), 8), [1]);
    assert_eq!(subnet.fabric.counters().dropped_not_active, 2);
}

#[test]
fn the_linear_table_ends_at_its_top_and_the_link_at_its_mtu() {
    let mut subnet = Subnet::active(3);
    assert_eq!(subnet.receivers(0, Lid(3), 4096), [2]);
    subnet.change_port(3, |info| info.neighbour_mtu = Mtu::BYTES_2048);
    assert_eq!(subnet.receivers(0, Lid(3), 4096), []);
    assert_eq!(subnet.receivers(0, Lid(3), 2048), [2]);
    subnet.set(SWITCH_INFO, 0, padded([0, 0, 0, 0, 0, 0, 0, 2]));
    assert_eq!(subnet.receivers(0, Lid(3), 8), []);
    let counters = subnet.fabric.counters();
    assert_eq!((counters.dropped_oversize, counters.dropped_no_route), (1, 1));
}

#[test]
fn multicast_reaches_the_table_s_ports_but_not_the_sender() {
    let mut subnet = Subnet::active(20);
    subnet.set(MULTICAST_TABLE, 1, padded([0, 0, 0x00, 0b1011]));
    subnet.set(MULTICAST_TABLE, 1 << 28 | 1, padded([0, 0, 0x00, 0b0100]));
    assert_eq!(subnet.receivers(0, Lid(0xc021), 8), [2, 17]);
    assert_eq!(subnet.receivers(0, Lid(0xc020), 8), []);
    assert_eq!(subnet.get(MULTICAST_TABLE, 1).data[..4], [0, 0, 0, 0b1011]);
    assert_eq!(subnet.get(MULTICAST_TABLE, 3 << 28).status, Status::INVALID_FIELD);
    assert_eq!(subnet.get(MULTICAST_TABLE, 32).status, Status::INVALID_FIELD);
}

#[test]
fn a_link_change_is_flagged_and_trapped_until_repressed() {
    let mut subnet = Subnet::active(2);
    assert!(!subnet.port_state_change());
    subnet.card(1).open = false;
    assert_eq!(subnet.fabric.poll_at(), Some(Instant::ZERO));
    subnet.run_for(Duration::from_millis(1500));
    let traps = std::mem::take(&mut subnet.card(0).received);
    assert_eq!(traps.len(), 2);
    let trap = Smp::parse(Packet::parse(&traps[0]).unwrap().payload).unwrap();
    assert_eq!((trap.method, trap.attribute), (Method::TRAP, AttributeId::NOTICE));
    assert_eq!(trap.data[..12], [0x81, 0, 0, 2, 0, 128, 0, 9, 0, 0, 0, 9]);

    subnet.ask(SWITCH_LID, Smp { method: Method::TRAP_REPRESS, ..trap });
    assert_eq!(subnet.fabric.poll_at(), None);
    assert!(subnet.port_state_change());
    assert_eq!(subnet.switch_port(2).state, PortState::DOWN);
}

#[test]
fn an_unanswered_trap_does_not_keep_the_fabric_awake() {
    let mut subnet = Subnet::active(2);
    subnet.fabric.pull(subnet.now, subnet.ids[1], PORT);
    subnet.run_for(Duration::from_secs(10));
    assert_eq!(subnet.fabric.poll_at(), None);
}

#[test]
fn a_manager_can_retrain_and_disable_a_link() {
    let mut subnet = Subnet::active(2);
    subnet.card(1).info.state = PortState::ACTIVE;
    subnet.move_port(2, PortState::DOWN);
    assert_eq!(subnet.switch_port(2).state, PortState::INIT);
    assert_eq!(subnet.card(1).info.state, PortState::INIT);

    subnet.change_port(2, |info| info.physical_state = PhysicalState::DISABLED);
    assert!(!subnet.card(1).plugged);
    assert_eq!(subnet.switch_port(2).physical_state, PhysicalState::DISABLED);
    subnet.change_port(2, |info| info.physical_state = PhysicalState::POLLING);
    assert_eq!(subnet.switch_port(2).physical_state, PhysicalState::LINK_UP);
}

#[test]
fn a_flood_takes_no_more_than_its_turn() {
    let mut subnet = Subnet::active(3);
    let packet = |source| datagram(Lid(source), Lid(3), DATA_QPN, &[0; 8]);
    subnet.card(0).to_send.extend(vec![packet(1); 1000]);
    subnet.card(1).to_send.push_back(packet(2));
    assert!(subnet.fabric.poll(subnet.now));
    assert_eq!(subnet.card(2).received.len(), 65);
    assert_eq!(subnet.card(2).received[64], packet(2));
    subnet.settle();
    assert_eq!(subnet.card(2).received.len(), 1001);
}

#[test]
fn the_filter_sees_each_packet_once_and_may_drop_it() {
    let mut subnet = Subnet::active(2);
    let (seen, senders) = mpsc::channel();
    subnet.fabric.set_filter(move |_, sender, packet| {
        seen.send(sender).unwrap();
        if packet.len() < 100 { Verdict::Drop } else { Verdict::Pass }
    });
    subnet.ask(Lid::PERMISSIVE, directed(&[1, 2], Method::GET, smp::NODE_INFO, 0)).unwrap();
    subnet.get(smp::NODE_INFO, 0);
    let [first, second] = [0, 1].map(|n| Sender::Adapter(subnet.ids[n], PORT));
    assert_eq!(Vec::from_iter(senders.try_iter()), [first, second, first, Sender::Switch]);

    assert_eq!(subnet.receivers(0, Lid(2), 8), []);
    assert_eq!(subnet.fabric.counters().dropped_by_filter, 1);
    subnet.fabric.clear_filter();
    assert_eq!(subnet.receivers(0, Lid(2), 8), [1]);
}

#[test]
fn a_full_switch_refuses_new_cables_only() {
    let (mut fabric, now) = (Fabric::with_switch_ports(2), Instant::ZERO);
    let id = fabric.add(now, Box::new(Card::new(1)), &[PORT]).unwrap();
    let error = fabric.add(now, Box::new(Card::new(2)), &[PORT, PortNumber(2)]).unwrap_err();
    assert_eq!(error.to_string(), "the switch has 2 ports, and cannot take another cable");
    assert_eq!(fabric.adapters().count(), 1);
    fabric.plug(now, id, PortNumber(2)).unwrap();
    fabric.pull(now, id, PORT);
    assert!(fabric.plug(now, id, PortNumber(3)).is_err());
    fabric.plug(now, id, PORT).unwrap();
    assert!(std::thread::spawn(move || fabric.adapter(id).plugged).join().unwrap());
}

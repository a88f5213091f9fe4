//! Starting cards of every kind, and refusing with a cause.

use std::time::Duration;

use bareib_connectx::{Fault, Profile};
use bareib_hosted::Subnet;
use bareib_infiniband::verbs::*;
use bareib_infiniband::{Mtu, PortNumber, Qpn};
use bareib_mlx4::{Mlx4, ProbeError, is_supported};

use crate::host::{QKEY, QP0, QP1, RC, UD};
use crate::lab::{LONG, Lab, machine};

#[test]
fn every_card_with_an_infiniband_port_carries_traffic() {
    let has_infiniband = |name: &&str| Profile::named(name).unwrap().infiniband_ports().count() > 0;
    for name in Profile::names().filter(has_infiniband) {
        println!("{name}");
        let mut lab = Lab::powered_on(machine(name), 2).in_service();
        lab.assert_exchange(UD[0]);
        lab.connect(RC[0]);
        lab.assert_exchange(RC[0]);
        assert_eq!((lab.a.count(&Event::Started), lab.a.failures()), (1, vec![]));
    }
}

#[test]
fn a_started_card_is_described() {
    let mut config = machine("connectx3-pro");
    config.profile.firmware_version = [2, 42, 5000];
    let lab = Lab::powered_on(config, 2);
    assert_eq!(lab.a.driver.info(), None);
    let lab = lab.in_service();
    assert_eq!(lab.a.driver.info().unwrap().to_string(), "ConnectX-3 Pro, firmware 2.42.5000");
    assert_eq!([QP0[0], QP1[0]].map(|qp| lab.a.driver.qpn(qp)), [Qpn(0), Qpn(1)]);
    assert_eq!(lab.a.port_info().mtu_capacity, Mtu::BYTES_4096);
    assert_ne!(lab.a.port_info().capabilities & 1 << 16, 0, "it accepts connections");
}

#[test]
fn only_the_second_port_is_cabled() {
    let mut config = machine("two-ports");
    config.cabled = Some(vec![PortNumber(2)]);
    let mut lab = Lab::powered_on(config, 2).in_service();
    lab.assert_exchange(UD[0]);
    lab.connect(RC[0]);
    lab.assert_exchange(RC[0]);
    assert!(lab.a.count(&Event::PortChanged(PortNumber(2))) > 0);
}

#[test]
fn an_ethernet_port_is_named_and_cannot_be_used() {
    let mut lab = Lab::powered_on(machine("ethernet-first"), 2).in_service();
    let layers = [0, 1, 2, 3].map(|port| lab.a.driver.link_layer(PortNumber(port)));
    assert_eq!(layers, [None, Some(LinkLayer::Ethernet), Some(LinkLayer::InfiniBand), None]);
    let parameters = QpParameters::datagram(PortNumber(1), 0, QKEY);
    assert_eq!(lab.a.driver.start_qp(QP0[0], parameters), Err(ControlError::Invalid));

    let mut lab = Lab::powered_on(machine("ethernet-only"), 2);
    lab.run_until(LONG, |lab| lab.a.count(&Event::Started) == 1);
    assert_eq!(lab.a.driver.link_layer(PortNumber(1)), Some(LinkLayer::Ethernet));
}

#[test]
fn nothing_is_accepted_before_the_card_runs() {
    let mut lab = Lab::powered_on(machine("connectx3"), 2);
    lab.run_for(Duration::from_millis(500));
    let parameters = QpParameters::datagram(lab.a.port, 0, QKEY);
    assert_eq!(lab.a.driver.start_qp(UD[0], parameters), Err(ControlError::NotRunning));
    assert_eq!(lab.a.fill(crate::host::SRQ), 0);
    assert!(!lab.a.send(UD[0], b"early", Some(&Destination::default())));
    assert_eq!(lab.a.driver.arm(), Arming::Armed);
}

#[test]
fn a_port_without_room_for_eight_lanes_gets_fewer() {
    let lab = Lab::powered_on(machine("connectx3"), 2);
    lab.inject(Fault::FailCommand { opcode: 0x0c, status: 0x40 });
    let lab = lab.in_service();
    assert_eq!((lab.a.failures(), lab.a.port_info().lane_capacity), (vec![], 3));
}

#[test]
fn a_refused_command_is_named_and_the_start_is_repeated() {
    let lab = Lab::powered_on(machine("connectx3"), 2);
    lab.inject(Fault::FailCommand { opcode: 0x07, status: 3 });
    let mut lab = lab.in_service();
    assert_eq!(lab.a.failures(), ["the firmware refused INIT_HCA: bad parameter (status 0x03)"]);
    lab.assert_exchange(UD[0]);
}

#[test]
fn too_little_memory_is_named_and_the_retries_slow_down() {
    let mut config = machine("connectx3");
    config.memory_bytes = 6 << 20;
    let mut lab = Lab::powered_on(config, 2);
    lab.run_for(LONG);
    let failures = lab.a.failures();
    assert!((5..12).contains(&failures.len()), "{failures:?}");
    assert!(failures.iter().all(|it| it.starts_with("out of memory") && it.ends_with("firmware")));
}

#[test]
fn other_devices_are_refused() {
    for (device_id, supported, error) in
        [(0x1004, true, ProbeError::VirtualFunction), (0x1013, false, ProbeError::Unsupported)]
    {
        let mut config = bareib_hosted::MachineConfig::default();
        config.profile.device_id = device_id;
        let (machine, mut arena) = Subnet::new().add_machine(config).unwrap();
        assert_eq!(is_supported(&machine.function()), supported);
        assert_eq!(Mlx4::new(machine.function(), &mut arena).err(), Some(error));
    }
}

#[test]
fn a_ring_beyond_the_cards_limit_is_named() {
    let mut lab = Lab::powered_on(machine("connectx3"), 2);
    let mut arena = lab.a.machine.reboot_warm().unwrap();
    lab.a.driver = Mlx4::new(lab.a.machine.function(), &mut arena).unwrap();
    let huge = QpConfig::new(QpKind::Datagram, usize::MAX, 1);
    assert!(lab.a.driver.declare_qp(&mut arena, huge).is_err());
    lab.a.driver.declare_qp(&mut arena, QpConfig::new(QpKind::Datagram, 1, 20_000)).unwrap();
    lab.a.driver.power_on(arena);
    lab.run_until(LONG, |lab| !lab.a.failures().is_empty());
    let expected = "the card has room for 16384 entries in a work ring, and 32768 are needed";
    assert_eq!(lab.a.failures(), [expected]);
}

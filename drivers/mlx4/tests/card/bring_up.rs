//! Starting cards of every kind, and refusing with a cause.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bareib_connectx::{Bar, Fault, Profile};
use bareib_hosted::Subnet;
use bareib_infiniband::verbs::*;
use bareib_infiniband::{Mtu, PortNumber, Qpn};
use bareib_mlx4::{Check, Mlx4, ProbeError, is_supported};
use bareib_platform::{PciFunction, Registers, Report};

use crate::host::{QKEY, QP0, QP1, RC, UD};
use crate::lab::{LONG, Lab, machine, message};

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
fn a_port_that_does_not_describe_itself_is_set_up_all_the_same() {
    for refusals in 1..=2 {
        let mut lab = Lab::powered_on(machine("connectx3"), 2);
        for refused in 1..=refusals {
            lab.inject(Fault::FailCommand { opcode: 0x24, status: 3 });
            lab.run_until(LONG, |lab| lab.a.driver.counters().commands_refused == refused);
        }
        let mut lab = lab.in_service();
        lab.assert_exchange(UD[0]);
        assert_eq!((lab.a.count(&Event::Started), lab.a.failures()), (1, vec![]));
        assert_eq!(lab.a.driver.counters().commands_refused, refusals);
        assert_eq!(lab.a.driver.ip_offloads().large_send_bytes, None, "it could be revision A0");
    }
}

#[test]
fn an_automatic_port_without_a_cable_is_infiniband_unless_the_firmware_refuses() {
    let refusal = Fault::FailCommand { opcode: 0x0c, status: 3 };
    for (cabled, fault, first_port, failures) in [
        (2, None, LinkLayer::InfiniBand, 0),
        (2, Some(refusal), LinkLayer::Ethernet, 0),
        (1, Some(refusal), LinkLayer::InfiniBand, 1),
    ] {
        let mut config = machine("connectx2");
        config.profile.second_port = Some(LinkLayer::InfiniBand);
        config.profile.has_automatic_ports = true;
        config.cabled = Some(vec![PortNumber(cabled)]);
        let lab = Lab::powered_on(config, 2);
        fault.into_iter().for_each(|fault| lab.inject(fault));
        let mut lab = lab.in_service();
        lab.assert_exchange(UD[0]);
        assert_eq!(lab.a.driver.link_layer(PortNumber(1)), Some(first_port));
        assert_eq!(lab.a.failures().len(), failures);
    }
}

#[test]
fn a_port_that_can_speak_infiniband_does_although_the_firmware_suggests_ethernet() {
    // This card cannot sense its cable, so the suggestion is all that the driver has.
    let mut config = machine("connectx3");
    config.profile.has_automatic_ports = true;
    Lab::powered_on(config.clone(), 2).in_service().assert_exchange(UD[0]);

    let mut lab = Lab::powered_on(config, 2);
    lab.inject(Fault::FailCommand { opcode: 0x0c, status: 3 });
    lab.run_until(LONG, |lab| lab.a.count(&Event::Started) == 1);
    assert_eq!(lab.a.driver.link_layer(PortNumber(1)), Some(LinkLayer::Ethernet));
    let refusal = "the firmware refused InfiniBand on port 1: bad parameter (status 0x03)";
    assert_eq!(lab.a.count(&Event::Notice(Report::new(refusal))), 1);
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
    for (device_id, supported, error) in [
        (0x1002, true, ProbeError::VirtualFunction),
        (0x1004, true, ProbeError::VirtualFunction),
        (0x6750, false, ProbeError::Unsupported),
        (0x1011, false, ProbeError::Unsupported),
    ] {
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

#[test]
fn every_id_of_a_card_that_may_have_infiniband_is_taken() {
    let older = [0x6340, 0x634a, 0x6354, 0x6732, 0x673c, 0x6746];
    for device_id in older.into_iter().chain([0x1003]).chain(0x1005..=0x1010) {
        let mut config = bareib_hosted::MachineConfig::default();
        config.profile.device_id = device_id;
        let (machine, mut arena) = Subnet::new().add_machine(config).unwrap();
        assert_eq!(Mlx4::new(machine.function(), &mut arena).err(), None, "{device_id:#x}");
    }
}

#[test]
fn revision_a0_cuts_no_large_sends_and_still_sends_a_datagram_of_4096_bytes() {
    let mut config = machine("connectx2");
    config.profile.revision = 0xa0;
    let mut lab = Lab::powered_on(config, 2).in_service();
    let offloads = [&lab.a, &lab.b].map(|host| host.driver.ip_offloads());
    assert_eq!(
        offloads.map(|it| (it.checksums, it.large_send_bytes)),
        [(true, None), (true, Some(128 << 10))]
    );
    assert!(lab.a.send(UD[0], &message(1, 4096), Some(&lab.a.address())));
    lab.settle();
    assert_eq!(lab.a.sent, [Ok(())]);
}

#[test]
fn firmware_that_offers_mad_demux_gets_it_and_may_refuse_it() {
    let commands = |fault: Option<Fault>| {
        let mut lab = Lab::powered_on(machine("connectx3-full"), 2);
        fault.into_iter().for_each(|fault| lab.inject(fault));
        lab.run_until(LONG, |lab| lab.a.count(&Event::Started) == 1);
        assert_eq!(lab.a.failures(), [""; 0]);
        (lab.a.driver.counters().commands, lab.a.driver.counters().commands_refused)
    };
    let (all, refused) = commands(None);
    let refusal = Fault::FailCommand { opcode: 0x203, status: 2 };
    assert_eq!((refused, commands(Some(refusal))), (0, (all - 1, 1)));
}

#[test]
fn msix_is_set_up_after_init_hca_and_the_event_queue_is_armed_before_any_event() {
    const VECTOR: (Bar, usize) = (Bar::Registers, 0x7_c000);
    const EQ_8: (Bar, usize) = (Bar::Doorbells, 0x2800);
    let mut lab = Lab::powered_on(machine("connectx3"), 2);
    let writes = Rc::new(RefCell::new(Vec::new()));
    let log = Rc::clone(&writes);
    lab.a.machine.before_register_write(move |_, bar, offset| log.borrow_mut().push((bar, offset)));
    lab.inject(Fault::HangCommand { opcode: 0x07 });
    lab.run_for(Duration::from_secs(30));
    assert!(!writes.borrow().contains(&VECTOR));
    lab.run_until(LONG, |_| writes.borrow().contains(&EQ_8));
    assert!(writes.borrow().contains(&VECTOR));
    assert_eq!(lab.a.driver.counters().events, 0);
}

#[test]
fn the_checks_report_what_the_firmware_says() {
    let mut lab = Lab::new();
    let mut run = |check, fault: Option<Fault>| {
        fault.into_iter().for_each(|fault| lab.inject(fault));
        lab.a.driver.begin_check(check);
        lab.settle();
        let Poll::Ready(outcome) = lab.a.driver.poll_check() else { panic!("no outcome") };
        outcome.map(|it| it.to_string()).map_err(|it| it.to_string())
    };
    assert_eq!(run(Check::Command, None), Ok("board ID BAREIB_MODEL".into()));
    assert_eq!(run(Check::Event, None), Ok("NOP ended in an event".into()));
    assert_eq!(
        run(Check::Event, Some(Fault::FailCommand { opcode: 0x31, status: 1 })),
        Err("the firmware refused NOP: internal error (status 0x01)".into())
    );
}

#[test]
fn a_stop_leaves_the_card_alone_for_a_second_after_the_reset_and_after_giving_it_up() {
    const OWNERSHIP: usize = 0x8_069c;
    let mut lab = Lab::new();
    let start = lab.subnet.now();
    while lab.a.driver.poll_stop(lab.subnet.now()).map(Result::unwrap).is_pending() {
        lab.subnet.advance_to(lab.subnet.now() + Duration::from_millis(1));
    }
    assert!((2000..2100).contains(&(lab.subnet.now() - start).as_millis()));
    let mut function = lab.a.machine.function();
    assert_eq!(function.read_config(4) & 4, 0, "bus mastering is off");
    assert_eq!(function.map_bar(0).unwrap().read32(OWNERSHIP), 0);
}

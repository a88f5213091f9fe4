//! Management datagrams and port events.

use std::sync::{Arc, Mutex};
use std::task::Poll;

use bareib_connectx::Fault;
use bareib_fabric::Verdict;
use bareib_infiniband::verbs::*;
use bareib_infiniband::wire::mad::{MAD_BYTES, Method, Status};
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::wire::smp::{self, NodeInfo, PortState, Smp};
use bareib_infiniband::{PortNumber, QKey, Qpn, ServiceLevel};

use crate::host::UD;
use crate::lab::{LONG, Lab, machine, message};

fn ask(lab: &mut Lab, request: Smp) -> Result<Smp, ControlError> {
    let port = lab.a.port;
    lab.a.driver.submit_local_mad(port, &request.to_bytes(), None).unwrap();
    assert_eq!(
        lab.a.driver.submit_local_mad(port, &request.to_bytes(), None),
        Err(ControlError::Busy)
    );
    assert!(lab.a.driver.local_mad_reply(port).is_pending());
    lab.settle();
    let Poll::Ready(reply) = lab.a.driver.local_mad_reply(port) else { panic!("no reply") };
    reply.map(|bytes| Smp::from_bytes(&bytes))
}

#[test]
fn the_firmware_answers_one_datagram_at_a_time_and_may_refuse() {
    let mut lab = Lab::new();
    let request = Smp::new(Method::GET, smp::NODE_INFO, 0);
    lab.inject(Fault::FailCommand { opcode: 0x24, status: 0x30 });
    assert_eq!(ask(&mut lab, request), Err(ControlError::Refused));
    let reply = ask(&mut lab, request).unwrap();
    assert_eq!(NodeInfo::parse(&reply.data).unwrap().node_guid, lab.a.machine.guid());
    let absent = lab.a.driver.submit_local_mad(PortNumber(2), &request.to_bytes(), None);
    assert_eq!(absent, Err(ControlError::Invalid));
}

#[test]
fn qp1_sends_on_the_lane_of_its_service_level() {
    let mut lab = Lab::new();
    let mut table = Smp::new(Method::SET, smp::SL_TO_VL_TABLE, 0);
    table.data[..2].copy_from_slice(&[0x02, 0xf0]);
    assert_eq!(ask(&mut lab, table).unwrap().status, Status::OK);
    let lanes = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&lanes);
    lab.subnet.fabric().set_filter(move |_, _, packet| {
        seen.lock().unwrap().push(Packet::parse(packet).unwrap().lrh.virtual_lane);
        Verdict::Pass
    });
    let (mad, lid) = (message(7, MAD_BYTES), lab.b.port_info().lid);
    let taken = [0, 1, 2].map(|level| {
        let to = Destination::new(
            lid,
            Qpn::GENERAL_SERVICES,
            QKey::GENERAL_SERVICES,
            ServiceLevel(level),
        );
        lab.a.send(lab.a.qp1(), &mad, Some(&to))
    });
    lab.settle();
    assert_eq!((taken, lanes.lock().unwrap().clone()), ([true, true, false], vec![0, 2]));
    let (arrival, payload) = lab.b.received[0].clone().unwrap();
    assert_eq!((arrival.source_lid, arrival.source_qpn), (lab.a.port_info().lid, Qpn(1)));
    assert_eq!((arrival.qp, arrival.pkey_index, payload), (lab.b.qp1(), 0, mad));
}

#[test]
fn a_pulled_cable_and_its_return_are_reported() {
    let mut lab = Lab::new();
    let (card, port) = (lab.a.machine.adapter(), lab.a.port);
    lab.a.events.clear();
    lab.subnet.fabric().pull(lab.subnet.now(), card, port);
    lab.settle();
    assert_eq!(lab.a.events, [Event::PortChanged(port)]);
    lab.subnet.fabric().plug(lab.subnet.now(), card, port).unwrap();
    lab.await_service();
    assert!(lab.a.count(&Event::PortChanged(port)) > 1);
    lab.assert_exchange(UD[0]);
}

#[test]
fn a_restarted_manager_that_only_the_firmware_hears_is_reported() {
    let mut lab = Lab::powered_on(machine("firmware-sma"), 2).in_service();
    lab.a.events.clear();
    lab.subnet.fabric().start_manager(lab.subnet.now());
    lab.run_until(LONG, |lab| lab.a.count(&Event::Reregister(lab.a.port)) > 0);
}

#[test]
fn stopping_qp0_closes_the_port() {
    let mut lab = Lab::new();
    lab.a.driver.stop_qp(lab.a.qp0());
    lab.settle();
    assert_eq!(lab.a.port_info().state, PortState::DOWN);
    lab.a.start_datagrams(lab.a.qp0(), QKey(0));
    lab.await_service();
    lab.assert_exchange(UD[0]);
}

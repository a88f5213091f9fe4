//! Unreliable datagrams, to ports and to groups.

use bareib_connectx::Fault;
use bareib_infiniband::verbs::*;
use bareib_infiniband::wire::mad::{Mad, Method, Status};
use bareib_infiniband::wire::sa::{self, JoinState, MemberComponents, MemberRecord, SaData};
use bareib_infiniband::{Gid, Guid, Lid, PKey, PortNumber, QKey, Qpn, ServiceLevel};

use crate::host::{DATAGRAM_BYTES, DEPTH, QKEY, RC, UD};
use crate::lab::{Lab, MOMENT, message};

const OWN: ReceiveQueue = ReceiveQueue::Own(UD[0]);

#[test]
fn a_datagram_names_its_sender() {
    let mut lab = Lab::new();
    let mut to = lab.b.address();
    to.service_level = ServiceLevel(3);
    for bytes in [0, 1, 4096] {
        assert!(lab.a.send(UD[0], &message(bytes, bytes), Some(&to)));
        lab.settle();
        let (arrival, payload) = lab.b.received.pop().unwrap().unwrap();
        let from = lab.a.address();
        assert_eq!(
            (arrival.qp, arrival.source_lid, arrival.source_qpn),
            (UD[0], from.lid, from.qpn)
        );
        assert_eq!((arrival.service_level, arrival.has_grh), (ServiceLevel(3), false));
        assert_eq!(payload, message(bytes, bytes));
    }
}

#[test]
fn traffic_runs_past_the_wrap_of_every_ring_and_of_the_16_bit_counters() {
    let mut lab = Lab::new();
    let (to, mut random, mut total) = (lab.b.address(), fastrand::Rng::with_seed(4), 0);
    while total < 70_000 {
        let batch: Vec<_> = (0..random.usize(1..=DEPTH)).map(|at| message(total + at, 8)).collect();
        assert!(batch.iter().all(|it| lab.a.send(UD[0], it, Some(&to))));
        lab.run_until(MOMENT, |lab| lab.b.received.len() + lab.a.sent.len() == 2 * batch.len());
        assert_eq!(lab.b.messages(), batch);
        assert!(lab.a.sent.drain(..).all(|result| result.is_ok()));
        assert_eq!(lab.b.fill(OWN), batch.len());
        lab.b.driver.flush();
        total += batch.len();
    }
}

#[test]
fn q3_a_full_ring_empties_by_completions_alone() {
    let mut lab = Lab::new();
    let to = lab.b.address();
    assert_eq!((0..2 * DEPTH).filter(|_| lab.a.send(UD[0], b"full", Some(&to))).count(), DEPTH);
    assert_eq!(lab.a.driver.send_room(UD[0]), 0);
    lab.settle();
    assert_eq!((lab.a.driver.send_room(UD[0]), lab.b.messages().len()), (DEPTH, DEPTH));
}

#[test]
fn arguments_that_do_not_fit_give_the_buffer_back() {
    let mut lab = Lab::new();
    let to = lab.b.address();
    let group = Destination::new(Lid::FIRST_MULTICAST, Qpn::MULTICAST, QKEY, ServiceLevel(0));
    let qp1 = lab.a.qp1();
    for (qp, bytes, to) in [
        (UD[0], 1, None),
        (UD[0], DATAGRAM_BYTES + 1, Some(&to)),
        (UD[0], 1, Some(&group)),
        (UD[1], 1, Some(&to)),
        (QpId(999), 1, Some(&to)),
        (qp1, 255, Some(&to)),
    ] {
        assert!(!lab.a.post(1, |driver, buffer| driver.post_send(qp, buffer, bytes, to)));
    }
    for qp in [UD[1], RC[0], QpId(999)] {
        assert_eq!(lab.a.fill(ReceiveQueue::Own(qp)), 0);
    }
    let parameters = |port, pkey_index| QpParameters::datagram(PortNumber(port), pkey_index, QKEY);
    assert_eq!(lab.a.driver.start_qp(UD[0], parameters(1, 0)), Err(ControlError::Busy));
    for (qp, parameters) in
        [(RC[0], parameters(1, 0)), (UD[1], parameters(3, 0)), (UD[1], parameters(1, 256))]
    {
        assert_eq!(lab.a.driver.start_qp(qp, parameters), Err(ControlError::Invalid));
    }
}

#[test]
fn q8_after_a_send_error_the_queue_pair_returns_to_service() {
    let mut lab = Lab::new();
    let to = lab.b.address();
    for round in 1..=3 {
        lab.inject(Fault::DatagramSendError);
        assert!((0..3).all(|_| lab.a.send(UD[0], b"doomed", Some(&to))));
        lab.settle();
        assert!(matches!(lab.a.sent[0], Err(error) if error != WorkError::Flushed));
        assert_eq!(lab.a.sent[1..], [Err(WorkError::Flushed); 2]);
        assert_eq!(lab.a.driver.counters().send_errors, round);
        lab.assert_exchange(UD[0]);
    }
}

#[test]
fn stopping_returns_every_buffer_first_and_a_restart_begins_afresh() {
    let mut lab = Lab::new();
    let to = lab.b.address();
    for _ in 0..3 {
        lab.a.fill(OWN);
        lab.inject(Fault::StallSending);
        assert!((0..5).all(|_| lab.a.send(UD[0], b"stuck", Some(&to))));
        lab.settle();
        assert!(lab.a.send(UD[0], b"never flushed", Some(&to)));
        lab.a.driver.stop_qp(UD[0]);
        lab.run_until(MOMENT, |lab| lab.a.driver.qp_state(UD[0]) == QpState::Stopped);
        assert_eq!(lab.a.sent, [Err(WorkError::Flushed); 6]);
        assert_eq!(lab.a.received, vec![Err(WorkError::Flushed); DEPTH]);
        lab.inject(Fault::ResumeSending);
        lab.a.start_datagrams(UD[0], QKEY);
        lab.settle();
        lab.assert_exchange(UD[0]);
    }
}

#[test]
fn a_queue_pair_can_be_stopped_at_any_point_of_its_start() {
    let mut lab = Lab::new();
    for commands in 0..4 {
        let (posted, issued) = (lab.a.buffers_posted(), lab.a.driver.counters().commands);
        lab.a.start_datagrams(UD[1], QKEY);
        if commands > 0 {
            lab.run_until(MOMENT, |lab| lab.a.driver.counters().commands >= issued + commands);
        }
        lab.a.driver.stop_qp(UD[1]);
        lab.settle();
        assert_eq!(
            (lab.a.driver.qp_state(UD[1]), lab.a.buffers_posted()),
            (QpState::Stopped, posted)
        );
    }
    assert_eq!((lab.a.notices(), lab.a.driver.counters().commands_refused), (vec![], 0));
}

fn group(number: u8) -> Gid {
    Gid::new(0xff12_401b_ffff_0000, Guid(u64::from(number) + 1))
}

/// Has the second host join `group` at the administrator, and returns where to send to it.
fn join(lab: &mut Lab, group: Gid) -> Destination {
    let info = lab.b.port_info();
    let record = MemberRecord {
        group,
        port: Gid::new(info.gid_prefix, Guid(lab.b.machine.guid().0 + 1)),
        qkey: QKEY,
        pkey: PKey::DEFAULT,
        join_state: JoinState::FULL_MEMBER,
        ..MemberRecord::default()
    };
    let components = MemberComponents::GROUP
        | MemberComponents::PORT
        | MemberComponents::JOIN_STATE
        | MemberComponents::QKEY
        | MemberComponents::PKEY
        | MemberComponents::SERVICE_LEVEL
        | MemberComponents::FLOW_LABEL
        | MemberComponents::TRAFFIC_CLASS;
    let request = sa::request(Method::SET, sa::MEMBER_RECORD, components.bits(), record.to_bytes());
    let sm = Destination::new(
        info.sm_lid,
        Qpn::GENERAL_SERVICES,
        QKey::GENERAL_SERVICES,
        ServiceLevel(0),
    );
    assert!(lab.b.send(lab.b.qp1(), &request.to_bytes(), Some(&sm)));
    lab.settle();
    let reply = Mad::parse(&lab.b.messages()[0]).unwrap();
    assert_eq!(reply.status, Status::OK);
    lab.b.fill(ReceiveQueue::Own(lab.b.qp1()));
    let lid = MemberRecord::parse(&SaData::from_bytes(&reply.data).record).unwrap().lid;
    let mut to = Destination::new(lid, Qpn::MULTICAST, QKEY, ServiceLevel(0));
    to.global = Some(GlobalRoute { gid: group, ..GlobalRoute::default() });
    to
}

/// The model hashes into four buckets, so chains grow and shrink at every position.
#[test]
fn groups_that_collide_deliver_to_exactly_their_members() {
    const GROUPS: usize = 20;
    let mut lab = Lab::new();
    lab.b.start_datagrams(UD[1], QKEY);
    let destinations: Vec<_> = (0..GROUPS as u8).map(|it| join(&mut lab, group(it))).collect();
    let (mut random, mut wanted) = (fastrand::Rng::with_seed(5), [[false; 2]; GROUPS]);
    for _ in 0..60 {
        for _ in 0..random.usize(1..15) {
            let (number, member) = (random.usize(..GROUPS), random.usize(..2));
            wanted[number][member] = random.bool();
            match wanted[number][member] {
                true => lab.b.driver.attach(UD[member], group(number as u8)).unwrap(),
                false => lab.b.driver.detach(UD[member], group(number as u8)),
            }
            // Wishes also change while earlier ones are being carried out.
            lab.run_for(std::time::Duration::from_micros(random.u64(..300)));
        }
        lab.settle();
        for (number, to) in destinations.iter().enumerate() {
            assert!(lab.a.send(UD[0], &[number as u8], Some(to)));
        }
        lab.settle();
        let mut delivered = [[false; 2]; GROUPS];
        for (arrival, payload) in lab.b.received.drain(..).map(Result::unwrap) {
            let slot = &mut delivered[usize::from(payload[0])][usize::from(arrival.qp == UD[1])];
            assert!(arrival.has_grh && !std::mem::replace(slot, true));
        }
        assert_eq!(delivered, wanted);
        let attached = |number| UD.map(|qp| lab.b.driver.is_attached(qp, group(number as u8)));
        assert_eq!(std::array::from_fn(attached), wanted);
        for qp in UD {
            lab.b.fill(ReceiveQueue::Own(qp));
        }
    }
}

#[test]
fn the_table_has_a_stated_limit_and_stopping_frees_a_queue_pairs_share() {
    let mut lab = Lab::new();
    let to = join(&mut lab, group(127));
    lab.b.start_datagrams(UD[1], QKEY);
    lab.settle();
    assert!((0..128).all(|it| lab.b.driver.attach(UD[1], group(it)).is_ok()));
    assert!(!lab.b.driver.is_attached(UD[1], group(0)));
    assert_eq!(lab.b.driver.attach(UD[1], group(0)), Ok(()));
    assert_eq!(lab.b.driver.attach(UD[0], group(0)), Err(ControlError::TableFull));
    assert_eq!(lab.b.driver.attach(UD[0], Gid::default()), Err(ControlError::Invalid));
    lab.run_until(10 * MOMENT, |lab| lab.b.driver.is_attached(UD[1], group(127)));
    assert!(lab.a.send(UD[0], b"last", Some(&to)) && lab.b.send(UD[1], b"own", Some(&to)));
    lab.settle();
    assert_eq!(lab.b.messages(), [b"last"]);

    lab.b.driver.stop_qp(UD[1]);
    lab.run_until(10 * MOMENT, |lab| lab.b.driver.qp_state(UD[1]) == QpState::Stopped);
    lab.b.start_datagrams(UD[1], QKEY);
    assert_eq!(lab.b.driver.attach(UD[0], group(127)), Ok(()));
    lab.settle();
    lab.forget_completions();
    assert!(lab.a.send(UD[0], b"again", Some(&to)));
    lab.settle();
    assert!(matches!(lab.b.received[..], [Ok((arrival, _))] if arrival.qp == UD[0]));
}

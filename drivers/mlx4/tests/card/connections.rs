//! Reliable connections and their shared receive queue.

use bareib_connectx::Fault;
use bareib_fabric::Verdict;
use bareib_infiniband::verbs::*;
use bareib_infiniband::wire::packet::{Opcode, Packet};
use bareib_platform::{PciFunction, Registers};

use crate::host::{DATAGRAM_BYTES, FRAME_BYTES, RC, SRQ, SRQ_DEPTH, UD};
use crate::lab::{LONG, Lab, MOMENT, machine, message};

const TO_ERROR: u16 = 0x1e;

fn connected() -> Lab {
    let mut lab = Lab::new();
    RC.into_iter().for_each(|qp| lab.connect(qp));
    lab
}

#[test]
fn q5_q6_frames_of_every_size_arrive_whole_though_payloads_land_late() {
    let mut lab = connected();
    lab.b.machine.card().inject(Fault::LatePayloads);
    let mut random = fastrand::Rng::with_seed(6);
    let edges = [0, 1, 2047, 2048, 2049, FRAME_BYTES - 1, FRAME_BYTES];
    let sizes: Vec<_> =
        edges.into_iter().chain((0..400).map(|_| random.usize(..FRAME_BYTES))).collect();
    for batch in sizes.chunks(11) {
        // Short frames overtake long ones, so shared buffers complete out of order.
        for (at, &bytes) in batch.iter().enumerate() {
            assert!(lab.a.send(RC[at % 2], &message(bytes, bytes), None));
        }
        lab.settle();
        for (parity, qp) in RC.into_iter().enumerate() {
            let arrived = lab.b.received.iter().flatten().filter(|(arrival, _)| arrival.qp == qp);
            let expected = batch.iter().skip(parity).step_by(2).map(|&bytes| message(bytes, bytes));
            assert!(arrived.map(|(_, payload)| payload.clone()).eq(expected));
        }
        assert_eq!(lab.a.sent, vec![Ok(()); batch.len()]);
        assert_eq!(lab.b.fill(SRQ), batch.len());
        lab.forget_completions();
    }
}

#[test]
fn q5_an_oversize_frame_is_a_counted_error_that_ends_only_its_connection() {
    let mut lab = connected();
    assert!((0..SRQ_DEPTH).all(|_| lab.a.send(RC[0], b"makes room", None)));
    lab.settle();
    assert!(lab.b.post(DATAGRAM_BYTES, |driver, buffer| driver.post_receive(SRQ, buffer)));
    lab.b.fill(SRQ);
    lab.forget_completions();
    assert!(lab.a.send(RC[0], &message(0, DATAGRAM_BYTES + 1), None));
    lab.await_both(RC[0], QpState::Failed);
    lab.settle();
    assert_eq!(lab.b.received, [Err(WorkError::Length)]);
    assert_eq!(lab.a.sent, [Err(WorkError::Remote)]);
    assert_eq!(lab.b.driver.counters().receive_errors, 1);
    lab.assert_exchange(RC[1]);
    lab.disconnect(RC[0]);
    lab.connect(RC[0]);
    lab.assert_exchange(RC[0]);
    assert_eq!(lab.b.driver.counters().drain_timeouts, 0);
}

#[test]
fn a_silent_peer_fails_the_connection() {
    let mut lab = connected();
    lab.b.driver.stop_qp(RC[0]);
    lab.settle();
    lab.a.events.clear();
    assert!((0..3).all(|_| lab.a.send(RC[0], b"anyone?", None)));
    lab.settle();
    let flushed = Err(WorkError::Flushed);
    assert_eq!(lab.a.sent, [Err(WorkError::RetriesExceeded), flushed, flushed]);
    assert_eq!((lab.a.driver.qp_state(RC[0]), lab.a.driver.send_room(RC[0])), (QpState::Failed, 0));
    assert_eq!(lab.a.events, [Event::QpChanged(RC[0])]);
}

#[test]
fn a_peer_without_buffers_fails_only_the_send_that_found_none() {
    let mut lab = connected();
    assert!((0..=SRQ_DEPTH).all(|_| lab.a.send(RC[0], b"one of many", None)));
    lab.settle();
    assert_eq!(lab.a.sent.pop(), Some(Err(WorkError::ReceiverNotReady)));
    assert_eq!(lab.a.sent, [Ok(()); SRQ_DEPTH]);
}

/// The second host's first connection has begun to fill a shared buffer.
fn in_mid_message() -> Lab {
    let mut lab = connected();
    lab.subnet.fabric().set_filter(|_, _, packet| {
        match Packet::parse(packet).unwrap().bth.opcode {
            Opcode::RC_SEND_LAST => Verdict::Drop,
            _ => Verdict::Pass,
        }
    });
    assert!(lab.a.send(RC[0], &message(0, 10_000), None));
    lab.settle();
    lab
}

#[test]
fn a_shared_buffer_that_is_half_filled_comes_back_before_its_connection_is_stopped() {
    let mut lab = in_mid_message();
    // While its completion is unread, the queue pair cannot be started again.
    lab.b.neglects_completions = true;
    lab.b.driver.stop_qp(RC[0]);
    lab.settle();
    assert_eq!(lab.b.driver.qp_state(RC[0]), QpState::Stopping);
    lab.b.neglects_completions = false;
    lab.run_until(MOMENT, |lab| lab.b.driver.qp_state(RC[0]) == QpState::Stopped);
    assert_eq!(lab.b.received, [Err(WorkError::Flushed)]);
}

#[test]
fn q7_a_refused_move_to_the_error_state_is_logged_and_the_buffers_come_back() {
    let mut lab = connected();
    lab.inject(Fault::StallSending);
    assert!((0..4).all(|_| lab.a.send(RC[0], b"stuck", None)));
    lab.settle();
    lab.inject(Fault::FailCommand { opcode: TO_ERROR, status: 1 });
    lab.disconnect(RC[0]);
    lab.settle();
    let qpn = lab.a.driver.qpn(RC[0]);
    let expected =
        format!("queue pair {qpn}: the firmware refused 2ERR_QP: internal error (status 0x01)");
    assert_eq!((lab.a.notices(), lab.a.failures()), (vec![expected], vec![]));
    assert_eq!(lab.a.sent, [Err(WorkError::Flushed); 4]);
    lab.inject(Fault::ResumeSending);
    lab.connect(RC[0]);
    lab.assert_exchange(RC[0]);
}

#[test]
fn q7_stopping_a_queue_pair_that_is_in_reset_is_silent() {
    let mut lab = Lab::new();
    lab.inject(Fault::FailCommand { opcode: 0x19, status: 3 });
    lab.start_connection(RC[0]);
    lab.settle();
    assert_eq!((lab.a.driver.qp_state(RC[0]), lab.a.notices().len()), (QpState::Failed, 1));
    lab.inject(Fault::FailCommand { opcode: TO_ERROR, status: 0x10 });
    lab.disconnect(RC[0]);
    lab.settle();
    assert_eq!(lab.a.notices().len(), 1);
}

#[test]
fn q7_a_half_filled_shared_buffer_survives_a_refusal() {
    let mut lab = in_mid_message();
    lab.b.machine.card().inject(Fault::FailCommand { opcode: TO_ERROR, status: 1 });
    lab.disconnect(RC[0]);
    assert_eq!(lab.b.received, [Err(WorkError::Flushed)]);
    assert_eq!(lab.b.notices().len(), 1);
}

#[test]
fn q7_a_refusal_is_silent_if_the_card_had_reset_the_queue_pair() {
    const HCR: usize = 0x8_0680;
    const TOGGLE: u32 = 1 << 21;
    const GO_RESET: u32 = 1 << 23 | 2 << 12 | 0x21;
    let mut lab = connected();
    let registers = lab.a.machine.function().map_bar(0).unwrap();
    // Twice, which leaves the toggle as the driver expects it.
    for _ in 0..2 {
        let toggle = !registers.read32(HCR + 24).swap_bytes() & TOGGLE;
        let words = [0, 0, lab.a.driver.qpn(RC[0]).0, 0, 0, 0, GO_RESET | toggle];
        for (index, word) in words.into_iter().enumerate() {
            registers.write32(HCR + 4 * index, word.swap_bytes());
        }
        lab.settle();
    }
    lab.disconnect(RC[0]);
    lab.settle();
    assert_eq!((lab.a.driver.counters().commands_refused, lab.a.notices()), (1, vec![]));
}

#[test]
fn six_hundred_connections_start_carry_traffic_and_stop_together() {
    let mut lab = Lab::powered_on(machine("connectx3"), 600).in_service();
    let all = || (RC[0].0..RC[0].0 + 600).map(QpId);
    let all_are = |state| {
        move |lab: &Lab| {
            all().rev().all(|qp| [&lab.a, &lab.b].map(|it| it.driver.qp_state(qp)) == [state; 2])
        }
    };
    for _ in 0..2 {
        all().for_each(|qp| lab.start_connection(qp));
        lab.run_until(LONG, all_are(QpState::Ready));
        for qp in all().step_by(37) {
            lab.assert_exchange(qp);
            assert_eq!((lab.a.fill(SRQ), lab.b.fill(SRQ)), (1, 1));
        }
        for qp in all() {
            lab.a.driver.stop_qp(qp);
            lab.b.driver.stop_qp(qp);
        }
        lab.assert_exchange(UD[0]);
        lab.run_until(LONG, all_are(QpState::Stopped));
    }
    assert_eq!((lab.a.driver.counters().drain_timeouts, lab.a.failures()), (0, vec![]));
}

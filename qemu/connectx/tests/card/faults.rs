//! The faults that a test can inject. None of them is a violation.

use std::time::Duration;

use bareib_connectx::Fault;
use bareib_fabric::Adapter;
use bareib_infiniband::wire::packet::Opcode;
use bareib_test_rigs::card::*;

#[test]
fn a_fatal_error_stops_the_card_until_it_is_reset() {
    for (fault, reads_all_ones) in [(Fault::FirmwareError, false), (Fault::RegistersAllOnes, true)]
    {
        let mut host = Host::active();
        let (mut qp, data) = (host.qp(QP, UD), host.data(b"x"));
        host.post_receive(&mut qp, 100);
        host.succeed(0x04, 0, &bytes());
        let error_buffer = host.output().get(0x34).into();
        assert_eq!(host.read(error_buffer), 0);
        host.card.inject(fault);
        assert_ne!(host.read(error_buffer), 0);
        assert_eq!(host.read(HCR) == !0, reads_all_ones);
        host.post(0x31, 0, 0);
        host.arrive(datagram(QP, b"x"));
        assert!(host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)).is_empty());
        host.run(Duration::from_secs(1));
        assert!(host.is_busy() && host.outcomes().is_empty() && !host.card.is_link_up(PORT));

        host.write(0xf0010, 1);
        host.now += Duration::from_secs(1);
        host.enable();
        host.start();
        host.activate(PORT, LID);
        assert_eq!(host.read(error_buffer), 0);
    }
}

#[test]
fn a_command_fails_once_or_never_ends() {
    let mut host = Host::active();
    let qp = host.qp(QP, UD);
    host.card.inject(Fault::FailCommand { opcode: 0x1e, status: 1 });
    assert_eq!((host.state(&qp), host.submit(0x1e, QP, &bytes()), host.state(&qp)), (3, 1, 3));
    host.succeed(0x1e, QP, &bytes());
    host.card.inject(Fault::HangCommand { opcode: 0x21 });
    host.post(0x21, 0, QP);
    host.run(Duration::from_secs(100));
    assert!(host.is_busy() && host.card.poll_at().is_none());
    host.expect_clean();
}

#[test]
fn a_stalled_card_sends_nothing_until_it_resumes() {
    let mut host = Host::active();
    let (mut qp, data) = (host.qp(QP, UD), host.data(b"x"));
    host.card.inject(Fault::StallSending);
    for _ in 0..3 {
        assert!(host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)).is_empty());
    }
    assert_eq!((host.outcomes(), host.card.poll_at()), (vec![], None));
    host.card.inject(Fault::ResumeSending);
    assert_eq!((host.drain().len(), host.outcomes().len()), (3, 3));
}

#[test]
fn late_payloads_land_in_reverse_just_before_their_completion() {
    let mut host = Host::active();
    let (mut qp, payload) = (host.qp(QP, RC), pattern(1500));
    let buffer = host.post_receive(&mut qp, 2000);
    host.card.inject(Fault::LatePayloads);
    host.arrive(packet(Opcode::RC_SEND_FIRST, QP, FIRST_PSN, &payload[..1024]));
    assert_ne!(host.load(buffer, 1024).0, payload[..1024]);
    host.card.bus_mut().writes = Some(Vec::new());
    host.arrive(packet(Opcode::RC_SEND_LAST, QP, FIRST_PSN.advanced(1), &payload[1024..]));
    assert_eq!(host.load(buffer, 1500).0, payload);
    let writes = host.card.bus_mut().writes.take().unwrap();
    assert_eq!(writes[1..4], [(buffer + 1024, 476), (buffer, 1024), (host.cq.ring, 31)]);
}

#[test]
fn an_injected_send_error_has_junk_for_its_length() {
    let mut host = Host::active();
    let (mut qp, data) = (host.qp(QP, UD), host.data(b"x"));
    host.card.inject(Fault::DatagramSendError);
    assert!(host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)).is_empty());
    let cqe = host.next_completion().unwrap();
    assert_eq!((cqe.get(0), cqe.get(24), cqe.0[31]), (QP, 2, 0x5e));
    assert!(cqe.get(20) > 1 << 16);
    // A driver that has not seen the error yet is told so, and not blamed.
    assert_eq!(host.submit(0x1c, QP, &bytes()), 0x10);
    host.succeed(0x1d, QP, &bytes());
    assert_eq!(host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)).len(), 1);
    host.expect_clean();
}

#[test]
fn a_bus_reset_returns_the_card_to_its_state_at_power_on() {
    let mut host = Host::active();
    assert_eq!(host.read(0x8069c), 0);
    host.card.reset();
    assert_eq!((host.config(0x04) & 6, host.card.is_link_up(PORT)), (0, false));
    host.enable();
    assert_eq!(host.read(0x8069c), 0);
    host.start();
}

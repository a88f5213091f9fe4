//! Rule 16: reliable connections.

use std::time::Duration;

use bareib_connectx::Rule;
use bareib_fabric::Adapter;
use bareib_infiniband::Psn;
use bareib_infiniband::wire::packet::{Opcode, Packet};
use bareib_test_rigs::card::*;

fn only(packets: u32, payload: &[u8]) -> Packet<'_> {
    packet(Opcode::RC_SEND_ONLY, QP, psn(packets), payload)
}

/// A card that has just sent a message of three packets.
fn sending() -> (Host, Qp, Vec<Vec<u8>>) {
    let mut host = Host::active();
    let (mut qp, data) = (host.qp(QP, RC), host.data(&pattern(2500)));
    let packets = host.send(&mut qp, &reliable(&data));
    (host, qp, packets)
}

#[test]
fn rule_16_a_send_is_cut_to_the_path_mtu_and_completes_when_acknowledged() {
    let (mut host, _, sent) = sending();
    let packets = parsed(&sent);
    let shapes: Vec<_> = packets
        .iter()
        .map(|packet| (packet.bth.opcode.0, packet.payload.len(), packet.bth.ack_request))
        .collect();
    assert_eq!(shapes, [(0, 1024, false), (1, 1024, false), (2, 452, true)]);
    assert_eq!(psns(&sent), [Psn(0xff_fffe), Psn(0xff_ffff), Psn(0)]);
    assert_eq!(
        packets.iter().flat_map(|packet| packet.payload).copied().collect::<Vec<_>>(),
        pattern(2500)
    );
    for early_or_unsent in [1, 3] {
        host.arrive(acknowledgement(ACK, psn(early_or_unsent)));
        assert_eq!(host.outcomes(), []);
    }
    host.arrive(acknowledgement(ACK, psn(2)));
    assert_eq!(
        (host.outcomes(), host.drain().len(), host.card.poll_at()),
        (vec![('s', 0, 0)], 0, None)
    );
}

#[test]
fn rule_16_sequence_numbers_are_checked() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, RC);
    (0..4).for_each(|_| _ = host.post_receive(&mut qp, 100));
    host.arrive(only(0, b"a"));
    host.arrive(only(1, b"b"));
    assert_eq!(answers(&mut host), [(ACK, psn(1))]);
    host.arrive(only(0, b"again"));
    assert_eq!(answers(&mut host), [(ACK, psn(1))]);
    host.arrive(only(3, b"early"));
    assert_eq!(answers(&mut host), [(SEQUENCE_ERROR, psn(2))]);
    host.arrive(only(4, b"earlier still"));
    assert_eq!(answers(&mut host), []);
    let mut stranger = only(2, b"from another port");
    stranger.lrh.source.0 += 1;
    host.arrive(stranger);
    assert_eq!(host.outcomes(), [('r', 0, 0), ('r', 1, 0)]);
}

#[test]
fn rule_16_a_sequence_nak_sends_again_from_the_gap() {
    let (mut host, _, sent) = sending();
    host.arrive(acknowledgement(SEQUENCE_ERROR, psn(1)));
    assert_eq!(host.drain(), sent[1..]);
}

#[test]
fn rule_16_an_empty_receive_queue_returns_an_rnr_nak() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, RC);
    host.arrive(only(0, b"a"));
    host.arrive(only(1, b"b"));
    assert_eq!(answers(&mut host), [(RNR, psn(0))]);
    host.post_receive(&mut qp, 100);
    host.arrive(only(0, b"a"));
    assert_eq!((answers(&mut host), host.outcomes()), (vec![(ACK, psn(0))], vec![('r', 0, 0)]));
}

#[test]
fn rule_16_the_rnr_pause_and_retry_count_are_honoured() {
    let (mut host, qp, sent) = sending();
    // The top bit of a syndrome is reserved.
    for syndrome in [RNR, RNR | 0x80] {
        host.arrive(acknowledgement(syndrome, psn(0)));
        assert!(host.run(Duration::from_micros(639)).is_empty());
        assert_eq!(host.run(Duration::from_micros(1)), sent);
    }
    host.arrive(acknowledgement(RNR, psn(0)));
    assert_eq!((host.outcomes(), host.state(&qp)), (vec![('s', 0, 0x16)], 6));
}

#[test]
fn rule_16_the_timeout_and_retry_count_are_honoured() {
    let (mut host, mut qp, sent) = sending();
    assert!(host.run(4 * MILLISECOND).is_empty());
    assert_eq!(host.run(100 * MILLISECOND), [sent.clone(), sent].concat());
    assert_eq!(host.outcomes(), [('s', 0, 0x15)]);
    assert!(host.send(&mut qp, &reliable(&bytes().dword(0, 1 << 31))).is_empty());
    assert_eq!(host.outcomes(), [('s', 1, 0x05)]);
    host.expect_clean();
}

#[test]
fn rule_16_data_may_arrive_before_rts() {
    let mut host = Host::active();
    let mut qp = host.plan(QP, RC);
    host.succeed(0x19, QP, &qp.mailbox(0));
    host.post_receive(&mut qp, 100);
    host.arrive(only(0, b"too early"));
    host.succeed(0x1a, QP, &qp.mailbox(0));
    assert_eq!(host.outcomes(), []);
    host.arrive(only(0, b"a"));
    assert_eq!((host.outcomes(), host.event_types()), (vec![('r', 0, 0)], vec![2]));
    assert_eq!(answers(&mut host), [(ACK, psn(0))]);
}

#[test]
fn a_descheduled_host_causes_no_timeout() {
    let (mut host, ..) = sending();
    host.now += Duration::from_secs(5);
    assert!(host.drain().is_empty());
    host.arrive(acknowledgement(ACK, psn(2)));
    assert_eq!((host.outcomes(), host.card.counters().ack_timeouts), (vec![('s', 0, 0)], 0));
}

#[test]
fn a_message_longer_than_its_buffer_fails_both_ends_and_spares_the_guard_bytes() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, RC);
    let buffer = host.post_receive(&mut qp, 100);
    host.arrive(only(0, &[1; 101]));
    assert_eq!((answers(&mut host), host.outcomes()), (vec![(0x61, psn(0))], vec![('r', 0, 1)]));
    assert_eq!(host.load(buffer + 100, 8).0, [0; 8]);
    host.expect_clean();
    let (mut host, ..) = sending();
    host.arrive(acknowledgement(0x61, psn(1)));
    assert_eq!(host.outcomes(), [('s', 0, 0x12)]);
}

#[test]
fn a_packet_that_continues_no_message_is_an_invalid_request() {
    let mut host = Host::active();
    host.qp(QP, RC);
    host.arrive(packet(Opcode::RC_SEND_LAST, QP, psn(0), b"end"));
    assert_eq!((answers(&mut host), host.event_types()), (vec![(0x61, psn(0))], vec![0x10]));
}

#[test]
fn a_bad_request_fails_only_after_those_before_it() {
    let (mut host, mut qp, _) = sending();
    host.send(&mut qp, &reliable(&segment(1, 0, RAM)));
    assert_eq!(host.outcomes(), []);
    host.arrive(acknowledgement(ACK, psn(2)));
    host.drain();
    assert_eq!(host.outcomes(), [('s', 0, 0), ('s', 1, 4)]);
    host.expect(Rule::MemoryKey);
}

#[test]
fn an_srq_follows_its_list_and_reports_its_limit() {
    let mut host = Host::active();
    let (record, buffers) = host.create_srq();
    let qp = host.plan(QP, RC).with(0xac, &(1 << 24 | SRQ).to_be_bytes());
    host.bring_up(qp);
    host.store(record, &3_u32.to_be_bytes());
    assert_eq!(host.command(0x40, 0, 2, SRQ), 0);
    host.arrive(only(0, b"a"));
    assert_eq!(host.event_types(), []);
    (1..4).for_each(|packets| host.arrive(only(packets, b"b")));
    assert_eq!(
        (host.outcomes(), host.event_types()),
        (vec![('r', 0, 0), ('r', 3, 0), ('r', 6, 0)], vec![0x14])
    );
    assert_eq!(
        (host.load(buffers + 6 * 4096, 1).0, answers(&mut host)),
        (b"b".to_vec(), vec![(RNR, psn(3))])
    );
}

#[test]
fn a_connection_to_the_cards_own_lid_carries_immediate_data_without_a_cable() {
    let mut host = Host::active();
    let qp = host.plan(QP, RC).with(0x14, &QP.to_be_bytes()).with(0x1e, &LID.0.to_be_bytes());
    let (mut qp, data) = (host.bring_up(qp), host.data(&pattern(100_000)));
    let buffer = host.post_receive(&mut qp, 100_000);
    host.queue_send(&mut qp, 0x0b, &reliable(&data).dword(4, 0xfeed));
    host.ring_send(&qp);
    assert!(host.drain().is_empty());
    let cqe = host.next_completion().unwrap();
    assert_eq!(
        ([4, 20, 28].map(|at| cqe.get(at)), host.outcomes()),
        ([0xfeed, 100_000, 2], vec![('s', 0, 0)])
    );
    assert_eq!(host.load(buffer, 100_000).0, pattern(100_000));
}

#[test]
fn rule_16_messages_cross_a_cable_that_loses_and_repeats_packets() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes: Vec<_> = (0..40).map(|_| random.usize(0..9000)).collect();
        let mut ends = [(LID, PEER), (PEER, LID)].map(|(own, peer)| {
            let (mut host, mut qp) = patient_end(own, peer);
            for &size in &sizes {
                let data = host.data(&pattern(size));
                host.queue_send(&mut qp, 0x0a, &reliable(&data));
            }
            host.ring_send(&qp);
            (host, qp, Vec::new())
        });
        for step in 0..2000 {
            let (host, qp, buffers) = &mut ends[step % 2];
            if buffers.len() < sizes.len() && random.u8(..8) == 0 {
                buffers.push(host.post_receive(qp, 9000));
            }
            let (packets, (peer, ..)) = (host.run(MILLISECOND), &mut ends[1 - step % 2]);
            for packet in packets {
                for _ in 0..[0, 2].get(random.usize(..20)).map_or(1, |&copies| copies) {
                    peer.card.receive(peer.now, PORT, &packet);
                }
            }
        }
        for (host, _, buffers) in &mut ends {
            let outcomes = host.outcomes();
            assert!(
                outcomes.len() == 80 && outcomes.iter().all(|outcome| outcome.2 == 0),
                "seed {seed}: {outcomes:?}"
            );
            assert!(
                buffers
                    .iter()
                    .zip(&sizes)
                    .all(|(&buffer, &size)| host.load(buffer, size).0 == pattern(size))
            );
            let counters = host.card.counters();
            assert!(counters.retransmissions > 0 && counters.rnr_naks_sent > 0);
            assert_eq!(host.card.poll_at(), None);
            host.expect_clean();
        }
    }
}

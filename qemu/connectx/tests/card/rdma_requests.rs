//! Rule 19, at the requester: the packets of writes, reads and atomics, and what answers do to them.

use bareib_connectx::{Fault, Rule};
use bareib_infiniband::wire::packet::{AtomicEth, Opcode, Packet};
use bareib_test_rigs::card::*;

const FIRST: Opcode = Opcode::RC_READ_RESPONSE_FIRST;
const MIDDLE: Opcode = Opcode::RC_READ_RESPONSE_MIDDLE;
const LAST: Opcode = Opcode::RC_READ_RESPONSE_LAST;
const ONLY: Opcode = Opcode::RC_READ_RESPONSE_ONLY;

/// A card that has just asked for 2500 bytes, and where they go: into two halves, in reverse order.
fn reading() -> (Host, Qp, u64) {
    let mut host = Host::active();
    let (mut qp, buffer) = (host.rdma_qp(QP), host.allocate(2500));
    let list = segment(1250, KEY, buffer + 1250).put(16, &segment(1250, KEY, buffer).0);
    let sent = host.request(&mut qp, work::READ, &remote(7, &list));
    assert_eq!(
        (shapes(&sent), parsed(&sent)[0].reth),
        (vec![(0x0c, 0, 0)], Some(exposed(7, 2500)))
    );
    (host, qp, buffer)
}

fn answer_read(host: &mut Host) {
    for ((packets, opcode), part) in
        (0..).zip([FIRST, MIDDLE, LAST]).zip(pattern(2500).chunks(1024))
    {
        host.arrive(response(opcode, packets, part));
    }
}

#[test]
fn rule_19_a_write_names_its_range_first_and_carries_immediate_data_last() {
    let mut host = Host::active();
    let (mut qp, long, short) = (host.rdma_qp(QP), host.data(&pattern(2500)), host.data(b"x"));
    host.queue_send(&mut qp, work::WRITE, &remote(3, &long));
    host.queue_send(&mut qp, work::WRITE_IMMEDIATE, &remote(0, &long).dword(4, 0xfeed));
    host.queue_send(&mut qp, work::WRITE, &remote(0, &bytes().dword(0, 1 << 31 | 2).put(4, b"in")));
    let sent = host.request(&mut qp, work::WRITE_IMMEDIATE, &remote(0, &short).dword(4, 7));
    let packets = parsed(&sent);
    let opcodes: Vec<_> = packets.iter().map(|packet| packet.bth.opcode.0).collect();
    assert_eq!(opcodes, [0x06, 0x07, 0x08, 0x06, 0x07, 0x09, 0x0a, 0x0b]);
    assert_eq!((packets[0].reth, packets[6].payload), (Some(exposed(3, 2500)), &b"in"[..]));
    assert_eq!((packets[5].immediate, packets[7].immediate), (Some(0xfeed), Some(7)));
    host.arrive(acknowledgement(ACK, psn(7)));
    let ends: Vec<_> = std::iter::from_fn(|| host.next_completion()).map(|it| it.0[31]).collect();
    assert_eq!(ends, [0x48, 0x49, 0x48, 0x49]);
}

#[test]
fn rule_19_a_read_fills_its_list_and_takes_a_number_for_each_packet() {
    let (mut host, mut qp, buffer) = reading();
    assert_eq!(shapes(&host.send(&mut qp, &reliable(&bytes()))), [(0x04, 3, 0)]);
    answer_read(&mut host);
    assert_eq!(host.next_completion().map(|it| (it.get(20), it.0[31])), Some((2500, 0x50)));
    assert_eq!(
        [host.load(buffer + 1250, 1250).0, host.load(buffer, 1250).0].concat(),
        pattern(2500)
    );
}

#[test]
fn rule_19_a_gap_in_a_response_asks_once_for_the_rest() {
    let later =
        [response(LAST, 2, &[0; 452]), acknowledgement(ACK, psn(3)), acknowledgement(RNR, psn(3))];
    for packet in later {
        let (mut host, mut qp, _) = reading();
        host.send(&mut qp, &reliable(&bytes()));
        host.arrive(response(FIRST, 0, &[0; 1024]));
        host.arrive(packet);
        let sent = host.drain();
        assert_eq!(shapes(&sent), [(0x0c, 1, 0), (0x04, 3, 0)]);
        assert_eq!(parsed(&sent)[0].reth, Some(exposed(7 + 1024, 1476)));
        host.arrive(packet);
        assert_eq!((host.drain().len(), host.outcomes()), (0, vec![]));
        host.arrive(response(FIRST, 1, &[0; 1024]));
        host.arrive(response(LAST, 2, &[0; 452]));
        assert_eq!((host.outcomes(), host.card.counters().response_gaps), (vec![('s', 0, 0)], 1));
    }
}

#[test]
fn rule_19_a_response_that_stops_is_asked_for_again_until_the_retries_end() {
    let (mut host, ..) = reading();
    host.arrive(response(FIRST, 0, &[0; 1024]));
    assert_eq!(shapes(&host.run(100 * MILLISECOND)), [(0x0c, 1, 0); 2]);
    assert_eq!(host.outcomes(), [('s', 0, 0x15)]);
}

#[test]
fn rule_19_reads_and_atomics_wait_at_the_initiator_depth() {
    let mut host = Host::active();
    let (mut qp, data) = (host.rdma_qp(QP), host.data(&[0; 8]));
    (0..5).for_each(|_| host.queue_send(&mut qp, work::READ, &remote(0, &data)));
    let result = host.allocate(8);
    assert_eq!(host.request(&mut qp, work::FETCH_ADD, &atomically(0, [1, 0], result)).len(), 4);
    for (packets, opcode) in [(0, 0x0c), (1, 0x14)] {
        host.arrive(response(ONLY, packets, &[0; 8]));
        assert_eq!(shapes(&host.drain()), [(opcode, packets + 4, 0)]);
    }
}

#[test]
fn rule_19_a_fenced_request_sends_what_the_read_before_it_brought() {
    let (mut host, mut qp, buffer) = reading();
    host.card.inject(Fault::LatePayloads);
    host.queue_send(&mut qp, work::SEND, &reliable(&segment(100, KEY, buffer + 1250)));
    host.fence(&qp);
    host.ring_send(&qp);
    assert!(host.drain().is_empty());
    answer_read(&mut host);
    assert_eq!(parsed(&host.drain())[0].payload, pattern(100));
}

#[test]
fn rule_19_an_atomic_sends_its_operands_and_stores_the_original() {
    let mut host = Host::active();
    let (mut qp, result) = (host.rdma_qp(QP), host.allocate(8));
    let sent = host.request(&mut qp, work::COMPARE_SWAP, &atomically(8, [5, 6], result));
    let atomic = AtomicEth { address: START + 8, key: REMOTE_KEY, swap_or_add: 5, compare: 6 };
    assert_eq!((shapes(&sent), parsed(&sent)[0].atomic), (vec![(0x13, 0, 0)], Some(atomic)));
    host.arrive(response(Opcode::RC_ATOMIC_ACKNOWLEDGE, 0, &[]));
    assert_eq!(host.load(result, 8).0, [2, 1, 0, 0, 0, 0, 0, 0]);
    assert_eq!(host.next_completion().map(|it| it.0[31]), Some(0x51));
}

#[test]
fn rule_19_each_nak_and_each_response_that_does_not_fit_has_its_syndrome() {
    let cases: [(Packet, _); 6] = [
        (acknowledgement(INVALID_REQUEST, psn(0)), 0x12),
        (acknowledgement(ACCESS_ERROR, psn(0)), 0x13),
        (acknowledgement(0x63, psn(0)), 0x14),
        (response(FIRST, 0, &[1; 1000]), 0x10),
        (response(ONLY, 0, &[1; 1024]), 0x10),
        (response(Opcode::RC_ATOMIC_ACKNOWLEDGE, 0, &[]), 0x10),
    ];
    for (packet, syndrome) in cases {
        let (mut host, qp, buffer) = reading();
        host.arrive(packet);
        assert_eq!((host.outcomes(), host.state(&qp)), (vec![('s', 0, syndrome)], 6));
        assert_eq!(host.load(buffer, 2500).0, [0; 2500]);
        host.expect_clean();
    }
}

#[test]
fn rule_19_a_response_cannot_write_into_the_buffer_of_a_send() {
    let mut host = Host::active();
    let (mut qp, buffer) = (host.rdma_qp(QP), host.allocate(8));
    host.send(&mut qp, &reliable(&segment(8, KEY, buffer)));
    host.arrive(response(ONLY, 0, &[1; 8]));
    assert_eq!((host.outcomes(), host.load(buffer, 8).0), (vec![('s', 0, 0x10)], vec![0; 8]));
}

#[test]
fn rule_07_a_read_needs_a_buffer_that_may_be_written() {
    let mut host = Host::active();
    let (mut qp, buffer) = (host.rdma_qp(QP), host.allocate(8));
    host.succeed(0x0d, MPT + 1, &region(MPT + 1, 0x700));
    host.request(&mut qp, work::READ, &remote(0, &segment(8, key(MPT + 1), buffer)));
    host.arrive(response(ONLY, 0, &[1; 8]));
    assert_eq!((host.outcomes(), host.load(buffer, 8).0), (vec![('s', 0, 0x04)], vec![0; 8]));
    host.expect(Rule::MemoryAccess);
}

#[test]
fn rule_12_a_malformed_rdma_request_is_refused() {
    let mut host = Host::active();
    let cases = [
        (RC, work::WRITE, reliable(&bytes())),
        (RC, work::READ, remote(0, &bytes().dword(0, 1 << 31 | 4).dword(4, 0))),
        (RC, work::FETCH_ADD, atomically(0, [1, 0], RAM).dword(40, 4)),
        (RC, 0x13, atomically(0, [1, 0], RAM)),
        (RC, work::BIND, reliable(&bytes())),
        (UD, work::SEND_INVALIDATE, unreliable(PEER, PEER_QP, &segment(8, KEY, RAM))),
    ];
    for (number, (service, opcode, body)) in (QP..).zip(cases) {
        let mut qp = host.qp(number, service);
        assert!(host.request(&mut qp, opcode, &body).is_empty());
        host.expect(Rule::WorkRequest);
        assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
    }
}

//! Unreliable connections.

use bareib_connectx::Rule;
use bareib_infiniband::wire::packet::Opcode;
use bareib_test_rigs::card::*;

const FIRST: Opcode = Opcode(0x20);
const MIDDLE: Opcode = Opcode(0x21);
const LAST: Opcode = Opcode(0x22);
const ONLY: Opcode = Opcode(0x24);
const WRITE_ONLY: Opcode = Opcode(0x2a);

fn connected() -> (Host, Qp) {
    let mut host = Host::active();
    let qp = host.plan(QP, UC).for_rdma();
    let qp = host.bring_up(qp);
    (host, qp)
}

#[test]
fn sends_and_writes_complete_as_they_leave_and_are_never_repeated() {
    let (mut host, mut qp) = connected();
    let data = host.data(&pattern(2500));
    let sent = host.send(&mut qp, &reliable(&data));
    assert_eq!(shapes(&sent), [(0x20, 0, 1024), (0x21, 1, 1024), (0x22, 2, 452)]);
    assert!(parsed(&sent).iter().all(|packet| !packet.bth.ack_request));
    let written = host.request(&mut qp, work::WRITE, &remote(0, &data));
    assert_eq!(shapes(&written), [(0x26, 3, 1024), (0x27, 4, 1024), (0x28, 5, 452)]);
    assert_eq!(parsed(&written)[0].reth, Some(exposed(0, 2500)));
    assert_eq!(host.outcomes(), [('s', 0, 0), ('s', 1, 0)]);
    assert!(host.run(1000 * MILLISECOND).is_empty());
}

#[test]
fn a_message_that_lacks_a_packet_is_lost_and_its_buffer_takes_the_next() {
    let (mut host, mut qp) = connected();
    let buffer = host.post_receive(&mut qp, 4096);
    for (opcode, number) in [(FIRST, 0), (MIDDLE, 2), (LAST, 3)] {
        host.arrive(packet(opcode, QP, psn(number), &[1; 1024]));
    }
    assert_eq!(host.outcomes(), []);
    host.arrive(packet(FIRST, QP, psn(9), &[2; 1024]));
    host.arrive(packet(LAST, QP, psn(10), b"end"));
    let completion = host.next_completion().unwrap();
    assert_eq!((completion.get(24) >> 16, completion.get(20)), (0, 1027));
    assert_eq!(host.load(buffer + 1023, 4).0, b"\x02end");
    assert!(host.drain().is_empty());
}

#[test]
fn what_cannot_be_taken_is_dropped_in_silence() {
    let (mut host, qp) = connected();
    let memory = host.expose(100);
    host.arrive(packet(ONLY, QP, psn(0), b"no buffer"));
    host.arrive(naming(WRITE_ONLY, 1, exposed(99, 2), b"no"));
    host.arrive(naming(Opcode::RC_WRITE_ONLY, 2, exposed(0, 2), b"rc"));
    host.arrive(naming(WRITE_ONLY, 2, exposed(2, 2), b"uc"));
    assert_eq!((host.load(memory, 4).0, host.state(&qp)), (b"\0\0uc".to_vec(), 3));
    let counters = host.card.counters();
    let drops = [counters.dropped_no_buffer, counters.dropped_refused, counters.dropped_no_qp];
    assert_eq!((drops, host.drain().len()), ([1; 3], 0));
    host.expect_clean();
}

#[test]
fn rule_12_a_read_needs_a_reliable_connection() {
    let (mut host, mut qp) = connected();
    let data = host.data(b"none");
    assert!(host.request(&mut qp, work::READ, &remote(0, &data)).is_empty());
    assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
    host.expect(Rule::WorkRequest);
}

//! Rules 8 to 11: doorbells, interrupts, owner bits and overruns.

use bareib_connectx::{Profile, Rule};
use bareib_fabric::Adapter;
use bareib_test_rigs::card::*;

/// An active card with a UD queue pair, and a send that it can repeat.
fn sender() -> (Host, Qp, Bytes) {
    let mut host = Host::active();
    let (qp, data) = (host.qp(QP, UD), host.data(b"ping"));
    (host, qp, unreliable(PEER, PEER_QP, &data))
}

#[test]
fn rule_08_the_first_eq_lies_beyond_the_reserved_uars() {
    let mut host = Host::started(profile("many-reserved"));
    let (_, context) = host.plan_ring(4);
    host.refuse(0x13, 27, &context.dword(0x14, 0), Rule::DoorbellPage);
    host.ring_eq(27, 0);
    host.expect(Rule::DoorbellPage);
}

#[test]
fn rule_08_queues_use_pages_from_128_up() {
    let mut host = Host::started(Profile::default());
    for page in [127_u32, 256] {
        let ((_, context), qp) = (host.plan_ring(4), host.plan(QP, UD));
        host.refuse(0x16, CQ + 1, &context.dword(0x0c, 4 << 24 | page), Rule::DoorbellPage);
        host.refuse(0x19, QP, &qp.with(0x0c, &page.to_be_bytes()).mailbox(0), Rule::DoorbellPage);
    }
}

#[test]
fn rule_08_doorbells_count_only_on_their_own_page() {
    let (mut host, mut qp, send) = sender();
    host.arm(PAGE + 1, 1, 2);
    host.expect(Rule::DoorbellPage);
    host.queue_send(&mut qp, 0x0a, &send);
    host.ring(PAGE + 1, 0x14, &(QP << 8).to_be_bytes());
    host.expect(Rule::DoorbellPage);
    assert!(host.drain().is_empty());
    host.ring_send(&qp);
    assert_eq!((host.drain().len(), host.event_types()), (1, vec![]));
}

#[test]
fn rule_08_arming_fires_once_for_each_sequence_number() {
    let (mut host, mut qp, send) = sender();
    host.arm(PAGE, 1, 2);
    host.send(&mut qp, &send);
    host.send(&mut qp, &send);
    assert_eq!(host.next_event().map(|event| (event.get(0), event.get(4))), Some((0, CQ)));
    host.arm(PAGE, 1, 2);
    assert_eq!(host.event_types(), []);
    host.arm(PAGE, 3, 2);
    host.expect(Rule::CqArming);
    // Unread completions fire it at once.
    host.arm(PAGE, 2, 2);
    assert_eq!(host.event_types(), [0]);
    host.outcomes();
    host.arm(PAGE, 3, 2);
    assert_eq!(host.event_types(), []);
}

#[test]
fn arming_for_solicited_completions_ignores_the_others() {
    let (mut host, mut qp, send) = sender();
    host.send(&mut qp, &send);
    host.arm(PAGE, 1, 1);
    host.send(&mut qp, &send);
    assert_eq!(host.event_types(), []);
    host.post_receive(&mut qp, 100);
    let mut solicited = datagram(QP, b"now");
    solicited.bth.solicited = true;
    host.arrive(solicited);
    assert_eq!(host.event_types(), [0]);
    host.arm(PAGE, 2, 1);
    assert_eq!(host.event_types(), [0]);
}

fn raise_event(host: &mut Host) {
    host.post(1 << 22 | 0x31, 0, 0);
    assert_eq!(host.finish(), 0);
}

#[test]
fn an_interrupt_needs_an_armed_eq_and_an_unmasked_vector() {
    let mut host = Host::started(Profile::default());
    host.set_config(0x9c, 1 << 31);
    raise_event(&mut host);
    assert_eq!(host.read(0x7d000), 0);
    host.ring_eq(EQ, 1 << 31);
    assert_eq!(
        (host.read(0x7d000).swap_bytes(), host.card.bus().interrupts.len()),
        (1 << VECTOR, 0)
    );
    host.write(0x7c00c + 16 * u64::from(VECTOR), 0);
    raise_event(&mut host);
    assert_eq!((host.read(0x7d000), &host.card.bus().interrupts), (0, &vec![VECTOR]));
    host.ring_eq(EQ, 1 << 31 | 2);
    assert_eq!(host.card.bus().interrupts.len(), 1);
    raise_event(&mut host);
    assert_eq!(host.card.bus().interrupts.len(), 2);
}

#[test]
fn a_bus_that_intercepts_the_msix_table_does_its_own_masking() {
    let mut host = Host::started(Profile::default());
    host.card.bus_mut().intercepts_msix = true;
    raise_event(&mut host);
    host.ring_eq(EQ, 1 << 31);
    assert_eq!(host.card.bus().interrupts, []);
    host.set_config(0x9c, 1 << 31);
    host.ring_eq(EQ, 1 << 31);
    assert_eq!(host.card.bus().interrupts, [VECTOR]);
}

#[test]
fn rule_09_new_rings_hold_junk_that_reads_as_empty() {
    let mut host = Host::started(Profile::default());
    for queue in [host.events, host.cq] {
        let ring = host.load(queue.ring, queue.entries as usize * 32).0;
        assert!(ring.chunks(32).all(|entry| entry[31] & 0x80 != 0 && entry[..31] != [0; 31]));
    }
}

#[test]
fn rule_09_the_owner_byte_is_written_last() {
    let (mut host, mut qp, send) = sender();
    host.arm(PAGE, 1, 2);
    host.card.bus_mut().writes = Some(Vec::new());
    host.send(&mut qp, &send);
    let (cqe, eqe) = (host.cq.ring, host.events.ring + 32);
    assert_eq!(
        host.card.bus().writes,
        Some(vec![(cqe, 31), (cqe + 31, 1), (eqe, 31), (eqe + 31, 1)])
    );
}

#[test]
fn a_ring_may_start_within_its_first_page() {
    let mut host = Host::started(Profile::default());
    let (pages, _) = host.plan_ring(8);
    let mtt = host.translate(pages.ring, 8192);
    host.create_eq(EQ + 1, 3, |context| context.dword(8, 4096 - 64).qword(0x18, mtt));
    assert_eq!(host.command(0x12, 0, 1 << 0xa, EQ + 1), 0);
    let mut eq = Ring { ring: pages.ring + 4096 - 64, entries: 8, ..pages };
    for _ in 0..8 {
        assert!(eq.take(&mut host).is_none());
        raise_event(&mut host);
        assert_eq!(eq.take(&mut host).unwrap().get(4), 0xbeef);
    }
}

#[test]
fn rule_10_a_cq_overruns_against_its_published_index() {
    let (mut host, mut qp, send) = sender();
    for _ in 0..1024 {
        host.send(&mut qp, &send);
    }
    host.next_completion();
    host.send(&mut qp, &send);
    host.expect_clean();
    host.send(&mut qp, &send);
    host.expect(Rule::CqOverrun);
    assert_eq!((host.event_types(), host.outcomes().len()), (vec![4], 1024));
}

#[test]
fn a_resized_cq_marks_the_end_of_its_old_ring_and_goes_on_in_the_new_one() {
    let (mut host, mut qp, send) = sender();
    (0..4).for_each(|_| _ = host.send(&mut qp, &send));
    let ((_, too_small), (new, larger)) = (host.plan_ring(2), host.plan_ring(11));
    assert_eq!(host.submit(0x2c, CQ, &too_small), 0x03);
    host.succeed(0x2c, CQ, &larger);
    host.send(&mut qp, &send);
    let opcodes = std::iter::from_fn(|| host.next_completion()).map(|it| it.0[31] & 0x1f);
    assert_eq!(Vec::from_iter(opcodes), [0x0a, 0x0a, 0x0a, 0x0a, 0x16]);
    host.cq = Ring { record: host.cq.record, read: 5, ..new };
    assert_eq!(host.outcomes(), [('s', 4, 0)]);
    host.expect_clean();
}

#[test]
fn rule_10_an_eq_overruns_unless_it_is_told_to_ignore_that() {
    for ignores in [false, true] {
        let mut host = Host::started(Profile::default());
        host.create_eq(EQ + 1, 2, |context| context.dword(0, u32::from(ignores) << 17));
        assert_eq!(host.command(0x12, 0, 1 << 0xa, EQ + 1), 0);
        (0..4).for_each(|_| raise_event(&mut host));
        host.ring_eq(EQ + 1, 1);
        raise_event(&mut host);
        host.expect_clean();
        raise_event(&mut host);
        if ignores { host.expect_clean() } else { host.expect(Rule::EqOverrun) }
    }
}

#[test]
fn rule_10_a_receive_queue_cannot_hold_more_than_its_ring() {
    let (mut host, qp, _) = sender();
    host.store(qp.record, &65_u32.to_be_bytes());
    host.arrive(datagram(QP, b"x"));
    host.expect(Rule::ReceiveOverrun);
}

#[test]
fn rule_10_counters_run_past_the_ring_and_their_16_and_24_bit_wraps() {
    const START: u32 = 0xff_f003;
    let from_start = |context: Bytes| context.dword(0x28, START).dword(0x2c, START);
    let mut host = Host::active();
    host.succeed(0x17, CQ, &bytes());
    host.succeed(0x14, EQ, &bytes());
    host.events = Ring { read: START, ..host.create_eq(EQ, 2, from_start) };
    host.cq = Ring { read: START, ..host.create_cq(CQ, 2, from_start) };
    let (mut qp, data, buffer) = (host.qp(QP, UD), host.data(b"ping"), host.allocate(64));
    for round in 0..70_000_u32 {
        host.post_scatter(&mut qp, &segment(64, KEY, buffer));
        host.arm(PAGE, (round + 1) & 3, 2);
        assert_eq!(host.event_types(), []);
        host.send(&mut qp, &unreliable(LID, QP, &data));
        assert_eq!(host.outcomes(), [('s', round as u16, 0), ('r', round as u16, 0)]);
        assert_eq!(host.event_types(), [0]);
    }
    host.expect_clean();
    assert_eq!(host.card.poll_at(), None);
}

#[test]
fn rule_11_a_send_may_start_before_its_doorbell() {
    let (mut host, mut qp, send) = sender();
    host.queue_send(&mut qp, 0x0a, &send);
    host.ring_send(&qp);
    assert!(host.card.transmit(host.now, &mut Vec::new()).is_some());
    host.queue_send(&mut qp, 0x0a, &send);
    assert_eq!(host.drain().len(), 1);
}

#[test]
fn rule_11_owner_bits_start_set() {
    let mut host = Host::started(Profile::default());
    let qp = host.plan(QP, UD);
    host.store(qp.ring + 63 * 128, &[0x7f]);
    host.refuse(0x19, QP, &qp.mailbox(0), Rule::SendOwnership);
}

#[test]
fn rule_11_the_send_queue_keeps_its_headroom() {
    let (mut host, mut qp, send) = sender();
    let small = host.plan(QP + 1, UD).with(0x0a, &[4 << 3 | 3]);
    host.refuse(0x19, small.number, &small.mailbox(0), Rule::SendHeadroom);
    (0..64 - 17).for_each(|_| host.queue_send(&mut qp, 0x0a, &send));
    host.ring_send(&qp);
    host.expect_clean();
    host.send(&mut qp, &send);
    host.expect(Rule::SendHeadroom);
}

#[test]
fn one_completion_follows_unsignalled_sends_and_queue_pairs_take_turns() {
    let (mut host, first, send) = sender();
    for mut qp in [first, host.qp(QP + 1, UD)] {
        host.queue_send(&mut qp, 0x0a, &send.clone().dword(0, 0));
        host.queue_send(&mut qp, 0x0a, &send);
        host.ring_send(&qp);
    }
    let sources: Vec<_> =
        parsed(&host.drain()).iter().map(|packet| packet.deth.unwrap().source.0).collect();
    assert_eq!(sources, [QP, QP + 1, QP, QP + 1]);
    assert_eq!(host.outcomes(), [('s', 1, 0); 2]);
}

//! Rule 19, at the responder: what a peer's writes, reads and atomics reach, and what they do not.

use bareib_connectx::{Profile, Rule};
use bareib_fabric::Adapter;
use bareib_infiniband::Qpn;
use bareib_infiniband::wire::packet::{AtomicEth, Opcode, Packet, Reth};
use bareib_test_rigs::card::*;

const LENGTH: u64 = 6000;

/// A card with a connection, and the address of its exposed memory, which holds the pattern.
fn serving() -> (Host, Qp, u64) {
    let mut host = Host::active();
    let (qp, memory) = (host.rdma_qp(QP), host.expose(LENGTH));
    host.store(memory, &pattern(LENGTH as usize));
    (host, qp, memory)
}

/// A write, a read and an atomic, of eight bytes each.
fn each_kind(reth: Reth) -> [Packet<'static>; 3] {
    [
        naming(Opcode::RC_WRITE_ONLY, 0, reth, &[0xee; 8]),
        read_request(0, reth),
        fetch_add(0, reth, 1),
    ]
}

/// The request gets this NAK and its event, and stops its own queue pair without a violation.
#[track_caller]
fn assert_refused(host: &mut Host, qp: &Qp, mut request: Packet, nak: u8) {
    request.bth.destination = Qpn(qp.number);
    host.arrive(request);
    assert_eq!(answers(host), [(nak, request.bth.psn)], "{request:?}");
    let event = host.next_event().map(|event| (event.0[1], event.get(4)));
    assert_eq!(event, Some((if nak == ACCESS_ERROR { 0x11 } else { 0x10 }, qp.number)));
    assert_eq!(host.state(qp), 6);
    host.expect_clean();
}

#[test]
fn rule_19_a_write_lands_in_its_range_and_completes_nothing() {
    let (mut host, _, memory) = serving();
    host.arrive(naming(Opcode::RC_WRITE_FIRST, 0, exposed(1500, 2100), &[1; 1024]));
    host.arrive(packet(Opcode::RC_WRITE_MIDDLE, QP, psn(1), &[2; 1024]));
    host.arrive(packet(Opcode::RC_WRITE_LAST, QP, psn(2), &[3; 52]));
    // A duplicate is acknowledged, and not carried out.
    host.arrive(packet(Opcode::RC_WRITE_LAST, QP, psn(2), &[4; 52]));
    let mut expected = pattern(LENGTH as usize);
    expected[1500..3600].copy_from_slice(&[&[1; 1024][..], &[2; 1024], &[3; 52]].concat());
    assert_eq!(host.load(memory, LENGTH as usize).0, expected);
    assert_eq!((answers(&mut host), host.outcomes()), (vec![(ACK, psn(2))], vec![]));
    assert_eq!(host.card.counters().writes_served, 1);
}

#[test]
fn rule_19_immediate_data_takes_a_receive_request_but_not_its_buffer() {
    let (mut host, mut qp, memory) = serving();
    let write = naming(Opcode::RC_WRITE_ONLY_IMMEDIATE, 0, exposed(0, 5), b"hello");
    let write = Packet { immediate: Some(0xfeed), ..write };
    host.arrive(write);
    assert_eq!((answers(&mut host), host.load(memory, 5).0), (vec![(RNR, psn(0))], pattern(5)));
    let buffer = host.post_receive(&mut qp, 1);
    host.arrive(write);
    assert_eq!(
        host.next_completion().map(|it| [4, 20, 28].map(|at| it.get(at))),
        Some([0xfeed, 5, 0])
    );
    assert_eq!((host.load(memory, 5).0, host.load(buffer, 1).0), (b"hello".to_vec(), vec![0]));
}

#[test]
fn rule_19_a_read_is_answered_before_what_follows_it_and_again_from_any_packet() {
    let (mut host, mut qp, _) = serving();
    host.post_receive(&mut qp, 10);
    host.arrive(read_request(0, exposed(100, 2500)));
    host.arrive(packet(Opcode::RC_SEND_ONLY, QP, psn(3), b"after"));
    let sent = host.drain();
    assert_eq!(shapes(&sent), [(0x0d, 0, 1024), (0x0e, 1, 1024), (0x0f, 2, 452), (0x11, 3, 0)]);
    let data: Vec<_> = parsed(&sent).iter().flat_map(|it| it.payload).copied().collect();
    assert_eq!(data, pattern(2600)[100..]);

    host.arrive(read_request(2, exposed(2148, 452)));
    let again = host.drain();
    assert_eq!((shapes(&again), parsed(&again)[0].payload), (vec![(0x10, 2, 452)], &data[2048..]));
    // A duplicate with a bad key, or one that asks for more than the original did.
    host.arrive(read_request(2, Reth { key: KEY, ..exposed(0, 452) }));
    host.arrive(read_request(2, exposed(0, 2000)));
    assert_eq!((host.drain().len(), host.state(&qp)), (0, 3));
    let counters = host.card.counters();
    assert_eq!((counters.reads_served, counters.replies_repeated), (1, 1));
}

#[test]
fn rule_19_an_atomic_is_carried_out_once() {
    let (mut host, _, memory) = serving();
    host.store(memory + 8, &u64::MAX.to_le_bytes());
    let swap = |packets, compare| {
        let atomic =
            AtomicEth { address: START + 8, key: REMOTE_KEY, swap_or_add: 0x1234, compare };
        Packet { atomic: Some(atomic), ..packet(Opcode::RC_COMPARE_SWAP, QP, psn(packets), &[]) }
    };
    let add = fetch_add(0, exposed(8, 8), 6);
    let originals = [add, swap(1, 4), swap(2, 5), add, swap(2, 5)].map(|request| {
        host.arrive(request);
        parsed(&host.drain())[0].original.unwrap()
    });
    assert_eq!(originals, [u64::MAX, 5, 5, u64::MAX, 5]);
    assert_eq!(host.load(memory + 8, 8).0, 0x1234_u64.to_le_bytes());
    assert_eq!(host.card.counters().atomics_served, 3);
}

#[test]
fn rule_19_a_wrong_key_range_domain_or_right_reaches_nothing() {
    let mut host = Host::started(profile("connectx3-pro"));
    host.activate(PORT, LID);
    let (context, memory) = host.plan_region(EXPOSED, LENGTH);
    let variant = |index| context.clone().dword(8, 0x7700_0000 | index);
    host.succeed(0x0d, EXPOSED, &context);
    host.succeed(0x0d, MPT + 1, &variant(MPT + 1).dword(12, PD + 1));
    for (index, lacking) in (MPT + 2..).zip([1 << 13, 1 << 12, 1 << 14]) {
        host.succeed(0x0d, index, &variant(index).dword(0, ALL_RIGHTS & !lacking));
    }
    let at = |address, key| Reth { address, key, bytes: 8 };
    let wrong = [
        at(START, REMOTE_KEY ^ 1),
        at(START, key(MPT + 9)),
        at(START, key(MPT + 1)),
        at(START - 8, REMOTE_KEY),
        at(START + LENGTH, REMOTE_KEY),
        at(u64::MAX - 7, REMOTE_KEY),
        // The local region for all memory, and the reserved L_Key.
        at(memory, KEY),
        at(memory, 0x8000),
    ];
    let unentitled = (0..3).map(|kind| each_kind(at(START, key(MPT + 2 + kind)))[kind as usize]);
    let too_long = naming(Opcode::RC_WRITE_FIRST, 0, exposed(0, LENGTH as u32 + 1), &[1; 1024]);
    let requests = wrong.into_iter().flat_map(each_kind).chain(unentitled).chain([too_long]);
    let bystander = host.rdma_qp(QP);
    for (number, request) in (QP + 1..).zip(requests) {
        let qp = host.plan(number, RC).for_rdma().with(0x0b, &[1 << 4]);
        let qp = host.bring_up(qp);
        assert_refused(&mut host, &qp, request, ACCESS_ERROR);
    }
    assert_eq!(host.load(memory - 8, LENGTH as usize + 16).0, [0; LENGTH as usize + 16]);
    assert_eq!((host.state(&bystander), host.card.counters().access_naks_sent), (3, 28));
}

#[test]
fn rule_19_an_empty_request_needs_no_key() {
    let (mut host, ..) = serving();
    host.arrive(read_request(0, Reth::default()));
    host.arrive(naming(Opcode::RC_WRITE_ONLY, 1, Reth::default(), &[]));
    let sent = host.drain();
    assert_eq!(shapes(&sent), [(0x10, 0, 0), (0x11, 1, 0)]);
    assert_eq!(parsed(&sent)[1].aeth.map(|it| (it.syndrome, it.message_sequence)), Some((ACK, 2)));
}

#[test]
fn rule_19_a_queue_pair_serves_only_what_it_has_enabled() {
    let (mut host, _, memory) = serving();
    for (number, (request, bit)) in
        (QP + 1..).zip(each_kind(exposed(0, 8)).into_iter().zip([3, 1, 2]))
    {
        let qp = host.rdma_qp(number).with(0x92, &[0]);
        host.succeed(0x1c, number, &qp.mailbox(1 << bit));
        assert_eq!((host.query(&qp).get(0x90) >> 13 & 7).count_ones(), 2);
        assert_refused(&mut host, &qp, request, INVALID_REQUEST);
        let plain = host.qp(number + 3, RC);
        assert_refused(&mut host, &plain, request, INVALID_REQUEST);
    }
    assert_eq!(host.load(memory, 8).0, pattern(8));
}

#[test]
fn rule_19_a_malformed_request_is_invalid() {
    let (mut host, _, memory) = serving();
    let requests = [
        naming(Opcode::RC_WRITE_ONLY, 0, exposed(0, 4), &[1; 8]),
        naming(Opcode::RC_WRITE_ONLY, 0, exposed(0, 12), &[1; 8]),
        naming(Opcode::RC_WRITE_FIRST, 0, exposed(0, 1024), &[1; 1024]),
        naming(Opcode::RC_WRITE_FIRST, 0, exposed(0, 2000), &[1; 512]),
        packet(Opcode::RC_WRITE_LAST, QP, psn(0), &[1; 8]),
        naming(Opcode::RC_READ_REQUEST, 0, exposed(0, 8), &[1; 8]),
        read_request(0, exposed(0, u32::MAX)),
        fetch_add(0, exposed(4, 8), 1),
    ];
    for (number, request) in (QP + 1..).zip(requests) {
        let qp = host.rdma_qp(number);
        assert_refused(&mut host, &qp, request, INVALID_REQUEST);
    }
    assert_eq!(host.load(memory, 1024).0, pattern(1024));
    assert_eq!(host.card.counters().invalid_request_naks_sent, 8);

    for intruder in [packet(Opcode::RC_SEND_LAST, QP, psn(1), b"x"), read_request(1, exposed(0, 8))]
    {
        let (mut host, qp, _) = serving();
        host.arrive(naming(Opcode::RC_WRITE_FIRST, 0, exposed(0, 1025), &[1; 1024]));
        assert_refused(&mut host, &qp, intruder, INVALID_REQUEST);
    }
}

#[test]
fn rule_19_a_read_beyond_the_responders_resources_is_refused_after_those_before_it() {
    let (mut host, ..) = serving();
    (0..5).for_each(|packets| host.arrive(read_request(packets, exposed(0, 8))));
    let expected = [ACK, ACK, ACK, ACK, INVALID_REQUEST].into_iter().zip((0..).map(psn));
    assert_eq!(answers(&mut host), expected.collect::<Vec<_>>());
}

#[test]
fn rule_19_hw2sw_mpt_ends_a_write_or_a_read_that_has_begun() {
    let (mut host, qp, memory) = serving();
    host.arrive(naming(Opcode::RC_WRITE_FIRST, 0, exposed(0, 2048), &[1; 1024]));
    host.succeed(0x0f, EXPOSED, &bytes());
    // The same entry, under another variant of its key.
    let successor = host.output().put(8, &[0x78]);
    host.succeed(0x0d, EXPOSED, &successor);
    assert_refused(
        &mut host,
        &qp,
        packet(Opcode::RC_WRITE_LAST, QP, psn(1), &[1; 1024]),
        ACCESS_ERROR,
    );
    assert_eq!(host.load(memory + 1024, 1024).0, pattern(2048)[1024..]);

    let (mut host, qp, _) = serving();
    host.arrive(read_request(0, exposed(0, 3000)));
    assert!(host.card.transmit(host.now, &mut Vec::new()).is_some());
    host.succeed(0x0f, EXPOSED, &bytes());
    assert_eq!(
        (answers(&mut host), host.event_types()),
        (vec![(ACCESS_ERROR, psn(1))], vec![0x11])
    );
    assert_eq!(host.state(&qp), 6);
    host.expect_clean();
}

#[test]
fn rule_19_a_stopped_queue_pair_reads_no_more() {
    for opcode in [0x1e, 0x21] {
        let (mut host, ..) = serving();
        host.arrive(read_request(0, exposed(0, 3000)));
        host.succeed(opcode, QP, &bytes());
        assert!(host.drain().is_empty());
    }
}

#[test]
fn rule_19_a_long_reply_takes_turns_with_the_send_queue() {
    let (mut host, mut qp, _) = serving();
    host.arrive(read_request(0, exposed(0, 3000)));
    let data = host.data(&[0; 2000]);
    let opcodes: Vec<_> =
        shapes(&host.send(&mut qp, &reliable(&data))).iter().map(|it| it.0).collect();
    assert_eq!(opcodes, [0x0d, 0x00, 0x0e, 0x02, 0x0f]);
}

#[test]
fn rule_06_a_bad_page_behind_a_good_remote_key_is_the_drivers_fault() {
    let mut host = Host::active();
    let ((context, _), _) = (host.plan_region(EXPOSED, LENGTH), host.rdma_qp(QP));
    host.succeed(0x0d, EXPOSED, &context);
    host.store(host.mtt + u64::from(context.get(0x30)), &[0; 8]);
    host.arrive(read_request(0, exposed(0, 8)));
    assert_eq!((answers(&mut host), host.event_types()), (vec![(0x63, psn(0))], vec![0x05]));
    host.expect(Rule::MttEntry);
}

#[test]
fn rule_04_a_queue_pair_that_serves_reads_needs_its_rdmarc_entries() {
    let refuse = |host: &mut Host, qp: Qp, rule| {
        host.succeed(0x19, qp.number, &qp.mailbox(0));
        host.refuse(0x1a, qp.number, &qp.mailbox(0), rule);
    };
    let mut host = Host::active();
    let (unmapped, greedy) = (host.plan(0x440, RC).for_rdma(), host.plan(QP + 1, RC).for_rdma());
    refuse(&mut host, unmapped, Rule::IcmBacking);
    refuse(&mut host, greedy.with(0x91, &[3 << 5]), Rule::QpContext);
    host.rdma_qp(QP);
    assert_eq!(host.command(0xff9, 0, REPLY_TABLE + 0x400 * 128, 1), 0xc);
    host.expect(Rule::IcmBacking);
    host.succeed(0x21, QP, &bytes());
    assert_eq!(host.command(0xff9, 0, REPLY_TABLE + 0x400 * 128, 1), 0);

    // A driver may do without the table.
    let mut host = Host::powered(Profile::default());
    host.run_firmware();
    host.map_icm(None);
    host.succeed(0x07, 0, &init_hca().qword(0x90, 0));
    host.create_queues();
    host.qp(QP, RC);
    let qp = host.plan(QP + 1, RC).for_rdma();
    refuse(&mut host, qp, Rule::QpContext);
}

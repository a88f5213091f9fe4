//! Rules 12 to 15: work requests, transitions, errors and datagrams.

use std::time::Duration;

use bareib_connectx::{Profile, Rule};
use bareib_fabric::Adapter;
use bareib_infiniband::wire::packet::{Grh, Packet};
use bareib_infiniband::wire::smp::{PortInfo, PortState};
use bareib_infiniband::{Gid, Lid, PKey, PortNumber, QKey};
use bareib_test_rigs::card::*;

fn inline(data: &[u8]) -> Bytes {
    bytes().dword(0, 1 << 31 | data.len() as u32).put(4, data)
}

#[test]
fn rule_12_inline_data_stays_within_64_bytes() {
    let mut host = Host::active();
    let (mut qp, payload) = (host.qp(QP, RC), pattern(60));
    let split = inline(&payload[..44]).put(48, &inline(&payload[44..]).0);
    assert_eq!(parsed(&host.send(&mut qp, &reliable(&split)))[0].payload, payload);
    host.expect_clean();
    let mut qp = host.qp(QP + 1, RC);
    assert!(host.send(&mut qp, &reliable(&inline(&payload[..45]))).is_empty());
    host.expect(Rule::InlineBoundary);
}

#[test]
fn rule_12_a_malformed_request_is_refused() {
    let mut host = Host::active();
    let (data, long) = (host.data(b"x"), host.data(&[0; 1025]));
    let good = unreliable(PEER, PEER_QP, &data);
    let cases = [
        (0x08, good.clone()),
        (0x0a, good.clone().dword(8, 2 << 24 | PD)),
        (0x0a, reliable(&data)),
        (0x0a, unreliable(PEER, PEER_QP, &long)),
    ];
    for (number, (opcode, body)) in (QP..).zip(cases) {
        let mut qp = host.qp(number, UD);
        host.queue_send(&mut qp, opcode, &body);
        host.ring_send(&qp);
        assert!(host.drain().is_empty());
        host.expect(Rule::WorkRequest);
        assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
    }
}

#[test]
fn rule_12_the_message_size_of_a_datagram_includes_its_headers() {
    let mut host = Host::active();
    let qp = host.plan(QP, UD).with(0x08, &[3 << 5 | 10]);
    let mut qp = host.bring_up(qp);
    for (bytes, packets) in [(1024 - 28, 1), (1024 - 27, 0)] {
        let data = host.data(&pattern(bytes));
        assert_eq!(host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)).len(), packets);
    }
    host.expect(Rule::WorkRequest);
}

#[test]
fn rule_12_mlx_sends_need_right_headers() {
    const VL15: u32 = 1 << 17;
    let mut host = Host::active();
    let mut qp = host.qp(SPECIAL_QPS, MLX);
    // LRH, BTH, DETH, the datagram and the ICRC: 72 dwords.
    let good = bytes()
        .dword(0, 0xf002_0009)
        .dword(4, 72 << 16)
        .dword(8, 0x6400_ffff)
        .put(28, &pattern(256))
        .dword(284, !0);
    let mut send = |host: &mut Host, flags: u32, lid: u32, packet: &[u8]| {
        let data = host.data(packet);
        host.send(&mut qp, &reliable(&data).dword(0, flags).dword(4, lid << 16))
    };
    let sent = send(&mut host, VL15, 9, &good.0);
    assert_eq!(parsed(&sent)[0].lrh.source, LID);
    assert_eq!(parsed(&sent)[0].payload, pattern(256));
    let sent = send(&mut host, VL15 | 1 << 16, 9, &good.clone().put(6, &[0xff; 2]).0);
    assert_eq!(parsed(&sent)[0].lrh.source, Lid::PERMISSIVE);
    host.expect_clean();

    let cases = [
        (VL15, 9, good.0[..284].to_vec()),
        (VL15, 9, good.clone().dword(4, 71 << 16).0[..284].to_vec()),
        (VL15, 9, good.clone().dword(4, 73 << 16).0),
        (VL15, 8, good.0.clone()),
        (0, 9, good.0.clone()),
        (VL15, 9, good.clone().put(0, &[0]).0),
    ];
    for (flags, lid, packet) in cases {
        assert!(send(&mut host, flags, lid, &packet).is_empty());
        host.expect(Rule::MlxHeader);
        host.succeed(0x1d, SPECIAL_QPS, &bytes());
    }
}

#[test]
fn rule_13_a_transition_latches_only_its_own_fields() {
    let mut host = Host::active();
    let qp = host.plan(QP | 0xabc000, RC);
    host.succeed(0x19, qp.number, &qp.mailbox(0));
    assert_eq!([0x14, 0x78, 0x94, 0xa8].map(|at| host.query(&qp).get(at)), [0, 0, 0, QKEY]);
    // As iPXE does: only this step's fields, and zeros for the rest.
    let step = |context: Bytes, optional: u32| bytes().dword(0, optional).put(8, &context.0);
    let path = bytes()
        .put(8, &[4 << 5 | 31])
        .dword(0x14, 0x99)
        .dword(0x1c, 7)
        .dword(0x78, 5)
        .dword(0xa8, 1);
    host.succeed(0x1a, qp.number, &step(path, 0));
    host.succeed(
        0x1b,
        qp.number,
        &step(bytes().dword(0x14, 0x55).dword(0x78, 6).put(0x1b, &[3]), 1 << 4),
    );
    let context = host.query(&qp);
    assert_eq!(
        [0x04, 0x14, 0x18, 0x78, 0x7c, 0xa8].map(|at| context.get(at)),
        [PD, 0x99, 0, 6, CQ, QKEY]
    );
    host.succeed(0x1c, qp.number, &step(bytes().dword(0xa8, 2), 1 << 5));
    assert_eq!(host.query(&qp).get(0xa8), 2);
}

#[test]
fn rule_13_illegal_transitions_are_refused() {
    let mut host = Host::active();
    let qp = host.plan(QP, UD);
    let steps = [
        (0x19, [0x1a, 0x1b, 0x2d]),
        (0x1a, [0x19, 0x1b, 0x1c]),
        (0x1b, [0x1a, 0x1c, 0x2d]),
        (0x1e, [0x19, 0x1b, 0x1d]),
        (0x21, [0x1b, 0x1c, 0x1d]),
    ];
    for (legal, illegal) in steps {
        for opcode in illegal {
            host.refuse(opcode, QP, &qp.mailbox(0), Rule::QpTransition);
        }
        host.succeed(legal, QP, &qp.mailbox(0));
    }
    // It fails, but drivers do it when they cannot know the state.
    assert_eq!(host.submit(0x1e, QP, &bytes()), 0x10);
    host.expect_clean();
}

#[test]
fn rule_13_contexts_are_checked() {
    let mut host = Host::active();
    for (number, service) in [(SPECIAL_QPS, UD), (QP, 2)] {
        let qp = host.plan(number, service);
        host.refuse(0x19, number, &qp.mailbox(0), Rule::QpContext);
    }
    let qp = host.plan(QP, RC);
    host.succeed(0x19, QP, &qp.mailbox(0));
    for (offset, field) in [(0x38, 0xc3), (0x08, 30), (0x1f, 0)] {
        host.refuse(0x1a, QP, &qp.clone().with(offset, &[field]).mailbox(0), Rule::QpContext);
    }
}

#[test]
fn rule_13_the_port_comes_from_the_schedule_queue() {
    let mut host = Host::started(profile("two-ports"));
    host.activate(PORT, LID);
    host.activate(PortNumber(2), Lid(6));
    let (qp, data) = (host.plan(QP, RC).with(0x38, &[0xc3 | 5 << 2]), host.data(b"x"));
    let mut qp = host.bring_up(qp);
    host.queue_send(&mut qp, 0x0a, &reliable(&data));
    host.ring_send(&qp);
    let mut packet = Vec::new();
    assert_eq!(host.card.transmit(host.now, &mut packet), Some(PortNumber(2)));
    let lrh = Packet::parse(&packet).unwrap().lrh;
    assert_eq!((lrh.source.0, lrh.service_level.0), (6, 5));
}

#[test]
fn rule_14_a_ud_send_error_stops_sending_until_sqerr2rts() {
    let mut host = Host::active();
    let (mut qp, data) = (host.qp(QP, UD), host.data(b"x"));
    let good = unreliable(PEER, PEER_QP, &data);
    host.queue_send(&mut qp, 0x0a, &unreliable(PEER, PEER_QP, &segment(1, 0, RAM)));
    assert!(host.send(&mut qp, &good.clone().dword(0, 0)).is_empty());
    assert!(host.send(&mut qp, &good).is_empty());
    host.expect(Rule::MemoryKey);
    host.post_receive(&mut qp, 100);
    host.arrive(datagram(QP, b"still heard"));
    assert_eq!(host.outcomes(), [('s', 0, 4), ('s', 1, 5), ('s', 2, 5), ('r', 0, 0)]);
    assert_eq!(host.state(&qp), 4);
    host.succeed(0x1d, QP, &bytes());
    assert_eq!((host.send(&mut qp, &good).len(), host.outcomes()), (1, vec![('s', 3, 0)]));
}

#[test]
fn rule_14_the_error_state_flushes_everything_now_and_later() {
    let mut host = Host::active();
    let (mut qp, data) = (host.qp(QP, RC), host.data(b"x"));
    host.post_receive(&mut qp, 100);
    host.send(&mut qp, &reliable(&data));
    host.succeed(0x1e, QP, &bytes());
    assert_eq!(host.outcomes(), [('s', 0, 5), ('r', 0, 5)]);
    host.run(100 * MILLISECOND);
    host.post_receive(&mut qp, 100);
    assert!(host.run(Duration::from_secs(20)).is_empty());
    assert_eq!((host.outcomes(), host.event_types()), (vec![('r', 1, 5)], vec![]));
    assert_eq!(host.card.poll_at(), None);
}

#[test]
fn rule_14_a_qp_on_an_srq_raises_last_wqe_and_flushes_later_sends() {
    let mut host = Host::active();
    let (record, _) = host.create_srq();
    host.store(record, &4_u32.to_be_bytes());
    // Linux leaves this in the receive queue's size when there is none.
    let qp = host.plan(QP, RC).with(0x09, &[0xfc]).with(0xac, &(1 << 24 | SRQ).to_be_bytes());
    let mut qp = host.bring_up(qp);
    host.arrive(packet(
        bareib_infiniband::wire::packet::Opcode::RC_SEND_FIRST,
        QP,
        FIRST_PSN,
        &[0; 1024],
    ));
    host.succeed(0x1e, QP, &bytes());
    assert_eq!(host.next_event().map(|event| (event.0[1], event.get(4))), Some((0x13, QP)));
    // The buffer that was being filled, and no other.
    assert_eq!(host.outcomes(), [('r', 0, 5)]);
    host.queue_send(&mut qp, 0x08, &bytes());
    host.ring_send(&qp);
    host.drain();
    assert_eq!(host.outcomes(), [('s', 0, 5)]);
    host.expect_clean();
}

#[test]
fn rule_15_bad_datagrams_are_dropped_in_silence() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, UD);
    host.arrive(datagram(QP, b"no buffer"));
    host.post_receive(&mut qp, 140);
    let spoilers: [fn(&mut Packet<'_>); 6] = [
        |packet| packet.deth.as_mut().unwrap().qkey = QKey(1),
        |packet| packet.bth.pkey = PKey(0x8001),
        |packet| packet.lrh.destination = Lid(6),
        |packet| packet.payload = &[0; 2049],
        |packet| packet.bth.destination.0 += 0x1000,
        |packet| packet.lrh.virtual_lane = 15,
    ];
    for spoil in spoilers {
        let mut packet = datagram(QP, b"x");
        spoil(&mut packet);
        host.arrive(packet);
    }
    let drops: Vec<_> = host
        .card
        .counters()
        .named()
        .filter(|(name, count)| name.starts_with("dropped") && *count > 0)
        .collect();
    let expected = [
        ("dropped_malformed", 1),
        ("dropped_wrong_address", 1),
        ("dropped_no_qp", 1),
        ("dropped_bad_pkey", 1),
        ("dropped_bad_qkey", 1),
        ("dropped_oversize", 1),
        ("dropped_no_buffer", 1),
    ];
    assert_eq!(drops, expected);
    let info = host.card.port_info(PORT).unwrap();
    assert_eq!((info.pkey_violations, info.qkey_violations), (1, 1));
    assert_eq!((host.outcomes(), host.event_types()), (vec![], vec![]));
    host.arrive(datagram(QP, &[0; 100]));
    assert_eq!(host.outcomes(), [('r', 0, 0)]);
    host.expect_clean();
}

#[test]
fn rule_15_a_datagram_too_large_for_its_buffer_ends_the_queue_pair() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, UD);
    [140, 4096].into_iter().for_each(|bytes| _ = host.post_receive(&mut qp, bytes));
    host.arrive(datagram(QP, &[0; 101]));
    assert_eq!((host.outcomes(), host.state(&qp)), (vec![('r', 0, 0x01), ('r', 1, 0x05)], 6));
    host.expect_clean();
}

#[test]
fn rule_15_no_data_passes_before_the_port_is_active() {
    let mut host = Host::started(Profile::default());
    host.open_port(PORT);
    host.set_port_info(PORT, PortInfo { lid: LID, state: PortState::ARMED, ..PortInfo::default() });
    let (mut qp, data) = (host.qp(QP, UD), host.data(b"x"));
    host.post_receive(&mut qp, 100);
    host.arrive(datagram(QP, b"early"));
    assert!(host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)).is_empty());
    assert_eq!((host.outcomes(), host.card.counters().dropped_not_active), (vec![('s', 0, 0)], 2));
}

#[test]
fn rule_15_an_absent_grh_leaves_junk() {
    let mut host = Host::active();
    let mut qp = host.qp(QP, UD);
    let buffers = [(); 2].map(|()| host.post_receive(&mut qp, 100));
    (0..2).for_each(|_| host.arrive(datagram(QP, b"hello")));
    let cqe = host.next_completion().unwrap();
    assert_eq!([0, 8, 12, 20, 28].map(|at| cqe.get(at)), [QP, PEER_QP, PEER.0.into(), 45, 1]);
    let [first, second] = buffers.map(|buffer| host.load(buffer, 45).0);
    assert!(first[..40] != second[..40] && first[40..] == *b"hello");
}

pub(crate) fn bucket(host: &mut Host, group: Gid) -> u32 {
    host.succeed(0x27, 0, &bytes().put(0, &group.0));
    host.read(HCR + 0x10)
}

fn to_group(destination: Gid) -> Packet<'static> {
    let mut packet =
        Packet { grh: Some(Grh { destination, ..Grh::default() }), ..datagram(0xff_ffff, b"all") };
    packet.lrh.destination = Lid::FIRST_MULTICAST;
    packet
}

#[test]
fn rule_15_hashes_collide_and_chains_are_followed() {
    let mut host = Host::started(strict());
    host.activate(PORT, LID);
    let mut qp = host.qp(QP, UD);
    let (buffer, head) = (host.post_receive(&mut qp, 100), bucket(&mut host, group(0)));
    let rival = (1..16).map(group).find(|&other| bucket(&mut host, other) == head).unwrap();
    host.succeed(0x26, head, &group_entry(group(0), 0, &[QP + 1]));
    host.succeed(0x26, 40, &group_entry(rival, 0, &[QP]));
    host.arrive(to_group(rival));
    assert_eq!((host.outcomes(), host.card.counters().dropped_no_group), (vec![], 1));
    host.succeed(0x26, head, &group_entry(group(0), 40, &[QP + 1]));
    host.arrive(to_group(rival));
    assert_eq!(host.next_completion().unwrap().get(8), 1 << 31 | PEER_QP);
    assert_eq!(host.load(buffer + 24, 19).0, [&rival.0[..], b"all"].concat());
    host.succeed(0x25, 40, &bytes());
    assert_eq!(host.output().0[..36], group_entry(rival, 0, &[QP]).0);

    host.refuse(0x26, 40, &group_entry(rival, 0, &[QP; 9]), Rule::MulticastEntry);
    host.refuse(0x26, 40, &group_entry(rival, 64, &[QP]), Rule::MulticastEntry);
    host.succeed(0x26, 40, &group_entry(group(0), 40, &[QP]));
    host.arrive(to_group(rival));
    host.expect(Rule::MulticastEntry);
}

#[test]
fn multicast_loops_back_unless_the_sender_blocks_it() {
    for (blocks, heard_by) in [(0, vec![QP, QP + 1]), (1 << 30, vec![QP + 1])] {
        let mut host = Host::active();
        let (mut sender, mut other, data) = (host.qp(QP, UD), host.qp(QP + 1, UD), host.data(b"x"));
        host.post_receive(&mut sender, 100);
        host.post_receive(&mut other, 100);
        let index = bucket(&mut host, group(1));
        host.succeed(0x26, index, &group_entry(group(1), 0, &[QP | blocks, (QP + 1) | blocks]));
        let send = multicast(Lid::FIRST_MULTICAST, group(1), &data).dword(0, 0);
        assert_eq!(host.send(&mut sender, &send).len(), 1);
        let receivers: Vec<_> =
            std::iter::from_fn(|| host.next_completion()).map(|cqe| cqe.get(0)).collect();
        assert_eq!(receivers, heard_by);
    }
}

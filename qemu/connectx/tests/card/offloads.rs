//! Rule 18: checksum offload and large sends.

use bareib_connectx::{Profile, Rule};
use bareib_test_rigs::card::*;

const LSO: u32 = 0x0e;
const BLH: u32 = 1 << 6;
const SUM_IP: u32 = 1 << 4;
const SUM_SEGMENT: u32 = 1 << 5;
const SUM_BOTH: u32 = SUM_IP | SUM_SEGMENT;
const TCP: u8 = 6;
const UDP: u8 = 17;

fn offloading(name: &str) -> Host {
    offloading_card(profile(name))
}

fn offloading_card(profile: Profile) -> Host {
    let mut host = Host::powered(profile);
    host.run_firmware();
    host.map_icm(None);
    host.succeed(0x07, 0, &init_hca().dword(0x14, 1 << 3));
    host.create_queues();
    host.activate(PORT, LID);
    host
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes.chunks(2).map(|pair| [pair[0], *pair.get(1).unwrap_or(&0)]);
    let sum = words.map(u16::from_be_bytes).fold(0_u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    (!sum).to_be_bytes()
}

fn tcp(sequence: u32, flags: u8, option_bytes: usize, payload: &[u8]) -> Bytes {
    let header = bytes().dword(0, 0x1389_c000).dword(4, sequence).dword(16, 0);
    let offset = ((20 + option_bytes) / 4) as u8;
    header
        .put(12, &[offset << 4, flags])
        .put(20, &vec![1; option_bytes])
        .put(20 + option_bytes, payload)
}

fn udp(payload: &[u8]) -> Bytes {
    bytes().dword(0, 0x1389_c000).dword(4, (8 + payload.len() as u32) << 16).put(8, payload)
}

fn summed(addresses: &[u8], protocol: u8, segment: Bytes) -> Bytes {
    let pseudo_header =
        bytes().put(0, &[0, protocol]).put(2, &(segment.0.len() as u16).to_be_bytes());
    let sum = checksum(&[addresses, &pseudo_header.0, &segment.0].concat());
    segment.put(if protocol == TCP { 16 } else { 6 }, &sum)
}

/// A datagram with right checksums. `second_dword` has the identifier and the fragment fields.
fn ipv4(second_dword: u32, option_bytes: usize, protocol: u8, segment: Bytes) -> Bytes {
    let (addresses, header_bytes) = ([192, 168, 77, 1, 192, 168, 77, 2], 20 + option_bytes);
    let header = bytes()
        .dword(0, (0x40 + header_bytes as u32 / 4) << 24 | (header_bytes + segment.0.len()) as u32)
        .dword(4, second_dword)
        .put(8, &[64, protocol])
        .put(12, &addresses)
        .put(20, &vec![1; option_bytes]);
    let datagram = bytes().put(0, &[8, 0]).put(4, &header.0).put(14, &checksum(&header.0));
    datagram.put(4 + header_bytes, &summed(&addresses, protocol, segment).0)
}

fn ipv6(protocol: u8, segment: Bytes) -> Bytes {
    let header = bytes().dword(0, 0x86dd << 16).dword(4, 6 << 28).put(12, &pattern(32));
    let header = header.put(8, &(segment.0.len() as u16).to_be_bytes()).put(10, &[protocol, 64]);
    header.put(44, &summed(&pattern(32), protocol, segment).0)
}

fn plain(host: &mut Host, flags: u32, datagram: &Bytes) -> Bytes {
    unreliable(PEER, PEER_QP, &host.data(&datagram.0)).dword(0, SIGNALLED | flags)
}

fn large(mss: u32, headers: &Bytes, data: &Bytes) -> Bytes {
    let segment = bytes().dword(0, mss << 16 | headers.0.len() as u32).put(4, &headers.0);
    let end = segment.0.len().next_multiple_of(16);
    unreliable(PEER, PEER_QP, &segment.put(end, &data.0)).dword(0, SIGNALLED | SUM_BOTH)
}

/// Sends one request on a new queue pair that has 32 entries of 256 bytes.
fn payloads(host: &mut Host, number: u32, service: u32, opcode: u32, body: &Bytes) -> Vec<Bytes> {
    let qp = host.plan(number, service).with(0x0a, &[5 << 3 | 4]);
    let mut qp = host.bring_up(qp);
    host.queue_send(&mut qp, opcode, body);
    host.ring_send(&qp);
    parsed(&host.drain()).iter().map(|packet| Bytes(packet.payload.to_vec())).collect()
}

/// The IP status, whether the sum is 0xffff, and the newer cards' bit.
fn report(host: &mut Host, qp: &mut Qp, sent: &Bytes) -> (u32, bool, bool) {
    let buffer = host.post_receive(qp, 2048);
    host.arrive(datagram(qp.number, &sent.0));
    assert_eq!(&host.load(buffer + 40, sent.0.len()), sent);
    let cqe = host.next_completion().unwrap();
    (cqe.get(16) >> 16, cqe.get(24) & 0xffff == 0xffff, cqe.0[19] & 4 != 0)
}

#[test]
fn rule_18_offloads_are_advertised_and_must_be_turned_on() {
    for (name, flags, log_bytes) in [("connectx3", 0x8080, 17), ("no-offloads", 0, 0)] {
        let mut host = Host::started(profile(name));
        assert_eq!(host.command(0x03, 0, 0, 0), 0);
        assert_eq!((host.output().get(0x44) & 0x8080, host.output().0[0x2d]), (flags, log_bytes));

        host.activate(PORT, LID);
        let good = ipv4(0, 0, UDP, udp(b"x"));
        let body = plain(&mut host, SUM_BOTH, &good);
        assert_eq!(payloads(&mut host, QP, UD, 0x0a, &body), []);
        host.expect(Rule::ChecksumOffload);
        assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
        let mut qp = host.qp(QP + 1, UD);
        assert_eq!(report(&mut host, &mut qp, &good), (0, false, false));
    }
    let mut host = Host::powered(profile("no-offloads"));
    host.run_firmware();
    host.map_icm(None);
    host.refuse(0x07, 0, &init_hca().dword(0x14, 1 << 3), Rule::CommandParameter);
}

#[test]
fn rule_18_checksums_are_filled_in_whatever_their_fields_held() {
    let mut host = offloading("connectx3");
    let mut qp = host.qp(QP, UD);
    for (length, options) in (0..70).chain([959, 960]).zip([0, 4, 20].into_iter().cycle()) {
        let payload: Vec<_> = pattern(length).iter().map(|byte| !byte).collect();
        for (protocol, segment, field) in
            [(TCP, tcp(1, 0x10, 0, &payload), 16), (UDP, udp(&payload), 6)]
        {
            let good = ipv4(0, options, protocol, segment);
            let bad_ip = good.clone().put(14, b"ip");
            let bad_segment = good.clone().put(24 + options + field, b"l4");
            let bad = bad_segment.clone().put(14, b"ip");
            for (flags, sent) in [(SUM_BOTH, good), (SUM_IP, bad_segment), (SUM_SEGMENT, bad_ip)] {
                let body = plain(&mut host, flags, &bad);
                assert_eq!(parsed(&host.send(&mut qp, &body))[0].payload, sent.0);
            }
        }
    }
    assert_eq!(host.card.counters().checksums_inserted, 72 * 6);

    let cancelling = ipv4(0, 0, UDP, udp(&[0, 0])).0[30..32].to_vec();
    let zero = ipv4(0, 0, UDP, udp(&cancelling));
    assert_eq!(zero.0[30..32], [0, 0]);
    let body = plain(&mut host, SUM_BOTH, &zero);
    assert_eq!(parsed(&host.send(&mut qp, &body))[0].payload, zero.put(30, &[0xff; 2]).0);
    host.expect_clean();
}

#[test]
fn rule_18_checksums_are_refused_where_the_card_cannot_fill_them_in() {
    let mut host = offloading("connectx3");
    let good = ipv4(0, 0, UDP, udp(b"data"));
    let cases = [
        good.clone().put(0, &[8, 6]),
        good.clone().put(4, &[0x44]),
        good.clone().put(4, &[0x4f]),
        good.clone().put(good.0.len(), &[0]),
        good.clone().put(28, &[0, 9]),
        Bytes(good.0[..20].to_vec()),
        ipv4(0x2000, 0, UDP, udp(b"data")),
        ipv4(0, 0, 1, udp(b"data")),
        good.clone().put(13, &[TCP]),
        ipv6(UDP, udp(b"data")),
    ];
    for (number, datagram) in (QP + 1..).zip(cases) {
        let body = plain(&mut host, SUM_BOTH, &datagram);
        assert_eq!(payloads(&mut host, number, UD, 0x0a, &body), []);
        host.expect(Rule::ChecksumOffload);
        assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
    }
    let body = reliable(&host.data(&good.0)).dword(0, SUM_BOTH);
    assert_eq!(payloads(&mut host, QP, RC, 0x0a, &body), []);
    host.expect(Rule::ChecksumOffload);
}

#[test]
fn rule_18_a_completion_says_what_was_checked() {
    for (name, has_verdict) in [("connectx3", true), ("connectx2", false)] {
        let mut host = offloading(name);
        let mut qp = host.qp(QP, UD);
        let good = ipv4(0x4000, 0, UDP, udp(b"odd"));
        let cases = [
            (good.clone(), 0x1840, true),
            (good.clone().put(40, b"padding"), 0x1840, true),
            (ipv4(0, 0, TCP, tcp(1, 0x10, 12, b"odd")), 0x1440, true),
            (ipv4(0, 8, UDP, udp(b"odd")), 0x1a40, true),
            (ipv6(TCP, tcp(1, 0x10, 0, b"odd")), 0x1500, true),
            (ipv6(UDP, udp(b"odd")), 0x1900, true),
            (good.clone().put(32, b"add"), 0x1840, false),
            (Bytes(good.0[..34].to_vec()), 0x0040, false),
            (good.clone().put(30, &[0, 0]), 0x1840, false),
            (ipv4(0x2000, 0, UDP, udp(b"odd")), 0x10c0, false),
            (ipv4(0x0001, 0, UDP, udp(b"odd")), 0x10c0, false),
            (ipv4(0, 0, 1, udp(b"odd")), 0x1040, false),
            (ipv6(44, udp(b"odd")), 0x1100, false),
            (good.clone().put(0, &[8, 6]), 0, false),
        ];
        for (datagram, status, is_good) in cases {
            let expected = (status, is_good, is_good && has_verdict);
            assert_eq!(report(&mut host, &mut qp, &datagram), expected, "{datagram:x?}");
        }
        assert_eq!(report(&mut host, &mut qp, &good.put(12, &[63])), (0x0840, true, false));
        let counters = host.card.counters();
        assert_eq!((counters.checksums_good, counters.checksums_bad), (6, 3));
        host.expect_clean();
    }
}

#[test]
fn rule_18_no_flipped_bit_passes_and_no_datagram_is_dropped() {
    let mut host = offloading("connectx3");
    let mut qp = host.qp(QP, UD);
    for good in [ipv4(0, 4, TCP, tcp(1, 0x10, 0, b"odd")), ipv4(0, 0, UDP, udp(b"even"))] {
        let flipped = (32..good.0.len() * 8)
            .map(|bit| good.clone().put(bit / 8, &[good.0[bit / 8] ^ 1 << (bit % 8)]));
        let cut = (0..good.0.len()).map(|length| Bytes(good.0[..length].to_vec()));
        for damaged in flipped.chain(cut) {
            let (status, has_right_sum, verdict) = report(&mut host, &mut qp, &damaged);
            assert!(!(verdict || status & 1 << 12 != 0 && has_right_sum), "{damaged:x?}");
        }
    }
}

#[test]
fn rule_18_a_large_send_leaves_as_segments_and_completes_once() {
    const FIRST: u32 = 0xffff_fc00;
    let mut host = offloading("connectx3");
    let cases = [(0, 12, 900, 2500), (4, 20, 333, 999), (0, 0, 980, 130_000), (0, 16, 900, 1)];
    for (number, (ip_options, tcp_options, mss, length)) in (QP..).zip(cases) {
        let payload = pattern(length);
        let packet = |identifier: u16, sequence, flags, payload: &[u8]| {
            let second_dword = u32::from(identifier) << 16 | 0x4000;
            ipv4(second_dword, ip_options, TCP, tcp(sequence, flags, tcp_options, payload))
        };
        // CWR, ACK, PSH and FIN.
        let headers = packet(0xffff, FIRST, 0x99, &[]).put(6, b"no");
        let (front, back) = payload.split_at(length / 2);
        let data = host.data(front).put(16, &host.data(back).0);
        let opcode = if headers.0.len() > 60 { LSO | BLH } else { LSO };
        let sent = payloads(&mut host, number, UD, opcode, &large(mss as u32, &headers, &data));

        let last = length.div_ceil(mss) - 1;
        let expected = payload.chunks(mss).enumerate().map(|(at, piece)| {
            let flags = 0x10 | if at == 0 { 0x80 } else { 0 } | if at == last { 0x09 } else { 0 };
            packet((at as u16).wrapping_sub(1), FIRST.wrapping_add((at * mss) as u32), flags, piece)
        });
        assert_eq!(sent, expected.collect::<Vec<_>>());
        assert_eq!(host.next_completion().unwrap().0[31] & 0x7f, 0x4e);
        assert_eq!(host.outcomes(), []);
    }
    let counters = host.card.counters();
    assert_eq!((counters.large_sends, counters.large_send_packets), (4, 3 + 3 + 133 + 1));
    host.expect_clean();
}

#[test]
fn rule_18_a_malformed_large_send_is_refused() {
    let mut host = offloading("connectx3");
    let (data, too_much) = (host.data(&pattern(3000)), host.data(&pattern(1 << 17)));
    let headers = ipv4(0, 0, TCP, tcp(1, 0x10, 0, &[]));
    let good = large(900, &headers, &data);
    let cases = [
        (UD, LSO, good.clone().dword(0, SUM_IP)),
        (UD, LSO | BLH, good.clone()),
        (UD, 0x0a | BLH, unreliable(PEER, PEER_QP, &bytes())),
        (UD, LSO, large(900, &ipv4(0, 0, TCP, tcp(1, 0x10, 20, &[])), &data)),
        (UD, LSO, Bytes(good.0[..56].to_vec())),
        (UD, LSO, Bytes(good.0[..72].to_vec())),
        (UD, LSO, large(0, &headers, &data)),
        (UD, LSO, large(981, &headers, &data)),
        (UD, LSO, large(900, &headers, &bytes())),
        (UD, LSO, large(900, &headers, &too_much)),
        (UD, LSO, large(900, &headers.clone().put(44, b"more"), &data)),
        (UD, LSO, large(900, &Bytes(headers.0[..30].to_vec()), &data)),
        (UD, LSO, large(900, &ipv4(0, 0, TCP, tcp(1, 0x02, 0, &[])), &data)),
        (UD, LSO, large(900, &ipv4(0x2000, 0, TCP, tcp(1, 0x10, 0, &[])), &data)),
        (UD, LSO, large(900, &ipv4(0, 0, UDP, udp(&[])), &data)),
        (UD, LSO | BLH, large(900, &ipv6(TCP, tcp(1, 0x10, 0, &[])), &data)),
        (RC, LSO, reliable(&data)),
    ];
    for (number, (service, opcode, body)) in (QP..).zip(cases) {
        assert_eq!(payloads(&mut host, number, service, opcode, &body), []);
        host.expect(Rule::LargeSend);
        assert_eq!(host.outcomes(), [('s', 0, 0x02)]);
    }
}

#[test]
fn rule_18_revision_a0_refuses_large_sends() {
    let mut card = profile("connectx2");
    card.revision = 0xa0;
    let mut host = offloading_card(card);
    let body = large(900, &ipv4(0, 0, TCP, tcp(1, 0x10, 0, &[])), &host.data(&pattern(3000)));
    assert_eq!(payloads(&mut host, QP, UD, LSO, &body), []);
    host.expect(Rule::LargeSend);
}

#[test]
fn rule_18_a_large_send_that_fails_midway_is_not_resumed() {
    let mut host = offloading("connectx3");
    let (mut qp, headers) = (host.qp(QP, UD), ipv4(0, 0, TCP, tcp(1, 0x10, 0, &[])));
    let leaves_memory = segment(2000, KEY, RAM + RAM_BYTES - 1000);
    for (data, packets, outcome) in
        [(leaves_memory, 1, (0, 0x04)), (host.data(&[7; 2000]), 3, (1, 0))]
    {
        host.queue_send(&mut qp, LSO, &large(900, &headers, &data));
        host.ring_send(&qp);
        assert_eq!(host.drain().len(), packets);
        assert_eq!(host.outcomes(), [('s', outcome.0, outcome.1)]);
        if outcome.1 != 0 {
            host.expect(Rule::DmaAddress);
            host.succeed(0x1d, QP, &bytes());
        }
    }
}

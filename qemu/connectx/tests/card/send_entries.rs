//! Rule 11: the ways in which a send entry reaches the card other than by a fetch after its doorbell.

use bareib_connectx::{Profile, Rule};
use bareib_test_rigs::card::*;

const BLUEFLAME_PAGE: u32 = 1024 + PAGE;

fn sender(card: Profile) -> (Host, Qp) {
    let mut host = Host::started(card);
    host.open_port(PORT);
    host.activate(PORT, LID);
    let qp = host.qp(QP, UD);
    (host, qp)
}

fn payloads(packets: &[Vec<u8>]) -> Vec<&[u8]> {
    parsed(packets).iter().map(|packet| packet.payload).collect()
}

/// The payload of the send that reuses the first entry, whose data segment is in its second block.
fn send_after_one_lap(host: &mut Host, qp: &mut Qp, stamps: bool) -> Vec<u8> {
    let (old, new) = (host.data(b"old"), host.data(b"new"));
    for lap in 0..64 {
        host.send(qp, &unreliable(PEER, PEER_QP, &old));
        if stamps || lap > 0 {
            host.store(qp.ring + lap * 128 + 64, &[0xff; 4]);
        }
    }
    payloads(&host.send(qp, &unreliable(PEER, PEER_QP, &new))).concat()
}

#[test]
fn rule_11_a_strict_card_sends_what_it_prefetched_where_a_stamp_was_missing() {
    let (mut host, mut qp) = sender(strict());
    assert_eq!(send_after_one_lap(&mut host, &mut qp, false), b"old");
    host.expect(Rule::SendStamp);
    for (card, stamps) in [(strict(), true), (Profile::default(), false)] {
        let (mut host, mut qp) = sender(card);
        assert_eq!(send_after_one_lap(&mut host, &mut qp, stamps), b"new");
        host.expect_clean();
    }
}

/// Posts a send of `in_ring`, and gives the two blocks of a BlueFlame write for one of `copied`.
fn blueflame(host: &mut Host, qp: &mut Qp, in_ring: &Bytes, copied: &Bytes) -> Vec<u8> {
    host.queue_send(qp, work::SEND, &unreliable(PEER, PEER_QP, in_ring));
    let head = bytes().dword(0, (qp.sends - 1) << 8 | work::SEND).dword(4, QP << 8 | 5);
    head.put(8, &unreliable(PEER, PEER_QP, copied).0).dword(124, 0).0
}

fn copy(host: &mut Host, page: u32, offset: u64, entry: &[u8]) {
    for (bytes, at) in entry.chunks(8).zip((offset..).step_by(8)) {
        host.ring(page, at, bytes);
    }
}

#[test]
fn rule_11_a_blueflame_write_is_a_doorbell_once_it_is_whole_in_any_order() {
    let (mut host, mut qp) = sender(profile("connectx3-full"));
    let data = host.data(b"fast");
    let entry = blueflame(&mut host, &mut qp, &data, &data);
    copy(&mut host, BLUEFLAME_PAGE, 0x140, &entry[64..]);
    copy(&mut host, BLUEFLAME_PAGE, 0x100, &entry[..56]);
    assert!(host.drain().is_empty());
    copy(&mut host, BLUEFLAME_PAGE, 0x138, &entry[56..64]);
    assert_eq!(payloads(&host.drain()), [b"fast"]);
    assert_eq!(host.card.counters().blueflame_sends, 1);
    host.expect_clean();
    copy(&mut host, BLUEFLAME_PAGE + 1, 0, &entry);
    host.expect(Rule::DoorbellPage);
}

#[test]
fn rule_11_the_card_sends_the_blueflame_writes_own_bytes() {
    let (mut host, mut qp) = sender(profile("connectx3-full"));
    let (in_ring, copied) = (host.data(b"ring"), host.data(b"copy"));
    let entry = blueflame(&mut host, &mut qp, &in_ring, &copied);
    copy(&mut host, BLUEFLAME_PAGE, 0, &entry);
    assert_eq!(payloads(&host.drain()), [b"copy"]);
    host.expect(Rule::BlueFlame);
}

#[test]
fn rule_11_a_blueflame_write_fills_its_last_block_and_needs_a_card_that_offers_it() {
    let (mut host, mut qp) = sender(profile("connectx3-full"));
    let data = host.data(b"short");
    let entry = blueflame(&mut host, &mut qp, &data, &data);
    copy(&mut host, BLUEFLAME_PAGE, 0, &entry[..80]);
    assert!(host.drain().is_empty());
    copy(&mut host, BLUEFLAME_PAGE, 0, &entry[..8]);
    host.expect(Rule::BlueFlame);
    let (mut host, _) = sender(Profile::default());
    copy(&mut host, BLUEFLAME_PAGE, 0, &entry);
    host.expect(Rule::RegisterAccess);
}

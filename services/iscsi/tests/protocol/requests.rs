//! Text, pings, rejects, sequence numbers and logouts.

use bareib_initiator::{Login, Pdu};
use bareib_sockets::StreamError;
use bareib_test_drive::noise;

use crate::rig::Rig;

fn listing(exports: &[&str]) -> String {
    let entry = |export| {
        format!("TargetName=iqn.2026-12.local.bareib:store.{export} TargetAddress=10.0.0.1:3260,1")
    };
    Vec::from_iter(exports.iter().map(entry)).join(" ")
}

#[test]
fn discovery_lists_what_the_peer_may_have_in_as_many_pdus_as_it_takes() {
    let mut rig = Rig::new();
    let keys = "MaxRecvDataSegmentLength=512 DataDigest=CRC32C";
    let mut client = rig.log_in(Login { export: None, keys, ..Login::to("") }).unwrap();
    let all = listing(&["disk", "my-ram", "locked", "mutual", "absent"]);
    let mut reply = client.ask(&mut rig, Pdu::text(0x40, "").with_data(b"SendTarg"));
    assert_eq!((reply.kind(), reply.data.len()), ([0x24, 0, 0], 0));

    let (mut text, rest) = (Vec::new(), format!("ets=All{}", " a=b".repeat(30)));
    let mut rest = &*rest;
    while reply.header[1] != 0x80 {
        client.send_as(reply.word(16), Pdu::text(0x80, rest).with_word(20, reply.word(20)));
        (reply, rest) = (client.receive(&mut rig).unwrap(), "");
        assert_eq!(reply.word(20) == u32::MAX, reply.header[1] == 0x80);
        text.extend(&reply.data);
    }
    assert_eq!(reply.with_data(&text).keys(), all + &" a=NotUnderstood".repeat(30));

    let mut ask = |keys: &str| client.ask(&mut rig, Pdu::text(0x80, keys)).keys();
    assert_eq!(ask("SendTargets=iqn.2026-12.local.bareib:store.locked"), listing(&["locked"]));
    assert_eq!(ask("SendTargets=iqn.2026-12.local.bareib:store.private"), "");
    assert_eq!(ask("SendTargets=Alle a=b"), "SendTargets=Reject a=NotUnderstood");
}

#[test]
fn a_session_learns_only_of_its_own_target() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    for keys in ["SendTargets=", "SendTargets=All"] {
        assert_eq!(client.ask(&mut rig, Pdu::text(0x80, keys)).keys(), listing(&["disk"]));
    }
    let reply =
        client.ask(&mut rig, Pdu::text(0x80, "MaxRecvDataSegmentLength=512 DataDigest=None"));
    assert_eq!(reply.keys(), "DataDigest=Reject");
    let reply = client.ask(&mut rig, Pdu::text(0x80, "InitiatorName=iqn.a CHAP_A=5"));
    assert_eq!(reply.keys(), "InitiatorName=Reject CHAP_A=Reject");
    assert_eq!(client.ask(&mut rig, Pdu::ping(&[7; 600])).data, [7; 512]);
}

#[test]
fn a_ping_comes_back_with_its_data() {
    let mut rig = Rig::new();
    let mut client = rig.open("HeaderDigest=CRC32C DataDigest=CRC32C");
    for data in [0, 1, 2, 3, 8192].map(|bytes| noise(1, bytes)) {
        let tag = client.send(Pdu { additional: vec![9; 8], ..Pdu::ping(&data) });
        let reply = client.receive(&mut rig).unwrap();
        assert_eq!((reply.kind(), reply.word(16), reply.data), ([0x20, 0x80, 0], tag, data));
    }
    client.send_as(u32::MAX, Pdu::ping(&[]));
    client.log_out(&mut rig);
}

#[test]
fn a_reject_returns_the_header_and_the_session_goes_on() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let cases = [
        (Pdu::new(0x10, 0x80), 3),
        (Pdu::new(0x1c, 0x80).with_data(b"vendor"), 5),
        (Pdu::new(0x21, 0x80), 5),
        (Pdu::command(0x80, &[0], 0).with_word(16, u32::MAX), 9),
        (Pdu::new(0x46, 0x83), 9),
        (Pdu::new(0x44, 0x80).with_word(20, 77), 9),
        (Pdu::text(0x80, "SendTargets=Alle").with(0, &[0x44]), 9),
        (Pdu::text(0x80, "bare").with(0, &[0x44]), 4),
        (Pdu::text(0x80, &"a=b ".repeat(3000)).with(0, &[0x44]), 10),
    ];
    for (request, reason) in cases {
        client.send_raw(&request);
        let reply = client.receive(&mut rig).unwrap();
        assert_eq!(reply.kind(), [0x3f, 0x80, reason]);
        assert_eq!(reply.data, request.to_bytes(client.digests)[..48]);
        client.read(&mut rig, 0, 512).good();
    }
}

#[test]
fn a_broken_protocol_ends_the_session() {
    let mut rig = Rig::new();
    let too_long = Pdu::ping(&vec![0; (256 << 10) + 1]);
    for request in [too_long, Pdu::login(0x87, ""), Pdu::command(0xc0, &[0], 4).with_data(b"data")]
    {
        let mut client = rig.open("");
        assert_eq!(client.ask(&mut rig, request).kind(), [0x3f, 0x80, 4]);
        assert_eq!(client.receive(&mut rig), Err(StreamError::Finished));
        client.abort(&mut rig);
    }
    assert_eq!(rig.counters().iscsi_protocol_errors, 3);
    rig.assert_empty();
}

#[test]
fn a_command_that_is_not_the_next_is_ignored() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let next = client.next_command;
    for number in [next.wrapping_sub(1), next.wrapping_add(1), client.last_command + 1] {
        client.send_raw(&Pdu::command(0x80, &[0], 0).with_word(24, number));
    }
    client.read(&mut rig, 0, 512).good();
    assert_eq!((client.inbox.len(), rig.counters().iscsi_out_of_sequence), (0, 3));
}

#[test]
fn a_logout_must_name_its_own_connection() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    assert_eq!(client.ask(&mut rig, Pdu::new(0x06, 0x81).with(21, &[5])).kind(), [0x26, 0x80, 1]);
    assert_eq!(client.ask(&mut rig, Pdu::new(0x06, 0x82)).kind(), [0x26, 0x80, 2]);
    assert_eq!(client.ask(&mut rig, Pdu::new(0x06, 0x81)).kind(), [0x26, 0x80, 0]);
    assert_eq!(client.receive(&mut rig), Err(StreamError::Finished));
    assert_eq!((&*rig.log, rig.counters().iscsi_sessions_lost), ("", 0));
    rig.assert_empty();
}

#[test]
fn a_rejected_request_does_not_use_up_its_number() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    for request in [Pdu::text(0x80, "bare"), Pdu::text(0xc0, ""), Pdu::new(0x06, 0x83)] {
        let number = client.next_command;
        let reply = client.ask(&mut rig, request);
        assert_eq!((reply.kind()[0], reply.word(28)), (0x3f, number));
        client.next_command = number;
        client.read(&mut rig, 0, 512).good();
    }
}

#[test]
fn a_declaration_holds_only_once_its_exchange_has_ended_well() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let declaration = "MaxRecvDataSegmentLength=512";
    for (last, answer, echoed) in [(declaration, [0x3f, 0x80, 4], 600), ("", [0x24, 0x80, 0], 512)]
    {
        let reply = client.ask(&mut rig, Pdu::text(0, declaration).with(0, &[0x44]));
        assert_eq!(client.ask(&mut rig, Pdu::ping(&[7; 600])).data.len(), 600);
        let last = Pdu::text(0x80, last).with(0, &[0x44]).with_word(20, reply.word(20));
        client.send_as(reply.word(16), last);
        assert_eq!(client.receive(&mut rig).unwrap().kind(), answer);
        assert_eq!(client.ask(&mut rig, Pdu::ping(&[7; 600])).data.len(), echoed);
    }
}

#[test]
fn a_discovery_takes_only_send_targets_and_its_logout() {
    let mut rig = Rig::new();
    let mut client = rig.log_in(Login { export: None, ..Login::to("") }).unwrap();
    let declaration = Pdu::text(0x80, "MaxRecvDataSegmentLength=512").with(0, &[0x44]);
    for request in [Pdu::ping(&[]), Pdu::management(5, 0), Pdu::new(0x46, 0x81), declaration] {
        assert_eq!(client.ask(&mut rig, request).kind()[0], 0x3f);
    }
    client.log_out(&mut rig);
}

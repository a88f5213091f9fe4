//! Data in both directions, the window, and task management.

use bareib_initiator::{Login, Pdu, cdb};
use bareib_sockets::StreamError;
use bareib_test_drive::noise;

use crate::rig::{Client, Rig};

const NO_TAG: u32 = u32::MAX;
const DIGESTS: &str = "HeaderDigest=CRC32C DataDigest=CRC32C";

/// A write to block 0, whose data is for the caller to send.
fn write(flags: u8, bytes: usize) -> Pdu {
    Pdu::command(flags | 0x20, &cdb(0x8a, 0, bytes / 512), bytes)
}

fn tags(r2t: &Pdu) -> [u32; 2] {
    assert_eq!(r2t.kind(), [0x31, 0x80, 0]);
    [r2t.word(16), r2t.word(20)]
}

#[track_caller]
fn assert_aborted(rig: &mut Rig, client: &mut Client) -> [u8; 2] {
    let reply = client.receive(rig).unwrap();
    assert_eq!((reply.kind()[0], reply.header[3], reply.data[4] & 0xf), (0x21, 2, 0xb));
    assert_eq!(client.read(rig, 0, 2048).good(), [0; 2048]);
    [reply.data[14], reply.data[15]]
}

#[test]
fn a_short_read_is_one_pdu_with_its_status_and_residual() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    for (expected, flags, bytes, residual) in
        [(512, 0x81, 512, 0), (600, 0x83, 512, 88), (9, 0x85, 9, 503)]
    {
        let reply = client.ask(&mut rig, Pdu::command(0xc0, &cdb(0x88, 0, 1), expected));
        assert_eq!((reply.kind(), reply.data.len()), ([0x25, flags, 0], bytes));
        assert_eq!((reply.header[3], reply.word(44)), (0, residual));
    }
    assert_eq!(client.read(&mut rig, 1 << 40, 512).sense, Some([5, 0x21, 0]));
}

#[test]
fn r2ts_keep_to_the_burst_and_to_their_number() {
    let mut rig = Rig::new();
    let mut client = rig.open("MaxOutstandingR2T=2 MaxBurstLength=1024");
    let data = noise(1, 3584);
    client.send(write(0x80, 3584).with_data(&data[..512]));
    for (number, offset, waiting) in [(0, 512, 2), (1, 1536, 2), (2, 2560, 1)] {
        rig.settle(&mut client);
        assert_eq!(client.inbox.len(), waiting);
        let r2t = client.receive(&mut rig).unwrap();
        assert_eq!([36, 40, 44].map(|at| r2t.word(at)), [number, offset as u32, 1024]);
        client.send_raw(&Pdu::data_out(0x80, tags(&r2t), 0, offset, &data[offset..][..1024]));
    }
    assert_eq!(client.receive(&mut rig).unwrap().header[..4], [0x21, 0x80, 0, 0]);
    assert_eq!(rig.drive.data[..3584], data);
}

#[test]
fn one_r2t_asks_for_several_buffers() {
    let mut rig = Rig::new();
    let r2t = rig.open(Login::to("").keys).ask(&mut rig, write(0x80, 1 << 20));
    assert_eq!([r2t.word(40), r2t.word(44)], [0, 512 << 10]);
}

#[test]
fn data_out_of_order_or_of_the_wrong_length_writes_nothing() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let (lost, misplaced, wrong_amount) = ([0x47, 5], [0x4b, 0], [0x0c, 0x0d]);
    let cases = [
        (&[(0, 0, 512), (0, 512, 512)][..], lost),
        (&[(1, 0, 512), (0, 512, 512)], lost),
        (&[(0, 512, 512), (1, 0, 512)], misplaced),
        (&[(0, 0, 512)], wrong_amount),
        (&[(0, 0, 1028)], wrong_amount),
        (&[(0, u32::MAX as usize, 1024)], misplaced),
    ];
    for (pdus, code) in cases {
        let r2t = client.ask(&mut rig, write(0x80, 1024));
        for (index, &(number, offset, bytes)) in pdus.iter().enumerate() {
            let flags = u8::from(index + 1 == pdus.len()) << 7;
            client.send_raw(&Pdu::data_out(flags, tags(&r2t), number, offset, &vec![1; bytes]));
        }
        assert_eq!(assert_aborted(&mut rig, &mut client), code, "{pdus:?}");
    }
    let r2t = client.ask(&mut rig, write(0x80, 512));
    client.send_raw(&Pdu::data_out(0x80, tags(&r2t), 0, 0, &[1; 512]).with(9, &[1]));
    assert_eq!(assert_aborted(&mut rig, &mut client), misplaced, "it names another unit");
}

#[test]
fn unsolicited_data_must_have_been_agreed() {
    let mut rig = Rig::new();
    let mut client = rig.open("ImmediateData=No");
    client.send(write(0x80, 512).with_data(&[1; 512]));
    assert_eq!(assert_aborted(&mut rig, &mut client), [0x0c, 0x0c]);
    let tag = client.send(write(0, 512));
    client.send_raw(&Pdu::data_out(0x80, [tag, NO_TAG], 0, 0, &[1; 512]));
    assert_eq!(assert_aborted(&mut rig, &mut client), [0x0c, 0x0c]);

    let mut client = rig.open("FirstBurstLength=512");
    client.send(write(0x80, 1024).with_data(&[1; 1024]));
    assert_eq!(assert_aborted(&mut rig, &mut client), [0x0c, 0x0d]);
}

#[test]
fn data_with_a_wrong_digest_never_reaches_the_drive() {
    let mut rig = Rig::new();
    let mut client = rig.open(&format!("{DIGESTS} {}", Login::to("").keys));
    let spoil = |client: &mut Client, from_end: usize| {
        let at = client.unsent.len() - from_end;
        client.unsent[at] ^= 1;
    };
    // The first buffer is full long before the digest comes, and the task waits for its last PDU.
    let r2t = client.ask(&mut rig, write(0x80, 384 << 10));
    client.send_raw(&Pdu::data_out(0, tags(&r2t), 0, 0, &vec![1; 256 << 10]));
    spoil(&mut client, 200 << 10);
    rig.settle(&mut client);
    assert_eq!(Vec::from_iter(client.inbox.drain(..).map(|it| it.kind())), [[0x3f, 0x80, 2]]);
    client.send_raw(&Pdu::data_out(0x80, tags(&r2t), 1, 256 << 10, &vec![1; 128 << 10]));
    assert_eq!(assert_aborted(&mut rig, &mut client), [0x47, 5]);

    client.send(write(0x80, 512).with_data(&[1; 512]));
    spoil(&mut client, 100);
    assert_eq!(client.receive(&mut rig).unwrap().kind(), [0x3f, 0x80, 2]);
    assert_eq!(client.receive(&mut rig), Err(StreamError::Finished));

    let mut client = rig.open(DIGESTS);
    client.send(write(0x80, 512).with_data(&[1; 512]));
    spoil(&mut client, 530);
    assert_eq!(client.receive(&mut rig), Err(StreamError::Reset));
    rig.assert_empty();
    assert_eq!(rig.counters().iscsi_digest_errors, 3);
    assert!(rig.drive.data.iter().all(|&byte| byte == 0));
}

#[test]
fn the_window_closes_and_opens_again_even_if_its_tasks_are_aborted() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let mut other = rig.log_in(Login { isid: 1, ..Login::to("disk") }).unwrap();
    rig.drive.is_paused = true;
    let read = Pdu::command(0xc0, &cdb(0x88, 0, 1), 512);
    while client.window() > 0 {
        client.send(read.clone());
    }
    client.send_raw(&read.clone().with_word(24, client.next_command));
    client.send(read.clone().with(0, &[0x41]));
    assert_eq!(client.ask(&mut rig, read.with(0, &[0x41])).kind(), [0x3f, 0x80, 6]);
    assert_eq!((client.window(), rig.counters().iscsi_out_of_sequence), (0, 1));

    other.send(Pdu::management(5, NO_TAG));
    rig.settle(&mut other);
    assert!(other.inbox.is_empty(), "the drive still has the tasks");
    rig.drive.is_paused = false;
    assert_eq!(other.receive(&mut rig).unwrap().kind(), [0x22, 0x80, 0]);
    assert_eq!(client.receive(&mut rig).unwrap().kind(), [0x20, 0x80, 0]);
    assert!(client.window() > 0);
}

#[test]
fn an_aborted_write_gets_no_response_and_its_late_data_is_dropped() {
    let mut rig = Rig::new();
    let mut client = rig.open("InitialR2T=No");
    let solicited = tags(&client.ask(&mut rig, write(0x80, 1024)));
    let unsolicited = [client.send(write(0, 1024).with_data(&[1; 512])), NO_TAG];
    for (tags, offset) in [(solicited, 0), (unsolicited, 512)] {
        assert_eq!(client.ask(&mut rig, Pdu::management(1, tags[0])).kind(), [0x22, 0x80, 0]);
        client.send_raw(&Pdu::data_out(0x80, tags, 0, offset, &[1; 1024][offset..]));
    }
    assert_eq!(client.read(&mut rig, 0, 1024).good(), [0; 1024]);
    assert_eq!((client.inbox.len(), rig.counters().iscsi_stray_data), (0, 2));
    assert_eq!(rig.storage.usage().buffers, 0);
}

#[test]
fn no_such_task_does_not_overtake_that_task_s_status() {
    let mut rig = Rig::with(4096, 16);
    let mut client = rig.open("");
    let tag = client.send(Pdu::command(0xc0, &cdb(0x88, 0, 256), 128 << 10));
    client.receive(&mut rig).unwrap();
    client.send(Pdu::management(1, tag).with_word(32, client.next_command.wrapping_sub(1)));
    rig.settle(&mut client);
    let last = Vec::from_iter(client.inbox.iter().rev().take(2).map(Pdu::kind));
    assert_eq!(last, [[0x22, 0x80, 1], [0x25, 0x81, 0]]);
}

#[test]
fn each_function_gets_its_answer() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    for (function, answer) in [(2, 0), (3, 5), (4, 0), (5, 0), (6, 0), (8, 4), (99, 5)] {
        assert_eq!(client.ask(&mut rig, Pdu::management(function, NO_TAG)).kind()[2], answer);
    }
    assert_eq!(client.ask(&mut rig, Pdu::management(5, NO_TAG).with(9, &[1])).kind()[2], 2);

    let mut same = rig.log_in(Login { isid: 1, ..Login::to("disk") }).unwrap();
    let mut elsewhere = rig.log_in(Login::to("my-ram")).unwrap();
    assert_eq!(client.ask(&mut rig, Pdu::management(7, NO_TAG)).kind(), [0x22, 0x80, 0]);
    assert_eq!(client.receive(&mut rig), Err(StreamError::Finished));
    assert_eq!(same.receive(&mut rig), Err(StreamError::Reset));
    elsewhere.read(&mut rig, 0, 512).good();
}

#[test]
fn commands_that_were_never_sent_can_be_aborted_in_any_order() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let first = client.next_command;
    client.next_command = first.wrapping_add(4);
    for (aborted, answer, acknowledged) in [(3, 0, 0), (1, 0, 0), (0, 0, 2), (1, 1, 2), (2, 0, 4)] {
        let abort = Pdu::management(1, 999).with_word(32, first.wrapping_add(aborted));
        let reply = client.ask(&mut rig, abort);
        assert_eq!((reply.kind()[2], reply.word(28).wrapping_sub(first)), (answer, acknowledged));
    }
    client.read(&mut rig, 0, 512).good();
}

#[test]
fn a_function_cannot_be_aborted() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    rig.drive.is_paused = true;
    client.send(Pdu::command(0xc0, &cdb(0x88, 0, 1), 512));
    rig.settle(&mut client);
    let reset = client.send(Pdu::management(5, NO_TAG));
    assert_eq!(client.ask(&mut rig, Pdu::management(1, reset)).kind(), [0x22, 0x80, 255]);
    rig.drive.is_paused = false;
    let answer = client.receive(&mut rig).unwrap();
    assert_eq!((answer.kind(), answer.word(16)), ([0x22, 0x80, 0], reset));
}

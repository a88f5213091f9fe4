//! The greeting and the options.

use bareib_nbd::CloseReason;
use bareib_sockets::StreamError;

use crate::messages::*;
use crate::rig::{CLIENTS, Link, OTHER_PEER, PEER, Rig};

const ACK: u32 = 1;
const UNSUPPORTED: u32 = 0x8000_0001;
const POLICY: u32 = 0x8000_0002;
const INVALID: u32 = 0x8000_0003;
const UNKNOWN: u32 = 0x8000_0006;
const TOO_BIG: u32 = 0x8000_0009;

fn greeted(rig: &mut Rig) -> Link {
    let mut link = rig.dial(PEER);
    assert_eq!(rig.say(&mut link, FLAGS), GREETING);
    link
}

/// What a client says from its first byte to its last, and what it must hear.
fn dialogue() -> (Vec<u8>, Vec<u8>) {
    let block = "5a".repeat(512);
    let said = format!(
        "00000003
         'IHAVEOPT' 0000000b 00000000
         'IHAVEOPT' 00000008 00000000
         'IHAVEOPT' 00000007 0000000d 00000003 'RAM' 0002 0001 7777
         25609513 0000 0000 'cookie-1' 000000000000ff00 00000200
         25609513 0001 0001 'cookie-2' 0000000000000400 00000200 {block}
         25609513 0000 0000 'cookie-3' 0000000000000400 00000200
         25609513 0000 0002 'cookie-4' 0000000000000000 00000000"
    );
    let heard = format!(
        "'NBDMAGIC' 'IHAVEOPT' 0003
         0003e889045565a9 0000000b 80000001 0000001b 'the option is not supported'
         0003e889045565a9 00000008 00000001 00000000
         0003e889045565a9 00000007 00000003 0000000c 0000 0000000000010000 096d
         0003e889045565a9 00000007 00000003 0000000e 0003 00000001 00001000 02000000
         0003e889045565a9 00000007 00000003 00000005 0001 'ram'
         0003e889045565a9 00000007 00000001 00000000
         668e33ef 0001 8001 'cookie-1' 00000034 00000016 002e
             'the request reaches past the end of the export'
         67446698 00000000 'cookie-2'
         668e33ef 0001 0001 'cookie-3' 00000208 0000000000000400 {block}"
    );
    (bytes(&said), bytes(&heard))
}

#[test]
fn a_whole_dialogue_is_the_same_wherever_either_direction_pauses() {
    let (mut rig, (said, expected)) = (Rig::new(), dialogue());
    let pauses = (0..said.len()).map(|at| (at, usize::MAX));
    for pause in pauses.chain((0..expected.len()).map(|at| (usize::MAX, at))) {
        let mut link = rig.dial(PEER);
        (link.pipe.receivable, link.pipe.sendable) = pause;
        let mut heard = rig.say(&mut link, &said);
        assert_eq!(link.close_reason, None);
        (link.pipe.receivable, link.pipe.sendable) = (usize::MAX, usize::MAX);
        heard.extend(rig.say(&mut link, &[]));
        assert_eq!((&heard, link.close_reason), (&expected, Some(CloseReason::Done)), "{pause:?}");
    }
}

#[test]
fn a_client_can_go_or_stall_at_any_byte_and_leaves_nothing_behind() {
    let (mut rig, (said, expected)) = (Rig::new(), dialogue());
    for at in 0..said.len() {
        for end in [StreamError::Finished, StreamError::Reset] {
            let mut link = rig.dial(PEER);
            rig.say(&mut link, &said[..at]);
            link.pipe.end = Some(end);
            rig.settle(&mut link);
            assert!(link.close_reason.is_some());
            rig.reset(link);
        }
    }
    for at in 0..expected.len() {
        let mut link = rig.dial(PEER);
        link.pipe.sendable = at;
        rig.say(&mut link, &said);
        rig.now = link.session.poll_at().unwrap();
        rig.settle(&mut link);
        let is_in_handshake =
            at < expected.windows(4).position(|it| it == bytes("668e33ef")).unwrap();
        assert_eq!(
            link.close_reason,
            is_in_handshake.then_some(CloseReason::TimedOut("in the handshake"))
        );
        rig.reset(link);
    }
}

#[test]
fn export_name_is_answered_with_or_without_padding() {
    let mut rig = Rig::new();
    let cases =
        [(0, "disk", "0000080000000000 096d", 124), (3, "fixed", "0000000000010000 010f", 0)];
    for (flags, name, size_and_flags, padding) in cases {
        let mut link = rig.dial(PEER);
        let heard = rig.say(&mut link, &[&[0, 0, 0, flags], &*option(1, name.as_bytes())].concat());
        assert_eq!(heard, [GREETING, &bytes(size_and_flags), &vec![0; padding]].concat());
        assert_eq!(verdicts(&rig.say(&mut link, &request(FLUSH, 0, 9, 0, 0))), [(9, 0)]);
    }
    let mut link = greeted(&mut rig);
    assert_eq!(rig.say(&mut link, &option(1, b"private")), []);
    assert_eq!(link.close_reason, Some(CloseReason::Refused));
}

#[test]
fn the_list_has_only_what_the_client_may_use_and_says_what_is_volatile() {
    let mut rig = Rig::new();
    let mut link = greeted(&mut rig);
    let list = option_replies(&rig.say(&mut link, &option(3, &[])));
    let starts =
        ["\0\0\0\x04disknvme0", "\0\0\0\x03ramram", "\0\0\0\x05fixedram", "\0\0\0\x06absent"];
    assert_eq!(list[starts.len()..], [(ACK, String::new())]);
    for ((kind, text), start) in list.iter().zip(starts) {
        assert!(*kind == 2 && text.starts_with(start), "{text}");
        assert_eq!(text.contains("volatile"), start.ends_with("ram"));
    }
    let info = rig.say(&mut link, &option(6, &bytes("00000003 'ram' 0001 0002")));
    assert_eq!(option_replies(&info)[2], (3, list[1].1.replace("\0\0\0\x03ram", "\0\x02")));
    assert_eq!(rig.storage.usage().clients, 0);
}

#[test]
fn a_hidden_export_looks_like_none_and_the_log_tells_them_apart() {
    let mut rig = Rig::new();
    let long = "\x1b[2J\né".repeat(500);
    let cases = [
        ("nothing", "\"nothing\" refused: no such export"),
        ("private", "\"private\" refused: the client's address is not allowed"),
        ("locked", "\"locked\" refused: the export is not served over this transport"),
        (&long, "\"?[2J????[2J????[2J????[2J????[2J\" refused: no such export"),
    ];
    for code in [6, 7] {
        let mut link = greeted(&mut rig);
        for (name, logged) in cases {
            let heard = option_replies(&rig.say(&mut link, &option(code, &named(name))));
            assert_eq!(heard, [(UNKNOWN, "no such export".into())]);
            assert_eq!(rig.log(), [format!("10.0.0.2: export {logged}")]);
        }
        let heard = option_replies(&rig.say(&mut link, &option(code, &named("absent"))));
        assert!(matches!(&heard[..], [(UNKNOWN, why)] if why.contains("is not served: ")));
        assert_eq!(rig.log().len(), 1);
        rig.wait(&mut link, 5);
    }
    assert_eq!(rig.journal.counters().nbd_exports_refused, 10);
}

#[test]
fn no_name_means_the_only_export_in_sight() {
    let mut rig = Rig::new();
    let mut link = greeted(&mut rig);
    let heard = option_replies(&rig.say(&mut link, &go("")));
    assert_eq!(heard, [(UNKNOWN, "there are several exports, so one must be named".into())]);
    let mut link = rig.dial(OTHER_PEER);
    rig.say(&mut link, FLAGS);
    let heard = option_replies(&rig.say(&mut link, &option(7, &bytes("00000000 0001 0001"))));
    assert_eq!(heard[2..], [(3, "\0\x01private".into()), (ACK, String::new())]);
}

#[test]
fn bad_and_unsupported_options_get_errors_and_the_handshake_goes_on() {
    let mut rig = Rig::new();
    let mut link = greeted(&mut rig);
    let mut cases = vec![
        (option(3, b"x"), INVALID),
        (option(8, b"x"), INVALID),
        (option(7, &[0; 5000]), TOO_BIG),
        (option(99, &vec![1; 1 << 20]), UNSUPPORTED),
    ];
    // STARTTLS, extended headers, and two that were never assigned.
    cases.extend([5, 11, 0, u32::MAX].map(|code| (option(code, &[]), UNSUPPORTED)));
    let malformed = ["", "00000000", "ffffffff 0000", "00000000 0001", "00000000 0000 00"];
    cases.extend(malformed.map(|data| (option(7, &bytes(data)), INVALID)));
    for (option, error) in cases {
        let heard = option_replies(&rig.say(&mut link, &option));
        assert!(matches!(heard[..], [(kind, _)] if kind == error), "{heard:?}");
    }
    assert_eq!(rig.journal.counters().nbd_options_refused, 8);
    assert_eq!(option_replies(&rig.say(&mut link, &option(2, &[]))), [(ACK, String::new())]);
    assert_eq!(link.close_reason, Some(CloseReason::Done));
}

#[test]
fn what_is_not_nbd_ends_the_connection() {
    let mut rig = Rig::new();
    for said in [
        b"GET / HTTP/1.1\r\n".to_vec(),
        [FLAGS, b"IHAVEOPX\0\0\0\x03\0\0\0\0"].concat(),
        [FLAGS, &option(1, &[b'x'; 5000])].concat(),
        [FLAGS, &go("ram"), &[0; 28]].concat(),
    ] {
        let mut link = rig.dial(PEER);
        rig.say(&mut link, &said);
        assert!(matches!(link.close_reason, Some(CloseReason::Protocol(_))));
        rig.reset(link);
    }
    assert_eq!(rig.journal.counters().nbd_protocol_errors, 4);
}

#[test]
fn a_client_without_a_place_is_told_so_and_can_try_again() {
    let mut rig = Rig::new();
    let mut others: Vec<_> = (0..CLIENTS).map(|_| rig.open("ram", false)).collect();
    let mut link = greeted(&mut rig);
    for code in [6, 7] {
        let heard = option_replies(&rig.say(&mut link, &option(code, &named("ram"))));
        assert_eq!(heard, [(POLICY, "too many clients".into())]);
    }
    rig.say(&mut others[0], &request(DISC, 0, 0, 0, 0));
    assert_eq!(option_replies(&rig.say(&mut link, &go("ram")))[2].0, ACK);
}

#[test]
fn options_do_not_extend_the_handshake_or_flood_the_log() {
    let mut rig = Rig::new();
    let (mut link, mut lines) = (greeted(&mut rig), 0);
    for _ in 0..10 {
        assert_eq!(option_replies(&rig.say(&mut link, &go("nothing").repeat(20))).len(), 20);
        lines += rig.log().len();
        rig.wait(&mut link, 1);
    }
    assert_eq!(link.close_reason, Some(CloseReason::TimedOut("in the handshake")));
    assert_eq!((lines, rig.journal.counters().nbd_log_withheld), (17, 183));
}

//! `base:allocation`, and fast zeroes.

use crate::messages::*;
use crate::rig::{BLOCK, DISK_BYTES, Link, PEER, Rig};

const LIST: u32 = 9;
const SET: u32 = 10;
const BLOCK_STATUS: u16 = 7;
const REQ_ONE: u16 = 8;
const FAST_ZERO: u16 = 16;
const ENOTSUP: u32 = 95;
const HOLE: u32 = 3;

fn meta(code: u32, export: &str, queries: &[&str]) -> Vec<u8> {
    let counted = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let mut data = [counted(&export), (queries.len() as u32).to_be_bytes().into()].concat();
    data.extend(queries.iter().flat_map(counted));
    option(code, &data)
}

fn open(rig: &mut Rig, export: &str) -> Link {
    let mut link = rig.dial(PEER);
    let selection = meta(SET, export, &["qemu:allocation-depth", "base:allocation"]);
    rig.say(&mut link, &[FLAGS, STRUCTURED, &selection, &go(export)].concat());
    link
}

/// The length and the state of each extent.
fn status(rig: &mut Rig, link: &mut Link, flags: u16, offset: u64, length: usize) -> Vec<[u32; 2]> {
    let reply = rig.say(link, &request(BLOCK_STATUS, flags, 7, offset, length));
    let head = format!("668e33ef 0001 0005 0000000000000007 {:08x} 00000001", reply.len() - 20);
    assert_eq!(reply[..24], bytes(&head));
    let words: Vec<_> =
        reply[24..].as_chunks().0.iter().map(|&it| u32::from_be_bytes(it)).collect();
    words.as_chunks().0.into()
}

#[test]
fn the_context_is_listed_and_selected_only_as_the_protocol_allows() {
    let (ack, invalid, unknown) = (1, 0x8000_0003, 0x8000_0006);
    let mut rig = Rig::new();
    let mut link = rig.dial(PEER);
    rig.say(&mut link, FLAGS);
    let mut truncated = meta(LIST, "disk", &["base:"]);
    truncated[27] = 2;
    for (said, kinds) in [
        (meta(SET, "disk", &["base:allocation"]), &[invalid][..]),
        (STRUCTURED.into(), &[ack]),
        (meta(LIST, "disk", &[]), &[4, ack]),
        (meta(LIST, "disk", &["base:", "base:allocation"]), &[4, ack]),
        (meta(LIST, "disk", &["other:"]), &[ack]),
        (meta(LIST, "private", &[]), &[unknown]),
        (truncated, &[invalid]),
        (meta(SET, "disk", &["base:"]), &[ack]),
        (meta(SET, "ram", &["base:allocation"]), &[4, ack]),
    ] {
        let replies = option_replies(&rig.say(&mut link, &said));
        assert_eq!(replies.iter().map(|it| it.0).collect::<Vec<_>>(), kinds);
        assert!(replies.iter().all(|it| it.0 != 4 || it.1[4..] == *"base:allocation"));
    }
    rig.say(&mut link, &go("disk"));
    let heard = rig.say(&mut link, &request(BLOCK_STATUS, 0, 1, 0, BLOCK));
    assert_eq!(verdicts(&heard), [(1, EINVAL)], "it was selected for another export");
}

#[test]
fn a_hole_is_claimed_only_where_one_is_known() {
    let mut rig = Rig::new();
    let mut link = open(&mut rig, "disk");
    rig.say(&mut link, &request(TRIM, 0, 1, 0, 1 << 20));
    assert_eq!(status(&mut rig, &mut link, 0, 1, u32::MAX as usize), [[u32::MAX, 0]]);
    for (offset, length) in [(DISK_BYTES - 1, 2), (0, 0)] {
        let heard = rig.say(&mut link, &request(BLOCK_STATUS, 0, 1, offset, length));
        assert_eq!(verdicts(&heard), [(1, EINVAL)]);
    }

    let mut link = open(&mut rig, "ram");
    rig.say(&mut link, &write(0, 1, 5000, &[1]));
    assert_eq!(status(&mut rig, &mut link, 0, 96, 10_000), [[4000, HOLE], [4096, 0], [1904, HOLE]]);
    assert_eq!(status(&mut rig, &mut link, REQ_ONE, 96, 10_000), [[4000, HOLE]]);
    rig.say(&mut link, &request(TRIM, 0, 1, 1, 2 * BLOCK));
    assert_eq!(status(&mut rig, &mut link, 0, 0, 64 << 10), [[64 << 10, HOLE]]);
}

#[test]
fn fast_zeroes_are_refused_untouched_unless_they_are_fast() {
    for (export, can_deallocate, flags, errno) in [
        ("disk", false, FAST_ZERO, ENOTSUP),
        ("disk", true, FAST_ZERO | NO_HOLE, ENOTSUP),
        ("disk", true, FAST_ZERO, 0),
        ("ram", false, FAST_ZERO | NO_HOLE, 0),
    ] {
        let mut rig = Rig::new();
        rig.drive.disks[0].zeroes_can_deallocate = can_deallocate;
        let mut link = rig.open(export, true);
        assert_eq!(
            verdicts(&rig.say(&mut link, &request(ZEROES, flags, 1, 0, BLOCK))),
            [(1, errno)]
        );
        assert_eq!(rig.drive.data[..BLOCK] == [0; BLOCK], export == "disk" && errno == 0);
    }
}

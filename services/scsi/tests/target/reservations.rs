//! RESERVE, and persistent reservations.

use bareib_scsi::{Function, Lun, Transfer};
use bareib_storage::IoError;
use bareib_test_rigs::scsi::*;

const RELEASE: u8 = 2;
const CLEAR: u8 = 3;
const PREEMPT: u8 = 4;
const PREEMPT_AND_ABORT: u8 = 5;
const REGISTER_AND_IGNORE: u8 = 6;
const RELEASED: u32 = 0x06_2a04;
const UNREGISTERED: u32 = 0x06_2a05;

fn transport_id(who: u8) -> Vec<u8> {
    [&hex("45 00 0028"), format!("iqn.2026-12.test:host,i,0x00000000ab{who:02x}\0\0").as_bytes()]
        .concat()
}

#[test]
fn a_reserve_lasts_until_release_reset_or_nexus_loss() {
    let endings: [fn(&mut Rig); 3] = [
        |rig| assert_eq!(rig.result(0, "57"), GOOD),
        |rig| rig.open(0).unwrap(),
        |rig| {
            rig.manage(2, Lun(0), Function::LogicalUnitReset);
            rig.result(1, "00");
        },
    ];
    for end in endings {
        let mut rig = Rig::usual();
        assert_eq!([rig.result(0, "16"), rig.result(0, "56")], [GOOD; 2]);
        assert_eq!(["17", "12", "25", "1e"].map(|cdb| rig.result(1, cdb)), [GOOD; 4]);
        assert_eq!(["16", "00", "28", "1a003f", "5e"].map(|cdb| rig.result(1, cdb)), [CONFLICT; 5]);
        assert_eq!((rig.access(0), rig.out(0, REGISTER, 0, 0, 1)), ([true; 2], CONFLICT));
        end(&mut rig);
        assert_eq!(rig.result(1, "16"), GOOD);
    }
}

#[test]
fn each_type_admits_whom_it_should() {
    let (all, reading, none) = ([true, true], [true, false], [false, false]);
    for (kind, registrant, stranger) in [
        (1, reading, reading),
        (3, none, none),
        (5, all, reading),
        (6, all, none),
        (7, all, reading),
        (8, all, none),
    ] {
        let mut rig = Rig::reserved(kind);
        assert_eq!([0, 1, 2].map(|who| rig.access(who)), [all, registrant, stranger], "{kind}");
        assert_eq!(rig.result(2, "00"), GOOD);
        assert_eq!([0, 2].map(|who| rig.result(who, "16")), [GOOD, CONFLICT]);
        assert_eq!(rig.reservation(), Some((if kind < 7 { 10 } else { 0 }, kind)));
        assert_eq!(rig.out(1, RESERVE, kind, 11, 0), if kind < 7 { CONFLICT } else { GOOD });

        assert_eq!(rig.out(0, REGISTER, 0, 10, 0), GOOD);
        assert_eq!(rig.reservation().is_some(), kind >= 7);
        assert_eq!(rig.result(1, "00"), if matches!(kind, 5 | 6) { RELEASED } else { GOOD });
        assert_eq!(rig.out(1, REGISTER_AND_IGNORE, 0, 99, 0), GOOD);
        assert_eq!(rig.reservation(), None);
    }
}

#[test]
fn registrations_outlive_sessions_and_resets_and_say_that_power_loss_ends_them() {
    let mut rig = Rig::reserved(3);
    rig.open(0).unwrap();
    rig.manage(1, Lun(0), Function::TargetReset);
    assert_eq!([0, 1, 2].map(|who| rig.result(who, "00")), [POWER_ON; 3]);
    assert_eq!([rig.access(0), rig.access(1)], [[true; 2], [false; 2]]);
    assert_eq!(rig.status(2, 0), hex("00000002 00000010 000000000000000a 000000000000000b"));
    assert_eq!(rig.status(2, 1), hex("00000002 00000010 000000000000000a 00000000 00 03 0000"));
    assert_eq!(rig.status(2, 2), hex("0008 14 b0 ea01 0000"));
    let full = [
        hex("00000002 00000088 000000000000000a 00000000 01 03 00000000 0001 0000002c"),
        transport_id(0),
        hex("000000000000000b 00000000 00 00 00000000 0001 0000002c"),
        transport_id(1),
    ];
    assert_eq!(rig.status(2, 3), full.concat());
}

#[test]
fn a_refused_change_changes_nothing() {
    let mut rig = Rig::reserved(1);
    let before = rig.status(2, 3);
    for (who, action, kind, key, new_key, result) in [
        (0, REGISTER, 0, 11, 5, CONFLICT),
        (2, REGISTER, 0, 10, 5, CONFLICT),
        (2, CLEAR, 0, 0, 0, CONFLICT),
        (0, RESERVE, 3, 10, 0, CONFLICT),
        (0, RESERVE, 2, 10, 0, INVALID_FIELD),
        (0, RELEASE, 3, 10, 0, 0x05_2604),
        (1, RELEASE, 1, 11, 0, GOOD),
        (1, PREEMPT, 1, 11, 99, CONFLICT),
        (1, PREEMPT, 1, 11, 0, INVALID_PARAMETER),
        (1, PREEMPT, 0x11, 11, 10, INVALID_FIELD),
        (1, 8, 1, 11, 10, INVALID_FIELD),
    ] {
        assert_eq!(rig.out(who, action, kind, key, new_key), result, "{action} by {who}");
    }
    for flags in [0x01, 0x08] {
        assert_eq!(
            rig.put(2, "5f 00 00 0000 00000018", &list(0, 5, flags)).result(),
            INVALID_PARAMETER
        );
    }
    assert_eq!(rig.put(2, "5f 00 00 0000 00000017", &[0; 23]).result(), 0x05_1a00);
    assert_eq!(rig.status(2, 3), before);
}

#[test]
fn preempting_and_clearing_tell_the_others() {
    let mut rig = Rig::reserved(1);
    rig.out(2, REGISTER, 0, 0, 12);
    assert_eq!(rig.out(1, PREEMPT, 6, 11, 10), GOOD);
    assert_eq!([0, 1, 2].map(|who| rig.result(who, "00")), [UNREGISTERED, GOOD, RELEASED]);
    assert_eq!((rig.reservation(), rig.access(0)), (Some((11, 6)), [false; 2]));
    assert_eq!(rig.out(2, CLEAR, 0, 12, 0), GOOD);
    assert_eq!([0, 1, 2].map(|who| rig.result(who, "00")), [GOOD, 0x06_2a03, GOOD]);
    assert_eq!((rig.reservation(), rig.status(2, 0)), (None, hex("00000005 00000000")));

    let mut rig = Rig::reserved(7);
    assert_eq!(rig.out(1, PREEMPT, 3, 11, 0), GOOD);
    assert_eq!((rig.reservation(), rig.status(2, 0).len()), (Some((11, 3)), 16));
}

#[test]
fn a_fenced_port_has_nothing_on_the_drive_once_the_fence_is_acknowledged() {
    let mut rig = Rig::reserved(5);
    rig.drive.is_paused = true;
    let victim = rig.begin(0, write(0, 4096, 0), &[1; 4096 * BLOCK]);
    let cdb = format!("5f {PREEMPT_AND_ABORT:02x} 05 0000 00000018");
    let fence = rig.begin(1, command(&cdb, Transfer::Out(24)), &list(11, 10, 0));
    assert_eq!(rig.result_of(1, fence), None);
    rig.finish();
    assert_eq!([rig.result_of(0, victim), rig.result_of(1, fence)], [Some(ABORTED), Some(GOOD)]);
    assert_eq!(rig.drive.seen.len(), bareib_scsi::TASK_WINDOW);
    assert_eq!([(); 3].map(|()| rig.result(0, "2a")), [0x06_2f00, UNREGISTERED, CONFLICT]);
}

#[test]
fn a_reservation_moves_to_a_named_port() {
    let mut rig = Rig::reserved(3);
    let hand_over = |rig: &mut Rig, key: u64, flags: u8, heir: u8| {
        let list = hex(&format!("{key:016x} {:016x} 00 {flags:02x} 0001 0000002c", 12));
        rig.put(0, "5f 07 00 0000 00000044", &[list, transport_id(heir)].concat()).result()
    };
    assert_eq!(hand_over(&mut rig, 10, 0, 0), INVALID_PARAMETER);
    assert_eq!(hand_over(&mut rig, 10, 0x02, 2), GOOD);
    assert_eq!((rig.reservation(), rig.access(2)), (Some((12, 3)), [true; 2]));
    assert_eq!(rig.out(0, RESERVE, 3, 10, 0), CONFLICT, "it is no longer registered");
}

#[test]
fn the_sixty_fifth_registration_is_refused() {
    let mut rig = Rig::usual();
    for who in 1..66 {
        let port = bareib_scsi::InitiatorPort::iscsi("iqn.2026-12.test:other", [who; 6]).unwrap();
        rig.open_as(0, port).unwrap();
        rig.result(0, "00");
        assert_eq!(rig.out(0, REGISTER, 0, 0, 1), if who < 65 { GOOD } else { 0x05_5504 });
    }
}

#[test]
fn every_kind_of_reservation_binds_nbd_and_a_twin_and_is_logged() {
    const RESERVED: Result<(), IoError> = Err(IoError::Reserved);
    for (kind, is_exclusive) in
        [(1, false), (3, true), (5, false), (6, true), (7, false), (8, true)]
    {
        let mut rig = Rig::reserved(kind);
        rig.open_twin();
        assert_eq!(rig.over_nbd(), [if is_exclusive { RESERVED } else { Ok(()) }, RESERVED]);
        assert_eq!(
            rig.run(3, read(0, 1), &[]).result(),
            if is_exclusive { CONFLICT } else { GOOD }
        );
        let seen = rig.run(3, command("5e 01 0000000000 0018", Transfer::In(24)), &[]).data;
        assert_eq!(seen[21], kind);
        let holder = ", key 0xa of iqn.2026-12.test:host,i,0x00000000ab00";
        assert_eq!(rig.log()[0].ends_with(holder), kind < 7);
        assert_eq!(rig.out(0, RELEASE, kind, 10, 0), GOOD);
        assert_eq!((rig.over_nbd(), rig.log()), ([Ok(()); 2], vec!["not reserved".to_owned()]));
    }
    let mut rig = Rig::usual();
    assert_eq!((rig.result(0, "16"), rig.over_nbd()), (GOOD, [RESERVED; 2]));
    rig.open(0).unwrap();
    assert_eq!(rig.over_nbd(), [Ok(()); 2], "a RESERVE ends with its session");
}

#[test]
fn write_protection_binds_nbd_until_a_reset_and_a_twin_can_fence_nobody() {
    const PROTECTED: u32 = 0x07_2700;
    let protect = hex("00000000 0a0a 2010 0800 0000 ffff 0000");
    let mut rig = Rig::usual();
    rig.open_twin();
    assert_eq!(rig.put(3, "15 10 0000 10", &protect).result(), PROTECTED);
    assert_eq!([rig.result(3, "16"), rig.out(3, REGISTER, 0, 0, 1)], [PROTECTED; 2]);
    assert_eq!(rig.over_nbd(), [Ok(()); 2]);

    assert_eq!(rig.put(0, "15 10 0000 10", &protect).result(), GOOD);
    assert_eq!(rig.log(), ["write-protected, not reserved"]);
    for (who, verdict) in [(3, Err(IoError::Protected)), (0, Ok(()))] {
        rig.manage(who, Lun(0), Function::LogicalUnitReset);
        assert_eq!(rig.over_nbd(), [Ok(()), verdict]);
    }
}

#[test]
fn a_refused_aptpl_is_logged() {
    let mut rig = Rig::usual();
    assert_eq!(rig.put(0, "5f 00 00 0000 00000018", &list(0, 1, 1)).result(), INVALID_PARAMETER);
    assert!(rig.log()[0].contains("APTPL is refused (iqn.2026-12.test:host,"));
}

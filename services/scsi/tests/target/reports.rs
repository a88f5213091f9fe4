//! What the target says of itself.

use bareib_platform::BlockOperation;
use bareib_scsi::{Function, Lun, Residual, Transfer};
use bareib_test_drive::Drive;
use bareib_test_rigs::scsi::*;

#[test]
fn inquiry_names_the_disk_and_admits_that_ram_is_volatile() {
    let mut rig = Rig::usual();
    let data = rig.get("12 00 00 00ff");
    assert_eq!((data.len(), &data[..8]), (96, &hex("00 00 06 12 5b 00 00 02")[..]));
    assert_eq!(&data[8..32], b"bareib  NVMe disk       ");
    assert_eq!(data[58..66], hex("00a0 0460 04c0 0000"));
    let mut ram = Rig::with("ram:1M", Drive::new(1, BLOCK), 0);
    assert_eq!(&ram.get("12 00 00 0024")[16..32], b"Volatile RAM    ");

    assert_eq!(rig.get("12 01 00 00ff"), hex("0000 0007 00 80 83 86 b0 b1 b2"));
    assert_eq!(rig.get("12 01 80 00ff"), b"\0\x80\0\x04S1-1");
    let naa = rig.storage.exports()[0].identity().unwrap().naa();
    let names = format!("0083 0014 01030008 {naa:x} 01140004 00000001");
    assert_eq!(rig.get("12 01 83 00ff"), hex(&names));
    assert_eq!(rig.get("12 01 86 0008"), hex("0086 003c 00 07 00 00"));
    assert_eq!(rig.get("12 01 b1 0008"), hex("00b1 003c 0001 0000"));
    for cdb in ["12 00 80 00ff", "12 01 b3 00ff", "12 02 00 00ff", "12 01 b3 0000"] {
        assert_eq!(rig.result(0, cdb), INVALID_FIELD, "{cdb}");
    }
}

#[test]
fn limits_and_capacity_follow_the_drive() {
    let mut drive = Drive::new(1 << 34, BLOCK);
    drive.disks[0].physical_block_bytes = 4096;
    let mut rig = Rig::with("serial:S1", drive, 0);
    assert_eq!(rig.get("25"), hex("ffffffff 00000200"));
    assert_eq!(
        rig.get("9e10 0000000000000000 00000010"),
        hex("00000003ffffffff 00000200 00 03 8000")
    );
    let limits = "00b0 003c 00 80 0008 00010000 00000000 00000000 00100000 00000100 00000008 00000000 0000000000010000";
    assert_eq!(rig.get("12 01 b0 002c"), hex(limits));
    assert_eq!(rig.get("12 01 b2 00ff"), hex("00b2 0004 00 e0 02 00"));

    let mut drive = Drive::new(100, 4096);
    drive.disks[0].max_deallocate_blocks = 0;
    let mut rig = Rig::with("serial:S1", drive, 0);
    assert_eq!(rig.get("25"), hex("00000063 00001000"));
    assert_eq!(rig.get("9e10 0000000000000000 00000020")[12..], [0; 20]);
    assert_eq!(rig.get("12 01 b0 0020"), hex(&format!("00b0 003c 00 10 0001 00002000 {:040}", 0)));
    assert_eq!(rig.get("12 01 b2 00ff"), hex("00b2 0004 00000000"));
    assert_eq!(rig.result(0, "42"), 0x05_2000);
    assert_eq!(rig.put(0, "41 08 00000000 00 0001", &[0; 4096]).result(), INVALID_FIELD);
}

#[test]
fn other_luns_have_no_disk() {
    let mut rig = Rig::usual();
    let mut ask = |cdb| {
        let mut command = command(cdb, Transfer::In(255));
        command.lun = Lun(1 << 48);
        rig.run(0, command, &[])
    };
    assert_eq!(ask("12 00 00 0024").data[0], 0x7f);
    assert_eq!(ask("a0 00 00 000000 00000100").data, hex("00000008 00000000 0000000000000000"));
    assert_eq!(ask("03 01 0000 ff").data, hex("72 05 2500 000000 00"));
    for cdb in ["00", "28 00 00000000 00 0001", "12 01 83 00ff", "ff"] {
        assert_eq!(ask(cdb).result(), 0x05_2500, "{cdb}");
    }
    assert_eq!(rig.get("a0 00 01 000000 00000100"), [0; 8]);
}

#[test]
fn a_reply_is_cut_to_both_lengths() {
    let mut rig = Rig::usual();
    for (allocated, expected, length, residual) in [
        (36, 36, 36, Residual::None),
        (255, 255, 96, Residual::Underflow(159)),
        (5, 36, 5, Residual::Underflow(31)),
        (255, 36, 36, Residual::Overflow(60)),
        (36, 0, 0, Residual::Overflow(36)),
        (0, 0, 0, Residual::None),
    ] {
        let outcome =
            rig.run(0, command(&format!("12 0000 {allocated:04x}"), Transfer::In(expected)), &[]);
        assert_eq!(
            (outcome.result(), outcome.data.len(), outcome.residual()),
            (GOOD, length, residual)
        );
    }
}

#[test]
fn exactly_the_listed_commands_are_known() {
    let mut rig = Rig::usual();
    let list = rig.get("a30c 00 000000 00001000");
    assert_eq!(list[..12], hex("000001a8 28 00 0000 00 00 000a"));
    for opcode in 0..=255 {
        let is_listed = list[4..].chunks(8).any(|entry| entry[0] == opcode);
        let is_known = rig.result(0, &format!("{opcode:02x}")) != 0x05_2000;
        assert_eq!(is_listed, is_known, "{opcode:#x}");
        assert_eq!(rig.result(0, "17"), GOOD);
    }
    assert_eq!(rig.get("a30c 01 28 0000 00000100"), hex("0003 000a 28 18 ffffffff 00 ffff 00"));
    assert_eq!(rig.get("a30c 82 9e 0010 00000006"), hex("0083 0010 9e 10"));
    assert_eq!(rig.get("a30c 02 9e 0013 00000100"), hex("0001 0000"));
    assert_eq!(rig.result(0, "a30c 01 9e 0010 00000100"), INVALID_FIELD);
    assert_eq!(rig.get("a30d 00 000000 00000100"), hex("da 000000"));
    let with_aca = rig.run(0, command("00 00000000 04", Transfer::None), &[]);
    assert_eq!(with_aca.sense(), hex("70 00 05 00000000 0a 00000000 2400 00 c00005"));
}

#[test]
fn a_unit_attention_passes_inquiry_and_is_told_once() {
    let mut rig = Rig::usual();
    rig.open(0).unwrap();
    rig.get("12 00 00 0024");
    rig.get("a0 00 00 000000 00000010");
    assert_eq!(rig.get("03 00 0000 ff"), hex("70 00 06 00000000 0a 00000000 2900 00 000000"));
    assert_eq!(rig.get("03 01 0000 ff"), hex("72 00 0000 000000 00"));
    assert_eq!(rig.result(0, "00"), GOOD);
}

#[test]
fn mode_pages_have_current_changeable_and_default_values() {
    let mut rig = Rig::usual();
    let control = "0a0a 20 10 00000000 ffff 0000";
    assert_eq!(rig.get("1a 00 0a 00 ff"), hex(&format!("17 00 10 08 00002000 00000200 {control}")));
    let long = format!("0022 00 10 0100 0010 0000000000002000 0000000000000200 {control}");
    assert_eq!(rig.get("5a 10 8a 00 000000 00ff"), hex(&long));
    assert_eq!(rig.get("1a 08 4a 00 ff"), hex("0f 00 10 00 0a0a 04 00 08 00000000000000"));
    assert_eq!(rig.get("1a 08 08 00 07"), hex("17 00 10 00 0812 00"));
    assert_eq!(rig.get("1a 08 3f ff ff").len(), 4 + 12 + 16 + 20 + 12 + 12);
    assert_eq!(rig.result(0, "1a 00 ca 00 ff"), 0x05_3900);
    assert_eq!(
        [rig.result(0, "1a 00 19 00 ff"), rig.result(0, "1a 00 0a 01 ff")],
        [INVALID_FIELD; 2]
    );
    let all = rig.get("5a 10 3f 00 000000 00ff");
    assert_eq!(rig.put(0, &format!("55 10 0000000000 {:04x}", all.len()), &all).result(), GOOD);
    assert_eq!(rig.result(1, "00"), GOOD, "nothing has changed");
    assert_eq!(Rig::with("nvme0,ro", Drive::new(8, BLOCK), 0).get("1a 08 08 00 04")[2], 0x90);
}

#[test]
fn selected_modes_hold_for_everyone_until_a_reset() {
    let mut rig = Rig::usual();
    let select = |rig: &mut Rig, pages: &str| {
        let list = hex(&format!("00000000 {pages}"));
        rig.put(0, &format!("15 10 0000 {:02x}", list.len()), &list)
    };
    let no_cache = "0812 00 000000000000000000 20 00000000000000";
    let refused = select(&mut rig, &format!("{no_cache} 0a0a 20 00 00000000 ffff 0000"));
    assert_eq!((refused.result(), &refused.sense()[15..]), (INVALID_PARAMETER, &[0x80, 0, 27][..]));
    assert_eq!(select(&mut rig, "0a0a 20 10").result(), 0x05_1a00);
    assert_eq!(rig.put(0, "15 11 0000 04", &[0; 4]).result(), INVALID_FIELD);
    let other_block = hex("00000008 00000000 00001000");
    assert_eq!(rig.put(0, "15 10 0000 0c", &other_block).result(), INVALID_PARAMETER);
    assert_eq!(rig.drive.seen, []);

    assert_eq!(select(&mut rig, "0a0a 24 10 08000000 ffff 0000").result(), GOOD);
    assert_eq!([rig.result(1, "00"), rig.result(0, "00")], [0x06_2a01, GOOD]);
    assert_eq!(rig.drive.seen, [BlockOperation::Flush]);
    assert_eq!(rig.run(0, write(1, 1, BLOCK), &[1; BLOCK]).sense(), hex("72 07 2702 000000 00"));
    let invalid = rig.run(0, command("28 20", Transfer::None), &[]);
    assert_eq!(invalid.sense(), hex("72 05 2400 000000 08 0206 0000 c00001 00"));
    let differs = rig.put(0, "2f 02 00000000 00 0001", &[&[0; 7][..], &[1; BLOCK - 7]].concat());
    assert_eq!(differs.sense(), hex("72 0e 1d00 000000 0c 000a 8000 0000000000000007"));

    rig.manage(2, Lun(0), Function::LogicalUnitReset);
    assert_eq!(rig.result(0, "00"), 0x06_2903);
    assert_eq!(rig.run(0, write(1, 1, BLOCK), &[1; BLOCK]).result(), GOOD);
}

#[test]
fn lba_status_claims_a_hole_only_where_one_is_known() {
    let status = |lba: u64| format!("9e 12 {lba:016x} 00001000");
    let mut rig = Rig::with("serial:S1", Drive::new(3 << 30, BLOCK), 0);
    let expected = "00000024 00000000  0000000000000005 80000000 00000000  \
        0000000080000005 3ffffffb 00000000";
    assert_eq!(rig.get(&status(5)), hex(expected));
    assert_eq!(rig.result(0, &status(3 << 30)), OUT_OF_RANGE);

    let mut rig = Rig::with("ram:64K", Drive::new(8, BLOCK), 0);
    assert_eq!(rig.run(0, write(9, 1, 0), &[1; BLOCK]).result(), GOOD);
    let expected = "00000034 00000000  0000000000000001 00000007 01000000  \
        0000000000000008 00000008 00000000  0000000000000010 00000070 01000000";
    assert_eq!(rig.get(&status(1)), hex(expected));
}

#[test]
fn the_write_cache_follows_the_settings_and_no_client_or_reset_changes_it() {
    for (mut rig, wce) in [(Rig::usual(), 0), (Rig::write_back(), 4)] {
        // Its current, changeable and default values.
        assert_eq!(
            ["08", "48", "88"].map(|page| rig.get(&format!("1a 08 {page} 00 ff"))[6]),
            [wce, 0, wce]
        );
        assert_eq!(rig.get("12 01 86 00ff")[6], wce / 4);
        let mut list = rig.get("1a 08 08 00 ff");
        list[..4].fill(0);
        assert_eq!(rig.put(0, "15 10 0000 18", &list).result(), GOOD);
        list[6] ^= 4;
        assert_eq!(rig.put(0, "15 10 0000 18", &list).result(), INVALID_PARAMETER);
        rig.manage(0, Lun(0), bareib_scsi::Function::LogicalUnitReset);
        assert_eq!(rig.result(0, "00"), 0x06_2903);
        assert_eq!(rig.get("1a 08 08 00 ff")[6], wce);
    }
}

//! The commands that reach the drive.

use bareib_platform::BlockError;
use bareib_platform::BlockOperation::{Deallocate, Flush, Read, Write, WriteZeroes};
use bareib_scsi::{DeliveryFailure, Residual, TASK_WINDOW, Transfer};

use bareib_test_drive::{DEALLOCATED, Drive, STALE, extent, noise};
use bareib_test_rigs::scsi::*;

const MISCOMPARE: u32 = 0x0e_1d00;

fn unmap_list(extents: &[(u64, u32)]) -> (String, Vec<u8>) {
    let bytes = extents.len() * 16;
    let descriptors =
        extents.iter().map(|(start, blocks)| format!("{start:016x}{blocks:08x}00000000"));
    let list =
        format!("{:04x} {bytes:04x} 00000000 {}", bytes + 6, descriptors.collect::<String>());
    (format!("42 00 00000000 00 {:04x}", bytes + 8), hex(&list))
}

#[test]
fn each_size_of_cdb_names_the_same_blocks() {
    let mut rig = Rig::usual();
    let forms = [
        ("0a", "08", "00 0102 00"),
        ("2a", "28", "10 00000102 00 0100"),
        ("aa", "a8", "00 00000102 00000100"),
        ("8a", "88", "00 0000000000000102 00000100"),
    ];
    for (seed, (write, read, fields)) in (0..).zip(forms) {
        let data = noise(seed, 256 * BLOCK);
        assert_eq!(rig.put(0, &format!("{write}{fields}"), &data).result(), GOOD);
        assert!(rig.drive.data[0x102 * BLOCK..][..data.len()] == data);
        assert!(rig.get(&format!("{read}{fields}")) == data);
    }
    let mut large = Rig::with("serial:S1", Drive::new(1 << 40, 4096), 0);
    large.get("88 00 000000ffffffffff 00000001");
    assert_eq!(large.drive.seen, [Read(extent((1 << 40) - 1, 1))]);
}

#[test]
fn durability_is_asked_of_the_drive_and_waited_for() {
    let one = extent(5, 1);
    let fua_write = Write { extent: one, fua: true };
    for (cdb, blocks, operations) in [
        ("2a 00 00000005 00 0001", 1, &[Write { extent: one, fua: false }][..]),
        ("2a 08 00000005 00 0001", 1, &[fua_write]),
        ("2e 00 00000005 00 0001", 1, &[fua_write, Read(one)]),
        ("2e 02 00000005 00 0001", 1, &[fua_write, Read(one)]),
        ("89 08 0000000000000005 00000001", 2, &[Read(one), fua_write]),
        ("28 08 00000005 00 0001", 0, &[Flush, Read(one)]),
        ("2f 00 00000005 00 0001", 0, &[Flush, Read(one)]),
        ("35 02", 0, &[Flush]),
        ("91", 0, &[Flush]),
        ("1b 01", 0, &[Flush]),
    ] {
        let mut rig = Rig::with("serial:S1,writeback", Drive::new(8, BLOCK), 0);
        rig.drive.is_paused = true;
        let data = vec![0; blocks * BLOCK];
        let transfer =
            if blocks > 0 { Transfer::Out(data.len() as u32) } else { Transfer::In(512) };
        let tag = rig.begin(0, command(cdb, transfer), &data);
        assert_eq!((rig.result_of(0, tag), &rig.drive.seen[..]), (None, &operations[..1]), "{cdb}");
        rig.finish();
        assert_eq!((rig.result_of(0, tag), &rig.drive.seen[..]), (Some(GOOD), operations), "{cdb}");
    }
}

#[test]
fn what_is_refused_never_reaches_the_drive() {
    let mut rig = Rig::with("serial:S1", Drive::new(1 << 21, BLOCK), 0);
    for (cdb, bytes, result) in [
        ("2a 00 001ffe01 00 0200", 512 * BLOCK, OUT_OF_RANGE),
        ("8a 00 ffffffffffffffff 00000002", 2 * BLOCK, OUT_OF_RANGE),
        ("8a 00 0000000000000000 00010001", BLOCK, INVALID_FIELD),
        ("93 00 0000000000000000 00010001", BLOCK, INVALID_FIELD),
        ("41 00 00000000 00 0000", BLOCK, INVALID_FIELD),
        ("41 00 00200000 00 0000", BLOCK, OUT_OF_RANGE),
        ("89 00 0000000000000000 00000081", 258 * BLOCK, INVALID_FIELD),
        ("35 00 00200000 00 0001", 0, OUT_OF_RANGE),
        ("34 00 00200001 00 0000", 0, OUT_OF_RANGE),
    ] {
        assert_eq!(rig.put(0, cdb, &vec![1; bytes]).result(), result, "{cdb}");
    }
    for (extents, result) in [
        (&[(0, 1), ((1 << 21) - 1, 2)][..], OUT_OF_RANGE),
        (&[(0, 1), (1, 1 << 20)], INVALID_PARAMETER),
        (&[(0, 1); 257], INVALID_PARAMETER),
    ] {
        let (cdb, list) = unmap_list(extents);
        assert_eq!(rig.put(0, &cdb, &list).result(), result);
    }
    assert_eq!(rig.storage.exports()[0].statistics().refused(), 12);
    for (cdb, bytes, result) in [
        ("2a 20 00000000 00 0001", BLOCK, INVALID_FIELD),
        ("2a 00 00000000 00 0002", BLOCK + 1, 0x05_0e03),
        ("41 10 00000000 00 0001", BLOCK, INVALID_FIELD),
        ("41 00 00000000 00 0001", 2 * BLOCK, 0x05_0e03),
        ("89 00 0000000000000000 00000001", 4 * BLOCK, INVALID_FIELD),
        ("42 00 00000000 00 0007", 7, 0x05_1a00),
        ("1b 00 0000 02", 0, INVALID_FIELD),
    ] {
        assert_eq!(rig.put(0, cdb, &vec![1; bytes]).result(), result, "{cdb}");
    }
    assert_eq!(rig.drive.seen, []);

    let mut rig = Rig::with("nvme0,ro", Drive::new(BLOCKS, BLOCK), 0);
    for opcode in ["0a", "2a", "aa", "8a", "2e", "ae", "8e", "41", "93", "89", "42"] {
        assert_eq!(rig.put(0, opcode, &[1; BLOCK]).result(), 0x07_2700, "{opcode}");
    }
    assert_eq!(rig.drive.seen, []);
}

#[test]
fn residuals_tell_what_was_not_moved() {
    let mut rig = Rig::usual();
    for (expected, length, residual) in [
        (200, 200, Residual::Overflow(824)),
        (0, 0, Residual::Overflow(1024)),
        (2000, 1024, Residual::Underflow(976)),
    ] {
        let outcome = rig.run(0, command("28 00 00000000 00 0002", Transfer::In(expected)), &[]);
        assert_eq!(
            (outcome.result(), outcome.data.len(), outcome.residual()),
            (GOOD, length, residual)
        );
    }
    assert_eq!(
        rig.put(0, "2a 00 00000000 00 0002", &[1; BLOCK]).residual(),
        Residual::Overflow(512)
    );
    let mut too_much = write(2, 1, 2000);
    too_much.transfer = Transfer::Out(2000);
    assert_eq!(rig.run(0, too_much, &[2; 2000]).residual(), Residual::Underflow(1488));
    assert_eq!(
        rig.drive.data[..4 * BLOCK],
        [[1; BLOCK], [0; BLOCK], [2; BLOCK], [0; BLOCK]].concat()
    );
}

#[test]
fn long_transfers_keep_the_drive_and_the_wire_busy() {
    let mut rig = Rig::usual();
    let data = noise(1, 4096 * BLOCK);
    for command in [write(0, 4096, 0), read(0, 4096)] {
        rig.drive.is_paused = true;
        rig.begin(0, command, &data);
        assert_eq!(rig.drive.held.len(), TASK_WINDOW);
        rig.finish();
    }
    assert!(rig.initiators[0].outcomes.pop_last().unwrap().1.data == data);
}

#[test]
fn a_drive_error_gives_its_sense_and_no_stale_data() {
    for (error, of_read, of_write, of_flush) in [
        (BlockError::Medium, 0x03_1100, 0x03_0c00, 0x04_0c00),
        (BlockError::NoSpace, 0x07_2707, 0x07_2707, 0x07_2707),
        (BlockError::Device, 0x04_4400, 0x04_4400, 0x04_0c00),
        (BlockError::Unavailable, 0x04_3e01, 0x04_3e01, 0x04_3e01),
    ] {
        let mut rig = Rig::usual();
        rig.drive.broken = 2000 * BLOCK as u64..2001 * BLOCK as u64;
        (rig.drive.fails_flushes, rig.drive.error) = (true, error);
        let outcome = rig.run(0, read(0, 4096), &[]);
        let missing = (4096 * BLOCK - outcome.data.len()) as u32;
        assert_eq!((outcome.result(), outcome.residual()), (of_read, Residual::Underflow(missing)));
        assert!(outcome.data.len() <= 2000 * BLOCK && !outcome.data.contains(&STALE));
        assert_eq!(rig.result(0, "2f 00 00000000 00 1000"), of_flush, "the flush comes first");
        assert_eq!(rig.run(0, write(0, 4096, 512), &[1; 4096 * BLOCK]).result(), of_write);
        assert_eq!(rig.result(0, "35"), of_flush);
        rig.finish();
    }
}

#[test]
fn damaged_data_is_not_written() {
    for unsolicited_bytes in [0, BLOCK] {
        let mut rig = Rig::usual();
        rig.initiators[0].failure = Some(DeliveryFailure::Checksum);
        assert_eq!(rig.run(0, write(0, 2, unsolicited_bytes), &[1; 2 * BLOCK]).result(), 0x0b_4705);
        assert_eq!((rig.drive.seen.len(), rig.scsi.counters().scsi_delivery_failures), (0, 1));
    }
}

#[test]
fn a_miscompare_names_its_byte() {
    let mut rig = Rig::usual();
    rig.drive.data[600 * BLOCK + 3] = 1;
    let verified = rig.put(0, "2f 02 00000000 00 0400", &[0; 1024 * BLOCK]);
    assert_eq!(verified.sense(), hex("f0 00 0e 0004b003 0a 00000000 1d00 00 000000"));
    assert_eq!(rig.put(0, "2f 06 00000000 00 0258", &[0; BLOCK]).result(), GOOD);
    assert_eq!(rig.put(0, "2f 06 00000000 00 0259", &[0; BLOCK]).sense()[2..7], hex("0e 00000003"));

    let swap = [[0; 2 * BLOCK], [7; 2 * BLOCK]].concat();
    let refused = rig.put(0, "89 00 0000000000000257 00000002", &swap);
    assert_eq!((refused.result(), &refused.sense()[3..7]), (MISCOMPARE, &hex("00000203")[..]));
    assert!(!rig.drive.data.contains(&7));
    assert_eq!(rig.put(0, "89 00 0000000000000256 00000002", &swap).result(), GOOD);
    assert_eq!(rig.drive.data[598 * BLOCK..600 * BLOCK], swap[2 * BLOCK..]);
}

#[test]
fn write_same_repeats_its_block_and_unmaps_only_zeroes() {
    let mut rig = Rig::write_back();
    let block = noise(2, BLOCK);
    assert_eq!(rig.put(0, "41 08 00000001 00 0300", &block).result(), GOOD);
    assert!(
        rig.drive.data[..770 * BLOCK]
            == [vec![0; BLOCK], block.repeat(768), vec![0; BLOCK]].concat()
    );
    rig.drive.seen.clear();
    rig.put(0, "41 08 00000001 00 0300", &[0; BLOCK]);
    rig.put(0, "93 01 0000000000001000 00000000", &[]);
    let zeroes = |extent, may_deallocate| WriteZeroes { extent, fua: false, may_deallocate };
    assert_eq!(rig.drive.seen, [zeroes(extent(1, 768), true), zeroes(extent(4096, 4096), false)]);
}

#[test]
fn unmap_deallocates_each_whole_descriptor() {
    let mut rig = Rig::usual();
    let (_, list) = unmap_list(&[(1, 2), (BLOCKS, 0), (9, 1), (20, 1)]);
    assert_eq!(rig.put(0, "42 00 00000000 00 0047", &list[..0x47]).result(), GOOD);
    assert_eq!(rig.drive.seen, [Deallocate(extent(1, 2)), Deallocate(extent(9, 1))]);
    assert_eq!(rig.drive.data[9 * BLOCK], DEALLOCATED);
}

//! Pools that cannot be trusted, and drives that fail during a change.

use bareib_drive::{Fault, Opcode, Status};
use crc::{CRC_32_ISO_HDLC, Crc};

use super::{MIB, RECORDS, Site};
use crate::SECOND;

const CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
const DRIVE_BYTES: u64 = 42 * MIB;

fn used() -> Site {
    let mut site = Site::with(&["volume create p/a 1M"]);
    site.write("a", 0, &[7; 512]);
    site
}

fn edit(site: &Site, offset: u64, change: impl Fn(&mut [u8])) {
    let mut block = site.contents(offset, 512);
    change(&mut block);
    site.overwrite(offset, &block);
}

fn set_format(block: &mut [u8], format: u8) {
    block[20] = format;
    let crc = CRC.checksum(&block[20..block[24].into()]);
    block[16..20].copy_from_slice(&crc.to_le_bytes());
}

#[track_caller]
fn assert_left_untouched(site: &mut Site, reason: &str) {
    let before = site.contents(0, DRIVE_BYTES);
    site.cut_power();
    site.world.run_for(30 * SECOND);
    site.refused("volume create p/b 1M", reason);
    site.refused("pool init p", "--force");
    site.assert_logged("trouble: pool p: ");
    assert!(site.nbd("a").is_err());
    assert!(site.contents(0, DRIVE_BYTES) == before);
}

#[test]
fn any_one_copy_that_is_damaged_is_written_again() {
    for offset in [RECORDS[0], RECORDS[1], 1024, DRIVE_BYTES - 512] {
        let mut site = used();
        edit(&site, offset, |block| block[70] ^= 1);
        let damaged = site.contents(offset, 512);
        site.cut_power();
        assert_eq!(site.read("a")[0], 7, "{offset}");
        assert_ne!(site.contents(offset, 512), damaged, "{offset}");
    }
}

#[test]
fn a_pool_without_a_whole_copy_is_left_untouched() {
    let mut site = used();
    RECORDS.into_iter().for_each(|offset| edit(&site, offset, |block| block[70] ^= 1));
    assert_left_untouched(&mut site, "neither copy");
}

#[test]
fn a_newer_format_in_either_copy_is_left_untouched() {
    for offset in RECORDS {
        let mut site = used();
        edit(&site, offset, |block| set_format(block, 2));
        assert_left_untouched(&mut site, "format 2");
    }
}

#[test]
fn a_drive_that_has_been_partitioned_anew_is_left_untouched() {
    let mut site = used();
    edit(&site, 512, |header| {
        header[56] ^= 1;
        header[16..20].fill(0);
        let crc = CRC.checksum(&header[..92]);
        header[16..20].copy_from_slice(&crc.to_le_bytes());
    });
    assert_left_untouched(&mut site, "another program");
}

#[test]
fn a_pool_on_a_raw_export_or_in_a_volume_is_only_data() {
    let mut site = Site::with(&["volume create p/outer 16M"]);
    site.write("outer", 0, &used().contents(0, 10 * MIB));
    site.cut_power();
    assert_eq!(site.list("volume list").len(), 1);

    site.settings = "name=store allow=10.0.0.0/24 export.raw=serial:MODEL0001".into();
    let before = site.contents(0, DRIVE_BYTES);
    site.cut_power();
    assert!(site.list("pool list").is_empty() && site.nbd("outer").is_err());
    assert!(site.contents(0, DRIVE_BYTES) == before);
}

#[test]
fn a_change_that_cannot_be_saved_fails_and_is_undone() {
    let mut site = used();
    site.world[site.store].machine.drive(0).inject(Fault::Fail(Opcode::WRITE, Status::WRITE_FAULT));
    site.refused("volume delete a", "could not be saved");
    assert_eq!(site.read("a")[0], 7);
    site.cut_power();
    assert_eq!(site.read("a")[0], 7);
    site.ok("volume delete a");
}

//! Which drive is which, on a machine with many.

use bareib_drive::Profile;
use bareib_simulation::nbd::{Client, Request};

use super::{Initiator, Site};
use crate::SECOND;

#[test]
fn drives_keep_their_numbers_beside_a_broken_one_and_the_first_24_are_used() {
    let mut drives = vec![Profile::default(); 26];
    (0..).zip(&mut drives).for_each(|(index, drive)| drive.serial = format!("S{index}"));
    drives[0].table_bar = None;
    let exports = "export.a=nvme0,ro export.b=serial:S1 export.c=serial:S23/1 export.d=serial:S24/1 \
        export.e=nvme2";
    let mut site = Site::new(exports, drives, 0);
    site.assert_logged("nvme: only the first 24 of 26 drives are used");
    site.assert_logged("nvme0: the drive cannot be used: it has no usable MSI-X table");
    site.assert_logged("export a: nvme0 is not served: the drive has failed");
    site.assert_logged("export d: serial:S24/1 is not served: there is no such drive");
    site.assert_logged("export b: nvme1, 2097152 blocks of 512 bytes, serial:S1/1, via");
    site.assert_logged("by serial number; use export.e=serial:S2/1");
    for export in ["b", "c"] {
        let mut client = <Client as Initiator>::connect(&mut site, export);
        assert_eq!(client.run(&mut site.world, &Request::write(0, &[7; 512])), Ok(Vec::new()));
    }
    site.world.run_for(SECOND);
    let drives = site.world[site.server].machine.drives();
    let written = drives.iter().enumerate().filter(|(_, drive)| drive.counters().changes > 0);
    assert_eq!(written.map(|(index, _)| index).collect::<Vec<_>>(), [1, 23]);
}

#[test]
fn a_drive_that_takes_two_minutes_to_start_holds_up_no_other() {
    let mut drives = vec![Profile::default(); 2];
    (drives[0].serial, drives[0].start_time) = ("SLOW".into(), 120 * SECOND);
    let mut site = Site::new("export.a=serial:SLOW export.b=serial:MODEL0001", drives, 0);
    for (line, limit) in [("export b: nvme1, ", 4), ("export a: nvme0, ", 125)] {
        site.world.run_until(limit * SECOND, |world| world[site.server].mentions(line) > 0);
    }
}

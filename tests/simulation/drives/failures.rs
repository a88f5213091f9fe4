//! A drive that reports errors or stops answering, beside one that does not.

use std::time::Duration;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_nvme::LONGEST_STALL;
use bareib_tests::nbd::{self, Client, Replies, Request};

use super::load::Load;
use super::scsi::Session;
use super::{Initiator, Site};
use crate::SECOND;

/// The export `bad` is on the first drive, and `good` on the second.
fn site() -> Site {
    let mut drives = vec![Profile::default(); 2];
    drives[1].serial = "OTHER".into();
    Site::new("export.bad=nvme0 export.good=nvme1", drives, 1)
}

fn loads<I: Initiator>(site: &mut Site) -> [Load<I>; 2] {
    [("bad", 1), ("good", 2)].map(|(export, seed)| {
        let mut load = Load::new(512, seed);
        load.connect(site, export);
        load.work(&mut site.world, 100);
        load
    })
}

/// The server's buffers are full of the other export's data, which the ledger would notice.
fn errors_reach_the_client<I: Initiator>() {
    let mut site = site();
    let [mut bad, mut good] = loads::<I>(&mut site);
    let opcodes = [
        Opcode::READ,
        Opcode::WRITE,
        Opcode::FLUSH,
        Opcode::WRITE_ZEROES,
        Opcode::DATASET_MANAGEMENT,
    ];
    for (count, opcode) in (1..).zip(opcodes) {
        let status = if opcode == Opcode::READ { Status::READ_ERROR } else { Status::WRITE_FAULT };
        site.world[site.server].machine.drive(0).inject(Fault::Fail(opcode, status));
        good.work(&mut site.world, 20);
        bad.work(&mut site.world, 150);
        assert_eq!(bad.errors, count, "{opcode:?}");
    }
    bad.verify(&mut site.world);
    good.verify(&mut site.world);
    assert_eq!((good.errors, site.world[site.server].count("nvme_command_errors")), (0, 5));
    site.assert_logged("nvme0: Read failed on namespace 1: status type 2, code 0x81");
}

fn a_silent_drive_fails_its_own_clients_in_time<I: Initiator>() {
    for faults in
        [&[Fault::Stall][..], &[Fault::Remove], &[Fault::Wedge], &[Fault::Fatal, Fault::NeverReady]]
    {
        let mut site = site();
        let [mut bad, mut good] = loads::<I>(&mut site);
        bad.verify(&mut site.world);
        faults.iter().for_each(|&fault| site.world[site.server].machine.drive(0).inject(fault));
        let (start, successes) = (site.world.now(), bad.successes);
        bad.serve(&mut site.world);
        bad.depth = 0;
        while bad.outstanding() > 0 {
            assert!(site.world.now() - start <= LONGEST_STALL, "{faults:?}: no answer");
            let began = site.world.now();
            good.work(&mut site.world, 20);
            assert!(site.world.now() - began < Duration::from_millis(50), "{faults:?}: held up");
            site.world.run_for(SECOND / 2);
            bad.serve(&mut site.world);
        }
        assert_eq!((bad.errors, bad.successes), (8, successes), "{faults:?}");
        site.assert_logged("export bad: nvme0 is not served: the drive has failed");

        site.world[site.server].machine.drive(0).repair();
        if faults == [Fault::Remove] {
            bad.ledger.cut_power();
        }
        site.world.run_for(40 * SECOND);
        bad.verify(&mut site.world);
        good.verify(&mut site.world);
        assert_eq!(good.errors, 0);
    }
}

#[test]
fn d5_a_drives_errors_reach_an_nbd_client() {
    errors_reach_the_client::<Client>();
}

#[test]
fn d5_a_silent_drive_fails_its_own_nbd_clients_in_time() {
    a_silent_drive_fails_its_own_clients_in_time::<Client>();
}

#[test]
fn d5_a_drives_errors_reach_an_iscsi_initiator() {
    errors_reach_the_client::<Session>();
}

#[test]
fn d5_a_silent_drive_fails_its_own_iscsi_initiators_in_time() {
    a_silent_drive_fails_its_own_clients_in_time::<Session>();
}

#[test]
fn d5_clients_that_leave_a_stalled_drive_leave_nothing_behind() {
    let mut site = site();
    let [mut bad, mut good] = loads::<Client>(&mut site);
    site.world[site.server].machine.drive(0).inject(Fault::Stall);
    for _ in 0..3 {
        bad.connect(&mut site, "bad");
        bad.serve(&mut site.world);
        site.world.run_for(SECOND);
        bad.disconnect(&mut site.world);
    }
    good.verify(&mut site.world);
    good.disconnect(&mut site.world);
    assert!(site.world[site.server].count("storage_buffers") > 0, "the drive still has them");
    site.world.run_for(LONGEST_STALL);
    assert_eq!(site.world[site.server].count("storage_buffers"), 0);
}

#[test]
fn d5_a_drive_that_comes_back_as_another_is_neither_read_nor_written() {
    let mut site = site();
    let Site { world, client, server, .. } = &mut site;
    let mut client = Client::connect(world, *client, *server, "bad", Replies::Structured).unwrap();
    world[*server].machine.drive(0).profile.serial = "SPARE".into();
    world[*server].machine.drive(0).cut_power();
    for request in
        [Request::write(0, &[1; 512]), Request::write(0, &[1; 512]), Request::read(0, 512)]
    {
        assert_eq!(client.run(world, &request), Err(nbd::IO_ERROR));
    }
    assert_eq!(world[*server].machine.drive(0).counters().changes, 0);
    site.assert_logged("the drive has come back as another disk");
}

//! A drive that reports errors or stops answering, beside one that does not.

use std::time::Duration;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_nvme::LONGEST_STALL;
use bareib_simulation::iscsi::{self, Login, cdb};
use bareib_simulation::nbd::{self, Client, Replies, Request};

use super::load::Load;
use super::scsi::Session;
use super::{Initiator, Site};
use crate::SECOND;

/// The export `bad` is on the first drive, and `good` on the second.
fn site() -> Site {
    let mut drives = vec![Profile::default(); 2];
    drives[1].serial = "OTHER".into();
    Site::new("export.bad=serial:MODEL0001 export.good=serial:OTHER", drives, 1)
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
    for faults in [&[Fault::Stall][..], &[Fault::Remove], &[Fault::Fatal, Fault::NeverReady]] {
        let mut site = site();
        let [mut bad, mut good] = loads::<I>(&mut site);
        bad.verify(&mut site.world);
        faults.iter().for_each(|&fault| site.world[site.server].machine.drive(0).inject(fault));
        let (start, successes) = (site.world.now(), bad.successes);
        bad.serve(&mut site.world);
        bad.depth = 0;
        while bad.outstanding() > 0 {
            assert!(
                site.world.now() - start <= LONGEST_STALL + 4 * SECOND,
                "{faults:?}: no answer"
            );
            let began = site.world.now();
            good.work(&mut site.world, 20);
            assert!(site.world.now() - began < Duration::from_millis(50), "{faults:?}: held up");
            site.world.run_for(4 * SECOND);
            bad.serve(&mut site.world);
        }
        assert_eq!((bad.errors, bad.successes), (8, successes), "{faults:?}");
        good.depth = 0;
        let verdict = "export bad: serial:MODEL0001 is not served: the drive has failed";
        site.world.run_until(LONGEST_STALL, |world| {
            // They answer the target's pings meanwhile.
            [&mut bad, &mut good].into_iter().for_each(|load| load.serve(world));
            world[site.server].mentions(verdict) > 0
        });

        site.world[site.server].machine.drive(0).repair();
        if faults == [Fault::Remove] {
            bad.ledger.cut_power();
        }
        for _ in 0..4 {
            [&mut bad, &mut good].into_iter().for_each(|load| load.serve(&mut site.world));
            site.world.run_for(10 * SECOND);
        }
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

#[test]
fn clients_outwait_a_drive_that_takes_a_minute_to_recover() {
    const BECOMING_READY: [u8; 3] = [2, 4, 1];
    let mut site = site();
    let Site { world, client: host, server, .. } = &mut site;
    let mut client = Client::connect(world, *host, *server, "bad", Replies::Simple).unwrap();
    let dialled = iscsi::Initiator::dial(world, *host, world[*server].address);
    let mut initiator = dialled.log_in(world, Login::to("bad")).unwrap();
    world[*server].machine.drive(0).profile.start_time = 60 * SECOND;
    world[*server].machine.drive(0).inject(Fault::Fatal);
    client.submit(&Request::write(512, &[2; 512]));
    client.pump(world).unwrap();
    let mut refusals = 0;
    loop {
        let began = world.now();
        let outcome = initiator.run(world, &cdb(0x8a, 0, 1), &[1; 512], 0);
        assert!(world.now() - began < 15 * SECOND, "Linux would begin to doubt the target");
        if outcome.status == 0 {
            break;
        }
        assert_eq!(outcome.sense, Some(BECOMING_READY));
        refusals += 1;
    }
    assert!((4..=6).contains(&refusals), "{refusals}");
    let replies = client.disconnect(world);
    assert!(matches!(&replies[..], [reply] if reply.result.is_ok()));
    assert_eq!(world[*server].machine.drive(0).contents(1, 0, 1024), [[1; 512], [2; 512]].concat());
}

#[test]
fn with_write_back_a_fatal_status_fails_the_flushes_of_every_client_that_wrote() {
    let mut site =
        Site::new("export.d=serial:MODEL0001 cache=writeback", vec![Profile::default()], 1);
    let Site { world, client: host, server, .. } = &mut site;
    let mut client = Client::connect(world, *host, *server, "d", Replies::Simple).unwrap();
    let dialled = iscsi::Initiator::dial(world, *host, world[*server].address);
    let mut initiator = dialled.log_in(world, Login::to("d")).unwrap();
    client.run(world, &Request::write(512, &[2; 512])).unwrap();
    initiator.write(world, 0, &[1; 512]).good();
    world[*server].machine.drive(0).inject(Fault::Fatal);
    for _ in 0..2 {
        assert_eq!(initiator.run(world, &[0x35], &[], 0).sense, Some([4, 0x0c, 0]));
        assert_eq!(client.run(world, &Request::flush()), Err(nbd::IO_ERROR));
    }
    site.assert_logged("export d: the drive may have lost its cache: 2 hosts had unflushed writes");
}

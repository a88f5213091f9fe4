//! Reservations, keep-alives and asynchronous events.

use bareib_simulation::iscsi::{self, Login};
use bareib_simulation::nbd::{self, Replies, Request};
use bareib_simulation::nvme::{Command, Terms, Transport, number};

use super::{BOTH, Site, TCP};
use crate::{MOMENT, SECOND};

const REGISTER: u8 = 0x0d;
const ACQUIRE: u8 = 0x11;
const RELEASE: u8 = 0x15;
const EVENT_REQUEST: u8 = 0x0c;
const CONFLICT: u16 = 0x83;

#[test]
fn a_reservation_binds_every_transport_and_its_loser_is_told() {
    let mut site = Site::new("");
    let (mut first, mut second) = (site.open(Transport::Rdma), site.open_other(TCP));
    let (world, address) = (&mut site.world, first.terms.target.ip());
    let mut nbd =
        nbd::Client::connect(world, site.hosts[1], site.store, "data", Replies::Simple).unwrap();
    let mut scsi = iscsi::Initiator::dial(world, site.hosts[1], address)
        .log_in(world, Login::to("data"))
        .unwrap();
    let write = || Command::write(0, &[1; 512]);

    first.run(world, Command::reservation(REGISTER, 0, 0, &[0, 1])).good();
    first.run(world, Command::reservation(ACQUIRE, 0, 1, &[1, 0])).good();
    first.run(world, write()).good();
    assert_eq!(second.run(world, write()).status, CONFLICT);
    assert_eq!(scsi.write(world, 0, &[1; 512]).status, 0x18);
    assert!(nbd.run(world, &Request::write(0, &[1; 512])).is_err());
    second.run(world, Command::read(0, 512)).good();

    let event = first.admin.submit(Command::new(EVENT_REQUEST));
    second.run(world, Command::reservation(REGISTER, 0, 0, &[0, 2])).good();
    second.run(world, Command::reservation(ACQUIRE, 2, 2, &[2, 1])).good();
    assert_eq!(first.run(world, Command::read(0, 512)).status, CONFLICT);
    first.admin.wait(world, |it| !it.completions.is_empty()).unwrap();
    assert_eq!(first.admin.take(event).unwrap().result, 0x80_0006);
    assert_eq!(first.admin.run(world, Command::log(0x80, 0, 64)).good()[8], 1);
    let report = first
        .run(world, Command::io(0x0e).with_dword(10, 63).with_dword(11, 1).fetching(256))
        .good();
    assert_eq!((report[4], report[5], report[66], number(&report[72..80])), (2, 1, 1, 2));

    second.run(world, Command::reservation(RELEASE, 0, 2, &[2])).good();
    first.run(world, write()).good();
    nbd.run(world, &Request::write(0, &[1; 512])).unwrap();
}

#[test]
fn a_reservation_that_could_not_be_kept_over_a_restart_is_not_promised() {
    let mut site = Site::new("");
    let persistent = Command::reservation(REGISTER, 0, 0, &[0, 1]).with(43, &[0xc0]);
    assert_eq!(site.open(TCP).run(&mut site.world, persistent).status, 0x02);
}

#[test]
fn write_protection_over_scsi_is_an_event_and_binds_nvme() {
    let mut site = Site::new("");
    let mut host = site.open(TCP);
    let (world, address) = (&mut site.world, host.terms.target.ip());
    host.admin.run(world, Command::set_feature(0x0b, 1 << 8)).good();
    let mut scsi = iscsi::Initiator::dial(world, site.hosts[1], address)
        .log_in(world, Login::to("data"))
        .unwrap();
    for is_protected in [true, false] {
        let event = host.admin.submit(Command::new(EVENT_REQUEST));
        let mut page = scsi.run(world, &[0x1a, 8, 0x0a, 0, 16, 0], &[], 16).good();
        (page[0], page[2], page[8]) = (0, 0, u8::from(is_protected) << 3);
        scsi.run(world, &[0x15, 0x10, 0, 0, 16, 0], &page, 0).good();
        host.admin.wait(world, |it| !it.completions.is_empty()).unwrap();
        assert_eq!(host.admin.take(event).unwrap().result, 0x04_0002);
        assert_eq!(host.admin.run(world, Command::log(4, 0, 4096)).good()[0], 1);
        assert_eq!(
            host.admin.run(world, Command::identify(0, 1)).good()[99],
            u8::from(is_protected)
        );
        let status = host.run(world, Command::write(0, &[1; 512])).status;
        assert_eq!(status, if is_protected { 0x20 } else { 0 });
    }
}

#[test]
fn any_command_keeps_a_controller_alive_and_silence_ends_it_on_time() {
    for transport in BOTH {
        let mut site = Site::new("");
        let terms = Terms { keep_alive: 5 * SECOND, ..site.terms(transport, "data") };
        let mut host = site.connect(0, terms).unwrap();
        for turn in 0..6 {
            site.world.run_for(4 * SECOND);
            match turn % 3 {
                0 => host.admin.run(&mut site.world, Command::new(0x18)).good(),
                _ => host.run(&mut site.world, Command::read(0, 512)).good(),
            };
        }
        site.world.run_for(5 * SECOND - 10 * MOMENT);
        assert_eq!(site.count("nvmf_keep_alive_timeouts"), 0);
        site.world.run_for(20 * MOMENT);
        site.assert_logged("dropped: no keep-alive for 5000 ms");
        site.assert_holds(0);
        assert!(host.pump(&mut site.world).is_err());
    }
}

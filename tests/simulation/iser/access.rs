//! Who gets what.

use std::hash::{BuildHasher, RandomState};

use bareib_simulation::iscsi::{self, Error, Login, Pdu};
use bareib_simulation::iser::login;
use bareib_sockets::StreamError;

use super::{Site, noise};

#[test]
fn a_peer_outside_allow_gets_no_connection_or_no_such_target() {
    let mut site = Site::new("export.data.allow=10.0.0.2");
    assert_eq!(site.log_in(1, login("data")).err(), Some(Error::Stream(StreamError::Reset)));
    site.assert_logged("iser: 10.0.0.3: refused: no export allows it");
    site.assert_holds(0);

    let mut site = Site::new("export.own=ram:1M export.own.allow=10.0.0.3");
    assert_eq!(site.log_in(0, login("own")).err(), Some(Error::Refused(0x0203)));
    site.assert_logged("export own: login refused: the client's address is not allowed");
    assert_eq!(site.count("scsi_commands"), 0);
    let mut client = site.log_in(1, login("own")).unwrap();
    client.write(&mut site.world, 0, &[1; 512]).good();
    site.assert_holds(1);
}

#[test]
fn via_decides_what_each_transport_finds_and_reaches() {
    let mut site = Site::new("export.data.via=iser export.tcp=ram:1M export.tcp.via=iscsi");
    let (discovery, all) = (Login { export: None, ..Login::to("") }, "SendTargets=All");
    let entry = |name| {
        format!("TargetName=iqn.2026-12.local.bareib:store.{name} TargetAddress=10.0.0.1:3260,1")
    };
    let mut seeker = site.log_in(0, discovery).unwrap();
    let start = site.world.now();
    assert_eq!(seeker.ask(&mut site.world, Pdu::text(0x80, all)).keys(), entry("data"));
    assert_eq!((site.world.now() - start).as_millis(), 100, "iscsiadm needs this pause");
    seeker.log_out(&mut site.world);
    assert_eq!(site.log_in(0, login("tcp")).err(), Some(Error::Refused(0x0203)));

    let (address, world) = (site.world[site.store].address, &mut site.world);
    let mut over_tcp =
        |login| iscsi::Initiator::dial(world, site.hosts[0], address).log_in(world, login);
    assert_eq!(over_tcp(Login::to("data")).err(), Some(Error::Refused(0x0203)));
    let listed = over_tcp(discovery).unwrap().ask(world, Pdu::text(0x80, all)).keys();
    assert_eq!(listed, format!("{} {}", entry("data"), entry("tcp")));

    let mut site = Site::new("export.data.via=nbd,iscsi");
    assert_eq!(site.log_in(0, login("data")).err(), Some(Error::Stream(StreamError::Reset)));
}

#[test]
fn only_the_right_secret_opens_an_export() {
    let mut site = Site::new("chap=user:hunter2-hunter2");
    site.world[site.store].set_entropy(|| Some(RandomState::new().hash_one(0)));
    let with = |chap| Login { chap, ..login("data") };
    for chap in [None, Some(("user", "swordfish-swordfish"))] {
        assert_eq!(site.log_in(0, with(chap)).err(), Some(Error::Refused(0x0201)));
    }
    let mut rude = site.dial(0);
    rude.send(Pdu::command(0x81, &[0], 0), None);
    assert!(rude.receive(&mut site.world).is_err());
    assert_eq!(site.count("scsi_commands"), 0);
    let mut client = site.log_in(1, with(Some(("user", "hunter2-hunter2")))).unwrap();
    client.read(&mut site.world, 0, 512).good();
}

#[test]
fn a_read_only_export_takes_no_write() {
    let mut site = Site::new("export.frozen=nvme0,ro");
    let (mut client, world) = (site.log_in(0, login("frozen")).unwrap(), &mut site.world);
    assert_eq!(client.write(world, 0, &noise(1, 4096)).sense, Some([7, 0x27, 0]));
    assert!(client.read(world, 0, 4096).good() == [0; 4096]);
}

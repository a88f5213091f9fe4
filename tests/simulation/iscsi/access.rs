//! Who gets what.

use std::hash::{BuildHasher, RandomState};

use bareib_simulation::iscsi::{Error, Login, Pdu, cdb};
use bareib_simulation::{HostId, World};
use bareib_sockets::StreamError;

use super::{Client, STORE, gauges, log_in, noise};
use crate::SECOND;

const SECRETS: &str = "chap=user:hunter2-hunter2 chap-mutual=target:swordfish-swordfish";

fn discover(world: &mut World, hosts: [HostId; 2]) -> String {
    let mut client = log_in(world, hosts, Login { export: None, ..Login::to("") }).unwrap();
    let targets = client.ask(world, Pdu::text(0x80, "SendTargets=All")).keys();
    client.log_out(world);
    targets.replace("TargetName=iqn.2026-12.local.bareib:", "").replace("TargetAddress=", "")
}

#[test]
fn each_peer_gets_only_its_own_exports_and_its_own_portal() {
    let settings = "name=store export.data=ram:1M export.Own_1=ram:1M allow=10.0.0.2,10.0.0.3 \
        export.own_1.allow=10.0.0.3 iscsi-portal=127.0.0.1:13260,10.0.0.2";
    let (mut world, [store, first, second, outsider]) = World::of([settings, "", "", ""]);
    assert_eq!(discover(&mut world, [store, first]), "store.data 127.0.0.1:13260,1");
    let both = "store.data 10.0.0.1:3260,1 store.own-1 10.0.0.1:3260,1";
    assert_eq!(discover(&mut world, [store, second]), both);

    let mut attempt = |host, export| log_in(&mut world, [store, host], Login::to(export)).err();
    assert_eq!(attempt(second, "Own_1"), None);
    assert_eq!(attempt(first, "own-1"), Some(Error::Refused(0x0203)));
    assert_eq!(attempt(outsider, "data"), Some(Error::Stream(StreamError::Refused)));
    assert!(world[store].transcript().contains("iscsi: 10.0.0.4: refused at port 3260"));
    assert_eq!(world[store].count("storage_clients"), 1);
}

#[test]
fn only_the_right_secret_opens_an_export_and_no_secret_is_shown() {
    let (mut world, hosts @ [store, host]) = World::of([&format!("{STORE} {SECRETS}"), ""]);
    let with = |chap| Login { chap, ..Login::to("data") };
    let right = with(Some(("user", "hunter2-hunter2")));
    assert_eq!(log_in(&mut world, hosts, right).err(), Some(Error::Refused(0x0300)));

    world[store].set_entropy(|| Some(RandomState::new().hash_one(0)));
    for chap in [None, Some(("user", "swordfish-swordfish")), Some(("hunter2-hunter2", "user"))] {
        assert_eq!(log_in(&mut world, hosts, with(chap)).err(), Some(Error::Refused(0x0201)));
    }
    let address = world[store].address;
    let read = Pdu::command(0xc0, &cdb(0x88, 0, 1), 512);
    let mut skipping = Client::dial(&mut world, host, address);
    skipping.send(Pdu::login(0x87, &right.names()));
    assert_eq!(skipping.ask(&mut world, read.clone()).login_status(), 0x0201);
    assert_eq!(skipping.receive(&mut world), Err(StreamError::Finished));
    let mut rude = Client::dial(&mut world, host, address);
    rude.send(read);
    assert_eq!(rude.receive(&mut world), Err(StreamError::Reset));
    let counts = ["iscsi_authentication_failures", "iscsi_logins_refused", "scsi_commands"];
    assert_eq!(counts.map(|name| world[store].count(name)), [4, 2, 0]);

    assert_eq!(discover(&mut world, hosts), "store.data 10.0.0.1:3260,1");
    log_in(&mut world, hosts, right).unwrap().read(&mut world, 0, 512).good();
    world.command(store, "status");
    let shown = world[store].transcript();
    assert!(shown.contains("export data: login refused: wrong CHAP name or secret"), "{shown}");
    assert!(!shown.contains("hunter2") && !shown.contains("swordfish"), "{shown}");
}

#[test]
fn a_read_only_export_takes_no_write() {
    let (mut world, hosts) = World::of(["name=store export.data=ram:1M,ro allow=10.0.0.2", ""]);
    let mut client = log_in(&mut world, hosts, Login::to("data")).unwrap();
    for bytes in [512, 1 << 20] {
        assert_eq!(client.write(&mut world, 0, &noise(1, bytes)).sense, Some([7, 0x27, 0]));
    }
    assert!(client.read(&mut world, 0, 1 << 20).good() == [0; 1 << 20]);
}

#[test]
fn a_wrong_digest_ends_its_own_session_and_writes_nothing() {
    let (mut world, hosts @ [store, _]) = World::of([STORE, ""]);
    let login = Login { keys: "HeaderDigest=CRC32C DataDigest=CRC32C", ..Login::to("data") };
    let mut witness = log_in(&mut world, hosts, Login { isid: 1, ..login }).unwrap();
    let data = noise(1, 1 << 20);
    witness.write(&mut world, 0, &data).good();
    for at in [39, 100] {
        let mut client = log_in(&mut world, hosts, login).unwrap();
        client.submit(&cdb(0x8a, 0, 8), &[0; 4096], 0);
        client.unsent[at] ^= 1;
        assert!(client.wait(&mut world, |client| client.in_flight() == 0).is_err());
        client.abort(&mut world);
    }
    assert!(witness.read(&mut world, 0, 1 << 20).good() == data);
    world.run_for(SECOND);
    assert_eq!(
        (world[store].count("iscsi_digest_errors"), gauges(&world, store)),
        (2, [1, 0, 0, 1])
    );
}

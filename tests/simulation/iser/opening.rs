//! What RFC 7145 allows at the start of a session, and Linux does not do.

use bareib_rdma::Access;
use bareib_simulation::iscsi::{Login, Pdu, cdb};
use bareib_simulation::iser::{Initiator, login};
use bareib_sockets::StreamError;

use super::{Site, noise};
use crate::SECOND;

/// A session that has logged in with further keys, and has sent nothing since.
fn logged_in(site: &mut Site, more: &str) -> Initiator {
    let (mut client, Login { keys, .. }) = (site.dial(0), login("data"));
    let keys = format!("{} {keys} {more}", login("data").names());
    assert_eq!(client.ask(&mut site.world, Pdu::login(0x87, &keys)).kind(), [0x23, 0x87, 0]);
    client
}

fn header(start: [u8; 4]) -> Vec<u8> {
    [&start[..], &[0; 24]].concat()
}

/// Sends a message, and returns the target's next.
fn exchange(site: &mut Site, client: &mut Initiator, message: Vec<u8>) -> Option<Vec<u8>> {
    let mut received = Vec::new();
    client.wire.unsent.push_back(message);
    site.world.run_until(SECOND, |world| {
        client.wire.pump(world, &mut received).is_err() || !received.is_empty()
    });
    received.into_iter().next()
}

#[test]
fn a_hello_is_answered_unless_the_login_has_ruled_it_out() {
    let mut site = Site::new("");
    for (keys, hello, reply) in [
        ("iSERHelloRequired=Yes", [0x20, 0xaa, 0, 1], [0x30, 0xaa, 0, 1]),
        ("", [0x2f, 0xc1, 1, 0], [0x30, 0xaa, 0, 128]),
    ] {
        let (mut client, data) = (logged_in(&mut site, keys), noise(1, 1 << 20));
        assert_eq!(exchange(&mut site, &mut client, header(hello)), Some(header(reply)));
        client.run(&mut site.world, &[0], &[], 0);
        client.write(&mut site.world, 0, &data).good();
        assert!(client.read(&mut site.world, 0, data.len()).good() == data);
        client.log_out(&mut site.world);
    }
    let hello = header([0x20, 0xaa, 0, 1]);
    let ping = bareib_simulation::iser::message(&Pdu::ping(&[]), None);
    for (keys, message) in
        [("iSERHelloRequired=No", &hello[..]), ("iSERHelloRequired=Yes", &ping), ("", &hello[..27])]
    {
        site.assert_holds(0);
        let mut client = logged_in(&mut site, keys);
        assert_eq!(exchange(&mut site, &mut client, message.into()), None);
        client.wire.close(&mut site.world);
    }
    assert_eq!(site.count("iscsi_protocol_errors"), 3);
}

#[test]
fn a_hello_of_another_version_is_rejected() {
    let mut site = Site::new("");
    let mut client = logged_in(&mut site, "iSERHelloRequired=Yes");
    let reply = exchange(&mut site, &mut client, header([0x20, 0x91, 0, 1]));
    assert_eq!(reply, Some(header([0x31, 0xaa, 0, 1])));
    assert_eq!(client.receive(&mut site.world), Err(StreamError::Finished));
    site.assert_logged("no version of iSER");
}

#[test]
fn not_even_a_ping_goes_before_a_hello_that_is_required() {
    let mut site = Site::new("");
    let mut client = logged_in(&mut site, "iSERHelloRequired=Yes");
    site.world.run_for(40 * SECOND);
    let reply = exchange(&mut site, &mut client, header([0x20, 0xaa, 0, 1]));
    assert_eq!(reply, Some(header([0x30, 0xaa, 0, 1])));
}

#[test]
fn reads_keep_to_the_depth_of_the_hello() {
    let mut site = Site::new("");
    // The drive is given a piece as soon as it has come, so fewer reads take more passes.
    let passes = [1, 4].map(|depth| {
        let mut client = logged_in(&mut site, "");
        exchange(&mut site, &mut client, header([0x20, 0xaa, 0, depth])).unwrap();
        client.run(&mut site.world, &[0], &[], 0);
        (0..64).for_each(|lba| _ = client.submit(&cdb(0x8a, lba, 1), &[1; 512], 0));
        let start = site.world[site.store].passes;
        assert!(client.finish(&mut site.world).iter().all(|outcome| outcome.status == 0));
        client.log_out(&mut site.world);
        site.world[site.store].passes - start
    });
    assert!(passes[0] >= 64 && passes[1] < passes[0], "{passes:?}");

    let mut client = logged_in(&mut site, "");
    exchange(&mut site, &mut client, header([0x20, 0xaa, 0, 0])).unwrap();
    client.run(&mut site.world, &[0], &[], 0);
    client.read(&mut site.world, 0, 512).good();
    let memory = client.expose(&mut site.world, &[1; 512], Access::all());
    client.send(Pdu::command(0xa1, &cdb(0x8a, 0, 1), 512), Some(memory));
    assert_eq!(client.receive(&mut site.world), Err(StreamError::Finished));
    client.wire.close(&mut site.world);
    site.assert_logged("its Hello allows no RDMA read");
    site.assert_holds(0);
}

#[test]
fn the_target_offers_its_segment_length_if_the_initiator_does_not() {
    let mut site = Site::new("");
    let keys = format!("{} RDMAExtensions=Yes ImmediateData=No", login("data").names());
    for (answer, flags, status) in [("512", 0x87, 0), ("NotUnderstood", 0, 0x0200)] {
        let mut client = site.dial(0);
        let offer = client.ask(&mut site.world, Pdu::login(0x87, &keys));
        assert_eq!(
            (offer.kind()[1], &*offer.value("TargetRecvDataSegmentLength").unwrap()),
            (4, "512")
        );
        let answer = Pdu::login(0x87, &format!("TargetRecvDataSegmentLength={answer}"));
        let reply = client.ask(&mut site.world, answer);
        assert_eq!((reply.kind()[1], reply.login_status(), reply.data.len()), (flags, status, 0));
    }
}

#[test]
fn what_belongs_to_tcp_is_ignored_or_rejected() {
    let mut site = Site::new("");
    let (mut client, world) = (logged_in(&mut site, "MaxRecvDataSegmentLength=1"), &mut site.world);
    assert_eq!(client.ask(world, Pdu::text(0x80, "MaxRecvDataSegmentLength=1")).keys(), "");
    assert_eq!(client.ask(world, Pdu::new(0x50, 0x80)).kind(), [0x3f, 0x80, 4]);
}

#[test]
fn iser_s_keys_are_irrelevant_to_a_discovery() {
    let mut site = Site::new("");
    let names = Login { export: None, ..login("data") }.names();
    let keys = format!("{names} RDMAExtensions=Yes TargetRecvDataSegmentLength=512");
    let reply = site.dial(0).ask(&mut site.world, Pdu::login(0x87, &keys));
    for key in ["RDMAExtensions", "TargetRecvDataSegmentLength"] {
        assert_eq!(reply.value(key).unwrap(), "Irrelevant");
    }
}

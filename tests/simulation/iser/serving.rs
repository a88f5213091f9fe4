//! Initiators that keep the rules.

use bareib_rdma::Access;
use bareib_simulation::iscsi::{self, Login, Outcome, Pdu, cdb};
use bareib_simulation::iser::login;

use super::{Site, noise};
use crate::SECOND;

#[test]
fn data_of_every_size_and_depth_reads_back_over_iser_and_over_tcp() {
    let mut site = Site::new("");
    let (mut client, world) = (site.open(0), &mut site.world);
    let address = world[site.store].address;
    let other = iscsi::Initiator::dial(world, site.hosts[1], address);
    let mut other = other.log_in(world, Login { isid: 1, ..Login::to("data") }).unwrap();
    for (bytes, depth) in [(512, 1), (512, 127), (8704, 64), ((128 << 10) + 512, 8), (1 << 20, 1)] {
        let (data, blocks) = (noise(depth as u64, bytes * depth), bytes / 512);
        for (index, piece) in data.chunks(bytes).enumerate() {
            client.submit(&cdb(0x8a, (index * blocks) as u64, blocks), piece, 0);
        }
        client.finish(world).into_iter().for_each(|outcome| _ = outcome.good());
        for index in 0..depth {
            client.submit(&cdb(0x88, (index * blocks) as u64, blocks), &[], bytes);
        }
        let read: Vec<_> = client.finish(world).into_iter().flat_map(Outcome::good).collect();
        assert!(read == data, "{bytes} bytes at depth {depth}");
        assert!(other.read(world, 0, data.len()).good() == data);
    }
    other.log_out(world);
    client.log_out(world);
    site.assert_holds(0);
    assert_eq!(["iser_logins", "iscsi_sessions_lost"].map(|name| site.count(name)), [1, 0]);
}

#[test]
fn short_data_long_data_and_errors_have_their_residuals() {
    let mut site = Site::new("");
    let (mut client, world) = (site.open(0), &mut site.world);
    let capacity = client.run(world, &[0x25], &[], 100);
    assert_eq!((capacity.residual, capacity.data), (-92, vec![0, 0, 0x3f, 0xff, 0, 0, 2, 0]));
    let cut = client.run(world, &cdb(0x88, 0, 4), &[], 512);
    assert_eq!((cut.status, cut.residual, cut.data.len()), (0, 1536, 512));
    assert_eq!(client.run(world, &cdb(0x8a, 0, 1), &[1; 2048], 0).residual, -1536);
    let beyond = client.read(world, 1 << 40, 4096);
    assert_eq!((beyond.sense, beyond.residual), (Some([5, 0x21, 0]), -4096));
}

#[test]
fn a_login_agrees_to_no_unsolicited_data_and_no_digest() {
    let mut site = Site::new("");
    let cases = [
        (
            "RDMAExtensions=Yes ImmediateData=Yes InitialR2T=No HeaderDigest=CRC32C,None \
             TargetRecvDataSegmentLength=512 MaxOutstandingUnexpectedPDUs=2",
            "RDMAExtensions=Yes ImmediateData=No InitialR2T=Yes HeaderDigest=None \
             TargetRecvDataSegmentLength=512 MaxOutstandingUnexpectedPDUs=8",
        ),
        (
            "RDMAExtensions=Yes TargetRecvDataSegmentLength=8192 iSERHelloRequired=No \
             InitiatorRecvDataSegmentLength=1024 MaxAHSLength=0 DataDigest=CRC32C",
            "RDMAExtensions=Yes TargetRecvDataSegmentLength=512 \
             InitiatorRecvDataSegmentLength=1024 DataDigest=Reject ImmediateData=No",
        ),
    ];
    for (offer, answer) in cases {
        let (mut client, keys) = (site.dial(0), format!("{} {offer}", login("data").names()));
        let reply = client.ask(&mut site.world, Pdu::login(0x87, &keys));
        assert_eq!(reply.keys(), format!("TargetPortalGroupTag=1 {answer}"));
        client.log_out(&mut site.world);
    }
    for (keys, status) in [
        ("", 0x0207),
        ("RDMAExtensions=No", 0x0207),
        ("RDMAExtensions=Yes TargetRecvDataSegmentLength=1", 0x0200),
    ] {
        let outcome = site.log_in(0, Login { keys, ..login("data") });
        assert_eq!(outcome.err(), Some(iscsi::Error::Refused(status)));
        site.assert_holds(0);
    }
}

#[test]
fn d1_a_lone_block_is_answered_at_once_and_its_buffer_comes_back() {
    let mut site = Site::new("export.ram=ram:1M");
    let mut client = site.log_in(0, login("ram")).unwrap();
    let memory = client.expose(&mut site.world, &[7; 512], Access::all());
    for (flags, opcode) in [(0xa1, 0x8a), (0xc1, 0x88)] {
        let passes = site.world[site.store].passes;
        site.world.run_for(SECOND);
        assert!(site.world[site.store].passes < passes + 20, "an idle session keeps it awake");
        let (start, limit) = (site.world.now(), 10 * site.world.pass_time);
        client.send(Pdu::command(flags, &cdb(opcode, 7, 1), 512), Some(memory));
        Outcome::of(&client.receive(&mut site.world).unwrap(), Vec::new()).good();
        assert!(site.world.now() - start <= limit, "{:?}", site.world.now() - start);
        site.world.run_for(limit);
        assert_eq!(site.count("storage_buffers"), 0);
    }
}

#[test]
fn d2_pings_are_answered_under_load_and_keep_an_idle_session() {
    let mut site = Site::new("");
    let (mut client, world) = (site.open(0), &mut site.world);
    for _ in 0..15 {
        client.submit(&cdb(0x88, 0, 256), &[], 128 << 10);
    }
    client.wait(world, |client, _| client.is_running()).unwrap();
    let pings = [0, 512, 300, 5].map(|bytes| noise(1, bytes));
    pings.iter().for_each(|data| _ = client.send(Pdu::ping(data), None));
    pings.iter().for_each(|data| assert_eq!(client.receive(world).unwrap().data, *data));
    assert_eq!(client.finish(world).len(), 15);
    let end = world.now() + 200 * SECOND;
    client.wait(world, |_, world| world.now() >= end).unwrap();
    client.read(world, 0, 512).good();
}

#[test]
fn every_place_of_the_small_appliance_can_be_taken_over_iser() {
    let mut site = Site::with("", (19, 64 << 10));
    let login = |isid| Login { isid, ..login("data") };
    let mut clients: Vec<_> = (0..18).map(|isid| site.open(isid)).collect();
    assert_eq!(site.log_in(0, login(18)).err(), Some(iscsi::Error::Refused(0x0302)));
    clients.extend((18..24).map(|isid| site.log_in(1, login(isid)).unwrap()));
    assert_eq!(site.log_in(1, login(24)).err(), Some(iscsi::Error::Refused(0x0302)));
    for (place, client) in clients.iter_mut().enumerate() {
        client.submit(&cdb(0x8a, 64 * place as u64, 64), &noise(place as u64, 32 << 10), 0);
    }
    site.world.run_until(SECOND, |world| {
        clients.iter_mut().for_each(|client| client.pump(world).unwrap());
        clients.iter().all(|client| client.in_flight() == 0)
    });
    for place in 0..24 {
        assert!(
            clients[0].read(&mut site.world, 64 * place, 32 << 10).good() == noise(place, 32 << 10)
        );
    }
    // Callers that never log in make room for each other.
    for _ in 0..10 {
        let mut idler = site.dial(1);
        idler.wait(&mut site.world, |idler, _| idler.wire.is_established()).unwrap();
        site.world.run_for(SECOND / 10);
    }
    assert_eq!(site.count("iscsi_evictions"), 6);
    site.assert_holds(24);
}

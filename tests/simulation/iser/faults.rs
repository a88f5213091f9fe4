//! Initiators that break the rules, abort, stall or vanish. No buffer may leak.

use bareib_connectx::Fault;
use bareib_fabric::Verdict;
use bareib_rdma::{Access, RemoteKey, RemoteMemory};
use bareib_simulation::iscsi::{Login, Outcome, Pdu, cdb};
use bareib_simulation::iser::{Initiator, login, message};
use bareib_sockets::StreamError;

use super::{Site, noise};
use crate::SECOND;

fn write(blocks: usize) -> Pdu {
    Pdu::command(0xa1, &cdb(0x8a, 0, blocks), blocks * 512)
}

fn read(blocks: usize) -> Pdu {
    Pdu::command(0xc1, &cdb(0x88, 0, blocks), blocks * 512)
}

/// A session of the second host, and what it has written to the start of the disk.
fn witness(site: &mut Site) -> (Initiator, Vec<u8>) {
    let (mut witness, data) =
        (site.log_in(1, Login { isid: 99, ..login("data") }).unwrap(), noise(9, 8192));
    witness.write(&mut site.world, 0, &data).good();
    (witness, data)
}

#[test]
fn a_wrong_key_or_length_ends_its_own_session_and_writes_nothing() {
    let mut site = Site::new("");
    let (mut witness, data) = witness(&mut site);
    for case in 0..8 {
        let mut client = site.open(0);
        let (command, needed) =
            [(write(8), Access::READ), (read(8), Access::WRITE)][case % 2].clone();
        let access = if case / 2 == 0 { Access::all() - needed } else { needed };
        let right = client.expose(&mut site.world, &[1; 4096], access);
        let wrong_key = RemoteMemory { key: RemoteKey(right.key.0 ^ 1), ..right };
        let memory = [right, wrong_key, right.offset(1), right.offset(usize::MAX)][case / 2];
        client.send(command, Some(memory));
        assert_eq!(client.receive(&mut site.world), Err(StreamError::Finished), "case {case}");
        client.wire.close(&mut site.world);
        site.assert_holds(1);
    }
    assert_eq!(site.count("iser_failures"), 8);
    site.assert_logged("export data: dropped: the peer refused access to its memory");
    assert!(witness.read(&mut site.world, 0, data.len()).good() == data);
}

#[test]
fn a_malformed_message_ends_its_own_session() {
    let mut site = Site::new("");
    let (mut witness, data) = witness(&mut site);
    let ping = message(&Pdu::ping(&[0; 8]), None);
    let cases = [
        (Vec::new(), "a message shorter than its headers"),
        (ping[..75].to_vec(), "a message shorter than its headers"),
        ([&[0x20], &ping[1..28]].concat(), "an iSER message that carries no PDU"),
        (ping[..80].to_vec(), "a message whose length is not that of its PDU"),
        (message(&write(1), None), "a command without the key to its data"),
        (message(&Pdu::ping(&[0; 513]), None), "dropped: message too long"),
    ];
    for (bytes, cause) in cases {
        let mut client = site.open(0);
        client.wire.unsent.push_back(bytes);
        assert_eq!(client.receive(&mut site.world), Err(StreamError::Finished), "{cause}");
        client.wire.close(&mut site.world);
        site.assert_holds(1);
        site.assert_logged(cause);
    }
    assert!(witness.read(&mut site.world, 0, data.len()).good() == data);
}

#[test]
fn data_that_comes_unasked_fails_its_command() {
    let mut site = Site::new("");
    let (mut client, world) = (site.open(0), &mut site.world);
    client.send(write(1).with_data(&[1; 512]), Some(RemoteMemory::default()));
    let outcome = Outcome::of(&client.receive(world).unwrap(), Vec::new());
    assert_eq!(outcome.sense, Some([0x0b, 0x0c, 0x0c]));
    assert!(client.read(world, 0, 512).good() == [0; 512]);
}

#[test]
fn an_abort_at_any_moment_is_answered_after_its_task_has_ended() {
    let mut site = Site::new("");
    let mut client = site.open(0);
    let memory = client.expose(&mut site.world, &noise(1, 640 << 10), Access::all());
    for round in 0..48 {
        let task = client.send(if round % 2 == 0 { write(1280) } else { read(1280) }, Some(memory));
        let end = site.world.now() + site.world.pass_time * (round / 4);
        client.wait(&mut site.world, |_, world| world.now() >= end).unwrap();
        let tag = client.send(Pdu::management([1, 2][round as usize / 2 % 2], task), None);
        let mut answer = client.receive(&mut site.world).unwrap();
        if answer.word(16) == task {
            answer = client.receive(&mut site.world).unwrap();
        }
        assert!(answer.word(16) == tag && matches!(answer.kind(), [0x22, 0x80, 0 | 1]));
        let moved = |site: &Site| site.count("rdma_rx_bytes");
        let before = moved(&site);
        site.assert_holds(1);
        assert!(client.inbox.is_empty() && moved(&site) == before, "the task has gone on");
    }
    assert!(site.count("scsi_tasks_aborted") > 8);
}

#[test]
fn d3_sessions_that_end_anywhere_leave_nothing_behind() {
    let (mut site, mut random) = (Site::new(""), fastrand::Rng::with_seed(1));
    for round in 0..60 {
        let mut client = site.open(0);
        let memory = client.expose(&mut site.world, &[1; 300 << 10], Access::all());
        for _ in 0..4 {
            client.send(if random.bool() { write(600) } else { read(600) }, Some(memory));
        }
        let end = site.world.now() + site.world.pass_time * random.u32(..12);
        client.wait(&mut site.world, |_, world| world.now() >= end).unwrap();
        match round % 3 {
            0 => _ = client.send(Pdu::new(0x46, 0x80), None),
            1 => client.wire.conceal(&mut site.world),
            _ => {}
        }
        client.pump(&mut site.world).unwrap();
        site.world.run_for(site.world.pass_time * random.u32(..4));
        client.wire.close(&mut site.world);
        site.assert_holds(0);
    }
    assert!(site.count("scsi_tasks_aborted") > 20);
}

#[test]
fn a_new_login_replaces_a_session_whose_buffers_are_still_with_the_card() {
    let mut site = Site::new("");
    let mut lost = site.open(0);
    let memory = lost.expose(&mut site.world, &[1; 1 << 20], Access::all());
    lost.send(write(2048), Some(memory));
    lost.send(read(2048), Some(memory));
    let store = site.store;
    lost.wait(&mut site.world, |_, world| world[store].count("storage_buffers") > 0).unwrap();
    site.pull_cable(0);
    let (mut client, data) = (site.log_in(1, login("data")).unwrap(), noise(1, 1 << 20));
    assert_eq!(site.count("iscsi_sessions_replaced"), 1);
    client.write(&mut site.world, 0, &data).good();
    site.assert_holds(1);
    assert!(client.read(&mut site.world, 0, data.len()).good() == data);
}

#[test]
fn initiators_that_vanish_or_take_no_response_are_dropped() {
    let mut site = Site::new("");
    let (mut deaf, _idle) = (site.open(0), site.log_in(1, Login { isid: 1, ..login("data") }));
    let memory = deaf.expose(&mut site.world, &[0; 4096], Access::all());
    // It has receives for only some of the responses, and posts no more.
    for _ in 0..3 {
        (0..16).for_each(|_| _ = deaf.send(read(8), Some(memory)));
        deaf.wire.push(&mut site.world);
        site.world.run_for(SECOND / 100);
    }
    assert!(site.count("storage_buffers") > 0);
    site.pull_cable(1);
    site.world.run_for(61 * SECOND);
    site.assert_holds(0);
    assert_eq!(site.count("iscsi_timeouts") + site.count("iser_failures"), 2);
}

#[test]
fn data_survives_the_loss_of_packets() {
    let mut site = Site::new("");
    let (mut client, data) = (site.open(0), noise(1, 512 << 10));
    let mut random = fastrand::Rng::with_seed(1);
    site.world.subnet.fabric().set_filter(move |_, _, _| {
        if random.u8(..50) == 0 { Verdict::Drop } else { Verdict::Pass }
    });
    client.write(&mut site.world, 0, &data).good();
    assert!(client.read(&mut site.world, 0, data.len()).good() == data);
    site.assert_holds(1);
}

#[test]
fn a_card_that_fails_gives_every_buffer_back() {
    let mut site = Site::new("");
    let mut client = site.open(0);
    let memory = client.expose(&mut site.world, &[1; 1 << 20], Access::all());
    client.send(write(2048), Some(memory));
    let store = site.store;
    client.wait(&mut site.world, |_, world| world[store].count("storage_buffers") > 0).unwrap();
    site.world[store].inject(Fault::FirmwareError);
    site.assert_holds(0);
    site.world.await_links();
    site.log_in(1, login("data")).unwrap().read(&mut site.world, 0, 512).good();
}

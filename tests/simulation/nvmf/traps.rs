//! Traps that other targets have fallen into, a test for each.

use bareib_drive::Fault;
use bareib_simulation::nvme::{Command, Controller, Pdu, TcpTerms, Terms, Transport};

use super::{BOTH, Site, TCP, listed, noise};
use crate::{MOMENT, SECOND};

/// Has a hung drive hold all the buffers that the export will lend. Returns the controllers whose
/// reads those are, each with so many.
fn take_all_buffers(site: &mut Site) -> (Vec<Controller>, usize) {
    const READS: usize = 16;
    let mut hogs = Vec::from_iter((0..4).map(|_| site.open_other(TCP)));
    site.world[site.store].machine.drive(0).inject(Fault::Hang);
    for hog in &mut hogs {
        (0..READS).for_each(|_| _ = hog.io[0].submit(Command::read(0, 1 << 20)));
        hog.pump(&mut site.world).unwrap();
    }
    site.world.run_for(10 * MOMENT);
    assert!(site.count("storage_buffers") >= 32);
    (hogs, READS)
}

#[test]
fn connect_and_admin_commands_need_no_buffer_of_those_that_io_holds() {
    let mut site = Site::new("");
    let _hogs = take_all_buffers(&mut site);
    for transport in BOTH {
        let start = site.world.now();
        let mut host = site.open(transport);
        host.admin.run(&mut site.world, Command::identify(1, 0)).good();
        assert!(site.world.now() - start < 100 * MOMENT);
    }
}

#[test]
fn a_request_that_waits_for_a_buffer_or_a_send_slot_needs_no_traffic_to_wake_it() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut host = site.open(transport);
        let (hogs, _) = take_all_buffers(&mut site);
        host.io[0].submit(Command::read(0, 1 << 20));
        // More responses than the host has receives for.
        (0..60).for_each(|_| _ = host.io[0].submit(Command::io(0)));
        let until = site.world.now() + 10 * MOMENT;
        site.world.run_until(SECOND, |world| host.pump(world).is_err() || world.now() >= until);
        // The buffers come back without a completion of its own.
        hogs.into_iter().for_each(|hog| hog.close(&mut site.world));
        site.world.run_for(60 * SECOND);
        let start = site.world.now();
        host.io[0].wait(&mut site.world, |it| it.completions.len() == 61).unwrap();
        assert!(site.world.now() - start < SECOND);
        host.io[0].completions.drain(..).for_each(|it| _ = it.good());
        site.assert_holds(1);
    }
}

#[test]
fn a_queue_id_can_be_used_again_before_the_old_queue_is_gone() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut host = site.open(transport);
        let (connect, mut next) = (host.terms.connect(1, host.id), site.dial(transport, 1));
        next.submit(connect.clone());
        let until = site.world.now() + 100 * MOMENT;
        site.world.run_until(SECOND, |world| next.pump(world).is_err() || world.now() >= until);
        assert!(next.completions.is_empty());
        host.io.remove(0).close(&mut site.world);
        next.wait(&mut site.world, |it| !it.completions.is_empty()).unwrap();
        assert!(site.world.now() < until + 100 * MOMENT);
        next.completions.pop_front().unwrap().good();
        next.run(&mut site.world, Command::read(0, 512)).good();

        // One that stays in use is refused, in a way that lets the host try again.
        let refusal = site.dial(transport, 1).run(&mut site.world, connect);
        assert_eq!((refusal.status, refusal.may_retry), (0x0c, true));
    }
}

#[test]
fn a_pdu_that_waits_for_a_buffer_is_parsed_once() {
    let mut site = Site::new("");
    let (mut host, data) = (site.open(TCP), noise(1, 128 << 10));
    let (mut hogs, reads) = take_all_buffers(&mut site);
    let before = site.count("nvmf_commands");
    (0..60).for_each(|at| _ = host.io[0].submit(Command::write(256 * at, &data)));
    let until = site.world.now() + SECOND;
    site.world.run_until(2 * SECOND, |world| host.pump(world).is_err() || world.now() >= until);
    assert!((1..60).contains(&(site.count("nvmf_commands") - before)), "no PDU has had to wait");
    site.world.run_until(120 * SECOND, |world| {
        hogs.iter_mut().chain([&mut host]).for_each(|it| it.pump(world).unwrap());
        host.io[0].completions.len() == 60
            && hogs.iter().all(|it| it.io[0].completions.len() == reads)
    });
    assert_eq!(site.count("nvmf_commands") - before, 60);
    assert!(site.contents(0, 60 * data.len()) == data.repeat(60));
}

#[test]
fn data_is_taken_only_with_the_tag_the_offset_and_the_length_that_were_asked_for() {
    let mut site = Site::new("");
    let mut early = site.dial(TCP, 0);
    early.send_bytes(&Pdu::data(0, 0, 0, &[1; 1024]).to_bytes(0));
    assert!(early.wait(&mut site.world, |_| false).is_err());
    assert_eq!(early.termination(), Some(4));

    let cases = [
        (7, 0, 0, 1024),
        (8, 0, 0, 1024),
        (7, 1, 0, 1024),
        (7, 999, 0, 1024),
        (7, 0, 512, 512),
        (7, 0, 0, 1536),
    ];
    for (index, (id, tag, offset, bytes)) in cases.into_iter().enumerate() {
        let mut host = site.open(TCP);
        let queue = &mut host.io[0];
        queue.send_bytes(&Pdu::command(&Command::write(0, &[0; 1024]), 7, false).to_bytes(0));
        queue.push(&mut site.world);
        site.world.run_for(MOMENT);
        queue.send_bytes(&Pdu::data(id, tag, offset, &vec![index as u8 + 1; bytes]).to_bytes(0));
        let outcome = queue.wait(&mut site.world, |it| !it.completions.is_empty());
        assert_eq!(
            (outcome.is_ok(), queue.termination()),
            (index == 0, Some(4).filter(|_| index > 0))
        );
        host.close(&mut site.world);
    }
    site.assert_holds(0);
    assert_eq!(site.contents(0, 1024), [1; 1024]);
}

#[test]
fn the_data_of_a_refused_write_is_consumed_and_never_taken_for_commands() {
    let asked = Transport::Tcp(TcpTerms { capsule_bytes: 0, ..TcpTerms::PLAIN });
    for transport in [Transport::Rdma, TCP, asked] {
        let mut site = Site::new("");
        let mut host = site.open(transport);
        let mut bait = Pdu::command(&Command::write(0, &[1; 512]), 1, true).to_bytes(0);
        bait.resize(4096, 0);
        for _ in 0..200 {
            assert_eq!(host.run(&mut site.world, Command::write(1 << 40, &bait)).status, 0x80);
        }
        assert_eq!(host.run(&mut site.world, Command::read(0, 512)).good(), [0; 512]);
        site.assert_holds(1);
    }
}

#[test]
fn no_offset_into_a_log_shows_anything_but_that_log() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut host = site.discover(0, transport);
        assert_eq!(listed(&mut site.world, &mut host).len(), 1);
        let mut read =
            |offset, bytes| host.admin.run(&mut site.world, Command::log(0x70, offset, bytes));
        let whole = read(0, 16 << 10).good();
        assert!(whole[2048..].iter().all(|&byte| byte == 0));
        for offset in [4, 1024, 2044, 2048] {
            assert!(read(offset as u64, 8192).good() == whole[offset..][..8192]);
        }
        for offset in [2, 2052, 1 << 32, u64::MAX - 3] {
            assert_eq!(read(offset, 4096).status, 0x02, "{offset}");
        }
        // Nor does a queue's buffer keep anything for its next host.
        let mut owner =
            site.connect(0, Terms { queues: 0, ..site.terms(transport, "data") }).unwrap();
        owner.admin.run(&mut site.world, Command::identify(1, 0)).good();
        assert_eq!(owner.admin.run(&mut site.world, Command::log(1, 0, 4096)).good(), [0; 4096]);
    }
}

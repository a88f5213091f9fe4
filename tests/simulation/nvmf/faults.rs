//! What ends one connection, and leaves the others alone.

use bareib_connectx::Fault;
use bareib_drive::{Opcode, Status};
use bareib_simulation::nvme::{Command, Pdu, TcpTerms, Terms, Transport};

use super::{BOTH, Site, TCP, noise};
use crate::{MOMENT, SECOND};

/// Sends each case on an I/O queue of its own, beside a bystander.
fn assert_each_ends_its_queue(transport: Transport, cases: &[(Vec<u8>, &str, &str)]) {
    let mut site = Site::new("");
    let mut bystander = site.open_other(transport);
    for (bytes, counter, words) in cases {
        let (mut host, before) = (site.open(transport), site.count(counter));
        host.io[0].send_bytes(bytes);
        assert!(
            host.io[0].wait(&mut site.world, |it| !it.completions.is_empty()).is_err(),
            "{words}"
        );
        assert_eq!(site.count(counter), before + 1, "{words}");
        site.assert_logged(words);
        host.close(&mut site.world);
        site.assert_holds(1);
        bystander.run(&mut site.world, Command::read(0, 512)).good();
        site.world.run_for(SECOND);
    }
    assert_eq!(site.contents(0, 4096), [0; 4096]);
}

fn edited(mut bytes: Vec<u8>, offset: usize, value: u8) -> Vec<u8> {
    bytes[offset] = value;
    bytes
}

#[test]
fn a_malformed_pdu_ends_its_connection_with_a_counter_and_a_line() {
    let write = || Pdu::command(&Command::write(0, &[1; 512]), 1, true).to_bytes(0);
    assert_each_ends_its_queue(
        TCP,
        &[
            (edited(write(), 0, 7), "nvmf_protocol_errors", "a PDU of a type that no host sends"),
            (edited(write(), 2, 24), "nvmf_protocol_errors", "a header of the wrong length"),
            (edited(write(), 7, 0x7f), "nvmf_protocol_errors", "a PDU with too much data"),
            (edited(write(), 8 + 39, 0x40), "nvmf_bad_sgls", "SGL leaves out its capsule's data"),
            (edited(write(), 8 + 33, 4), "nvmf_bad_sgls", "SGL does not match its capsule's data"),
            (edited(write(), 8 + 24, 8), "nvmf_bad_sgls", "SGL is of a type that is not supported"),
        ],
    );
}

#[test]
fn so_does_a_malformed_capsule_or_a_wrong_key() {
    let keyed =
        |command: Command| command.with(33, &[2]).with(35, &[9, 9, 9, 9, 0x40]).entry.to_vec();
    let (read, write) = (keyed(Command::read(0, 512)), keyed(Command::write(0, &[0; 512])));
    assert_each_ends_its_queue(
        Transport::Rdma,
        &[
            (vec![0; 63], "nvmf_protocol_errors", "a capsule that is shorter than a command"),
            (edited(read.clone(), 39, 0x5a), "nvmf_bad_sgls", "SGL is for another transport"),
            (read, "nvmf_rdma_failures", "RDMA failed"),
            (write, "nvmf_rdma_failures", "RDMA failed"),
            (vec![1; 64 + 4097], "nvmf_rdma_failures", "RDMA failed"),
        ],
    );
}

#[test]
fn a_wrong_data_digest_writes_nothing_and_a_wrong_header_digest_ends_the_connection() {
    let mut site = Site::new("");
    let mut host = site.open(Transport::Tcp(TcpTerms { digests: 3, ..TcpTerms::PLAIN }));
    let (queue, write) =
        (&mut host.io[0], Pdu::command(&Command::write(0, &[1; 512]), 1, true).to_bytes(3));
    queue.send_bytes(&edited(write.clone(), 100, 2));
    queue.wait(&mut site.world, |it| !it.completions.is_empty()).unwrap();
    let completion = queue.take(1).unwrap();
    assert_eq!((completion.status, completion.may_retry), (0x22, true));
    queue.send_bytes(&edited(write, 50, 2));
    assert!(queue.wait(&mut site.world, |_| false).is_err());
    assert_eq!((queue.termination(), site.count("nvmf_digest_errors")), (Some(3), 2));
    assert_eq!(site.contents(0, 512), [0; 512]);
}

#[test]
fn a_host_that_stops_within_a_pdu_or_never_connects_is_dropped() {
    let mut site = Site::new("");
    let mut host = site.open(TCP);
    host.io[0]
        .send_bytes(&Pdu::command(&Command::write(0, &[1; 8192]), 1, true).to_bytes(0)[..5000]);
    let mut silent = BOTH.map(|transport| site.dial(transport, 0));
    site.world.run_for(10 * MOMENT);
    host.io.iter_mut().chain(&mut silent).for_each(|queue| queue.push(&mut site.world));
    site.world.run_for(31 * SECOND);
    assert_eq!([site.count("nvmf_timeouts"), site.count("storage_buffers")], [3, 0]);
    host.close(&mut site.world);
    site.assert_holds(0);
}

#[test]
fn a_full_table_refuses_one_host_and_leaves_room_for_another_address() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut hosts = Vec::new();
        while hosts.len() < 14
            && let Ok(host) = site.connect(0, site.terms(transport, "data"))
        {
            hosts.push(host);
        }
        assert!((2..14).contains(&hosts.len()), "{}", hosts.len());
        assert_eq!(site.count("nvmf_no_room"), 1);
        site.assert_logged("10.0.0.2: refused: ");
        hosts.push(site.open_other(transport));
        for host in &mut hosts {
            host.run(&mut site.world, Command::read(0, 512)).good();
        }
    }
}

#[test]
fn a_drives_error_reaches_the_host_as_such() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut host = site.open(transport);
        let fault = bareib_drive::Fault::Fail(Opcode::READ, Status::READ_ERROR);
        site.world[site.store].machine.drive(0).inject(fault);
        assert_eq!(host.run(&mut site.world, Command::read(0, 1 << 20)).status, 0x281);
        site.assert_holds(1);
    }
}

#[test]
fn a_card_that_fails_gives_every_buffer_back() {
    for transport in BOTH {
        let mut site = Site::new("");
        let terms = Terms { keep_alive: 5 * SECOND, ..site.terms(transport, "data") };
        let mut host = site.connect(0, terms).unwrap();
        host.io[0].submit(Command::write(0, &noise(1, 1 << 20)));
        host.io[0].submit(Command::read(4096, 512 << 10));
        site.world.run_until(SECOND, |world| {
            host.pump(world).unwrap();
            world[site.store].count("storage_buffers") > 0
        });
        site.world[site.store].inject(Fault::FirmwareError);
        site.assert_holds(0);
        site.world.await_links();
        site.open_other(transport).run(&mut site.world, Command::read(0, 512)).good();
    }
}

#[test]
fn a_write_that_the_drive_still_has_cannot_land_after_its_hosts_later_one() {
    let mut site = Site::new("");
    let [mut first, mut second] = BOTH.map(|transport| site.open(transport));
    site.world[site.store].machine.drive(0).inject(bareib_drive::Fault::Stick(Opcode::WRITE));
    first.io[0].submit(Command::write(0, &[1; 512]));
    first.io[0].push(&mut site.world);
    site.world.run_for(10 * MOMENT);
    first.close(&mut site.world);
    site.world.run_for(10 * MOMENT);
    second.run(&mut site.world, Command::write(0, &[2; 512])).good();
    site.world.run_for(120 * SECOND);
    site.assert_holds(1);
    assert_eq!(site.contents(0, 512), [2; 512]);
}

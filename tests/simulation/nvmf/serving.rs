//! Commands that go well, and those that are merely refused.

use bareib_simulation::nvme::{Command, TcpTerms, Terms, Transport, number};

use super::{BOTH, DISK_BYTES, STORE, Site, TCP, listed, noise};
use crate::{MOMENT, SECOND};

#[test]
fn data_of_any_size_arrives_in_capsules_or_not_and_with_any_digests() {
    let mut site = Site::new("");
    let odd = |digests| Transport::Tcp(TcpTerms { digests, capsule_bytes: 1024, pdu_bytes: 5004 });
    for (seed, transport) in (0..).zip(BOTH.into_iter().chain([0, 1, 2, 3].map(odd))) {
        let mut host = site.open(transport);
        for bytes in [512, 4096, 4608, 128 << 10, (128 << 10) + 512, 1 << 20] {
            let data = noise(seed + bytes as u64, bytes);
            host.run(&mut site.world, Command::write(3, &data)).good();
            assert!(site.contents(3 * 512, bytes) == data, "{transport:?} {bytes}");
            assert!(host.run(&mut site.world, Command::read(3, bytes)).good() == data);
        }
        host.close(&mut site.world);
        site.assert_holds(0);
    }
}

#[test]
fn zeroes_and_deallocations_cover_their_ranges_and_no_more() {
    for transport in BOTH {
        let mut site = Site::new("");
        let (mut host, mut data) = (site.open(transport), noise(1, 64 << 10));
        // Linux sends room for 256 ranges, however many there are.
        let mut padded = Command::deallocate(&[(32, 8), (64, 16)]);
        padded.out.resize(4096, 0xff);
        let beyond = Command::deallocate(&[(0, 8), (DISK_BYTES / 512, 1)]);
        for command in
            [Command::write(0, &data), Command::on_blocks(8, 8, 3), padded, Command::io(0)]
        {
            host.run(&mut site.world, command).good();
        }
        assert_eq!(host.run(&mut site.world, beyond).status, 0x80);
        let found = site.contents(0, data.len());
        data[8 * 512..11 * 512].fill(0);
        for range in [32 * 512..40 * 512, 64 * 512..80 * 512] {
            assert!(found[range.clone()] != data[range.clone()]);
            data[range.clone()].copy_from_slice(&found[range]);
        }
        assert!(found == data);
    }
}

#[test]
fn a_wrong_command_gets_its_status_and_the_queue_goes_on() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut host = site.open(transport);
        for (command, status) in [
            (Command::read(DISK_BYTES / 512, 512), 0x80),
            (Command::read(u64::MAX, 1024), 0x80),
            (Command::read(0, 512).with_dword(1, 2), 0x0b),
            (Command::read(0, 512).fetching(1024), 0x0f),
            (Command::read(0, (1 << 20) + 512), 0x02),
            (Command::read(0, 512).with(1, &[0x41]), 0x02),
            (Command::io(0x05).sending(&[0; 512]), 0x01),
        ] {
            let completion = host.run(&mut site.world, command.clone());
            assert_eq!((completion.status, completion.may_retry), (status, false), "{command:?}");
        }
        host.run(&mut site.world, Command::read(0, 512)).good();
        site.assert_holds(1);
    }
}

#[test]
fn d1_a_lone_command_completes_at_once_and_the_node_sleeps_again() {
    for transport in BOTH {
        let mut site = Site::new("");
        let mut host = site.open(transport);
        site.world.run_for(SECOND);
        for command in [Command::write(0, &[1; 512]), Command::read(0, 512)] {
            let start = site.world.now();
            host.run(&mut site.world, command).good();
            assert!(site.world.now() - start < 2 * MOMENT, "{transport:?}");
        }
        site.world.run_for(20 * SECOND);
        let passes = site.world[site.store].passes;
        site.world.run_for(10 * SECOND);
        let passes = site.world[site.store].passes - passes;
        assert!(passes < 100, "{transport:?}: {passes}");
    }
}

#[test]
fn the_health_log_is_the_drives_own_and_is_read_anew() {
    let mut site = Site::new("");
    let mut host = site.open(Transport::Rdma);
    let mut writes = Vec::new();
    for _ in 0..2 {
        let log = host.admin.run(&mut site.world, Command::log(2, 0, 512)).good();
        assert_eq!((number(&log[1..3]), log[3]), (310, 100));
        writes.push(number(&log[80..88]));
        host.run(&mut site.world, Command::write(0, &[1; 512])).good();
    }
    assert_eq!(writes, [0, 1]);
}

#[test]
fn a_restart_keeps_the_uuid_and_shows_only_where_data_was_lost() {
    const EXPORTS: &str = "export.ram=ram:1M";
    let mut site = Site::new(EXPORTS);
    let mut boots = Vec::new();
    for transport in BOTH {
        boots.push(["data", "ram"].map(|export| {
            let mut host = site.connect(0, site.terms(transport, export)).unwrap();
            let list = host.admin.run(&mut site.world, Command::identify(3, 1)).good();
            host.close(&mut site.world);
            assert_eq!(list[..2], [3, 16]);
            (list[4..20].to_vec(), list[40..52].to_vec())
        }));
        site.world.reboot(site.store, &format!("{STORE} {EXPORTS}"));
        site.world.await_links();
        site.world.run_for(3 * SECOND);
    }
    let [[disk, ram], [disk_later, ram_later]] = &boots[..] else { panic!() };
    assert_eq!((disk, &ram.0), (disk_later, &ram_later.0));
    assert!(disk.0 != ram.0 && ram.1 != ram_later.1);
}

#[test]
fn a_host_gets_no_io_from_a_ram_disk_before_it_has_seen_what_disk_that_is() {
    let mut site = Site::new("export.ram=ram:1M");
    let terms = Terms { queues: 0, ..site.terms(TCP, "ram") };
    let (mut host, mut queue) = (site.connect(0, terms.clone()).unwrap(), site.dial(TCP, 1));
    queue.run(&mut site.world, terms.connect(1, host.id)).good();
    for _ in 0..2 {
        let completion = queue.run(&mut site.world, Command::write(0, &[1; 512]));
        assert_eq!((completion.status, completion.may_retry), (0x82, true));
        host.admin.run(&mut site.world, Command::identify(0, 1)).good();
    }
    queue.run(&mut site.world, Command::write(0, &[1; 512])).good();
}

#[test]
fn a_shutdown_flushes_a_write_back_export() {
    let mut site = Site::new("cache=writeback");
    let (mut host, data) = (site.open(TCP), noise(1, 64 << 10));
    host.run(&mut site.world, Command::write(0, &data)).good();
    let shutdown = Command::fabrics(0).with_dword(11, 0x14).with_dword(12, 0x46_4001);
    host.admin.run(&mut site.world, shutdown).good();
    site.world[site.store].machine.cut_power();
    assert!(site.contents(0, data.len()) == data);
}

#[test]
fn discovery_gives_the_portal_to_those_that_it_is_for() {
    let mut site = Site::new("nvme-portal=127.0.0.1:14420,10.0.0.3");
    for (host, transport, address) in [
        (0, TCP, "10.0.0.1:4420"),
        (1, TCP, "127.0.0.1:14420"),
        (1, Transport::Rdma, "10.0.0.1:4420"),
    ] {
        let mut discovery = site.discover(host, transport);
        assert_eq!(listed(&mut site.world, &mut discovery), [format!("data {address}")]);
    }
}

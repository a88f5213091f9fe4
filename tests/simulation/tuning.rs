//! Each setting for experiments takes effect.

use bareib_connectx::Fault;
use bareib_hosted::{MachineConfig, Subnet};
use bareib_node::{Node, Settings, StartError};
use bareib_platform::PciFunction;
use bareib_simulation::{HostId, World};
use bareib_sockets::BufferSize;

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

/// The model's PCI Express device control register, and the bit in it.
const DEVICE_CONTROL: u16 = 0x68;
const RELAXED_ORDERING: u32 = 1 << 4;

fn received(world: &World, host: HostId) -> u64 {
    world[host].count("rx_datagrams") + world[host].count("rx_connected")
}

/// Has `count` datagrams wait in the receive ring of the second host, which is left frozen.
fn pile_up(mode: &str, settings: &str, count: usize, bytes: usize) -> (World, HostId, u64) {
    let (mut world, [a, b]) = World::of([mode, &format!("{mode} {settings}")]);
    world.settle();
    world.ping(a, b, 56);
    world[b].read_udp();
    let (before, peer) = (received(&world, b), (world[b].address, 9000).into());
    let socket = world[a].sockets().bind_udp(9001).unwrap();
    world[b].is_frozen = true;
    for _ in 0..count {
        let now = world.now();
        world[a].sockets().send_datagram(now, &socket, peer, &vec![0; bytes]).unwrap();
        world[a].wake();
        world.run_for(3 * world.pass_time);
    }
    (world, b, before)
}

/// How many of the packets that wait are taken in by one pass.
fn one_pass((mut world, host, before): (World, HostId, u64)) -> u64 {
    let passes = world[host].passes;
    world[host].is_frozen = false;
    world.run_until(MOMENT, |world| world[host].passes > passes);
    received(&world, host) - before
}

#[test]
fn the_mtu_of_one_end_bounds_the_segments_of_both() {
    for (mode, mtu) in [(CONNECTED, 9000), (CONNECTED, 1280), (DATAGRAM, 1500)] {
        let (mut world, [a, b]) = World::of([&format!("{mode} mtu={mtu}"), mode]);
        let (near, far) = world.connect(a, b);
        assert!(world.command(a, "neighbours").1.contains(&format!("mtu {mtu} ")));
        for (from, to) in [(&near, &far), (&far, &near)] {
            let before = received(&world, to.host);
            world.transfer(from, to, 100 * (mtu - 40), SECOND);
            let packets = received(&world, to.host) - before;
            assert!((100..150).contains(&packets), "{packets} packets, {mode} mtu={mtu}");
        }
        world.ping(b, a, 20_000);
    }
}

#[test]
fn a_receive_ring_holds_as_many_packets_as_it_is_set_to() {
    assert_eq!(one_pass(pile_up(DATAGRAM, "", 40, 100)), 40);
    assert_eq!(one_pass(pile_up(DATAGRAM, "datagram-receive-ring=17", 40, 100)), 17);
    assert_eq!(one_pass(pile_up(CONNECTED, "connected-receive-ring=9", 40, 100)), 9);
}

#[test]
fn a_pass_takes_in_no_more_than_its_budget() {
    assert_eq!(one_pass(pile_up(DATAGRAM, "poll-budget=7", 40, 100)), 7);
    assert_eq!(one_pass(pile_up(DATAGRAM, "poll-bytes=10K", 40, 1000)), 10);
}

#[test]
fn a_send_ring_and_the_byte_budget_bound_what_one_pass_sends() {
    let most_in_flight = |settings: &str| {
        let settings = format!("mtu=1500 lso=off {settings}");
        let (mut world, [a, b]) = World::of([settings.as_str(); 2]);
        let (near, far) = world.connect(a, b);
        let (mut flow, mut most) = (bareib_simulation::Flow::new(&near, &far, 3 << 20), 0);
        world.run_until(SECOND, |world| {
            most = most.max(world[a].count("send_buffers"));
            flow.pump(world)
        });
        most
    };
    for (settings, expected) in [
        ("mode=datagram datagram-send-ring=16", 8..=16),
        ("mode=datagram poll-bytes=6000", 4..=8),
        ("mode=connected connected-send-ring=8", 4..=8),
        ("mode=connected connected-send-ring=40", 32..=40),
    ] {
        let most = most_in_flight(settings);
        assert!(expected.contains(&most), "{most} with {settings}");
    }
}

#[test]
fn socket_buffers_have_the_size_that_is_set() {
    let sizes = |settings| {
        let (mut world, [a]) = World::of([settings]);
        let (now, sockets) = (world.now(), world[a].sockets());
        Vec::from_iter(std::iter::from_fn(|| {
            let it = sockets.connect(now, ([10, 0, 0, 9], 1).into(), BufferSize::Bulk).ok()?;
            Some(sockets.send_capacity(&it) >> 10)
        }))
    };
    assert_eq!(sizes("socket-buffer=100K"), [100; 36]);
    assert_eq!(sizes("socket-buffer=8M wide-sockets=2"), [&[8192; 2][..], &[256; 34]].concat());
    assert_eq!(sizes("socket-buffer=64K wide-sockets=256"), [64; 256]);
}

#[test]
fn the_smallest_of_everything_still_carries_a_stream() {
    for mode in [CONNECTED, DATAGRAM] {
        let settings = format!(
            "{mode} datagram-send-ring=16 datagram-receive-ring=16 connected-send-ring=8 \
             connected-receive-ring=8 poll-budget=1 poll-bytes=4K socket-buffer=16K wide-sockets=1"
        );
        let (mut world, [a, b]) = World::of([settings.as_str(); 2]);
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 1 << 20, 5 * SECOND);
    }
}

#[test]
fn settings_that_do_not_fit_name_a_memory_in_which_they_do() {
    for text in [
        "socket-buffer=16M",
        "connected-receive-ring=4096 connected-send-ring=512",
        "datagram-receive-ring=8192 datagram-send-ring=4096",
        "socket-buffer=8M wide-sockets=8 export.a=ram:4K",
    ] {
        let mut settings = Settings::default();
        settings.apply(text.as_bytes()).unwrap();
        let (machine, arena) = Subnet::new().add_machine(MachineConfig::default()).unwrap();
        let error = Node::start(&settings, machine.devices(), arena, 1).err().expect(text);
        let StartError::SettingsTooLarge { needed_mib, free_mib: 128, .. } = error else {
            panic!("{text}: {error}")
        };
        assert!(error.to_string().contains(&format!("the machine needs {needed_mib} MiB")));

        let (mut world, mut config) = (World::default(), MachineConfig::default());
        // The image itself and the boot loader take some.
        config.memory_bytes = (needed_mib - 3) << 20;
        let (a, b) = (world.add_machine(text, config), world.add(""));
        world.await_links();
        world.ping(a, b, 56);
    }
}

#[test]
fn relaxed_ordering_is_as_set_whatever_came_before_and_outlasts_a_reset() {
    let (mut world, [a, b]) = World::of([""; 2]);
    let control = |world: &World| world[a].machine.function().read_config(DEVICE_CONTROL) & 0xffff;
    let others = control(&world) & !RELAXED_ORDERING;
    for (settings, bit) in [("relaxed-ordering=on", RELAXED_ORDERING), ("", 0)] {
        world[a].machine.function().write_config(DEVICE_CONTROL, others | bit ^ RELAXED_ORDERING);
        world.reboot(a, settings);
        world.await_links();
        assert_eq!(control(&world), others | bit);
        world[a].inject(Fault::FirmwareError);
        world.run_until(5 * SECOND, |world| !world[a].is_up());
        world.await_links();
        assert_eq!(control(&world), others | bit);
        world.ping(a, b, 56);
    }
}

//! `selftest`, on cards and machines that work and that do not.

use bareib_connectx::{Fault, Profile};
use bareib_hosted::MachineConfig;
use bareib_simulation::{HostId, World};

use crate::{MOMENT, SECOND};

const QUERY_ADAPTER: u16 = 0x06;

#[track_caller]
fn assert_report(world: &mut World, host: HostId, status: u8, lines: &[&str]) {
    let outcome = world.command(host, "selftest");
    let has = |line: &&str| outcome.1.lines().any(|it| it.starts_with(line));
    assert!(outcome.0 == status && lines.iter().all(has), "{}: {}", outcome.0, outcome.1);
}

#[test]
fn every_card_passes_again_and_again_and_its_link_stays_up() {
    for name in Profile::names() {
        let mut config = MachineConfig::default();
        config.profile = Profile::named(name).unwrap();
        if config.profile.infiniband_ports().next().is_none() {
            continue;
        }
        let mut world = World::default();
        let [a, b] = [world.add_machine("", config), world.add("")];
        world.await_links();
        for _ in 0..2 {
            let lines = [
                "card: ConnectX-",
                "pci: 15b3:",
                "link: up",
                "ok      firmware commands: board ID BAREIB_MODEL",
                "ok      interrupts: ",
                "ok      UD loopback: 256 messages of 1 to ",
                "ok      RC loopback: 256 messages of 1 to 16384 bytes on port ",
                "selftest: 4 of 4 passed",
            ];
            assert_report(&mut world, a, 0, &lines);
        }
        assert!(world[a].machine.card().counters().packets_looped_back > 1024, "{name}");
        world.ping(a, b, 56);
        assert_eq!(world[a].mentions("link up"), 1, "{name}");
        assert_eq!(world[a].count("unknown_events"), 0, "{name}");
    }
}

#[test]
fn the_report_shows_no_secret() {
    let (mut world, [a]) = World::of(["export.a=ram:1M allow=10.0.0.0/8 chap=me:twelve-letters"]);
    let (status, output) = world.command(a, "selftest");
    assert!(status == 0 && !output.contains("twelve"), "{output}");
}

#[test]
fn without_a_manager_only_loopback_is_left_out() {
    let mut world = World::unmanaged();
    let a = world.add("");
    assert_report(&mut world, a, 1, &["FAILED  firmware commands: the card is not running"]);
    world.run_for(10 * SECOND);
    let skipped = "skipped RC loopback: it needs an active port";
    let lines = ["port 1: waiting for a subnet manager, 4x", skipped, "selftest: 2 of 4 passed"];
    assert_report(&mut world, a, 1, &lines);
}

#[test]
fn lost_interrupts_fail_their_own_test_alone() {
    let (mut world, [a]) = World::of([""]);
    world[a].machine.lose_interrupts();
    let lines = ["FAILED  interrupts: the card's event came without one", "selftest: 3 of 4"];
    assert_report(&mut world, a, 1, &lines);
}

#[test]
fn each_fault_is_named_and_the_next_run_is_unharmed() {
    let (mut world, [a]) = World::of([""]);
    for (fault, line) in [
        (
            Fault::FailCommand { opcode: QUERY_ADAPTER, status: 1 },
            "FAILED  firmware commands: the firmware refused QUERY_ADAPTER",
        ),
        (Fault::DatagramSendError, "FAILED  UD loopback: after 0 messages, a send has failed"),
        (Fault::StallSending, "FAILED  RC loopback: only 0 of 256 messages have come"),
    ] {
        world.run_for(10 * SECOND);
        world[a].inject(fault);
        assert_report(&mut world, a, 1, &[line]);
        world[a].inject(Fault::ResumeSending);
        assert_report(&mut world, a, 0, &[]);
    }
}

#[test]
fn it_survives_an_interruption_and_a_failed_card_at_any_moment() {
    let (mut world, [a]) = World::of([""]);
    for moments in [1, 3, 6, 10, 20, 40] {
        world[a].type_bytes(b"selftest\r");
        world.run_for(moments * MOMENT / 2);
        match moments % 2 {
            0 => world[a].type_bytes(b"\x03"),
            _ => world[a].inject(Fault::FirmwareError),
        }
        world.run_for(30 * SECOND);
        world.await_links();
        assert_report(&mut world, a, 0, &[]);
    }
}

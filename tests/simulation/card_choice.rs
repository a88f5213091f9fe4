//! Machines with several cards.

use bareib_connectx::{Fault, Profile};
use bareib_hosted::{Machine, MachineConfig, Subnet};
use bareib_node::{Node, Settings};
use bareib_platform::{PciFunction, Registers};
use bareib_simulation::{HostId, World};

use crate::{MOMENT, SECOND};

const INIT_HCA: u16 = 0x07;
const SET_PORT: u16 = 0x0c;

/// Its cards are at 01:00.0, 02:00.0 and so on.
fn machine(profiles: &[&str]) -> MachineConfig {
    let mut config = MachineConfig::default();
    config.earlier_cards = profiles.iter().map(|name| Profile::named(name).unwrap()).collect();
    config.profile = config.earlier_cards.pop().unwrap();
    config
}

fn boot(settings: &str, config: MachineConfig) -> (World, HostId, Vec<Machine>) {
    let mut world = World::default();
    let host = world.add_machine(settings, config);
    let cards = world[host].machine.cards().cloned().collect();
    (world, host, cards)
}

/// Sees the node carry traffic through that card, with all others cut off from memory.
#[track_caller]
fn assert_uses(world: &mut World, host: HostId, index: usize, log: &[&str]) {
    let peer = world.add("");
    world.await_links();
    world.ping(peer, host, 60_000);
    for (other, card) in world[host].machine.cards().enumerate() {
        let is_bus_master = card.function().read_config(4) & 4 != 0;
        assert_eq!(is_bus_master, other == index, "card {other}");
    }
    for line in log {
        assert_eq!(world[host].mentions(line), 1, "{line}");
    }
}

#[test]
fn ethernet_cards_do_not_hide_an_infiniband_card_and_are_left_reset_and_free() {
    const OWNERSHIP: usize = 0x8_069c;
    let config = machine(&["ethernet-only", "ethernet-only", "connectx2", "connectx3"]);
    let (mut world, host, cards) = boot("", config);
    let log = [
        "card: 0000:01:00.0 speaks only Ethernet; trying 0000:02:00.0",
        "card: 0000:02:00.0 speaks only Ethernet; trying 0000:03:00.0",
        "card started: ConnectX-2, firmware 2.9.1000, at 0000:03:00.0",
        "card: 0000:03:00.0 is used and 0000:04:00.0 is not; `card=` chooses",
    ];
    assert_uses(&mut world, host, 2, &log);
    assert_eq!(world[host].count("failures"), 0);
    for card in &cards[..2] {
        assert_eq!(card.card().counters().resets, 2);
        assert_eq!(card.function().map_bar(0).unwrap().read32(OWNERSHIP), 0);
    }
}

#[test]
fn a_card_whose_firmware_refuses_infiniband_is_passed_over() {
    let mut config = machine(&["connectx3"; 2]);
    config.earlier_cards[0].has_automatic_ports = true;
    let (mut world, host, cards) = boot("", config);
    cards[0].card().inject(Fault::FailCommand { opcode: SET_PORT, status: 3 });
    assert_uses(&mut world, host, 1, &["refused InfiniBand on port 1", "speaks only Ethernet"]);
}

#[test]
fn with_only_ethernet_cards_the_link_says_so() {
    let (mut world, host, _) = boot("", machine(&["ethernet-only"; 2]));
    world.run_for(20 * SECOND);
    assert!(world[host].transcript().contains("link down: port 1 is set to Ethernet\n"));
}

#[test]
fn a_card_that_keeps_failing_to_start_is_passed_over_but_not_for_one_mishap() {
    for (failures, index, log) in [(2, 0, "01:00.0 is used"), (3, 1, "01:00.0 does not start")] {
        let (mut world, host, cards) = boot("", machine(&["connectx3"; 2]));
        for failure in 1..=failures {
            cards[0].card().inject(Fault::FailCommand { opcode: INIT_HCA, status: 1 });
            world.run_until(10 * SECOND, |world| world[host].count("failures") == failure);
        }
        assert_uses(&mut world, host, index, &[log]);
    }
}

#[test]
fn a_card_that_has_run_is_kept_however_often_it_fails() {
    let (mut world, host, cards) = boot("", machine(&["connectx3"; 2]));
    for _ in 0..4 {
        world.await_links();
        cards[0].card().inject(Fault::FirmwareError);
        world.run_for(SECOND + MOMENT);
    }
    assert_uses(&mut world, host, 0, &["`card=` chooses"]);
}

#[test]
fn the_setting_names_the_card_and_one_that_was_running_is_cut_off() {
    let (mut world, host, _) = boot("card=auto", machine(&["connectx3"; 2]));
    assert_uses(&mut world, host, 0, &[]);
    world.reboot(host, "card=02:00.0");
    assert_uses(&mut world, host, 1, &["0000:02:00.0 is used and 0000:01:00.0 is not"]);
}

#[test]
fn a_card_that_the_driver_cannot_take_hides_none_either() {
    let mut config = machine(&["connectx3"; 2]);
    config.earlier_cards[0].device_id = 0x1004;
    let (mut world, host, _) = boot("", config.clone());
    assert_uses(&mut world, host, 1, &["0000:01:00.0 is not used: the card is an SR-IOV virtual"]);

    for (text, cause) in [
        ("card=1:0.0", "the card cannot be used: the card is an SR-IOV virtual function"),
        (
            "card=3:0.0",
            "0000:03:00.0 names no ConnectX-2 or ConnectX-3 card; the first is at 0000:01",
        ),
    ] {
        let (machine, arena) = Subnet::new().add_machine(config.clone()).unwrap();
        let mut settings = Settings::default();
        settings.apply(text.as_bytes()).unwrap();
        let error = Node::start(&settings, machine.devices(), arena, 1).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

//! Checksum offload, large sends and coalescing, and what a lossy fabric costs.

use bareib_connectx::Profile;
use bareib_fabric::{Impairment, PacketClass};
use bareib_hosted::MachineConfig;
use bareib_simulation::{HostId, World, echo_frame, tcp_frame};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use crate::{DATAGRAM, MOMENT, SECOND};

fn pair(card: &str, settings: &str) -> (World, [HostId; 2]) {
    let mut world = World::default();
    let hosts = [(); 2].map(|()| {
        let mut machine = MachineConfig::default();
        machine.profile = Profile::named(card).unwrap();
        world.add_machine(&format!("{DATAGRAM} {settings}"), machine)
    });
    world.await_links();
    (world, hosts)
}

#[test]
fn each_offload_is_used_just_when_the_card_has_it_and_the_settings_allow_it() {
    for (card, settings, expected) in [
        ("connectx3", "", [true, true, true, true]),
        ("connectx2", "", [true, true, true, true]),
        ("no-offloads", "", [false, false, false, true]),
        ("connectx3", "checksum-offload=off", [false, false, false, true]),
        ("connectx3", "lso=off", [true, false, true, true]),
        ("connectx3", "coalesce=off", [true, true, true, false]),
    ] {
        let (mut world, [a, b]) = pair(card, settings);
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 1 << 20, SECOND);
        let sender = world[a].machine.card().counters().clone();
        let counts = [
            sender.checksums_inserted + sender.large_sends,
            sender.large_sends,
            world[b].count("rx_checksums_offloaded"),
            world[b].count("tcp_coalesced"),
        ];
        assert_eq!(counts.map(|count| count > 0), expected, "{card} {settings}");
        assert_eq!(world[b].count("ip_bad_checksum") + world[a].count("tcp_probes"), 0);
    }
}

#[test]
fn software_accepts_the_cards_checksums_and_the_card_those_of_software() {
    let (mut world, [a, b]) = World::of([DATAGRAM, "mode=datagram checksum-offload=off"]);
    let (near, far) = world.connect(a, b);
    world.transfer(&near, &far, 1 << 20, SECOND);
    world.transfer(&far, &near, 1 << 20, SECOND);
    assert!(world[a].count("rx_checksums_offloaded") > 500);
    assert_eq!(world[a].count("ip_bad_checksum") + world[b].count("ip_bad_checksum"), 0);
}

#[test]
fn a_damaged_packet_is_caught_with_every_kind_of_card() {
    for card in ["connectx3", "connectx2", "no-offloads"] {
        let (mut world, [a, b]) = pair(card, "");
        let (from, to) = (world[a].address, world[b].address);
        let segment = TcpRepr {
            src_port: 1,
            dst_port: 2,
            control: TcpControl::None,
            seq_number: TcpSeqNumber(1),
            ack_number: Some(TcpSeqNumber(1)),
            window_len: 1,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[7; 1000],
        };
        // The IP header's time to live, and then the last byte.
        for frame in [tcp_frame(from, to, &segment), echo_frame(from, to)] {
            for offset in [12, frame.len() - 1] {
                let mut damaged = frame.clone();
                damaged[offset] ^= 1;
                world.forge(a, b, &damaged);
            }
        }
        world.run_for(MOMENT);
        assert_eq!(world[b].count("ip_bad_checksum"), 4, "{card}");
    }
}

#[test]
fn one_loss_in_a_thousand_is_repaired_without_timeouts() {
    let (mut world, [a, b]) = pair("connectx3", "");
    let (near, far) = world.connect(a, b);
    world.subnet.fabric().impair(Impairment::of(PacketClass::Ud).losing(0.001, 1)).unwrap();
    let time = world.transfer(&near, &far, 32 << 20, SECOND);
    assert!(world[a].count("tcp_repairs") > 5 && time < SECOND / 10, "{time:?}");
    assert!(world[a].count("tx_bytes") < 33 << 20);
}

#[test]
fn a_small_packet_goes_inline_and_by_blueflame_in_either_mode() {
    for mode in [crate::CONNECTED, crate::DATAGRAM] {
        let reads = ["", "blueflame=off", "blueflame=off inline=off"].map(|settings| {
            let (mut world, mut config) =
                (World::default(), bareib_hosted::MachineConfig::default());
            config.profile = bareib_connectx::Profile::named("connectx3-full").unwrap();
            let [a, b] =
                [(); 2].map(|()| world.add_machine(&format!("{mode} {settings}"), config.clone()));
            world.await_links();
            world.ping(a, b, 56);
            world.run_for(5 * crate::SECOND);
            let count = |world: &World| world[a].machine.card().counters().dma_reads;
            let before = count(&world);
            world.ping(a, b, 56);
            count(&world) - before
        });
        // Of three pings. Each has one read for the request of the receive that takes its answer.
        assert_eq!(reads, [3, 6, 9], "{mode}");
    }
}

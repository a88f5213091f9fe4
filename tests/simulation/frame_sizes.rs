//! Connected frames of every size, and beyond the largest.

use bareib_connectx::Bus;
use bareib_hosted::MachineConfig;
use bareib_infiniband::verbs::WorkError;
use bareib_ipoib::Config;
use bareib_ipoib::wire::CONNECTED_FRAME_BYTES;
use bareib_platform::BusAddress;
use bareib_simulation::{Peer, World};

use crate::{CONNECTED, MOMENT, SECOND};

/// What memory holds where nothing has been written.
const JUNK: u8 = 0xa5;
const FITTING: u8 = 0x11;
const OVERSIZE: u8 = 0x22;
/// Receive buffers start on a cache line, which leaves a few unused bytes behind each.
const LINE_BYTES: usize = 64;
const USED_OF_LAST_LINE: usize = CONNECTED_FRAME_BYTES % LINE_BYTES;

#[test]
fn q5_a_frame_of_every_size_arrives_at_its_full_length() {
    let (mut world, [a]) = World::of([CONNECTED]);
    let mut peer = Peer::join(&mut world);
    let qp = peer.connect(&mut world, a);
    let sizes = 0..=65520 + 4;
    let outcomes = peer.send(&mut world, qp, FITTING, sizes.clone());
    world.run_for(MOMENT);
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(world[a].count("rx_connected"), sizes.clone().count() as u64);
    assert_eq!(world[a].count("rx_bytes"), sizes.sum::<usize>() as u64);
    // Those too short for a header.
    assert_eq!(["rx_malformed", "rx_too_large"].map(|name| world[a].count(name)), [4, 0]);
}

#[test]
fn q5_pings_come_back_intact_around_every_packet_and_buffer_boundary() {
    const HEADER_BYTES: usize = 4 + 20 + 8;
    let (mut world, [a, b]) = World::of([CONNECTED, CONNECTED]);
    let boundaries = (0..CONNECTED_FRAME_BYTES).step_by(2048).chain([HEADER_BYTES, 65520 + 4]);
    let sizes =
        boundaries.flat_map(|at| at.saturating_sub(8)..=at + 8).chain((0..65520).step_by(127));
    for frame_bytes in sizes.filter(|it| (HEADER_BYTES..=CONNECTED_FRAME_BYTES).contains(it)) {
        let (status, output) =
            world.command(a, &format!("ping -c 1 -s {} 10.0.0.2", frame_bytes - HEADER_BYTES));
        assert_eq!(status, 0, "{output}");
    }
    assert_eq!(world[b].count("rx_connected"), world[a].count("tx_connected"));
    assert!(world[b].count("rx_connected") > 1000);
}

#[test]
fn q5_an_oversize_frame_is_counted_and_writes_nothing_beyond_its_buffer() {
    let (mut world, mut config) = (World::default(), MachineConfig::default());
    config.junk = true;
    let (a, b) = (world.add_machine(CONNECTED, config.clone()), world.add(CONNECTED));
    world.await_links();
    world.ping(b, a, 56);
    let mut peer = Peer::join(&mut world);
    let read_line = |world: &World, address: BusAddress| {
        let mut line = [0; LINE_BYTES];
        world[a].machine.card().bus_mut().read(address, &mut line).unwrap();
        line
    };

    // Filling every buffer to the brim shows where each ends.
    let (qp, buffers) = (peer.connect(&mut world, a), Config::default().connected_receives);
    peer.send(&mut world, qp, FITTING, vec![CONNECTED_FRAME_BYTES; 2 * buffers]);
    let last_line: [u8; LINE_BYTES] =
        std::array::from_fn(|at| if at < USED_OF_LAST_LINE { FITTING } else { JUNK });
    let lines =
        (0..config.memory_bytes).step_by(LINE_BYTES).map(|it| config.memory_address.offset(it));
    let ends: Vec<_> = lines.filter(|&line| read_line(&world, line) == last_line).collect();
    assert!(ends.len() >= buffers - 1, "{} buffers were found", ends.len());

    for (excess, count) in [1, 2, 4, 12, 13, 2048, 65536, 190_000].into_iter().zip(1..) {
        let qp = peer.connect(&mut world, a);
        let outcomes = peer.send(&mut world, qp, OVERSIZE, [CONNECTED_FRAME_BYTES + excess]);
        for &end in &ends {
            assert_eq!(read_line(&world, end)[USED_OF_LAST_LINE..], last_line[USED_OF_LAST_LINE..]);
        }
        assert_eq!(outcomes, [Err(WorkError::Remote)]);
        world.ping(b, a, 65492);
        assert_eq!(world[a].count("rx_too_large"), count);
    }
    // Only the connections that carried such a frame have ended.
    world.run_until(10 * SECOND, |world| world[a].count("rc_connections") == 3);
    assert_eq!(peer.send(&mut world, qp, FITTING, [CONNECTED_FRAME_BYTES]), [Ok(())]);
    assert_eq!(["cm_broken", "failures"].map(|name| world[a].count(name)), [8, 0]);
}

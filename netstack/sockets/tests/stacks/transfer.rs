//! Data arrives whole and in order, whatever the link does.

use bareib_sockets::{BufferSize, Connection, StreamError};
use fastrand::Rng;

use crate::rig::{BULK_BYTES, FAMILIES, Machine, PORT, Pair, noise};

/// One end, which sends a stream, ends it, and collects the other's.
struct End {
    connection: Connection,
    unsent: Vec<u8>,
    received: Vec<u8>,
    has_all: bool,
}

impl End {
    fn work(&mut self, machine: &mut Machine, random: &mut Rng) {
        if !self.unsent.is_empty() {
            let part = &self.unsent[..random.usize(..BULK_BYTES).min(self.unsent.len())];
            let sent = machine.sockets.send_slice(&self.connection, part).unwrap();
            self.unsent.drain(..sent);
        } else {
            machine.sockets.finish(&self.connection);
        }
        // Reading less than is written makes the window close.
        let mut part = vec![0; random.usize(..BULK_BYTES / 4)];
        match machine.sockets.receive_slice(&self.connection, &mut part) {
            Ok(count) => self.received.extend(&part[..count]),
            Err(StreamError::Finished) => self.has_all = true,
            Err(cause) => panic!("{cause}"),
        }
    }
}

/// Sends a stream each way, in the family that `seed` picks. `meddle` runs before each round.
fn exchange(seed: u64, mut meddle: impl FnMut(&mut Pair, usize)) -> Pair {
    let (mut pair, near, far) = Pair::connected_to(FAMILIES[seed as usize / 9 % 2][1], seed);
    let mut random = Rng::with_seed(seed);
    let streams = [(); 2].map(|()| noise(random.u64(..), random.usize(300_000..500_000)));
    let [mut near, mut far] = [(near, 0), (far, 1)].map(|(connection, index)| End {
        connection,
        unsent: streams[index].clone(),
        received: Vec::new(),
        has_all: false,
    });
    let mut round = 0;
    while !(near.has_all && far.has_all) {
        assert!(round < 3000, "seed {seed} stalls");
        meddle(&mut pair, round);
        near.work(&mut pair.near, &mut random);
        far.work(&mut pair.far, &mut random);
        pair.run_for(if random.bool() { 0.0002 } else { 0.1 });
        round += 1;
    }
    assert!([far.received, near.received] == streams, "seed {seed} changes the data");
    pair.near.sockets.close(pair.now, near.connection);
    pair.far.sockets.close(pair.now, far.connection);
    pair.run_for(31.0);
    assert_eq!(pair.in_use(), [0, 0], "seed {seed}");
    pair
}

#[test]
fn loss_reordering_and_duplication_change_nothing() {
    for seed in 0..180 {
        exchange(seed, |pair, _| {
            for wire in [&mut pair.near.wire, &mut pair.far.wire] {
                wire.loss_percent = [0, 2, 10][seed as usize % 3];
                wire.disorder_percent = [0, 5, 30][seed as usize / 3 % 3];
                wire.set_mtu([2044, 1000][seed as usize % 2]);
                if seed >= 90 {
                    wire.offload();
                }
            }
        });
    }
}

#[test]
fn a_link_that_runs_out_of_buffers_only_delays() {
    for seed in 0..10 {
        let mut random = Rng::with_seed(seed);
        let pair = exchange(seed, |pair, _| {
            pair.set_loss_percent(2);
            pair.near.wire.has_buffers = random.u8(..4) > 0;
        });
        assert!(pair.near.sockets.counters().ip_no_buffer > 0);
    }
}

#[test]
fn segments_follow_the_mtu_as_it_changes() {
    // More sizes than there are interfaces to keep.
    const MTUS: [usize; 9] = [2044, 252, 1020, 508, 1500, 600, 700, 800, 900];
    let mut filled = 0;
    exchange(1, |pair, round| {
        let before = MTUS[round.saturating_sub(1) % MTUS.len()];
        assert!(pair.near.wire.largest_bytes <= before);
        filled += usize::from(pair.near.wire.largest_bytes == before);
        pair.near.wire.set_mtu(MTUS[round % MTUS.len()]);
    });
    assert!(filled >= MTUS.len());
}

#[test]
fn data_in_flight_is_cut_anew_when_the_mtu_shrinks() {
    for (mtu, largest_bytes) in [(2044, 2044), (0, 68)] {
        let mut pair = Pair::new(1);
        pair.near.wire.set_mtu(65520);
        pair.far.wire.set_mtu(65520);
        let near = pair.dial(PORT, BufferSize::Bulk);
        let (far, data) = (pair.far.accept().unwrap(), noise(1, 100_000));
        pair.near.write(&near, &data);
        pair.run_for(10e-6);
        assert!(pair.near.wire.largest_bytes > 60_000);
        pair.near.wire.packets.clear();
        pair.near.wire.set_mtu(mtu);
        pair.run_for(2.0);
        assert!(pair.far.read(&far) == (data, None));
        assert_eq!(pair.near.wire.largest_bytes, largest_bytes);
    }
}

#[test]
fn a_closed_window_outlasts_the_silence_limit_and_a_lost_update() {
    let (mut pair, near, far) = Pair::connected(1);
    let data = noise(1, 2 * BULK_BYTES - 100);
    for part in data.chunks(BULK_BYTES) {
        pair.run_for(0.1);
        let sent = pair.near.sockets.send_slice(&near, part).unwrap();
        assert_eq!(sent, part.len());
    }
    let before = pair.near.wire.sent;
    pair.run_for(600.0);
    assert!(pair.near.wire.sent - before < 150, "{} probes", pair.near.wire.sent - before);
    pair.set_loss_percent(100);
    let (first, _) = pair.far.read(&far);
    pair.run_for(0.001);
    pair.set_loss_percent(0);
    pair.run_for(25.0);
    assert!([first, pair.far.read(&far).0].concat() == data);
}

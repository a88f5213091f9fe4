//! Rule 19: every operation between two cards, over a cable that loses, repeats and reorders packets.

use bareib_fabric::Adapter;
use bareib_test_rigs::card::*;

const REQUESTS: usize = 45;
/// Each request has its own part of the peer's region. The atomics share a number after those.
const SLOT_BYTES: usize = 9000;
const NUMBER: usize = REQUESTS * SLOT_BYTES;

/// One card, and what must come of the requests that it has posted.
struct End {
    host: Host,
    qp: Qp,
    memory: u64,
    /// Addresses in its own memory, and what they must hold.
    results: Vec<(u64, Vec<u8>)>,
    peers_memory: Vec<u8>,
    /// How many receive requests it takes from its peer.
    receives: u32,
}

impl End {
    fn new((mut host, qp): (Host, Qp), random: &mut fastrand::Rng) -> Self {
        let (memory, peers_memory) = (host.expose(NUMBER as u64 + 8), pattern(NUMBER + 8));
        host.store(memory, &peers_memory);
        let mut end = Self { host, qp, memory, results: Vec::new(), peers_memory, receives: 0 };
        (0..REQUESTS).for_each(|slot| end.post(slot * SLOT_BYTES, random));
        end.host.ring_send(&end.qp);
        end
    }

    fn post(&mut self, offset: usize, random: &mut fastrand::Rng) {
        use work::*;
        let opcodes = [SEND, WRITE, WRITE_IMMEDIATE, READ, READ, COMPARE_SWAP, FETCH_ADD];
        let (opcode, length) = (random.choice(opcodes).unwrap(), random.usize(..SLOT_BYTES));
        let buffer = self.host.allocate(SLOT_BYTES as u64);
        let (data, part) =
            (segment(length, KEY, buffer), &mut self.peers_memory[offset..][..length]);
        let body = match opcode {
            SEND => reliable(&data),
            READ => {
                self.results.push((buffer, part.to_vec()));
                remote(offset as u64, &data)
            }
            WRITE | WRITE_IMMEDIATE => {
                random.fill(part);
                self.host.store(buffer, part);
                remote(offset as u64, &data)
            }
            _ => {
                let number = self.peers_memory.last_chunk_mut().unwrap();
                let (old, operand) = (u64::from_le_bytes(*number), random.u64(..));
                self.results.push((buffer, number.to_vec()));
                let new = if opcode == FETCH_ADD { old.wrapping_add(operand) } else { operand };
                *number = new.to_le_bytes();
                atomically(NUMBER as u64, [operand, old], buffer)
            }
        };
        self.receives += u32::from(matches!(opcode, SEND | WRITE_IMMEDIATE));
        self.host.queue_send(&mut self.qp, opcode, &body);
    }
}

#[test]
fn rule_19_every_operation_recovers_in_both_directions_at_once() {
    let (mut gaps, mut repeats, mut timeouts, mut pauses) = (0, 0, 0, 0);
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut ends =
            [(LID, PEER), (PEER, LID)].map(|(own, peer)| End::new(patient_end(own, peer), random));
        for _ in 0..2000 {
            ends.swap(0, 1);
            let [end, peer] = &mut ends;
            if end.qp.receives < peer.receives && random.u8(..8) == 0 {
                end.host.post_receive(&mut end.qp, SLOT_BYTES);
            }
            let mut cable = Vec::new();
            for packet in end.host.run(MILLISECOND) {
                let anywhere = random.usize(..=cable.len());
                match random.u8(..40) {
                    0 | 1 => {}
                    2 => cable.extend([packet.clone(), packet]),
                    3 => cable.insert(anywhere, packet),
                    _ => cable.push(packet),
                }
            }
            cable.iter().for_each(|packet| peer.host.card.receive(peer.host.now, PORT, packet));
        }
        for _ in 0..2 {
            ends.swap(0, 1);
            let [End { host, results, peers_memory, .. }, peer] = &mut ends;
            let outcomes = host.outcomes();
            assert!(outcomes.iter().all(|it| it.2 == 0), "seed {seed}: {outcomes:?}");
            assert_eq!(outcomes.len(), REQUESTS + peer.receives as usize, "seed {seed}");
            assert!(
                results.iter().all(|(at, it)| host.load(*at, it.len()).0 == *it),
                "seed {seed}"
            );
            assert!(peer.host.load(peer.memory, NUMBER + 8).0 == *peers_memory, "seed {seed}");
            assert_eq!(host.card.poll_at(), None);
            host.expect_clean();
            let counters = host.card.counters();
            gaps += counters.response_gaps;
            repeats += counters.replies_repeated;
            timeouts += counters.ack_timeouts;
            pauses += counters.rnr_naks_sent;
        }
    }
    assert!([gaps, repeats, timeouts, pauses].iter().all(|&count| count > 40));
}

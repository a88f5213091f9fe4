//! Damaged and senseless packets.

use bareib_sockets::{BufferSize, Connection, Route};
use fastrand::Rng;
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use crate::peer::{Peer, ip_packet, tcp_packet};
use crate::rig::{FAMILIES, noise};

#[test]
fn each_bad_packet_is_counted_under_its_cause_and_draws_nothing() {
    let syn = tcp_packet(FAMILIES[0], Peer::new(1).syn());
    let changed = |at: usize, value: u8| {
        let mut bytes = syn.clone();
        bytes[at] = value;
        bytes
    };
    let resealed = |at, value| with_checksums(changed(at, value));
    for (bytes, cause) in [
        (Vec::new(), "ip_malformed"),
        (syn[..syn.len() - 1].to_vec(), "ip_malformed"),
        (changed(0, 0x55), "ip_malformed"),
        (changed(0, 0x44), "ip_malformed"),
        (resealed(32, 0xf0), "ip_malformed"),
        // SYN with FIN, an option of length zero, and port 0.
        (resealed(33, 0x03), "ip_malformed"),
        (resealed(41, 0), "ip_malformed"),
        (resealed(23, 0), "ip_malformed"),
        (ip_packet(IpProtocol::Icmp, &[0xff, 0xff]), "ip_malformed"),
        (changed(8, 1), "ip_bad_checksum"),
        (changed(24, 1), "ip_bad_checksum"),
        (ip_packet(IpProtocol::Icmp, &[8, 0, 0, 0, 0, 0, 0, 0]), "ip_bad_checksum"),
        (resealed(19, 3), "ip_wrong_address"),
        (resealed(19, 255), "ip_wrong_address"),
        (resealed(15, 2), "ip_wrong_address"),
        (resealed(12, 224), "ip_wrong_address"),
        // A fragment that ends in the middle of a unit.
        (resealed(6, 0x20), "ip_malformed"),
    ] {
        let mut peer = Peer::new(1);
        peer.machine.receive(peer.now, &bytes);
        assert_eq!(peer.machine.drops(), [(cause, 1)], "{bytes:02x?}");
        assert_eq!(peer.machine.sockets.connections_in_use(), 0);
        assert!(peer.run_for(1.0).is_empty());
    }
}

/// Makes the checksums of a packet without IP options right again.
fn with_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    let is_v6 = bytes[0] >> 4 == 6;
    let [from, to] = FAMILIES[usize::from(is_v6)].map(Into::into);
    TcpPacket::new_unchecked(&mut bytes[if is_v6 { 40 } else { 20 }..]).fill_checksum(&from, &to);
    if !is_v6 {
        Ipv4Packet::new_unchecked(&mut bytes).fill_checksum();
    }
    bytes
}

/// A peer that follows the dialogue just well enough to lead a connection through every state.
struct Fuzzer {
    peer: Peer,
    random: Rng,
    data: Vec<u8>,
    connection: Option<Connection>,
    /// The window that the machine last offered, unscaled.
    window: usize,
    established: usize,
}

impl Fuzzer {
    fn near(&mut self, number: TcpSeqNumber) -> TcpSeqNumber {
        let base = match self.random.u8(..24) {
            0 => self.random.i32(..),
            1 => i32::MIN,
            2 => self.random.i32(-70_000..140_000),
            3 => self.window as i32,
            4 => 2 * self.window as i32,
            5..9 => 0,
            _ => return number,
        };
        TcpSeqNumber(number.0.wrapping_add(base).wrapping_add(self.random.i32(-2..=2)))
    }

    fn send_segment(&mut self) {
        let next = self.peer.next;
        let (seq_number, ack_number) =
            (self.near(next.seq_number), next.ack_number.map(|it| self.near(it)));
        let random = &mut self.random;
        let lengths = [0, 0, 0, 1, random.usize(..3000), self.window.min(65_000), 65_000];
        let control = match random.u8(..40) {
            0 => TcpControl::Rst,
            1..4 => TcpControl::Fin,
            4..9 => TcpControl::Syn,
            _ => TcpControl::None,
        };
        let is_syn = control == TcpControl::Syn;
        let segment = TcpRepr {
            control,
            seq_number,
            ack_number: ack_number.filter(|_| !is_syn || random.bool()),
            window_len: [0, 1, next.window_len, random.u16(..)][random.usize(..4)],
            window_scale: (is_syn && random.bool()).then(|| random.u8(..16)),
            max_seg_size: is_syn.then(|| [0, 1, 2004, 65535][random.usize(..4)]),
            sack_permitted: is_syn && random.bool(),
            payload: &self.data[..random.choice(lengths).unwrap()],
            ..next
        };
        let mut bytes = tcp_packet(self.peer.ends, segment);
        if random.u8(..10) == 0 {
            let at =
                bytes.len() - segment.buffer_len() + random.usize(4..segment.buffer_len().min(40));
            bytes[at] = random.u8(..);
            bytes = with_checksums(bytes);
        }
        for _ in 0..[1, 1, 1, 4][random.usize(..4)] {
            self.peer.machine.receive(self.peer.now, &bytes);
        }
        if seq_number == next.seq_number && random.bool() {
            self.peer.next.seq_number += segment.segment_len();
        }
    }

    fn listen_for(&mut self, seconds: f64) {
        let heard = self.peer.run_for(seconds);
        for segment in heard.iter().filter(|it| it.control != TcpControl::Rst) {
            let next = &mut self.peer.next;
            next.seq_number = segment.ack_number.unwrap_or(next.seq_number);
            if segment.control == TcpControl::Syn || self.random.u8(..4) > 0 {
                next.ack_number = Some(segment.seq_number + segment.segment_len());
            }
            self.window = segment.window_len.into();
        }
    }

    fn act_as_service(&mut self) {
        let (now, machine) = (self.peer.now, &mut self.peer.machine);
        let Some(connection) = self.connection.take() else {
            self.connection = machine.accept();
            self.established += usize::from(self.connection.is_some());
            if self.connection.is_none() && self.random.u8(..8) == 0 {
                let size = [BufferSize::Small, BufferSize::Bulk][self.random.usize(..2)];
                self.connection =
                    machine.sockets.connect(now, (self.peer.ends[0], 1000).into(), size).ok();
            }
            let port = self.connection.as_ref().map(|it| machine.sockets.local_address(it).port());
            self.peer.next.dst_port = port.unwrap_or(crate::rig::PORT);
            return;
        };
        let count = [1, 100, 5000][self.random.usize(..3)];
        match self.random.u8(..30) {
            0 => return machine.sockets.abort(connection),
            1..3 => return machine.sockets.close(now, connection),
            3..6 => machine.sockets.finish(&connection),
            6..12 => _ = machine.sockets.receive_slice(&connection, &mut vec![0; 10 * count]),
            _ => _ = machine.sockets.send_slice(&connection, &self.data[..count]),
        }
        self.connection = Some(connection);
    }
}

#[test]
fn no_dialogue_panics_spins_or_keeps_a_slot() {
    let mut established = 0;
    for seed in 0..100 {
        let mut fuzzer = Fuzzer {
            peer: Peer { ends: FAMILIES[seed as usize % 2], ..Peer::new(seed) },
            random: Rng::with_seed(seed),
            data: noise(seed, 65_000),
            connection: None,
            window: 0,
            established: 0,
        };
        println!("seed {seed}");
        for _ in 0..3000 {
            match fuzzer.random.u8(..100) {
                0..50 => fuzzer.send_segment(),
                50..70 => fuzzer.act_as_service(),
                70..90 => fuzzer.listen_for(0.0),
                90..95 => fuzzer.listen_for(0.3),
                95 => fuzzer.listen_for(21.0),
                96 => fuzzer.peer.machine.wire.route = Route::Wait,
                _ => fuzzer.peer.machine.wire.set_mtu([300, 2044, 65520][fuzzer.random.usize(..3)]),
            }
        }
        let Fuzzer { mut peer, connection, .. } = fuzzer;
        connection.into_iter().for_each(|it| peer.machine.sockets.close(peer.now, it));
        peer.machine.wire.set_mtu(2044);
        peer.run_for(121.0);
        assert_eq!(peer.machine.sockets.connections_in_use(), 0);
        assert_eq!(peer.machine.sockets.counters().ip_bad_checksum, 0);
        established += fuzzer.established;
    }
    assert!(established > 300, "only {established} connections were accepted");
}

#[test]
fn random_payloads_of_any_protocol_are_survived() {
    let (mut peer, connection) = Peer::connected();
    let mut random = Rng::with_seed(1);
    for _ in 0..50_000 {
        let mut payload = noise(random.u64(..), random.usize(20..100));
        let bytes = match random.u8(..3) {
            0 => with_checksums(ip_packet(IpProtocol::Tcp, &payload)),
            1 => {
                let kind = random.choice([0, 3, 8, 11, payload[0]]).unwrap();
                payload[..2].copy_from_slice(&[kind, 0]);
                payload[8..12].copy_from_slice(&[random.u8(0x40..0x50), 0, 0, random.u8(..90)]);
                smoltcp::wire::Icmpv4Packet::new_unchecked(&mut payload).fill_checksum();
                ip_packet(IpProtocol::Icmp, &payload)
            }
            _ => ip_packet(random.u8(..).into(), &payload[random.usize(..=20)..]),
        };
        peer.machine.receive(peer.now, &bytes);
        peer.machine.wire.packets.clear();
    }
    peer.send(TcpRepr { payload: b"unharmed", ..peer.next });
    assert_eq!(peer.machine.read(&connection), (b"unharmed".to_vec(), None));
}

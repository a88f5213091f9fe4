//! One machine, and a peer whose every segment the test writes.

use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::Connection;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};

use crate::rig::{FAR, Machine, NEAR, PORT};

pub(crate) struct Peer {
    pub(crate) now: Instant,
    pub(crate) machine: Machine,
    /// The next segment, as far as it is known.
    pub(crate) next: TcpRepr<'static>,
}

impl Peer {
    pub(crate) fn new(seed: u64) -> Self {
        let next = TcpRepr {
            src_port: 1000,
            dst_port: PORT,
            control: TcpControl::None,
            // The numbers wrap soon.
            seq_number: TcpSeqNumber(i32::MAX - 1000),
            ack_number: None,
            window_len: 60_000,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        };
        Self { now: Instant::ZERO, machine: Machine::new(FAR, seed), next }
    }

    pub(crate) fn connected() -> (Self, Connection) {
        let mut peer = Self::new(1);
        peer.half_open();
        peer.send(peer.next);
        let connection = peer.machine.accept().unwrap();
        (peer, connection)
    }

    pub(crate) fn syn(&self) -> TcpRepr<'static> {
        let (window_scale, max_seg_size) = (Some(0), Some(2004));
        TcpRepr { control: TcpControl::Syn, window_scale, max_seg_size, ..self.next }
    }

    /// Sends a SYN and takes the answer. `next` then completes the handshake.
    pub(crate) fn half_open(&mut self) {
        self.send(self.syn());
        let answer = self.run_for(0.0)[0];
        self.next.seq_number += 1;
        self.next.ack_number = Some(answer.seq_number + 1);
    }

    pub(crate) fn send(&mut self, segment: TcpRepr) {
        self.machine.receive(self.now, &tcp_packet(segment));
    }

    /// Acknowledges `bytes` more, and offers `window_len`.
    pub(crate) fn acknowledge(&mut self, bytes: usize, window_len: u16) {
        self.next.ack_number = self.next.ack_number.map(|number| number + bytes);
        self.next.window_len = window_len;
        self.send(self.next);
    }

    /// What the machine has sent by the end of that time. Checksums are verified.
    pub(crate) fn run_for(&mut self, seconds: f64) -> Vec<TcpRepr<'static>> {
        let end = self.now + Duration::from_secs_f64(seconds);
        while let Some(next) = self.machine.transmit(self.now).filter(|&next| next <= end) {
            self.now = next;
        }
        self.now = end;
        let parse = |(_, bytes): (_, Vec<u8>)| {
            let packet = Ipv4Packet::new_checked(&*bytes.leak()).unwrap();
            let segment = TcpPacket::new_unchecked(packet.payload());
            TcpRepr::parse(&segment, &FAR.into(), &NEAR.into(), &Default::default()).unwrap()
        };
        self.machine.wire.packets.drain(..).map(parse).collect()
    }
}

pub(crate) fn ip_packet(next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let payload_len = payload.len();
    let header = Ipv4Repr { src_addr: NEAR, dst_addr: FAR, next_header, payload_len, hop_limit: 9 };
    let mut bytes = [&[0; 20], payload].concat();
    header.emit(&mut Ipv4Packet::new_unchecked(&mut bytes), &ChecksumCapabilities::default());
    bytes
}

pub(crate) fn tcp_packet(segment: TcpRepr) -> Vec<u8> {
    let mut bytes = vec![0; segment.buffer_len()];
    let mut packet = TcpPacket::new_unchecked(&mut bytes);
    segment.emit(&mut packet, &NEAR.into(), &FAR.into(), &ChecksumCapabilities::default());
    ip_packet(IpProtocol::Tcp, &bytes)
}

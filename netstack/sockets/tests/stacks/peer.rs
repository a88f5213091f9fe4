//! One machine, and a peer whose every segment the test writes.

use std::net::IpAddr;
use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::Connection;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};

use crate::rig::{FAMILIES, FAR, Machine, PORT};

pub(crate) struct Peer {
    pub(crate) now: Instant,
    pub(crate) machine: Machine,
    /// The peer's address and the machine's.
    pub(crate) ends: [IpAddr; 2],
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
        Self { now: Instant::ZERO, machine: Machine::new(FAR, seed), ends: FAMILIES[0], next }
    }

    pub(crate) fn connected() -> (Self, Connection) {
        Self::connected_between(FAMILIES[0])
    }

    pub(crate) fn connected_between(ends: [IpAddr; 2]) -> (Self, Connection) {
        let mut peer = Self { ends, ..Self::new(1) };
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
        self.machine.receive(self.now, &tcp_packet(self.ends, segment));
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
            let (header, payload) = split(bytes.leak());
            let [to, from] = self.ends.map(Into::into);
            assert_eq!((header.src_addr(), header.dst_addr()), (from, to));
            TcpRepr::parse(&TcpPacket::new_unchecked(payload), &from, &to, &Default::default())
                .unwrap()
        };
        self.machine.wire.packets.drain(..).map(parse).collect()
    }
}

/// The header and payload of a packet, as smoltcp reads them.
pub(crate) fn split(bytes: &[u8]) -> (IpRepr, &[u8]) {
    if bytes[0] >> 4 == 4 {
        let packet = Ipv4Packet::new_checked(bytes).unwrap();
        (
            smoltcp::wire::Ipv4Repr::parse(&packet, &Default::default()).unwrap().into(),
            packet.payload(),
        )
    } else {
        let packet = Ipv6Packet::new_checked(bytes).unwrap();
        (smoltcp::wire::Ipv6Repr::parse(&packet).unwrap().into(), packet.payload())
    }
}

pub(crate) fn ip_packet(next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    packet_between(FAMILIES[0], next_header, payload)
}

pub(crate) fn packet_between([from, to]: [IpAddr; 2], next: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), next, payload.len(), 9);
    let mut bytes = [&vec![0; header.header_len()], payload].concat();
    header.emit(&mut bytes[..], &ChecksumCapabilities::default());
    bytes
}

pub(crate) fn tcp_packet(ends: [IpAddr; 2], segment: TcpRepr) -> Vec<u8> {
    let mut bytes = vec![0; segment.buffer_len()];
    let mut packet = TcpPacket::new_unchecked(&mut bytes);
    segment.emit(&mut packet, &ends[0].into(), &ends[1].into(), &ChecksumCapabilities::default());
    packet_between(ends, IpProtocol::Tcp, &bytes)
}

/// A UDP header and `data`, with smoltcp's checksum.
pub(crate) fn udp_payload(
    ends: [IpAddr; 2],
    [src_port, dst_port]: [u16; 2],
    data: &[u8],
) -> Vec<u8> {
    let mut bytes = vec![0; 8 + data.len()];
    smoltcp::wire::UdpRepr { src_port, dst_port }.emit(
        &mut smoltcp::wire::UdpPacket::new_unchecked(&mut bytes),
        &ends[0].into(),
        &ends[1].into(),
        data.len(),
        |room| room.copy_from_slice(data),
        &ChecksumCapabilities::default(),
    );
    bytes
}

pub(crate) fn udp_packet(ends: [IpAddr; 2], ports: [u16; 2], data: &[u8]) -> Vec<u8> {
    packet_between(ends, IpProtocol::Udp, &udp_payload(ends, ports, data))
}

//! The socket layer and the DHCP client, facing any series of IP packets.
//!
//! Sequence numbers, ports and transaction IDs in the input count from those that the stack last
//! sent, so zero is always the expected value.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bareib_dhcp::{ClientId, Dhcp};
use bareib_platform::{Instant, earliest};
use bareib_sockets::{BufferSize, Connection, EchoRequest, Listener, UdpEcho};

use crate::Target;
use crate::input::{Input, piece};
use crate::memory::Memory;
use crate::packets::*;
use crate::stack::Stack;

pub(super) const TARGET: Target = Target { name: "ip", run, seeds, quick_cases: 3000 };

const MAX_STEPS: usize = 200;
/// A stack that asks to be called this often while the clock stands still is spinning.
const MAX_PASSES_AT_ONCE: usize = 1000;
const SMALL_PORT: u8 = 7;
const BULK_PORT: u8 = 9;
const DHCP_SERVER: u8 = 67;
const DHCP_CLIENT: u8 = 68;
const FIN: u8 = 1;
const SYN: u8 = 2;
const ACK: u8 = 0x10;

const PACKET: u8 = 0;
/// A packet with zeros added, whose lengths and checksums are made right.
const MENDED: u8 = 1;
const WAIT: u8 = 2;
const PING: u8 = 3;
const CONNECT: u8 = 4;
const WRITE: u8 = 5;
const READ: u8 = 6;
const FINISH: u8 = 7;
const CLOSE: u8 = 8;

/// What the stack last said to one port of the peer.
#[derive(Clone, Copy, Default)]
struct Expected {
    port: u16,
    sequence: u32,
    acknowledgement: u32,
}

struct Rig {
    now: Instant,
    stack: Stack,
    dhcp: Dhcp,
    echo: UdpEcho,
    listeners: [Listener; 2],
    connections: Vec<Connection>,
    expected: HashMap<u16, Expected>,
    transaction: u32,
    /// The ICMP header of the last ping.
    ping: [u8; 8],
    replies: usize,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap())
}

fn add(bytes: &mut [u8], at: usize, base: u32) {
    let sum = word(bytes, at).wrapping_add(base);
    bytes[at..at + 4].copy_from_slice(&sum.to_be_bytes());
}

impl Rig {
    fn make_absolute(&self, packet: &mut [u8]) {
        let Some((protocol, at)) = payload_at(packet) else { return };
        match (protocol, &mut packet[at..]) {
            (TCP, segment) if segment.len() >= 20 => {
                let port = (word(segment, 0) >> 16) as u16;
                let expected = self.expected.get(&port).copied().unwrap_or_default();
                if segment[2..4] == [0, 0] {
                    add(segment, 0, expected.port.into());
                }
                add(segment, 4, expected.sequence);
                add(segment, 8, expected.acknowledgement);
            }
            (UDP, datagram @ [_, _, 0, DHCP_CLIENT, ..]) if datagram.len() >= 16 => {
                add(datagram, 12, self.transaction);
            }
            (ICMP, reply @ [0, ..]) | (ICMP6, reply @ [129, ..]) if reply.len() >= 8 => {
                add(reply, 4, word(&self.ping, 4));
            }
            _ => {}
        }
    }

    fn note(&mut self, packet: &[u8]) {
        let Some((protocol, at)) = payload_at(packet) else { return self.replies += 1 };
        match (protocol, &packet[at..]) {
            (TCP, segment) => {
                let data = segment.len() - usize::from(segment[12] >> 4) * 4;
                let length = data as u32 + u32::from(segment[13] & (SYN | FIN) != 0);
                let expected = Expected {
                    port: (word(segment, 0) >> 16) as u16,
                    sequence: word(segment, 8),
                    acknowledgement: word(segment, 4).wrapping_add(length),
                };
                self.expected.insert(word(segment, 0) as u16, expected);
            }
            (UDP, datagram @ [0, DHCP_CLIENT, 0, DHCP_SERVER, ..]) => {
                return self.transaction = word(datagram, 12);
            }
            (ICMP, request @ [8, ..]) | (ICMP6, request @ [128, ..]) => {
                self.ping.copy_from_slice(&request[..8]);
            }
            _ => {}
        }
        self.replies += 1;
    }

    /// Does all that is due, and returns when there is more.
    fn settle(&mut self) -> Option<Instant> {
        for _ in 0..MAX_PASSES_AT_ONCE {
            let sockets = &mut self.stack.sockets;
            self.connections.extend(self.listeners.iter().filter_map(|it| sockets.accept(it)));
            self.echo.poll(self.now, sockets);
            while sockets.next_echo_event().is_some() {}
            if let Some(event) = self.dhcp.poll(self.now, sockets) {
                assert!(!event.to_string().contains(char::is_control), "{event}");
                self.replies += 1;
            }
            self.stack.transmit(self.now);
            std::mem::take(&mut self.stack.wire.0).iter().for_each(|packet| self.note(packet));
            let next = earliest([self.stack.sockets.poll_at(), self.dhcp.poll_at()]);
            if next.is_none_or(|at| at > self.now) {
                return next;
            }
        }
        panic!("the stack spins at {}", self.now);
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(next) = self.settle().filter(|&next| next < end) {
            self.now = next;
        }
        self.now = end;
    }

    fn step(&mut self, step: u8, input: &mut Input) {
        let (peers, sockets) = ([IpAddr::from(v4(2)), v6(2).into()], &mut self.stack.sockets);
        match step {
            PACKET => self.stack.receive(self.now, &input.piece()),
            MENDED => {
                let (zeros, mut packet) = (input.usize(..256) * 64, input.piece());
                packet.resize(packet.len() + zeros, 0);
                self.make_absolute(&mut packet);
                mend_lengths(&mut packet);
                mend_checksums(&mut packet);
                self.stack.receive(self.now, &packet);
            }
            WAIT => self.run_for(input.pause()),
            PING => {
                _ = sockets.request_echo(EchoRequest::new(input.pick(&peers), 1, input.u16(..)))
            }
            CONNECT => {
                let peer = (input.pick(&peers), input.u16(..256)).into();
                let size = input.pick(&[BufferSize::Small, BufferSize::Bulk]);
                self.connections.extend(sockets.connect(self.now, peer, size));
            }
            _ => {
                let (index, amount) = (input.usize(..256), input.usize(..256));
                let Some(index) = index.checked_rem(self.connections.len()) else { return };
                let (connection, amount) = (&self.connections[index], amount * amount);
                match step {
                    WRITE => _ = sockets.send_with(connection, |room| room.len().min(amount)),
                    READ => _ = sockets.receive_with(connection, |data| data.len().min(amount)),
                    FINISH => sockets.finish(connection),
                    _ => sockets.close(self.now, self.connections.remove(index)),
                }
            }
        }
    }
}

fn run(bytes: &[u8]) -> bool {
    // SAFETY: all that uses the arena is declared later, and so is dropped sooner.
    let (_memory, mut arena) = unsafe { Memory::new() };
    let (mut input, mut stack, now) = (Input::new(bytes), Stack::new(&mut arena, 1), Instant::ZERO);
    let sockets = &mut stack.sockets;
    let mut rig = Rig {
        now,
        dhcp: Dhcp::new(sockets, 1).unwrap(),
        echo: UdpEcho::new(sockets).unwrap(),
        listeners: [(SMALL_PORT, BufferSize::Small), (BULK_PORT, BufferSize::Bulk)]
            .map(|(port, size)| sockets.listen(port.into(), size, 2).unwrap()),
        stack,
        connections: Vec::new(),
        expected: HashMap::new(),
        transaction: 0,
        ping: [0; 8],
        replies: 0,
    };
    rig.dhcp.link_up(now, ClientId::from_port_guid(1));
    rig.settle();
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(CLOSE + 1) else { break };
        rig.step(step, &mut input);
        rig.settle();
    }
    let replies = rig.replies;

    rig.dhcp.link_down();
    while let Some(connection) = rig.connections.pop() {
        rig.stack.sockets.close(rig.now, connection);
        rig.settle();
    }
    rig.run_for(Duration::from_secs(600));
    assert_eq!(rig.stack.sockets.connections_in_use(), 0, "a connection is never let go");
    rig.stack.receive(rig.now, &echo_request(v4(1).into(), b"alive"));
    rig.stack.transmit(rig.now);
    assert!(rig.stack.wire.0.iter().any(|packet| packet.ends_with(b"alive")));
    replies > 0
}

fn mended(packet: &[u8]) -> Vec<u8> {
    piece(&[MENDED, 0], packet)
}

fn dialogue(to: IpAddr, port: u8) -> Vec<u8> {
    let segment = |sequence: u8, flags, options: &[u8], data: &[u8]| {
        let offset = (5 + options.len() as u8 / 4) << 4;
        let start = [0, 99, 0, port, 0, 0, 0, sequence, 0, 0, 0, 0, offset, flags, 0x40, 0];
        mended(&packet(to, TCP, &[&start, &[0; 4][..], options, data].concat()))
    };
    let options = [2, 4, 5, 0, 3, 3, 2, 1, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0];
    let opening = match port {
        0 => [vec![CONNECT, to.is_ipv6().into(), 99, 1], segment(0, SYN | ACK, &options, b"")],
        _ => [segment(0, SYN, &options, b""), segment(0, ACK, &[], b"")],
    };
    let rest = [
        segment(4, ACK, &[], b"late"),
        segment(0, ACK, &[], b"soon"),
        vec![READ, 0, 9, WRITE, 0, 99, WAIT, 9],
        segment(0, ACK, &[], b""),
        vec![FINISH, 0, 0],
        segment(0, ACK | FIN, &[], b""),
        vec![WAIT, 14, CLOSE, 0, 0],
    ];
    [opening.concat(), rest.concat()].concat()
}

fn fragments(to: IpAddr) -> Vec<u8> {
    let whole = echo_request(to, &[7; 16]);
    let (protocol, at) = payload_at(&whole).unwrap();
    let fragment = |(index, part): (usize, &[u8])| {
        let (index, more) = (index as u8, u8::from(index < 2));
        if to.is_ipv6() {
            let header = [protocol, 0, 0, index << 3 | more, 0, 0, 0, 1];
            return mended(&packet(to, 44, &[&header, part].concat()));
        }
        mended(&[&whole[..6], &[more << 5, index], &whole[8..at], part].concat())
    };
    whole[at..].chunks(8).enumerate().rev().flat_map(fragment).collect()
}

fn lease() -> Vec<u8> {
    let reply = |kind| {
        let mut message = vec![0; 236];
        message[..2].copy_from_slice(&[2, 32]);
        message[16..20].copy_from_slice(&v4(1).octets());
        message.extend([99, 130, 83, 99, 53, 1, kind, 54, 4, 10, 0, 0, 2, 51, 4, 0, 0, 0, 60]);
        message
            .extend([1, 4, 255, 255, 255, 0, 3, 4, 10, 0, 0, 9, 58, 4, 0, 0, 0, 9, 52, 1, 3, 255]);
        mended(&packet(Ipv4Addr::BROADCAST, UDP, &udp(DHCP_SERVER, DHCP_CLIENT, &message)))
    };
    [reply(2), reply(5), vec![WAIT, 14], reply(5), vec![WAIT, 15], reply(6)].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let options = [&[UDP, 0, 1, 4, 0, 0, 0, 0][..], &udp(99, 7, b"options")].concat();
    let mut seeds = vec![lease(), mended(&packet(v6(1), 0, &options))];
    let families = [(IpAddr::from(v4(1)), ICMP, 0, 3), (v6(1).into(), ICMP6, 129, 2)];
    for (to, icmp, echo_reply, error) in families {
        let ping = vec![PING, to.is_ipv6().into(), 0, 0];
        let quote = [&[error, 4, 0, 0, 0, 0, 5, 0][..], &echo_request(to, b"")].concat();
        seeds.extend([0, SMALL_PORT, BULK_PORT].map(|port| dialogue(to, port)));
        seeds.extend([
            fragments(to),
            piece(&[PACKET], &echo_request(to, b"ping")),
            piece(&[MENDED, 99], &packet(to, UDP, &udp(99, 7, b"large"))),
            mended(&packet(to, UDP, &udp(99, 8, b"closed"))),
            [ping.clone(), mended(&packet(to, icmp, &[echo_reply, 0, 0, 0, 0, 0, 0, 0]))].concat(),
            [ping, mended(&packet(to, icmp, &quote))].concat(),
        ]);
    }
    seeds
}

//! Two machines and the link between them.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::task::Poll;
use std::time::Duration;

use bareib_perf::{Client, Error, Servers};
use bareib_platform::{Arena, Instant, earliest};
use bareib_sockets::{BufferSize, Config, Connection, InterfaceAddress, Link, Route, Sockets};

pub(crate) const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
pub(crate) const LINK_MBITS: f64 = 100.0;
const MTU: usize = 16_000;
const QUEUE_PACKETS: usize = 16;
const PROTOCOL_OFFSET: usize = 9;
const UDP: u8 = 17;
/// What fills the pools' buffers at the start, as an earlier connection's secrets would.
pub(crate) const STALE: u8 = 0xee;

/// One direction of the link.
#[derive(Default)]
pub(crate) struct Wire {
    now: Instant,
    /// With the time at which each arrives.
    packets: VecDeque<(Instant, Vec<u8>)>,
    /// When all that was sent so far has left.
    free_at: Instant,
    /// Added to each packet's time on the link.
    pub(crate) delay: Duration,
    /// What befalls each UDP packet, by its count from 1: a further delay, or loss.
    pub(crate) fate: Option<fn(u64) -> Option<Duration>>,
    pub(crate) udp_packets: u64,
    pub(crate) udp_bytes: usize,
    pub(crate) is_cut: bool,
    pub(crate) last_packet: Vec<u8>,
    pub(crate) carried_stale_bytes: bool,
}

impl Link for Wire {
    type Packet = Vec<u8>;

    fn route(&mut self, _: IpAddr) -> Route {
        match QUEUE_PACKETS.saturating_sub(self.packets.len()) {
            0 => Route::Wait,
            room => Route::ready(MTU, room),
        }
    }

    fn allocate(&mut self, bytes: usize) -> Option<Vec<u8>> {
        Some(vec![0; bytes])
    }

    fn send(&mut self, _: IpAddr, packet: Vec<u8>) {
        self.carried_stale_bytes |= packet.as_chunks().0.contains(&[STALE; 8]);
        self.last_packet.clone_from(&packet);
        let time = Duration::from_secs_f64(packet.len() as f64 * 8e-6 / LINK_MBITS);
        self.free_at = self.free_at.max(self.now) + time;
        let mut fate = Some(Duration::ZERO);
        if packet[PROTOCOL_OFFSET] == UDP {
            self.udp_packets += 1;
            self.udp_bytes += packet.len();
            fate = self.fate.map_or(fate, |fate| fate(self.udp_packets));
        }
        if let Some(delay) = fate.filter(|_| !self.is_cut) {
            let arrival = self.free_at + self.delay + delay;
            let place = self.packets.partition_point(|&(other, _)| other <= arrival);
            self.packets.insert(place, (arrival, packet));
        }
    }
}

pub(crate) struct Machine {
    pub(crate) sockets: Sockets,
    pub(crate) wire: Wire,
}

impl Machine {
    fn new(address: Ipv4Addr) -> Self {
        let mut config = Config::default();
        config.address = InterfaceAddress::new(address, 24);
        config.bulk.buffer_bytes = 256 << 10;
        config.large_datagrams = 4;
        let mut arena = Arena::without_devices(vec![STALE; 14 << 20].leak());
        let sockets = Sockets::new(&mut arena, &config, address.to_bits().into()).unwrap();
        Self { sockets, wire: Wire::default() }
    }

    fn receive(&mut self, now: Instant, from: &mut Wire) {
        self.wire.now = now;
        while let Some((_, packet)) = from.packets.pop_front_if(|(arrival, _)| *arrival <= now) {
            self.sockets.receive(now, &mut self.wire, &mut packet.clone());
        }
    }

    fn transmit(&mut self, now: Instant) -> Option<Instant> {
        self.sockets.transmit(now, &mut self.wire, 64);
        earliest([self.sockets.poll_at(), self.wire.packets.front().map(|&(at, _)| at)])
    }
}

pub(crate) struct Run {
    pub(crate) client: Client,
    pub(crate) output: String,
    pub(crate) outcome: Poll<Result<(), Error>>,
}

pub(crate) struct Pair {
    pub(crate) now: Instant,
    pub(crate) near: Machine,
    pub(crate) far: Machine,
    pub(crate) servers: Servers,
    pub(crate) log: String,
    pub(crate) runs: Vec<Run>,
}

impl Pair {
    pub(crate) fn new() -> Self {
        let (near, mut far) = (Machine::new(Ipv4Addr::new(10, 0, 0, 1)), Machine::new(SERVER));
        let servers = Servers::new(&mut far.sockets).unwrap();
        Self { now: Instant::ZERO, near, far, servers, log: String::new(), runs: Vec::new() }
    }

    /// Starts a command on the near machine.
    pub(crate) fn start(&mut self, command: &str) {
        let command = format!("{command} -c {SERVER}");
        let mut words = command.split(' ');
        let client = match words.next() {
            Some("iperf") => Client::iperf2(words),
            _ => Client::iperf3(words),
        };
        self.runs.push(Run {
            client: client.unwrap(),
            output: String::new(),
            outcome: Poll::Pending,
        });
    }

    /// Wakes only when something has asked to be woken, so a missing deadline shows as a hang.
    pub(crate) fn run_for(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while let Some(next) = self.step().filter(|&next| next <= end) {
            self.now = next.max(self.now + Duration::from_micros(1));
        }
        self.now = self.now.max(end);
    }

    fn step(&mut self) -> Option<Instant> {
        let Self { now, near, far, servers, log, runs } = self;
        near.receive(*now, &mut far.wire);
        far.receive(*now, &mut near.wire);
        servers.poll(*now, &mut far.sockets, log);
        for run in runs.iter_mut() {
            run.outcome = run.client.poll(*now, &mut near.sockets, &mut run.output);
        }
        let stacks = [near.transmit(*now), far.transmit(*now), servers.poll_at()];
        earliest(runs.iter().map(|run| run.client.poll_at()).chain(stacks))
    }

    /// Runs a command of at most a second to its good end, and returns its output.
    pub(crate) fn run(&mut self, command: &str) -> String {
        self.start(command);
        self.run_for(2.0);
        let Run { outcome, output, .. } = self.runs.pop().unwrap();
        assert_eq!(outcome, Poll::Ready(Ok(())), "{command}:\n{output}{}", self.log);
        assert!(!self.near.wire.carried_stale_bytes && !self.far.wire.carried_stale_bytes);
        output
    }

    /// A connection to the far machine, on which the test itself speaks.
    pub(crate) fn dial(&mut self, port: u16, opening: &[u8]) -> Connection {
        let peer = (SERVER, port).into();
        let connection = self.near.sockets.connect(self.now, peer, BufferSize::Bulk).unwrap();
        self.run_for(0.01);
        self.say(&connection, opening);
        connection
    }

    pub(crate) fn say(&mut self, connection: &Connection, bytes: &[u8]) {
        assert_eq!(self.near.sockets.send_slice(connection, bytes), Ok(bytes.len()));
        self.run_for(0.01);
    }

    pub(crate) fn heard(&mut self, connection: &Connection) -> Vec<u8> {
        let mut bytes = vec![0; 4096];
        let count = self.near.sockets.receive_slice(connection, &mut bytes).unwrap_or(0);
        bytes[..count].to_vec()
    }

    /// Lets every close run its course.
    pub(crate) fn assert_nothing_is_held(&mut self) {
        self.run_for(31.0);
        let held = [&self.near, &self.far].map(|machine| machine.sockets.connections_in_use());
        assert_eq!((held, self.servers.poll_at()), ([0, 0], None), "{}", self.log);
        // Of the 20 UDP sockets, the iperf2 server keeps one.
        for (machine, free) in [(&mut self.near, 20), (&mut self.far, 19)] {
            let sockets = Vec::from_iter((1..).map_while(|it| machine.sockets.bind_udp(it).ok()));
            assert_eq!(sockets.len(), free);
            sockets.into_iter().for_each(|socket| machine.sockets.unbind_udp(socket));
        }
    }
}

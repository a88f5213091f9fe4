//! Two machines and the link between them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::task::Poll;
use std::time::Duration;

use bareib_platform::{Arena, Instant, earliest};
use bareib_sockets::{
    Abilities, Addresses, BufferSize, Checksums, Config, Connection, InterfaceAddress, Link,
    Listener, Offload, Pool, Route, Sockets, StreamError, UdpSocket,
};
use fastrand::Rng;

use crate::offloads;

pub(crate) const NEAR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub(crate) const FAR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
/// The near and far address, in each family.
pub(crate) const FAMILIES: [[IpAddr; 2]; 2] =
    [[IpAddr::V4(NEAR), IpAddr::V4(FAR)], [v6(GLOBAL, NEAR), v6(GLOBAL, FAR)]];
pub(crate) const LINK_LOCAL: u16 = 0xfe80;
pub(crate) const GLOBAL: u16 = 0xfd00;
/// Both machines listen here, with bulk buffers.
pub(crate) const PORT: u16 = 7;
pub(crate) const BACKLOG: usize = 2;
/// The number of connections in each pool.
pub(crate) const POOL: usize = 4;
pub(crate) const SMALL_BYTES: usize = 4096;
pub(crate) const BULK_BYTES: usize = 128 << 10;
/// What a packet buffer holds before it is written.
pub(crate) const STALE: u8 = 0xee;
const LATENCY: Duration = Duration::from_micros(50);
/// A stack that asks to be called this often while the clock stands still is spinning.
const MAX_STEPS_AT_ONCE: usize = 2000;

/// The IPv6 address under `prefix` of the machine that has `address`.
pub(crate) const fn v6(prefix: u16, address: Ipv4Addr) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(prefix, 0, 0, 0, 0, 0, 0, address.octets()[3] as u16))
}

pub(crate) fn addresses(address: Ipv4Addr, prefixes: &[u16]) -> Addresses {
    let mut addresses = Addresses::default();
    addresses.v4 = InterfaceAddress::new(address, 24);
    for &prefix in prefixes {
        let IpAddr::V6(own) = v6(prefix, address) else { unreachable!() };
        addresses.v6.push(own).unwrap();
    }
    addresses
}

/// One direction of the link.
pub(crate) struct Wire {
    now: Instant,
    random: Rng,
    /// With the time at which each arrives, in that order.
    pub(crate) packets: Vec<(Instant, Vec<u8>)>,
    pub(crate) route: Route,
    /// A destination whose route is still being found.
    pub(crate) unresolved: Option<IpAddr>,
    /// How many packets can be under way before the route says to wait.
    pub(crate) depth: usize,
    pub(crate) has_buffers: bool,
    pub(crate) loss_percent: u8,
    /// How many packets are delayed, and how many repeated.
    pub(crate) disorder_percent: u8,
    /// Packets to lose, by their place among all that are sent.
    pub(crate) doomed: Vec<usize>,
    pub(crate) sent: usize,
    pub(crate) sent_bytes: usize,
    pub(crate) large_sends: usize,
    pub(crate) largest_bytes: usize,
}

impl Wire {
    pub(crate) fn set_mtu(&mut self, mtu: usize) {
        (self.route, self.largest_bytes) = (Route::ready(mtu, 8), 0);
    }

    /// Gives the route the offloads of a card.
    pub(crate) fn offload(&mut self) {
        let mut all = Abilities::default();
        (all.checksums, all.large_send_bytes) = (true, Some(65520));
        if let Route::Ready { abilities, .. } = &mut self.route {
            *abilities = all;
        }
    }

    fn happens(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }
}

impl Link for Wire {
    type Packet = Vec<u8>;

    fn route(&mut self, destination: IpAddr) -> Route {
        let is_held = self.unresolved == Some(destination) || self.packets.len() >= self.depth;
        if is_held { Route::Wait } else { self.route }
    }

    fn allocate(&mut self, bytes: usize) -> Option<Vec<u8>> {
        self.has_buffers.then(|| vec![STALE; bytes])
    }

    fn send_offloaded(&mut self, destination: IpAddr, packet: Vec<u8>, offload: Offload) {
        self.large_sends += usize::from(offload != Offload::Checksums);
        offloads::apply(&packet, offload).into_iter().for_each(|it| self.send(destination, it));
    }

    fn send(&mut self, _: IpAddr, packet: Vec<u8>) {
        let is_doomed = self.doomed.contains(&self.sent);
        self.sent += 1;
        self.sent_bytes += packet.len();
        self.largest_bytes = self.largest_bytes.max(packet.len());
        let copies = usize::from(!self.happens(self.loss_percent) && !is_doomed)
            + usize::from(self.happens(self.disorder_percent));
        for _ in 0..copies {
            let is_late = self.happens(self.disorder_percent);
            let arrival = self.now + LATENCY * if is_late { self.random.u32(2..20) } else { 1 };
            let place = self.packets.partition_point(|(other, _)| *other <= arrival);
            self.packets.insert(place, (arrival, packet.clone()));
        }
    }
}

pub(crate) struct Machine {
    pub(crate) sockets: Sockets,
    pub(crate) listener: Listener,
    pub(crate) wire: Wire,
    /// What the link says of arriving packets.
    pub(crate) checksums: Checksums,
}

impl Machine {
    pub(crate) fn new(address: Ipv4Addr, seed: u64) -> Self {
        let mut config = Config::default();
        config.large_datagrams = 2;
        config.small = Pool { connections: POOL, buffer_bytes: SMALL_BYTES };
        config.bulk = Pool { connections: POOL, buffer_bytes: BULK_BYTES };
        let mut arena = Arena::without_devices(vec![0; 2600 << 10].leak());
        let mut random = Rng::with_seed(seed ^ u64::from(address.to_bits()) << 32);
        let mut sockets = Sockets::new(&mut arena, &config, random.u64(..)).unwrap();
        sockets.set_addresses(&addresses(address, &[LINK_LOCAL, GLOBAL]));
        let listener = sockets.listen(PORT, BufferSize::Bulk, BACKLOG).unwrap();
        let wire = Wire {
            now: Instant::ZERO,
            random,
            packets: Vec::new(),
            route: Route::ready(2044, 8),
            unresolved: None,
            depth: usize::MAX,
            has_buffers: true,
            loss_percent: 0,
            disorder_percent: 0,
            doomed: Vec::new(),
            sent: 0,
            sent_bytes: 0,
            large_sends: 0,
            largest_bytes: 0,
        };
        Self { sockets, listener, wire, checksums: Checksums::Unknown }
    }

    pub(crate) fn receive(&mut self, now: Instant, packet: &[u8]) {
        self.wire.now = now;
        self.sockets.receive_in_batch(now, &mut self.wire, &mut packet.to_vec(), self.checksums);
    }

    /// Sends all that is due, and returns when the stack next wants to be called.
    pub(crate) fn transmit(&mut self, now: Instant) -> Option<Instant> {
        self.wire.now = now;
        for _ in 0..MAX_STEPS_AT_ONCE {
            if self.sockets.poll_at().is_none_or(|at| at > now) {
                return self.sockets.poll_at();
            }
            self.sockets.transmit(now, &mut self.wire, 16 << 10);
        }
        panic!("the stack spins at {now}");
    }

    pub(crate) fn accept(&mut self) -> Option<Connection> {
        self.sockets.accept(&self.listener)
    }

    /// All that can be read now, and why there is no more if that is for good.
    pub(crate) fn read(&mut self, connection: &Connection) -> (Vec<u8>, Option<StreamError>) {
        let mut bytes = Vec::new();
        loop {
            let outcome = self.sockets.receive_with(connection, |stretch| {
                bytes.extend(stretch);
                stretch.len()
            });
            if !outcome.is_ok_and(|count| count > 0) {
                return (bytes, outcome.err());
            }
        }
    }

    pub(crate) fn write(&mut self, connection: &Connection, bytes: &[u8]) {
        assert_eq!(self.sockets.send_slice(connection, bytes), Ok(bytes.len()));
    }

    /// Takes in `packet`, and returns all that is sent at once.
    pub(crate) fn answers(&mut self, packet: &[u8]) -> Vec<Vec<u8>> {
        self.receive(self.wire.now, packet);
        self.sent()
    }

    pub(crate) fn sent(&mut self) -> Vec<Vec<u8>> {
        self.transmit(self.wire.now);
        self.wire.packets.drain(..).map(|(_, packet)| packet).collect()
    }

    pub(crate) fn join(&mut self, group: IpAddr) {
        let mut own = addresses(FAR, &[LINK_LOCAL, GLOBAL]);
        own.groups.push(group).unwrap();
        self.sockets.set_addresses(&own);
    }

    /// The data of the oldest datagram.
    pub(crate) fn read_datagram(&mut self, socket: &UdpSocket) -> Option<Vec<u8>> {
        let mut data = vec![0; 1 << 16];
        let datagram = self.sockets.receive_datagram(socket, &mut data)?;
        data.truncate(datagram.bytes);
        Some(data)
    }

    /// The counters of trouble that are not zero.
    pub(crate) fn drops(&self) -> Vec<(&'static str, u64)> {
        self.sockets
            .counters()
            .named()
            .filter(|&(name, count)| count > 0 && name != "tcp_coalesced")
            .collect()
    }
}

pub(crate) struct Pair {
    pub(crate) now: Instant,
    pub(crate) near: Machine,
    pub(crate) far: Machine,
    /// The address that the near machine dials.
    pub(crate) target: IpAddr,
}

impl Pair {
    pub(crate) fn new(seed: u64) -> Self {
        let [near, far] = [NEAR, FAR].map(|address| Machine::new(address, seed));
        Self { now: Instant::ZERO, near, far, target: FAR.into() }
    }

    /// Two machines, and the near and far end of a connection between them.
    pub(crate) fn connected(seed: u64) -> (Self, Connection, Connection) {
        Self::connected_to(FAR.into(), seed)
    }

    pub(crate) fn connected_to(target: IpAddr, seed: u64) -> (Self, Connection, Connection) {
        let mut pair = Self { target, ..Self::new(seed) };
        let near = pair.dial(PORT, BufferSize::Bulk);
        assert_eq!(pair.near.sockets.handshake(&near), Poll::Ready(Ok(())));
        let far = pair.far.accept().unwrap();
        (pair, near, far)
    }

    pub(crate) fn dial(&mut self, port: u16, size: BufferSize) -> Connection {
        let connection =
            self.near.sockets.connect(self.now, (self.target, port).into(), size).unwrap();
        self.run_for(0.001);
        connection
    }

    pub(crate) fn set_loss_percent(&mut self, percent: u8) {
        (self.near.wire.loss_percent, self.far.wire.loss_percent) = (percent, percent);
    }

    pub(crate) fn in_use(&self) -> [usize; 2] {
        [&self.near, &self.far].map(|machine| machine.sockets.connections_in_use())
    }

    /// Wakes only when something has asked to be woken, so a lost timer shows as a stall.
    pub(crate) fn run_for(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while let Some(next) = self.step().filter(|&next| next <= end) {
            self.now = next;
        }
        self.now = end;
    }

    fn step(&mut self) -> Option<Instant> {
        let Self { now, near, far, .. } = self;
        let turn = |machine: &mut Machine, from: &mut Wire| {
            let arrived = from.packets.partition_point(|(arrival, _)| arrival <= now);
            from.packets.drain(..arrived).for_each(|(_, packet)| machine.receive(*now, &packet));
            machine.transmit(*now)
        };
        let stacks = [turn(near, &mut far.wire), turn(far, &mut near.wire)];
        let arrivals = [near, far].map(|it| it.wire.packets.first().map(|(arrival, _)| *arrival));
        earliest(stacks.into_iter().chain(arrivals))
    }
}

pub(crate) fn noise(seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

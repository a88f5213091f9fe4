//! A node with a monitor, and a client at the other end of an in-memory link.

use std::cell::Cell;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bareib_infiniband::{Lid, PKey, PortNumber};
use bareib_monitor::{Gauge, LinkUp, Monitor, Neighbour, PORT, Source};
use bareib_platform::{Arena, Counter, Instant, counters, earliest};
use bareib_sockets::{BufferSize, Config, Connection, InterfaceAddress, Sockets, StreamError};
use bareib_test_link::Wire;

const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
const LATENCY: Duration = Duration::from_micros(50);

counters! {
    /// A few counters of each kind.
    pub(crate) struct Counters {
        /// Bytes received.
        rx_bytes: routine,
        /// Frames that are "short",
        /// or end in \.
        runts,
        /// Frames that are too long.
        giants,
    }
}

pub(crate) struct Node {
    pub(crate) name: Option<String>,
    pub(crate) down_reason: Option<&'static str>,
    pub(crate) neighbours: Vec<Neighbour>,
    pub(crate) counters: Counters,
    /// How often the monitor has asked for the link.
    pub(crate) readings: Cell<usize>,
}

/// A neighbour whose every field is as long as it can be.
pub(crate) fn widest_neighbour(index: u16) -> Neighbour {
    let mut segments = [0xfd00; 8];
    segments[7] = 0x1000 + index;
    let mut neighbour = Neighbour::new(Ipv6Addr::from(segments).into(), "unreachable");
    neighbour.link_address = Some([0xab; 20]);
    (neighbour.lid, neighbour.mtu) = (Some(Lid(40_000 + index)), Some(65_520));
    neighbour
}

impl Source for Node {
    fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn version(&self) -> &str {
        "1.2.3"
    }

    fn card(&self) -> Option<impl Display> {
        self.down_reason.is_none().then_some("ConnectX-3")
    }

    fn mode(&self) -> impl Display {
        "connected"
    }

    fn link(&self) -> Result<LinkUp, impl Display> {
        self.readings.update(|count| count + 1);
        let link_address = std::array::from_fn(|index| index as u8);
        let up = LinkUp::new(PortNumber(2), Lid(17), PKey(0x8001), link_address, 2044);
        self.down_reason.map_or(Ok(up), Err)
    }

    fn addresses(&self) -> impl Iterator<Item = (IpAddr, u8)> {
        [(SERVER.into(), 24), ("fe80::2".parse().unwrap(), 64)].into_iter()
    }

    fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.neighbours.iter().copied()
    }

    fn gauges(&self, sockets: &Sockets) -> impl Iterator<Item = Gauge> {
        let in_use = sockets.connections_in_use() as u64;
        [Gauge::new("tcp_connections", "Connections.", in_use)].into_iter()
    }

    fn counters(&self, _: &Sockets) -> impl Iterator<Item = Counter> {
        self.counters.described()
    }
}

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Response {
    fn parse(bytes: Vec<u8>) -> Self {
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("the head ends");
        let status = head.strip_prefix("HTTP/1.1 ").unwrap()[..3].parse().unwrap();
        Self { status, head: head.into(), body: body.into() }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        let mut lines = self.head.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(name)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.header("Content-Length") == self.body.len().to_string()
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub(crate) struct Rig {
    pub(crate) now: Instant,
    pub(crate) node: Node,
    pub(crate) monitor: Monitor,
    pub(crate) monitor_bytes: usize,
    pub(crate) server: Sockets,
    pub(crate) client: Sockets,
    from_server: Wire,
    from_client: Wire,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let mut arena = Arena::without_devices(vec![0xee; 8 << 20].leak());
        let [mut server, client] = [SERVER, Ipv4Addr::new(10, 0, 0, 1)].map(|address| {
            let mut config = Config::default();
            (config.address, config.bulk.connections) = (InterfaceAddress::new(address, 24), 0);
            config.small.connections = if address == SERVER { 8 } else { 32 };
            Sockets::new(&mut arena, &config, address.to_bits().into()).unwrap()
        });
        let free_bytes = arena.free_bytes();
        Self {
            now: Instant::ZERO,
            node: Node {
                name: Some("store".into()),
                down_reason: None,
                neighbours: Vec::new(),
                counters: Counters { rx_bytes: u64::MAX, runts: 3, giants: 0 },
                readings: Cell::new(0),
            },
            monitor: Monitor::new(&mut server, &mut arena).unwrap(),
            monitor_bytes: free_bytes - arena.free_bytes(),
            server,
            client,
            from_server: Wire::new(2044, 64),
            from_client: Wire::new(2044, 64),
        }
    }

    /// Wakes only for a packet or a deadline, so a missing deadline shows as a hang.
    pub(crate) fn run_for(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        self.client.transmit(self.now, &mut self.from_client, usize::MAX);
        while let Some(next) = self.next_event().filter(|&next| next <= end) {
            self.now = next;
            for mut packet in std::mem::take(&mut self.from_client.packets) {
                self.server.receive(next, &mut self.from_server, &mut packet);
            }
            self.monitor.poll(next, &mut self.server, &self.node);
            self.server.transmit(next, &mut self.from_server, usize::MAX);
            for mut packet in std::mem::take(&mut self.from_server.packets) {
                self.client.receive(next, &mut self.from_client, &mut packet);
            }
            self.client.transmit(next, &mut self.from_client, usize::MAX);
        }
        self.now = end;
    }

    fn next_event(&self) -> Option<Instant> {
        let arrival = (!self.from_client.packets.is_empty()).then_some(self.now);
        earliest([arrival, self.monitor.poll_at(), self.server.poll_at(), self.client.poll_at()])
            .map(|at| at.max(self.now + LATENCY))
    }

    pub(crate) fn dial(&mut self) -> Connection {
        let connection = self.client.connect(self.now, (SERVER, PORT).into(), BufferSize::Small);
        self.run_for(0.001);
        connection.unwrap()
    }

    pub(crate) fn say(&mut self, connection: &Connection, bytes: &[u8]) {
        assert_eq!(self.client.send_slice(connection, bytes), Ok(bytes.len()));
        self.run_for(0.001);
    }

    /// Reads until the connection ends, which must be in good order.
    pub(crate) fn response(&mut self, connection: Connection) -> Result<Response, StreamError> {
        let (mut bytes, mut piece) = (Vec::new(), [0; 8192]);
        for _ in 0..1000 {
            match self.client.receive_slice(&connection, &mut piece) {
                Ok(count) => bytes.extend(&piece[..count]),
                Err(end) => {
                    self.client.close(self.now, connection);
                    self.run_for(0.001);
                    let has_finished = end == StreamError::Finished;
                    return has_finished.then(|| Response::parse(bytes)).ok_or(end);
                }
            }
            self.run_for(0.01);
        }
        panic!("the response did not end");
    }

    pub(crate) fn ask(&mut self, request: impl AsRef<[u8]>) -> Response {
        let connection = self.dial();
        self.say(&connection, request.as_ref());
        self.response(connection).unwrap()
    }

    pub(crate) fn get(&mut self, path: &str) -> Response {
        let response = self.ask(request_for(path));
        assert!(response.is_whole(), "{}", response.head);
        response
    }

    pub(crate) fn assert_nothing_is_held(&mut self) {
        self.run_for(31.0);
        assert_eq!((self.server.connections_in_use(), self.monitor.poll_at()), (0, None));
    }
}

pub(crate) fn request_for(path: &str) -> Vec<u8> {
    format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").into()
}

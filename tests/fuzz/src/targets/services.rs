//! HTTP, and the iperf servers and clients, facing a peer that says anything over sound TCP
//! and UDP.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bareib_monitor::{Gauge, LinkUp, Monitor, Neighbour, Source};
use bareib_perf::{Client, Servers};
use bareib_platform::{Counter, Instant, earliest};
use bareib_sockets::{BufferSize, Connection, Listener, Sockets, UdpSocket};

use crate::Target;
use crate::input::{Input, piece};
use crate::memory::Memory;
use crate::packets::v4;
use crate::stack::Stack;

pub(super) const TARGET: Target = Target { name: "services", run, seeds, quick_cases: 500 };

const PORTS: [u16; 3] = [bareib_monitor::PORT, 5001, 5201];
/// How long the link takes for a pass's datagrams. No window holds their sender back.
const DATAGRAMS_TIME: Duration = Duration::from_millis(250);
const MAX_STEPS: usize = 100;
const MAX_PASSES_IN_A_WAIT: usize = 10_000;

const DIAL: u8 = 0;
const SAY: u8 = 1;
/// Says a piece after its length, as iperf3 sends JSON.
const SAY_FRAMED: u8 = 2;
const READ: u8 = 3;
const FINISH: u8 = 4;
const ABORT: u8 = 5;
const WAIT: u8 = 6;
const START_CLIENT: u8 = 7;
/// From either iperf port, to the same port or to where the last datagram came from.
const SEND_DATAGRAM: u8 = 8;
const STEP_KINDS: u8 = 9;

struct Described;

impl Source for Described {
    fn name(&self) -> Option<&str> {
        Some("fuzzed")
    }

    fn version(&self) -> &str {
        "1"
    }

    fn card(&self) -> Option<impl Display> {
        None::<&str>
    }

    fn mode(&self) -> impl Display {
        "datagram"
    }

    fn link(&self) -> Result<LinkUp, impl Display> {
        Err("there is no card")
    }

    fn addresses(&self) -> impl Iterator<Item = (IpAddr, u8)> {
        [(v4(1).into(), 24)].into_iter()
    }

    fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        std::iter::empty()
    }

    fn gauges(&self, _: &Sockets) -> impl Iterator<Item = Gauge> {
        std::iter::empty()
    }

    fn counters(&self, _: &Sockets) -> impl Iterator<Item = Counter> {
        std::iter::empty()
    }
}

struct Rig {
    now: Instant,
    own: Stack,
    monitor: Monitor,
    servers: Servers,
    client: Option<Client>,
    log: String,
    peer: Stack,
    listeners: [Listener; 2],
    udp: [UdpSocket; 2],
    last_sender: Option<SocketAddr>,
    connections: Vec<Connection>,
    heard: Vec<u8>,
}

impl Rig {
    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..MAX_PASSES_IN_A_WAIT {
            let Self { now, own, peer, monitor, servers, client, log, .. } = self;
            peer.wire.0.drain(..).for_each(|packet| own.receive(*now, &packet));
            monitor.poll(*now, &mut own.sockets, &Described);
            servers.poll(*now, &mut own.sockets, log);
            client.take_if(|client| client.poll(*now, &mut own.sockets, log).is_ready());
            own.transmit(*now);
            own.wire.0.drain(..).for_each(|packet| peer.receive(*now, &packet));
            self.connections.extend(self.listeners.iter().filter_map(|it| peer.sockets.accept(it)));
            let mut busy_until = *now;
            for socket in &self.udp {
                peer.sockets.drain_datagrams(socket, |datagram, _| {
                    (self.last_sender, busy_until) = (Some(datagram.peer), *now + DATAGRAMS_TIME);
                    true
                });
            }
            peer.transmit(*now);
            let next = earliest([
                (!peer.wire.0.is_empty()).then_some(*now),
                own.sockets.poll_at(),
                peer.sockets.poll_at(),
                monitor.poll_at(),
                servers.poll_at(),
                client.as_ref().and_then(Client::poll_at),
            ]);
            match next.map(|next| next.max(busy_until)).filter(|&next| next <= end) {
                Some(next) => *now = next,
                None => return *now = end,
            }
        }
        panic!("something spins at {}:\n{}", self.now, self.log);
    }

    fn step(&mut self, step: u8, input: &mut Input) {
        let sockets = &mut self.peer.sockets;
        match step {
            DIAL => {
                let server = (v4(1), input.pick(&PORTS)).into();
                self.connections.extend(sockets.connect(self.now, server, BufferSize::Bulk));
            }
            SEND_DATAGRAM => {
                let socket = &self.udp[input.usize(..2)];
                let answered = input.bool().then_some(self.last_sender).flatten();
                let to = answered.unwrap_or((v4(1), socket.port()).into());
                _ = sockets.send_datagram(self.now, socket, to, &input.piece());
            }
            WAIT => self.run_for(input.pause()),
            START_CLIENT => {
                let (is_third, line) = (input.bool(), input.piece());
                let line = String::from_utf8_lossy(&line);
                let words = line.split_whitespace();
                match if is_third { Client::iperf3(words) } else { Client::iperf2(words) } {
                    Ok(client) => _ = self.client.get_or_insert(client),
                    Err(error) => assert!(!error.to_string().is_empty()),
                }
            }
            _ => {
                let Some(index) = input.usize(..256).checked_rem(self.connections.len()) else {
                    return;
                };
                let connection = &self.connections[index];
                match step {
                    SAY => _ = sockets.send_slice(connection, &input.piece()),
                    SAY_FRAMED => {
                        _ = sockets.send_slice(connection, &piece(&[0, 0], &input.piece()));
                    }
                    READ => {
                        _ = sockets.receive_with(connection, |bytes| {
                            self.heard.extend(bytes);
                            bytes.len()
                        });
                    }
                    FINISH => sockets.finish(connection),
                    ABORT => sockets.abort(self.connections.remove(index)),
                    _ => unreachable!(),
                }
            }
        }
        self.run_for(Duration::from_millis(1));
    }
}

fn run(bytes: &[u8]) -> bool {
    // SAFETY: all that uses the arena is declared later, and so is dropped sooner.
    let (_memory, mut arena) = unsafe { Memory::new() };
    let [mut own, mut peer] = [1, 2].map(|host| Stack::new(&mut arena, host));
    let mut rig = Rig {
        now: Instant::ZERO,
        monitor: Monitor::new(&mut own.sockets, &mut arena).unwrap(),
        servers: Servers::new(&mut own.sockets).unwrap(),
        own,
        client: None,
        log: String::new(),
        listeners: [5001, 5201].map(|port| peer.sockets.listen(port, BufferSize::Bulk, 4).unwrap()),
        udp: [5001, 5201].map(|port| peer.sockets.bind_udp(port).unwrap()),
        last_sender: None,
        peer,
        connections: Vec::new(),
        heard: Vec::new(),
    };
    let mut input = Input::new(bytes);
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(STEP_KINDS) else { break };
        rig.step(step, &mut input);
    }
    let is_deep = rig.heard.starts_with(b"HTTP/1.1 200")
        || [" Mbit", " requests", " trans/sec"].iter().any(|it| rig.log.contains(it));
    assert!(!rig.log.contains(|it: char| it.is_control() && it != '\n'), "{:?}", rig.log);

    rig.client.take().iter_mut().for_each(|client| client.abort(&mut rig.own.sockets));
    for _ in 0..2 {
        rig.connections.drain(..).for_each(|connection| rig.peer.sockets.abort(connection));
        rig.run_for(Duration::from_secs(120));
    }
    assert_eq!((rig.own.sockets.connections_in_use(), rig.servers.poll_at()), (0, None));
    rig.heard.clear();
    let mut request = Input::new(&http("GET /metrics HTTP/1.0\r\n\r\n"));
    while let Some(step) = request.step(STEP_KINDS) {
        rig.step(step, &mut request);
    }
    assert!(rig.heard.starts_with(b"HTTP/1.1 200"), "HTTP no longer answers");
    is_deep
}

fn http(request: &str) -> Vec<u8> {
    [piece(&[DIAL, 0, SAY, 0], request.as_bytes()), vec![READ, 0]].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let say = |connection, bytes: &[u8]| piece(&[SAY, connection], bytes);
    let json = |text: &str| piece(&[SAY_FRAMED, 0], text.as_bytes());
    let results = json(r#"{"cpu_util_total":0.5,"streams":[{"id":1,"bytes":9,"end_time":1.5}]}"#);
    let (cookie, header) = ([b'c'; 37], [&[0x46, 0, 0, 0][..], &[0; 60]].concat());
    let mut seeds = vec![
        http("GET / HTTP/1.1\r\nHost: a\r\nAccept: */*\r\n\r\n"),
        http("HEAD /status.json?a=1 HTTP/1.1\r\nHost: a\r\n\r\n"),
        http("GET http://a/metrics HTTP/1.0\n\n"),
        [vec![DIAL, 1], say(0, &header), say(0, b"data"), vec![WAIT, 9, FINISH, 0]].concat(),
        [
            piece(&[START_CLIENT, 0], b"-c 10.0.0.2 -p 5001 -t 1 -P 2 -i 1"),
            vec![WAIT, 11],
            [READ, 0, READ, 1].repeat(24),
            vec![FINISH, 0, FINISH, 1],
        ]
        .concat(),
    ];
    for (option, reverse) in [("", false), ("-R", true)] {
        let asked = format!(r#"{{"tcp":true,"omit":0,"time":1,"parallel":1,"reverse":{reverse}}}"#);
        let to_server = [
            [vec![DIAL, 2], say(0, &cookie), json(&asked)].concat(),
            [vec![DIAL, 2], say(1, &cookie), say(1, b"data"), vec![READ, 1, WAIT, 10]].concat(),
            [say(0, &[4]), results.clone(), say(0, &[16])].concat(),
        ];
        let to_client = [
            piece(&[START_CLIENT, 1], format!("-c 10.0.0.2 -t 1 {option}").as_bytes()),
            [say(0, &[9]), say(0, &[10]), say(0, &[1, 2]), say(1, b"data")].concat(),
            [vec![READ, 1, WAIT, 11], say(0, &[13]), results.clone(), say(0, &[14])].concat(),
        ];
        seeds.extend([to_server.concat(), to_client.concat()]);
    }
    seeds.extend(udp_seeds().into_iter().chain(bounceback_seeds()));
    seeds
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn udp_seeds() -> [Vec<u8>; 4] {
    let say = |bytes: &[u8]| piece(&[SAY, 0], bytes);
    let json = |text: &str| piece(&[SAY_FRAMED, 0], text.as_bytes());
    let send = |socket, answers, data: &[u8]| piece(&[SEND_DATAGRAM, socket, answers], data);
    let iperf2 = |number: i32| {
        let stamp = [number as u32, 9, 500, (number >> 31) as u32, 0x4801_0080];
        send(0, 0, &words(&[&stamp[..], &[0; 15]].concat()))
    };
    let report =
        words(&[&[0, 0, 0, 0, 0x8800_0000, 0, 900, 1, 5, 1, 1, 9, 0, 7][..], &[0; 18]].concat());
    let asked = r#"{"udp":true,"time":1,"parallel":1,"reverse":true,"len":64,"bandwidth":9000}"#;
    let results = json(
        r#"{"streams":[{"id":1,"bytes":9,"jitter":1e-05,"errors":1,"packets":3},{"id":3,"bytes":9}]}"#,
    );
    [
        [1, 3, 2, -4, -5].map(iperf2).concat(),
        [
            piece(&[START_CLIENT, 0], b"-c 10.0.0.2 -u -t 1 -b 9k -l 20"),
            vec![WAIT, 11],
            send(0, 1, &report),
        ]
        .concat(),
        [
            [vec![DIAL, 2], say(&[b'c'; 37]), json(asked), send(1, 0, b"9876")].concat(),
            [send(1, 0, &words(&[9, 500, 1, 0])), vec![WAIT, 10]].concat(),
            [say(&[4]), results.clone(), say(&[16])].concat(),
        ]
        .concat(),
        [
            piece(&[START_CLIENT, 1], b"-c 10.0.0.2 -u -t 1 -b 9k -l 16 --bidir"),
            [say(&[9]), say(&[10]), send(1, 1, b"6789").repeat(2), say(&[1, 2])].concat(),
            [send(1, 1, &words(&[9, 500, 0, 1])), vec![WAIT, 11]].concat(),
            [say(&[13]), results, say(&[14])].concat(),
        ]
        .concat(),
    ]
}

fn bounceback_seeds() -> [Vec<u8>; 2] {
    let message = |number| {
        piece(
            &[SAY, 0],
            &words(&[&[0x0080_0000, 68, number, 0x0800_0000][..], &[0; 11], &[68, 0]].concat()),
        )
    };
    let client = piece(&[START_CLIENT, 0], b"-c 10.0.0.2 --bounceback -l 68 -t 1");
    [
        [vec![DIAL, 1], message(1), message(2), vec![READ, 0, FINISH, 0]].concat(),
        [client, message(1), vec![WAIT, 10], message(2)].concat(),
    ]
}

//! Sets the time of day from the servers in `ntp=`, by SNTP (RFC 4330).

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod packet;

use core::net::SocketAddr;
use core::time::Duration;

use bareib_platform::{Instant, counters};
use bareib_runtime::{
    Context, Key, Metrics, Next, NodeSettings, Service, Setup, StartError, TimeOfDay, TimeSource,
    parse_server,
};
use bareib_sockets::UdpSocket;

const PORT: u16 = 123;
/// A clock that is 50 ppm off drifts by 13 ms in this time.
const POLL_INTERVAL: Duration = Duration::from_secs(256);
/// The wait for a reply doubles from the first to the second.
const WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(64)];
/// So many requests in a row go unanswered before the log says so.
const SILENCE_TO_LOG: u32 = 4;

/// The value of `ntp=`.
pub type Servers = heapless::Vec<SocketAddr, 4>;

counters! {
    /// How the time servers have answered.
    pub struct Counters {
        /// Replies from a time server that have set the clock.
        ntp_updates: routine,
        /// Requests to a time server that got no reply which could be believed.
        ntp_timeouts,
    }
}

/// The client. It runs only if there is an `ntp=`, and keeps to a server for as long as that answers.
pub struct Ntp {
    servers: Servers,
    current: usize,
    socket: UdpSocket,
    /// The nonce of the request that is unanswered, and when it was sent.
    request: Option<(u64, Instant)>,
    failures: u32,
    due: Instant,
    random: fastrand::Rng,
    counters: Counters,
}

impl Service for Ntp {
    type Settings = Servers;

    const KEYS: &'static [Key<Servers>] = &[Key {
        name: "ntp",
        expected: "the IP addresses of up to 4 time servers, parted by commas",
        set: |servers, value| {
            servers.clear();
            value.split(',').try_for_each(|it| servers.push(parse_server(it, PORT)?).ok())
        },
    }];

    fn is_enabled(servers: &Servers, _: &NodeSettings) -> bool {
        !servers.is_empty()
    }

    fn start(servers: &Servers, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self {
            servers: servers.clone(),
            current: 0,
            socket: setup.sockets.bind_udp_block(1)?,
            request: None,
            failures: 0,
            due: Instant::ZERO,
            random: fastrand::Rng::with_seed(setup.seed),
            counters: Counters::default(),
        })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (now, mut reply) = (context.now, [0; packet::BYTES]);
        while let Some(datagram) = context.sockets.receive_datagram(&self.socket, &mut reply) {
            let is_awaited =
                datagram.peer == self.servers[self.current] && datagram.bytes >= reply.len();
            let request = self.request.filter(|_| is_awaited);
            if let Some(time) = request.and_then(|it| packet::read_reply(&reply, it.0, now - it.1))
            {
                self.set_clock(context, time);
            }
        }
        if now >= self.due {
            self.ask(context);
        }
        Next::At(self.due)
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counters(self.counters.described());
    }
}

impl Ntp {
    fn set_clock(&mut self, context: &mut Context<'_>, time: TimeOfDay) {
        let before = context.console.log_book().clock();
        let is_step = before.at(context.now).is_none_or(|old| old.0.abs_diff(time.0).as_secs() > 0);
        context.console.set_time_of_day(time, TimeSource::Ntp);
        if is_step || before.source() != Some(TimeSource::Ntp) || self.failures >= SILENCE_TO_LOG {
            context.log(format_args!(
                "ntp: the time is {time}, by {}",
                self.servers[self.current].ip()
            ));
        }
        (self.request, self.failures, self.due) = (None, 0, context.now + POLL_INTERVAL);
        self.counters.ntp_updates += 1;
    }

    fn ask(&mut self, context: &mut Context<'_>) {
        let now = context.now;
        if self.request.take().is_some() {
            self.counters.ntp_timeouts += 1;
            self.failures = self.failures.saturating_add(1);
            self.current = (self.current + 1) % self.servers.len();
            if self.failures == SILENCE_TO_LOG {
                context.log(format_args!("ntp: no server answers"));
            }
        }
        let nonce = (context.entropy)().unwrap_or(0) ^ self.random.u64(..);
        let (server, request) = (self.servers[self.current], packet::request(nonce));
        self.due = now + WAITS[0];
        if context.interface.ipoib().state().info().is_ok() {
            // A server that cannot be reached fares as one that does not answer.
            _ = context.sockets.send_datagram(now, &self.socket, server, &request);
            self.request = Some((nonce, now));
            self.due = now + WAITS[1].min(WAITS[0] * (1 << self.failures.min(8)));
        }
    }
}

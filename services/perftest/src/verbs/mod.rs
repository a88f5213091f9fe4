//! perftest's bandwidth and latency tests of sends, writes, reads and atomics.

mod control;
mod figures;
mod greeting;
mod guess;
mod guessing;
mod layout;
mod meter;
mod options;
mod plan;
mod probe;
mod report;
mod script;
mod scripted;
mod session;
mod traffic;
mod wire;

use core::net::SocketAddr;
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_perf::statistics::Histogram;
use bareib_perf::{CONNECT_LIMIT, MAX_SECONDS};
use bareib_platform::Instant;
use bareib_rdma::{PRIVATE_DATA_BYTES, Rdma};
use bareib_sockets::{BufferSize, Listener, OpenError, Sockets};

use self::control::{Carrier, Control};
pub(crate) use self::figures::Unit;
use self::greeting::Greeting;
use self::guessing::Guessing;
pub(crate) use self::layout::{GRH_BYTES, Layout};
pub(crate) use self::options::{Options, PORT};
pub use self::plan::PROGRAMS;
pub(crate) use self::plan::{DATAGRAMS, MAX_DEPTH};
use self::plan::{Managed, Plan};
use self::scripted::Scripted;
pub(crate) use self::session::RECEIVE_DEPTH;
use self::session::Session;
use self::traffic::Traffic;
#[cfg(feature = "fuzzing")]
pub use self::wire::check_message;
use crate::host::Host;
use crate::scratch::Scratch;
use crate::{Error, Limits};

const SERVICE: &str = "perftest";
const BACKLOG: usize = 2;
/// What a client's messages are made of in a bandwidth test.
const FILLING: u8 = 0xa5;
/// How long the peer may run a test of which our CPU sees nothing.
const TEST_LIMIT: Duration = Duration::from_secs(MAX_SECONDS as u64 + 60);

pub(crate) struct Service {
    listener: Listener,
    limits: Limits,
    histogram: Histogram,
    /// The console's command, until its test has begun.
    command: Option<Options>,
    test: Option<Test>,
}

struct Test {
    session: Session,
    side: Side,
    is_command: bool,
}

enum Side {
    /// With its deadline.
    Greeting(Greeting, Instant),
    Scripted(Scripted),
    Guessing(Guessing),
}

impl Side {
    #[inline]
    fn traffic(&mut self) -> Option<&mut Traffic> {
        match self {
            Self::Greeting(..) => None,
            Self::Scripted(Scripted { traffic, .. }) | Self::Guessing(Guessing { traffic, .. }) => {
                traffic.as_mut()
            }
        }
    }
}

impl Service {
    pub(crate) fn new(sockets: &mut Sockets, limits: Limits) -> Result<Self, OpenError> {
        let listener = sockets.listen(PORT, BufferSize::Small, BACKLOG)?;
        Ok(Self { listener, limits, histogram: Histogram::default(), command: None, test: None })
    }

    pub(crate) fn start(
        &mut self,
        host: &mut Host<'_, '_>,
        scratch: &Scratch,
        options: Options,
    ) -> Result<(), Error> {
        let Options { plan, server, port } = options;
        host.check_command(server, scratch.is_lent)?;
        self.limits.check(plan.largest_bytes() as usize, plan.queue_pairs.into())?;
        match server {
            Some(server) => host.output.print(format_args!("{plan}: with {server}, port {port}\n")),
            None => {
                match plan.managed {
                    Managed::Nothing => host.sockets.move_listener(&self.listener, port)?,
                    _ if host.rdma.move_listener(scratch.pool, port) => {}
                    _ => return Err(OpenError::PortInUse.into()),
                }
                host.output.print(format_args!("{plan}: waiting for a client on port {port}\n"));
            }
        }
        self.command = Some(options);
        Ok(())
    }

    pub(crate) fn interrupt(&mut self, host: &mut Host<'_, '_>, scratch: &mut Scratch) {
        self.take_command(host);
        if let Some(test) = self.test.take_if(|test| test.is_command) {
            self.end(host, scratch, test, Err(Error::Interrupted));
        }
    }

    pub(crate) fn poll(&mut self, host: &mut Host<'_, '_>, scratch: &mut Scratch) {
        // A test that has just ended must not turn the next one away.
        self.poll_test(host, scratch);
        if self.command.is_none() && self.test.is_none() {
            host.rdma.move_listener(scratch.pool, PORT);
        }
        // Until the region is clean, the next client waits in the backlog.
        if !scratch.tidy(host.rdma) {
            return;
        }
        if let Some(Options { plan, server: Some(server), port }) = self.command {
            self.command = None;
            let server = SocketAddr::new(server, port);
            match connect(host, scratch, server, plan.managed) {
                Ok(carrier) => self.begin(host, scratch, (carrier, server), Some(plan), true),
                Err(error) => host.conclude(SERVICE, server.ip(), true, Err(error)),
            }
        }
        while scratch.tidy(host.rdma)
            && let Some(stream) = host.sockets.accept(&self.listener)
        {
            let client = host.sockets.peer_address(&stream);
            if host.admits(SERVICE, client.ip(), scratch.is_lent) {
                let plan = self.take_command(host).map(|options| options.plan);
                self.begin(host, scratch, (Carrier::Tcp(stream), client), plan, false);
            } else {
                host.sockets.abort(stream);
            }
        }
        self.take_requests(host, scratch);
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.test.as_ref().map(|test| match &test.side {
            Side::Greeting(_, deadline) => *deadline,
            Side::Scripted(side) => side.poll_at(),
            Side::Guessing(side) => side.poll_at(),
        })
    }

    /// When a latency test last got on, if one is running.
    pub(crate) fn last_exchange(&mut self) -> Option<Instant> {
        let Test { session, side, .. } = self.test.as_mut()?;
        side.traffic()?.last_exchange(session.plan.as_ref())
    }

    /// The test's end, and any failure, are left to [`Self::poll`].
    #[inline]
    pub(crate) fn busy_poll(&mut self, now: Instant, rdma: &mut Rdma<'_>, has_completions: bool) {
        if let Some(Test { session, side, .. }) = &mut self.test
            && let Some(traffic) = side.traffic()
            && (has_completions || traffic.is_written_to(rdma, session))
        {
            traffic.advance(now, rdma, session, &mut self.histogram);
        }
    }

    /// Answers the connection manager's requests: each is for a new test, or for a lane of this one.
    fn take_requests(&mut self, host: &mut Host<'_, '_>, scratch: &mut Scratch) {
        while scratch.tidy(host.rdma)
            && let Some(connection) = host.rdma.next_request(scratch.pool)
        {
            let client = host.rdma.peer(&connection);
            let session = self.test.as_mut().map(|test| &mut test.session);
            if let Some(session) =
                session.filter(|it| it.takes_requests && it.peer.ip() == client.ip())
            {
                if let Err(connection) = session.accept(host.rdma, connection) {
                    host.log(
                        SERVICE,
                        client.ip(),
                        &Error::TooManyQueuePairs(self.limits.queue_pairs),
                    );
                    scratch.retire(host.rdma, connection);
                }
            } else if host.admits(SERVICE, client.ip(), scratch.is_lent) {
                host.rdma.accept(&connection, &[0; PRIVATE_DATA_BYTES]);
                let plan = self.take_command(host).map(|options| options.plan);
                self.begin(host, scratch, (Carrier::Rdma(connection), client), plan, false);
            } else {
                scratch.retire(host.rdma, connection);
            }
        }
    }

    fn take_command(&mut self, host: &mut Host<'_, '_>) -> Option<Options> {
        _ = host.sockets.move_listener(&self.listener, PORT);
        self.command.take()
    }

    /// `plan` is the console's.
    fn begin(
        &mut self,
        host: &mut Host<'_, '_>,
        scratch: &mut Scratch,
        (carrier, peer): (Carrier, SocketAddr),
        plan: Option<Plan>,
        is_client: bool,
    ) {
        let layout = self.limits.layout();
        if let Some(bytes) = host.rdma.region_mut(scratch.region) {
            bytes[layout.ramp()]
                .iter_mut()
                .enumerate()
                .for_each(|(index, byte)| *byte = index as u8);
            bytes[layout.opener()].fill(1);
            let filled =
                plan.filter(|plan| !plan.is_latency).map_or(0, |plan| plan.largest_bytes());
            bytes[..filled as usize].fill(FILLING);
        }
        let control = Control::new(host, carrier, scratch.region, layout);
        let mut session =
            Session::new(control, peer, (scratch.pool, scratch.region, self.limits), is_client);
        plan.into_iter().for_each(|plan| session.follow(plan));
        let side = Side::Greeting(Greeting::default(), host.now + CONNECT_LIMIT);
        (self.test, scratch.is_lent) =
            (Some(Test { session, side, is_command: plan.is_some() }), true);
        self.poll_test(host, scratch);
    }

    fn poll_test(&mut self, host: &mut Host<'_, '_>, scratch: &mut Scratch) {
        if let Some(test) = &mut self.test
            && let Poll::Ready(outcome) = test.poll(host, &mut self.histogram)
            && let Some(test) = self.test.take()
        {
            self.end(host, scratch, test, outcome);
        }
    }

    fn end(
        &mut self,
        host: &mut Host<'_, '_>,
        scratch: &mut Scratch,
        test: Test,
        outcome: Result<(), Error>,
    ) {
        let Test { session, side, is_command } = test;
        let summary = match &side {
            Side::Scripted(side) => Some(side.summary),
            Side::Guessing(side) => Some(side.summary()),
            Side::Greeting(..) => None,
        };
        if let Some(summary) = summary.filter(|_| outcome.is_ok() && !is_command) {
            host.log(SERVICE, session.peer.ip(), &summary);
        }
        host.conclude(SERVICE, session.peer.ip(), is_command, outcome);
        scratch.give_back(Layout::peer_bytes(session.extent()));
        session.lanes.into_iter().for_each(|lane| scratch.retire(host.rdma, lane.connection));
        match (session.control.carrier, outcome) {
            (Carrier::Rdma(connection), _) => scratch.retire(host.rdma, connection),
            (Carrier::Tcp(stream), Ok(())) => host.sockets.close(host.now, stream),
            // The peer is still to read why.
            (Carrier::Tcp(stream), Err(_)) if matches!(&side, Side::Guessing(it) if it.has_explained) =>
            {
                host.sockets.close(host.now, stream);
            }
            (Carrier::Tcp(stream), Err(_)) => host.sockets.abort(stream),
        }
    }
}

impl Test {
    fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        histogram: &mut Histogram,
    ) -> Poll<Result<(), Error>> {
        let Self { session, side, is_command } = self;
        match side {
            Side::Greeting(_, deadline) if host.now >= *deadline => {
                Poll::Ready(Err(Error::TimedOut))
            }
            Side::Greeting(greeting, _) => {
                ready!(greeting.poll(host, session))?;
                *side = match session.plan {
                    Some(plan) => Side::Scripted(Scripted::new(host.now, plan, *is_command)),
                    None => Side::Guessing(Guessing::new(host.now)),
                };
                self.poll(host, histogram)
            }
            Side::Scripted(side) => side.poll(host, session, histogram),
            Side::Guessing(side) => side.poll(host, session, histogram),
        }
    }
}

fn connect(
    host: &mut Host<'_, '_>,
    scratch: &Scratch,
    server: SocketAddr,
    managed: Managed,
) -> Result<Carrier, Error> {
    Ok(match managed {
        _ if scratch.is_lent => return Err(Error::Busy),
        Managed::Nothing => {
            Carrier::Tcp(host.sockets.connect(host.now, server, BufferSize::Small)?)
        }
        _ => Carrier::Rdma(host.rdma.connect(scratch.pool, server, &[0; _]).ok_or(Error::Busy)?),
    })
}

//! perftest's bandwidth and latency tests of sends, writes and reads.

mod client;
mod figures;
mod guess;
mod meter;
mod plan;
mod probe;
mod report;
mod server;
mod session;
mod traffic;
mod wire;

use core::net::SocketAddr;
use core::task::Poll;

use bareib_perf::statistics::Histogram;
use bareib_platform::{Arena, Instant, OutOfMemory, earliest};
use bareib_rdma::{Declarations, DeclareError, Rdma};
use bareib_sockets::{BufferSize, Connection, Listener, OpenError, Sockets};

use self::client::Client;
pub(crate) use self::figures::Unit;
pub(crate) use self::plan::Options;
pub use self::plan::PROGRAMS;
use self::plan::{MAX_DEPTH, PORT, Plan};
use self::server::Server;
use self::session::{RECEIVE_DEPTH, RECEIVE_START, Session};
use self::traffic::{OPENER, RAMP};
#[cfg(feature = "fuzzing")]
pub use self::wire::check_message;
use crate::Error;
use crate::host::Host;
use crate::scratch::Scratch;

const SERVICE: &str = "perftest";
const BACKLOG: usize = 2;
/// What a client's messages are made of in a bandwidth test.
const FILLING: u8 = 0xa5;

pub(crate) struct Service {
    listener: Listener,
    scratch: Scratch,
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
    Client(Client),
    Server(Server),
}

impl Service {
    pub(crate) fn new<E: From<OutOfMemory> + From<OpenError> + From<DeclareError>>(
        sockets: &mut Sockets,
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
    ) -> Result<Self, E> {
        Ok(Self {
            listener: sockets.listen(PORT, BufferSize::Small, BACKLOG)?,
            scratch: Scratch::new(
                rdma,
                arena,
                (MAX_DEPTH.into(), RECEIVE_DEPTH),
                Some(PORT),
                OPENER.end,
            )?,
            histogram: Histogram::default(),
            command: None,
            test: None,
        })
    }

    pub(crate) fn start(&mut self, host: &mut Host<'_, '_>, options: Options) -> Result<(), Error> {
        let Options { plan, server, port } = options;
        host.check_command(server, self.test.is_some())?;
        match server {
            Some(server) => host.output.print(format_args!("{plan}: with {server}, port {port}\n")),
            None => {
                host.sockets.move_listener(&self.listener, port)?;
                host.output.print(format_args!("{plan}: waiting for a client on port {port}\n"));
            }
        }
        self.command = Some(options);
        Ok(())
    }

    pub(crate) fn interrupt(&mut self, host: &mut Host<'_, '_>) {
        self.take_command(host);
        if let Some(test) = self.test.take_if(|test| test.is_command) {
            self.end(host, test, Err(Error::Interrupted));
        }
    }

    pub(crate) fn poll(&mut self, host: &mut Host<'_, '_>) {
        // A test that has just ended must not turn the next one away.
        self.poll_test(host);
        while let Some(connection) = host.rdma.next_request(self.scratch.pool) {
            let client = host.rdma.peer(&connection).ip();
            if host.admits(SERVICE, client, false) {
                let error = Error::Unsupported("the RDMA connection manager (-R, -z)");
                host.conclude(SERVICE, client, false, Err(error));
            }
            self.scratch.retire(host.rdma, connection, 0);
        }
        // Until the region is clean, the next client waits in the backlog.
        if !self.scratch.tidy(host.rdma) {
            return;
        }
        if let Some(Options { plan, server: Some(server), port }) = self.command {
            self.command = None;
            let control =
                host.sockets.connect(host.now, SocketAddr::new(server, port), BufferSize::Small);
            match control {
                Ok(control) => {
                    self.begin(host, control, Side::Client(Client::new(host.now, plan)), Some(plan))
                }
                Err(error) => host.conclude(SERVICE, server, true, Err(error.into())),
            }
        }
        while self.scratch.tidy(host.rdma)
            && let Some(control) = host.sockets.accept(&self.listener)
        {
            let client = host.sockets.peer_address(&control).ip();
            if host.admits(SERVICE, client, self.test.is_some()) {
                let plan = self.take_command(host).map(|options| options.plan);
                self.begin(host, control, Side::Server(Server::new(host.now)), plan);
            } else {
                host.sockets.abort(control);
            }
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let test_at = self.test.as_ref().map(|test| match &test.side {
            Side::Client(client) => client.poll_at(),
            Side::Server(server) => server.poll_at(&test.session),
        });
        earliest([test_at, self.scratch.poll_at()])
    }

    /// When a latency test last got on, if one is running.
    pub(crate) fn last_exchange(&self) -> Option<Instant> {
        let Test { session, side, .. } = self.test.as_ref()?;
        let (Side::Client(Client { traffic, .. }) | Side::Server(Server { traffic, .. })) = side;
        traffic.as_ref()?.last_exchange(session.plan.as_ref())
    }

    /// The test's end, and any failure, are left to [`Self::poll`].
    #[inline]
    pub(crate) fn busy_poll(&mut self, now: Instant, rdma: &mut Rdma<'_>, has_completions: bool) {
        let Some(Test { session, side, .. }) = &mut self.test else { return };
        let (Side::Client(Client { traffic, .. }) | Side::Server(Server { traffic, .. })) = side;
        if let Some(traffic) = traffic
            && (has_completions || traffic.is_written_to(rdma, session))
        {
            traffic.advance(now, rdma, session, &mut self.histogram);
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
        control: Connection,
        side: Side,
        plan: Option<Plan>,
    ) {
        let (Scratch { pool, region, .. }, is_command) = (&self.scratch, plan.is_some());
        let Some(connection) = host.rdma.reserve(*pool) else {
            let peer = host.sockets.peer_address(&control).ip();
            host.sockets.abort(control);
            return host.conclude(SERVICE, peer, is_command, Err(Error::Busy));
        };
        host.rdma.bind(&connection, host.sockets.local_address(&control).ip());
        if let Some(bytes) = host.rdma.region_mut(*region) {
            bytes[RAMP].iter_mut().enumerate().for_each(|(index, byte)| *byte = index as u8);
            bytes[OPENER].fill(1);
            let filled = plan.filter(|plan| !plan.is_latency).map_or(0, |plan| plan.bytes);
            bytes[..filled as usize].fill(FILLING);
        }
        self.histogram.clear();
        let session =
            Session::new(host, control, connection, *region, plan, matches!(side, Side::Client(_)));
        self.test = Some(Test { session, side, is_command });
        self.poll_test(host);
    }

    fn poll_test(&mut self, host: &mut Host<'_, '_>) {
        let Some(Test { session, side, .. }) = &mut self.test else { return };
        let progress = match side {
            Side::Client(client) => client.poll(host, session, &mut self.histogram),
            Side::Server(server) => server.poll(host, session, &mut self.histogram),
        };
        if let Poll::Ready(outcome) = progress
            && let Some(test) = self.test.take()
        {
            self.end(host, test, outcome);
        }
    }

    fn end(&mut self, host: &mut Host<'_, '_>, test: Test, outcome: Result<(), Error>) {
        let Test { session, side, is_command } = test;
        match (&side, session.plan, outcome) {
            (Side::Server(server), Some(plan), Ok(())) if is_command => {
                let results = server.results(&plan, &self.histogram);
                results.iter().for_each(|results| host.output.print(format_args!("{results}")));
            }
            (Side::Server(server), _, Ok(())) => server.log(host, &session),
            _ => {}
        }
        host.conclude(SERVICE, session.peer, is_command, outcome);
        let dirty_bytes = RECEIVE_START + session.extent();
        self.scratch.retire(host.rdma, session.connection, dirty_bytes);
        match outcome {
            // The peer is still to read why.
            Ok(()) | Err(Error::Unsupported(_) | Error::Unreliable) => {
                host.sockets.close(host.now, session.control)
            }
            Err(_) => host.sockets.abort(session.control),
        }
    }
}

//! One qperf test, from its request to its results.

use core::net::IpAddr;
use core::task::{Poll, ready};
use core::time::Duration;

use bareib_perf::{CONNECT_LIMIT, MAX_SECONDS, STALL_LIMIT, framing};
use bareib_platform::Instant;
use bareib_rdma::Transport;
use bareib_sockets::{Connection, Listener, StreamError, UdpSocket};

use super::DATA_PORT;
use super::sockets::{self, Stream};
use super::verbs::Pair;
use super::wire::{self, AFTER, BEFORE, NODE_BYTES, Part, REQUEST_BYTES, Request, Test, Totals};
use crate::host::Host;
use crate::scratch::Scratch;
use crate::verbs::PORT as MANAGER_PORT;
use crate::{Error, Limits};

const LONGEST_TEST: Duration = Duration::from_secs(MAX_SECONDS as u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Request,
    /// The client's connection for the data is awaited, or its node.
    Connect,
    Synchronise,
    /// Since then.
    Run(Instant),
    /// The results have been sent.
    End,
}

#[derive(Default)]
pub(super) enum Data {
    #[default]
    None,
    Tcp(Stream),
    Udp(UdpSocket),
    Verbs(Pair),
}

/// What a session is lent beside its host.
pub(super) struct Means<'a> {
    pub(super) scratch: &'a mut Scratch,
    pub(super) data_listener: &'a Listener,
    pub(super) limits: Limits,
}

pub(super) struct Session {
    pub(super) control: Connection,
    pub(super) client: IpAddr,
    pub(super) request: Option<Request>,
    pub(super) data: Data,
    pub(super) totals: Totals,
    stage: Stage,
    deadline: Instant,
    arrived: heapless::Vec<u8, REQUEST_BYTES>,
}

impl Session {
    pub(super) fn new(host: &mut Host<'_, '_>, control: Connection) -> Self {
        host.sockets.set_nodelay(&control);
        Self {
            client: host.sockets.peer_address(&control).ip(),
            control,
            request: None,
            data: Data::None,
            totals: Totals::default(),
            stage: Stage::Request,
            deadline: host.now + CONNECT_LIMIT,
            arrived: heapless::Vec::new(),
        }
    }

    pub(super) fn poll(
        &mut self,
        host: &mut Host<'_, '_>,
        means: &mut Means<'_>,
    ) -> Poll<Result<(), Error>> {
        match self.advance(host, means) {
            Poll::Pending if host.now >= self.deadline => Poll::Ready(Err(Error::TimedOut)),
            outcome => outcome,
        }
    }

    pub(super) fn poll_at(&self) -> Instant {
        match (&self.data, self.stage) {
            (Data::Verbs(pair), Stage::Run(_)) if pair.watches() => Instant::ZERO,
            _ => self.deadline,
        }
    }

    fn advance(
        &mut self,
        host: &mut Host<'_, '_>,
        means: &mut Means<'_>,
    ) -> Poll<Result<(), Error>> {
        let request = match self.request {
            Some(request) => request,
            None => {
                let request = Request::read(&ready!(self.peek(host))?)?;
                *self.request.insert(request)
            }
        };
        loop {
            self.stage = match self.stage {
                Stage::Request if request.test == Test::Configuration => {
                    return Poll::Ready(self.send(host, &wire::configuration()));
                }
                Stage::Request => {
                    self.prepare(host, means, &request)?;
                    Stage::Connect
                }
                Stage::Connect => {
                    ready!(self.connect(host, means, &request))?;
                    self.send(host, BEFORE)?;
                    Stage::Synchronise
                }
                Stage::Synchronise => {
                    ready!(self.expect(host, BEFORE))?;
                    if request.test == Test::Quit {
                        return Poll::Ready(Ok(()));
                    }
                    self.deadline =
                        host.now + request.time.unwrap_or(LONGEST_TEST).min(LONGEST_TEST);
                    Stage::Run(host.now)
                }
                Stage::Run(since) => {
                    ready!(self.run(host, &request))?;
                    self.send(host, &wire::results(self.totals, host.now - since))?;
                    self.deadline = host.now + STALL_LIMIT;
                    Stage::End
                }
                Stage::End => {
                    // The client's time ends a little later, and it must not be held up until then.
                    _ = self.serve(host, &request, &mut Totals::default());
                    return self.expect(host, AFTER);
                }
            };
            self.arrived.clear();
        }
    }

    /// Opens what the test needs, and tells the client its port if it has one.
    fn prepare(
        &mut self,
        host: &mut Host<'_, '_>,
        means: &mut Means<'_>,
        request: &Request,
    ) -> Result<(), Error> {
        let mut port = request.port.unwrap_or(DATA_PORT);
        match request.test {
            Test::Tcp(_) => host.sockets.move_listener(means.data_listener, port)?,
            Test::Udp(_) => {
                let socket = host.sockets.bind_udp(port)?;
                host.sockets.truncate_datagrams(&socket, 0);
                self.data = Data::Udp(socket);
            }
            Test::Verbs(transport, part) => {
                means.limits.check(request.message_bytes, 1)?;
                if !request.uses_manager {
                    let connection = host.rdma.reserve(means.scratch.pool).ok_or(Error::Busy)?;
                    host.rdma.bind(&connection, host.sockets.local_address(&self.control).ip());
                    self.data = Data::Verbs(Pair::new(
                        connection,
                        means.scratch.region,
                        part,
                        request.message_bytes,
                    ));
                    return Ok(());
                } else if transport != Transport::Reliable {
                    return Err(Error::Unsupported("the connection manager for UC or UD"));
                }
                port = MANAGER_PORT;
            }
            Test::Configuration | Test::Quit => return Ok(()),
        }
        self.send(host, &u32::from(port).to_le_bytes())
    }

    fn connect(
        &mut self,
        host: &mut Host<'_, '_>,
        means: &mut Means<'_>,
        request: &Request,
    ) -> Poll<Result<(), Error>> {
        loop {
            match (request.test, &mut self.data) {
                (Test::Tcp(_), Data::None) => {
                    let Some(stream) = host.sockets.accept(means.data_listener) else {
                        return Poll::Pending;
                    };
                    if host.sockets.peer_address(&stream).ip() == self.client {
                        host.sockets.set_nodelay(&stream);
                        self.data = Data::Tcp(Stream::new(stream));
                    } else {
                        host.sockets.abort(stream);
                    }
                }
                (Test::Verbs(_, part), Data::None) => {
                    let Some(connection) = host.rdma.next_request(means.scratch.pool) else {
                        return Poll::Pending;
                    };
                    if host.rdma.peer(&connection).ip() == self.client {
                        host.rdma.accept(&connection, &[0; _]);
                        self.data = Data::Verbs(Pair::new(
                            connection,
                            means.scratch.region,
                            part,
                            request.message_bytes,
                        ));
                    } else {
                        means.scratch.retire(host.rdma, connection);
                    }
                }
                (Test::Verbs(transport, _), Data::Verbs(pair)) => {
                    ready!(framing::fill(
                        host.sockets,
                        &self.control,
                        &mut self.arrived,
                        NODE_BYTES
                    ))?;
                    let node = self.arrived.first_chunk().expect("it has come");
                    let answer =
                        ready!(pair.answer(host, (request, transport, self.client), node))?;
                    return Poll::Ready(self.send(host, &answer));
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
    }

    fn run(&mut self, host: &mut Host<'_, '_>, request: &Request) -> Poll<Result<(), Error>> {
        let mut totals = self.totals;
        self.serve(host, request, &mut totals)?;
        self.totals = totals;
        // The client says nothing during a test, so this only shows whether it has gone.
        host.sockets.receive_with(&self.control, |_| 0)?;
        let has_all = request.messages.is_some_and(|count| totals.received.messages >= count);
        if has_all || host.now >= self.deadline { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn serve(
        &mut self,
        host: &mut Host<'_, '_>,
        request: &Request,
        totals: &mut Totals,
    ) -> Result<(), Error> {
        let part = match request.test {
            Test::Tcp(part) | Test::Udp(part) => part,
            _ => Part::Sink,
        };
        match &mut self.data {
            Data::Tcp(stream) => stream.serve(host, (part, request.message_bytes), totals)?,
            Data::Udp(socket) => {
                sockets::serve_datagrams(host, socket, (part, self.client), totals)
            }
            Data::Verbs(pair) => pair.serve(host, totals)?,
            Data::None => {}
        }
        Ok(())
    }

    fn peek<const N: usize>(
        &mut self,
        host: &mut Host<'_, '_>,
    ) -> Poll<Result<[u8; N], StreamError>> {
        ready!(framing::fill(host.sockets, &self.control, &mut self.arrived, N))?;
        Poll::Ready(Ok(*self.arrived.first_chunk().expect("it has come")))
    }

    fn expect(&mut self, host: &mut Host<'_, '_>, words: &[u8]) -> Poll<Result<(), Error>> {
        ready!(framing::fill(host.sockets, &self.control, &mut self.arrived, words.len()))?;
        Poll::Ready(if self.arrived == words { Ok(()) } else { Err(Error::Protocol) })
    }

    fn send(&self, host: &mut Host<'_, '_>, message: &[u8]) -> Result<(), Error> {
        // All that the server ever says fits in the buffer together.
        host.sockets.send_slice(&self.control, message).map(drop).map_err(Error::from)
    }
}

//! qperf's server, for its TCP, UDP, RC, UC and UD tests. Like the stock one, it runs one test at a
//! time, and the next client waits.

mod session;
mod sockets;
mod verbs;
mod wire;

use core::task::Poll;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Listener, OpenError, Sockets};

use self::session::{Data, Means, Session};
use crate::host::Host;
use crate::scratch::Scratch;
use crate::{Error, Limits};

const SERVICE: &str = "qperf";
const PORT: u16 = 19765;
/// For the data of TCP and UDP tests, unless the client names another.
const DATA_PORT: u16 = 19766;
const BACKLOG: usize = 2;

pub(crate) struct Service {
    listener: Listener,
    data_listener: Listener,
    limits: Limits,
    session: Option<Session>,
}

impl Service {
    pub(crate) fn new(sockets: &mut Sockets, limits: Limits) -> Result<Self, OpenError> {
        Ok(Self {
            listener: sockets.listen(PORT, BufferSize::Small, BACKLOG)?,
            data_listener: sockets.listen(DATA_PORT, BufferSize::Bulk, 1)?,
            limits,
            session: None,
        })
    }

    pub(crate) fn poll(&mut self, host: &mut Host<'_, '_>, scratch: &mut Scratch) {
        let means = &mut Means { scratch, data_listener: &self.data_listener, limits: self.limits };
        if let Some(session) = &mut self.session
            && let Poll::Ready(outcome) = session.poll(host, means)
            && let Some(session) = self.session.take()
        {
            self.end(host, scratch, session, outcome);
        }
    }

    /// Begins the next client's test, once the region is free and clean.
    pub(crate) fn accept(&mut self, host: &mut Host<'_, '_>, scratch: &mut Scratch) {
        while self.session.is_none()
            && let Some(stray) = host.sockets.accept(&self.data_listener)
        {
            host.sockets.abort(stray);
        }
        while !scratch.is_lent
            && scratch.tidy(host.rdma)
            && let Some(control) = host.sockets.accept(&self.listener)
        {
            if host.admits(SERVICE, host.sockets.peer_address(&control).ip(), false) {
                (self.session, scratch.is_lent) = (Some(Session::new(host, control)), true);
                self.poll(host, scratch);
            } else {
                host.sockets.abort(control);
            }
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.session.as_ref().map(Session::poll_at)
    }

    fn end(
        &mut self,
        host: &mut Host<'_, '_>,
        scratch: &mut Scratch,
        session: Session,
        outcome: Result<(), Error>,
    ) {
        let Session { control, client, request, data, totals, .. } = session;
        if let Some(request) = request.filter(|_| outcome.is_ok()) {
            let (name, messages, bytes) =
                (request.name, totals.received.messages, totals.received.bytes);
            host.log(
                SERVICE,
                client,
                &format_args!("{name}: {messages} messages came, with {bytes} bytes"),
            );
        }
        host.conclude(SERVICE, client, false, outcome);
        scratch.give_back(if let Data::Verbs(pair) = &data { pair.extent() } else { 0 });
        match data {
            Data::Tcp(stream) => host.sockets.close(host.now, stream.connection),
            Data::Udp(socket) => host.sockets.unbind_udp(socket),
            Data::Verbs(pair) => scratch.retire(host.rdma, pair.connection),
            Data::None => {}
        }
        _ = host.sockets.move_listener(&self.data_listener, DATA_PORT);
        host.sockets.close(host.now, control);
    }
}

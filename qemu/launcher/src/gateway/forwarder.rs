//! Accepts connections on the host, and finds each a connection on the fabric.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use bareib_platform::{Instant, earliest};
use bareib_sockets::{BufferSize, OpenError, Sockets};
use rustix::event::{PollFd, PollFlags};

use super::owner;
use super::relay::{Progress, Relay, reset};
use crate::error::{Cannot, Result};
use crate::scenario::Forward;
use crate::stdio::{note, try_note};

/// Clients that may wait for one of the node's connections. More wait in the host's backlog.
const MAX_WAITING: usize = 64;

/// For each port. A node ignores what overflows its backlog, and a crowd whose repeats all come at
/// the same moments would time out.
const MAX_HANDSHAKES: usize = 4;

/// Longer than a node keeps a connection that its peer will not close.
const WAITING_LIMIT: Duration = Duration::from_secs(60);

/// The pause after the host has refused an `accept`, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const ROOT: u32 = 0;

pub(super) struct Forwarder {
    /// Who may connect, beside root. `None` lets in every user of the host.
    user: Option<u32>,
    ports: Vec<Port>,
    waiting: VecDeque<Client>,
    /// Each with the index of its port. The node's pool of connections bounds them.
    relays: Vec<(usize, Relay)>,
    paused_until: Option<Instant>,
}

struct Port {
    listener: TcpListener,
    forward: Forward,
}

impl Port {
    fn complain(&self, cause: impl std::fmt::Display) {
        try_note(format_args!("host: a connection to {} failed: {cause}", self.forward.label));
    }
}

struct Client {
    stream: TcpStream,
    port: usize,
    deadline: Instant,
}

impl Forwarder {
    pub(super) fn listen(forwards: &[Forward], user: Option<u32>) -> Result<Self> {
        let open = |forward: &Forward| {
            let action = format!("listen on {}", forward.listen);
            let listener = TcpListener::bind(forward.listen).cannot(&action)?;
            listener.set_nonblocking(true).cannot(&action)?;
            let listen = listener.local_addr().cannot(&action)?;
            note(format_args!("forwarding {listen} to {}", forward.label));
            Ok(Port { listener, forward: Forward { listen, ..forward.clone() } })
        };
        let ports = forwards.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { user, ports, waiting: VecDeque::new(), relays: Vec::new(), paused_until: None })
    }

    /// Where it listens, for each forward in turn.
    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.ports.iter().map(|port| port.forward.listen).collect()
    }

    /// Does all that can be done without waiting. Returns whether `sockets` was changed.
    pub(super) fn poll(&mut self, now: Instant, sockets: &mut Sockets) -> bool {
        self.accept(now);
        let mut has_moved = self.connect(now, sockets);
        for (port, mut relay) in std::mem::take(&mut self.relays) {
            let progress = relay.poll(sockets);
            has_moved |= !matches!(progress, Ok(Progress::Stalled));
            match progress {
                Ok(Progress::Stalled | Progress::Moved) => self.relays.push((port, relay)),
                Ok(Progress::Finished) => relay.close(now, sockets),
                Ok(Progress::ClientLeft) => relay.abort(sockets),
                Err(cause) => {
                    self.ports[port].complain(cause);
                    relay.abort(sockets);
                }
            }
        }
        has_moved
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        earliest([self.waiting.front().map(|client| client.deadline), self.paused_until])
    }

    /// Adds the host's sockets whose readiness would let [`Self::poll`] go on.
    pub(super) fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        if self.is_accepting() {
            watched.extend(self.ports.iter().map(|it| PollFd::new(&it.listener, PollFlags::IN)));
        }
        watched.extend(self.relays.iter().filter_map(|(_, relay)| relay.watch()));
    }

    fn is_accepting(&self) -> bool {
        self.waiting.len() < MAX_WAITING && self.paused_until.is_none()
    }

    /// Takes one client from each port, so that none starves another.
    fn accept(&mut self, now: Instant) {
        self.paused_until.take_if(|until| *until <= now);
        for port in 0..self.ports.len() {
            if !self.is_accepting() {
                return;
            }
            let accepted = self.ports[port].listener.accept().and_then(|(stream, _)| {
                stream.set_nonblocking(true).and(stream.set_nodelay(true)).map(|()| stream)
            });
            match accepted {
                Ok(stream) => match self.admit(&stream) {
                    Ok(()) => {
                        let deadline = now + WAITING_LIMIT;
                        self.waiting.push_back(Client { stream, port, deadline });
                    }
                    Err(cause) => {
                        self.ports[port].complain(cause);
                        reset(stream);
                    }
                },
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                Err(cause) => {
                    self.ports[port].complain(cause);
                    self.paused_until = Some(now + ACCEPT_PAUSE);
                }
            }
        }
    }

    fn admit(&self, client: &TcpStream) -> std::result::Result<(), String> {
        let Some(user) = self.user else { return Ok(()) };
        match owner::of_peer(client) {
            Ok(owner) if owner == user || owner == ROOT => Ok(()),
            Ok(owner) => Err(format!("user {owner} is not let in without --any-user")),
            Err(cause) => Err(format!("the client's user is not known: {cause}")),
        }
    }

    fn connect(&mut self, now: Instant, sockets: &mut Sockets) -> bool {
        let mut has_moved = false;
        for client in std::mem::take(&mut self.waiting) {
            let port = &self.ports[client.port];
            let relays = self.relays.iter().filter(|(port, _)| *port == client.port);
            let outcome = match relays.filter(|(_, relay)| !relay.is_connected).count() {
                MAX_HANDSHAKES.. => Err(OpenError::Exhausted),
                _ => sockets.connect(now, port.forward.target.into(), BufferSize::Bulk),
            };
            match outcome {
                Ok(connection) => {
                    self.relays.push((client.port, Relay::new(client.stream, connection)));
                    has_moved = true;
                }
                Err(OpenError::Exhausted) if now < client.deadline => {
                    self.waiting.push_back(client)
                }
                Err(cause) => {
                    port.complain(cause);
                    reset(client.stream);
                }
            }
        }
        has_moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_user_and_root_are_let_in() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (stream, _) = listener.accept().unwrap();
        let admits = |user| Forwarder::listen(&[], user).unwrap().admit(&stream).is_ok();
        let own = rustix::process::geteuid().as_raw();
        assert!(admits(None) && admits(Some(own)));
        assert_eq!(admits(Some(own + 1)), own == ROOT);
    }
}

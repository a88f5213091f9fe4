//! One connection on the host, joined to one on the fabric.
//!
//! Bytes go straight between the host's socket and the node's buffers. Neither side is read unless
//! the other has room, so a slow reader holds up its writer and nothing else.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{Connection, Sockets, StreamError};
use rustix::event::{PollFd, PollFlags};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Stalled,
    Moved,
    /// Both directions have ended in good order.
    Finished,
    /// The host's socket has failed.
    ClientLeft,
}

pub(super) struct Relay {
    client: TcpStream,
    connection: Connection,
    pub(super) is_connected: bool,
    client_has_finished: bool,
    node_has_finished: bool,
    /// What the host's socket was last not ready for.
    awaited: PollFlags,
}

impl Relay {
    pub(super) fn new(client: TcpStream, connection: Connection) -> Self {
        let awaited = PollFlags::empty();
        Self {
            client,
            connection,
            is_connected: false,
            client_has_finished: false,
            node_has_finished: false,
            awaited,
        }
    }

    pub(super) fn poll(&mut self, sockets: &mut Sockets) -> Result<Progress, StreamError> {
        self.awaited = PollFlags::empty();
        if sockets.handshake(&self.connection)?.is_pending() {
            return Ok(Progress::Stalled);
        }
        if !std::mem::replace(&mut self.is_connected, true) {
            // A client that waits may now have its turn.
            return Ok(Progress::Moved);
        }
        let inward = self.carry_to_client(sockets)?;
        let outward = match self.carry_to_node(sockets) {
            // What the node sent before the failure is still on its way to the client.
            Err(_) if inward == Progress::Moved || self.awaited == PollFlags::OUT => inward,
            outward => outward?,
        };
        // Letting go any sooner would give the node a deadline for the rest of the data.
        let is_over = self.client_has_finished
            && self.node_has_finished
            && sockets.unacknowledged(&self.connection) == 0;
        Ok(if is_over { Progress::Finished } else { inward.max(outward) })
    }

    pub(super) fn watch(&self) -> Option<PollFd<'_>> {
        (!self.awaited.is_empty()).then(|| PollFd::new(&self.client, self.awaited))
    }

    pub(super) fn close(self, now: Instant, sockets: &mut Sockets) {
        sockets.close(now, self.connection);
    }

    pub(super) fn abort(self, sockets: &mut Sockets) {
        sockets.abort(self.connection);
        reset(self.client);
    }

    fn carry_to_node(&mut self, sockets: &mut Sockets) -> Result<Progress, StreamError> {
        if self.client_has_finished {
            return match sockets.send_room(&self.connection) {
                Ok(_) | Err(StreamError::Finished) => Ok(Progress::Stalled),
                Err(cause) => Err(cause),
            };
        }
        let mut outcome = None;
        sockets.send_with(&self.connection, |room| count(&mut outcome, self.client.read(room)))?;
        if matches!(outcome, Some(Ok(0))) {
            self.client_has_finished = true;
            sockets.finish(&self.connection);
        }
        Ok(self.judge(outcome, PollFlags::IN))
    }

    fn carry_to_client(&mut self, sockets: &mut Sockets) -> Result<Progress, StreamError> {
        if self.node_has_finished {
            return Ok(Progress::Stalled);
        }
        let mut outcome = None;
        let write = |bytes: &[u8]| count(&mut outcome, self.client.write(bytes));
        match sockets.receive_with(&self.connection, write) {
            Err(StreamError::Finished) => {
                self.node_has_finished = true;
                outcome = Some(self.client.shutdown(Shutdown::Write).map(|()| 0));
            }
            received => _ = received?,
        }
        Ok(self.judge(outcome, PollFlags::OUT))
    }

    /// What a call on the host's socket came to, if there was one.
    fn judge(&mut self, outcome: Option<io::Result<usize>>, readiness: PollFlags) -> Progress {
        match outcome.map(|outcome| outcome.map_err(|cause| cause.kind())) {
            None => Progress::Stalled,
            Some(Ok(_) | Err(ErrorKind::Interrupted)) => Progress::Moved,
            Some(Err(ErrorKind::WouldBlock)) => {
                self.awaited |= readiness;
                Progress::Stalled
            }
            Some(Err(_)) => Progress::ClientLeft,
        }
    }
}

/// Keeps the result of a read or a write, and returns how many bytes it moved.
fn count(kept: &mut Option<io::Result<usize>>, result: io::Result<usize>) -> usize {
    kept.insert(result).as_ref().map_or(0, |bytes| *bytes)
}

/// Closes a client's socket so that it sees an error, and cannot take the end for a complete reply.
pub(super) fn reset(client: TcpStream) {
    // If this fails, the socket is broken already.
    let _ = rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO));
}

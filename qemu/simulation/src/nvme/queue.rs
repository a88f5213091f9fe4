//! One queue, on either transport.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bareib_sockets::StreamError;

use super::{Command, Completion, TcpTerms, rdma, tcp};
use crate::{HostId, World};

/// Longer than any deadline of a drive or of the target.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(300);

/// How a host reaches the target.
#[derive(Clone, Copy, Debug)]
pub enum Transport {
    /// The host must have been [added as an initiator](World::add_initiator).
    Rdma,
    /// TCP, on these terms.
    Tcp(TcpTerms),
}

enum Link {
    Rdma(rdma::Link),
    Tcp(tcp::Link),
}

/// A connection that carries commands. It moves only within its own calls.
pub struct Queue {
    /// What has been answered.
    pub completions: VecDeque<Completion>,
    host: HostId,
    link: Link,
    last_id: u16,
}

impl Queue {
    /// Asks for a connection, and no more. `None` if the host has none left.
    pub fn dial(
        world: &mut World,
        host: HostId,
        target: SocketAddr,
        transport: Transport,
        id: u16,
    ) -> Option<Self> {
        let link = match transport {
            Transport::Rdma => Link::Rdma(rdma::Link::dial(world, host, target, id)?),
            Transport::Tcp(terms) => Link::Tcp(tcp::Link::dial(world, host, target, terms)?),
        };
        // All 16 bits of an ID must come back.
        Some(Self { completions: VecDeque::new(), host, link, last_id: 0xfff0 })
    }

    /// Queues a command, and returns its ID.
    pub fn submit(&mut self, command: Command) -> u16 {
        self.last_id = self.last_id.wrapping_add(1);
        match &mut self.link {
            Link::Rdma(link) => link.submit(self.last_id, command),
            Link::Tcp(link) => link.submit(self.last_id, command),
        }
        self.last_id
    }

    /// Queues any bytes: as one capsule over RDMA, and as a part of the stream over TCP.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        match &mut self.link {
            Link::Rdma(link) => link.wire.unsent.push_back(bytes.into()),
            Link::Tcp(link) => link.unsent.extend(bytes),
        }
    }

    /// Receives, acts on and sends what it can.
    pub fn pump(&mut self, world: &mut World) -> Result<(), StreamError> {
        match &mut self.link {
            Link::Rdma(link) => link.pump(world, &mut self.completions),
            Link::Tcp(link) => link.pump(world, &mut self.completions),
        }
    }

    /// Sends what it can, and takes nothing in.
    pub fn push(&mut self, world: &mut World) {
        match &mut self.link {
            Link::Rdma(link) => link.wire.push(world),
            Link::Tcp(link) => _ = link.push(world),
        }
    }

    /// Pumps until `is_done`, or until the connection ends.
    #[track_caller]
    pub fn wait(
        &mut self,
        world: &mut World,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), StreamError> {
        let mut outcome = Ok(());
        world.run_until(WAIT_LIMIT, |world| {
            outcome = self.pump(world);
            outcome.is_err() || is_done(self)
        });
        outcome
    }

    /// The completion of one command, if it has come.
    pub fn take(&mut self, id: u16) -> Option<Completion> {
        self.completions.remove(self.completions.iter().position(|it| it.id == id)?)
    }

    /// Runs one command, which must be answered.
    #[track_caller]
    pub fn run(&mut self, world: &mut World, command: Command) -> Completion {
        let id = self.submit(command);
        let outcome = self.wait(world, |own| own.completions.iter().any(|it| it.id == id));
        self.take(id).unwrap_or_else(|| panic!("no answer: {outcome:?}"))
    }

    /// The status with which the target has ended a TCP connection.
    pub fn termination(&self) -> Option<u16> {
        if let Link::Tcp(link) = &self.link { link.termination } else { None }
    }

    /// Ends the connection at once.
    pub fn close(self, world: &mut World) {
        match self.link {
            Link::Rdma(link) => link.wire.close(world),
            Link::Tcp(link) => world[self.host].sockets().abort(link.connection),
        }
        world[self.host].wake();
    }
}

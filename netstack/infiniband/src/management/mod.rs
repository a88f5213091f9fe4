//! What makes a port a member of a subnet: the agent on QP0, and transactions on QP1.

mod agent;
mod attributes;
mod description;
mod engine;
mod queue;

use bareib_platform::{Arena, Instant, OutOfMemory, counters, earliest};

use self::agent::Agent;
pub use self::attributes::{LinkRate, PortAttributes};
use self::description::Description;
pub use self::engine::{Datagram, MadEngine, NoAnswer, Transaction};
use crate::PortNumber;
use crate::verbs::{Completion, Event, QpId, ReceiveQueue, Verbs};
use crate::wire::mad::Class;
use crate::wire::pma::PortErrors;

/// The ports that an adapter can have.
pub const PORTS: [PortNumber; 2] = [PortNumber(1), PortNumber(2)];

const DEFAULT_DESCRIPTION: &str = "bareib";

counters! {
    /// What has become of management datagrams that were not simply answered.
    pub struct Counters {
        /// Management datagrams that are too short, or not meant for an end port.
        mad_malformed,
        /// Management datagrams dropped because a queue or the table of transactions was full.
        mad_no_room,
        /// Management sends and receives that the card failed.
        mad_card_errors,
        /// Management requests that the firmware did not answer, as for a wrong M_Key.
        mad_refused,
        /// Management requests of a class that nothing here serves.
        mad_unsupported,
        /// Management responses to no open request.
        mad_unmatched,
        /// Management requests sent again.
        mad_retries,
        /// Management requests that were never answered.
        mad_timeouts,
    }
}

/// One port, as its users see it.
pub struct Port {
    agent: Agent,
    /// Sends requests and pairs them with their responses.
    pub engine: MadEngine,
}

impl Port {
    /// Which port this is.
    pub fn number(&self) -> PortNumber {
        self.agent.port()
    }

    /// What the port is now, or `None` until the card has said.
    pub fn attributes(&self) -> Option<&PortAttributes> {
        self.agent.attributes()
    }

    /// Its error counters, as of a few seconds ago.
    pub fn errors(&self) -> Option<PortErrors> {
        self.agent.errors
    }
}

/// The management side of every port of one adapter.
pub struct Management {
    ports: [Port; PORTS.len()],
    description: Description,
    has_changed: bool,
    counters: Counters,
}

impl Management {
    /// Declares QP0 and QP1 of each port. `seed` picks transaction IDs.
    pub fn new(verbs: &mut impl Verbs, arena: &mut Arena, seed: u64) -> Result<Self, OutOfMemory> {
        let [first, second] = PORTS.map(|port| {
            let (agent, engine) =
                (Agent::new(verbs, arena, port)?, MadEngine::new(verbs, arena, port, seed)?);
            Ok(Port { agent, engine })
        });
        let mut management = Self {
            ports: [first?, second?],
            description: Description::new(""),
            has_changed: false,
            counters: Counters::default(),
        };
        management.set_description(verbs, DEFAULT_DESCRIPTION);
        Ok(management)
    }

    /// Sets the name that `ibnetdiscover` and `ibping` show, before the adapter is powered on.
    /// What lies beyond 64 bytes is cut off.
    pub fn set_description(&mut self, verbs: &mut impl Verbs, name: &str) {
        self.description = Description::new(name);
        verbs.declare_description(&self.description.0);
    }

    /// One of [`PORTS`].
    pub fn port(&self, number: PortNumber) -> &Port {
        &self.ports[usize::from(number.0) - 1]
    }

    /// One of [`PORTS`].
    pub fn port_mut(&mut self, number: PortNumber) -> &mut Port {
        &mut self.ports[usize::from(number.0) - 1]
    }

    /// What has been dropped or repeated.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How many transactions are open on all ports.
    pub fn open_transactions(&self) -> usize {
        self.ports.iter().map(|port| port.engine.open_transactions()).sum()
    }

    /// Whether a port's attributes or errors changed, or a transaction ended since the last call.
    pub fn take_news(&mut self) -> bool {
        core::mem::take(&mut self.has_changed)
    }

    /// Takes note of a change in the adapter.
    pub fn handle_event(&mut self, event: &Event) {
        for port in &mut self.ports {
            port.agent.handle_event(event);
            port.engine.handle_event(event);
        }
    }

    /// Whether `completion` is for [`complete`](Self::complete).
    #[inline]
    pub fn owns(&self, completion: &Completion) -> bool {
        queue_pair(completion).is_some_and(|qp| {
            self.ports.iter().any(|port| port.agent.qp() == qp || port.engine.qp() == qp)
        })
    }

    /// Takes a buffer back. Returns what it held if that is for a connection manager.
    pub fn complete(&mut self, completion: Completion) -> Option<Datagram> {
        let qp = queue_pair(&completion)?;
        let Port { agent, engine } =
            self.ports.iter_mut().find(|port| port.agent.qp() == qp || port.engine.qp() == qp)?;
        if agent.qp() == qp {
            agent.complete(completion, &mut self.counters);
            return None;
        }
        let datagram = engine.complete(completion, agent.attributes(), &mut self.counters)?;
        match datagram.mad.class {
            Class::COMMUNICATION => return Some(datagram),
            Class::PERFORMANCE => agent.ask_for_counters(datagram, &mut self.counters),
            _ => engine.send(self.description.pong(&datagram.mad), datagram.reply_to),
        }
        None
    }

    /// Does what is due.
    #[inline]
    pub fn poll(&mut self, now: Instant, verbs: &mut impl Verbs) {
        for Port { agent, engine } in &mut self.ports {
            self.has_changed |=
                agent.poll(now, verbs, engine, &self.description, &mut self.counters);
            self.has_changed |= engine.poll(now, verbs, &mut self.counters);
        }
    }

    /// When [`poll`](Self::poll) next has work that the adapter will not announce.
    pub fn poll_at(&self) -> Option<Instant> {
        earliest(self.ports.iter().flat_map(|port| [port.agent.poll_at(), port.engine.poll_at()]))
    }
}

#[inline]
fn queue_pair(completion: &Completion) -> Option<QpId> {
    match *completion {
        Completion::Sent { qp, .. } | Completion::Received { queue: ReceiveQueue::Own(qp), .. } => {
            Some(qp)
        }
        Completion::Received { .. } | Completion::Rdma { .. } => None,
    }
}

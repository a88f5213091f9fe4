//! What a service is lent while it runs.

use core::fmt;

use bareib_platform::Instant;
use bareib_rdma::Rdma;
use bareib_sockets::Sockets;
use bareib_storage::Storage;

use crate::disks::DiskStatus;
use crate::scheduler::Entry;
use crate::{Console, Interface, NodeSettings, Status};

/// A source of numbers that nobody can predict. It gives `None` when it has failed.
pub type Entropy = fn() -> Option<u64>;

/// The node, for one call of a service. Its fields can be borrowed at the same time.
pub struct Context<'a> {
    /// When this pass began, counted from boot.
    pub now: Instant,
    /// TCP, UDP and ping.
    pub sockets: &'a mut Sockets,
    /// The exports, if any service [uses disks](crate::Service::USES_DISKS).
    pub storage: Option<&'a mut Storage>,
    /// The card and its link, through which RDMA is reached.
    pub interface: &'a mut dyn Interface,
    /// The log, and the output of a command.
    pub console: Console<'a>,
    /// The machine's random numbers.
    pub entropy: Entropy,
    /// For how much of the time since boot the CPU has been halted for lack of work.
    pub asleep: core::time::Duration,
    pub(crate) pass: Pass,
    pub(crate) settings: &'a NodeSettings,
    pub(crate) shown_settings: &'a str,
    pub(crate) disks: Option<&'a dyn DiskStatus>,
    /// The services before this one, and those after it.
    pub(crate) others: [&'a [Entry]; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Whole,
    /// A busy-poll that has found RDMA completions.
    Short,
    /// One that has found none.
    Empty,
}

impl<'a> Context<'a> {
    /// The node's RDMA.
    #[inline]
    pub fn rdma(&mut self) -> Rdma<'_> {
        self.interface.rdma(self.now)
    }

    /// Adds a line to the log.
    pub fn log(&mut self, entry: fmt::Arguments<'_>) {
        self.console.log(entry);
    }

    /// Whether this poll is only due to [`Next::Spin`](crate::Next::Spin), and no packet has come
    /// since the last. A service may then skip all but its most urgent work, since a whole pass
    /// follows within a millisecond.
    #[inline]
    pub fn is_busy_poll(&self) -> bool {
        self.pass != Pass::Whole
    }

    /// Whether this is a busy-poll, and no RDMA work has finished since the last poll either.
    #[inline]
    pub fn is_empty_poll(&self) -> bool {
        self.pass == Pass::Empty
    }

    /// What the node can say about itself, and the two things over which it might be said.
    #[inline]
    pub fn status(&mut self) -> (Status<'_>, &mut Sockets, &mut Console<'a>) {
        let status = Status {
            now: self.now,
            settings: self.settings,
            shown_settings: self.shown_settings,
            log: self.console.book,
            interface: self.interface,
            storage: self.storage.as_deref(),
            disks: self.disks,
            services: self.others,
        };
        (status, self.sockets, &mut self.console)
    }
}

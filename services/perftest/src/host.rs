//! What a test is lent for one pass, and what is common to all tests.

use core::fmt::{Arguments, Display};
use core::net::IpAddr;

use bareib_platform::{Instant, LogLimit};
use bareib_rdma::{Connection, Rdma, State};
use bareib_sockets::{AllowList, Sockets};

use crate::verbs::Unit;
use crate::{Counters, Error};

/// Where text goes.
pub trait Output {
    /// Shows the output of the console's command, in which lines end in `\n`.
    fn print(&mut self, text: Arguments<'_>);
    /// Adds a line to the log.
    fn log(&mut self, entry: Arguments<'_>);
}

pub(crate) struct Desk {
    allow: Option<AllowList>,
    refusals: LogLimit,
    pub(crate) counters: Counters,
    /// How the console's command has ended, until the console has asked.
    pub(crate) outcome: Option<Result<(), Error>>,
    /// The true unit of the last client that was answered in the wrong one, for its next try.
    pub(crate) misjudged_unit: Option<Unit>,
}

pub(crate) struct Host<'a, 'b> {
    pub(crate) now: Instant,
    pub(crate) sockets: &'a mut Sockets,
    pub(crate) rdma: &'a mut Rdma<'b>,
    pub(crate) output: &'a mut dyn Output,
    pub(crate) desk: &'a mut Desk,
}

impl Desk {
    pub(crate) fn new(allow: Option<AllowList>) -> Self {
        let (refusals, counters) = (LogLimit::default(), Counters::default());
        Self { allow, refusals, counters, outcome: None, misjudged_unit: None }
    }
}

impl Host<'_, '_> {
    /// Whether `client` may have a test now. If not, the log says why.
    pub(crate) fn admits(&mut self, service: &str, client: IpAddr, is_busy: bool) -> bool {
        let is_allowed = self.desk.allow.as_ref().is_some_and(|allow| allow.contains(client));
        if is_allowed && !is_busy {
            return true;
        }
        self.desk.counters.rdma_bench_refusals += 1;
        if self.desk.refusals.admits(self.now) {
            self.log(service, client, if is_allowed { &Error::Busy } else { &Error::NotAllowed });
        }
        false
    }

    /// Checks the server that a command names, if any. Without `allow=`, naming it is enough.
    pub(crate) fn check_command(&self, server: Option<IpAddr>, is_busy: bool) -> Result<(), Error> {
        match (&self.desk.allow, server) {
            (Some(allow), Some(server)) if !allow.contains(server) => Err(Error::NotAllowed),
            (None, None) => Err(Error::NobodyAllowed),
            _ if is_busy => Err(Error::Busy),
            _ => Ok(()),
        }
    }

    /// Counts a test that has ended. Its outcome goes to the console, or its failure to the log.
    pub(crate) fn conclude(
        &mut self,
        service: &str,
        peer: IpAddr,
        is_command: bool,
        outcome: Result<(), Error>,
    ) {
        self.desk.counters.rdma_bench_tests += u64::from(outcome.is_ok());
        self.desk.counters.rdma_bench_failures += u64::from(outcome.is_err());
        match outcome {
            _ if is_command => self.desk.outcome = Some(outcome),
            Err(error) => self.log(service, peer, &error),
            Ok(()) => {}
        }
    }

    pub(crate) fn log(&mut self, service: &str, peer: IpAddr, message: &dyn Display) {
        self.output.log(format_args!("{service}: {peer}: {message}"));
    }

    /// Whether `connection` takes work, or why it never will.
    pub(crate) fn is_established(&self, connection: &Connection) -> Result<bool, Error> {
        match self.rdma.state(connection) {
            State::Closed(closure) => Err(Error::Closed(closure)),
            state => Ok(state == State::Established),
        }
    }
}

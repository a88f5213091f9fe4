//! What sessions and their data movers share.

use core::fmt;
use core::time::Duration;

use bareib_platform::{IndexSet, Instant, LogLimit};
use bareib_scsi::Scsi;
use bareib_storage::Storage;

use super::{Phase, Session};
use crate::{Counters, Entropy, Portal};

/// How long an initiator may take over a PDU that it owes us, or over one that we send.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(30);

/// What sessions share, during one pass.
pub(crate) struct Context<'a> {
    pub(crate) now: Instant,
    pub(crate) storage: &'a mut Storage,
    pub(crate) scsi: &'a mut Scsi,
    pub(crate) entropy: Entropy,
    pub(crate) portal: &'a Portal,
    pub(crate) counters: &'a mut Counters,
    pub(crate) log_limit: &'a mut LogLimit,
    pub(crate) log: &'a mut dyn fmt::Write,
    /// The handles of sessions that have ended, perhaps at the hands of another.
    pub(crate) ended: &'a mut IndexSet,
}

impl Context<'_> {
    /// The log, unless clients have filled it too fast.
    pub(crate) fn log(&mut self) -> Option<(&mut dyn fmt::Write, &Storage)> {
        let is_admitted = self.log_limit.admits(self.now);
        self.counters.iscsi_log_withheld += u64::from(!is_admitted);
        is_admitted.then_some((self.log, self.storage))
    }
}

/// Every session but one, of every data mover.
pub(crate) struct Others<'a>([&'a mut [Session]; 2]);

impl<'a> Others<'a> {
    pub(crate) fn beside(sessions: &'a mut [Session], index: usize) -> (&'a mut Session, Self) {
        let (before, rest) = sessions.split_at_mut(index);
        let (session, after) = rest.split_first_mut().expect("the index is that of a session");
        (session, Self([before, after]))
    }

    pub(super) fn logged_in(&mut self) -> impl Iterator<Item = &mut Session> {
        let sessions = self.0.iter_mut().flat_map(|half| half.iter_mut());
        sessions.filter(|it| it.has_export() || it.phase == Phase::FullFeature)
    }
}

/// Keeps a deadline running for as long as a wait makes no progress.
#[inline]
pub(crate) fn renew(due: &mut Option<Instant>, now: Instant, is_waiting: bool, has_advanced: bool) {
    *due = is_waiting.then(|| due.filter(|_| !has_advanced).unwrap_or_else(|| now + STALL_LIMIT));
}

//! A client that stops in the middle of a request or a reply.
//!
//! It may have been suspended, and TCP finds out if it has gone. So it can stay for as long as it
//! likes, unless others go without what it holds.

use core::time::Duration;

use bareib_platform::Instant;
use bareib_storage::{Client, Shortages};

use crate::CloseReason;
use crate::session::Context;

/// How long any client may take over a header, or over one piece of data. Single bytes do not
/// extend it. It is long enough to outlast a change of subnet manager or port.
const GRACE: Duration = Duration::from_secs(60);
/// How often a client that is past that is looked at.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A client that has taken nothing for this long has no use for more buffers.
const SETTLING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Waiting {
    since: Instant,
    check_at: Instant,
    shortages: Shortages,
}

/// One direction of a connection.
#[derive(Default)]
pub(super) struct Pause(Option<Waiting>);

impl Pause {
    /// Notes that the client is keeping us waiting, and fails if it may not do so any longer.
    #[inline]
    pub(super) fn go_on(
        &mut self,
        context: &Context<'_>,
        client: &Client,
        activity: &'static str,
    ) -> Result<(), CloseReason> {
        let (now, shortages) = (context.now, context.storage.shortages());
        let waiting =
            self.0.get_or_insert(Waiting { since: now, check_at: now + GRACE, shortages });
        if now >= waiting.check_at {
            if context.storage.starves_others(client, waiting.shortages) {
                return Err(CloseReason::Starving(activity));
            }
            (waiting.check_at, waiting.shortages) = (now + CHECK_INTERVAL, shortages);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn end(&mut self) {
        self.0 = None;
    }

    #[inline]
    pub(super) fn check_at(&self) -> Option<Instant> {
        self.0.map(|waiting| waiting.check_at)
    }

    #[inline]
    pub(super) fn has_settled(&self, now: Instant) -> bool {
        self.0.is_some_and(|waiting| now - waiting.since >= SETTLING_TIME)
    }
}

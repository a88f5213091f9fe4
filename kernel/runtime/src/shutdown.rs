//! What comes between `reboot` or `poweroff` and the machine's end.

use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::Card;
use bareib_platform::{Drive, IndexSet, Report};

use crate::Activity;
use crate::console::Console;

/// A device that is stopping raises no interrupt.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// While this runs no service does, so no client is told of a write that the flush would miss.
pub(crate) struct Shutdown {
    /// What the caller is to do at the end.
    pub(crate) then: Activity,
    /// The drives that are still to stop, and after them the card.
    running: Option<IndexSet>,
}

impl Shutdown {
    pub(crate) fn new(then: Activity, drives: usize) -> Self {
        let mut running = IndexSet::default();
        (0..=drives).for_each(|device| running.insert(device));
        Self { then, running: Some(running) }
    }

    /// It is inlined so that an image without drives has no code to stop them.
    #[inline(always)]
    pub(crate) fn poll<D: Drive>(
        &mut self,
        console: &mut Console<'_>,
        card: &mut impl Card,
        mut drives: Option<&mut [D]>,
    ) -> Activity {
        let Some(mut running) = self.running.take() else { return self.then };
        let now = console.now;
        while let Some(device) = running.pop() {
            let words =
                |outcome: Result<(), Report>, done| outcome.err().unwrap_or(Report::new(done));
            let progress = match drives.as_mut().and_then(|drives| drives.get_mut(device)) {
                Some(drive) => drive.poll_shutdown(now).map(|outcome| {
                    console.log(format_args!(
                        "{}{device}: {}",
                        D::NAME,
                        words(outcome, "shut down")
                    ));
                }),
                None => card.poll_stop(now).map(|outcome| {
                    console.log(format_args!("card: {}", words(outcome, "stopped")));
                }),
            };
            if progress == Poll::Pending {
                self.running.get_or_insert_default().insert(device);
            }
        }
        if self.running.is_some() {
            return Activity::Idle { until: Some(now + POLL_INTERVAL) };
        }
        let farewell = if self.then == Activity::Reboot { "rebooting" } else { "powering off" };
        console.log(format_args!("{farewell}"));
        self.then
    }
}

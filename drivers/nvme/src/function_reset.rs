//! A function level reset, and the waits around it.

use core::task::Poll;
use core::time::Duration;

use bareib_pci::FUNCTION_RESET_TIME;
use bareib_platform::{Instant, PciFunction};

use crate::controller::Controller;

/// How long the function's reads of memory may take to end. It is reset all the same after that.
const PENDING_LIMIT: Duration = Duration::from_millis(700);
/// How long it may stay away from configuration space afterwards.
const ABSENCE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FunctionReset {
    Wanted,
    /// The controller has been disabled, and is to confirm that.
    Stopping {
        until: Instant,
    },
    Draining {
        until: Instant,
    },
    /// The reset is under way, and the function may not be touched.
    Quiet {
        until: Instant,
    },
    Returning {
        until: Instant,
    },
}

impl FunctionReset {
    /// Takes one step. It is ready with whether the function has had the reset: not every one can.
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        controller: &Controller<impl PciFunction>,
    ) -> Poll<bool> {
        let (pci, quirks) = (&controller.pci, controller.quirks);
        let is_ready = || controller.condition().is_ok_and(|it| it.is_ready);
        *self = match *self {
            Self::Wanted if quirks.must_stop_before_function_reset => {
                Self::Stopping { until: controller.disable(now) + controller.capabilities.timeout }
            }
            Self::Stopping { until } if now < until && is_ready() => *self,
            Self::Wanted | Self::Stopping { .. } => Self::Draining { until: now + PENDING_LIMIT },
            Self::Draining { until } if now < until && pci.has_pending_transactions() => *self,
            Self::Draining { .. } if !pci.begin_function_reset() => return Poll::Ready(false),
            Self::Draining { .. } => {
                Self::Quiet { until: now + FUNCTION_RESET_TIME + quirks.function_reset_pause }
            }
            Self::Quiet { until } if now < until => *self,
            Self::Quiet { .. } => Self::Returning { until: now + ABSENCE_LIMIT },
            Self::Returning { until } if now < until && !pci.is_present() => *self,
            Self::Returning { .. } => return Poll::Ready(true),
        };
        Poll::Pending
    }
}

//! Logging each trouble as it begins and as it ends, so that a syslog server hears the verdict.

use core::time::Duration;

use bareib_platform::Instant;
use bareib_runtime::{Context, Next, NodeSettings, Service, Setup, StartError};
use bareib_storage::{MAX_DRIVES, MAX_EXPORTS, MAX_POOLS, MAX_VOLUMES};

use crate::verdict::{Trouble, troubles};

/// Until then a link that is down, or a port that is, has only not come up yet.
const START_TIME: Duration = Duration::from_secs(10);
/// One for each thing that can have one.
const MAX_TROUBLES: usize = 3 + MAX_DRIVES + MAX_POOLS + MAX_EXPORTS + MAX_VOLUMES;

/// Adds `trouble:` and `resolved:` lines to an appliance's log.
pub struct Watch(&'static mut [Option<Trouble>]);

impl Service for Watch {
    type Settings = ();

    fn is_enabled(_: &(), node: &NodeSettings) -> bool {
        node.has_exports()
    }

    /// Whatever makes a trouble or ends it is itself logged.
    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.follow_log()?;
        Ok(Self(setup.arena.defaults(MAX_TROUBLES)?))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (status, _, console) = context.status();
        if status.now < Instant::ZERO + START_TIME {
            return Next::At(Instant::ZERO + START_TIME);
        }
        let mut goes_on = [false; MAX_TROUBLES];
        for trouble in troubles(status) {
            let is_same = |it: &Trouble| (it.kind, &it.subject) == (trouble.kind, &trouble.subject);
            let known = self.0.iter().position(|it| it.as_ref().is_some_and(is_same));
            let Some(place) = known.or_else(|| self.0.iter().position(Option::is_none)) else {
                continue;
            };
            if self.0[place].as_ref() != Some(&trouble) {
                console.log_as(trouble.severity, format_args!("trouble: {}", trouble.text));
            }
            (self.0[place], goes_on[place]) = (Some(trouble), true);
        }
        for (known, goes_on) in self.0.iter_mut().zip(goes_on) {
            if let Some(trouble) = known.take_if(|_| !goes_on) {
                console.log(format_args!("resolved: {}", trouble.text));
            }
        }
        Next::Idle
    }
}

//! The point that every packet passes once, as it is put on its first cable.

use bareib_infiniband::PortNumber;
use bareib_platform::Instant;

use crate::capture::Capture;
use crate::{AdapterId, Counters};

/// Where a packet comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sender {
    /// A port of an adapter.
    Adapter(AdapterId, PortNumber),
    /// The switch's own port: its agent, or the built-in manager and administrator.
    Switch,
}

/// Where a packet was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Adapter,
    /// So it has yet to pass the tap.
    Switch,
}

/// What a filter decides about a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The packet goes on.
    Pass,
    /// The packet is lost.
    Drop,
}

type Filter = Box<dyn FnMut(Instant, Sender, &[u8]) -> Verdict + Send>;

#[derive(Default)]
pub(crate) struct Tap {
    pub(crate) capture: Option<Capture>,
    pub(crate) filter: Option<Filter>,
}

impl Tap {
    /// Whether the packet goes on. One that does not is still captured: it was sent.
    #[inline]
    pub(crate) fn passes(
        &mut self,
        now: Instant,
        sender: Sender,
        packet: &[u8],
        counters: &mut Counters,
    ) -> bool {
        if let Some(capture) = &mut self.capture {
            capture.record(now, packet);
        }
        let verdict = self.filter.as_mut().map_or(Verdict::Pass, |it| it(now, sender, packet));
        counters.dropped_by_filter += u64::from(verdict == Verdict::Drop);
        verdict == Verdict::Pass
    }
}

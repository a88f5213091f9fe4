//! Reading a port's attributes from the card.
//!
//! Some firmware answers the subnet manager without showing us its requests. So the attributes are
//! never inferred from what passes through.

use core::time::Duration;

use bareib_platform::Instant;

use super::Agent;
use crate::PortNumber;
use crate::management::attributes::MAX_PKEYS;
use crate::verbs::Verbs;
use crate::wire::mad::{Method, leading};
use crate::wire::smp::{self, MKey, NodeInfo, PortInfo, Smp};

/// How often an idle port is read, in case its link event never comes.
const INACTIVE_READ_INTERVAL: Duration = Duration::from_secs(1);
/// How often an active port is read, in case the firmware changed it without a word.
const ACTIVE_READ_INTERVAL: Duration = Duration::from_secs(5);

/// The steps of reading a port's attributes.
#[derive(Clone, Copy)]
pub(super) enum Read {
    Node,
    Port,
    PKeys { block: u32 },
}

impl Read {
    pub(super) fn request(self, port: PortNumber) -> Smp {
        match self {
            Self::Node => Smp::new(Method::GET, smp::NODE_INFO, 0),
            Self::Port => Smp::new(Method::GET, smp::PORT_INFO, port.0.into()),
            Self::PKeys { block } => Smp::new(Method::GET, smp::PKEY_TABLE, block),
        }
    }
}

impl Agent {
    /// The next step of this round, or the first of one that is due.
    pub(super) fn due_read(&mut self, now: Instant, verbs: &impl Verbs) -> Option<Read> {
        if self.next_read.is_none() && now >= self.read_at {
            self.read_at = now + INACTIVE_READ_INTERVAL;
            self.next_read = self.queue.is_usable(verbs).then_some(Read::Node);
        }
        self.next_read.take()
    }

    /// Stores what one read returned, and names the next.
    pub(super) fn absorb(&mut self, read: Read, data: &[u8; 64]) -> Option<Read> {
        match read {
            Read::Node => {
                self.draft.node = NodeInfo::from_bytes(&leading(data));
                Some(Read::Port)
            }
            Read::Port => {
                // The key stays with the firmware, so that no report can show it.
                self.draft.port = PortInfo { mkey: MKey(0), ..PortInfo::from_bytes(data) };
                self.draft.pkeys.clear();
                Some(Read::PKeys { block: 0 })
            }
            Read::PKeys { block } => {
                let pkeys = &mut self.draft.pkeys;
                let wanted = usize::from(self.draft.node.partition_capacity).min(MAX_PKEYS);
                pkeys.extend(smp::pkey_block(data).into_iter().take(wanted - pkeys.len()));
                (pkeys.len() < wanted).then_some(Read::PKeys { block: block + 1 })
            }
        }
    }

    pub(super) fn publish(&mut self, now: Instant) -> bool {
        // If another round is already wanted, this one may predate the change that asked for it.
        let is_current = self.read_at != Instant::ZERO;
        let was_asked = is_current && core::mem::take(&mut self.must_reregister);
        if was_asked || self.attributes.as_ref().is_none_or(|old| self.draft.outdates(old)) {
            self.registration = self.registration.wrapping_add(1);
        }
        if is_current && self.draft.is_active() {
            self.read_at = now + ACTIVE_READ_INTERVAL;
        }
        (self.draft.registration, self.wants_errors) = (self.registration, true);
        self.attributes.replace(self.draft.clone()).as_ref() != Some(&self.draft)
    }
}

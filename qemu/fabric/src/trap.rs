//! A trap to the subnet manager, repeated until it is repressed (IBA 14.3).

use std::time::Duration;

use bareib_infiniband::Lid;
use bareib_infiniband::wire::mad::{AttributeId, Method, TransactionId};
use bareib_infiniband::wire::smp::{NodeType, PortInfo, Smp};
use bareib_platform::Instant;

use crate::wire::Notice;

const REPEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A manager that misses them all finds the change when it next sweeps. Giving up lets a fabric
/// whose manager has gone fall idle.
const MAX_SENDS: u8 = 4;

/// The latest trap of a switch or of an adapter's port.
#[derive(Default)]
pub struct Trap {
    notice: Notice,
    transaction: TransactionId,
    sends_left: u8,
    due: Instant,
}

impl Trap {
    /// Trap 128: a link of a switch has come or gone.
    pub(crate) fn raise_link_change(&mut self, now: Instant, switch: Lid) {
        let notice = Notice::new(Notice::URGENT, NodeType::SWITCH.0, Notice::LINK_STATE_CHANGED);
        self.raise(now, Notice { issuer: switch, subject: switch, ..notice });
    }

    /// Trap 144: an adapter's port has new capabilities, or its node a new description.
    pub fn raise_local_change(&mut self, now: Instant, port: &PortInfo, has_new_description: bool) {
        let has_new_description =
            has_new_description || self.sends_left > 0 && self.notice.has_new_description;
        let notice = Notice {
            issuer: port.lid,
            changed_port: port.lid,
            capabilities: port.capabilities,
            has_other_changes: has_new_description,
            has_new_description,
            ..Notice::new(Notice::INFORMATION, NodeType::ADAPTER.0, Notice::LOCAL_CHANGE)
        };
        self.raise(now, notice);
    }

    fn raise(&mut self, now: Instant, notice: Notice) {
        let transaction = TransactionId(self.transaction.0 + 1);
        *self = Self { notice, transaction, sends_left: MAX_SENDS, due: now };
    }

    /// The manager has answered. A host may use the upper half of the ID as its own.
    pub fn repress(&mut self, transaction: TransactionId) {
        if transaction.0 as u32 == self.transaction.0 as u32 {
            self.sends_left = 0;
        }
    }

    /// When it is next to be sent.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        (self.sends_left > 0).then_some(self.due)
    }

    /// The datagram, if it is due.
    #[inline]
    pub fn take(&mut self, now: Instant) -> Option<Smp> {
        self.poll_at().filter(|&due| due <= now)?;
        self.sends_left -= 1;
        self.due = now + REPEAT_INTERVAL;
        let trap = Smp::new(Method::TRAP, AttributeId::NOTICE, 0);
        Some(Smp { transaction: self.transaction, data: self.notice.to_bytes(), ..trap })
    }
}

//! Tells the subnet manager that a link has come or gone (IBA 14.3.6).

use std::time::Duration;

use bareib_infiniband::Lid;
use bareib_infiniband::wire::mad::{AttributeId, Method, TransactionId};
use bareib_infiniband::wire::smp::{NodeType, Smp};
use bareib_platform::Instant;

use crate::wire::Notice;

const REPEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A manager that misses them all still finds `PortStateChange` set. Giving up lets a fabric
/// whose manager has gone fall idle.
const MAX_SENDS: u8 = 4;

#[derive(Default)]
pub(super) struct Trap {
    transaction: TransactionId,
    sends_left: u8,
    due: Instant,
}

impl Trap {
    pub(super) fn raise(&mut self, now: Instant) {
        let transaction = TransactionId(self.transaction.0 + 1);
        *self = Self { transaction, sends_left: MAX_SENDS, due: now };
    }

    pub(super) fn repress(&mut self, transaction: TransactionId) {
        if transaction == self.transaction {
            self.sends_left = 0;
        }
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        (self.sends_left > 0).then_some(self.due)
    }

    pub(super) fn take(&mut self, now: Instant, switch: Lid) -> Option<Smp> {
        self.poll_at().filter(|&due| due <= now)?;
        self.sends_left -= 1;
        self.due = now + REPEAT_INTERVAL;
        let notice = Notice {
            generic: true,
            kind: Notice::URGENT,
            producer: NodeType::SWITCH.0.into(),
            number: Notice::LINK_STATE_CHANGED,
            issuer: switch,
            subject: switch,
        };
        let trap = Smp::new(Method::TRAP, AttributeId::NOTICE, 0);
        Some(Smp { transaction: self.transaction, data: notice.to_bytes(), ..trap })
    }
}

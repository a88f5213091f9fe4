//! Choosing among a machine's cards.
//!
//! A ConnectX-3 that has only Ethernet has the same PCI IDs as one that has InfiniBand too. Only its
//! running firmware tells them apart, so the cards are started in turn, all in the same memory.

use bareib_infiniband::management::PORTS;
use bareib_infiniband::verbs::LinkLayer;
use bareib_platform::{PciAddress, PciFunction};

use crate::error::ProbeError;
use crate::pci::Pci;
use crate::ports::Ports;
use crate::{Mlx4, reset};

const MAX_ALTERNATIVES: usize = 15;
/// A single mishap must not change the card, and with it the node's GUID.
const FAILURES_BEFORE_NEXT: u32 = 3;

pub(crate) struct Choice<P: PciFunction> {
    /// In the order in which they would be tried.
    pub(crate) alternatives: heapless::Deque<Pci<P>, MAX_ALTERNATIVES>,
    /// Once a card has run, it is the one for good.
    pub(crate) is_made: bool,
    /// The present card is being reset, because it has no InfiniBand port.
    is_rejected: bool,
}

impl<P: PciFunction> Default for Choice<P> {
    fn default() -> Self {
        Self { alternatives: heapless::Deque::new(), is_made: false, is_rejected: false }
    }
}

impl<P: PciFunction> Mlx4<P> {
    /// Takes a further card, and stops it from reaching memory. It is used if those before it have
    /// no InfiniBand port, or do not start.
    pub fn add_alternative(&mut self, function: P) -> Result<(), ProbeError> {
        self.assert_off();
        self.choice.alternatives.push_back(Pci::new(function)?).map_err(|_| ProbeError::TooMany)
    }

    /// Where the card is that is in use, or is being tried.
    pub fn address(&self) -> PciAddress {
        self.pci.endpoint.address()
    }

    /// Where the other cards are, but for those that were found to lack InfiniBand.
    pub fn alternatives(&self) -> impl Iterator<Item = PciAddress> {
        self.choice.alternatives.iter().map(|card| card.endpoint.address())
    }

    /// Returns whether the card is to be reset and left. The firmware must have described its ports.
    /// The last card is kept whatever it is, so that the link can say why it is down.
    pub(crate) fn reject_unless_infiniband(&mut self) -> bool {
        let is_infiniband = |port| self.ports.link_layer(port) == Some(LinkLayer::InfiniBand);
        self.choice.is_rejected = self.can_choose() && !PORTS.into_iter().any(is_infiniband);
        self.choice.is_rejected
    }

    /// Moves on to the next card if that is due, and returns whether it was. The present one must
    /// have let go of its memory.
    pub(crate) fn try_next_card(&mut self, failures_in_a_row: u32, is_owned: bool) -> bool {
        let is_rejected = core::mem::take(&mut self.choice.is_rejected);
        let is_due = is_rejected || self.can_choose() && failures_in_a_row >= FAILURES_BEFORE_NEXT;
        let Some(next) = is_due.then(|| self.choice.alternatives.pop_front()).flatten() else {
            return false;
        };
        let left = core::mem::replace(&mut self.pci, next);
        left.endpoint.cut_off();
        if is_owned {
            reset::give_up_ownership(&left);
        }
        let (from, to) = (left.endpoint.address(), self.address());
        let cause = if is_rejected { "speaks only Ethernet" } else { "does not start" };
        self.outbox.notice(format_args!("{from} {cause}; trying {to}"), &mut self.counters);
        if !is_rejected {
            // It gets another turn if the others are no better. Its successor has made the room.
            _ = self.choice.alternatives.push_back(left);
        }
        (self.setup.firmware, self.ports, self.interrupt_test) = (None, Ports::default(), None);
        true
    }

    fn can_choose(&self) -> bool {
        !self.choice.is_made && !self.choice.alternatives.is_empty()
    }
}

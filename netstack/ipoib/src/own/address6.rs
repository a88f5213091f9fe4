//! One IPv6 address of ours: the check that nobody else has it, and its lifetimes (RFC 4862).

use core::net::Ipv6Addr;
use core::time::Duration;

use bareib_infiniband::verbs::Verbs;
use bareib_platform::Instant;

use super::{Claim, Lifetime};
use crate::Notice;
use crate::control::Control;
use crate::wire::discovery::{ALL_NODES, Prefix, solicited_node};

/// Lets the manager program the switches after our joins, so that an objection can reach us.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const OBJECTION_WAIT: Duration = Duration::from_secs(1);
/// How long after an objection the address is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// No advertisement can cut an address's life shorter than this (RFC 4862, section 5.5.3).
const PROTECTED_LIFETIME: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its groups are being joined.
    Joining,
    Settling(Instant),
    Probed(Instant),
    Taken(Instant),
    Usable,
}

pub(crate) struct Address6 {
    pub(crate) address: Ipv6Addr,
    pub(crate) claim: Claim,
    /// Whether it was formed from a router's prefix.
    pub(super) is_advertised: bool,
    pub(super) valid: Lifetime,
    pub(super) preferred: Lifetime,
    pub(super) is_deprecated: bool,
    state: State,
    has_complained: bool,
}

impl Address6 {
    pub(super) fn new(address: Ipv6Addr) -> Self {
        Self {
            address,
            claim: Claim::default(),
            is_advertised: false,
            valid: Lifetime::FOR_EVER,
            preferred: Lifetime::FOR_EVER,
            is_deprecated: false,
            state: State::Joining,
            has_complained: false,
        }
    }

    pub(super) fn advertised(address: Ipv6Addr, now: Instant, prefix: &Prefix) -> Self {
        let (valid, preferred) = Lifetime::of(now, prefix);
        Self { is_advertised: true, valid, preferred, ..Self::new(address) }
    }

    pub(super) fn extend(&mut self, now: Instant, prefix: &Prefix) {
        let (valid, preferred) = Lifetime::of(now, prefix);
        let protected = self.valid.min(Lifetime(now + PROTECTED_LIFETIME));
        (self.valid, self.preferred) = (valid.max(protected), preferred);
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.state == State::Usable
    }

    /// Gives up an address that is not yet usable. Returns whether that changed anything.
    pub(crate) fn concede(&mut self, now: Instant) -> bool {
        if !matches!(self.state, State::Taken(_)) {
            self.state = State::Taken(now + RETRY_INTERVAL);
        }
        !core::mem::replace(&mut self.has_complained, true)
    }

    /// Takes note that the link is new. An address that is in use stays so, for its connections.
    pub(super) fn renew(&mut self) {
        match self.state {
            State::Usable => self.claim.renew(),
            _ => self.state = State::Joining,
        }
    }

    /// Takes every step that can be taken now, and returns when the next is due.
    pub(super) fn advance(&mut self, control: &mut Control<'_, impl Verbs>) -> Option<Instant> {
        let (now, link) = (control.means.now, &control.means.uplink.info);
        let groups = [ALL_NODES, solicited_node(self.address)];
        if !groups.into_iter().all(|group| control.groups.hears(group.into(), link)) {
            // Silence proves nothing to one who cannot hear.
            self.state = if self.is_usable() { State::Usable } else { State::Joining };
            return None;
        }
        self.state = match self.state {
            State::Joining => State::Settling(now + SETTLING_TIME),
            State::Settling(until) | State::Taken(until) if until <= now => {
                control.probe(self.address);
                State::Probed(now + OBJECTION_WAIT)
            }
            State::Probed(until) if until <= now => {
                let notice = Notice::AddressGained(self.address.into());
                control.means.notices.push(notice, control.means.counters);
                self.claim.renew();
                State::Usable
            }
            unchanged => unchanged,
        };
        match self.state {
            State::Settling(until) | State::Probed(until) | State::Taken(until) => Some(until),
            State::Usable => self.claim.advance(self.address.into(), control),
            State::Joining => None,
        }
    }
}

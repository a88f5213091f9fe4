//! Changing an interface's IPv4 address, as a DHCP client does.

use core::net::Ipv4Addr;

use bareib_sockets::InterfaceAddress;

use crate::own::Candidate4;
use crate::{Ipoib, Notice};

impl Ipoib {
    /// Replaces the IPv4 address and gateway at once, and ends any proposal.
    pub fn set_ipv4(&mut self, address: Option<InterfaceAddress>, gateway: Option<Ipv4Addr>) {
        let [old, new] = [self.config.address, address].map(|it| Some(it?.address().into()));
        (self.config.address, self.config.gateway) = (address, gateway);
        (self.own.candidate4, self.own.has_conceded4) = (None, false);
        if old != new {
            self.own.claim4.renew();
            let changes = [old.map(Notice::AddressLost), new.map(Notice::AddressGained)];
            changes.into_iter().flatten().for_each(|it| self.notices.push(it, &mut self.counters));
        }
        self.review_soon();
    }

    /// The same, but a new address is taken only after a second, and if nobody else has it.
    pub fn propose_ipv4(&mut self, address: InterfaceAddress, gateway: Option<Ipv4Addr>) {
        if self.config.address.is_some_and(|own| own.address() == address.address()) {
            return self.set_ipv4(Some(address), gateway);
        }
        let candidate = Candidate4::new(address, gateway, self.own.candidate4.take());
        self.set_ipv4(None, None);
        self.own.candidate4 = Some(candidate);
    }

    /// Whether the proposed address has turned out to be another's since the last call.
    #[inline]
    pub fn take_ipv4_refusal(&mut self) -> bool {
        core::mem::take(&mut self.own.has_conceded4)
    }
}

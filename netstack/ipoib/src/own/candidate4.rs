//! The check that nobody has an IPv4 address that we have been offered (RFC 5227, section 2.1).

use core::net::Ipv4Addr;
use core::time::Duration;

use bareib_infiniband::verbs::Verbs;
use bareib_platform::Instant;
use bareib_sockets::InterfaceAddress;

use crate::control::Control;
use crate::wire::Arp;

/// Fewer and quicker than on Ethernet, where a switch may keep a new port blocked for seconds.
const PROBES: u8 = 2;
const OBJECTION_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Candidate4 {
    pub(crate) address: InterfaceAddress,
    pub(crate) gateway: Option<Ipv4Addr>,
    probes: u8,
    waits_until: Instant,
}

impl Candidate4 {
    /// If `earlier` is for the same address, its check goes on.
    pub(crate) fn new(
        address: InterfaceAddress,
        gateway: Option<Ipv4Addr>,
        earlier: Option<Self>,
    ) -> Self {
        match earlier.filter(|it| it.address.address() == address.address()) {
            Some(earlier) => Self { address, gateway, ..earlier },
            None => Self { address, gateway, probes: 0, waits_until: Instant::ZERO },
        }
    }

    /// Takes note that the link is new.
    pub(super) fn renew(&mut self) {
        (self.probes, self.waits_until) = (0, Instant::ZERO);
    }

    /// Whether the sender of `arp` has the address, or means to take it too.
    pub(super) fn is_contested_by(&self, arp: &Arp) -> bool {
        let is_probe = arp.is_request && arp.sender.is_unspecified();
        self.address.address() == if is_probe { arp.target } else { arp.sender }
    }

    pub(crate) fn is_free(&self, now: Instant) -> bool {
        self.probes == PROBES && now >= self.waits_until
    }

    pub(super) fn advance(&mut self, control: &mut Control<'_, impl Verbs>) -> Instant {
        let now = control.means.now;
        if self.probes < PROBES && now >= self.waits_until {
            control.probe4(self.address.address());
            (self.probes, self.waits_until) = (self.probes + 1, now + OBJECTION_WAIT);
        }
        self.waits_until
    }
}

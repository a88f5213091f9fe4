//! IPv6 routers, and the prefixes that they say are on the link (RFC 4861, section 6.3).

use core::net::Ipv6Addr;
use core::time::Duration;

use bareib_infiniband::verbs::Verbs;
use bareib_platform::{Instant, earliest};

use super::Lifetime;
use crate::control::Control;
use crate::notice::Notices;
use crate::wire::discovery::{MAX_PREFIXES, Prefix};
use crate::{Counters, InterfaceAddress6, Notice};

const MAX_ROUTERS: usize = 4;
const SOLICITATIONS: u8 = 3;
const SOLICITATION_INTERVAL: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Routers {
    /// The first is the one in use.
    routers: heapless::Vec<(Ipv6Addr, Lifetime), MAX_ROUTERS>,
    on_link: heapless::Vec<(InterfaceAddress6, Lifetime), MAX_PREFIXES>,
    solicitations_left: u8,
    solicit_at: Instant,
}

impl Routers {
    #[inline]
    pub(crate) fn is_on_link(&self, address: Ipv6Addr) -> bool {
        self.on_link.iter().any(|(prefix, _)| prefix.contains(address))
    }

    #[inline]
    pub(crate) fn in_use(&self) -> Option<Ipv6Addr> {
        self.routers.first().map(|&(router, _)| router)
    }

    /// Gives the next router its turn, if `unreachable` is the one in use.
    pub(crate) fn pass_over(&mut self, unreachable: Ipv6Addr) {
        if self.in_use() == Some(unreachable) {
            self.routers.rotate_left(1);
        }
    }

    /// Ends the time of `host` as a router, if it is one (RFC 4861, section 7.2.5).
    pub(crate) fn dismiss(&mut self, now: Instant, host: Ipv6Addr) {
        if let Some((_, lifetime)) = self.routers.iter_mut().find(|(router, _)| *router == host) {
            *lifetime = Lifetime(now);
        }
    }

    /// Takes a router's word for how long it is there. Returns whether it is a new one.
    pub(super) fn learn_router(
        &mut self,
        now: Instant,
        router: Ipv6Addr,
        seconds: u16,
        counters: &mut Counters,
    ) -> bool {
        if seconds > 0 {
            // A router may say more when it is asked, so one solicitation is sent in any case.
            let has_asked = self.solicit_at != Instant::ZERO;
            self.solicitations_left = u8::from(!has_asked);
        }
        let lifetime = Lifetime::from_seconds(now, seconds.into());
        update(&mut self.routers, now, router, lifetime, counters)
    }

    pub(super) fn learn_prefix(&mut self, now: Instant, prefix: &Prefix, counters: &mut Counters) {
        let Some(host_bits) = 128_u32.checked_sub(prefix.bits.into()) else { return };
        let network = u128::from_be_bytes(prefix.prefix) & u128::MAX.unbounded_shl(host_bits);
        if let Some(subnet) = InterfaceAddress6::new(network.into(), prefix.bits) {
            let lifetime = Lifetime::from_seconds(now, prefix.valid_seconds);
            update(&mut self.on_link, now, subnet, lifetime, counters);
        }
    }

    /// Forgets what has run out, and returns when the next thing does.
    pub(super) fn expire(
        &mut self,
        now: Instant,
        notices: &mut Notices,
        counters: &mut Counters,
    ) -> Option<Instant> {
        for &(router, _) in self.routers.iter().filter(|(_, lifetime)| lifetime.is_over(now)) {
            notices.push(Notice::RouterLost(router), counters);
        }
        self.routers.retain(|(_, lifetime)| !lifetime.is_over(now));
        self.on_link.retain(|(_, lifetime)| !lifetime.is_over(now));
        let routers = self.routers.iter().map(|(_, lifetime)| lifetime.end());
        earliest(routers.chain(self.on_link.iter().map(|(_, lifetime)| lifetime.end())))
    }

    pub(super) fn renew(&mut self) {
        (self.solicitations_left, self.solicit_at) = (SOLICITATIONS, Instant::ZERO);
    }

    pub(super) fn solicit(
        &mut self,
        link_local: Ipv6Addr,
        control: &mut Control<'_, impl Verbs>,
    ) -> Option<Instant> {
        let now = control.means.now;
        if self.solicitations_left > 0 && now >= self.solicit_at {
            control.ask_for_routers(link_local);
            self.solicitations_left -= 1;
            self.solicit_at = now + SOLICITATION_INTERVAL;
        }
        (self.solicitations_left > 0).then_some(self.solicit_at)
    }
}

/// Sets the lifetime of `key`. Returns whether that added it.
fn update<K: PartialEq, const N: usize>(
    list: &mut heapless::Vec<(K, Lifetime), N>,
    now: Instant,
    key: K,
    lifetime: Lifetime,
    counters: &mut Counters,
) -> bool {
    if let Some((_, known)) = list.iter_mut().find(|(known, _)| *known == key) {
        *known = lifetime;
        return false;
    }
    if lifetime.is_over(now) {
        return false;
    }
    let is_added = list.push((key, lifetime)).is_ok();
    counters.router_offers_ignored += u64::from(!is_added);
    is_added
}

//! The interface's own addresses, and what routers have said.

mod address6;
mod candidate4;
mod claim;
mod routers;

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::time::Duration;

use bareib_infiniband::verbs::Verbs;
use bareib_platform::{Instant, earliest};

use self::address6::Address6;
pub(crate) use self::candidate4::Candidate4;
use self::claim::Claim;
use self::routers::Routers;
use crate::control::Control;
use crate::notice::Notices;
use crate::wire::discovery::{ALL_NODES, Prefix, solicited_node};
use crate::wire::{Arp, HardwareAddress};
use crate::{Config, Counters, InterfaceAddress6, LinkInfo, Notice};

const MAX_ADDRESSES6: usize = 4;
const ALL_HOSTS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
const IDENTIFIER_BITS: u8 = 64;

/// When something that a router has said stops holding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lifetime(Instant);

impl Lifetime {
    const FOR_EVER: Self = Self(Instant::from_nanos(u64::MAX));

    fn from_seconds(now: Instant, seconds: u32) -> Self {
        match seconds {
            u32::MAX => Self::FOR_EVER,
            _ => Self(now + Duration::from_secs(seconds.into())),
        }
    }

    /// The valid and the preferred lifetime.
    fn of(now: Instant, prefix: &Prefix) -> (Self, Self) {
        let lifetimes = [prefix.valid_seconds, prefix.preferred_seconds];
        lifetimes.map(|seconds| Self::from_seconds(now, seconds)).into()
    }

    fn is_over(self, now: Instant) -> bool {
        self.0 <= now
    }

    fn end(self) -> Option<Instant> {
        (self != Self::FOR_EVER).then_some(self.0)
    }
}

#[derive(Default)]
pub(crate) struct Own {
    /// The claim to the IPv4 address, which is itself part of the configuration.
    pub(crate) claim4: Claim,
    /// Who has probed for that address, and not yet been told.
    pub(crate) prober4: Option<HardwareAddress>,
    pub(crate) candidate4: Option<Candidate4>,
    /// Whether a candidate has been given up, and whoever proposed it has yet to hear.
    pub(crate) has_conceded4: bool,
    pub(crate) routers: Routers,
    /// The link-local address comes first. Empty until the link has been up.
    addresses6: heapless::Vec<Address6, MAX_ADDRESSES6>,
    /// The link as it was last announced, while it has stayed up.
    announced: Option<LinkInfo>,
}

impl Own {
    /// The IPv6 addresses that can be used, the link-local one first.
    pub(crate) fn usable6(&self) -> impl Iterator<Item = Ipv6Addr> + '_ {
        self.addresses6.iter().filter(|it| it.is_usable()).map(|it| it.address)
    }

    pub(crate) fn deprecated6(&self) -> impl Iterator<Item = Ipv6Addr> + '_ {
        self.addresses6.iter().filter(|it| it.is_usable() && it.is_deprecated).map(|it| it.address)
    }

    pub(crate) fn find6(&mut self, address: Ipv6Addr) -> Option<&mut Address6> {
        self.addresses6.iter_mut().find(|it| it.address == address)
    }

    /// Gives up the IPv4 candidate if `arp` contests it, and then returns its address.
    pub(crate) fn concede4(&mut self, arp: &Arp) -> Option<Ipv4Addr> {
        let candidate = self.candidate4.take_if(|it| it.is_contested_by(arp))?;
        self.has_conceded4 = true;
        Some(candidate.address.address())
    }

    /// The address from which to ask for `neighbour`: the one that it is likeliest to answer to.
    pub(crate) fn source_for(&self, neighbour: IpAddr, config: &Config) -> Option<IpAddr> {
        match neighbour {
            IpAddr::V4(_) => Some(config.address?.address().into()),
            IpAddr::V6(neighbour) => {
                let distance = |own: &Ipv6Addr| own.to_bits() ^ neighbour.to_bits();
                self.usable6().min_by_key(distance).map(IpAddr::V6)
            }
        }
    }

    /// Every group to listen to.
    pub(crate) fn groups<'a>(
        &'a self,
        config: &'a Config,
    ) -> impl Iterator<Item = IpAddr> + Clone + 'a {
        let solicited = self.addresses6.iter().map(|it| solicited_node(it.address).into());
        [ALL_NODES.into(), ALL_HOSTS.into()]
            .into_iter()
            .chain(solicited)
            .chain(config.groups.iter())
    }

    /// Takes in a router's advertisement.
    pub(crate) fn learn(
        &mut self,
        now: Instant,
        (router, lifetime_seconds): (Ipv6Addr, u16),
        prefixes: &[Prefix],
        notices: &mut Notices,
        counters: &mut Counters,
    ) {
        if self.routers.learn_router(now, router, lifetime_seconds, counters) {
            notices.push(Notice::RouterGained(router), counters);
        }
        for prefix in
            prefixes.iter().filter(|it| !Ipv6Addr::from(it.prefix).is_unicast_link_local())
        {
            if prefix.is_on_link {
                self.routers.learn_prefix(now, prefix, counters);
            }
            if prefix.is_autonomous
                && prefix.bits == 128 - IDENTIFIER_BITS
                && prefix.preferred_seconds <= prefix.valid_seconds
            {
                self.form_address(now, prefix, counters);
            }
        }
    }

    /// Follows the link's state and the clock, and returns when a lifetime next ends.
    pub(crate) fn update(
        &mut self,
        now: Instant,
        link: Option<LinkInfo>,
        config: &Config,
        notices: &mut Notices,
        counters: &mut Counters,
    ) -> Option<Instant> {
        if let Some(link) = link.filter(|&link| Some(link) != self.announced) {
            if self.addresses6.is_empty() {
                // It stays after a move to the other port, and with it each connection that uses it.
                let link_local = link.hardware.link_local();
                let fixed = config.address6.map(|it| it.address()).filter(|&it| it != link_local);
                self.addresses6.extend([link_local].into_iter().chain(fixed).map(Address6::new));
            }
            self.claim4.renew();
            self.candidate4.iter_mut().for_each(Candidate4::renew);
            self.addresses6.iter_mut().for_each(Address6::renew);
            self.routers.renew();
        }
        self.announced = link;
        self.addresses6.retain_mut(|it| {
            it.is_deprecated = it.preferred.is_over(now);
            if it.valid.is_over(now) && it.is_usable() {
                notices.push(Notice::AddressLost(it.address.into()), counters);
            }
            !it.valid.is_over(now)
        });
        let ends = self.addresses6.iter().flat_map(|it| [it.valid.end(), it.preferred.end()]);
        let ends = ends.map(|end| end.filter(|&at| at > now));
        earliest(ends.chain([self.routers.expire(now, notices, counters)]))
    }

    /// Sends what is due, and returns when more is.
    pub(crate) fn advance(
        &mut self,
        config: &Config,
        control: &mut Control<'_, impl Verbs>,
    ) -> Option<Instant> {
        if let Some((own, prober)) = config.address.zip(self.prober4.take()) {
            control.answer_probe(own.address(), prober);
        }
        let v4 = match config.address {
            Some(own) => self.claim4.advance(own.address().into(), control),
            None => self.candidate4.as_mut().map(|it| it.advance(control)),
        };
        let v6 = earliest(self.addresses6.iter_mut().map(|it| it.advance(control)));
        let link_local = self.addresses6.first().filter(|it| it.is_usable());
        earliest([v4, v6, link_local.and_then(|it| self.routers.solicit(it.address, control))])
    }

    fn form_address(&mut self, now: Instant, prefix: &Prefix, counters: &mut Counters) {
        let Some(link_local) = self.addresses6.first() else { return };
        let identifier = u128::from(u64::MAX);
        let network = u128::from_be_bytes(prefix.prefix) & !identifier;
        let address = Ipv6Addr::from_bits(network | link_local.address.to_bits() & identifier);
        match self.find6(address) {
            Some(known) if known.is_advertised => known.extend(now, prefix),
            None if prefix.valid_seconds > 0 && InterfaceAddress6::is_host(address) => {
                let outcome = self.addresses6.push(Address6::advertised(address, now, prefix));
                counters.router_offers_ignored += u64::from(outcome.is_err());
            }
            _ => {}
        }
    }
}

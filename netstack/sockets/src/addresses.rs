//! The addresses that the link has given us.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::ip::Header;
use crate::{InterfaceAddress, Link};

/// The most interfaces that a link has.
pub const MAX_INTERFACES: usize = 2;

/// All that one interface answers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// Our IPv4 address.
    pub v4: Option<InterfaceAddress>,
    /// Our usable IPv6 addresses, the link-local one first.
    pub v6: heapless::Vec<Ipv6Addr, 4>,
    /// Those of them that start nothing new while another will do (RFC 4862, 5.5.4).
    pub deprecated6: heapless::Vec<Ipv6Addr, 4>,
    /// The multicast groups that were joined on request.
    pub groups: heapless::Vec<IpAddr, 8>,
    /// Whether the interface is down, so that another is better for a new connection.
    pub is_down: bool,
    /// Whether it reaches other IPv4 subnets.
    pub has_gateway: bool,
    /// Whether it reaches other IPv6 subnets.
    pub has_gateway6: bool,
}

/// The addresses of every interface. A packet for any of them is taken on any interface, and a
/// packet leaves by the interface that has its source.
#[derive(Default)]
pub(crate) struct OwnAddresses {
    pub(crate) interfaces: [Addresses; MAX_INTERFACES],
    /// The interface on which the latest packet came.
    pub(crate) arrival: usize,
}

/// The groups of which every host is a member (RFC 1112, RFC 4291).
const ALL_HOSTS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1)),
];

/// To whom a packet that concerns us was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    Us,
    JoinedGroup,
    AllHosts,
    Broadcast,
}

impl OwnAddresses {
    #[inline]
    pub(crate) fn interface_of(&self, address: IpAddr) -> Option<usize> {
        self.interfaces.iter().position(|it| match address {
            IpAddr::V4(address) => it.v4.is_some_and(|own| own.address() == address),
            IpAddr::V6(address) => it.v6.contains(&address),
        })
    }

    #[inline]
    pub(crate) fn owns(&self, address: IpAddr) -> bool {
        self.interface_of(address).is_some()
    }

    /// Has `link` send what comes from `source` on the right interface.
    #[inline]
    pub(crate) fn select(&self, link: &mut impl Link, source: IpAddr) {
        link.select(self.interface_of(source).unwrap_or(0));
    }

    /// `None` if packets to `destination` do not concern us.
    #[inline]
    pub(crate) fn audience(&self, destination: IpAddr) -> Option<Audience> {
        if self.owns(destination) {
            Some(Audience::Us)
        } else if self.is_broadcast(destination) {
            Some(Audience::Broadcast)
        } else if self.interfaces.iter().any(|it| it.groups.contains(&destination)) {
            Some(Audience::JoinedGroup)
        } else {
            ALL_HOSTS.contains(&destination).then_some(Audience::AllHosts)
        }
    }

    pub(crate) fn is_broadcast(&self, address: IpAddr) -> bool {
        let mut directed = self.interfaces.iter().filter_map(|it| it.v4?.broadcast());
        address == Ipv4Addr::BROADCAST || directed.any(|it| address == it)
    }

    /// Whether `address` can be that of a single machine other than this one.
    #[inline]
    pub(crate) fn is_other_host(&self, address: IpAddr) -> bool {
        let is_host = match address {
            IpAddr::V4(address) => {
                InterfaceAddress::new(address, 32).is_some()
                    && self.interfaces.iter().all(|it| it.v4.is_none_or(|own| own.is_host(address)))
            }
            IpAddr::V6(address) => {
                !(address.is_unspecified()
                    || address.is_loopback()
                    || address.is_multicast()
                    || address.to_ipv4_mapped().is_some())
            }
        };
        is_host && !self.owns(address)
    }

    /// The address from which we talk to `peer`: that of an interface on its subnet, or else of one
    /// with a gateway. Among equals, one that is up comes first.
    pub(crate) fn source_for(&self, peer: IpAddr) -> Option<IpAddr> {
        const SUBNET6_BITS: u32 = 64;
        let sources = self.interfaces.iter().filter_map(|it| Some((it, it.source_for(peer)?)));
        let best = sources.min_by_key(|&(it, source)| {
            let (is_on_link, has_gateway) = match (peer, source) {
                (IpAddr::V6(peer), IpAddr::V6(own)) => {
                    let common_bits = (peer.to_bits() ^ own.to_bits()).leading_zeros();
                    (common_bits >= SUBNET6_BITS, it.has_gateway6)
                }
                (IpAddr::V4(peer), _) => {
                    (it.v4.is_some_and(|own| own.contains(peer)), it.has_gateway)
                }
                _ => (false, false),
            };
            (!is_on_link, !(is_on_link || has_gateway || peer.is_multicast()), it.is_down)
        });
        best.map(|(_, source)| source)
    }

    /// The address from which we answer a packet with this header.
    pub(crate) fn source_of_reply(&self, header: &Header) -> Option<IpAddr> {
        if self.owns(header.destination) {
            return Some(header.destination);
        }
        let arrival = &self.interfaces[self.arrival];
        arrival.source_for(header.source).or_else(|| arrival.source_for(header.destination))
    }
}

impl Addresses {
    /// The address from which we talk to `peer`: of the same scope, then not deprecated, then with
    /// the longest common prefix (RFC 6724). A link-local address is never used beyond its scope.
    pub(crate) fn source_for(&self, peer: IpAddr) -> Option<IpAddr> {
        const LINK_SCOPE: u8 = 2;
        let IpAddr::V6(peer) = peer else { return self.v4.map(|own| own.address().into()) };
        let is_local = peer.is_unicast_link_local()
            || (peer.is_multicast() && peer.octets()[1] & 0xf <= LINK_SCOPE);
        let usable = self.v6.iter().filter(|own| is_local || !own.is_unicast_link_local());
        let best = usable.min_by_key(|own| {
            let is_out_of_scope = own.is_unicast_link_local() != is_local;
            (is_out_of_scope, self.deprecated6.contains(own), own.to_bits() ^ peer.to_bits())
        });
        best.map(|&own| own.into())
    }
}

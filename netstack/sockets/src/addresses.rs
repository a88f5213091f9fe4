//! The addresses that the link has given us.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::InterfaceAddress;
use crate::ip::Header;

/// All that this machine answers to.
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

impl Addresses {
    #[inline]
    pub(crate) fn owns(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.v4.is_some_and(|own| own.address() == address),
            IpAddr::V6(address) => self.v6.contains(&address),
        }
    }

    /// `None` if packets to `destination` do not concern us.
    #[inline]
    pub(crate) fn audience(&self, destination: IpAddr) -> Option<Audience> {
        if self.owns(destination) {
            Some(Audience::Us)
        } else if self.is_broadcast(destination) {
            Some(Audience::Broadcast)
        } else if self.groups.contains(&destination) {
            Some(Audience::JoinedGroup)
        } else {
            ALL_HOSTS.contains(&destination).then_some(Audience::AllHosts)
        }
    }

    pub(crate) fn is_broadcast(&self, address: IpAddr) -> bool {
        address == Ipv4Addr::BROADCAST
            || self.v4.and_then(InterfaceAddress::broadcast).is_some_and(|it| address == it)
    }

    /// Whether `address` can be that of a single machine other than this one.
    #[inline]
    pub(crate) fn is_other_host(&self, address: IpAddr) -> bool {
        let is_host = match (address, self.v4) {
            (IpAddr::V4(address), Some(own)) => own.is_host(address),
            (IpAddr::V4(address), None) => InterfaceAddress::new(address, 32).is_some(),
            (IpAddr::V6(address), _) => {
                !(address.is_unspecified()
                    || address.is_loopback()
                    || address.is_multicast()
                    || address.to_ipv4_mapped().is_some())
            }
        };
        is_host && !self.owns(address)
    }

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

    /// The address from which we answer a packet with this header.
    pub(crate) fn source_of_reply(&self, header: &Header) -> Option<IpAddr> {
        if self.owns(header.destination) {
            return Some(header.destination);
        }
        self.source_for(header.source).or_else(|| self.source_for(header.destination))
    }
}

//! The addresses that the link has given us.

use core::net::{IpAddr, Ipv6Addr};

use crate::InterfaceAddress;

/// All that this machine answers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// Our IPv4 address.
    pub v4: Option<InterfaceAddress>,
    /// Our usable IPv6 addresses, the link-local one first.
    pub v6: heapless::Vec<Ipv6Addr, 4>,
    /// The multicast groups that were joined on request.
    pub groups: heapless::Vec<IpAddr, 8>,
}

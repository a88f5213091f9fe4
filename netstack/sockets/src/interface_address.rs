//! An IPv4 address with its subnet.

use core::fmt;
use core::net::Ipv4Addr;

/// An IPv4 address of ours, and the size of its subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterfaceAddress {
    address: Ipv4Addr,
    prefix_bits: u8,
}

impl InterfaceAddress {
    /// `None` if the prefix is longer than 32 bits, or no host can have that address.
    pub fn new(address: Ipv4Addr, prefix_bits: u8) -> Option<Self> {
        let this = Self { address, prefix_bits };
        (prefix_bits <= 32 && this.is_host(address)).then_some(this)
    }

    /// The address itself.
    pub fn address(self) -> Ipv4Addr {
        self.address
    }

    /// The length of the subnet's prefix.
    pub fn prefix_bits(self) -> u8 {
        self.prefix_bits
    }

    /// The subnet's broadcast address. Subnets of one or two addresses have none (RFC 3021).
    pub fn broadcast(self) -> Option<Ipv4Addr> {
        (self.prefix_bits < 31).then(|| (self.address.to_bits() | self.host_mask()).into())
    }

    /// Whether `other` is on the same subnet.
    #[inline]
    pub fn contains(self, other: Ipv4Addr) -> bool {
        (self.address.to_bits() ^ other.to_bits()) & !self.host_mask() == 0
    }

    /// Whether `other` can be the address of a single host, on this subnet or beyond.
    #[inline]
    pub fn is_host(self, other: Ipv4Addr) -> bool {
        let host = other.to_bits() & self.host_mask();
        // Subnets of one or two addresses reserve none of them (RFC 3021).
        let reserved = self.prefix_bits < 31
            && self.contains(other)
            && (host == 0 || host == self.host_mask());
        !(reserved
            || other.is_unspecified()
            || other.is_loopback()
            || other.is_multicast()
            || other.is_broadcast())
    }

    fn host_mask(self) -> u32 {
        u32::MAX.checked_shr(self.prefix_bits.into()).unwrap_or(0)
    }
}

impl fmt::Display for InterfaceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_host_addresses_are_accepted() {
        let accepts =
            |text: &str, bits| InterfaceAddress::new(text.parse().unwrap(), bits).is_some();
        assert!(accepts("10.0.0.1", 24) && accepts("10.0.0.255", 16) && accepts("10.0.0.1", 0));
        assert!(accepts("10.0.0.0", 31) && accepts("10.0.0.255", 32));
        assert!(!accepts("10.0.0.0", 24) && !accepts("10.0.0.255", 24) && !accepts("10.0.0.1", 33));
        assert!(!accepts("224.0.0.1", 24) && !accepts("127.0.0.1", 8) && !accepts("0.0.0.0", 32));
    }
}

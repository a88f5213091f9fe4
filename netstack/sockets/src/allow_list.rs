//! Lists of subnets.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The subnets from which clients may come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(heapless::Vec<(IpAddr, u8), 64>);

impl AllowList {
    /// What [`parse`](Self::parse) takes, for a message.
    pub const EXPECTED: &str =
        "up to 64 subnets or addresses, parted by commas, such as 192.168.77.0/24";

    /// Every address of both families.
    pub fn everyone() -> Self {
        Self([(Ipv4Addr::UNSPECIFIED.into(), 0), (Ipv6Addr::UNSPECIFIED.into(), 0)].into())
    }

    /// Reads up to 64 subnets or single addresses, parted by commas.
    pub fn parse(text: &str) -> Option<Self> {
        let mut list = Self::default();
        for item in text.split(',').map(str::trim) {
            let (address, prefix) =
                item.split_once('/').map_or((item, None), |it| (it.0, Some(it.1)));
            let address: IpAddr = address.parse().ok()?;
            let width = if address.is_ipv4() { 32 } else { 128 };
            let bits =
                prefix.map_or(Some(width), |bits| bits.parse().ok().filter(|&it| it <= width));
            list.0.push((address, bits?)).ok()?;
        }
        Some(list)
    }

    /// Whether `peer` is in one of the subnets. The two families never match each other.
    pub fn contains(&self, peer: IpAddr) -> bool {
        self.0.iter().any(|&(subnet, bits)| match (subnet, peer) {
            (IpAddr::V4(a), IpAddr::V4(b)) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits.into()
            }
            (IpAddr::V6(a), IpAddr::V6(b)) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits.into()
            }
            _ => false,
        })
    }
}

//! The numbers that name things on a subnet.

use core::fmt;
use core::net::Ipv6Addr;

use crate::wire::Field;
use crate::wire_code;

wire_code! {
    /// A local identifier: a port's or a group's address within one subnet.
    pub struct Lid(u16) {
        /// What a port has until a subnet manager gives it an address.
        UNASSIGNED = 0,
        /// The start of the multicast range.
        FIRST_MULTICAST = 0xc000,
        /// Accepted by any port; directed-route packets carry it.
        PERMISSIVE = 0xffff,
    }

    /// A queue pair number, of 24 bits.
    pub struct Qpn(u32) {
        /// QP0.
        SUBNET_MANAGEMENT = 0,
        /// QP1.
        GENERAL_SERVICES = 1,
        /// The destination of every multicast packet.
        MULTICAST = 0xff_ffff,
    }

    /// A packet sequence number, of 24 bits.
    pub struct Psn(u32) {}

    /// A partition key. The top bit marks a full member.
    pub struct PKey(u16) {
        /// Full membership of the default partition.
        DEFAULT = 0xffff,
    }

    /// The key that admits a datagram to a queue pair.
    pub struct QKey(u32) {
        /// The key of every QP1.
        GENERAL_SERVICES = 0x8001_0000,
    }

    /// A globally unique identifier of a node or a port.
    pub struct Guid(u64) {}

    /// A service level, of four bits.
    pub struct ServiceLevel(u8) {}

    /// A port of a node. Adapters count from 1; a switch's own port is 0.
    pub struct PortNumber(u8) {}

    /// The largest payload of a packet, as its code on the wire.
    pub struct Mtu(u8) {
        /// 256 bytes.
        BYTES_256 = 1,
        /// 512 bytes.
        BYTES_512 = 2,
        /// 1024 bytes.
        BYTES_1024 = 3,
        /// 2048 bytes.
        BYTES_2048 = 4,
        /// 4096 bytes.
        BYTES_4096 = 5,
    }
}

impl Lid {
    /// Whether this can be the address of one port.
    pub fn is_unicast(self) -> bool {
        self != Self::UNASSIGNED && self < Self::FIRST_MULTICAST
    }

    /// Whether this can be the address of a group.
    pub fn is_multicast(self) -> bool {
        (Self::FIRST_MULTICAST..Self::PERMISSIVE).contains(&self)
    }
}

impl Psn {
    const MASK: u32 = 0xff_ffff;

    /// The number `packets` later, wrapping at 24 bits.
    #[must_use]
    pub fn advanced(self, packets: u32) -> Self {
        Self(self.0.wrapping_add(packets) & Self::MASK)
    }

    /// How many packets this number lies after `earlier`, wrapping at 24 bits.
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }
}

impl PKey {
    const FULL_MEMBER: u16 = 0x8000;

    /// The same partition's key for a full member.
    #[must_use]
    pub fn full(self) -> Self {
        Self(self.0 | Self::FULL_MEMBER)
    }

    /// Whether the key grants full membership.
    pub fn is_full(self) -> bool {
        self.0 & Self::FULL_MEMBER != 0
    }

    /// Whether the key names a partition. Unused table entries do not.
    pub fn is_valid(self) -> bool {
        self.0 & !Self::FULL_MEMBER != 0
    }

    /// Whether holders of the two keys may talk: same partition, and at least one full member.
    pub fn admits(self, other: Self) -> bool {
        self.is_valid() && self.full() == other.full() && (self.is_full() || other.is_full())
    }
}

impl Mtu {
    /// The size in bytes, or `None` for a reserved code.
    pub fn bytes(self) -> Option<usize> {
        (Self::BYTES_256..=Self::BYTES_4096).contains(&self).then(|| 128 << self.0)
    }
}

/// A global identifier: a subnet prefix and a port's GUID, or the name of a multicast group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The prefix of a subnet whose manager has set no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The identifier of the port `guid` on the subnet `prefix`.
    pub fn new(prefix: u64, guid: Guid) -> Self {
        Self((u128::from(prefix) << 64 | u128::from(guid.0)).to_be_bytes())
    }

    /// The low half, which for a port is its GUID.
    pub fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether this names a group.
    pub fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }
}

impl Field for Gid {
    #[inline]
    fn read(bytes: &[u8], first_bit: usize, bits: usize) -> Self {
        Self(Field::read(bytes, first_bit, bits))
    }

    #[inline]
    fn write(&self, bytes: &mut [u8], first_bit: usize, bits: usize) {
        self.0.write(bytes, first_bit, bits);
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Prints each number as the stock InfiniBand tools do.
macro_rules! display_as {
    ($($name:ident => $format:literal,)+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    )+};
}

display_as! {
    Lid => "{}",
    Qpn => "{:#08x}",
    PKey => "{:#06x}",
    QKey => "{:#x}",
    Guid => "{:#018x}",
    PortNumber => "{}",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_limited_members_cannot_talk() {
        assert!(PKey(0x8001).admits(PKey(0x0001)));
        assert!(PKey(0x0001).admits(PKey(0x8001)));
        assert!(!PKey(0x0001).admits(PKey(0x0001)));
        assert!(!PKey(0x8001).admits(PKey(0x8002)));
        assert!(!PKey(0x8000).admits(PKey(0x8000)));
    }

    #[test]
    fn sequence_numbers_wrap_at_24_bits() {
        assert_eq!(Psn(0xff_ffff).advanced(2), Psn(1));
        assert_eq!(Psn(1).since(Psn(0xff_ffff)), 2);
    }

    #[test]
    fn reserved_mtu_codes_have_no_size() {
        let sizes = [0, 1, 4, 5, 6, 255].map(|code| Mtu(code).bytes());
        assert_eq!(sizes, [None, Some(256), Some(2048), Some(4096), None, None]);
    }
}

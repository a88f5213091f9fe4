//! IPoIB's own formats: the frame header, the link address, group names, ARP, and connection set-up.

pub mod discovery;

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bareib_infiniband::wire::cm::ServiceId;
use bareib_infiniband::{Gid, PKey, Qpn, wire_code, wire_struct};

/// The largest IP packet in connected mode.
pub const CONNECTED_MTU: usize = 65520;
/// The largest frame in connected mode, which is the receive size that we offer.
pub const CONNECTED_FRAME_BYTES: usize = Header::BYTES + CONNECTED_MTU;
/// The largest frame in datagram mode: InfiniBand's largest MTU.
pub const DATAGRAM_FRAME_BYTES: usize = 4096;

const IPV4_SIGNATURE: u128 = 0x401b;
const IPV6_SIGNATURE: u128 = 0x601b;

wire_code! {
    /// What a frame holds.
    pub struct EtherType(u16) {
        /// An IPv4 packet.
        IPV4 = 0x0800,
        /// See [`Arp`].
        ARP = 0x0806,
        /// An IPv6 packet.
        IPV6 = 0x86dd,
    }
}

wire_struct! {
    /// The start of every frame (RFC 4391, section 6).
    pub struct Header[4] {
        kind: EtherType = (0, 0, 16),
    }

    /// The 20-byte link address (RFC 4391, section 9.1.1; RFC 4755, section 3.1).
    pub struct HardwareAddress[20] {
        /// Whether the interface accepts reliable connections.
        connected: bool = (0, 0, 1),
        /// Its datagram queue pair.
        qpn: Qpn = (1, 0, 24),
        /// Its port.
        gid: Gid = (4, 0, 128),
    }

    /// What each side of a connection says in each message that sets it up (RFC 4755, section 6).
    pub struct PrivateData[8] {
        /// Its datagram queue pair.
        qpn: Qpn = (1, 0, 24),
        /// The largest frame that it takes, header included.
        receive_bytes: u32 = (4, 0, 32),
    }
}

impl HardwareAddress {
    /// Whether this can be the address of one interface.
    pub fn is_unicast(self) -> bool {
        !self.gid.is_multicast() && self.qpn > Qpn::GENERAL_SERVICES && self.qpn != Qpn::MULTICAST
    }

    /// The IPv6 link-local address of an interface on this port (RFC 4391, section 8).
    pub fn link_local(self) -> Ipv6Addr {
        // Like Linux, set the "universal" bit rather than invert it.
        const UNIVERSAL: u64 = 0x02 << 56;
        Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(self.gid.guid().0 | UNIVERSAL))
    }

    /// The service at which the interface accepts connections, in the form that Linux uses.
    pub fn service(self) -> ServiceId {
        ServiceId(0x10 << 56 | u64::from(self.qpn.0))
    }

    /// The same service in the form of RFC 4755, section 3.5.
    pub(crate) fn standard_service(self) -> ServiceId {
        ServiceId(0x01 << 56 | u64::from(self.qpn.0))
    }

    /// Whether `service` names the interface, in either form.
    pub fn offers(self, service: ServiceId) -> bool {
        service == self.service() || service == self.standard_service()
    }
}

impl PrivateData {
    /// What the interface `own` says.
    pub(crate) fn offer(own: HardwareAddress) -> Self {
        Self { qpn: own.qpn, receive_bytes: CONNECTED_FRAME_BYTES as u32 }
    }
}

/// As `ip link` prints it.
impl fmt::Display for HardwareAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.to_bytes();
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
    }
}

/// The link-local broadcast group of a partition (RFC 4391, section 4).
pub fn broadcast_group(pkey: PKey) -> Gid {
    group_name(IPV4_SIGNATURE, pkey, u32::MAX.into())
}

/// The group that carries the multicast address `address` in a partition (RFC 4391, section 4).
///
/// Its scope is that of the broadcast group, whatever the scope of the address.
pub fn multicast_group(address: IpAddr, pkey: PKey) -> Gid {
    match address {
        IpAddr::V4(it) => group_name(IPV4_SIGNATURE, pkey, (it.to_bits() % (1 << 28)).into()),
        IpAddr::V6(it) => group_name(IPV6_SIGNATURE, pkey, it.to_bits() % (1 << 80)),
    }
}

fn group_name(signature: u128, pkey: PKey, id: u128) -> Gid {
    const TRANSIENT_LINK_LOCAL: u128 = 0xff12;
    let partition = u128::from(pkey.full().0);
    Gid((TRANSIENT_LINK_LOCAL << 112 | signature << 96 | partition << 80 | id).to_be_bytes())
}

/// An ARP packet for IPv4 over InfiniBand (RFC 4391, section 9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arp {
    /// Whether it asks, rather than answers.
    pub is_request: bool,
    /// The link address of whoever sent it.
    pub sender_hardware: HardwareAddress,
    /// Their IP address.
    pub sender: Ipv4Addr,
    /// In an answer, the link address of whoever asked.
    pub target_hardware: HardwareAddress,
    /// The IP address asked for, or that of whoever asked.
    pub target: Ipv4Addr,
}

wire_struct! {
    /// The layout behind [`Arp`] (RFC 826). smoltcp has one only together with Ethernet.
    struct ArpFields[56] {
        hardware_type: u16 = (0, 0, 16),
        protocol: EtherType = (2, 0, 16),
        hardware_bytes: u8 = (4, 0, 8),
        protocol_bytes: u8 = (5, 0, 8),
        operation: u16 = (6, 0, 16),
        sender_hardware: [u8; 20] = (8, 0, 160),
        sender: u32 = (28, 0, 32),
        target_hardware: [u8; 20] = (32, 0, 160),
        target: u32 = (52, 0, 32),
    }
}

impl Arp {
    /// The size on the wire.
    pub const BYTES: usize = ArpFields::BYTES;
    /// The hardware type, the protocol, and the sizes of their addresses.
    const KIND: (u16, EtherType, u8, u8) = (32, EtherType::IPV4, 20, 4);
    const REQUEST: u16 = 1;
    const REPLY: u16 = 2;

    /// Reads a packet, unless it is cut short or of another kind.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let it = ArpFields::parse(bytes)?;
        let kind = (it.hardware_type, it.protocol, it.hardware_bytes, it.protocol_bytes);
        (kind == Self::KIND && matches!(it.operation, Self::REQUEST | Self::REPLY)).then(|| Self {
            is_request: it.operation == Self::REQUEST,
            sender_hardware: HardwareAddress::from_bytes(&it.sender_hardware),
            sender: it.sender.into(),
            target_hardware: HardwareAddress::from_bytes(&it.target_hardware),
            target: it.target.into(),
        })
    }

    /// The bytes on the wire.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let (hardware_type, protocol, hardware_bytes, protocol_bytes) = Self::KIND;
        let fields = ArpFields {
            hardware_type,
            protocol,
            hardware_bytes,
            protocol_bytes,
            operation: if self.is_request { Self::REQUEST } else { Self::REPLY },
            sender_hardware: self.sender_hardware.to_bytes(),
            sender: self.sender.into(),
            target_hardware: self.target_hardware.to_bytes(),
            target: self.target.into(),
        };
        fields.to_bytes()
    }
}

//! IPv6 neighbour discovery (RFC 4861) with IPoIB's link addresses (RFC 4391, section 9.3).
//!
//! smoltcp reads these messages only with addresses of up to eight bytes.

use core::net::Ipv6Addr;

use bareib_infiniband::wire_struct;
use smoltcp::wire::{IPV6_HEADER_LEN, Icmpv6Packet, IpProtocol, Ipv6Packet, Ipv6Repr};

use super::HardwareAddress;
use crate::InterfaceAddress6;

/// The group of every IPv6 interface on the link.
pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// The group of every router on the link.
pub const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);
/// How many prefixes of one advertisement are read.
pub const MAX_PREFIXES: usize = 8;

const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
const REDIRECT: u8 = 137;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
const PREFIX_OPTION: u8 = 3;
const OPTION_UNIT_BYTES: usize = 8;
/// No router has forwarded a packet that still has this.
const HOP_LIMIT: u8 = 255;
const MAX_PACKET_BYTES: usize =
    IPV6_HEADER_LEN + RouterFields::BYTES + AddressOption::BYTES + MAX_PREFIXES * Prefix::BYTES;

/// The group in which `address` is asked for (RFC 4291, section 2.7.1).
pub fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    const BASE: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(BASE.to_bits() | address.to_bits() & 0xff_ffff)
}

wire_struct! {
    /// What a router says about a range of addresses (RFC 4861, section 4.6.2).
    pub struct Prefix[32] {
        bits: u8 = (2, 0, 8),
        /// Whether its addresses are reached without a router.
        is_on_link: bool = (3, 0, 1),
        /// Whether hosts may form addresses in it.
        is_autonomous: bool = (3, 1, 1),
        /// All ones means for ever.
        valid_seconds: u32 = (4, 0, 32),
        preferred_seconds: u32 = (8, 0, 32),
        prefix: [u8; 16] = (16, 0, 128),
    }
}

wire_struct! {
    struct AddressOption[24] {
        kind: u8 = (0, 0, 8),
        units: u8 = (1, 0, 8),
        hardware: [u8; 20] = (4, 0, 160),
    }

    struct RouterFields[16] {
        kind: u8 = (0, 0, 8),
        lifetime_seconds: u16 = (6, 0, 16),
    }

    struct NeighbourFields[24] {
        kind: u8 = (0, 0, 8),
        is_router: bool = (4, 0, 1),
        is_solicited: bool = (4, 1, 1),
        overrides: bool = (4, 2, 1),
        target: [u8; 16] = (8, 0, 128),
    }
}

/// A neighbour discovery packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovery {
    /// Who sent it; unspecified while they have no address.
    pub source: Ipv6Addr,
    /// Whom it is for.
    pub destination: Ipv6Addr,
    /// The link address of the target in a neighbour advertisement, and otherwise of the source.
    pub hardware: Option<HardwareAddress>,
    /// What it says.
    pub message: Message,
}

/// What a [`Discovery`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there is no heap, and none is ever stored")]
pub enum Message {
    /// Asks routers to advertise themselves.
    RouterSolicitation,
    /// Describes a router, and the link.
    RouterAdvertisement {
        /// For how long it may be used as a default router.
        lifetime_seconds: u16,
        /// The first [`MAX_PREFIXES`] prefixes.
        prefixes: heapless::Vec<Prefix, MAX_PREFIXES>,
    },
    /// Asks who has an address.
    NeighbourSolicitation {
        /// The address.
        target: Ipv6Addr,
    },
    /// Says who has an address.
    NeighbourAdvertisement {
        /// The address.
        target: Ipv6Addr,
        /// Whether it answers a solicitation.
        is_solicited: bool,
        /// Whether it replaces a link address that is known already.
        overrides: bool,
    },
}

impl Discovery {
    /// Whether an IPv6 packet belongs to neighbour discovery, be it valid or not.
    #[inline]
    pub fn claims(packet: &[u8]) -> bool {
        let kind = packet.get(IPV6_HEADER_LEN);
        matches!(kind, Some(ROUTER_SOLICITATION..=REDIRECT))
            && Ipv6Packet::new_unchecked(packet).next_header() == IpProtocol::Icmpv6
    }

    /// Whether a packet that is [claimed](Self::claims) is a redirect, which is never followed.
    pub(crate) fn is_redirect(packet: &[u8]) -> bool {
        packet.get(IPV6_HEADER_LEN) == Some(&REDIRECT)
    }

    /// Whether a packet that holds a neighbour advertisement has its router flag set.
    pub(crate) fn is_from_router(packet: &[u8]) -> bool {
        packet
            .get(IPV6_HEADER_LEN..)
            .and_then(NeighbourFields::parse)
            .is_some_and(|it| it.is_router)
    }

    /// Reads an IPv6 packet, unless it fails a check of RFC 4861, sections 6.1 and 7.1.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let ip = Ipv6Packet::new_checked(packet).ok().filter(|_| Self::claims(packet))?;
        let (source, destination, body) = (ip.src_addr(), ip.dst_addr(), ip.payload());
        let &[kind, 0, ..] = body else { return None };
        let (mut message, fixed_bytes) = Message::parse(kind, body)?;
        let mut options = body.get(fixed_bytes..)?;
        let mut hardware = None;
        while !options.is_empty() {
            let bytes = usize::from(*options.get(1)?) * OPTION_UNIT_BYTES;
            let option;
            (option, options) = options.split_at_checked(bytes).filter(|_| bytes > 0)?;
            if option[0] == message.address_option() {
                let option = AddressOption::from_bytes(option.try_into().ok()?);
                hardware = Some(HardwareAddress::from_bytes(&option.hardware));
            } else if let (PREFIX_OPTION, Message::RouterAdvertisement { prefixes, .. }) =
                (option[0], &mut message)
            {
                _ = prefixes.push(Prefix::from_bytes(option.try_into().ok()?));
            }
        }
        let is_intact = (ip.version(), ip.hop_limit()) == (6, HOP_LIMIT)
            && Icmpv6Packet::new_unchecked(body).verify_checksum(&source, &destination);
        Some(Self { source, destination, hardware, message })
            .filter(|it| is_intact && it.makes_sense())
    }

    /// The IPv6 packet.
    pub fn to_bytes(&self) -> heapless::Vec<u8, MAX_PACKET_BYTES> {
        let mut bytes = heapless::Vec::from_array([0; IPV6_HEADER_LEN]);
        self.message.emit(&mut bytes);
        if let Some(hardware) = self.hardware {
            let (kind, units) = (self.message.address_option(), units(AddressOption::BYTES));
            bytes.extend(AddressOption { kind, units, hardware: hardware.to_bytes() }.to_bytes());
        }
        let header = Ipv6Repr {
            src_addr: self.source,
            dst_addr: self.destination,
            next_header: IpProtocol::Icmpv6,
            payload_len: bytes.len() - IPV6_HEADER_LEN,
            hop_limit: HOP_LIMIT,
        };
        let mut ip = Ipv6Packet::new_unchecked(&mut bytes[..]);
        header.emit(&mut ip);
        Icmpv6Packet::new_unchecked(ip.payload_mut())
            .fill_checksum(&self.source, &self.destination);
        bytes
    }

    fn makes_sense(&self) -> bool {
        let is_host = InterfaceAddress6::is_host;
        let is_anonymous = self.source.is_unspecified() && self.hardware.is_none();
        self.hardware.is_none_or(HardwareAddress::is_unicast)
            && match self.message {
                Message::RouterSolicitation => is_anonymous || is_host(self.source),
                Message::RouterAdvertisement { .. } => self.source.is_unicast_link_local(),
                Message::NeighbourSolicitation { target } => {
                    let is_probe = is_anonymous && self.destination == solicited_node(target);
                    is_host(target) && (is_probe || is_host(self.source))
                }
                Message::NeighbourAdvertisement { target, is_solicited, .. } => {
                    is_host(target)
                        && is_host(self.source)
                        && !(is_solicited && self.destination.is_multicast())
                }
            }
    }
}

impl Message {
    /// The message without its options, and where those begin.
    fn parse(kind: u8, body: &[u8]) -> Option<(Self, usize)> {
        Some(match kind {
            ROUTER_SOLICITATION => (Self::RouterSolicitation, OPTION_UNIT_BYTES),
            ROUTER_ADVERTISEMENT => {
                let RouterFields { lifetime_seconds, .. } = RouterFields::parse(body)?;
                let prefixes = heapless::Vec::new();
                (Self::RouterAdvertisement { lifetime_seconds, prefixes }, RouterFields::BYTES)
            }
            NEIGHBOUR_SOLICITATION => {
                let target = NeighbourFields::parse(body)?.target.into();
                (Self::NeighbourSolicitation { target }, NeighbourFields::BYTES)
            }
            NEIGHBOUR_ADVERTISEMENT => {
                let NeighbourFields { target, is_solicited, overrides, .. } =
                    NeighbourFields::parse(body)?;
                let message =
                    Self::NeighbourAdvertisement { target: target.into(), is_solicited, overrides };
                (message, NeighbourFields::BYTES)
            }
            _ => return None,
        })
    }

    fn emit(&self, bytes: &mut impl Extend<u8>) {
        let about = |kind, target: Ipv6Addr, is_solicited, overrides| {
            let target = target.octets();
            NeighbourFields { kind, is_router: false, is_solicited, overrides, target }.to_bytes()
        };
        match *self {
            Self::RouterSolicitation => bytes.extend([ROUTER_SOLICITATION, 0, 0, 0, 0, 0, 0, 0]),
            Self::RouterAdvertisement { lifetime_seconds, ref prefixes } => {
                let fields = RouterFields { kind: ROUTER_ADVERTISEMENT, lifetime_seconds };
                bytes.extend(fields.to_bytes());
                for mut option in prefixes.iter().map(|prefix| prefix.to_bytes()) {
                    (option[0], option[1]) = (PREFIX_OPTION, units(Prefix::BYTES));
                    bytes.extend(option);
                }
            }
            Self::NeighbourSolicitation { target } => {
                bytes.extend(about(NEIGHBOUR_SOLICITATION, target, false, false));
            }
            Self::NeighbourAdvertisement { target, is_solicited, overrides } => {
                bytes.extend(about(NEIGHBOUR_ADVERTISEMENT, target, is_solicited, overrides));
            }
        }
    }

    fn address_option(&self) -> u8 {
        match self {
            Self::NeighbourAdvertisement { .. } => TARGET_OPTION,
            _ => SOURCE_OPTION,
        }
    }
}

fn units(option_bytes: usize) -> u8 {
    (option_bytes / OPTION_UNIT_BYTES) as u8
}

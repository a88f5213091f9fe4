//! What is known about a port.

use core::fmt;

use crate::verbs::Destination;
use crate::wire::smp::{NodeInfo, PortInfo, PortState};
use crate::{Gid, PKey, QKey, Qpn};

/// How much of a partition table is read. ConnectX cards have this many entries.
pub(super) const MAX_PKEYS: usize = 128;

/// A port's attributes, as last read from the card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttributes {
    /// The node, seen through this port.
    pub node: NodeInfo,
    /// The port.
    pub port: PortInfo,
    /// Changes whenever what the subnet administrator has told or promised us may have lapsed.
    /// Groups must then be joined again, and paths looked up again.
    pub registration: u32,
    pub(super) pkeys: heapless::Vec<PKey, MAX_PKEYS>,
}

/// The width and speed to which a link has trained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkRate {
    lanes: u8,
    speed: &'static str,
    lane_mbits: u32,
}

impl LinkRate {
    /// The nominal rate, as `ibstat` gives it.
    pub fn mbits(self) -> u32 {
        u32::from(self.lanes) * self.lane_mbits
    }
}

impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let half = if self.mbits().is_multiple_of(1000) { "" } else { ".5" };
        write!(f, "{}{half} Gb/s ({}x {})", self.mbits() / 1000, self.lanes, self.speed)
    }
}

impl PortAttributes {
    /// The link's rate, unless the link is down. FDR10 is no standard speed, and reads as QDR.
    pub fn rate(&self) -> Option<LinkRate> {
        const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;
        let port = &self.port;
        let lanes = *[1, 4, 8, 12].get(port.width_active.trailing_zeros() as usize)?;
        let has_extended = port.capabilities & HAS_EXTENDED_SPEEDS != 0;
        let (speed, lane_mbits) = match (port.speed_active, port.extended_speed_active) {
            (_, 1) if has_extended => ("FDR", 14_000),
            (1, _) => ("SDR", 2500),
            (2, _) => ("DDR", 5000),
            (4, _) => ("QDR", 10_000),
            _ => return None,
        };
        (port.state != PortState::DOWN).then_some(LinkRate { lanes, speed, lane_mbits })
    }

    /// The port's global identifier.
    pub fn gid(&self) -> Gid {
        Gid::new(self.port.gid_prefix, self.node.port_guid)
    }

    /// Whether the link carries data.
    pub fn is_active(&self) -> bool {
        self.port.state == PortState::ACTIVE
    }

    /// The index and value of our key for the partition of `pkey`, a full one if there is one.
    pub fn find_pkey(&self, pkey: PKey) -> Option<(u16, PKey)> {
        let matching =
            (0..).zip(self.pkeys.iter().copied()).filter(|(_, own)| own.admits(pkey.full()));
        matching.min_by_key(|(_, own)| !own.is_full())
    }

    /// The index of a key with which the port is a full member, and so may talk to itself.
    pub fn full_pkey_index(&self) -> Option<u16> {
        (0..).zip(&self.pkeys).find(|(_, own)| own.admits(**own)).map(|(index, _)| index)
    }

    /// QP1 of the port that the subnet manager runs on.
    pub(crate) fn administrator(&self) -> Destination {
        let PortInfo { sm_lid, sm_service_level, .. } = self.port;
        let mut destination = Destination::new(
            sm_lid,
            Qpn::GENERAL_SERVICES,
            QKey::GENERAL_SERVICES,
            sm_service_level,
        );
        destination.pkey = self.find_pkey(PKey::DEFAULT).map_or(PKey::DEFAULT, |(_, own)| own);
        destination
    }

    /// Whether registrations made under `earlier` cannot be relied on.
    pub(super) fn outdates(&self, earlier: &Self) -> bool {
        let basis = |it: &Self| (it.is_active(), it.port.lid, it.port.sm_lid, it.gid());
        basis(self) != basis(earlier) || self.pkeys != earlier.pkeys
    }
}

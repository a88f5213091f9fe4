//! A neighbour as status pages show it.

use core::fmt;
use core::net::IpAddr;

use bareib_infiniband::Lid;
use bareib_platform::Instant;

use super::Neighbour;
use crate::wire::HardwareAddress;

/// What is known about one neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NeighbourInfo {
    /// Its IP address.
    pub address: IpAddr,
    /// Its link address, once it has answered.
    pub hardware: Option<HardwareAddress>,
    /// Its port, once there is a path to it.
    pub lid: Option<Lid>,
    /// How far that can be relied on.
    pub state: NeighbourState,
    /// Whether packets for it travel over a connection.
    pub is_connected: bool,
    /// The largest IP packet that gets there, while there is a way.
    pub mtu: Option<usize>,
}

/// How far what is known about a neighbour can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NeighbourState {
    /// Its link address, or the path to that, is being looked for.
    Resolving,
    /// It has answered lately.
    Reachable,
    /// It is being checked, or will be when it is next used.
    Stale,
    /// It was not found.
    Failed,
}

impl NeighbourState {
    /// The state as one word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Resolving => "resolving",
            Self::Reachable => "reachable",
            Self::Stale => "stale",
            Self::Failed => "failed",
        }
    }
}

impl fmt::Display for NeighbourState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Neighbour {
    pub(crate) fn info(&self, now: Instant) -> NeighbourInfo {
        let is_looking = self.probes > 0 || self.query.is_open();
        let state = match self.path {
            None if is_looking => NeighbourState::Resolving,
            None if self.unreachable_until > Instant::ZERO => NeighbourState::Failed,
            Some(_) if self.probes == 0 && now < self.probe_at => NeighbourState::Reachable,
            _ => NeighbourState::Stale,
        };
        NeighbourInfo {
            address: self.address,
            hardware: self.hardware,
            lid: self.path.map(|path| path.destination_lid),
            state,
            is_connected: self.way.is_some_and(|way| way.destination.is_none()),
            mtu: self.way.map(|way| way.mtu),
        }
    }
}

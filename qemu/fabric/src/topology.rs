//! How the switches are cabled: one alone, or a root with leaves that take the adapters.

use bareib_infiniband::PortNumber;
use bareib_infiniband::wire::smp::Smp;

use crate::wire::OWN_PORT;

/// The most ports that a switch can have.
pub const MAX_SWITCH_PORTS: u8 = 254;
/// The most cables that a fabric of two tiers takes.
pub const MAX_CABLES: usize = 1024;
const CABLES_PER_LEAF: u8 = 128;
/// A leaf's last port leads to the root.
const UPLINK: PortNumber = PortNumber(CABLES_PER_LEAF + 1);

/// Names a switch. Leaf *n* hangs on port *n* of the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SwitchId(pub(crate) u8);

impl SwitchId {
    /// The switch of the built-in manager.
    pub(crate) const ROOT: Self = Self(0);

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub(crate) fn port(self, port: PortNumber) -> SwitchPort {
        SwitchPort { switch: self, port }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SwitchPort {
    pub(crate) switch: SwitchId,
    pub(crate) port: PortNumber,
}

/// What a directed route from the root ends at.
pub(crate) enum Target {
    Switch(SwitchId),
    AdapterAt(SwitchPort),
}

#[derive(Clone, Copy)]
pub(crate) struct Topology {
    root_ports: u8,
    has_leaves: bool,
}

impl Topology {
    /// The smallest with room for `cables`, or else the largest.
    pub(crate) fn holding(cables: usize) -> Self {
        let has_leaves = cables > MAX_SWITCH_PORTS.into();
        let per_root_port = if has_leaves { CABLES_PER_LEAF } else { 1 };
        let root_ports = cables.clamp(1, MAX_CABLES).div_ceil(per_root_port.into()) as u8;
        Self { root_ports, has_leaves }
    }

    pub(crate) fn cable_capacity(self) -> usize {
        usize::from(self.root_ports) * if self.has_leaves { CABLES_PER_LEAF.into() } else { 1 }
    }

    /// The root first.
    pub(crate) fn switches(self) -> impl Iterator<Item = SwitchId> {
        (0..=if self.has_leaves { self.root_ports } else { 0 }).map(SwitchId)
    }

    pub(crate) fn port_count(self, switch: SwitchId) -> u8 {
        if switch == SwitchId::ROOT { self.root_ports } else { UPLINK.0 }
    }

    /// Both ends of each cable between two switches.
    #[inline]
    pub(crate) fn trunks(self) -> impl Iterator<Item = [SwitchPort; 2]> {
        let leaves = (0..if self.has_leaves { self.root_ports } else { 0 }).map(|it| it + 1);
        leaves.map(|leaf| [SwitchId::ROOT.port(PortNumber(leaf)), SwitchId(leaf).port(UPLINK)])
    }

    /// The far end, if a port leads to another switch.
    #[inline]
    pub(crate) fn across_trunk(self, end: SwitchPort) -> Option<SwitchPort> {
        self.trunks().find_map(|[one, other]| {
            (end == one).then_some(other).or((end == other).then_some(one))
        })
    }

    /// Where the adapters' cable with this index is plugged in.
    pub(crate) fn port_of_cable(self, index: usize) -> SwitchPort {
        let per_leaf = usize::from(CABLES_PER_LEAF);
        let (switch, offset) =
            if self.has_leaves { (index / per_leaf + 1, index % per_leaf) } else { (0, index) };
        SwitchId(switch as u8).port(PortNumber(offset as u8 + 1))
    }

    /// The port by which a packet leaves `switch` on its way to `goal`.
    pub(crate) fn towards(switch: SwitchId, goal: SwitchPort) -> PortNumber {
        match switch {
            _ if switch == goal.switch => goal.port,
            SwitchId::ROOT => PortNumber(goal.switch.0),
            _ => UPLINK,
        }
    }

    /// Gives `request` the route from the root that leaves by `exit`, or that ends at its switch if
    /// `exit` is that switch's own port.
    pub(crate) fn direct(mut request: Smp, exit: SwitchPort) -> Smp {
        for port in [PortNumber(exit.switch.0), exit.port] {
            if port != OWN_PORT {
                request.hop_count += 1;
                request.initial_path[usize::from(request.hop_count)] = port.0;
            }
        }
        request
    }

    pub(crate) fn target_of(self, smp: &Smp) -> Target {
        let [_, first, second, ..] = smp.initial_path;
        match (smp.hop_count, self.has_leaves) {
            (0, _) => Target::Switch(SwitchId::ROOT),
            (1, true) => Target::Switch(SwitchId(first)),
            (_, true) => Target::AdapterAt(SwitchId(first).port(PortNumber(second))),
            (_, false) => Target::AdapterAt(SwitchId::ROOT.port(PortNumber(first))),
        }
    }
}

impl SwitchPort {
    /// The inverse of [`Topology::port_of_cable`].
    #[inline]
    pub(crate) fn cable_index(self) -> usize {
        let earlier_leaves = self.switch.index().saturating_sub(1);
        earlier_leaves * usize::from(CABLES_PER_LEAF) + usize::from(self.port.0) - 1
    }
}

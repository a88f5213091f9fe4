//! The switches, and the cables between them, which are called trunks.

use bareib_infiniband::PortNumber;
use bareib_infiniband::wire::smp::Smp;

/// The most ports that a switch can have.
pub const MAX_SWITCH_PORTS: u8 = 254;
/// The most cables that a fabric of two tiers takes.
pub const MAX_CABLES: usize = 1024;
/// A directed route has at most 63 hops, and must reach the adapters at the end of a chain.
const MAX_SWITCHES: usize = 63;
const CABLES_PER_LEAF: u8 = 128;
const DESCRIPTION: &str = "bareib switch";

/// Names a switch of a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SwitchId(pub(crate) u8);

impl SwitchId {
    /// The first switch, which has the built-in manager.
    pub const ROOT: Self = Self(0);

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub(crate) fn port(self, port: PortNumber) -> SwitchPort {
        SwitchPort { switch: self, port }
    }
}

/// Names a cable between two switches of a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrunkId(pub(crate) usize);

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

/// Why a [`Layout`] cannot take a switch or a trunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// There are enough switches.
    #[error("a fabric has {MAX_SWITCHES} switches at most")]
    TooManySwitches,
    /// A switch has enough ports.
    #[error("a switch has {MAX_SWITCH_PORTS} ports at most")]
    TooManyPorts,
    /// Both ends are on one switch.
    #[error("a cable cannot lead from a switch to itself")]
    Loop,
}

#[derive(Clone, Debug)]
struct SwitchPlan {
    description: String,
    adapter_ports: u8,
    /// For each port after those: its trunk, and the far end of that.
    trunks: Vec<(TrunkId, SwitchPort)>,
}

/// How the switches of a [`Fabric`](crate::Fabric) are cabled to each other.
///
/// On each switch the ports for adapters come first, and then those of its trunks, in order.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    switches: Vec<SwitchPlan>,
    trunks: Vec<[SwitchPort; 2]>,
}

impl Layout {
    /// Adds a switch with room for this many adapters' cables. Tools show its `description`.
    pub fn add_switch(
        &mut self,
        description: &str,
        adapter_ports: usize,
    ) -> Result<SwitchId, LayoutError> {
        let adapter_ports = u8::try_from(adapter_ports).ok().filter(|it| *it <= MAX_SWITCH_PORTS);
        let adapter_ports = adapter_ports.ok_or(LayoutError::TooManyPorts)?;
        if self.switches.len() == MAX_SWITCHES {
            return Err(LayoutError::TooManySwitches);
        }
        let description = description.to_owned();
        self.switches.push(SwitchPlan { description, adapter_ports, trunks: Vec::new() });
        Ok(SwitchId(self.switches.len() as u8 - 1))
    }

    /// Lays one more cable between two switches.
    pub fn add_trunk(&mut self, one: SwitchId, other: SwitchId) -> Result<TrunkId, LayoutError> {
        if one == other {
            return Err(LayoutError::Loop);
        }
        if self.port_count(one).max(self.port_count(other)) == MAX_SWITCH_PORTS {
            return Err(LayoutError::TooManyPorts);
        }
        let id = TrunkId(self.trunks.len());
        let ends = [one, other].map(|it| it.port(PortNumber(self.port_count(it) + 1)));
        self.switches[one.index()].trunks.push((id, ends[1]));
        self.switches[other.index()].trunks.push((id, ends[0]));
        self.trunks.push(ends);
        Ok(id)
    }

    /// The smallest with room for `cables`, or else the largest: one switch, or a root with leaves.
    pub(crate) fn holding(cables: usize) -> Self {
        let (cables, mut layout) = (cables.clamp(1, MAX_CABLES), Self::default());
        if layout.add_switch(DESCRIPTION, cables).is_err() {
            let root = layout.add_switch(DESCRIPTION, 0).expect("it is the first");
            for _ in 0..cables.div_ceil(CABLES_PER_LEAF.into()) {
                let leaf = layout.add_switch(DESCRIPTION, CABLES_PER_LEAF.into());
                leaf.and_then(|leaf| layout.add_trunk(root, leaf)).expect("there are few leaves");
            }
        }
        layout
    }

    /// The root first.
    pub(crate) fn switches(&self) -> impl Iterator<Item = SwitchId> + use<> {
        (0..self.switches.len() as u8).map(SwitchId)
    }

    pub(crate) fn description(&self, switch: SwitchId) -> &str {
        &self.switches[switch.index()].description
    }

    pub(crate) fn adapter_ports(&self, switch: SwitchId) -> usize {
        self.switches[switch.index()].adapter_ports.into()
    }

    pub(crate) fn port_count(&self, switch: SwitchId) -> u8 {
        let plan = &self.switches[switch.index()];
        plan.adapter_ports + plan.trunks.len() as u8
    }

    /// Both ends of each trunk.
    #[inline]
    pub(crate) fn trunks(&self) -> &[[SwitchPort; 2]] {
        &self.trunks
    }

    /// Each trunk of a switch: its port there, and its far end.
    pub(crate) fn trunks_of(
        &self,
        switch: SwitchId,
    ) -> impl Iterator<Item = (TrunkId, PortNumber, SwitchPort)> {
        let plan = &self.switches[switch.index()];
        let ports = (plan.adapter_ports + 1..=u8::MAX).map(PortNumber);
        plan.trunks.iter().zip(ports).map(|(&(id, far_end), port)| (id, port, far_end))
    }

    /// The trunk in a port and its far end, if the port leads to another switch.
    #[inline]
    pub(crate) fn across_trunk(&self, end: SwitchPort) -> Option<(TrunkId, SwitchPort)> {
        let plan = &self.switches[end.switch.index()];
        plan.trunks.get(usize::from(end.port.0.checked_sub(plan.adapter_ports + 1)?)).copied()
    }

    pub(crate) fn target_of(&self, smp: &Smp) -> Target {
        let mut switch = SwitchId::ROOT;
        for &port in smp.initial_path.iter().skip(1).take(smp.hop_count.into()) {
            let exit = switch.port(PortNumber(port));
            match self.across_trunk(exit) {
                Some((_, far_end)) => switch = far_end.switch,
                None => return Target::AdapterAt(exit),
            }
        }
        Target::Switch(switch)
    }
}

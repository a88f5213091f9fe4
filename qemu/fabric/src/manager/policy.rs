//! What the built-in manager is told to set up. It outlives the manager, as a file would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bareib_infiniband::wire::sa::Rate;
use bareib_infiniband::{Lid, Mtu, PKey};

use super::link::{Link, Measure};
use crate::topology::{Layout, SwitchId, SwitchPort};
use crate::wire::LIDS_PER_BLOCK;

/// Of a subnet, and so of a port.
pub(super) const MAX_PARTITIONS: usize = 128;
/// As OpenSM makes a broadcast group when it is told nothing else.
const DEFAULT_BROADCAST: Link = Link { mtu: Mtu::BYTES_2048, rate: Rate::GBITS_10 };
/// Switch *n*, unless it is the root, has this LID plus *n*, clear of those that cables get.
const SWITCH_LID_BASE: u16 = 2048;
const LIMITED_DEFAULT: PKey = PKey(0x7fff);

/// Why the built-in manager cannot do as it is told. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// The port never had a cable.
    #[error("the port has no cable")]
    NoCable,
    /// The LID is zero, or a multicast LID.
    #[error("LID {} is not between 1 and 49151", .0.0)]
    NotUnicast(Lid),
    /// Another port, a switch or the manager has the LID.
    #[error("LID {} is in use", .0.0)]
    LidInUse(Lid),
    /// The key is 0 or 0x8000.
    #[error("P_Key {:#06x} names no partition", .0.0)]
    InvalidPKey(PKey),
    /// The port's table or the subnet is full.
    #[error("a port and a subnet can have {MAX_PARTITIONS} partitions")]
    TooManyPartitions,
    /// The MTU or the rate is a reserved code.
    #[error("the group's MTU or rate is not a valid code")]
    InvalidGroup,
}

/// What one port is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Assignment {
    pub(super) lid: Lid,
    pub(super) pkeys: [PKey; MAX_PARTITIONS],
}

#[derive(Clone)]
pub(crate) struct Policy {
    pub(super) layout: Arc<Layout>,
    pub(super) manager_lid: Lid,
    /// By switch port, for every cable.
    pub(super) ports: BTreeMap<SwitchPort, Assignment>,
    /// By the partition's full key. `None` for a partition without a broadcast group.
    pub(super) broadcast_groups: BTreeMap<PKey, Option<Link>>,
    /// Each block of the linear table that ever held a LID, and so may hold a stale route.
    pub(super) route_blocks: BTreeSet<usize>,
}

impl Policy {
    pub(crate) fn new(layout: Arc<Layout>) -> Self {
        let mut policy = Self {
            layout,
            manager_lid: Lid(1),
            ports: BTreeMap::new(),
            broadcast_groups: [(PKey::DEFAULT, Some(DEFAULT_BROADCAST))].into(),
            route_blocks: BTreeSet::new(),
        };
        policy.route_blocks =
            policy.layout.switches().map(|it| route_block(policy.switch_lid(it))).collect();
        policy
    }

    pub(super) fn switch_lid(&self, switch: SwitchId) -> Lid {
        if switch == SwitchId::ROOT {
            self.manager_lid
        } else {
            Lid(SWITCH_LID_BASE + u16::from(switch.0))
        }
    }

    pub(super) fn switch_at(&self, lid: Lid) -> Option<SwitchId> {
        self.layout.switches().find(|&switch| self.switch_lid(switch) == lid)
    }

    /// A LID follows from the cable, so it is the same in every run, whichever node boots first.
    pub(crate) fn add_cable(&mut self, switch_port: SwitchPort) {
        let mut lid = Lid(self.ports.len() as u16 + 2);
        while self.claim(lid).is_err() {
            lid.0 += 1;
        }
        let mut pkeys = [PKey(0); _];
        pkeys[0] = PKey::DEFAULT;
        self.ports.insert(switch_port, Assignment { lid, pkeys });
    }

    pub(crate) fn lid(&self, switch_port: SwitchPort) -> Option<Lid> {
        self.ports.get(&switch_port).map(|port| port.lid)
    }

    pub(crate) fn set_lid(&mut self, switch_port: SwitchPort, lid: Lid) -> Result<(), PolicyError> {
        if self.lid(switch_port) != Some(lid) {
            self.claim(lid)?;
            self.ports.entry(switch_port).and_modify(|port| port.lid = lid);
        }
        Ok(())
    }

    pub(crate) fn set_manager_lid(&mut self, lid: Lid) -> Result<(), PolicyError> {
        if self.manager_lid != lid {
            self.claim(lid)?;
            self.manager_lid = lid;
        }
        Ok(())
    }

    pub(crate) fn set_partitions(
        &mut self,
        switch_port: SwitchPort,
        keys: &[PKey],
    ) -> Result<(), PolicyError> {
        // Without the default partition a port could not reach the administrator.
        let lacks_default = keys.iter().all(|key| key.full() != PKey::DEFAULT);
        let mut table = Vec::from_iter(lacks_default.then_some(LIMITED_DEFAULT));
        table.extend(keys);
        if table.len() > MAX_PARTITIONS {
            return Err(PolicyError::TooManyPartitions);
        }
        self.add_partitions(keys)?;
        let pkeys = std::array::from_fn(|index| table.get(index).copied().unwrap_or(PKey(0)));
        self.ports.entry(switch_port).and_modify(|port| port.pkeys = pkeys);
        Ok(())
    }

    pub(crate) fn set_broadcast_group(
        &mut self,
        partition: PKey,
        group: Option<(Mtu, Rate)>,
    ) -> Result<(), PolicyError> {
        if group.is_some_and(|(mtu, rate)| mtu.amount().and(rate.amount()).is_none()) {
            return Err(PolicyError::InvalidGroup);
        }
        self.add_partitions(&[partition])?;
        self.broadcast_groups.insert(partition.full(), group.map(|(mtu, rate)| Link { mtu, rate }));
        Ok(())
    }

    /// Whether a manager has to start afresh to get from `old` to this.
    pub(crate) fn needs_restart_after(&self, old: &Self) -> bool {
        let has_changed = |(key, group): (_, &Option<Link>)| {
            group.is_some() && self.broadcast_groups.get(key) != Some(group)
        };
        self.manager_lid != old.manager_lid || old.broadcast_groups.iter().any(has_changed)
    }

    fn add_partitions(&mut self, keys: &[PKey]) -> Result<(), PolicyError> {
        let mut groups = self.broadcast_groups.clone();
        for &key in keys {
            if !key.is_valid() {
                return Err(PolicyError::InvalidPKey(key));
            }
            groups.entry(key.full()).or_insert(Some(DEFAULT_BROADCAST));
        }
        if groups.len() > MAX_PARTITIONS {
            return Err(PolicyError::TooManyPartitions);
        }
        self.broadcast_groups = groups;
        Ok(())
    }

    fn claim(&mut self, lid: Lid) -> Result<(), PolicyError> {
        if !lid.is_unicast() {
            return Err(PolicyError::NotUnicast(lid));
        }
        if self.switch_at(lid).is_some() || self.ports.values().any(|port| port.lid == lid) {
            return Err(PolicyError::LidInUse(lid));
        }
        self.route_blocks.insert(route_block(lid));
        Ok(())
    }
}

fn route_block(lid: Lid) -> usize {
    usize::from(lid.0) / LIDS_PER_BLOCK
}

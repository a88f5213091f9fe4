//! What a test can do to a fabric beside pulling cables: impair links and instruct the manager.

use bareib_infiniband::wire::sa::{JoinState, Rate};
use bareib_infiniband::{Gid, Lid, Mtu, PKey, PortNumber};
use bareib_platform::Instant;

use super::Fabric;
use crate::manager::Policy;
use crate::{Adapter, AdapterId, Impairment, ImpairmentError, PolicyError};

impl<A: Adapter> Fabric<A> {
    /// Starts an impairment, in place of any with the same link and class. One with no loss,
    /// delay or rate just ends that one. Those that differ in link or class add up.
    pub fn impair(&mut self, impairment: Impairment) -> Result<(), ImpairmentError> {
        self.impairments.set(impairment)
    }

    /// Ends every impairment. Packets that are being held still arrive at their time.
    pub fn clear_impairments(&mut self) {
        self.impairments.clear();
    }

    /// The LID that the built-in manager gives a port, or `None` if the port never had a cable.
    pub fn lid(&self, id: AdapterId, port: PortNumber) -> Option<Lid> {
        self.policy.lid(self.slots[id.0].switch_port(port)?)
    }

    /// The groups that the built-in manager has a port in. None while it is stopped.
    pub fn memberships(&self, id: AdapterId, port: PortNumber) -> Vec<(Gid, JoinState)> {
        let asked = self.manager.as_ref().zip(self.lid(id, port));
        asked.map(|(manager, lid)| manager.memberships(lid)).unwrap_or_default()
    }

    /// Has the built-in manager give a port another LID, which restarts it, as it does OpenSM.
    /// So every port gets `ClientReregister`, without which Linux keeps its paths to the old LID.
    ///
    /// Like the other instructions, this holds across restarts, and waits for a stopped manager.
    pub fn set_lid(
        &mut self,
        now: Instant,
        id: AdapterId,
        port: PortNumber,
        lid: Lid,
    ) -> Result<(), PolicyError> {
        self.set_lid_silently(now, id, port, lid)?;
        if self.manager.is_some() {
            self.start_manager(now);
        }
        Ok(())
    }

    /// The same without a restart, so that the port's peers have to find out by themselves.
    pub fn set_lid_silently(
        &mut self,
        now: Instant,
        id: AdapterId,
        port: PortNumber,
        lid: Lid,
    ) -> Result<(), PolicyError> {
        let switch_port = self.slots[id.0].switch_port(port).ok_or(PolicyError::NoCable)?;
        self.instruct(now, |policy| policy.set_lid(switch_port, lid))
    }

    /// Moves the built-in manager to another LID, which restarts it.
    pub fn set_manager_lid(&mut self, now: Instant, lid: Lid) -> Result<(), PolicyError> {
        self.instruct(now, |policy| policy.set_manager_lid(lid))
    }

    /// Has the built-in manager write `keys` to a port's partition table, in that order. A key
    /// with its top bit set makes a full member, and one without a limited member.
    ///
    /// If no key is of the default partition, its limited key goes first. A partition that is new
    /// to the subnet gets a broadcast group of MTU 2048 and 10 Gbit/s.
    pub fn set_partitions(
        &mut self,
        now: Instant,
        id: AdapterId,
        port: PortNumber,
        keys: &[PKey],
    ) -> Result<(), PolicyError> {
        let switch_port = self.slots[id.0].switch_port(port).ok_or(PolicyError::NoCable)?;
        self.instruct(now, |policy| policy.set_partitions(switch_port, keys))
    }

    /// Sets the MTU and rate of a partition's broadcast group, or with `None` removes the group.
    ///
    /// Changing or removing a group restarts the manager. Adding one tells no port.
    pub fn set_broadcast_group(
        &mut self,
        now: Instant,
        partition: PKey,
        group: Option<(Mtu, Rate)>,
    ) -> Result<(), PolicyError> {
        self.instruct(now, |policy| policy.set_broadcast_group(partition, group))
    }

    pub(super) fn instruct<T>(&mut self, now: Instant, change: impl FnOnce(&mut Policy) -> T) -> T {
        let outcome = change(&mut self.policy);
        if let Some(manager) = &mut self.manager {
            manager.follow(now, self.policy.clone());
        }
        outcome
    }
}

//! The table of multicast groups, beside the broadcast group (RFC 4391, section 10).
//!
//! We are a full member of each group that we listen to, and create it if need be. A group that we
//! only send to is joined when a packet needs it, and must have a listener already.

mod group;
mod membership;

use core::net::IpAddr;

use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::Verbs;
use bareib_infiniband::{Gid, PortNumber};
use bareib_platform::{Arena, Instant, OutOfMemory, earliest};

use self::group::Role;
pub(crate) use self::group::{Group, Means, keep_attached};
pub(crate) use self::membership::{Membership, destination};
use crate::LinkInfo;
use crate::wire::multicast_group;

/// Beyond so many groups that we only send to, the idlest is left.
const MAX_SENDERS: usize = 32;
/// Room for those, for the 14 that we may listen to, and for groups that are being left.
const MAX_GROUPS: usize = 64;

pub(crate) struct Groups {
    slots: &'static mut [Option<Group>],
    /// Whether `advance` has something to do for a packet.
    pub(crate) has_work: bool,
    /// Whether the card has yet to attach a group.
    pub(crate) is_attaching: bool,
}

impl Groups {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { slots: arena.defaults(MAX_GROUPS)?, has_work: false, is_attaching: false })
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.iter().flatten().count()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.slots.iter_mut().flatten()
    }

    /// Whether what is sent to `address` reaches us.
    pub(crate) fn hears(&self, address: IpAddr, link: &LinkInfo) -> bool {
        let name = multicast_group(address, link.pkey);
        self.slots.iter().flatten().any(|group| group.name == name && group.is_heard)
    }

    /// The group that takes packets for `address`, which is now in use. `None` if the table is full.
    pub(crate) fn use_for(
        &mut self,
        now: Instant,
        address: IpAddr,
        link: &LinkInfo,
    ) -> Option<&mut Group> {
        let name = multicast_group(address, link.pkey);
        let index = self.find_or_insert(now, name, link.port, Role::Sender)?;
        let group = self.slots[index].as_mut()?;
        self.has_work |= group.touch(now);
        Some(group)
    }

    /// Makes the next packet for `address` check a sender's membership, however recent that is.
    pub(crate) fn doubt(&mut self, address: IpAddr, link: &LinkInfo) {
        let name = multicast_group(address, link.pkey);
        for group in self.iter_mut().filter(|it| it.name == name && it.role == Role::Sender) {
            group.membership.join_at = Some(Instant::ZERO);
        }
    }

    /// Stops all joins while the link is down. Each is made again when it is up.
    pub(crate) fn suspend(&mut self, management: &mut Management) {
        self.iter_mut().for_each(|group| group.suspend(management.port_mut(group.port)));
        (self.has_work, self.is_attaching) = (false, false);
    }

    /// Joins the groups of `wanted`, leaves those that have no use, and returns when more is due.
    pub(crate) fn advance(
        &mut self,
        wanted: impl Iterator<Item = IpAddr> + Clone,
        management: &mut Management,
        means: &mut Means<'_, impl Verbs>,
    ) -> Option<Instant> {
        let LinkInfo { port, pkey, .. } = means.uplink.info;
        let wanted = wanted.map(|address| multicast_group(address, pkey));
        self.evict(management, means);
        for slot in self.slots.iter_mut() {
            let Some(group) = slot else { continue };
            let own_port = management.port_mut(group.port);
            let is_of_use = group.port == port
                && match group.role {
                    Role::Listener => wanted.clone().any(|name| name == group.name),
                    Role::Sender => !group.has_expired(means.now),
                    Role::Leaving => group.is_recalled,
                };
            match (group.role, is_of_use) {
                (Role::Leaving, true) => group.change_role(Role::Sender, own_port),
                (Role::Listener | Role::Sender, false) => group.leave(own_port, means),
                _ => {}
            }
            if group.role == Role::Leaving && group.has_left(own_port) {
                group.waiting.discard(means.outbox, &mut means.counters.tx_unreachable);
                *slot = None;
            }
        }
        let own_port = management.port_mut(port);
        for name in wanted {
            // If the table is full, the end of a leave brings us back here.
            let index = self.find_or_insert(means.now, name, port, Role::Listener);
            if let Some(group) = index.and_then(|index| self.slots[index].as_mut()) {
                group.change_role(Role::Listener, own_port);
            }
        }
        let members = self.iter_mut().filter(|group| group.role != Role::Leaving);
        let wake_at = earliest(members.map(|group| group.advance(own_port, means)));
        self.is_attaching = self.slots.iter().flatten().any(Group::is_attaching);
        self.has_work = false;
        wake_at
    }

    fn evict(&mut self, management: &mut Management, means: &mut Means<'_, impl Verbs>) {
        let is_sender = |group: &&mut Group| group.role == Role::Sender;
        for _ in MAX_SENDERS..self.iter_mut().filter(is_sender).count() {
            let idle = self.iter_mut().filter(is_sender).filter(|group| group.waiting.is_empty());
            let Some(idlest) = idle.min_by_key(|group| group.used_at) else { return };
            idlest.leave(management.port_mut(idlest.port), means);
            means.counters.groups_evicted += 1;
        }
    }

    fn find_or_insert(
        &mut self,
        now: Instant,
        name: Gid,
        port: PortNumber,
        role: Role,
    ) -> Option<usize> {
        let is_it = |group: &Group| (group.name, group.port) == (name, port);
        self.slots.iter().position(|slot| slot.as_ref().is_some_and(is_it)).or_else(|| {
            let free = self.slots.iter().position(Option::is_none)?;
            (self.slots[free], self.has_work) = (Some(Group::new(name, port, role, now)), true);
            Some(free)
        })
    }
}

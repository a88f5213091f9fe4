//! Multicast groups and their members (IBA 15.2.5.17). Refusals have the status that OpenSM gives.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use bareib_infiniband::wire::mad::Status;
use bareib_infiniband::wire::sa::{
    self, JoinState, MemberComponents as Components, MemberRecord, Rate, Selector,
};
use bareib_infiniband::{Gid, Lid, Mtu, PKey, QKey};

use super::link::{Link, Wish};
use super::{EndPort, PACKET_LIFETIME, Policy};
use crate::wire::GROUPS_PER_BLOCK;

pub(super) const MAX_GROUPS: usize = 1024;

const BROADCAST_QKEY: QKey = QKey(0xb1b);
const IPOIB_SIGNATURES: [[u8; 2]; 2] = [[0x40, 0x1b], [0x60, 0x1b]];
/// Marks the names that an administrator makes up for groups that are asked for without one.
const ASSIGNED_SIGNATURE: u16 = 0xa01b;
const SCOPE_LINK_LOCAL: u8 = 2;
/// The kinds of membership that can create a group, and without which it ends.
const SUSTAINING: u8 = JoinState::FULL_MEMBER.0 | JoinState::SEND_ONLY_FULL_MEMBER.0;

const TO_JOIN: Components = Components::GROUP.union(Components::PORT).union(Components::JOIN_STATE);
const TO_CREATE: Components = Components::QKEY
    .union(Components::PKEY)
    .union(Components::SERVICE_LEVEL)
    .union(Components::FLOW_LABEL)
    .union(Components::TRAFFIC_CLASS);

/// The IPoIB broadcast group of a partition (RFC 4391, section 4).
fn broadcast_name(partition: PKey) -> Gid {
    Gid(Ipv6Addr::new(0xff12, 0x401b, partition.0, 0, 0, 0, !0, !0).octets())
}

/// A record, and which of its fields are meant.
pub(super) struct Query {
    pub(super) components: Components,
    pub(super) record: MemberRecord,
}

impl Query {
    fn means(&self, components: Components) -> bool {
        self.components.contains(components)
    }

    fn wishes(&self) -> (Wish<Mtu>, Wish<Rate>) {
        let MemberRecord { mtu_selector, mtu, rate_selector, rate, .. } = self.record;
        (
            Wish::new(self.means(Components::MTU_SELECTOR | Components::MTU), mtu_selector, mtu),
            Wish::new(
                self.means(Components::RATE_SELECTOR | Components::RATE),
                rate_selector,
                rate,
            ),
        )
    }

    /// Whether the keys and header fields that are meant are those of `group`.
    fn agrees_with(&self, group: &MemberRecord) -> bool {
        let asked = &self.record;
        [
            (Components::QKEY, asked.qkey == group.qkey),
            (Components::PKEY, asked.pkey.full() == group.pkey),
            (Components::TRAFFIC_CLASS, asked.traffic_class == group.traffic_class),
            (Components::SERVICE_LEVEL, asked.service_level == group.service_level),
            (Components::FLOW_LABEL, asked.flow_label == group.flow_label),
            (Components::HOP_LIMIT, asked.hop_limit == group.hop_limit),
        ]
        .into_iter()
        .all(|(component, same)| same || !self.means(component))
    }

    fn describes(&self, group: &Group) -> bool {
        self.agrees_with(&group.record) && group.link().satisfies(self.wishes())
    }

    /// What a join and a leave must both get right. No port may act for another.
    fn check_membership_change(&self, requester: &EndPort) -> Result<(), Status> {
        let MemberRecord { port, join_state, .. } = self.record;
        if !self.means(TO_JOIN) {
            Err(sa::INSUFFICIENT_COMPONENTS)
        } else if port != Gid::new(Gid::DEFAULT_PREFIX, port.guid()) {
            Err(sa::INVALID_GID)
        } else if port != requester.gid() || join_state.0 == 0 {
            Err(sa::REQUEST_INVALID)
        } else {
            Ok(())
        }
    }
}

struct Group {
    record: MemberRecord,
    members: BTreeMap<Lid, (Gid, JoinState)>,
}

impl Group {
    fn new(index: usize, link: Link, fields: MemberRecord) -> Self {
        let record = MemberRecord {
            lid: Lid(Lid::FIRST_MULTICAST.0 + index as u16),
            pkey: fields.pkey.full(),
            mtu_selector: Selector::EXACTLY,
            mtu: link.mtu,
            rate_selector: Selector::EXACTLY,
            rate: link.rate,
            lifetime_selector: Selector::EXACTLY,
            lifetime: PACKET_LIFETIME,
            scope: fields.group.0[1] & 0xf,
            port: Gid::default(),
            join_state: JoinState(0),
            proxy_join: false,
            ..fields
        };
        Self { record, members: BTreeMap::new() }
    }

    fn link(&self) -> Link {
        Link { mtu: self.record.mtu, rate: self.record.rate }
    }

    fn record_of(&self, (port, join_state): (Gid, JoinState)) -> MemberRecord {
        MemberRecord { port, join_state, ..self.record }
    }
}

#[derive(Default)]
pub(super) struct Groups {
    /// By the offset of the group's LID within the multicast range.
    groups: BTreeMap<usize, Group>,
    /// Blocks of the switch's multicast table that no longer match the members.
    changed_blocks: BTreeSet<usize>,
}

impl Groups {
    /// Makes each broadcast group that `policy` has and the subnet lacks.
    pub(super) fn add_broadcast_groups(&mut self, policy: &Policy) {
        for (&pkey, &link) in &policy.broadcast_groups {
            let group = broadcast_name(pkey);
            if let (Some(link), None, Some(index)) = (link, self.index_of(group), self.free_index())
            {
                let fields =
                    MemberRecord { group, pkey, qkey: BROADCAST_QKEY, ..Default::default() };
                self.groups.insert(index, Group::new(index, link, fields));
            }
        }
    }

    /// Each group that a query describes, or if it names a port, that port's memberships.
    pub(super) fn find(&self, query: &Query) -> Vec<MemberRecord> {
        let asked = &query.record;
        self.groups
            .values()
            .filter(|group| !query.means(Components::GROUP) || group.record.group == asked.group)
            .filter(|group| !query.means(Components::LID) || group.record.lid == asked.lid)
            .filter(|group| query.describes(group))
            .filter_map(|group| {
                if !query.means(Components::PORT) {
                    return Some(group.record);
                }
                let member = group.members.values().find(|(port, _)| *port == asked.port)?;
                Some(group.record_of(*member))
            })
            .collect()
    }

    /// The same, with a record for each member of a group that has any.
    pub(super) fn find_members(&self, query: &Query) -> Vec<MemberRecord> {
        let members = |record: MemberRecord| {
            let group = self.index_of(record.group).map(|index| &self.groups[&index]);
            match group.filter(|it| !it.members.is_empty() && !query.means(Components::PORT)) {
                Some(group) => group.members.values().map(|it| group.record_of(*it)).collect(),
                None => vec![record],
            }
        };
        self.find(query).into_iter().flat_map(members).collect()
    }

    pub(super) fn join(&mut self, port: &EndPort, query: &Query) -> Result<MemberRecord, Status> {
        query.check_membership_change(port)?;
        let index = match self.index_of(query.record.group) {
            Some(index) => {
                let group = &self.groups[&index];
                let is_within_reach = group.link().common(port.link) == group.link();
                let is_in_partition = port.key_for(group.record.pkey).is_some();
                if !(query.describes(group) && is_within_reach && is_in_partition) {
                    return Err(sa::REQUEST_INVALID);
                }
                index
            }
            None => self.create(port, query)?,
        };
        let group = self.groups.get_mut(&index).ok_or(sa::REQUEST_INVALID)?;
        let member = group.members.entry(port.lid).or_insert((port.gid(), JoinState(0)));
        member.1.0 |= query.record.join_state.0;
        let member = *member;
        self.changed_blocks.insert(index / GROUPS_PER_BLOCK);
        Ok(group.record_of(member))
    }

    pub(super) fn leave(&mut self, port: &EndPort, query: &Query) -> Result<MemberRecord, Status> {
        query.check_membership_change(port)?;
        let index = self.index_of(query.record.group).ok_or(sa::REQUEST_INVALID)?;
        let group = &self.groups[&index];
        let given_up = query.record.join_state;
        let holds_them = |(_, held): &&(Gid, JoinState)| given_up.0 & !held.0 == 0;
        let &(gid, held) =
            group.members.get(&port.lid).filter(holds_them).ok_or(sa::REQUEST_INVALID)?;
        let record = group.record_of((gid, JoinState(held.0 & !given_up.0)));
        self.withdraw(index, port.lid, given_up);
        Ok(record)
    }

    pub(super) fn remove_port(&mut self, lid: Lid) {
        let joined = self.groups.iter().filter(|(_, group)| group.members.contains_key(&lid));
        for index in joined.map(|(&index, _)| index).collect::<Vec<_>>() {
            self.withdraw(index, lid, JoinState(!0));
        }
    }

    pub(super) fn of_port(&self, lid: Lid) -> impl Iterator<Item = (Gid, JoinState)> {
        let groups = self.groups.values();
        groups.filter_map(move |group| Some((group.record.group, group.members.get(&lid)?.1)))
    }

    pub(super) fn take_changed_block(&mut self) -> Option<usize> {
        self.changed_blocks.pop_first()
    }

    /// Each member of each group in a block, with the group's place within the block.
    pub(super) fn members_in_block(&self, block: usize) -> impl Iterator<Item = (usize, Lid)> {
        let groups = self.groups.range(block * GROUPS_PER_BLOCK..(block + 1) * GROUPS_PER_BLOCK);
        groups.flat_map(|(index, group)| {
            group.members.keys().map(move |&lid| (index % GROUPS_PER_BLOCK, lid))
        })
    }

    fn index_of(&self, name: Gid) -> Option<usize> {
        self.groups.iter().find(|(_, group)| group.record.group == name).map(|(&index, _)| index)
    }

    fn free_index(&self) -> Option<usize> {
        (0..MAX_GROUPS).find(|index| !self.groups.contains_key(index))
    }

    fn create(&mut self, creator: &EndPort, query: &Query) -> Result<usize, Status> {
        let mut fields = query.record;
        if fields.join_state.0 & SUSTAINING == 0 {
            return Err(sa::REQUEST_INVALID);
        }
        if !query.means(TO_CREATE) {
            return Err(sa::INSUFFICIENT_COMPONENTS);
        }
        let index = self.free_index().ok_or(sa::NO_RESOURCES)?;
        if fields.group == Gid::default() {
            let flags_and_scope = 0xff10 | u16::from(SCOPE_LINK_LOCAL);
            let name = [flags_and_scope, ASSIGNED_SIGNATURE, 0xfe80, 0, 0, 0, 0, index as u16];
            fields.group = Gid(Ipv6Addr::from(name).octets());
        } else if !self.may_be_named(query) {
            return Err(sa::REQUEST_INVALID);
        }
        let link =
            creator.link.best(query.wishes()).filter(|_| creator.key_for(fields.pkey).is_some());
        self.groups.insert(index, Group::new(index, link.ok_or(sa::REQUEST_INVALID)?, fields));
        Ok(index)
    }

    fn may_be_named(&self, query: &Query) -> bool {
        let name = query.record.group;
        let signature = [name.0[2], name.0[3]];
        if !IPOIB_SIGNATURES.contains(&signature) {
            return name.is_multicast() && signature != ASSIGNED_SIGNATURE.to_be_bytes();
        }
        // An IPoIB group takes its scope, partition and keys from its link's broadcast group.
        let broadcast = broadcast_name(PKey(u16::from_be_bytes([name.0[4], name.0[5]])));
        name.0[..2] == broadcast.0[..2]
            && self
                .index_of(broadcast)
                .is_some_and(|it| query.agrees_with(&self.groups[&it].record))
    }

    fn withdraw(&mut self, index: usize, lid: Lid, given_up: JoinState) {
        let Some(group) = self.groups.get_mut(&index) else { return };
        group.members.entry(lid).and_modify(|(_, held)| held.0 &= !given_up.0);
        group.members.retain(|_, (_, held)| held.0 != 0);
        let sustained = group.members.values().any(|(_, held)| held.0 & SUSTAINING != 0);
        if !sustained && group.record.group != broadcast_name(group.record.pkey) {
            self.groups.remove(&index);
        }
        self.changed_blocks.insert(index / GROUPS_PER_BLOCK);
    }
}

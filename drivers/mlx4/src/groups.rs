//! The card's multicast table: buckets chosen by the firmware's hash, with overflow chains.
//!
//! The driver keeps a copy of the table, so it never reads the card's. It changes one membership at
//! a time, in an order that leaves every chain whole between two writes.

use core::mem;

use bareib_infiniband::verbs::{ControlError, QpId};
use bareib_infiniband::{Gid, Qpn};
use bareib_platform::{Arena, OutOfMemory};
use heapless::Vec;

use crate::command::{Answer, Command, Mailboxes, Opcode};
use crate::error::Fault;
use crate::layout::{GroupHeader, GroupMember};

const MAX_MEMBERSHIPS: usize = 128;
const MAX_MEMBERS: usize = 8;
pub(crate) const BUCKETS: usize = 128;
/// The overflow entries follow the buckets, and suffice even if every group hashes alike.
pub(crate) const ENTRIES: usize = BUCKETS + MAX_MEMBERSHIPS;
pub(crate) const ENTRY_BYTES: u16 = 128;

const _: () =
    assert!(GroupHeader::BYTES + MAX_MEMBERS * GroupMember::BYTES <= ENTRY_BYTES as usize);

struct Membership {
    qp: QpId,
    qpn: Qpn,
    group: Gid,
    bucket: Option<u8>,
    wanted: bool,
    in_table: bool,
}

/// An entry without members is free.
#[derive(Default)]
struct Entry {
    group: Gid,
    members: Vec<Qpn, MAX_MEMBERS>,
    next: Option<usize>,
}

pub(crate) struct Groups {
    memberships: Vec<Membership, MAX_MEMBERSHIPS>,
    table: &'static mut [Entry],
    /// The membership being worked on.
    current: usize,
    /// The entries that the card has yet to get for it, the last first.
    unwritten: Vec<usize, 2>,
    has_work: bool,
}

impl Groups {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let table = arena.defaults(ENTRIES)?;
        Ok(Self {
            memberships: Vec::new(),
            table,
            current: 0,
            unwritten: Vec::new(),
            has_work: false,
        })
    }

    pub(crate) fn attach(&mut self, qp: QpId, qpn: Qpn, group: Gid) -> Result<(), ControlError> {
        if let Some(index) = self.position(qp, group) {
            let membership = &mut self.memberships[index];
            self.has_work |= !mem::replace(&mut membership.wanted, true);
            return Ok(());
        }
        if self.memberships.iter().filter(|other| other.group == group).count() == MAX_MEMBERS {
            return Err(ControlError::TableFull);
        }
        self.has_work = true;
        let membership = Membership { qp, qpn, group, bucket: None, wanted: true, in_table: false };
        self.memberships.push(membership).map_err(|_| ControlError::TableFull)
    }

    /// Detaches `qp` from one group, or from all.
    pub(crate) fn detach(&mut self, qp: QpId, group: Option<Gid>) {
        for membership in &mut self.memberships {
            if membership.qp == qp && group.is_none_or(|group| group == membership.group) {
                self.has_work |= mem::take(&mut membership.wanted);
            }
        }
    }

    pub(crate) fn is_attached(&self, qp: QpId, group: Gid) -> bool {
        self.position(qp, group).is_some_and(|index| {
            let Membership { wanted, in_table, .. } = self.memberships[index];
            wanted && in_table && (index != self.current || self.unwritten.is_empty())
        })
    }

    /// Forgets everything, as a reset card does.
    pub(crate) fn abandon(&mut self) {
        self.memberships.clear();
        self.table.fill_with(Entry::default);
        self.unwritten.clear();
        self.has_work = false;
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.has_work
    }

    pub(crate) fn next_command(&mut self, mailboxes: &mut Mailboxes) -> Option<Command> {
        if self.has_work && self.unwritten.is_empty() {
            self.memberships.retain(|membership| membership.wanted || membership.in_table);
            let unsettled = self.memberships.iter().position(|it| it.wanted != it.in_table);
            self.has_work = unsettled.is_some();
            self.current = unsettled?;
            let membership = &mut self.memberships[self.current];
            let Membership { qpn, group, wanted, .. } = *membership;
            let Some(bucket) = membership.bucket.map(usize::from) else {
                return Some(mailboxes.command(Opcode::MGID_HASH, 0, &group.0));
            };
            membership.in_table = wanted;
            self.unwritten = match wanted {
                true => self.insert(bucket, group, qpn),
                false => Vec::from_array([self.remove(bucket, group, qpn)]),
            };
        }
        let index = *self.unwritten.last()?;
        let Entry { group, ref members, next } = self.table[index];
        let header =
            GroupHeader { next: next.unwrap_or(0) as u32, members: members.len() as u32, group };
        let command = mailboxes.command(Opcode::WRITE_MCG, index as u32, &header.to_bytes());
        for (slot, &qpn) in members.iter().enumerate() {
            let member = GroupMember { block_loopback: true, qpn };
            mailboxes.append(GroupHeader::BYTES + slot * GroupMember::BYTES, &member.to_bytes());
        }
        Some(command)
    }

    /// A refusal is a fault, because the card's table would no longer be known.
    pub(crate) fn finish(&mut self, answer: Answer) -> Result<(), Fault> {
        let hash = answer.required()? as u16;
        if self.unwritten.pop().is_none() {
            let bucket = u8::try_from(hash).ok().filter(|&bucket| usize::from(bucket) < BUCKETS);
            self.memberships[self.current].bucket =
                Some(bucket.ok_or(Fault::Impossible("multicast hash"))?);
        }
        Ok(())
    }

    fn position(&self, qp: QpId, group: Gid) -> Option<usize> {
        self.memberships.iter().position(|it| it.qp == qp && it.group == group)
    }

    /// The entry that holds `group` or else ends the chain, and the one before it.
    fn find(&self, bucket: usize, group: Gid) -> (usize, Option<usize>) {
        let (mut index, mut previous) = (bucket, None);
        while let Some(next) = self.table[index].next.filter(|_| self.table[index].group != group) {
            (index, previous) = (next, Some(index));
        }
        (index, previous)
    }

    /// Returns the entries that changed, the one to be written last first.
    fn insert(&mut self, bucket: usize, group: Gid, qpn: Qpn) -> Vec<usize, 2> {
        let (mut index, _) = self.find(bucket, group);
        let mut changed = Vec::from_array([index]);
        if self.table[index].group != group && !self.table[index].members.is_empty() {
            let free = (BUCKETS..ENTRIES).find(|&index| self.table[index].members.is_empty());
            let free = free.expect("there is an overflow entry for each membership");
            self.table[index].next = Some(free);
            changed = Vec::from_array([index, free]);
            index = free;
        }
        self.table[index].group = group;
        self.table[index].members.push(qpn).expect("`attach` limits the members of a group");
        changed
    }

    /// Returns the one entry that the card must get. One that leaves its chain is never read again.
    fn remove(&mut self, bucket: usize, group: Gid, qpn: Qpn) -> usize {
        let (index, previous) = self.find(bucket, group);
        self.table[index].members.retain(|&member| member != qpn);
        if !self.table[index].members.is_empty() {
            return index;
        }
        match (previous, mem::take(&mut self.table[index]).next) {
            (Some(previous), next) => self.table[previous].next = next,
            // An empty bucket would end the chain, so its successor moves in.
            (None, Some(next)) => self.table.swap(index, next),
            (None, None) => {}
        }
        previous.unwrap_or(index)
    }
}

//! The multicast table: a hash table in ICM, whose chains the driver maintains.

use bareib_infiniband::{Gid, Qpn, wire_struct};

use crate::Bus;
use crate::device::Device;
use crate::icm::Table;
use crate::violation::{Checked, require, violation};

/// Bounds the work for one packet. The profile's hash decides how many groups that allows.
const MAX_CHAIN_ENTRIES: usize = 1024;
const PROTOCOL_INFINIBAND: u8 = 0;

wire_struct! {
    /// The start of an entry. A dword for each member follows.
    struct GroupHeader[32] {
        next: u32 = (0, 0, 26),
        protocol: u8 = (4, 0, 2),
        members: u32 = (5, 0, 24),
        group: Gid = (16, 0, 128),
    }

    /// A queue pair that is attached to a group.
    pub(crate) struct Member[4] {
        blocks_loopback: bool = (0, 1, 1),
        qpn: Qpn = (1, 0, 24),
    }
}

impl<B: Bus> Device<B> {
    /// A card may hash as it likes. This is FNV-1a, folded.
    pub(crate) fn multicast_bucket(&self, group: Gid) -> u32 {
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let hash = group.0.into_iter().fold(0x811c_9dc5, step);
        let bits = self.profile.multicast_hash_bits.min(self.hca.log_multicast_buckets);
        (hash ^ hash >> 16) & ((1 << bits) - 1)
    }

    fn locate_group(&self, index: u32) -> Checked<u64> {
        let entries = self.memory.icm.table(Table::Multicast).entries;
        require!(
            u64::from(index) < entries,
            MulticastEntry,
            "entry {index} is beyond the table of {entries}"
        );
        self.memory.icm.locate(Table::Multicast, index.into())
    }

    fn group_entry_bytes(&self) -> usize {
        self.memory.icm.table(Table::Multicast).entry_bytes as usize
    }

    /// Checks the header of an entry, and returns it.
    fn group_header(&self, entry: &[u8]) -> Checked<GroupHeader> {
        let header = GroupHeader::parse(entry).unwrap_or_default();
        let room = (self.group_entry_bytes() - GroupHeader::BYTES) / Member::BYTES;
        require!(
            header.members as usize <= room,
            MulticastEntry,
            "{} members in an entry for {room}",
            header.members
        );
        self.locate_group(header.next)?;
        Ok(header)
    }

    pub(crate) fn clear_groups(&mut self) -> Checked {
        let empty = vec![0; self.group_entry_bytes()];
        (0..self.memory.icm.table(Table::Multicast).entries as u32)
            .try_for_each(|index| self.memory.host.write(self.locate_group(index)?, &empty))
    }

    pub(crate) fn read_group(&mut self, index: u32, entry: &mut Vec<u8>) -> Checked {
        entry.resize(self.group_entry_bytes(), 0);
        self.memory.host.read(self.locate_group(index)?, entry)
    }

    pub(crate) fn write_group(&mut self, index: u32, mailbox: u64) -> Checked {
        let mut entry = vec![0; self.group_entry_bytes()];
        self.memory.host.read(mailbox, &mut entry)?;
        self.group_header(&entry)?;
        self.memory.host.write(self.locate_group(index)?, &entry)
    }

    /// The group of each member of each entry that a chain leads to.
    pub(crate) fn attachments(&mut self) -> Checked<Vec<Gid>> {
        let (mut groups, mut entry) = (Vec::new(), Vec::new());
        for mut index in 0..1 << self.hca.log_multicast_buckets {
            for _ in 0..MAX_CHAIN_ENTRIES {
                self.read_group(index, &mut entry)?;
                let header = self.group_header(&entry)?;
                groups.extend(std::iter::repeat_n(header.group, header.members as usize));
                index = header.next;
                if index == 0 {
                    break;
                }
            }
        }
        Ok(groups)
    }

    /// The members of a group. `entry` is room to read the table into.
    pub(crate) fn members<'a>(
        &mut self,
        group: Gid,
        entry: &'a mut Vec<u8>,
    ) -> Checked<impl Iterator<Item = Member> + use<'a, B>> {
        let count = self.find_group(group, entry)?;
        Ok(entry[GroupHeader::BYTES..].as_chunks().0.iter().take(count).map(Member::from_bytes))
    }

    /// Leaves the group's entry in `entry`, and returns the number of its members.
    fn find_group(&mut self, group: Gid, entry: &mut Vec<u8>) -> Checked<usize> {
        let mut index = self.multicast_bucket(group);
        for _ in 0..MAX_CHAIN_ENTRIES {
            self.read_group(index, entry)?;
            let header = self.group_header(entry)?;
            if header.group == group && header.protocol == PROTOCOL_INFINIBAND && header.members > 0
            {
                return Ok(header.members as usize);
            }
            if header.next == 0 {
                return Ok(0);
            }
            index = header.next;
        }
        Err(violation!(
            MulticastEntry,
            "the chain for {group} loops, or passes {MAX_CHAIN_ENTRIES} entries"
        ))
    }
}

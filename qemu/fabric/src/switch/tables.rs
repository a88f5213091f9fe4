//! The linear and multicast forwarding tables (IBA 14.2.5.10 and 14.2.5.12).

use bareib_infiniband::{Lid, PortNumber};

use crate::wire::{GROUPS_PER_BLOCK, LIDS_PER_BLOCK, MulticastBlock, NO_PORT, PORTS_PER_MASK};

/// Every unicast LID.
pub(super) const LINEAR_CAPACITY: u16 = Lid::FIRST_MULTICAST.0;
pub(super) const MULTICAST_CAPACITY: u16 = 1024;

/// Ports, as the masks of the multicast table hold them. Iterating empties the set.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PortSet([u16; 256 / PORTS_PER_MASK]);

impl Iterator for PortSet {
    type Item = PortNumber;

    fn next(&mut self) -> Option<PortNumber> {
        let (position, mask) = self.0.iter_mut().enumerate().find(|(_, mask)| **mask != 0)?;
        let bit = mask.trailing_zeros() as usize;
        *mask &= *mask - 1;
        Some(PortNumber((position * PORTS_PER_MASK + bit) as u8))
    }
}

pub(super) struct Tables {
    linear: Vec<u8>,
    /// The highest LID that is looked up.
    pub(super) linear_top: Lid,
    multicast: Vec<PortSet>,
}

impl Tables {
    pub(super) fn new() -> Self {
        Self {
            linear: vec![NO_PORT.0; LINEAR_CAPACITY.into()],
            linear_top: Lid::UNASSIGNED,
            multicast: vec![PortSet::default(); MULTICAST_CAPACITY.into()],
        }
    }

    #[inline]
    pub(super) fn port(&self, lid: Lid) -> Option<PortNumber> {
        let port = PortNumber(*self.linear.get(usize::from(lid.0))?);
        (lid <= self.linear_top && port != NO_PORT).then_some(port)
    }

    pub(super) fn group(&self, lid: Lid) -> Option<PortSet> {
        let index = lid.0.checked_sub(Lid::FIRST_MULTICAST.0)?;
        self.multicast.get(usize::from(index)).copied().filter(|&set| set != PortSet::default())
    }

    /// Writes `new`, if given, to a block of the linear table, and reads the block.
    pub(super) fn linear_block(&mut self, block: u32, new: Option<&[u8; 64]>) -> Option<[u8; 64]> {
        let block = self.linear.as_chunks_mut::<LIDS_PER_BLOCK>().0.get_mut(block as usize)?;
        *block = *new.unwrap_or(block);
        Some(*block)
    }

    /// The same for the multicast table.
    pub(super) fn multicast_block(
        &mut self,
        MulticastBlock { block, position }: MulticastBlock,
        new: Option<&[u8; 64]>,
    ) -> Option<[u8; 64]> {
        let groups = self.multicast.as_chunks_mut::<GROUPS_PER_BLOCK>().0.get_mut(block)?;
        if let Some(new) = new {
            for (group, mask) in groups.iter_mut().zip(new.as_chunks().0) {
                group.0[position] = u16::from_be_bytes(*mask);
            }
        }
        groups.map(|group| group.0[position].to_be_bytes()).as_flattened().try_into().ok()
    }
}

//! A machine's memory, which the host provides only as it is touched.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{io, slice};

use bareib_connectx::DmaError;
use bareib_platform::{Arena, BusAddress};
use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::Machine;

pub(crate) const PAGE_BYTES: usize = 4096;

/// Memory as a card reaches it.
///
/// What is cut from an arena lives for ever, so dropping this frees nothing. As on a real machine,
/// a card writes wherever its driver points it, and the driver answers for where that is.
pub(crate) struct Ram {
    /// The memory of each boot, the current one last.
    boots: ManuallyDrop<Vec<MmapRaw>>,
    address: BusAddress,
    bytes: usize,
}

impl Ram {
    pub(crate) fn new(address: BusAddress, bytes: usize, junk: bool) -> io::Result<(Self, Arena)> {
        assert!(address.0.is_multiple_of(PAGE_BYTES as u64));
        let mut ram = Self { boots: ManuallyDrop::default(), address, bytes };
        let mut memory = ram.map()?;
        if junk {
            // Owner bits, present bits and counts all read as set.
            memory.fill(0xa5);
        }
        let arena = ram.install(memory);
        Ok((ram, arena))
    }

    /// Moves the card on to a copy, so that a new arena can have the same addresses and contents.
    pub(crate) fn reboot(&mut self) -> io::Result<Arena> {
        let mut memory = self.map()?;
        let mut old = [0; PAGE_BYTES];
        for (index, page) in memory.chunks_mut(PAGE_BYTES).enumerate() {
            let old = &mut old[..page.len()];
            let read = self.read(self.address.offset(index * PAGE_BYTES), old);
            if read.is_ok() && *old != [0; PAGE_BYTES] {
                page.copy_from_slice(old);
            }
        }
        Ok(self.install(memory))
    }

    pub(crate) fn read(&self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError> {
        let source = self.locate(address, into.len())?;
        // SAFETY: `locate` vouches for the range. The machine's code runs on this thread, so
        // nothing writes it meanwhile.
        into.copy_from_slice(unsafe { slice::from_raw_parts(source, into.len()) });
        Ok(())
    }

    pub(crate) fn write(&mut self, address: BusAddress, bytes: &[u8]) -> Result<(), DmaError> {
        let target = self.locate(address, bytes.len())?;
        // SAFETY: as in `read`. A driver holds no reference to memory that it has lent to its card.
        unsafe { target.copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn map(&self) -> io::Result<MmapMut> {
        MmapOptions::new().len(self.bytes).no_reserve_swap().map_anon()
    }

    fn install(&mut self, memory: MmapMut) -> Arena {
        self.boots.push(memory.into());
        // SAFETY: the mapping is new.
        unsafe { self.arena() }
    }

    /// # Safety
    ///
    /// No earlier arena over the current mapping, and nothing cut from one, may be used again.
    unsafe fn arena(&mut self) -> Arena {
        let memory = self.boots.last().expect("the machine's memory has been freed");
        let start = NonNull::new(memory.as_mut_ptr()).expect("a mapping is never at zero");
        // SAFETY: the mapping is initialised and starts on a page, as `address` does. The caller
        // vouches that nothing else uses it, and only `free_memory` unmaps it.
        unsafe { Arena::new(NonNull::slice_from_raw_parts(start, self.bytes), self.address) }
    }

    /// The start of a range that lies wholly within the current mapping.
    fn locate(&self, address: BusAddress, bytes: usize) -> Result<*mut u8, DmaError> {
        let offset = address.0.checked_sub(self.address.0).ok_or(DmaError)?;
        let last_start = self.bytes.checked_sub(bytes).ok_or(DmaError)?;
        let memory = self.boots.last().filter(|_| offset <= last_start as u64).ok_or(DmaError)?;
        Ok(memory.as_mut_ptr().wrapping_add(offset as usize))
    }
}

impl Machine {
    /// Like [`reboot_warm`](Self::reboot_warm), without the cost of a copy.
    ///
    /// # Safety
    ///
    /// This machine's earlier arenas, and everything cut from them, must never be used again.
    pub unsafe fn reboot_in_place(&self) -> Arena {
        self.assign_bars();
        // SAFETY: the caller's promise is the one that is needed.
        unsafe { self.card().bus_mut().ram.borrow_mut().arena() }
    }

    /// Resets the cards, and returns the machine's memory to the host. Otherwise the pages that were
    /// touched stay in use until the process ends.
    ///
    /// # Safety
    ///
    /// This machine's arenas, and everything cut from them, must never be used again.
    pub unsafe fn free_memory(&self) {
        self.cards().for_each(|it| it.card().reset());
        *self.card().bus_mut().ram.borrow_mut().boots = Vec::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: BusAddress = BusAddress(5 << 32);

    #[test]
    fn the_card_and_the_arena_see_the_same_bytes() {
        let (mut ram, mut arena) = Ram::new(START, 1 << 16, true).unwrap();
        let buffer = arena.dma(4, 8192).unwrap();
        ram.write(buffer.address().offset(1), &[1, 2]).unwrap();
        assert_eq!(*buffer, [0xa5, 1, 2, 0xa5]);
    }

    #[test]
    fn an_access_that_leaves_memory_fails() {
        let (mut ram, _) = Ram::new(START, PAGE_BYTES, false).unwrap();
        assert!(ram.write(START.offset(PAGE_BYTES - 2), &[0; 2]).is_ok());
        for address in [START.offset(PAGE_BYTES - 1), BusAddress(START.0 - 1), BusAddress(u64::MAX)]
        {
            assert!(ram.write(address, &[0; 2]).is_err());
            assert!(ram.read(address, &mut [0; 2]).is_err());
        }
        assert!(ram.read(START, &mut [0; PAGE_BYTES + 1]).is_err());
    }

    #[test]
    fn a_reboot_keeps_the_contents_and_leaves_the_old_arena_alone() {
        let (mut ram, mut arena) = Ram::new(START, 1 << 16, false).unwrap();
        let mut old = arena.dma(2, 1).unwrap();
        old[0] = 7;
        let new = ram.reboot().unwrap().dma(2, 1).unwrap();
        ram.write(START.offset(1), &[9]).unwrap();
        assert_eq!((&*old, &*new, new.address()), (&[7, 0][..], &[7, 9][..], START));
    }
}

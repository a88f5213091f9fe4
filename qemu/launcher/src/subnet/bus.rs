//! A guest's memory and interrupts, as its card reaches them.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bareib_connectx::{Bus, DmaError, MSIX_VECTORS};
use bareib_platform::BusAddress;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

const _: () = assert!(MSIX_VECTORS as u32 <= u128::BITS);

/// The bus addresses from `start` up to `end`, at which a part of a file appears.
#[derive(Clone)]
struct Window {
    start: u64,
    end: u64,
    memory: Arc<MmapRegion>,
    /// Where in `memory` the first address leads.
    offset: u64,
    writable: bool,
}

impl Window {
    fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

#[derive(Default)]
pub(crate) struct GuestBus {
    /// Each file is mapped once and whole, by its device, its inode and whether it is writable. An
    /// IOMMU opens a window for every page, and a process can have only some 65000 mappings.
    files: HashMap<(u64, u64, bool), Arc<MmapRegion>>,
    /// By their first addresses, and without overlaps.
    windows: BTreeMap<u64, Window>,
    /// The window that was used last. Without an IOMMU, nearly all accesses go to one.
    recent: Option<Window>,
    /// The eventfd of each MSI-X vector.
    vectors: Vec<Option<File>>,
    /// A bit for each vector that waits for [`Self::raise_interrupts`].
    pending: u128,
}

impl GuestBus {
    /// Makes `bytes` of `file`, from its offset, appear at the bus address `start`.
    pub(super) fn map(
        &mut self,
        start: u64,
        bytes: u64,
        file: FileOffset,
        writable: bool,
    ) -> io::Result<()> {
        let (offset, memory) = (file.start(), self.memory_of(&file, writable)?);
        let fits = offset.checked_add(bytes).is_some_and(|end| end <= memory.size() as u64);
        let end = start.checked_add(bytes).filter(|end| fits && *end > start);
        let end = end.ok_or(io::ErrorKind::InvalidInput)?;
        self.unmap(start, bytes);
        self.windows.insert(start, Window { start, end, memory, offset, writable });
        Ok(())
    }

    fn memory_of(&mut self, file: &FileOffset, writable: bool) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.file().metadata()?;
        let key = (metadata.dev(), metadata.ino(), writable);
        if let Some(memory) = self.files.get(&key) {
            return Ok(memory.clone());
        }
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let sharing = MapFlags::SHARED | MapFlags::NORESERVE;
        let memory = MmapRegion::build(
            Some(FileOffset::from_arc(file.arc().clone(), 0)),
            metadata.len() as usize,
            access.bits() as i32,
            sharing.bits() as i32,
        );
        let memory = Arc::new(memory.map_err(io::Error::other)?);
        self.files.insert(key, memory.clone());
        Ok(memory)
    }

    /// Takes the range off the bus. What windows have on either side of it stays.
    pub(super) fn unmap(&mut self, start: u64, bytes: u64) {
        let end = start.saturating_add(bytes);
        self.recent = None;
        self.split_at(start);
        self.split_at(end);
        self.windows.extract_if(start..end, |_, _| true).for_each(drop);
    }

    /// Makes two windows of the one that reaches across `address`.
    fn split_at(&mut self, address: u64) {
        let below = self.windows.range_mut(..address).next_back();
        let Some((_, lower)) = below.filter(|(_, window)| window.contains(address)) else { return };
        let offset = lower.offset + (address - lower.start);
        let upper = Window { start: address, offset, ..lower.clone() };
        lower.end = address;
        self.windows.insert(address, upper);
    }

    pub(super) fn set_vector(&mut self, vector: usize, eventfd: Option<File>) {
        self.vectors.resize_with(MSIX_VECTORS.into(), || None);
        if let Some(slot) = self.vectors.get_mut(vector) {
            *slot = eventfd;
        }
    }

    /// Signals the vectors that the card has raised since the last call.
    ///
    /// They wait for the end of the fabric's turn. A guest that was woken for the first packet would
    /// take the core from the thread that carries the rest, and then have to be woken again.
    pub(super) fn raise_interrupts(&mut self) {
        while self.pending != 0 {
            let vector = self.pending.trailing_zeros() as usize;
            self.pending &= self.pending - 1;
            if let Some(Some(eventfd)) = self.vectors.get_mut(vector) {
                // An eventfd refuses only when its count is full, and then the vector is pending.
                let _ = eventfd.write(&1_u64.to_ne_bytes());
            }
        }
    }

    /// As much of the `bytes` at `address` as one window holds.
    #[inline]
    fn piece(&mut self, address: u64, bytes: usize, writing: bool) -> Option<VolatileSlice<'_>> {
        if !self.recent.as_ref().is_some_and(|window| window.contains(address)) {
            self.recent = self.windows.range(..=address).next_back().map(|(_, it)| it.clone());
        }
        let window = self.recent.as_ref()?;
        if !window.contains(address) || (writing && !window.writable) {
            return None;
        }
        let offset = window.offset + (address - window.start);
        window.memory.get_slice(offset as usize, bytes.min((window.end - address) as usize)).ok()
    }
}

impl Bus for GuestBus {
    #[inline]
    fn read(&mut self, address: BusAddress, mut into: &mut [u8]) -> Result<(), DmaError> {
        let mut address = address.0;
        while !into.is_empty() {
            let copied = self.piece(address, into.len(), false).ok_or(DmaError)?.copy_to(into);
            into = &mut into[copied..];
            address = address.wrapping_add(copied as u64);
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    #[inline]
    fn write(&mut self, address: BusAddress, mut bytes: &[u8]) -> Result<(), DmaError> {
        fence(Ordering::Release);
        let mut address = address.0;
        while !bytes.is_empty() {
            let piece = self.piece(address, bytes.len(), true).ok_or(DmaError)?;
            piece.copy_from(bytes);
            bytes = &bytes[piece.len()..];
            address = address.wrapping_add(piece.len() as u64);
        }
        Ok(())
    }

    fn interrupt(&mut self, vector: u16) {
        self.pending |= 1_u128.checked_shl(vector.into()).unwrap_or(0);
    }

    fn intercepts_msix_table(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::host::process::memory_file;

    const PAGE: u64 = 4096;

    /// Pages 1 and 2 are writable and mapped apart, page 3 is a hole, and page 4 is read-only.
    fn bus() -> GuestBus {
        let mut bus = GuestBus::default();
        for (page, writable) in [(4, false), (1, true), (2, true)] {
            let file = FileOffset::new(memory_file(&[page as u8; PAGE as usize]).unwrap(), 0);
            bus.map(page * PAGE, PAGE, file, writable).unwrap();
        }
        bus
    }

    #[test]
    fn an_access_may_span_mappings_but_not_outlive_them() {
        let (mut bus, mut word) = (bus(), [0; 4]);
        assert!(bus.write(BusAddress(2 * PAGE - 1), &[7, 8]).is_ok());
        assert!(bus.read(BusAddress(2 * PAGE - 2), &mut word).is_ok());
        assert_eq!(word, [1, 7, 8, 2]);
        bus.unmap(2 * PAGE, PAGE);
        assert!(bus.read(BusAddress(2 * PAGE), &mut word).is_err());
        assert!(bus.read(BusAddress(4 * PAGE), &mut word).is_ok());
        assert!(bus.read(BusAddress(u64::MAX - 1), &mut word).is_err());
    }

    #[test]
    fn a_window_for_every_page_takes_one_mapping() {
        let (mut bus, file) = (GuestBus::default(), memory_file(&[9; PAGE as usize]).unwrap());
        let at = |offset| FileOffset::new(file.try_clone().unwrap(), offset);
        (0..70_000).for_each(|page| bus.map(2 * page * PAGE, PAGE, at(0), true).unwrap());
        assert_eq!((bus.windows.len(), bus.files.len()), (70_000, 1));
        for (start, bytes, offset) in [(0, PAGE, 1), (0, 0, 0), (u64::MAX, 2, 0), (0, 2, u64::MAX)]
        {
            assert!(bus.map(start, bytes, at(offset), true).is_err());
        }
        bus.unmap(0, u64::MAX);
        assert!(bus.windows.is_empty());
    }

    #[test]
    fn a_vector_is_signalled_once_at_the_end_of_a_turn() {
        let (mut bus, signals) = (bus(), memory_file(&[]).unwrap());
        for vector in [0, 127] {
            bus.set_vector(vector, Some(signals.try_clone().unwrap()));
        }
        let count = || signals.metadata().unwrap().len() / 8;
        [127, 0, 5, 127].into_iter().for_each(|vector| bus.interrupt(vector));
        assert_eq!(count(), 0);
        for _ in 0..2 {
            bus.raise_interrupts();
            assert_eq!(count(), 2);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_address_shows_what_was_last_mapped_there(
            changes in prop::collection::vec((0..32_u8, 1..16_u8, prop::option::of(0..16_u8)), 1..12),
        ) {
            let file = memory_file(&Vec::from_iter(0..32)).unwrap();
            let (mut bus, mut expected) = (GuestBus::default(), [None; 48]);
            for (start, bytes, offset) in changes {
                match offset.map(|at| FileOffset::new(file.try_clone().unwrap(), at.into())) {
                    Some(file) => bus.map(start.into(), bytes.into(), file, true).unwrap(),
                    None => bus.unmap(start.into(), bytes.into()),
                }
                (0..bytes).for_each(|at| expected[usize::from(start + at)] = offset.map(|it| it + at));
                // It ends in the changed range, whose window the next change may have to forget.
                for address in (0..48).chain([start]) {
                    let mut byte = [0];
                    let read = bus.read(BusAddress(address.into()), &mut byte).ok().map(|()| byte[0]);
                    prop_assert_eq!(read, expected[usize::from(address)]);
                }
            }
        }

        #[test]
        fn only_mapped_memory_is_reached(start in 0..6 * PAGE, bytes in 1..2 * PAGE) {
            let (mut bus, mut buffer) = (bus(), vec![0; bytes as usize]);
            let within = |first: u64, last: u64| start >= first * PAGE && start + bytes <= (last + 1) * PAGE;
            let read = bus.read(BusAddress(start), &mut buffer);
            prop_assert_eq!(read.is_ok(), within(1, 2) || within(4, 4));
            prop_assert_eq!(bus.write(BusAddress(start), &buffer).is_ok(), within(1, 2));
        }
    }
}

//! A guest's memory and interrupts, as its card reaches them.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{Ordering, fence};

use bareib_connectx::{Bus, DmaError, MSIX_VECTORS};
use bareib_platform::BusAddress;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

const _: () = assert!(MSIX_VECTORS as u32 <= u128::BITS);

struct Mapping {
    start: u64,
    memory: MmapRegion,
    writable: bool,
}

impl Mapping {
    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.memory.size() as u64
    }
}

#[derive(Default)]
pub(crate) struct GuestBus {
    /// In the order of their addresses, and without overlaps.
    mappings: Vec<Mapping>,
    /// The mapping that was used last. Nearly all accesses go to one: the guest's main memory.
    recent: usize,
    /// The eventfd of each MSI-X vector.
    vectors: Vec<Option<File>>,
    /// A bit for each vector that waits for [`Self::raise_interrupts`].
    pending: u128,
}

impl GuestBus {
    /// Makes `bytes` of `file`, from `offset`, appear at the bus address `start`.
    pub(super) fn map(
        &mut self,
        start: u64,
        bytes: u64,
        file: FileOffset,
        writable: bool,
    ) -> io::Result<()> {
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let sharing = MapFlags::SHARED | MapFlags::NORESERVE;
        let memory = MmapRegion::build(
            Some(file),
            bytes as usize,
            access.bits() as i32,
            sharing.bits() as i32,
        )
        .map_err(io::Error::other)?;
        self.unmap(start, bytes);
        let position = self.mappings.partition_point(|mapping| mapping.start < start);
        self.mappings.insert(position, Mapping { start, memory, writable });
        Ok(())
    }

    /// Removes every mapping that the range touches.
    pub(super) fn unmap(&mut self, start: u64, bytes: u64) {
        let range = start..start.saturating_add(bytes);
        self.mappings.retain(|mapping| !mapping.contains(start) && !range.contains(&mapping.start));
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

    /// As much of the `bytes` at `address` as one mapping holds.
    #[inline]
    fn piece(&mut self, address: u64, bytes: usize, writing: bool) -> Option<VolatileSlice<'_>> {
        if !self.mappings.get(self.recent).is_some_and(|mapping| mapping.contains(address)) {
            let above = self.mappings.partition_point(|mapping| mapping.start <= address);
            self.recent = above.checked_sub(1)?;
        }
        let mapping = &self.mappings[self.recent];
        if !mapping.contains(address) || (writing && !mapping.writable) {
            return None;
        }
        let offset = (address - mapping.start) as usize;
        mapping.memory.get_slice(offset, bytes.min(mapping.memory.size() - offset)).ok()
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
        fn only_mapped_memory_is_reached(start in 0..6 * PAGE, bytes in 1..2 * PAGE) {
            let (mut bus, mut buffer) = (bus(), vec![0; bytes as usize]);
            let within = |first: u64, last: u64| start >= first * PAGE && start + bytes <= (last + 1) * PAGE;
            let read = bus.read(BusAddress(start), &mut buffer);
            prop_assert_eq!(read.is_ok(), within(1, 2) || within(4, 4));
            prop_assert_eq!(bus.write(BusAddress(start), &buffer).is_ok(), within(1, 2));
        }
    }
}

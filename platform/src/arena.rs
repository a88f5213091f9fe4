//! The start-up allocator: memory is handed out once and never taken back.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::slice;

use crate::{BusAddress, DmaBuffer};

/// The arena cannot satisfy a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("out of memory: {wanted_bytes} bytes are needed and {free_bytes} are left")]
pub struct OutOfMemory {
    wanted_bytes: usize,
    free_bytes: usize,
}

/// A contiguous range of memory, from which tables and buffers are cut at start-up.
#[derive(Debug)]
pub struct Arena {
    next: NonNull<u8>,
    next_address: BusAddress,
    free_bytes: usize,
}

// SAFETY: the arena is the only handle to the memory that it has not handed out.
unsafe impl Send for Arena {}

impl Arena {
    /// Takes over `memory`, which devices reach at `address`.
    ///
    /// # Safety
    ///
    /// The memory must be initialised, used by nothing else, and stay valid for as long as the
    /// arena or anything cut from it is in use. A device that is given any of it must see it as one
    /// contiguous range at `address`, or find nothing there. `address` must have the same offset in
    /// a 4 KiB page as `memory`.
    pub unsafe fn new(memory: NonNull<[u8]>, address: BusAddress) -> Self {
        Self { next: memory.cast(), next_address: address, free_bytes: memory.len() }
    }

    /// Takes over `memory`, for devices that see the CPU's own addresses.
    ///
    /// # Safety
    ///
    /// Every device that is given any of it must reach it at the CPU's address. In a process, or
    /// behind an IOMMU, a device would write somewhere else. So safe code cannot make this claim:
    ///
    /// ```compile_fail,E0133
    /// bareib_platform::Arena::identity_mapped(vec![0; 4096].leak());
    /// ```
    pub unsafe fn identity_mapped(memory: &'static mut [u8]) -> Self {
        let memory = NonNull::from(memory);
        // SAFETY: the exclusive `'static` borrow is consumed, and the caller vouches for the address.
        unsafe { Self::new(memory, BusAddress(memory.addr().get() as u64)) }
    }

    /// Takes over `memory`, for code that drives no device. Its buffers have bus addresses at which
    /// no machine has memory, so a device that is given one by mistake overwrites nothing.
    pub fn without_devices(memory: &'static mut [u8]) -> Self {
        /// Physical addresses have at most 56 bits on every architecture.
        const NOWHERE: u64 = 1 << 62;
        let page_offset = memory.as_ptr().addr() as u64 % 4096;
        // SAFETY: the exclusive `'static` borrow is consumed, and no device can reach the memory.
        unsafe { Self::new(NonNull::from(memory), BusAddress(NOWHERE + page_offset)) }
    }

    /// How much has not been handed out.
    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// Checks that `bytes` are still free, for a caller that will need them later.
    pub fn require(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.free_bytes { Ok(()) } else { Err(self.shortage(bytes)) }
    }

    /// A buffer whose bus address is a multiple of `align`. Its contents are arbitrary.
    pub fn dma(&mut self, bytes: usize, align: usize) -> Result<DmaBuffer, OutOfMemory> {
        let padding = self.next_address.0.next_multiple_of(align as u64) - self.next_address.0;
        let (start, address) = self.cut(padding as usize, bytes)?;
        // SAFETY: `cut` hands out each initialised byte once, and `new` vouches for its lifetime.
        let memory = unsafe { slice::from_raw_parts_mut(start.as_ptr(), bytes) };
        Ok(DmaBuffer::new(memory, address))
    }

    /// A byte buffer that starts on a cache line. Its contents are arbitrary.
    pub fn bytes(&mut self, bytes: usize) -> Result<&'static mut [u8], OutOfMemory> {
        const CACHE_LINE_BYTES: usize = 64;
        let (start, _) = self.cut(self.next.align_offset(CACHE_LINE_BYTES), bytes)?;
        // SAFETY: as in `dma`.
        Ok(unsafe { slice::from_raw_parts_mut(start.as_ptr(), bytes) })
    }

    /// A table of `count` values, each made by `make` from the arena and its index.
    ///
    /// The values are never dropped.
    pub fn table<T, E: From<OutOfMemory>>(
        &mut self,
        count: usize,
        mut make: impl FnMut(&mut Self, usize) -> Result<T, E>,
    ) -> Result<&'static mut [T], E> {
        let layout = Layout::array::<T>(count).map_err(|_| self.shortage(usize::MAX))?;
        let (start, _) = self.cut(self.next.align_offset(layout.align()), layout.size())?;
        let start = start.cast::<T>();
        for index in 0..count {
            let value = make(self, index)?;
            // SAFETY: the range was cut with the size and alignment of `count` values.
            unsafe { start.add(index).write(value) };
        }
        // SAFETY: every value was written above, and nothing else refers to the range.
        Ok(unsafe { slice::from_raw_parts_mut(start.as_ptr(), count) })
    }

    /// A table of `count` default values.
    pub fn defaults<T: Default>(&mut self, count: usize) -> Result<&'static mut [T], OutOfMemory> {
        self.table(count, |_, _| Ok(T::default()))
    }

    fn cut(
        &mut self,
        padding: usize,
        bytes: usize,
    ) -> Result<(NonNull<u8>, BusAddress), OutOfMemory> {
        let total = padding.saturating_add(bytes);
        if total > self.free_bytes {
            return Err(self.shortage(bytes));
        }
        // SAFETY: both offsets are at most `free_bytes`, so they stay within the range.
        let (start, end) = unsafe { (self.next.add(padding), self.next.add(total)) };
        let address = self.next_address.offset(padding);
        self.next = end;
        self.next_address = self.next_address.offset(total);
        self.free_bytes -= total;
        Ok((start, address))
    }

    fn shortage(&self, wanted_bytes: usize) -> OutOfMemory {
        OutOfMemory { wanted_bytes, free_bytes: self.free_bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arena(bytes: usize) -> Arena {
        Arena::without_devices(vec![0; bytes].leak())
    }

    #[test]
    fn pieces_are_aligned_and_apart() {
        let mut arena = arena(1 << 16);
        let first = arena.dma(3, 1).unwrap();
        let second = arena.dma(100, 4096).unwrap();
        let table = arena.table(4, |_, index| Ok::<_, OutOfMemory>(index as u64)).unwrap();
        assert_eq!(second.address().0 % 4096, 0);
        assert!(second.address() >= first.address().offset(3));
        assert!(table.as_ptr().addr() >= second.as_ptr_range().end.addr());
        assert_eq!(table, [0, 1, 2, 3]);
    }

    #[test]
    fn safe_code_gets_no_bus_address_that_could_be_memory() {
        let buffer = arena(1 << 16).dma(8, 4096).unwrap();
        assert!(buffer.address().0 >= 1 << 56);
        assert_eq!(buffer.as_ptr().addr().get() % 4096, 0);
    }

    #[test]
    fn a_refusal_names_both_sizes_and_takes_nothing() {
        let mut arena = arena(1000);
        let error = arena.dma(1001, 1).unwrap_err();
        assert_eq!(error.to_string(), "out of memory: 1001 bytes are needed and 1000 are left");
        assert!(arena.defaults::<u64>(usize::MAX).is_err());
        assert_eq!(arena.free_bytes(), 1000);
    }
}

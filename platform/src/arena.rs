//! The start-up allocator: memory is handed out once and never taken back.

use core::alloc::Layout;
use core::ops::Range;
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
    /// What is free below the origin, which is handed out downwards once the rest does not do.
    low: NonNull<u8>,
    low_bytes: usize,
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
        Self {
            next: memory.cast(),
            next_address: address,
            free_bytes: memory.len(),
            low: memory.cast(),
            low_bytes: 0,
        }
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

    /// Hands out the memory that is nearest to `origin` first: upwards, and then downwards. Only the
    /// first call has an effect. An origin at either end leaves the memory in one piece.
    pub fn start_at(&mut self, origin: BusAddress) {
        if self.low_bytes == 0 {
            let bytes = origin.0.saturating_sub(self.next_address.0).min(self.free_bytes as u64);
            let (low, _) = self.cut_upwards(0, bytes as usize).expect("it is free");
            (self.low, self.low_bytes) = (low, bytes as usize);
        }
    }

    /// The addresses of the free memory from the origin upwards.
    pub fn addresses(&self) -> Range<u64> {
        self.next_address.0..self.next_address.offset(self.free_bytes).0
    }

    /// How much can be handed out in one piece.
    pub fn free_bytes(&self) -> usize {
        self.free_bytes.max(self.low_bytes)
    }

    /// Checks that `bytes` are still free, for a caller that will need them later.
    pub fn require(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.free_bytes() { Ok(()) } else { Err(self.shortage(bytes)) }
    }

    /// A buffer whose bus address is a multiple of `align`. Its contents are arbitrary.
    pub fn dma(&mut self, bytes: usize, align: usize) -> Result<DmaBuffer, OutOfMemory> {
        let (start, address) = self.cut(self.next_address.0, align, bytes)?;
        // SAFETY: `cut` hands out each initialised byte once, and `new` vouches for its lifetime.
        let memory = unsafe { slice::from_raw_parts_mut(start.as_ptr(), bytes) };
        Ok(DmaBuffer::new(memory, address))
    }

    /// A byte buffer that starts on a cache line. Its contents are arbitrary.
    pub fn bytes(&mut self, bytes: usize) -> Result<&'static mut [u8], OutOfMemory> {
        const CACHE_LINE_BYTES: usize = 64;
        let (start, _) = self.cut(self.next.addr().get() as u64, CACHE_LINE_BYTES, bytes)?;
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
        let (start, _) = self.cut(self.next.addr().get() as u64, layout.align(), layout.size())?;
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

    /// `next` is the address that is to be aligned, as the CPU or as a device has it, of `self.next`.
    fn cut(
        &mut self,
        next: u64,
        align: usize,
        bytes: usize,
    ) -> Result<(NonNull<u8>, BusAddress), OutOfMemory> {
        let padding = next.next_multiple_of(align as u64) - next;
        let upper = self.cut_upwards(padding as usize, bytes);
        upper.or_else(|| self.cut_downwards(next, align, bytes)).ok_or_else(|| self.shortage(bytes))
    }

    fn cut_downwards(
        &mut self,
        next: u64,
        align: usize,
        bytes: usize,
    ) -> Option<(NonNull<u8>, BusAddress)> {
        let gap = (self.next.addr().get() - self.low.addr().get()) as u64;
        let highest = self.low_bytes.checked_sub(bytes)?;
        let misalignment = (next - gap + highest as u64) % align as u64;
        self.low_bytes = highest.checked_sub(misalignment as usize)?;
        // SAFETY: the offset is at most what was free, so it stays within the range.
        let start = unsafe { self.low.add(self.low_bytes) };
        Some((start, BusAddress(self.next_address.0 - gap).offset(self.low_bytes)))
    }

    fn cut_upwards(&mut self, padding: usize, bytes: usize) -> Option<(NonNull<u8>, BusAddress)> {
        let total = Some(padding.saturating_add(bytes)).filter(|&it| it <= self.free_bytes)?;
        // SAFETY: both offsets are at most `free_bytes`, so they stay within the range.
        let (start, end) = unsafe { (self.next.add(padding), self.next.add(total)) };
        let address = self.next_address.offset(padding);
        self.next = end;
        self.next_address = self.next_address.offset(total);
        self.free_bytes -= total;
        Some((start, address))
    }

    fn shortage(&self, wanted_bytes: usize) -> OutOfMemory {
        OutOfMemory { wanted_bytes, free_bytes: self.free_bytes() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_comes_from_the_origin_upwards_and_then_downwards() {
        let mut arena = Arena::without_devices(vec![0; 1 << 16].leak());
        let Range { start, end } = arena.addresses();
        let origin = start.next_multiple_of(4096) + (32 << 10);
        arena.start_at(BusAddress(origin));
        let buffers: Vec<_> = core::iter::from_fn(|| arena.dma(5000, 4096).ok()).collect();

        let addresses: Vec<_> = buffers.iter().map(|it| it.address().0).collect();
        let upper = (0..).map(|it| origin + it * 8192).take_while(|it| it + 5000 <= end);
        assert!(addresses.iter().copied().eq(upper.chain((1..=4).map(|it| origin - it * 8192))));
        let distance =
            |it: &DmaBuffer| it.address().0.wrapping_sub(it.as_ptr().addr().get() as u64);
        assert!(buffers.iter().all(|it| distance(it) == distance(&buffers[0])));
    }

    #[test]
    fn an_origin_at_the_top_loses_nothing() {
        let mut arena = Arena::without_devices(vec![0; 1 << 16].leak());
        arena.start_at(BusAddress(u64::MAX));
        assert_eq!(arena.dma(1 << 16, 1).map(|it| it.capacity()), Ok(1 << 16));
    }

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

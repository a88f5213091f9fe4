//! Memory-mapped registers.

use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{Ordering, compiler_fence};

use bareib_platform::Registers;
use volatile::VolatilePtr;

use crate::paging::{self, Access, MapError};

/// A block of registers, mapped uncached.
///
/// x86 keeps uncached accesses in order with all others, so only the compiler needs a fence.
#[derive(Clone, Copy, Debug)]
pub struct Mmio {
    start: usize,
    size_bytes: usize,
}

impl Mmio {
    /// Maps the registers at `address`.
    ///
    /// # Safety
    ///
    /// The range must belong to a device, and not be RAM that the image may use.
    pub(crate) unsafe fn map(address: u64, size_bytes: usize) -> Result<Self, MapError> {
        paging::map(address..address.saturating_add(size_bytes as u64), Access::Device)?;
        Ok(Self { start: address as usize, size_bytes })
    }

    pub(crate) fn address(&self) -> u64 {
        self.start as u64
    }

    #[inline]
    fn register<T>(&self, offset: usize) -> VolatilePtr<'_, T> {
        let fits = self.size_bytes.saturating_sub(offset) >= size_of::<T>();
        assert!(fits && offset.is_multiple_of(size_of::<T>()), "no register at {offset:#x}");
        let register = ptr::with_exposed_provenance_mut(self.start + offset);
        // SAFETY: the register is within a mapping that lasts for ever and leaves out address zero.
        unsafe { VolatilePtr::new(NonNull::new_unchecked(register)) }
    }

    #[inline]
    pub(crate) fn write<T: Copy>(&self, offset: usize, value: T) {
        compiler_fence(Ordering::SeqCst);
        self.register(offset).write(value);
    }
}

impl Registers for Mmio {
    #[inline]
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    #[inline]
    fn read32(&self, offset: usize) -> u32 {
        compiler_fence(Ordering::SeqCst);
        let value = self.register(offset).read();
        // The value may say that the device has finished writing to memory.
        compiler_fence(Ordering::SeqCst);
        value
    }

    #[inline]
    fn write32(&self, offset: usize, value: u32) {
        self.write(offset, value);
    }

    #[inline]
    fn write64(&self, offset: usize, value: u64) {
        self.write(offset, value);
    }

    fn combine_writes(&self, range: Range<usize>) -> bool {
        let addresses = self.address() + range.start as u64..self.address() + range.end as u64;
        range.end <= self.size_bytes && paging::combine_writes(addresses)
    }

    #[inline]
    fn write_combined(&self, offset: usize, words: &[u64]) {
        // Combined writes keep no order with others, and may linger in the CPU.
        store_fence();
        for (offset, &word) in (offset..).step_by(8).zip(words) {
            self.register(offset).write(word);
        }
        store_fence();
    }
}

#[inline]
fn store_fence() {
    // SAFETY: every x86_64 CPU has SSE, and the instruction only orders stores.
    unsafe { core::arch::x86_64::_mm_sfence() }
}

//! Memory that the card and the driver use at the same time.

use bareib_platform::{Arena, BusAddress, DmaBuffer, OutOfMemory};
use volatile::VolatilePtr;

use crate::PAGE_BYTES;

/// A buffer that is reached through volatile accesses. It never lends the [`DmaBuffer`],
/// which would give a slice of bytes that the card may be writing.
pub(crate) struct Shared(DmaBuffer);

impl Shared {
    /// Whole pages that hold at least `bytes`. Their contents are arbitrary.
    pub(crate) fn pages(arena: &mut Arena, bytes: usize) -> Result<Self, OutOfMemory> {
        let bytes = bytes.checked_next_multiple_of(PAGE_BYTES).unwrap_or(usize::MAX);
        arena.dma(bytes, PAGE_BYTES).map(Self)
    }

    /// A doorbell record, in a cache line of its own.
    pub(crate) fn record(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        arena.dma(crate::CACHE_LINE_BYTES, crate::CACHE_LINE_BYTES).map(Self)
    }

    pub(crate) fn address(&self) -> BusAddress {
        self.0.address()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.capacity()
    }

    /// Its bytes, at a time when the card has no way to reach them.
    pub(crate) fn unshared(&mut self) -> &mut [u8] {
        &mut self.0
    }

    #[inline]
    pub(crate) fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        for (chunk, word) in bytes.as_chunks_mut().0.iter_mut().zip(self.words(offset, N)) {
            *chunk = word.read().to_ne_bytes();
        }
        bytes
    }

    #[inline]
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        for (chunk, word) in bytes.as_chunks().0.iter().zip(self.words(offset, bytes.len())) {
            word.write(u32::from_ne_bytes(*chunk));
        }
    }

    /// Like [`read`](Self::read), at a multiple of eight bytes, in half as many accesses.
    #[inline]
    pub(crate) fn read_wide(&self, offset: usize, into: &mut [u64]) {
        let words = self.units::<u64>(offset, size_of_val(into));
        into.iter_mut().zip(words).for_each(|(into, word)| *into = word.read());
    }

    /// Writes a segment of a request.
    #[inline]
    pub(crate) fn write_wide(&mut self, offset: usize, bytes: [u8; 16]) {
        for (chunk, word) in bytes.as_chunks().0.iter().zip(self.units(offset, bytes.len())) {
            word.write(u64::from_ne_bytes(*chunk));
        }
    }

    /// Reads bytes at any offset.
    #[inline]
    pub(crate) fn read_bytes(&self, offset: usize, into: &mut [u8]) {
        let bytes = self.units::<u8>(offset, into.len());
        into.iter_mut().zip(bytes).for_each(|(into, byte)| *into = byte.read());
    }

    pub(crate) fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.units(offset, bytes.len()).zip(bytes).for_each(|(into, &byte)| into.write(byte));
    }

    /// Whether it has so many bytes at `offset`.
    #[inline]
    pub(crate) fn holds(&self, offset: usize, bytes: usize) -> bool {
        bytes <= self.size_bytes() && offset <= self.size_bytes() - bytes
    }

    /// Writes one big-endian word.
    #[inline]
    pub(crate) fn store(&mut self, offset: usize, value: u32) {
        self.write(offset, &value.to_be_bytes());
    }

    pub(crate) fn clear(&mut self) {
        self.words(0, self.size_bytes()).for_each(|word| word.write(0));
    }

    #[inline(always)]
    fn words(&self, offset: usize, bytes: usize) -> impl Iterator<Item = VolatilePtr<'_, u32>> {
        self.units(offset, bytes)
    }

    #[inline(always)]
    #[expect(unsafe_code, reason = "the one place where shared memory is touched")]
    fn units<'a, T: Into<u64> + 'a>(
        &'a self,
        offset: usize,
        bytes: usize,
    ) -> impl Iterator<Item = VolatilePtr<'a, T>> {
        assert!((offset | bytes).is_multiple_of(size_of::<T>()) && self.holds(offset, bytes));
        (0..bytes / size_of::<T>()).map(move |index| {
            // SAFETY: the integer lies within the buffer, as asserted, and is aligned because both
            // constructors align the buffer. A reference to its contents borrows `self` exclusively.
            unsafe { VolatilePtr::new(self.0.as_ptr().add(offset).cast::<T>().add(index)) }
        })
    }
}

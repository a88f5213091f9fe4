//! Memory that the driver and the drive use at the same time.

use bareib_platform::{Arena, BusAddress, DmaBuffer, OutOfMemory};

use crate::PAGE_BYTES;

/// Little-endian 64-bit words that start on a page.
pub(crate) struct Shared(DmaBuffer);

impl Shared {
    pub(crate) fn new(arena: &mut Arena, bytes: usize) -> Result<Self, OutOfMemory> {
        arena.dma(bytes, PAGE_BYTES).map(Self)
    }

    #[inline]
    pub(crate) fn address_of(&self, index: usize) -> BusAddress {
        self.0.address().offset(index * size_of::<u64>())
    }

    #[inline]
    pub(crate) fn read(&self, index: usize) -> u64 {
        // SAFETY: `word` vouches for the pointer, and any bits are a `u64`.
        u64::from_le(unsafe { self.word(index).read_volatile() })
    }

    #[inline]
    pub(crate) fn write(&mut self, index: usize, value: u64) {
        // SAFETY: `word` vouches for the pointer, and no reference to the buffer exists.
        unsafe { self.word(index).write_volatile(value.to_le()) }
    }

    pub(crate) fn clear(&mut self) {
        (0..self.words()).for_each(|index| self.write(index, 0));
    }

    /// A private copy of the first page.
    pub(crate) fn copy_page(&self) -> [u8; PAGE_BYTES] {
        let mut page = [0; PAGE_BYTES];
        for (index, word) in page.as_chunks_mut().0.iter_mut().enumerate() {
            *word = self.read(index).to_le_bytes();
        }
        page
    }

    #[inline]
    fn words(&self) -> usize {
        self.0.capacity() / size_of::<u64>()
    }

    /// A word within the buffer. It is aligned, since an arena keeps offsets within a page.
    #[inline]
    fn word(&self, index: usize) -> *mut u64 {
        assert!(index < self.words());
        self.0.as_ptr().cast::<u64>().as_ptr().wrapping_add(index)
    }
}

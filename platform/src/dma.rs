//! Memory that a device can reach.

use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// An address as a device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusAddress(pub u64);

impl BusAddress {
    /// The address `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// Sole ownership of a contiguous piece of memory that a device can reach.
///
/// A packet buffer is moved into the driver when it is posted, and moved out again with its
/// completion, so nobody can touch it while the card may. A driver that shares a ring with its
/// device goes through [`as_ptr`](Self::as_ptr) and never through the slice.
pub struct DmaBuffer {
    memory: NonNull<[u8]>,
    address: BusAddress,
}

// SAFETY: the buffer is the only handle to its memory, like a `Box<[u8]>`.
unsafe impl Send for DmaBuffer {}

impl DmaBuffer {
    pub(crate) fn new(memory: &'static mut [u8], address: BusAddress) -> Self {
        Self { memory: NonNull::from(memory), address }
    }

    /// Where a device finds the first byte.
    #[inline]
    pub fn address(&self) -> BusAddress {
        self.address
    }

    /// The size in bytes. Unlike `len`, this makes no reference to memory that a device may own.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.memory.len()
    }

    /// The first byte, for volatile access to memory that a device uses at the same time.
    #[inline]
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.memory.cast()
    }
}

impl Deref for DmaBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the pointer came from a `&'static mut [u8]` that this value consumed.
        unsafe { self.memory.as_ref() }
    }
}

impl DerefMut for DmaBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { self.memory.as_mut() }
    }
}

impl fmt::Debug for DmaBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmaBuffer({:#x}, {} bytes)", self.address.0, self.capacity())
    }
}

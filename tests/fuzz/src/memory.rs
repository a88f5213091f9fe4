//! Memory for arenas that lasts from one input to the next, since fresh pages cost more than a run.

use std::cell::RefCell;
use std::ptr::NonNull;

use bareib_connectx::DmaError;
use bareib_platform::{Arena, BusAddress};

const BYTES: usize = 128 << 20;
const PAGE_BYTES: usize = 4096;
const ADDRESS: BusAddress = BusAddress(1 << 20);

thread_local! {
    static SPARE: RefCell<Vec<NonNull<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The memory of one machine. Like real memory, it starts out with whatever was there before.
pub(crate) struct Memory(NonNull<u8>);

impl Memory {
    /// # Safety
    ///
    /// The arena, and all that is cut from it, must not be used once the `Memory` is dropped. No
    /// reference may be held to bytes while a device reads or writes them.
    pub(crate) unsafe fn new() -> (Self, Arena) {
        let start = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
            let bytes = vec![0_u8; BYTES + PAGE_BYTES].leak();
            let padding = bytes.as_ptr().align_offset(PAGE_BYTES);
            NonNull::from(&mut bytes[padding..]).cast()
        });
        // SAFETY: the memory is initialised, starts on a page and is never freed. Its last user has
        // promised to leave it alone.
        let arena = unsafe { Arena::new(NonNull::slice_from_raw_parts(start, BYTES), ADDRESS) };
        (Self(start), arena)
    }

    /// A device's read.
    pub(crate) fn read(&self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError> {
        let source = self.locate(address, into.len()).ok_or(DmaError)?;
        // SAFETY: `locate` vouches for the range, and the caller of `new` for its other users.
        unsafe { source.copy_to(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// A device's write. Returns the bytes where they now are, so that they can be corrupted.
    pub(crate) fn write(
        &mut self,
        address: BusAddress,
        bytes: &[u8],
    ) -> Result<&mut [u8], DmaError> {
        let target = self.locate(address, bytes.len()).ok_or(DmaError)?;
        // SAFETY: as in `read`.
        let target = unsafe { std::slice::from_raw_parts_mut(target, bytes.len()) };
        target.copy_from_slice(bytes);
        Ok(target)
    }

    /// Where a device finds `bytes` at `address`, if all of them are here.
    fn locate(&self, address: BusAddress, bytes: usize) -> Option<*mut u8> {
        let offset = usize::try_from(address.0.checked_sub(ADDRESS.0)?).ok()?;
        (offset.checked_add(bytes)? <= BYTES).then(|| self.0.as_ptr().wrapping_add(offset))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(self.0));
    }
}

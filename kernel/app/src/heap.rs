//! A heap, for crates that need `alloc`.
//!
//! The image starts with 64 KiB of it, for settings. In a process the allocator is the system's.

use bareib_platform::{Arena, OutOfMemory};

/// Moves `bytes` from the arena to the heap. An allocation that finds no room is a panic.
pub fn grow(arena: &mut Arena, bytes: usize) -> Result<(), OutOfMemory> {
    // A simulated node gives it up too, so that it needs as large a machine as a real one.
    let _memory = arena.bytes(bytes)?;
    #[cfg(feature = "bare-metal")]
    allocator::add(_memory);
    Ok(())
}

#[cfg(feature = "bare-metal")]
#[allow(unsafe_code)]
mod allocator {
    use core::alloc::{GlobalAlloc, Layout};
    use core::cell::{Cell, RefCell, RefMut, UnsafeCell};
    use core::ptr::{self, NonNull};

    use crate::local::OneCpu;

    const FIRST_BYTES: usize = 64 << 10;

    /// Two-level segregated fit: each call takes constant time, so none holds up the loop.
    type Tlsf = rlsf::Tlsf<'static, u32, u32, 32, 32>;

    struct Heap {
        blocks: RefCell<Tlsf>,
        first: UnsafeCell<[u8; FIRST_BYTES]>,
        has_first: Cell<bool>,
    }

    #[global_allocator]
    static HEAP: OneCpu<Heap> = OneCpu(Heap {
        blocks: RefCell::new(Tlsf::new()),
        first: UnsafeCell::new([0; FIRST_BYTES]),
        has_first: Cell::new(false),
    });

    fn blocks() -> RefMut<'static, Tlsf> {
        if !HEAP.0.has_first.replace(true) {
            // SAFETY: the flag lets this borrow be made once, and there is no other.
            add(unsafe { &mut *HEAP.0.first.get() });
        }
        HEAP.0.blocks.borrow_mut()
    }

    pub(super) fn add(memory: &'static mut [u8]) {
        // SAFETY: the exclusive `'static` borrow is consumed.
        unsafe { blocks().insert_free_block_ptr(NonNull::from(memory)) };
    }

    /// `alloc` ships with code for unwinding, which names this. A panic here never unwinds.
    #[unsafe(no_mangle)]
    extern "C" fn _Unwind_Resume() -> ! {
        unreachable!("nothing unwinds")
    }

    // SAFETY: `Tlsf` hands out blocks that fit their layouts and do not overlap. Nothing unwinds in
    // the image.
    unsafe impl GlobalAlloc for OneCpu<Heap> {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            blocks().allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller had the block from `alloc`, with this layout.
            unsafe { blocks().deallocate(NonNull::new_unchecked(block), layout.align()) };
        }
    }
}

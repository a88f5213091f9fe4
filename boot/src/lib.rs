//! From a boot loader to Rust: the entry stub, the linker script, and one description of the
//! machine that does not depend on the boot protocol.
//!
//! A binary enables the `entry` feature, links with the script that its build script finds in
//! `DEP_BAREIB_BOOT_LINKER_SCRIPT`, and names its first function with [`entry!`].
//!
//! ```
//! use bareib_boot::{Layout, Machine};
//!
//! /// The memory that a kernel may hand out: none of it holds the image or the loader's data.
//! fn heap(machine: &Machine, image: &Layout) -> Option<core::ops::Range<u64>> {
//!     machine.largest_free_range(image.whole())
//! }
//! ```
//!
//! `kernel/image/probe` is a whole binary that starts this way.

#![cfg_attr(not(test), no_std)]

#[cfg(feature = "entry")]
mod entry;
mod layout;
mod machine;
#[cfg(any(feature = "entry", feature = "fuzzing", test))]
mod multiboot2;
#[cfg(any(feature = "entry", feature = "fuzzing", test))]
mod pvh;
mod screen;

pub use layout::Layout;
pub use machine::{BootError, Loader, Machine};
pub use screen::Screen;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use {multiboot2::describe as describe_multiboot2, pvh::describe as describe_pvh};

/// Names the `fn(Result<Machine, BootError>) -> !` that the entry stub calls.
///
/// It runs in long mode on the image's stack, with SSE on, interrupts off, and the first 4 GiB
/// mapped at their own addresses.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        fn bareib_boot_main(machine: Result<$crate::Machine, $crate::BootError>) -> ! {
            $main(machine)
        }
    };
}

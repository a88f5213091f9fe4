//! The first Rust code to run.

use core::arch::global_asm;
use core::ops::Range;
use core::{ptr, slice};

use crate::{BootError, Machine, multiboot2, pvh};

global_asm!(
    include_str!("entry.s"),
    pvh_main = sym pvh_main,
    multiboot2_main = sym multiboot2_main,
    low_memory_bytes = const LOW_MEMORY_BYTES,
    options(att_syntax),
);

/// What the stub maps, less the null page, which the image does not keep mapped.
const REACHABLE: Range<u64> = 4096..1 << 32;
/// Under UEFI, GRUB may put a module at address 0. This holds the longest settings file.
const LOW_MEMORY_BYTES: usize = 128 << 10;

unsafe extern "C" {
    /// The start of memory as the loader left it. Only the stub writes it, before any Rust runs.
    safe static low_memory_copy: [u8; LOW_MEMORY_BYTES];
}

unsafe extern "Rust" {
    /// Defined by the `entry!` macro, which gives it this signature.
    safe fn bareib_boot_main(machine: Result<Machine, BootError>) -> !;
}

extern "C" fn pvh_main(start_info_address: u32) -> ! {
    bareib_boot_main(pvh::describe(start_info_address.into(), boot_memory))
}

extern "C" fn multiboot2_main(information_address: u32, magic: u32) -> ! {
    bareib_boot_main(multiboot2::describe(magic, information_address.into(), boot_memory))
}

fn boot_memory(address: u64, bytes: u64) -> Option<&'static [u8]> {
    if address < REACHABLE.start {
        return low_memory_copy[address as usize..].get(..bytes as usize);
    }
    let reachable = address.checked_add(bytes)? <= REACHABLE.end;
    let start = ptr::with_exposed_provenance(address as usize);
    // SAFETY: the range is mapped and not null. The loader put it apart from the image, and
    // `Machine::largest_free_range` keeps the pieces that outlive parsing from being reused.
    reachable.then(|| unsafe { slice::from_raw_parts(start, bytes as usize) })
}

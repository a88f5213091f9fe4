//! What the image does only under QEMU's software CPU (TCG).

use core::arch::x86_64::__cpuid;
use core::ops::Range;

const HYPERVISOR_LEAF: u32 = 0x4000_0000;
const PAGE_BYTES: usize = 4096;
/// As logarithms, the pages of the TLB at first, and of one that holds all of a stream's buffers.
const TLB_SIZES: Range<u32> = 8..14;

/// TCG doubles its TLB only when a full one is flushed. An operating system flushes all the time,
/// but the image never does, and would miss on every page of every buffer for good.
pub(crate) fn grow_tlb(memory: Range<u64>) {
    let is_guest = __cpuid(1).ecx >> 31 != 0;
    if !is_guest || __cpuid(HYPERVISOR_LEAF).ebx != u32::from_le_bytes(*b"TCGT") {
        return;
    }
    for pages in TLB_SIZES.map(|log| 1 << log) {
        for address in memory.clone().step_by(PAGE_BYTES).take(pages) {
            // SAFETY: the range is mapped RAM, and what is read is not used.
            unsafe { (address as *const core::mem::MaybeUninit<u8>).read_volatile() };
        }
        x86_64::instructions::tlb::flush_all();
    }
}

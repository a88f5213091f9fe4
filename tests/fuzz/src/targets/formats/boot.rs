//! The bytes are the memory that a boot loader leaves, with its information at address 0.

use std::ops::Range;

use bareib_boot::{BootError, Machine, Screen};

const IMAGE: Range<u64> = 0x10_0000..0x60_0000;

type Memory<'a> = &'a dyn Fn(u64, u64) -> Option<&'static [u8]>;

pub(super) fn pvh(bytes: &[u8]) -> bool {
    check(bytes, |memory| bareib_boot::describe_pvh(0, memory))
}

pub(super) fn multiboot2(bytes: &[u8]) -> bool {
    check(bytes, |memory| bareib_boot::describe_multiboot2(0x36d7_6289, 0, memory))
}

fn check(bytes: &[u8], describe: fn(Memory) -> Result<Machine, BootError>) -> bool {
    // SAFETY: only `machine` keeps any of the bytes, and it does not leave this function.
    let memory: &'static [u8] = unsafe { &*std::ptr::from_ref(bytes) };
    let read = |address, length| memory.get(address as usize..)?.get(..length as usize);
    let Ok(machine) = describe(&read) else { return false };
    if let Some(free) = machine.largest_free_range(IMAGE) {
        assert!(!free.is_empty() && free.start % 4096 == 0 && free.end % 4096 == 0);
        let mut taken = machine.boot_data().chain([IMAGE]);
        assert!(taken.all(|range| range.end <= free.start || free.end <= range.start));
    }
    if let Some(Screen::Framebuffer { pitch_bytes, width, pixel_bytes, .. }) = machine.screen() {
        assert!((1..=pitch_bytes).contains(&(u32::from(width) * u32::from(pixel_bytes))));
    }
    true
}

pub(super) fn pvh_seed() -> Vec<u8> {
    let start: &[u64] = &[0x1_336e_c578, 1 << 32, 104, 136, 0xf_5a00, 56, 2];
    let (map, module) = (&[0, 1 << 27, 1, 1 << 26, 4096, 2], &[136, 4, 0, 0]);
    let bytes = [start, map, module].concat().into_iter().flat_map(u64::to_le_bytes);
    bytes.chain(*b"port=2\0").collect()
}

/// One with each kind of memory map.
pub(super) fn multiboot2_seeds() -> Vec<Vec<u8>> {
    let line: &[u32] = &[1, 12, u32::from_le_bytes(*b"a=1\0"), 0];
    let module = &[3, 17, 16, 19, 0, 0];
    let screen = &[8, 32, 0x8000_0000, 0, 4096, 1024, 768, 0x120];
    let rsdp = &[14, 28, 0, 0, 0, 0, 0, 0];
    let map: &[u32] = &[6, 40, 24, 0, 0, 0, 1 << 27, 0, 1, 0];
    let efi_map = &[17, 56, 40, 1, 7, 0, 0, 0, 0, 0, 1 << 15, 0, 0xf, 0];
    let seed = |map| {
        let mut words = [&[0, 0], line, module, screen, rsdp, map, &[0, 8]].concat();
        words[0] = 4 * words.len() as u32;
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    };
    vec![seed(map), seed(efi_map)]
}

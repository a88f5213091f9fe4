//! The pages that Identify returns.

use crate::{Limits, Namespace, PAGE_BYTES, Profile};

pub(crate) struct Page(pub(crate) [u8; PAGE_BYTES]);

impl Page {
    pub(crate) const EMPTY: Self = Self([0; PAGE_BYTES]);

    fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }
}

pub(crate) fn controller(profile: &Profile) -> Page {
    let optional = u8::from(profile.has_deallocate) << 2 | u8::from(profile.has_write_zeroes) << 3;
    Page::EMPTY
        .with(0, &[0x36, 0x1b])
        .with(4, &[b' '; 68])
        .with(4, profile.serial.as_bytes())
        .with(24, b"Modelled drive")
        .with(64, b"1.0")
        .with(77, &[profile.transfer_shift])
        .with(512, &[0x66, 0x44])
        .with(516, &profile.last_namespace().to_le_bytes())
        .with(520, &[optional])
        .with(525, &[profile.has_volatile_cache.into()])
}

pub(crate) fn limits(limits: Limits) -> Page {
    Page::EMPTY.with(1, &[limits.zeroes_shift]).with(4, &limits.range_blocks.to_le_bytes())
}

pub(crate) fn active_after(profile: &Profile, id: u32) -> Page {
    let later = profile.namespaces.iter().filter(|namespace| namespace.id > id);
    let list: Vec<_> = later.take(1024).flat_map(|namespace| namespace.id.to_le_bytes()).collect();
    Page::EMPTY.with(0, &list)
}

/// The format in use is the third of four, so that a driver must find it.
pub(crate) fn namespace(profile: &Profile, namespace: &Namespace) -> Page {
    let [low, high] = namespace.metadata_bytes.to_le_bytes();
    let formats = [
        [8, 0, 9, 0],
        [0, 0, 11, 0],
        [low, high, namespace.block_bytes.ilog2() as u8, 0],
        [64, 0, 12, 0],
    ];
    let mut page = Page::EMPTY
        .with(0, [namespace.blocks.to_le_bytes(); 3].as_flattened())
        .with(25, &[3, 2])
        .with(99, &[namespace.is_write_protected.into()])
        .with(128, formats.as_flattened());
    if profile.version >= (1, 3) {
        page = page.with(33, &[0b1001]);
    }
    if profile.version >= (1, 4) {
        // It prefers writes of 16 KiB.
        let granule = ((16 << 10) / namespace.block_bytes).saturating_sub(1) as u16;
        page = page.with(24, &[1 << 4]).with(64, &granule.to_le_bytes());
    }
    page
}

//! Memory regions: what their keys open, and how work requests register and invalidate them.

use bareib_infiniband::wire_struct;

use crate::Bus;
use crate::icm::Table;
use crate::memory::{Domain, Memory, PageList, Segment};
use crate::violation::{Checked, require, violation};

/// The page list of a fast registration fits one page.
const MAX_LISTED_PAGES: usize = 512;
const PAGE_LIST_ALIGNMENT: u64 = 64;

wire_struct! {
    /// An entry of the memory protection table.
    pub(crate) struct Mpt[64] {
        status: u8 = (0, 0, 4),
        allows_windows: bool = (2, 0, 1),
        atomic: bool = (2, 1, 1),
        remote_write: bool = (2, 2, 1),
        remote_read: bool = (2, 3, 1),
        local_write: bool = (2, 4, 1),
        local_read: bool = (2, 5, 1),
        physical: bool = (2, 6, 1),
        is_region: bool = (2, 7, 1),
        /// Whether it is a window of type 2.
        is_for_one_qp: bool = (7, 0, 1),
        rotated_key: u32 = (0x08, 0, 32),
        /// Whether a fast registration may give it remote rights.
        may_become_remote: bool = (0x0c, 3, 1),
        allows_registration: bool = (0x0c, 4, 1),
        allows_invalidation: bool = (0x0c, 6, 1),
        allows_remote_invalidation: bool = (0x0c, 7, 1),
        pd: u32 = (0x0d, 0, 24),
        start: u64 = (0x10, 0, 64),
        length: u64 = (0x18, 0, 64),
        length_bit_64: bool = (0x29, 1, 1),
        mtt_offset: u64 = (0x2f, 0, 40),
        /// The room that a fast registration may fill.
        mtt_entries: u32 = (0x34, 0, 32),
        page_shift: u32 = (0x39, 3, 21),
    }

    /// What follows the control segment of a fast registration.
    pub(crate) struct Registration[48] {
        atomic: bool = (0, 0, 1),
        remote_write: bool = (0, 1, 1),
        remote_read: bool = (0, 2, 1),
        local_write: bool = (0, 3, 1),
        local_read: bool = (0, 4, 1),
        key: u32 = (4, 0, 32),
        page_list: u64 = (8, 0, 64),
        start: u64 = (16, 0, 64),
        length: u64 = (24, 0, 64),
        zero_based_offset: u32 = (32, 0, 32),
        page_shift: u32 = (36, 0, 32),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Mpt {
    const STATUS_VALID: u8 = 0x0;
    const STATUS_FREE: u8 = 0x3;
    pub(crate) const STATUS_SOFTWARE: u8 = 0xf;

    /// Whether it has no memory: not yet, or no longer.
    pub(crate) fn is_free(&self) -> bool {
        self.status == Self::STATUS_FREE
    }

    fn is_remote(&self) -> bool {
        self.remote_read || self.remote_write || self.atomic
    }

    #[inline]
    pub(crate) fn check_range(&self, pd: u32, key: u32, address: u64, bytes: u64) -> Checked {
        let Self { start, length, .. } = *self;
        require!(self.pd == pd, ProtectionDomain, "key {key:#x} is of PD {}, not {pd}", self.pd);
        let end = address.checked_sub(start).and_then(|offset| offset.checked_add(bytes));
        require!(
            end.is_some_and(|end| self.length_bit_64 || end <= length),
            MemoryBounds,
            "{bytes} bytes at {address:#x} leave the region of {length} bytes at {start:#x}"
        );
        Ok(())
    }

    /// Whether it allows an access, and the name of that access.
    #[inline]
    fn right(&self, access: Access) -> (bool, &'static str) {
        match access {
            Access::LocalRead => (self.local_read, "local reading"),
            Access::LocalWrite => (self.local_write, "local writing"),
            Access::RemoteRead => (self.remote_read, "remote reading"),
            Access::RemoteWrite => (self.remote_write, "remote writing"),
            Access::Atomic => (self.atomic, "atomics"),
        }
    }
}

impl<B: Bus> Memory<B> {
    /// The table index that a key names.
    pub(crate) fn region_index(&self, rotated_key: u32) -> u32 {
        rotated_key & (self.icm.table(Table::Mpt).entries as u32).wrapping_sub(1)
    }

    /// The region that has exactly this key, and memory.
    #[inline]
    pub(crate) fn valid_region(&self, key: u32) -> Option<&Mpt> {
        let rotated_key = key.rotate_right(8);
        let region = self.regions.get(&self.region_index(rotated_key));
        region.filter(|region| region.rotated_key == rotated_key && !region.is_free())
    }

    /// Checks a whole segment. Returns its pages and its offset in them, or just its address if it
    /// is physical.
    #[inline]
    pub(crate) fn open(
        &self,
        domain: Domain,
        access: Access,
        segment: Segment,
    ) -> Checked<(Option<PageList>, u64)> {
        let Segment { bytes, key, address } = segment;
        let wraps = address.checked_add(bytes.into()).is_none();
        require!(!wraps, MemoryBounds, "{bytes} bytes at {address:#x} pass the last address");
        if self.reserved_key == Some(key) {
            let is_local = matches!(access, Access::LocalRead | Access::LocalWrite);
            require!(
                is_local && domain.may_use_reserved_key,
                MemoryKey,
                "the queue may not use the reserved key"
            );
            return Ok((None, address));
        }
        let Some(region) = self.valid_region(key) else {
            let (region, address) = self.open_window(domain, access, segment)?;
            return self.translate(region, address);
        };
        region.check_range(domain.pd, key, address, bytes.into())?;
        let (is_allowed, name) = region.right(access);
        require!(is_allowed, MemoryAccess, "key {key:#x} does not allow {name}");
        self.translate(region, address)
    }

    #[inline]
    fn translate(&self, region: &Mpt, address: u64) -> Checked<(Option<PageList>, u64)> {
        if region.physical {
            return Ok((None, address));
        }
        let list = self.page_list(region.mtt_offset, region.page_shift)?;
        Ok((Some(list), address - (region.start >> list.page_shift << list.page_shift)))
    }

    /// The region of `pd` that has a key's index, whatever its variant: the key's last byte.
    fn region_to_change(&mut self, pd: u32, key: u32) -> Checked<&mut Mpt> {
        let index = self.region_index(key.rotate_right(8));
        let region = self
            .regions
            .get_mut(&index)
            .filter(|region| region.rotated_key & 0xff_ffff == key >> 8)
            .ok_or_else(|| violation!(Registration, "key {key:#x} names no region"))?;
        require!(region.pd == pd, Registration, "key {key:#x} is of PD {}, not {pd}", region.pd);
        Ok(region)
    }

    /// Gives a free region its pages, its rights and a new key variant.
    pub(crate) fn register(&mut self, pd: u32, request: &Registration) -> Checked {
        let Registration { key, page_list, start, length, page_shift, .. } = *request;
        let free = *self.region_to_change(pd, key)?;
        let is_meant = free.allows_registration && !free.physical;
        require!(is_meant, Registration, "key {key:#x} is not for fast registration");
        require!(free.is_free(), Registration, "key {key:#x} has not been invalidated");
        let region = Mpt {
            status: Mpt::STATUS_VALID,
            atomic: request.atomic,
            remote_write: request.remote_write,
            remote_read: request.remote_read,
            local_write: request.local_write,
            local_read: request.local_read,
            rotated_key: key.rotate_right(8),
            start,
            length,
            length_bit_64: false,
            page_shift,
            ..free
        };
        let is_allowed = free.may_become_remote || !region.is_remote();
        require!(is_allowed, Registration, "key {key:#x} may not be given remote rights");
        require!(request.zero_based_offset == 0, NotModelled, "zero-based regions");
        self.page_list(free.mtt_offset, page_shift)?;
        let page_bytes = 1 << page_shift;
        let pages = (start % page_bytes).saturating_add(length).div_ceil(page_bytes);
        let room = u64::from(free.mtt_entries).min(MAX_LISTED_PAGES as u64);
        require!(pages <= room, Registration, "{pages} pages, where key {key:#x} takes {room}");
        require!(
            page_list.is_multiple_of(PAGE_LIST_ALIGNMENT),
            Registration,
            "the page list at {page_list:#x} is not aligned to {PAGE_LIST_ALIGNMENT} bytes"
        );
        let entries = &mut [[0; 8]; MAX_LISTED_PAGES][..pages as usize];
        self.host.read(page_list, entries.as_flattened_mut())?;
        self.write_mtt(free.mtt_offset, entries)?;
        *self.region_to_change(pd, key)? = region;
        self.host.counters.fast_registrations += 1;
        Ok(())
    }

    /// Frees a region or a window, which may be free already.
    pub(crate) fn invalidate(&mut self, domain: Domain, key: u32, is_by_peer: bool) -> Checked {
        let index = self.region_index(key.rotate_right(8));
        match self.windows.get_mut(&index) {
            Some(window) => window.invalidate(domain, key, is_by_peer)?,
            None => {
                require!(!self.has_windows_on(index), Registration, "key {key:#x} has windows");
                self.invalidate_region(domain.pd, key, is_by_peer)?;
            }
        }
        match is_by_peer {
            true => self.host.counters.remote_invalidations += 1,
            false => self.host.counters.local_invalidations += 1,
        }
        Ok(())
    }

    /// A peer can free only what a peer can reach.
    fn invalidate_region(&mut self, pd: u32, key: u32, is_by_peer: bool) -> Checked {
        let region = self.region_to_change(pd, key)?;
        let is_current = region.rotated_key == key.rotate_right(8);
        require!(is_current, Registration, "key {key:#x} is not its region's current one");
        let is_allowed = match is_by_peer {
            true => region.allows_remote_invalidation && region.is_remote(),
            false => region.allows_invalidation,
        };
        require!(is_allowed, Registration, "key {key:#x} may not be invalidated");
        region.status = Mpt::STATUS_FREE;
        Ok(())
    }
}

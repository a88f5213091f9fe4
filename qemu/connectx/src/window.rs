//! Memory windows: keys that open a part of a region to peers, and that a work request moves
//! (IBA 10.6.7).

use bareib_infiniband::{Qpn, wire_struct};

use crate::Bus;
use crate::memory::{Domain, Memory, Segment};
use crate::region::{Access, Mpt};
use crate::violation::{Checked, require, violation};

wire_struct! {
    /// What follows the control segment of a bind.
    pub(crate) struct Bind[32] {
        atomic: bool = (0, 0, 1),
        remote_write: bool = (0, 1, 1),
        remote_read: bool = (0, 2, 1),
        is_type_2: bool = (4, 0, 1),
        /// Whether peers count addresses from the window's start.
        is_zero_based: bool = (4, 1, 1),
        new_key: u32 = (8, 0, 32),
        region_key: u32 = (12, 0, 32),
        start: u64 = (16, 0, 64),
        length: u64 = (24, 0, 64),
    }
}

pub(crate) struct Window {
    pub(crate) entry: Mpt,
    /// The bind that holds, and the queue pair that made it.
    binding: Option<(Bind, Qpn)>,
}

impl Window {
    pub(crate) fn new(entry: Mpt) -> Self {
        Self { entry, binding: None }
    }

    fn has_key(&self, key: u32) -> bool {
        self.entry.rotated_key == key.rotate_right(8)
    }

    /// A window of type 2 serves only the peer of the queue pair that bound it.
    fn serves(&self, qpn: Qpn) -> bool {
        !self.entry.is_for_one_qp || self.binding.is_none_or(|(_, binder)| binder == qpn)
    }

    pub(crate) fn invalidate(&mut self, domain: Domain, key: u32, is_by_peer: bool) -> Checked {
        let Mpt { pd, is_for_one_qp, allows_invalidation, allows_remote_invalidation, .. } =
            self.entry;
        let is_allowed = match is_by_peer {
            true => allows_remote_invalidation && self.serves(domain.qpn),
            false => allows_invalidation,
        };
        require!(
            is_for_one_qp && is_allowed && self.has_key(key) && pd == domain.pd,
            Registration,
            "the window of key {key:#x} may not be invalidated"
        );
        self.binding = None;
        Ok(())
    }
}

impl<B: Bus> Memory<B> {
    pub(crate) fn has_windows_on(&self, region_index: u32) -> bool {
        let mut binds = self.windows.values().filter_map(|window| window.binding);
        binds.any(|(bind, _)| self.region_index(bind.region_key.rotate_right(8)) == region_index)
    }

    /// Gives a window a new key variant and a part of a region. No length unbinds one of type 1.
    pub(crate) fn bind(&mut self, domain: Domain, bind: &Bind) -> Checked {
        let Bind { new_key: key, is_type_2, length, .. } = *bind;
        if length > 0 {
            self.check_bindable(domain.pd, bind)?;
        }
        let index = self.region_index(key.rotate_right(8));
        let window = self.windows.get_mut(&index);
        let window = window.filter(|it| it.entry.rotated_key & 0xff_ffff == key >> 8);
        let window =
            window.ok_or_else(|| violation!(Registration, "key {key:#x} names no window"))?;
        let Mpt { pd, is_for_one_qp, .. } = window.entry;
        require!(pd == domain.pd, Registration, "key {key:#x} is of PD {pd}, not {}", domain.pd);
        require!(is_for_one_qp == is_type_2, Registration, "key {key:#x} is of the other type");
        require!(
            !is_type_2 || window.binding.is_none() && length > 0,
            Registration,
            "a window of type 2 needs a length, and must have been invalidated"
        );
        require!(is_type_2 || !bind.is_zero_based, Registration, "type 1 cannot be zero-based");
        window.entry.rotated_key = key.rotate_right(8);
        window.binding = (length > 0).then_some((*bind, domain.qpn));
        self.host.counters.windows_bound += 1;
        Ok(())
    }

    fn check_bindable(&self, pd: u32, bind: &Bind) -> Checked {
        let key = bind.region_key;
        let region = self.valid_region(key);
        let region =
            region.ok_or_else(|| violation!(Registration, "key {key:#x} names no region"))?;
        require!(region.allows_windows, Registration, "key {key:#x} allows no windows");
        require!(
            region.local_write || !(bind.remote_write || bind.atomic),
            Registration,
            "a window for writing needs a region for writing, and key {key:#x} is not"
        );
        let wraps = bind.start.checked_add(bind.length).is_none();
        require!(!wraps, Registration, "the window passes the last address");
        let outcome = region.check_range(pd, key, bind.start, bind.length);
        outcome.map_err(|cause| violation!(Registration, "{}", cause.detail))
    }

    /// Checks a segment whose key names no region. Returns the region behind its window, and its
    /// address in that.
    pub(crate) fn open_window(
        &self,
        domain: Domain,
        access: Access,
        Segment { bytes, key, address }: Segment,
    ) -> Checked<(&Mpt, u64)> {
        let unknown = || violation!(MemoryKey, "key {key:#x} names no region");
        let window = self.windows.get(&self.region_index(key.rotate_right(8)));
        let window = window.filter(|it| it.has_key(key) && it.serves(domain.qpn));
        let (window, (bind, _)) =
            window.and_then(|it| Some((it, it.binding?))).ok_or_else(unknown)?;
        let is_allowed = match access {
            Access::LocalRead | Access::LocalWrite => false,
            Access::RemoteRead => bind.remote_read,
            Access::RemoteWrite => bind.remote_write,
            Access::Atomic => bind.atomic,
        };
        require!(is_allowed, MemoryAccess, "the window of key {key:#x} does not allow that");
        let start = if bind.is_zero_based { 0 } else { bind.start };
        let extent = Mpt { start, length: bind.length, length_bit_64: false, ..window.entry };
        extent.check_range(domain.pd, key, address, bytes.into())?;
        Ok((self.valid_region(bind.region_key).ok_or_else(unknown)?, address - start + bind.start))
    }
}

//! The card's view of its host: DMA, interrupts, and the record of what the driver did wrong.

use bareib_platform::BusAddress;

use crate::config::{ConfigSpace, MSIX_VECTORS, MsixTable};
use crate::violation::{Checked, require, violation};
use crate::{Bus, Counters, Profile, Rule, Violation};

/// The first violation explains the rest, so few are kept.
const MAX_VIOLATIONS: usize = 64;
/// How many payload writes may be held back at once.
const MAX_LATE_WRITES: usize = 1024;

pub(crate) struct Host<B> {
    pub(crate) bus: B,
    pub(crate) config: ConfigSpace,
    pub(crate) msix: MsixTable,
    pub(crate) counters: Counters,
    pub(crate) violations: Vec<Violation>,
    pub(crate) gaps: Vec<Violation>,
    is_strict: bool,
    pub(crate) delays_payloads: bool,
    late_writes: Vec<(u64, Vec<u8>)>,
    junk: fastrand::Rng,
}

impl<B: Bus> Host<B> {
    pub(crate) fn new(bus: B, profile: &Profile, seed: u64) -> Self {
        Self {
            bus,
            config: ConfigSpace::new(profile.device_id),
            msix: MsixTable::new(),
            counters: Counters::default(),
            violations: Vec::new(),
            gaps: Vec::new(),
            is_strict: profile.is_strict,
            delays_payloads: false,
            late_writes: Vec::new(),
            junk: fastrand::Rng::with_seed(seed),
        }
    }

    pub(crate) fn reset(&mut self, device_id: u16) {
        self.config = ConfigSpace::new(device_id);
        self.msix = MsixTable::new();
        self.late_writes.clear();
    }

    pub(crate) fn report(&mut self, violation: Violation) {
        let (count, kept) = match violation.rule {
            Rule::NotModelled if !self.is_strict => (&mut self.counters.gaps, &mut self.gaps),
            _ => (&mut self.counters.violations, &mut self.violations),
        };
        *count += 1;
        if kept.len() < MAX_VIOLATIONS {
            kept.push(violation);
        }
    }

    /// Reports the violation, if there is one.
    pub(crate) fn note<T>(&mut self, outcome: Checked<T>) -> Option<T> {
        outcome.map_err(|violation| self.report(violation)).ok()
    }

    pub(crate) fn junk<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.junk.fill(&mut bytes);
        bytes
    }

    fn check_dma(&self, address: u64, bytes: usize) -> Checked {
        require!(self.config.is_bus_master(), BusMaster, "DMA is needed, but bus mastering is off");
        let wraps = address.checked_add(bytes as u64).is_none();
        require!(!wraps, DmaAddress, "{bytes} bytes at {address:#x} pass the last address");
        Ok(())
    }

    #[inline]
    pub(crate) fn read(&mut self, address: u64, into: &mut [u8]) -> Checked {
        self.check_dma(address, into.len())?;
        let outcome = self.bus.read(BusAddress(address), into);
        outcome
            .map_err(|_| violation!(DmaAddress, "cannot read {} bytes at {address:#x}", into.len()))
    }

    #[inline]
    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Checked {
        self.check_dma(address, bytes.len())?;
        let outcome = self.bus.write(BusAddress(address), bytes);
        outcome.map_err(|_| {
            violation!(DmaAddress, "cannot write {} bytes at {address:#x}", bytes.len())
        })
    }

    #[inline]
    pub(crate) fn read_array<const N: usize>(&mut self, address: u64) -> Checked<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    /// Writes into a receive buffer. The bytes need not land until [`Self::land_payloads`].
    #[inline]
    pub(crate) fn write_payload(&mut self, address: u64, bytes: &[u8]) -> Checked {
        if !self.delays_payloads || self.late_writes.len() >= MAX_LATE_WRITES {
            return self.write(address, bytes);
        }
        let mut junk = vec![0; bytes.len()];
        self.junk.fill(&mut junk);
        self.write(address, &junk)?;
        self.late_writes.push((address, bytes.to_vec()));
        Ok(())
    }

    #[inline]
    pub(crate) fn land_payloads(&mut self) {
        while let Some((address, bytes)) = self.late_writes.pop() {
            let outcome = self.write(address, &bytes);
            self.note(outcome);
        }
    }

    /// Raises a vector below [`MSIX_VECTORS`], now or when it is unmasked.
    pub(crate) fn interrupt(&mut self, vector: u16) {
        if !self.config.is_msix_enabled() || !self.config.is_bus_master() {
            return;
        }
        let is_masked = self.config.is_msix_masked() || self.msix.is_masked(vector);
        if is_masked && !self.bus.intercepts_msix_table() {
            self.msix.pending |= 1 << vector;
        } else {
            self.msix.pending &= !(1 << vector);
            self.counters.interrupts += 1;
            self.bus.interrupt(vector);
        }
    }

    pub(crate) fn raise_unmasked(&mut self) {
        let pending = self.msix.pending;
        for vector in (0..MSIX_VECTORS).filter(|vector| pending >> vector & 1 != 0) {
            self.interrupt(vector);
        }
    }
}

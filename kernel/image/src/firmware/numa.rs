//! Which memory is near a PCI function: the SRAT (ACPI 6.5, 5.2.16), and the `_PXM` of host bridges.

use core::ops::Range;

use bareib_platform::PciAddress;

use super::{Fields, Firmware, aml};

const MEMORY: u8 = 1;
const GENERIC_INITIATOR: u8 = 5;
const PCI_HANDLE: u8 = 1;
const ENABLED: u8 = 1;

impl Firmware {
    /// The NUMA node of a function, if the firmware states it in a table or as a constant.
    pub(crate) fn node_of(&self, function: PciAddress) -> Option<u32> {
        let (segment, bus) = (u64::from(function.segment()), u64::from(function.bus()));
        let is_its_own = |entry: &Fields<'_>| {
            (entry.byte(3), entry.byte(24) & ENABLED) == (PCI_HANDLE, ENABLED)
                && (entry.number(8, 2), entry.number(10, 1)) == (segment, bus)
                && entry.byte(11) == function.device() << 3 | function.function()
        };
        let stated = self.affinities(GENERIC_INITIATOR).find(is_its_own).map(|it| it.number(4, 4));
        // A host bridge has the buses from its own up to the next one's.
        let node = stated.or_else(|| {
            let bridges = self.bytecode().flat_map(aml::host_bridges);
            let above = bridges.filter(|it| it.segment == segment && it.bus <= bus);
            above.max_by_key(|it| it.bus)?.node
        });
        node?.try_into().ok()
    }

    /// The largest part of `within` that belongs to `node`.
    pub(crate) fn memory_of(&self, node: u32, within: &Range<u64>) -> Option<Range<u64>> {
        let is_its_own =
            |it: &Fields<'_>| it.number(2, 4) == node.into() && it.byte(28) & ENABLED != 0;
        let parts = self.affinities(MEMORY).filter(is_its_own).map(|entry| {
            let start = entry.number(8, 8);
            start.max(within.start)..start.saturating_add(entry.number(16, 8)).min(within.end)
        });
        parts.filter(|it| !it.is_empty()).max_by_key(|it| it.end - it.start)
    }

    fn affinities(&self, kind: u8) -> impl Iterator<Item = Fields<'static>> {
        self.table(b"SRAT").list(48, 1).filter(move |entry| entry.byte(0) == kind)
    }
}

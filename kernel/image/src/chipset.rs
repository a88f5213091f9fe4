//! The PCI functions that the platform itself has a use for.

use bareib_platform::PciFunction;

use crate::{Function, pci};

/// Device and vendor, as the first word of configuration space has them.
const PVPANIC_ID: u32 = 0x0011_1b36;
const I6300ESB_ID: u32 = 0x25ab_8086;
const INTEL: u16 = 0x8086;
const VGA_CLASS: [u8; 2] = [0x03, 0x00];
const ISA_BRIDGE_CLASS: [u8; 2] = [0x06, 0x01];

#[derive(Default)]
pub(crate) struct Chipset {
    /// Through which a hypervisor learns that its guest has failed.
    pub(crate) pvpanic: Option<Function>,
    pub(crate) i6300esb: Option<Function>,
    /// The bridge to the legacy devices, behind which is the TCO watchdog.
    pub(crate) intel_lpc: Option<Function>,
    pub(crate) has_vga: bool,
}

impl Chipset {
    /// Finds all in one scan, which takes thousands of slow reads.
    pub(crate) fn find() -> Self {
        let mut found = Self::default();
        for function in pci::functions() {
            match found.field_for(&function) {
                Some(field) => *field = Some(function),
                None => found.has_vga |= function.class() == VGA_CLASS,
            }
        }
        found
    }

    /// Whether the platform drives `function`, so that nothing else may.
    pub(crate) fn includes(function: &Function) -> bool {
        Self::default().field_for(function).is_some()
    }

    fn field_for(&mut self, function: &Function) -> Option<&mut Option<Function>> {
        match (function.read_config(0), function.class()) {
            (PVPANIC_ID, _) => Some(&mut self.pvpanic),
            (I6300ESB_ID, _) => Some(&mut self.i6300esb),
            (id, ISA_BRIDGE_CLASS) if id as u16 == INTEL => Some(&mut self.intel_lpc),
            _ => None,
        }
    }
}

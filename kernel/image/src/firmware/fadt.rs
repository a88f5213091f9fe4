//! The fixed hardware: the PM timer, the power button, and the registers that reset and switch off
//! (ACPI 6.5, 5.2.9).

use super::Fields;
use crate::register::{Register, Space};

const FLAGS_OFFSET: usize = 112;
const POWER_BUTTON_NEEDS_BYTECODE: u64 = 1 << 4;
const HAS_RESET_REGISTER: u64 = 1 << 10;
const HARDWARE_REDUCED: u64 = 1 << 20;

/// The table with the signature `FACP`. An absent one names no register.
#[derive(Clone, Copy)]
pub(crate) struct Fadt<'a>(pub(super) Fields<'a>);

impl Fadt<'_> {
    pub(super) fn dsdt_address(self) -> u64 {
        match self.0.number(140, 8) {
            0 => self.0.number(40, 4),
            wide => wide,
        }
    }

    pub(crate) fn pm_timer(self) -> Option<Register> {
        self.block(208, 76, 4)
    }

    /// The register, and what to write to it.
    pub(crate) fn reset(self) -> Option<(Register, u8)> {
        let register = self.0.register(116).filter(|_| self.has(HAS_RESET_REGISTER))?;
        Some((register.with_bytes(1)?, self.0.byte(128)))
    }

    /// PM1a's and PM1b's.
    pub(crate) fn pm1_status(self) -> [Option<Register>; 2] {
        [self.block(148, 56, 2), self.block(160, 60, 2)]
    }

    /// PM1a's and PM1b's. Each starts the second half of the block that its status starts.
    pub(crate) fn pm1_enable(self) -> [Option<Register>; 2] {
        let block_bytes = self.0.byte(88).max(4);
        self.pm1_status().map(|status| status?.offset(block_bytes / 2))
    }

    /// Whether a press shows in PM1's status. Otherwise only the firmware's bytecode can tell.
    pub(crate) fn has_fixed_power_button(self) -> bool {
        self.pm1_status()[0].is_some() && !self.has(POWER_BUTTON_NEEDS_BYTECODE)
    }

    /// PM1a's and PM1b's.
    pub(crate) fn pm1_control(self) -> [Option<Register>; 2] {
        [self.block(172, 64, 2), self.block(184, 68, 2)]
    }

    /// What a hardware-reduced machine has in place of PM1.
    pub(crate) fn sleep_control(self) -> Option<Register> {
        self.0.register(244).filter(|_| self.has(HARDWARE_REDUCED))?.with_bytes(1)
    }

    /// The port and the command that make the firmware hand the fixed hardware over.
    pub(crate) fn enable_command(self) -> Option<(Register, u8)> {
        let command = Some(self.0.byte(52)).filter(|&command| command != 0)?;
        Some((self.port(48, 1)?, command))
    }

    fn has(self, flag: u64) -> bool {
        self.0.number(FLAGS_OFFSET, 4) & flag != 0
    }

    /// The specification fixes a block's width, which firmware often misstates.
    fn block(self, wide_offset: usize, port_offset: usize, bytes: u8) -> Option<Register> {
        let wide = self.0.register(wide_offset).and_then(|register| register.with_bytes(bytes));
        wide.or_else(|| self.port(port_offset, bytes)).filter(|_| !self.has(HARDWARE_REDUCED))
    }

    fn port(self, offset: usize, bytes: u8) -> Option<Register> {
        let port = Some(self.0.number(offset, 4)).filter(|&port| port != 0)?;
        Register::new(Space::Port, port, bytes)
    }
}

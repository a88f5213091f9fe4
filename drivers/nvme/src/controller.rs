//! The drive as a PCI function, and its registers.

use core::time::Duration;

use bareib_pci::Endpoint;
use bareib_platform::{Instant, PciFunction, Registers};

use crate::error::{Fault, ProbeError};
use crate::queue::{IO_QUEUE, QueuePair};
use crate::quirks::Quirks;

const ID: u16 = 0x00;
const CLASS: u16 = 0x08;
/// Mass storage, non-volatile memory, NVM Express I/O controller.
const NVME_CLASS: u32 = 0x01_08_02;

const CAP: usize = 0x00;
const VS: usize = 0x08;
const CC: usize = 0x14;
const CSTS: usize = 0x1c;
const AQA: usize = 0x24;
const ASQ: usize = 0x28;
const ACQ: usize = 0x30;
const CRTO: usize = 0x68;
const DOORBELLS: usize = 0x1000;

/// CAP.CRMS.CRWMS, in the upper dword.
const CAP_HAS_READY_TIMEOUTS: u32 = 1 << 27;
const CC_ENABLE: u32 = 1 << 0;
/// Entries of 64 and 16 bytes. The zeroes choose the NVM command set, 4 KiB pages and round robin.
const CC_SETTINGS: u32 = 6 << 16 | 4 << 20;
const CC_NORMAL_SHUTDOWN: u32 = 1 << 14;
const CSTS_READY: u32 = 1 << 0;
const CSTS_FATAL: u32 = 1 << 1;
const CSTS_SHUTDOWN: u32 = 0b11 << 2;
const CSTS_SHUTDOWN_COMPLETE: u32 = 0b10 << 2;
const TIMEOUT_UNIT: Duration = Duration::from_millis(500);
/// For drives that promise more than they keep.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether `function` is an NVMe drive.
pub fn is_supported(function: &impl PciFunction) -> bool {
    function.read_config(CLASS) >> 8 == NVME_CLASS
}

/// Stops a drive that will not be used from reaching memory, as the last system may have let it.
pub fn cut_off(function: impl PciFunction) {
    Endpoint::new(function);
}

/// What CAP and VS say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capabilities {
    /// Major and minor.
    pub(crate) version: (u16, u8),
    pub(crate) max_queue_entries: usize,
    /// How long the drive may take to start or to stop.
    pub(crate) timeout: Duration,
    doorbell_stride_bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub(crate) is_ready: bool,
    pub(crate) is_fatal: bool,
}

pub(crate) struct Controller<P: PciFunction> {
    pub(crate) pci: Endpoint<P>,
    pub(crate) capabilities: Capabilities,
    pub(crate) quirks: Quirks,
    registers: P::Bar,
    /// The MSI-X table's BAR, unless it is that of the registers.
    table: Option<P::Bar>,
}

impl<P: PciFunction> Controller<P> {
    pub(crate) fn new(function: P) -> Result<Self, ProbeError> {
        let id = function.read_config(ID);
        let quirks = Quirks::of(id as u16, (id >> 16) as u16);
        let mut pci = Endpoint::new(function).ok_or(ProbeError::Bridge)?;
        let registers =
            pci.map_bar(0).filter(|bar| bar.size_bytes() > DOORBELLS).ok_or(ProbeError::Bar)?;
        let table = match pci.table_bar().ok_or(ProbeError::NoMsiX)? {
            0 => None,
            index => Some(pci.map_bar(index).ok_or(ProbeError::NoMsiX)?),
        };
        pci.vector_entry(table.as_ref().unwrap_or(&registers)).ok_or(ProbeError::NoMsiX)?;
        Ok(Self { pci, capabilities: Capabilities::default(), quirks, registers, table })
    }

    /// Each start reads them anew, since new firmware takes over at a reset.
    pub(crate) fn read_capabilities(&mut self) -> Result<(), Fault> {
        let (low, high, version) = (self.read(CAP)?, self.read(CAP + 4)?, self.read(VS)?);
        // From NVMe 2.0 on, a drive may need longer than CAP.TO can say.
        let ready_units = match high & CAP_HAS_READY_TIMEOUTS {
            0 => 0,
            _ => self.registers.read32(CRTO) & 0xffff,
        };
        let found = Capabilities {
            version: ((version >> 16) as u16, (version >> 8) as u8),
            max_queue_entries: match low as u16 {
                _ if self.quirks.is_serial => 2,
                0 => self.quirks.hidden_queue_entries,
                last => usize::from(last) + 1,
            },
            timeout: (TIMEOUT_UNIT * ready_units.max(low >> 24)).max(SHORTEST_TIMEOUT),
            doorbell_stride_bytes: 4 << (high & 0xf),
        };
        let (has_nvm_commands, smallest_page_shift) = (high >> 5 & 1 != 0, high >> 16 & 0xf);
        let doorbell_bytes = 2 * (usize::from(IO_QUEUE) + 1) * found.doorbell_stride_bytes;
        if !has_nvm_commands {
            return Err(Fault::Lacks("the NVM command set"));
        } else if smallest_page_shift != 0 {
            return Err(Fault::Lacks("4 KiB memory pages"));
        } else if found.max_queue_entries < 2 {
            return Err(Fault::Impossible("queue size"));
        } else if DOORBELLS + doorbell_bytes > self.registers.size_bytes() {
            return Err(Fault::Impossible("doorbell stride"));
        }
        self.capabilities = found;
        Ok(())
    }

    pub(crate) fn condition(&self) -> Result<Condition, Fault> {
        let status = self.read(CSTS)?;
        Ok(Condition { is_ready: status & CSTS_READY != 0, is_fatal: status & CSTS_FATAL != 0 })
    }

    /// Checks a drive that has been ready.
    pub(crate) fn check_health(&self) -> Result<(), Fault> {
        match self.condition()? {
            Condition { is_fatal: true, .. } => Err(Fault::Fatal),
            Condition { is_ready: false, .. } => Err(Fault::ResetItself),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_enabled(&self) -> Result<bool, Fault> {
        Ok(self.read(CC)? & CC_ENABLE != 0)
    }

    /// Begins a controller reset, which also withdraws a shutdown that the last system asked for.
    /// Returns when the registers may next be read.
    pub(crate) fn disable(&self, now: Instant) -> Instant {
        self.registers.write32(CC, CC_SETTINGS);
        now + self.quirks.reset_pause
    }

    pub(crate) fn enable(&self, admin: &QueuePair) {
        self.pci.connect(self.table.as_ref().unwrap_or(&self.registers));
        let last_entry = admin.entries() as u32 - 1;
        self.registers.write32(AQA, last_entry << 16 | last_entry);
        for (register, address) in [(ASQ, admin.submissions_at()), (ACQ, admin.completions_at())] {
            // Not every drive takes a 64-bit access.
            self.registers.write32(register, address.0 as u32);
            self.registers.write32(register + 4, (address.0 >> 32) as u32);
        }
        self.registers.write32(CC, CC_SETTINGS | CC_ENABLE);
    }

    /// Tells an enabled drive that it is about to lose power.
    pub(crate) fn notify_shutdown(&self) {
        self.registers.write32(CC, CC_SETTINGS | CC_ENABLE | CC_NORMAL_SHUTDOWN);
    }

    pub(crate) fn is_shut_down(&self) -> Result<bool, Fault> {
        Ok(self.read(CSTS)? & CSTS_SHUTDOWN == CSTS_SHUTDOWN_COMPLETE)
    }

    /// Returns whether the drive is now certain not to reach memory. One that is gone cannot.
    pub(crate) fn cut_off(&self) -> bool {
        self.pci.cut_off();
        self.pci.is_cut_off() || !self.pci.is_present()
    }

    #[inline]
    pub(crate) fn write_tail(&self, queue: u16, tail: usize) {
        self.write_doorbell(2 * usize::from(queue), tail);
    }

    #[inline]
    pub(crate) fn write_head(&self, queue: u16, head: usize) {
        self.write_doorbell(2 * usize::from(queue) + 1, head);
    }

    #[inline]
    fn write_doorbell(&self, index: usize, value: usize) {
        let offset = DOORBELLS + index * self.capabilities.doorbell_stride_bytes;
        self.registers.write32(offset, value as u32);
    }

    /// Reads a register that never holds all ones.
    fn read(&self, offset: usize) -> Result<u32, Fault> {
        let value = self.registers.read32(offset);
        if value == u32::MAX { Err(Fault::Unreachable) } else { Ok(value) }
    }
}

//! Starting and stopping the firmware, and the memory that it is given.

use std::fmt;

use bareib_infiniband::wire::mad::padded;
use bareib_infiniband::wire_struct;

use super::capabilities::MAX_ICM_BYTES;
use super::init_hca::InitHca;
use super::{Opcode, mailbox};
use crate::Bus;
use crate::device::Device;
use crate::hcr::Command;
use crate::host::Host;
use crate::icm::{MAX_PAGES, PAGE_BYTES};
use crate::private_area::PrivateArea;
use crate::violation::{Checked, require};

const MAX_MAP_ENTRIES: u32 = 256;

wire_struct! {
    struct MapEntry[16] {
        icm_address: u64 = (0, 0, 64),
        physical_page: u64 = (8, 0, 52),
        log_pages: u32 = (14, 4, 12),
    }
}

/// How far start-up has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Boot,
    Running,
    Open,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boot => "before RUN_FW",
            Self::Running => "after RUN_FW while the HCA is closed",
            Self::Open => "between INIT_HCA and CLOSE_HCA",
        })
    }
}

pub(crate) struct Firmware {
    pub(crate) stage: Stage,
    pub(crate) node_description: [u8; 64],
    pub(super) settings: InitHca,
    area: PrivateArea,
    auxiliary_area: PrivateArea,
    icm_bytes: Option<u64>,
}

impl Firmware {
    pub(crate) fn new<B: Bus>(host: &mut Host<B>) -> Self {
        Self {
            stage: Stage::Boot,
            node_description: padded(*b"ConnectX (emulated)"),
            settings: InitHca::default(),
            area: PrivateArea::new(host),
            auxiliary_area: PrivateArea::new(host),
            icm_bytes: None,
        }
    }

    /// Checks that ICM has its size and all of its auxiliary pages, and returns the size.
    pub(super) fn sized_icm(&self) -> Checked<u64> {
        require!(self.icm_bytes.is_some(), CommandOrder, "SET_ICM_SIZE must come first");
        let bytes = self.icm_bytes.unwrap_or(0);
        let (mapped, needed) = (self.auxiliary_area.page_count(), auxiliary_pages(bytes));
        require!(
            mapped >= needed,
            FirmwarePages,
            "{mapped} of {needed} auxiliary pages are mapped"
        );
        Ok(bytes)
    }
}

/// Room for a page table with eight bytes for each page of ICM, as on a real card.
fn auxiliary_pages(icm_bytes: u64) -> u64 {
    (icm_bytes.div_ceil(PAGE_BYTES) * 8).div_ceil(PAGE_BYTES)
}

impl<B: Bus> Device<B> {
    /// Checks up to `pages` pages of each of the firmware's areas.
    pub(crate) fn audit_firmware(&mut self, pages: u64) {
        let host = &mut self.memory.host;
        if host.config.is_bus_master() {
            for area in [&mut self.firmware.area, &mut self.firmware.auxiliary_area] {
                let outcome = area.audit(host, pages);
                host.note(outcome);
            }
        }
    }

    pub(super) fn map_pages(&mut self, command: &Command) -> Checked {
        let count = command.modifier;
        require!(
            (1..=MAX_MAP_ENTRIES).contains(&count),
            MapEntry,
            "{count} entries in one mailbox"
        );
        match command.opcode {
            Opcode::MAP_ICM => drop(self.firmware.sized_icm()?),
            Opcode::MAP_ICM_AUX => {
                require!(
                    self.firmware.icm_bytes.is_some(),
                    CommandOrder,
                    "SET_ICM_SIZE must come first"
                );
            }
            _ => {}
        }
        let mut entries = vec![0; count as usize * MapEntry::BYTES];
        self.memory.host.read(mailbox(command.input)?, &mut entries)?;
        let mut entries = entries.as_chunks().0.iter().map(MapEntry::from_bytes);
        entries.try_for_each(|entry| self.map_entry(command.opcode, entry))
    }

    fn map_entry(&mut self, opcode: Opcode, entry: MapEntry) -> Checked {
        let MapEntry { icm_address, physical_page, log_pages } = entry;
        require!(log_pages <= MAX_PAGES.ilog2(), MapEntry, "an entry of 2^{log_pages} pages");
        let (physical, pages) = (physical_page * PAGE_BYTES, 1 << log_pages);
        require!(
            physical_page.is_multiple_of(pages),
            MapEntry,
            "{pages} pages at {physical:#x} are not aligned to their size"
        );
        let (host, icm) = (&mut self.memory.host, &mut self.memory.icm);
        for offset in (0..pages).map(|page| page * PAGE_BYTES) {
            match opcode {
                Opcode::MAP_FA => self.firmware.area.add(host, icm, physical + offset)?,
                Opcode::MAP_ICM_AUX => {
                    self.firmware.auxiliary_area.add(host, icm, physical + offset)?
                }
                _ => {
                    // Linux maps more EQ contexts than it declares, so the declared size is no limit.
                    let is_page =
                        icm_address.is_multiple_of(PAGE_BYTES) && icm_address < MAX_ICM_BYTES;
                    require!(
                        is_page,
                        MapEntry,
                        "{icm_address:#x} is not the address of an ICM page"
                    );
                    host.read_array::<4>(physical + offset)?;
                    icm.map(icm_address + offset, physical + offset)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn run_firmware(&mut self) -> Checked {
        let (mapped, needed) =
            (self.firmware.area.page_count(), u64::from(self.profile.firmware_pages));
        require!(mapped >= needed, FirmwarePages, "{mapped} of {needed} firmware pages are mapped");
        self.audit_firmware(u64::MAX);
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn unmap_firmware_area(&mut self) -> Checked {
        require!(
            self.firmware.auxiliary_area.page_count() == 0,
            CommandOrder,
            "UNMAP_ICM_AUX must come first"
        );
        self.audit_firmware(u64::MAX);
        self.firmware.area.release(&mut self.memory.icm);
        (self.firmware.stage, self.firmware.icm_bytes) = (Stage::Boot, None);
        Ok(())
    }

    pub(super) fn set_icm_size(&mut self, bytes: u64) -> Checked<u64> {
        require!(
            self.firmware.auxiliary_area.page_count() == 0,
            CommandOrder,
            "ICM is already set up"
        );
        require!((1..=MAX_ICM_BYTES).contains(&bytes), CommandParameter, "{bytes:#x} bytes of ICM");
        self.firmware.icm_bytes = Some(bytes);
        Ok(auxiliary_pages(bytes))
    }

    pub(super) fn unmap_auxiliary_area(&mut self) -> Checked {
        require!(self.memory.icm.is_empty(), CommandOrder, "ICM pages are still mapped");
        self.audit_firmware(u64::MAX);
        self.firmware.auxiliary_area.release(&mut self.memory.icm);
        Ok(())
    }
}

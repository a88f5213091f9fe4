//! Commands that hand the entries of the MPT to the card, and take them back.

use super::{Refusal, status};
use crate::Bus;
use crate::device::Device;
use crate::hcr::Command;
use crate::icm::Table;
use crate::region::Mpt;
use crate::violation::{Checked, require, violation};
use crate::window::Window;

impl<B: Bus> Device<B> {
    pub(super) fn create_mpt(&mut self, command: &Command) -> Checked {
        let index = command.modifier;
        let exists =
            self.memory.regions.contains_key(&index) || self.memory.windows.contains_key(&index);
        self.check_new(Table::Mpt, index, exists)?;
        let entry = Mpt::from_bytes(&self.read_input(command)?);
        self.adopt_mpt(index, entry)
    }

    fn adopt_mpt(&mut self, index: u32, entry: Mpt) -> Checked {
        let field = entry.rotated_key;
        require!(
            self.memory.region_index(field) == index,
            MemoryKey,
            "key field {field:#x} is not of MPT {index:#x}"
        );
        self.check_pd(entry.pd)?;
        if !entry.is_region {
            require!(self.hca.has_windows, CommandParameter, "INIT_HCA did not turn windows on");
            self.memory.windows.insert(index, Window::new(entry));
        } else {
            if entry.is_free() && !entry.physical {
                // Its page size comes with its pages.
                self.memory.mtt_index(entry.mtt_offset)?;
            } else if !entry.physical {
                self.memory.page_list(entry.mtt_offset, entry.page_shift)?;
            }
            self.memory.regions.insert(index, entry);
        }
        self.hca.released_mpts.remove(&index);
        self.occupy(Table::Mpt, index);
        Ok(())
    }

    /// The entry is left in ICM, marked as the driver's.
    pub(super) fn destroy_mpt(&mut self, command: &Command) -> Result<(), Refusal> {
        let (index, memory) = (command.modifier, &mut self.memory);
        if memory.has_windows_on(index) {
            return Err(Refusal::Status(status::REGION_BOUND));
        }
        let entry = memory.regions.remove(&index);
        let entry = entry.or_else(|| Some(memory.windows.remove(&index)?.entry));
        let entry =
            entry.ok_or_else(|| violation!(ResourceState, "MPT {index:#x} does not exist"))?;
        memory.host.land_payloads();
        let released = Mpt { status: Mpt::STATUS_SOFTWARE, ..entry };
        memory.host.write(memory.icm.locate(Table::Mpt, index.into())?, &released.to_bytes())?;
        self.hca.released_mpts.insert(index);
        Ok(self.hand_back(command, Table::Mpt, &entry.to_bytes())?)
    }

    /// SYNC_TPT takes over each released entry that the driver has marked as the card's again. That
    /// is how Linux changes a region.
    pub(super) fn adopt_edited_mpts(&mut self) -> Checked {
        for index in self.hca.released_mpts.clone() {
            let address = self.memory.icm.locate(Table::Mpt, index.into())?;
            let entry = Mpt::from_bytes(&self.memory.host.read_array(address)?);
            if entry.status != Mpt::STATUS_SOFTWARE {
                self.hca.released_mpts.remove(&index);
                self.adopt_mpt(index, entry)?;
            }
        }
        Ok(())
    }

    pub(super) fn unmap_icm(&mut self, command: &Command) -> Checked {
        let icm = &mut self.memory.icm;
        icm.unmap(command.input, command.modifier)?;
        self.hca.released_mpts.retain(|&index| icm.locate(Table::Mpt, index.into()).is_ok());
        Ok(())
    }
}

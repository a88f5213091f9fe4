//! The host memory that the firmware is given: its own areas, and that behind the context tables.

use bareib_platform::{Arena, BusAddress, PciFunction};

use super::{Next, Setup, Step};
use crate::command::{Command, Mailboxes, Opcode};
use crate::error::Fault;
use crate::layout::{Mapping, MttOffset};
use crate::plan::MTT_ENTRY_BYTES;
use crate::ring::{Shared, log2};
use crate::{Mlx4, PAGE_BYTES};

const LARGEST_MAPPING_BYTES: usize = 256 << 10;

/// Host memory that the firmware has still to be given.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unmapped {
    address: BusAddress,
    /// Where it goes in context memory, unless the firmware places it.
    icm_address: Option<u64>,
    bytes: usize,
}

impl Unmapped {
    /// Cuts off the largest piece that is a power of two and aligned to its size on both sides.
    fn next_piece(&mut self) -> Option<Mapping> {
        let icm_address = self.icm_address.unwrap_or(0);
        let alignment = self.address.0 | icm_address | LARGEST_MAPPING_BYTES as u64;
        let bytes = 1 << alignment.trailing_zeros().min(self.bytes.checked_ilog2()?);
        let bus_page = self.address.0 / PAGE_BYTES as u64;
        self.address = self.address.offset(bytes);
        self.icm_address = self.icm_address.map(|address| address + bytes as u64);
        self.bytes -= bytes;
        Some(Mapping { icm_address, bus_page, log_pages: log2(bytes / PAGE_BYTES) })
    }

    /// A command that maps as much as one mailbox can list, and what is left after it.
    fn command(mut self, opcode: Opcode, mailboxes: &mut Mailboxes) -> (Self, Command) {
        let mut list = heapless::Vec::<_, { PAGE_BYTES / Mapping::BYTES }>::new();
        let capacity = list.capacity();
        list.extend(core::iter::from_fn(|| Some(self.next_piece()?.to_bytes())).take(capacity));
        (self, mailboxes.command(opcode, list.len() as u32, list.as_flattened()))
    }
}

/// Memory that is cut during the first start, and serves again after each reset.
#[derive(Default)]
pub(super) struct Area(Option<Shared>);

impl Area {
    fn claim(
        &mut self,
        arena: &mut Arena,
        bytes: usize,
        purpose: &'static str,
    ) -> Result<&mut Shared, Fault> {
        // A reset can load newer firmware, which may want more.
        let memory = match self.0.take_if(|memory| memory.size_bytes() >= bytes) {
            Some(memory) => memory,
            None => {
                Shared::pages(arena, bytes).map_err(|error| Fault::OutOfMemory(error, purpose))?
            }
        };
        Ok(self.0.insert(memory))
    }

    /// Pages for the firmware's own use.
    pub(super) fn lend(
        &mut self,
        arena: &mut Arena,
        pages: u64,
        purpose: &'static str,
    ) -> Result<Unmapped, Fault> {
        let bytes = usize::try_from(pages).unwrap_or(usize::MAX).saturating_mul(PAGE_BYTES);
        let address = self.claim(arena, bytes, purpose)?.address();
        Ok(Unmapped { address, icm_address: None, bytes })
    }
}

impl Setup {
    /// Enters the pages of a ring in the translation table. Rings entered in turn are contiguous.
    pub(super) fn translate(&mut self, ring: &Shared) -> MttOffset {
        const PRESENT: u64 = 1;
        let first = MttOffset((self.next_mtt * MTT_ENTRY_BYTES) as u64);
        let icm = self.icm.0.as_mut().expect("context memory is claimed before rings are entered");
        for page in (0..ring.size_bytes()).step_by(PAGE_BYTES) {
            let entry = ring.address().offset(page).0 | PRESENT;
            icm.write(
                self.plan.mtt_offset() + self.next_mtt * MTT_ENTRY_BYTES,
                &entry.to_be_bytes(),
            );
            self.next_mtt += 1;
        }
        first
    }
}

impl<P: PciFunction> Mlx4<P> {
    pub(super) fn map_firmware_area(&mut self, area: Unmapped) -> Next {
        if area.bytes == 0 {
            return Some((Step::RunFirmware, Command::new(Opcode::RUN_FW, 0)));
        }
        let (rest, command) = area.command(Opcode::MAP_FA, &mut self.hcr.mailboxes);
        Some((Step::MapFirmwareArea(rest), command))
    }

    pub(super) fn map_auxiliary_area(&mut self, area: Unmapped) -> Result<Next, Fault> {
        if area.bytes > 0 {
            let (rest, command) = area.command(Opcode::MAP_ICM_AUX, &mut self.hcr.mailboxes);
            return Ok(Some((Step::MapAuxiliaryArea(rest), command)));
        }
        let Setup { arena, plan, icm, .. } = &mut self.setup;
        let arena = arena.as_mut().expect("the start begins at power-on");
        let memory = icm.claim(arena, plan.mapped_bytes(), "context memory")?;
        memory.clear();
        let nothing = Unmapped { address: memory.address(), icm_address: None, bytes: 0 };
        Ok(self.map_icm(0, nothing))
    }

    /// Maps what is left of one range, or else begins the range with index `range`.
    pub(super) fn map_icm(&mut self, mut range: usize, mut area: Unmapped) -> Next {
        let (plan, mailboxes) = (&self.setup.plan, &mut self.hcr.mailboxes);
        if area.bytes == 0 {
            let Some(next) = plan.ranges.get(range) else {
                let command = mailboxes.command(Opcode::INIT_HCA, 0, &plan.setup.to_bytes());
                return Some((Step::InitHca, command));
            };
            area = Unmapped { icm_address: Some(next.address), bytes: next.bytes, ..area };
            range += 1;
        }
        let (rest, command) = area.command(Opcode::MAP_ICM, mailboxes);
        Some((Step::MapIcm { range, rest }, command))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_aligned_on_both_sides_and_cover_the_area() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut pages = || random.u64(0..3000) * PAGE_BYTES as u64;
            let (mut bus, mut icm, bytes) = (pages() + (5 << 32), pages(), pages());
            let end = bus + bytes;
            let mut area = Unmapped {
                address: BusAddress(bus),
                icm_address: Some(icm),
                bytes: bytes as usize,
            };
            while let Some(piece) = area.next_piece() {
                let bytes = (PAGE_BYTES as u64) << piece.log_pages;
                assert_eq!((piece.bus_page << 12, piece.icm_address), (bus, icm));
                assert_eq!((bus % bytes, icm % bytes), (0, 0));
                (bus, icm) = (bus + bytes, icm + bytes);
            }
            assert_eq!(bus, end);
        }
    }
}

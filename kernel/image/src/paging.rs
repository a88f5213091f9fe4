//! Page tables. Whatever is mapped is at its physical address, and nothing is ever unmapped.

use core::ops::Range;
use core::slice;

use bareib_boot::Layout;
use spin::Mutex;
use x86_64::registers::control::{Cr3, Cr3Flags, Efer, EferFlags};
use x86_64::registers::model_specific::Msr;
use x86_64::structures::paging::mapper::{MappedFrame, MapperFlush, TranslateResult};
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageSize, PageTable, PageTableFlags as Flags,
    PhysFrame, Size1GiB, Size2MiB, Size4KiB, Translate,
};
use x86_64::{PhysAddr, VirtAddr};

use crate::cpu::Features;

const TABLE_COUNT: usize = 96;
/// Above the null page, and within the lower half of a 48-bit address space.
const MAPPABLE: Range<u64> = Size4KiB::SIZE..1 << 47;

const PAGE_ATTRIBUTES_MSR: u32 = 0x277;
/// The CPU's own defaults, except that the write-through flag alone selects write combining.
const PAGE_ATTRIBUTES: u64 = 0x0007_0406_0007_0106;

static SPACE: Mutex<Option<AddressSpace>> = Mutex::new(None);

/// What a range is mapped for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Execute,
    Read,
    ReadWrite,
    /// Uncached.
    Device,
    /// Uncached, with writes combined.
    Combining,
}

/// Why a range cannot be mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum MapError {
    #[error("address {0:#x} is outside the range that can be mapped")]
    OutOfRange(u64),
    #[error("address {0:#x} is already mapped for another use")]
    Conflict(u64),
    #[error("all {TABLE_COUNT} page tables are in use")]
    OutOfTables,
}

/// Replaces the entry stub's tables with ones that map only the image.
///
/// # Safety
///
/// Call it once, and read nothing outside the image until it has been mapped again.
pub(crate) unsafe fn start(image: &Layout, features: Features) -> Result<(), MapError> {
    static mut TABLES: [PageTable; TABLE_COUNT] = [const { PageTable::new() }; TABLE_COUNT];
    // SAFETY: this runs once, so there is no other reference.
    let tables = unsafe { slice::from_raw_parts_mut((&raw mut TABLES).cast(), TABLE_COUNT) };
    let mut space = AddressSpace::new(tables, features);
    space.map(image.code.clone(), Access::Execute)?;
    space.map(image.constants.clone(), Access::Read)?;
    space.map(image.data.clone(), Access::ReadWrite)?;
    space.map(image.stack.clone(), Access::ReadWrite)?;
    // SAFETY: the CPU has the features that are used, and the running image keeps its addresses.
    unsafe {
        if features.contains(Features::NO_EXECUTE) {
            Efer::update(|flags| flags.insert(EferFlags::NO_EXECUTE_ENABLE));
        }
        Msr::new(PAGE_ATTRIBUTES_MSR).write(PAGE_ATTRIBUTES);
        Cr3::write(frame_of(space.tables.level_4_table_mut()), Cr3Flags::empty());
    }
    *SPACE.lock() = Some(space);
    Ok(())
}

/// Maps every page that `range` touches.
pub(crate) fn map(range: Range<u64>, access: Access) -> Result<(), MapError> {
    SPACE.lock().as_mut().expect("paging is started first").map(range, access)
}

/// Has writes to a device's `range` combined, unless a page reaches beyond it.
pub(crate) fn combine_writes(range: Range<u64>) -> bool {
    let is_done = SPACE.lock().as_mut().is_some_and(|space| space.combine_writes(range));
    x86_64::instructions::tlb::flush_all();
    is_done
}

/// The most RAM that the tables are sure to have room for.
pub(crate) fn max_ram_bytes(features: Features) -> u64 {
    let page_bytes =
        if features.contains(Features::GIB_PAGES) { Size1GiB::SIZE } else { Size2MiB::SIZE };
    // The other tables are for the image, firmware data and registers.
    (TABLE_COUNT as u64 / 3) * 512 * page_bytes
}

fn frame_of(table: &mut PageTable) -> PhysFrame {
    PhysFrame::containing_address(PhysAddr::new((&raw mut *table).expose_provenance() as u64))
}

struct SpareTables(slice::IterMut<'static, PageTable>);

// SAFETY: the iterator yields each table once, and nothing else refers to them.
unsafe impl FrameAllocator<Size4KiB> for SpareTables {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        self.0.next().map(frame_of)
    }
}

struct AddressSpace {
    tables: OffsetPageTable<'static>,
    spare: SpareTables,
    features: Features,
}

impl AddressSpace {
    fn new(tables: &'static mut [PageTable], features: Features) -> Self {
        let (root, spare) = tables.split_first_mut().expect("there is a table for the root");
        // SAFETY: each table's frame is named by the address at which this code reaches it.
        let tables = unsafe { OffsetPageTable::new(root, VirtAddr::zero()) };
        Self { tables, spare: SpareTables(spare.iter_mut()), features }
    }

    fn flags(&self, access: Access) -> Flags {
        let mut flags = match access {
            Access::Execute => return Flags::PRESENT,
            Access::Read => Flags::PRESENT,
            Access::ReadWrite => Flags::PRESENT | Flags::WRITABLE,
            Access::Combining => Flags::PRESENT | Flags::WRITABLE | Flags::WRITE_THROUGH,
            Access::Device => {
                Flags::PRESENT | Flags::WRITABLE | Flags::NO_CACHE | Flags::WRITE_THROUGH
            }
        };
        flags.set(Flags::NO_EXECUTE, self.features.contains(Features::NO_EXECUTE));
        flags
    }

    fn map(&mut self, range: Range<u64>, access: Access) -> Result<(), MapError> {
        if range.start < MAPPABLE.start || range.end > MAPPABLE.end {
            return Err(MapError::OutOfRange(range.start));
        }
        let flags = self.flags(access);
        let end = range.end.next_multiple_of(Size4KiB::SIZE);
        let mut next = range.start - range.start % Size4KiB::SIZE;
        while next < end {
            next = match self.tables.translate(VirtAddr::new(next)) {
                TranslateResult::Mapped { frame, flags: present, .. } => {
                    let present = present - (Flags::ACCESSED | Flags::DIRTY | Flags::HUGE_PAGE);
                    // Whatever is mapped can be read.
                    if present != flags && access != Access::Read {
                        return Err(MapError::Conflict(next));
                    }
                    frame.start_address().as_u64() + frame.size()
                }
                _ => self.map_largest_page(next..end, flags).ok_or(MapError::OutOfTables)?,
            };
        }
        Ok(())
    }

    fn combine_writes(&mut self, range: Range<u64>) -> bool {
        let (flags, mut next) = (self.flags(Access::Combining), range.start);
        while next < range.end {
            let address = VirtAddr::new(next);
            let TranslateResult::Mapped { frame, .. } = self.tables.translate(address) else {
                return false;
            };
            if frame.start_address().as_u64() != next || next + frame.size() > range.end {
                return false;
            }
            next += frame.size();
            let is_changed = match frame {
                MappedFrame::Size4KiB(_) => self.change_page::<Size4KiB>(address, flags),
                MappedFrame::Size2MiB(_) => self.change_page::<Size2MiB>(address, flags),
                MappedFrame::Size1GiB(_) => self.change_page::<Size1GiB>(address, flags),
            };
            if !is_changed {
                return false;
            }
        }
        true
    }

    fn change_page<S: PageSize>(&mut self, address: VirtAddr, flags: Flags) -> bool
    where
        OffsetPageTable<'static>: Mapper<S>,
    {
        // SAFETY: the page keeps its frame and its rights. It was uncached, so no cache holds it.
        let changed = unsafe { self.tables.update_flags(Page::containing_address(address), flags) };
        changed.map(MapperFlush::ignore).is_ok()
    }

    /// Maps the start of `range`, and returns where the new page ends.
    fn map_largest_page(&mut self, range: Range<u64>, flags: Flags) -> Option<u64> {
        let has_gib_pages = self.features.contains(Features::GIB_PAGES);
        has_gib_pages
            .then(|| self.map_page::<Size1GiB>(&range, flags))
            .flatten()
            .or_else(|| self.map_page::<Size2MiB>(&range, flags))
            .or_else(|| self.map_page::<Size4KiB>(&range, flags))
    }

    fn map_page<S: PageSize>(&mut self, range: &Range<u64>, flags: Flags) -> Option<u64>
    where
        OffsetPageTable<'static>: Mapper<S>,
    {
        let page = Page::<S>::from_start_address(VirtAddr::new(range.start)).ok()?;
        let end = Some(range.start + S::SIZE).filter(|&end| end <= range.end)?;
        let frame = PhysFrame::containing_address(PhysAddr::new(range.start));
        let parents = Flags::PRESENT | Flags::WRITABLE;
        // SAFETY: a frame is only ever mapped at its own address, so it gains no alias.
        let mapped = unsafe {
            self.tables.map_to_with_table_flags(page, frame, flags, parents, &mut self.spare)
        };
        // The TLB never holds a page that was not present.
        mapped.ok()?.ignore();
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;

    fn space(features: Features) -> AddressSpace {
        AddressSpace::new(vec![PageTable::new(); TABLE_COUNT].leak(), features)
    }

    /// The size and flags of the page at `address`.
    fn page(space: &AddressSpace, address: u64) -> Option<(u64, Flags)> {
        let TranslateResult::Mapped { frame, offset, flags } =
            space.tables.translate(VirtAddr::new(address))
        else {
            return None;
        };
        assert_eq!(frame.start_address().as_u64() + offset, address);
        Some((frame.size(), flags))
    }

    #[test]
    fn a_range_gets_the_largest_pages_that_fit_and_nothing_more() {
        let mut space = space(Features::all());
        space.map(5 * MIB..2 * GIB + 4096, Access::ReadWrite).unwrap();
        let sizes = [5 * MIB - 1, 5 * MIB, 6 * MIB, GIB, 2 * GIB, 2 * GIB + 4096]
            .map(|address| page(&space, address).map_or(0, |(size, _)| size));
        assert_eq!(sizes, [0, 4096, 2 * MIB, GIB, 4096, 0]);
    }

    #[test]
    fn registers_are_uncached_and_never_share_a_page_with_ram() {
        let mut space = space(Features::all());
        let bar = 56 << 40..(56 << 40) + 8 * MIB;
        space.map(bar.clone(), Access::Device).unwrap();
        space.map(bar.clone(), Access::Device).unwrap();
        let (_, flags) = page(&space, bar.end - 1).unwrap();
        assert!(flags.contains(Flags::NO_CACHE | Flags::WRITE_THROUGH | Flags::NO_EXECUTE));

        space.map(MIB..2 * MIB, Access::ReadWrite).unwrap();
        assert_eq!(space.map(MIB..MIB + 1, Access::Device), Err(MapError::Conflict(MIB)));
        assert_eq!(space.map(MIB..MIB + 1, Access::Read), Ok(()));
    }

    #[test]
    fn the_null_page_and_the_upper_half_are_refused() {
        let mut space = space(Features::all());
        assert_eq!(space.map(8..16, Access::Read), Err(MapError::OutOfRange(8)));
        assert_eq!(space.map(GIB..u64::MAX, Access::Device), Err(MapError::OutOfRange(GIB)));
    }

    #[test]
    fn the_most_ram_fits_and_running_out_of_tables_is_an_error() {
        for features in [Features::empty(), Features::all()] {
            let mut space = space(features);
            let (start, bytes) = (4 * GIB + 4096, max_ram_bytes(features));
            assert_eq!(space.map(start..start + bytes, Access::ReadWrite), Ok(()));
            assert_eq!(space.map(start..1 << 47, Access::ReadWrite), Err(MapError::OutOfTables));
        }
    }
}

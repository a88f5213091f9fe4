//! What the boot loader says about the machine, whichever protocol it used.

use core::fmt;
use core::ops::Range;

use heapless::Vec;

use crate::Screen;

const MAX_REGIONS: usize = 512;
const MAX_MODULES: usize = 8;
pub(crate) const MAX_COMMAND_LINE_BYTES: usize = 64 * 1024;

const PAGE_BYTES: u64 = 4096;
/// Firmware keeps data here that its memory map does not always own up to.
const LEGACY_MEMORY: Range<u64> = 0..1 << 20;

/// The boot loader's description of the machine cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BootError {
    /// What the loader passed is not what its protocol prescribes.
    #[error("the boot loader's start information has the wrong magic number")]
    WrongMagic,
    /// A size or a field in what the loader passed cannot be right.
    #[error("the boot loader's start information is malformed")]
    Malformed,
    /// There is no memory map.
    #[error("the boot loader gave no memory map")]
    NoMemoryMap,
    /// The named piece of boot data is outside the memory that the entry stub maps.
    #[error("the boot loader did not put {0} in the first 4 GiB")]
    OutOfReach(&'static str),
    /// The memory map is too long.
    #[error("the memory map has more than {MAX_REGIONS} entries")]
    TooManyRegions,
    /// There are too many modules.
    #[error("there are more than {MAX_MODULES} boot modules")]
    TooManyModules,
    /// The command line is too long.
    #[error("the command line is longer than {MAX_COMMAND_LINE_BYTES} bytes")]
    CommandLineTooLong,
}

/// The protocol by which the image was started, and the firmware behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loader {
    /// A hypervisor's direct boot.
    Pvh,
    /// Multiboot2, with no sign of UEFI.
    Multiboot2Bios,
    /// Multiboot2 on UEFI, whose boot services have ended.
    Multiboot2Uefi,
}

impl fmt::Display for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pvh => "PVH",
            Self::Multiboot2Bios => "Multiboot2 under BIOS",
            Self::Multiboot2Uefi => "Multiboot2 under UEFI",
        })
    }
}

/// One entry of the memory map. Entries come in any order, and may touch or overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) addresses: Range<u64>,
    pub(crate) is_ram: bool,
}

/// The machine at boot. Only the entry stub makes one, and only once.
///
/// The command line and the modules stay where the loader put them, at their physical addresses,
/// unless that is in the first page.
#[derive(Debug)]
pub struct Machine {
    pub(crate) memory_map: Vec<Region, MAX_REGIONS>,
    pub(crate) command_line: &'static [u8],
    modules: Vec<&'static [u8], MAX_MODULES>,
    pub(crate) rsdp_address: Option<u64>,
    pub(crate) loader: Loader,
    pub(crate) screen: Option<Screen>,
    /// Multiboot2's information, which holds the only known copy of ACPI's root pointer.
    pub(crate) information: &'static [u8],
}

/// How the protocols fill it in.
#[cfg(any(feature = "entry", feature = "fuzzing", test))]
impl Machine {
    pub(crate) fn new(loader: Loader) -> Self {
        Self {
            memory_map: Vec::new(),
            command_line: &[],
            modules: Vec::new(),
            rsdp_address: None,
            loader,
            screen: None,
            information: &[],
        }
    }

    pub(crate) fn add_region(
        &mut self,
        start: u64,
        bytes: u64,
        is_ram: bool,
    ) -> Result<(), BootError> {
        let region = Region { addresses: start..start.saturating_add(bytes), is_ram };
        self.memory_map.push(region).map_err(|_| BootError::TooManyRegions)
    }

    pub(crate) fn add_module(&mut self, contents: &'static [u8]) -> Result<(), BootError> {
        self.modules.push(contents).map_err(|_| BootError::TooManyModules)
    }
}

impl Machine {
    /// What started the image.
    pub fn loader(&self) -> Loader {
        self.loader
    }

    /// The screen, if the loader left a usable one. PVH never does.
    pub fn screen(&self) -> Option<Screen> {
        self.screen
    }

    /// The kernel command line, without a terminator.
    pub fn command_line(&self) -> &'static [u8] {
        self.command_line
    }

    /// The files loaded with the image, in the loader's order.
    pub fn modules(&self) -> &[&'static [u8]] {
        &self.modules
    }

    /// The physical address of ACPI's root pointer, or of a copy of it among the boot data.
    pub fn rsdp_address(&self) -> Option<u64> {
        self.rsdp_address
    }

    /// The physical addresses of the command line, each module, and what else the loader left.
    pub fn boot_data(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        let pieces = self.modules.iter().chain([&self.command_line, &self.information]);
        pieces.filter(|bytes| !bytes.is_empty()).map(|bytes| {
            let start = bytes.as_ptr().addr() as u64;
            start..start + bytes.len() as u64
        })
    }

    /// The longest run of whole pages of RAM that holds neither `image` nor boot data.
    pub fn largest_free_range(&self, image: Range<u64>) -> Option<Range<u64>> {
        let regions = |is_ram| {
            let matching = self.memory_map.iter().filter(move |region| region.is_ram == is_ram);
            matching.map(|region| region.addresses.clone())
        };
        let taken = regions(false).chain(self.boot_data()).chain([LEGACY_MEMORY, image]);
        largest_run(regions(true), taken)
    }
}

/// The longest run of whole pages that lies within `ram` and meets nothing in `taken`.
fn largest_run(
    ram: impl Iterator<Item = Range<u64>> + Clone,
    taken: impl Iterator<Item = Range<u64>> + Clone,
) -> Option<Range<u64>> {
    let taken = taken.filter(|range| !range.is_empty());
    // A run can begin only where RAM begins or where something taken ends.
    let starts = ram.clone().map(|range| range.start).chain(taken.clone().map(|range| range.end));
    let runs = starts.filter_map(|start| {
        let mut end = start;
        while let Some(next) = ram.clone().find(|range| range.contains(&end)) {
            end = next.end;
        }
        let obstacles = taken.clone().filter(|range| range.end > start);
        let end = obstacles.map(|range| range.start).fold(end, u64::min);
        let pages = start.checked_next_multiple_of(PAGE_BYTES)?..end - end % PAGE_BYTES;
        (!pages.is_empty()).then_some(pages)
    });
    runs.max_by_key(|run| run.end - run.start)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn machine(regions: &[(Range<u64>, bool)]) -> Machine {
        let regions = regions.iter().cloned();
        let memory_map = regions.map(|(addresses, is_ram)| Region { addresses, is_ram }).collect();
        Machine { memory_map, ..Machine::new(Loader::Pvh) }
    }

    /// Has `parse` read what a loader left, with a few bytes changed each time.
    pub(crate) fn survives_damage(
        loaded: &[u8],
        parse: fn(std::vec::Vec<u8>) -> Result<Machine, BootError>,
    ) {
        let mut random = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut memory = loaded.to_vec();
            for _ in 0..4 {
                memory[random.usize(..loaded.len())] = random.u8(..);
            }
            let Ok(machine) = parse(memory) else { continue };
            accepted += 1;
            let free = machine.largest_free_range(MIB..6 * MIB);
            assert!(free.is_none_or(|free| free.start >= 6 * MIB));
        }
        assert!((1..5000).contains(&accepted));
    }

    #[test]
    fn touching_ram_is_joined_and_a_reservation_wins_over_it() {
        let machine = machine(&[
            (64 * MIB..128 * MIB, true),
            (0..64 * MIB, true),
            (120 * MIB - 1..121 * MIB, false),
        ]);
        assert_eq!(machine.largest_free_range(MIB..6 * MIB), Some(6 * MIB..120 * MIB - 4096));
    }

    #[test]
    fn boot_data_is_never_free() {
        let mut machine = machine(&[(0..u64::MAX, true)]);
        machine.command_line = b"ip=dhcp";
        machine.modules.push(vec![0; 10_000].leak()).unwrap();
        let free = machine.largest_free_range(MIB..2 * MIB).unwrap();
        assert_eq!(machine.boot_data().count(), 2);
        assert!(machine.boot_data().all(|data| data.end <= free.start));
    }

    #[test]
    fn a_machine_that_the_image_fills_has_nothing_free() {
        assert_eq!(machine(&[(0..6 * MIB, true)]).largest_free_range(MIB..6 * MIB), None);
    }

    #[test]
    fn the_largest_run_agrees_with_a_page_by_page_search() {
        const STEP_BYTES: u64 = PAGE_BYTES / 2;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut ranges = |count, longest| -> std::vec::Vec<_> {
                let range = |_| {
                    let start = random.u64(..60);
                    start * STEP_BYTES..(start + random.u64(..longest)) * STEP_BYTES
                };
                (0..count).map(range).collect()
            };
            let (ram, taken) = (ranges(5, 30), ranges(3, 6));
            let is_free = |page: u64| {
                [page * PAGE_BYTES, page * PAGE_BYTES + STEP_BYTES].iter().all(|address| {
                    ram.iter().any(|range| range.contains(address))
                        && !taken.iter().any(|range| range.contains(address))
                })
            };
            let longest = (0..50).map(|first| (first..).take_while(|&page| is_free(page)).count());

            let run = largest_run(ram.iter().cloned(), taken.iter().cloned()).unwrap_or(0..0);
            let mut pages = run.start / PAGE_BYTES..run.end / PAGE_BYTES;
            assert_eq!(Some(pages.clone().count()), longest.max(), "{ram:?} less {taken:?}");
            assert!(pages.all(is_free), "{ram:?} less {taken:?}");
        }
    }
}

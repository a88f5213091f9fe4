//! Turning a request into a command, with the list in memory that some need.

use bareib_platform::{Arena, BlockOperation, BlockRequest, DiskInfo, Extent, OutOfMemory};

use crate::command::Command;
use crate::shared::Shared;
use crate::{MAX_TRANSFER_BYTES, PAGE_BYTES};

/// A slot's PRP list, for every page but the first. Its size keeps it within one page.
const LIST_WORDS: usize = MAX_TRANSFER_BYTES / PAGE_BYTES;
const _: () = assert!(PAGE_BYTES.is_multiple_of(LIST_WORDS * size_of::<u64>()));

/// A page for every slot would take a megabyte for each drive.
const MAX_DEALLOCATIONS: usize = 32;
const PAGE_WORDS: usize = PAGE_BYTES / size_of::<u64>();

pub(crate) struct Composer {
    lists: Shared,
    /// Some drives read all 256 ranges of a deallocation, whatever its count says. So each has a
    /// page of its own, in which all ranges but the first stay empty.
    ranges: Shared,
    /// The slot that has each of those pages, and how many are taken.
    range_users: [Option<u8>; MAX_DEALLOCATIONS],
    deallocations: usize,
}

impl Composer {
    /// With a list for each of so many slots.
    pub(crate) fn new(arena: &mut Arena, slots: usize) -> Result<Self, OutOfMemory> {
        let mut ranges = Shared::new(arena, MAX_DEALLOCATIONS * PAGE_BYTES)?;
        ranges.clear();
        let lists = Shared::new(arena, slots * LIST_WORDS * size_of::<u64>())?;
        Ok(Self { lists, ranges, range_users: [None; _], deallocations: 0 })
    }

    /// Whether there is a page for another deallocation.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.deallocations < MAX_DEALLOCATIONS
    }

    /// Frees the page of a deallocation that is over.
    pub(crate) fn release_ranges(&mut self, index: u8) {
        if let Some(user) = self.range_users.iter_mut().find(|user| **user == Some(index)) {
            *user = None;
            self.deallocations -= 1;
        }
    }

    /// Gives `None` for a request beyond the disk's limits, which a command's fields would cut short
    /// and so turn into another.
    #[inline]
    pub(crate) fn compose(
        &mut self,
        index: u8,
        request: &BlockRequest,
        disk: &DiskInfo,
    ) -> Option<Command> {
        let fits =
            |extent: Extent, limit| (1..=limit).contains(&extent.blocks) && disk.holds(extent);
        let (namespace, list) = (disk.namespace, usize::from(index) * LIST_WORDS);
        let bytes = |extent: Extent| extent.blocks as usize * disk.block_bytes;
        Some(match request.operation {
            BlockOperation::Read(extent) if fits(extent, disk.max_transfer_blocks) => {
                Command::read(namespace, extent, self.describe(list, request, bytes(extent)))
            }
            BlockOperation::Write { extent, fua } if fits(extent, disk.max_transfer_blocks) => {
                let pages = self.describe(list, request, bytes(extent));
                Command::write(namespace, extent, pages).with_fua(fua)
            }
            BlockOperation::Flush => Command::flush(namespace),
            BlockOperation::Deallocate(extent) if fits(extent, disk.max_deallocate_blocks) => {
                let page = self.range_users.iter().position(Option::is_none)?;
                self.range_users[page] = Some(index);
                self.deallocations += 1;
                for (offset, word) in Command::range(extent).into_iter().enumerate() {
                    self.ranges.write(page * PAGE_WORDS + offset, word);
                }
                Command::deallocate(namespace, self.ranges.address_of(page * PAGE_WORDS))
            }
            BlockOperation::WriteZeroes { extent, fua, may_deallocate }
                if fits(extent, disk.max_zero_blocks) =>
            {
                Command::write_zeroes(
                    namespace,
                    extent,
                    may_deallocate && disk.zeroes_can_deallocate,
                )
                .with_fua(fua)
            }
            _ => return None,
        })
    }

    /// PRP1 and PRP2 for the request's data, with a list at `list` if it spans more than two pages.
    #[inline]
    fn describe(&mut self, list: usize, request: &BlockRequest, bytes: usize) -> [u64; 2] {
        const PAGE: u64 = PAGE_BYTES as u64;
        let buffer = request.buffer.as_ref().expect("a read or a write has a buffer");
        assert!(request.buffer_offset + bytes <= buffer.capacity(), "the buffer is too short");
        let start = buffer.address().offset(request.buffer_offset).0;
        let further_pages = ((start % PAGE + bytes as u64 - 1) / PAGE) as usize;
        let second = (start / PAGE + 1) * PAGE;
        match further_pages {
            0 => [start, 0],
            1 => [start, second],
            _ => {
                for page in 0..further_pages {
                    self.lists.write(list + page, second + page as u64 * PAGE);
                }
                [start, self.lists.address_of(list).0]
            }
        }
    }
}

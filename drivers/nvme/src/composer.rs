//! Turning a request into a command, with the list in memory that some need.

use bareib_platform::{Arena, BlockOperation, BlockRequest, DiskInfo, Extent, OutOfMemory};

use crate::command::Command;
use crate::shared::Shared;
use crate::{MAX_TRANSFER_BYTES, PAGE_BYTES};

/// A place's PRP list, for every page but the first. Its size keeps it within one page.
const LIST_WORDS: usize = MAX_TRANSFER_BYTES / PAGE_BYTES;
const _: () = assert!(PAGE_BYTES.is_multiple_of(LIST_WORDS * size_of::<u64>()));

pub(crate) struct Composer {
    lists: Shared,
}

impl Composer {
    /// With a list for each of so many places.
    pub(crate) fn new(arena: &mut Arena, places: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { lists: Shared::new(arena, places * LIST_WORDS * size_of::<u64>())? })
    }

    /// Gives `None` for a request beyond the disk's limits, which a command's fields would cut short
    /// and so turn into another.
    #[inline]
    pub(crate) fn compose(
        &mut self,
        index: u8,
        request: &BlockRequest,
        disk: &DiskInfo,
        can_deallocate: bool,
    ) -> Option<Command> {
        let fits =
            |extent: Extent, limit| (1..=limit).contains(&extent.blocks) && disk.holds(extent);
        let (namespace, list) = (disk.namespace, usize::from(index) * LIST_WORDS);
        let bytes = |extent: Extent| extent.blocks as usize * disk.block_bytes;
        Some(match request.operation {
            BlockOperation::Read(extent) if fits(extent, disk.max_transfer_blocks) => {
                Command::read(namespace, extent, self.describe(list, request, bytes(extent)))
            }
            BlockOperation::Write { extent, forced } if fits(extent, disk.max_transfer_blocks) => {
                let pages = self.describe(list, request, bytes(extent));
                Command::write(namespace, extent, pages).forced(forced)
            }
            BlockOperation::Flush => Command::flush(namespace),
            BlockOperation::Deallocate(extent) if fits(extent, disk.max_deallocate_blocks) => {
                for (offset, word) in Command::range(extent).into_iter().enumerate() {
                    self.lists.write(list + offset, word);
                }
                Command::deallocate(namespace, self.lists.address_of(list))
            }
            BlockOperation::WriteZeroes { extent, forced, may_deallocate }
                if fits(extent, disk.max_zero_blocks) =>
            {
                Command::write_zeroes(namespace, extent, may_deallocate && can_deallocate)
                    .forced(forced)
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

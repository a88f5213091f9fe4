//! BlueFlame: a driver writes a whole send entry to the card, which spares it the fetch.

use std::collections::BTreeMap;

use bareib_infiniband::{Qpn, wire_struct};

use crate::queue::send::BLOCK_BYTES;
use crate::violation::{Checked, require};

/// Half of a register. The halves are used in turn.
const BUFFER_BYTES: usize = 256;

wire_struct! {
    /// What BlueFlame adds to the start of a control segment.
    pub(crate) struct Head[8] {
        /// The entry's number in its queue.
        number: u16 = (1, 0, 16),
        qpn: Qpn = (4, 0, 24),
        size_segments: u8 = (7, 2, 6),
    }
}

struct Buffer {
    dwords: [[u8; 4]; BUFFER_BYTES / 4],
    /// A bit for each dword. Write combining may deliver them in any order.
    written: u64,
}

/// The buffers that are partly written, by UAR page and place on it.
#[derive(Default)]
pub(crate) struct BlueFlame(BTreeMap<(u32, usize), Buffer>);

impl BlueFlame {
    /// Takes a dword, and returns the entry once all of its 64-byte blocks are whole.
    pub(crate) fn write(&mut self, page: u32, offset: u64, value: u32) -> Checked<Option<Vec<u8>>> {
        let (place, dword) = (offset as usize / BUFFER_BYTES, offset as usize % BUFFER_BYTES / 4);
        let buffer =
            self.0.entry((page, place)).or_insert(Buffer { dwords: [[0; _]; _], written: 0 });
        let was_cut_short = buffer.written >> dword & 1 != 0;
        buffer.written = if was_cut_short { 0 } else { buffer.written } | 1 << dword;
        buffer.dwords[dword] = value.to_be_bytes();
        require!(!was_cut_short, BlueFlame, "a write on page {page} left a block unfinished");

        let bytes = buffer.dwords.as_flattened();
        let size = usize::from(Head::parse(bytes).unwrap_or_default().size_segments) * 16;
        let whole_dwords = size.next_multiple_of(BLOCK_BYTES).clamp(BLOCK_BYTES, BUFFER_BYTES) / 4;
        if (buffer.written.trailing_ones() as usize) < whole_dwords {
            return Ok(None);
        }
        let entry = bytes.get(..size).filter(|_| size > 0).map(<[u8]>::to_vec);
        self.0.remove(&(page, place));
        require!(entry.is_some(), BlueFlame, "an entry of {size} bytes, not 16 to {BUFFER_BYTES}");
        Ok(entry)
    }
}

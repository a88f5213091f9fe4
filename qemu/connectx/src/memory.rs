//! Address translation: the MTT, rings, and the buffers that lie in regions.

use std::collections::BTreeMap;
use std::ops::Range;

use bareib_infiniband::{Qpn, wire_struct};

use crate::Bus;
use crate::host::Host;
use crate::icm::{Icm, PAGE_BYTES, Table};
use crate::region::{Access, Mpt};
use crate::violation::{Checked, require};
use crate::window::Window;

const MTT_PRESENT: u64 = 1;
const PAGE_SHIFTS: Range<u32> = 12..44;

wire_struct! {
    /// A buffer named by a work request.
    pub(crate) struct Segment[16] {
        bytes: u32 = (0, 0, 32),
        key: u32 = (4, 0, 32),
        address: u64 = (8, 0, 64),
    }
}

/// What a queue may reach.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Domain {
    pub(crate) pd: u32,
    /// The queue pair, to which a window may be bound.
    pub(crate) qpn: Qpn,
    pub(crate) may_use_reserved_key: bool,
}

/// A list of pages in the MTT.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageList {
    first_entry: u64,
    pub(crate) page_shift: u32,
}

/// Host memory, as the card's tables lay it out.
pub(crate) struct Memory<B> {
    pub(crate) host: Host<B>,
    pub(crate) icm: Icm,
    pub(crate) regions: BTreeMap<u32, Mpt>,
    pub(crate) windows: BTreeMap<u32, Window>,
    pub(crate) reserved_key: Option<u32>,
}

impl<B: Bus> Memory<B> {
    /// The index of the MTT entry that lies `offset` bytes into the table.
    pub(crate) fn mtt_index(&self, offset: u64) -> Checked<u64> {
        let table = self.icm.table(Table::Mtt);
        require!(offset.is_multiple_of(8), MttEntry, "MTT offset {offset:#x} is not a byte offset");
        let index = offset / 8;
        require!(index >= table.reserved_entries, ReservedIndex, "MTT {index:#x} is reserved");
        require!(
            index < table.entries,
            MttEntry,
            "MTT offset {offset:#x} is beyond the table: offsets count from its start"
        );
        Ok(index)
    }

    pub(crate) fn page_list(&self, mtt_offset: u64, page_shift: u32) -> Checked<PageList> {
        require!(PAGE_SHIFTS.contains(&page_shift), MttEntry, "pages of 2^{page_shift} bytes");
        Ok(PageList { first_entry: self.mtt_index(mtt_offset)?, page_shift })
    }

    fn page_address(&mut self, list: PageList, page: u64) -> Checked<u64> {
        let index = list.first_entry + page;
        let is_in_table = index < self.icm.table(Table::Mtt).entries;
        require!(is_in_table, MttEntry, "MTT {index:#x} is beyond the table");
        let entry = u64::from_be_bytes(self.host.read_array(self.icm.locate(Table::Mtt, index)?)?);
        require!(
            entry % PAGE_BYTES == MTT_PRESENT,
            MttEntry,
            "MTT {index:#x} holds {entry:#x}, not a page's address with the present bit"
        );
        Ok(entry - MTT_PRESENT)
    }

    /// Stores entries in the MTT, from `first_offset` bytes into the table.
    pub(crate) fn write_mtt(&mut self, first_offset: u64, entries: &[[u8; 8]]) -> Checked {
        for (position, entry) in (0..).zip(entries) {
            let index = self.mtt_index(first_offset.saturating_add(8 * position))?;
            self.host.write(self.icm.locate(Table::Mtt, index)?, entry)?;
        }
        Ok(())
    }

    /// Calls `copy` for each physically contiguous piece of `part` of a segment, with the piece's
    /// address and its place within that part. The key is checked anew each time, so a region that
    /// is taken away in the middle of a message is not touched again.
    #[inline]
    fn walk(
        &mut self,
        (domain, access, segment): (Domain, Access, Segment),
        part: Range<usize>,
        mut copy: impl FnMut(&mut Host<B>, u64, Range<usize>) -> Checked,
    ) -> Checked {
        let (list, first_offset) = self.open(domain, access, segment)?;
        let Some(list) = list else {
            return copy(&mut self.host, first_offset + part.start as u64, 0..part.len());
        };
        for (page, within, piece) in list.pieces(first_offset + part.start as u64, part.len()) {
            let address = self.page_address(list, page)?.saturating_add(within);
            copy(&mut self.host, address, piece)?;
        }
        Ok(())
    }

    /// Reads from `offset` bytes into a segment. The bytes must lie within it.
    #[inline]
    pub(crate) fn gather(
        &mut self,
        source: (Domain, Access, Segment),
        offset: usize,
        into: &mut [u8],
    ) -> Checked {
        self.host.counters.dma_reads += u64::from(!into.is_empty());
        self.walk(source, offset..offset + into.len(), |host, address, piece| {
            host.read(address, &mut into[piece])
        })
    }

    /// Writes at `offset` bytes into a segment. The bytes must lie within it.
    #[inline]
    pub(crate) fn scatter(
        &mut self,
        target @ (_, access, _): (Domain, Access, Segment),
        offset: usize,
        bytes: &[u8],
    ) -> Checked {
        self.walk(target, offset..offset + bytes.len(), |host, address, piece| match access {
            Access::LocalWrite => host.write_payload(address, &bytes[piece]),
            // No completion follows, before which held bytes could land.
            _ => host.write(address, &bytes[piece]),
        })
    }
}

impl PageList {
    /// Cuts a range at page boundaries: each piece's page, offset in it, and place in the range.
    #[inline]
    fn pieces(self, offset: u64, bytes: usize) -> impl Iterator<Item = (u64, u64, Range<usize>)> {
        let page_bytes = 1_u64 << self.page_shift;
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < bytes).then(|| {
                let (start, at) = (done, offset + done as u64);
                let within = at & (page_bytes - 1);
                done += (bytes - done).min((page_bytes - within) as usize);
                (at >> self.page_shift, within, start..done)
            })
        })
    }
}

/// A queue's entries in host memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    list: PageList,
    first_byte: u64,
    log_entries: u32,
    log_stride: u32,
    /// The page that was used last, and its address. A card caches translations too.
    cached: Option<(u64, u64)>,
}

impl Ring {
    pub(crate) fn new(list: PageList, first_byte: u64, log_entries: u8, log_stride: u8) -> Self {
        let (log_entries, log_stride) = (log_entries.into(), log_stride.into());
        Self { list, first_byte, log_entries, log_stride, cached: None }
    }

    pub(crate) fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    pub(crate) fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The owner bit that marks entry number `count` as valid: the parity of its lap.
    pub(crate) fn lap_parity(&self, count: u32) -> bool {
        count & self.entries() != 0
    }

    #[inline]
    fn walk<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        count: u32,
        part: Range<usize>,
        mut access: impl FnMut(&mut Host<B>, u64, Range<usize>) -> Checked,
    ) -> Checked {
        let entry = self.first_byte + (u64::from(count & (self.entries() - 1)) << self.log_stride);
        for (page, within, piece) in self.list.pieces(entry + part.start as u64, part.len()) {
            let address = match self.cached {
                Some((cached, address)) if cached == page => address,
                _ => memory.page_address(self.list, page)?,
            };
            self.cached = Some((page, address));
            access(&mut memory.host, address.saturating_add(within), piece)?;
        }
        Ok(())
    }

    /// Reads from `offset` bytes into entry number `count`, which wraps round the ring.
    #[inline]
    pub(crate) fn read<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        count: u32,
        offset: usize,
        into: &mut [u8],
    ) -> Checked {
        self.walk(memory, count, offset..offset + into.len(), |host, address, piece| {
            host.read(address, &mut into[piece])
        })
    }

    #[inline]
    pub(crate) fn write<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        count: u32,
        offset: usize,
        bytes: &[u8],
    ) -> Checked {
        self.walk(memory, count, offset..offset + bytes.len(), |host, address, piece| {
            host.write(address, &bytes[piece])
        })
    }
}

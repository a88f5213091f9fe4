//! ICM, the virtual address space that holds the context tables, and the host pages behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::host::Host;
use crate::violation::{Checked, require, violation};
use crate::{Bus, Reserved};

pub(crate) const PAGE_BYTES: u64 = 4096;
/// The most pages that the card takes in all: 512 MiB.
pub(crate) const MAX_PAGES: u64 = 1 << 17;

/// The tables in ICM that the model uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    Qp,
    AlternatePath,
    Auxiliary,
    /// "RDMARC": for each queue pair, the reads and atomics that it may have to answer again.
    Replies,
    Srq,
    Cq,
    Eq,
    Mpt,
    Mtt,
    Multicast,
    QpControl,
    SrqControl,
    CqControl,
    EqControl,
}

impl Table {
    pub(crate) const ALL: [Self; 14] = [
        Self::Qp,
        Self::AlternatePath,
        Self::Auxiliary,
        Self::Replies,
        Self::Srq,
        Self::Cq,
        Self::Eq,
        Self::Mpt,
        Self::Mtt,
        Self::Multicast,
        Self::QpControl,
        Self::SrqControl,
        Self::CqControl,
        Self::EqControl,
    ];

    /// The size of an entry. The driver chooses that of RDMARC and MCG: this is the least.
    pub(crate) fn entry_bytes(self) -> u16 {
        match self {
            Self::Qp => 256,
            Self::Srq | Self::Cq | Self::Eq => 128,
            Self::Replies => 32,
            Self::Mtt => 8,
            Self::Auxiliary => 1,
            _ => 64,
        }
    }

    /// How many entries at the start are the firmware's.
    pub(crate) fn reserved_entries(self, reserved: &Reserved) -> u64 {
        let count = |log: u8| 1_u64 << (log & 0xf);
        match self {
            Self::Qp | Self::AlternatePath | Self::Auxiliary | Self::QpControl => {
                count(reserved.log_qps)
            }
            Self::Srq | Self::SrqControl => count(reserved.log_srqs),
            Self::Cq | Self::CqControl => count(reserved.log_cqs),
            Self::Eq | Self::EqControl => count(reserved.log_eqs),
            Self::Mpt => count(reserved.log_mpts),
            Self::Mtt => count(reserved.log_mtts),
            Self::Multicast | Self::Replies => 0,
        }
    }

    /// Every table in which an object of this kind has an entry.
    fn with_companions(self) -> &'static [Self] {
        match self {
            Self::Qp => &[Self::Qp, Self::AlternatePath, Self::Auxiliary, Self::QpControl],
            Self::Srq => &[Self::Srq, Self::SrqControl],
            Self::Cq => &[Self::Cq, Self::CqControl],
            Self::Eq => &[Self::Eq, Self::EqControl],
            Self::Mpt => &[Self::Mpt],
            Self::Replies => &[Self::Replies],
            _ => &[],
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Qp => "QP",
            Self::AlternatePath => "ALTC",
            Self::Auxiliary => "AUXC",
            Self::Replies => "RDMARC",
            Self::Srq => "SRQ",
            Self::Cq => "CQ",
            Self::Eq => "EQ",
            Self::Mpt => "MPT",
            Self::Mtt => "MTT",
            Self::Multicast => "MCG",
            Self::QpControl => "QP cMPT",
            Self::SrqControl => "SRQ cMPT",
            Self::CqControl => "CQ cMPT",
            Self::EqControl => "EQ cMPT",
        })
    }
}

/// Where a table lies in ICM.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub(crate) base: u64,
    pub(crate) entry_bytes: u64,
    pub(crate) entries: u64,
    pub(crate) reserved_entries: u64,
}

impl Extent {
    pub(crate) fn address_of(&self, index: u64) -> u64 {
        self.base.saturating_add(index * self.entry_bytes)
    }

    pub(crate) fn end(&self) -> u64 {
        self.address_of(self.entries)
    }
}

struct Page {
    physical: u64,
    /// How many live contexts and reserved ranges lie in it.
    users: u32,
}

#[derive(Default)]
pub(crate) struct Icm {
    /// By virtual page number.
    pages: BTreeMap<u64, Page>,
    /// Every physical page that the card holds, the firmware's included.
    held: BTreeSet<u64>,
    tables: [Extent; Table::ALL.len()],
}

impl Icm {
    pub(crate) fn table(&self, table: Table) -> &Extent {
        &self.tables[table as usize]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub(crate) fn hold(&mut self, physical: u64) -> Checked {
        let has_room = (self.held.len() as u64) < MAX_PAGES;
        require!(has_room, MapEntry, "the card takes at most {MAX_PAGES} pages");
        require!(self.held.insert(physical), MapEntry, "page {physical:#x} is already mapped");
        Ok(())
    }

    pub(crate) fn let_go(&mut self, physical: u64) {
        self.held.remove(&physical);
    }

    pub(crate) fn map(&mut self, address: u64, physical: u64) -> Checked {
        let number = address / PAGE_BYTES;
        require!(!self.pages.contains_key(&number), MapEntry, "ICM {address:#x} is already mapped");
        self.hold(physical)?;
        self.pages.insert(number, Page { physical, users: 0 });
        Ok(())
    }

    /// Drivers round the count up, so pages that are not mapped are passed over.
    pub(crate) fn unmap(&mut self, address: u64, pages: u32) -> Checked {
        let numbers = address / PAGE_BYTES..address / PAGE_BYTES + u64::from(pages);
        let used = self.pages.range(numbers.clone()).find(|(_, page)| page.users > 0);
        if let Some((number, _)) = used {
            let address = number * PAGE_BYTES;
            return Err(violation!(IcmBacking, "ICM {address:#x} holds a context in use"));
        }
        for (_, page) in self.pages.extract_if(numbers, |_, _| true) {
            self.held.remove(&page.physical);
        }
        Ok(())
    }

    /// Takes the tables into use. Their reserved entries, and all of the multicast table, must be
    /// backed from now on.
    pub(crate) fn open(&mut self, tables: [Extent; Table::ALL.len()]) -> Checked {
        self.tables = tables;
        for (table, extent) in Table::ALL.into_iter().zip(tables) {
            let entries =
                if table == Table::Multicast { extent.entries } else { extent.reserved_entries };
            for number in extent.base / PAGE_BYTES..extent.address_of(entries).div_ceil(PAGE_BYTES)
            {
                let Some(page) = self.pages.get_mut(&number) else {
                    self.close();
                    return Err(violation!(
                        IcmBacking,
                        "the first {entries} {table} entries must be mapped, but ICM {:#x} is not",
                        number * PAGE_BYTES
                    ));
                };
                page.users += 1;
            }
        }
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        self.tables = Default::default();
        self.pages.values_mut().for_each(|page| page.users = 0);
    }

    /// The physical address of an entry. No entry crosses a page boundary.
    #[inline]
    pub(crate) fn locate(&self, table: Table, index: u64) -> Checked<u64> {
        let address = self.table(table).address_of(index);
        match self.pages.get(&(address / PAGE_BYTES)) {
            Some(page) => Ok(page.physical + address % PAGE_BYTES),
            None => {
                Err(violation!(IcmBacking, "{table} {index:#x} at ICM {address:#x} is not mapped"))
            }
        }
    }

    /// Checks that the driver may make an object with this index, and that ICM backs it.
    pub(crate) fn check_usable(&self, kind: Table, index: u32) -> Checked {
        let Extent { entries, reserved_entries, .. } = *self.table(kind);
        require!(
            (reserved_entries..entries).contains(&index.into()),
            ReservedIndex,
            "{kind} {index:#x} is outside the usable range {reserved_entries:#x}..{entries:#x}"
        );
        kind.with_companions()
            .iter()
            .try_for_each(|&table| self.locate(table, index.into()).map(drop))
    }

    /// Keeps an object's pages mapped, and scribbles on its entries as a card's write-backs would.
    pub(crate) fn occupy<B: Bus>(&mut self, host: &mut Host<B>, kind: Table, index: u32) {
        self.count_users(kind, index, 1);
        let junk: [u8; 256] = host.junk();
        for &table in kind.with_companions() {
            let junk = &junk[..table.entry_bytes().into()];
            let outcome = self.locate(table, index.into()).and_then(|at| host.write(at, junk));
            host.note(outcome);
        }
    }

    pub(crate) fn vacate(&mut self, kind: Table, index: u32) {
        self.count_users(kind, index, -1);
    }

    fn count_users(&mut self, kind: Table, index: u32, change: i32) {
        for &table in kind.with_companions() {
            let number = self.table(table).address_of(index.into()) / PAGE_BYTES;
            if let Some(page) = self.pages.get_mut(&number) {
                page.users = page.users.saturating_add_signed(change);
            }
        }
    }
}

//! Reading a pool, judging it, and taking its volumes into service. Nothing is written here.

use core::ops::Range;
use core::task::Poll;

use bareib_platform::{DiskInfo, Instant};

use super::lane::Transfer;
use super::records::{self, Found, Header, Reader};
use super::table::{self, BACKUP, PRIMARY};
use super::{COPY_STARTS, MAX_VOLUMES, PoolFault, RECORDS_OFFSET, RETRY_INTERVAL, volume_area};
use crate::{IoError, Storage};

/// Enough for the header of the records, in whole blocks of any size.
const HEAD_BYTES: usize = 4096;

#[derive(Clone, Copy)]
enum Step {
    Table(usize),
    Head(usize),
    Rest(usize),
}

pub(super) struct Loading {
    step: Step,
    transfer: Option<Transfer>,
    tables: [table::Found; 2],
    copies: [Found; 2],
    /// Whether the first copy is being read again, because it has turned out to be the better.
    is_rereading: bool,
    error: Option<IoError>,
}

impl Default for Loading {
    fn default() -> Self {
        let (transfer, tables, copies, is_rereading, error) = Default::default();
        Self { step: Step::Table(BACKUP), transfer, tables, copies, is_rereading, error }
    }
}

fn generation(copy: Found) -> Option<u64> {
    if let Found::Whole(header) = copy { Some(header.generation) } else { None }
}

impl Loading {
    fn transfer_for_step(&self, disk: &DiskInfo, image: &[u8]) -> Transfer {
        let (copy, part) = match self.step {
            Step::Table(copy) => return table::transfer(copy, disk, false),
            Step::Head(copy) => (copy, 0..HEAD_BYTES),
            Step::Rest(copy) => {
                let bytes = records::length(&image[RECORDS_OFFSET..]).unwrap_or(0);
                (copy, HEAD_BYTES..bytes.next_multiple_of(HEAD_BYTES))
            }
        };
        Transfer {
            is_write: false,
            drive_byte: COPY_STARTS[copy] + part.start as u64,
            image: RECORDS_OFFSET + part.start..RECORDS_OFFSET + part.end,
        }
    }

    /// Takes in what a step has read. What could not be read counts as damaged. At the end, it
    /// gives the copy that the image holds, which is the better.
    fn finish_step(&mut self, disk: &DiskInfo, image: &[u8], is_read: bool) -> Option<usize> {
        let copy = match self.step {
            Step::Table(copy) => {
                if is_read {
                    self.tables[copy] = table::Found::read(image, copy, disk);
                }
                self.step = if copy == BACKUP { Step::Table(PRIMARY) } else { Step::Head(0) };
                return None;
            }
            Step::Head(copy) if is_read => {
                self.step = Step::Rest(copy);
                return None;
            }
            Step::Head(copy) | Step::Rest(copy) => copy,
        };
        self.copies[copy] =
            if is_read { records::read(&image[RECORDS_OFFSET..]).0 } else { Found::Damaged };
        let [first, second] = self.copies.map(generation);
        if self.is_rereading || (copy == 1 && second >= first) {
            return Some(copy);
        }
        (self.step, self.is_rereading) = (Step::Head(1 - copy), copy == 1);
        None
    }

    fn header(&self, copy: usize) -> Result<Header, PoolFault> {
        match (self.copies[copy], self.copies[1 - copy]) {
            (Found::Newer(format), _) | (_, Found::Newer(format)) => Err(PoolFault::Newer(format)),
            (Found::Whole(header), _) => Ok(header),
            (Found::Absent, Found::Absent) if !self.tables.iter().any(|it| it.is_pool) => {
                Err(PoolFault::Unformatted)
            }
            _ => Err(PoolFault::Damaged("neither copy of its records is whole")),
        }
    }

    /// A power cut tears one copy of the GPT at most, and leaves each header old or new. Anything
    /// else is the work of another program, which may have put data where we would write.
    fn check_tables(&self, header: &Header, table: u32) -> Result<(), PoolFault> {
        let [backup, primary] = self.tables;
        let is_foreign =
            |it: &table::Found| it.is_foreign(header.guid, [table, header.other_table]);
        let is_wiped = primary.header.is_none() && !primary.has_mbr;
        match () {
            () if header.is_formatting => Ok(()),
            () if self.tables.iter().any(is_foreign) => {
                Err(PoolFault::Damaged("another program has changed its partition table"))
            }
            () if is_wiped || !(backup.is_whole || primary.is_whole) => {
                Err(PoolFault::Damaged("its partition table is gone"))
            }
            () => Ok(()),
        }
    }
}

/// Returns how many volumes there are, if each lies in `area` and is apart from the others.
fn check_volumes(mut reader: Reader<'_>, area: Range<u64>) -> Result<usize, PoolFault> {
    let senseless = PoolFault::Damaged("its records make no sense");
    let mut seen = heapless::Vec::<_, MAX_VOLUMES>::new();
    while !reader.is_at_end() {
        let record = reader.volume(None).ok_or(senseless)?;
        let range = record.range();
        if range.end > area.end {
            return Err(PoolFault::Damaged("a volume reaches beyond the end of the drive"));
        }
        let collides = |(other, partition, guid): &(Range<u64>, _, _)| {
            (other.start < range.end && range.start < other.end)
                || *partition == record.partition
                || *guid == record.guid
        };
        if range.start < area.start || seen.iter().any(collides) {
            return Err(senseless);
        }
        seen.push((range, record.partition, record.guid)).map_err(|_| senseless)?;
    }
    Ok(seen.len())
}

impl Storage {
    /// Gives `loading` back until it is over.
    pub(super) fn advance_loading(
        &mut self,
        now: Instant,
        index: usize,
        mut loading: Loading,
    ) -> Option<Loading> {
        let disk = self.pool_disk(index).clone();
        let outcome = loop {
            if volume_area(&disk).is_empty() {
                break Err(PoolFault::Drive(crate::Unavailable::TooSmall));
            }
            let next = || loading.transfer_for_step(&disk, self.pools[index].image);
            let mut transfer =
                if loading.transfer.is_none() { next() } else { loading.transfer.take()? };
            let Poll::Ready(result) = self.transfer(now, index, &mut transfer) else {
                return Some(Loading { transfer: Some(transfer), ..loading });
            };
            loading.error = loading.error.or(result.err());
            if let Some(copy) = loading.finish_step(&disk, self.pools[index].image, result.is_ok())
            {
                break self.adopt(index, &disk, &loading, copy);
            }
        };
        let pool = &mut self.pools[index];
        pool.generation = loading.copies.map(generation).into_iter().flatten().max().unwrap_or(0);
        let fault = outcome.err().map(|it| loading.error.map_or(it, PoolFault::Unreadable));
        pool.retry_at = fault.and(loading.error).map(|_| now + RETRY_INTERVAL);
        if core::mem::replace(&mut pool.fault, fault) != fault {
            self.announce_pool(index);
        }
        self.review_volumes();
        None
    }

    fn adopt(
        &mut self,
        index: usize,
        disk: &DiskInfo,
        loading: &Loading,
        copy: usize,
    ) -> Result<(), PoolFault> {
        let header = loading.header(copy)?;
        if header.block_bytes as usize != disk.block_bytes {
            return Err(PoolFault::Damaged("it was made on a drive with another block size"));
        }
        let (vacancies, pool) = (self.vacancies().count(), &mut self.pools[index]);
        let (tables, records) = pool.image.split_at_mut(RECORDS_OFFSET);
        let (_, volumes) = records::read(records);
        let count = check_volumes(volumes.clone(), volume_area(disk))?;
        let mut reader = volumes.clone();
        let table =
            table::write(tables, disk, header.guid, core::iter::from_fn(|| reader.volume(None)));
        loading.check_tables(&header, table)?;
        if count > vacancies {
            return Err(PoolFault::TooManyVolumes);
        }

        let is_current =
            |copy: usize| loading.tables[copy].is_current(copy, disk, header.guid, table);
        (pool.guid, pool.other_table) = (header.guid, header.other_table);
        (pool.is_formatting, pool.first_copy) = (header.is_formatting, 1 - copy);
        pool.first_table = if loading.tables[PRIMARY].is_whole { BACKUP } else { PRIMARY };
        pool.needs_tables = !(is_current(BACKUP) && is_current(PRIMARY));
        pool.needs_records = pool.needs_tables
            || pool.is_formatting
            || generation(loading.copies[1 - copy]) != Some(header.generation);

        // The exports are filled from the image, so it leaves the pool for a moment.
        let image = core::mem::take(&mut pool.image);
        let (_, mut reader) = records::read(&image[RECORDS_OFFSET..]);
        for _ in 0..count {
            let id = self.vacancies().next().expect("they have been counted");
            let record = reader.volume(Some(&mut self.exports[id.0].reservations));
            self.open_volume(id, index, record.expect("it has been checked"));
        }
        self.pools[index].image = image;
        Ok(())
    }
}

//! Writing a pool's records and its GPT. Of each there are two copies, and one is always whole.

use core::task::Poll;

use bareib_platform::Instant;

use super::lane::Transfer;
use super::records::{self, Header};
use super::{COPY_STARTS, RECORDS_OFFSET, RETRY_INTERVAL, Saved, table};
use crate::{IoError, Storage};

pub(super) struct Saving {
    /// Both copies of the records, and then perhaps both of the GPT.
    transfers: heapless::Vec<Transfer, 4>,
    done: usize,
    /// Whether it has the change that is under way.
    commits: bool,
    table: u32,
}

impl Storage {
    /// Makes the image of a pool as it is, or as it will be after the change that waits for that.
    pub(super) fn begin_saving(&mut self, index: usize) -> Saving {
        let (disk, image) =
            (self.pool_disk(index).clone(), core::mem::take(&mut self.pools[index].image));
        let (status, pool) = (self.pool(index), &self.pools[index]);
        let change = self.change.as_ref().filter(|it| it.is_committing(index));
        let (target, commits) = (change.and_then(|it| it.volume), change.is_some());
        let others = status.volumes().filter(|it| Some(it.id()) != target);
        let others = others.filter_map(|it| Some((&it.volume()?.record, Some(&it.reservations))));
        let changed = change.and_then(|it| it.record.as_ref()).map(|record| {
            let old = target.map(|id| self.export(id)).filter(|it| it.volume().is_some());
            (record, old.map(|it| &it.reservations))
        });
        let volumes = others.chain(changed);

        let old_table = commits.then(|| table::write(image, &disk, pool.guid, status.records()));
        let table = table::write(image, &disk, pool.guid, volumes.clone().map(|it| it.0));
        let header = Header {
            generation: pool.generation + 1,
            guid: pool.guid,
            block_bytes: disk.block_bytes as u32,
            other_table: old_table.unwrap_or(pool.other_table),
            is_formatting: pool.is_formatting,
        };
        let bytes = records::write(&mut image[RECORDS_OFFSET..], header, volumes);

        let pool = &mut self.pools[index];
        (pool.image, pool.generation, pool.retry_at) = (image, header.generation, None);
        pool.needs_tables |= old_table.is_some_and(|old| old != table);
        let copies = [pool.first_copy, 1 - pool.first_copy].map(|copy| Transfer {
            is_write: true,
            drive_byte: COPY_STARTS[copy],
            image: RECORDS_OFFSET..RECORDS_OFFSET + bytes,
        });
        let tables =
            [pool.first_table, 1 - pool.first_table].map(|it| table::transfer(it, &disk, true));
        let transfers =
            copies.into_iter().chain(tables.into_iter().filter(|_| pool.needs_tables)).collect();
        self.mark_reservations(index, &[Saved::No, Saved::Failed], Saved::UnderWay);
        Saving { transfers, done: 0, commits, table }
    }

    /// Gives `saving` back until it is over.
    pub(super) fn advance_saving(
        &mut self,
        now: Instant,
        index: usize,
        mut saving: Saving,
    ) -> Option<Saving> {
        while let Some(transfer) = saving.transfers.get_mut(saving.done) {
            match self.transfer(now, index, transfer) {
                Poll::Pending => return Some(saving),
                Poll::Ready(Ok(())) => saving.done += 1,
                Poll::Ready(Err(error)) => {
                    self.fail_saving(now, index, &saving, error);
                    return None;
                }
            }
        }
        let pool = &mut self.pools[index];
        // Once there is a GPT, the records must say so, or they would excuse any other.
        (pool.needs_records, pool.needs_tables) = (core::mem::take(&mut pool.is_formatting), false);
        if pool.failure.take().is_some() {
            self.end_mirrors(index);
            self.announce_pool(index);
        }
        self.mark_reservations(index, &[Saved::UnderWay], Saved::Yes);
        if saving.commits {
            self.end_commit(Ok(()));
        }
        None
    }

    /// The drive may now have the old state or the new. The old goes on, and is saved when it can be.
    fn fail_saving(&mut self, now: Instant, index: usize, saving: &Saving, error: IoError) {
        let pool = &mut self.pools[index];
        match saving.done {
            1 => pool.first_copy = 1 - pool.first_copy,
            3 => pool.first_table = 1 - pool.first_table,
            _ => {}
        }
        if saving.commits {
            pool.other_table = saving.table;
        }
        let is_first = pool.failure.replace(error).is_none();
        pool.needs_records = true;
        pool.retry_at = Some(if is_first { now } else { now + RETRY_INTERVAL });
        self.counters.pool_save_failures += 1;
        if is_first {
            self.announce_pool(index);
        }
        self.mark_reservations(index, &[Saved::UnderWay], Saved::Failed);
        if saving.commits {
            self.end_commit(Err(error));
        }
    }

    fn mark_reservations(&mut self, index: usize, from: &[Saved], to: Saved) {
        let volumes = self.exports.iter_mut().filter(|it| it.is_in_pool(index));
        volumes.filter(|it| from.contains(&it.saved)).for_each(|it| it.saved = to);
    }

    /// After a move whose commit has failed, the drive now names the old place again.
    fn end_mirrors(&mut self, index: usize) {
        let is_changing = |id| self.change.as_ref().is_some_and(|it| it.is_about(id));
        let volumes = self.exports.iter_mut().filter(|it| it.is_in_pool(index));
        volumes.filter(|it| !is_changing(it.id())).for_each(|it| it.mirror = None);
    }
}

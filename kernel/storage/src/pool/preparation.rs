//! What a change does to the drive before it is saved. None of it touches a volume's blocks.

use core::ops::Range;
use core::task::{Poll, ready};

use bareib_platform::{Instant, Lba};

use super::lane::CHANGE;
use super::{ChangeError, Progress};
use crate::{BUFFER_BYTES, ExportId, Operation, Storage};

const CHUNK_BYTES: u64 = BUFFER_BYTES as u64;
/// How much one operation zeroes, which is how long Ctrl-C may have to wait.
const ZERO_BYTES: u64 = 64 << 20;
/// A drive of up to 1 GiB is read whole. Of a larger one, so many chunks are.
const MAX_SAMPLES: u64 = 8192;
/// Signatures lie near the two ends, so this many samples at each leave no gaps.
const END_SAMPLES: u64 = 512;

pub(super) enum Work {
    /// Makes sure that a drive of this size is blank.
    Scan {
        bytes: u64,
    },
    Zero(Range<u64>),
    /// Copies a volume, while its clients' writes go to both places.
    Move {
        volume: ExportId,
        from: Range<u64>,
        to: u64,
    },
    Flush,
}

pub(super) struct Preparation {
    work: heapless::Deque<Work, 4>,
    /// How many samples or bytes of the first are done.
    done: u64,
    /// Whether a move has read its chunk, and if so whether that is all zeroes.
    chunk_is_zero: Option<bool>,
}

impl Work {
    fn amount(&self) -> u64 {
        match self {
            Self::Scan { bytes } => bytes.div_ceil(CHUNK_BYTES).min(MAX_SAMPLES),
            Self::Zero(range) | Self::Move { from: range, .. } => range.end - range.start,
            Self::Flush => 1,
        }
    }
}

impl Preparation {
    /// `work`, of which there are up to three, and then a flush.
    pub(super) fn new(work: impl IntoIterator<Item = Work>) -> Self {
        let mut all = heapless::Deque::new();
        all.extend(work.into_iter().chain([Work::Flush]));
        Self { work: all, done: 0, chunk_is_zero: None }
    }

    pub(super) fn progress(&self) -> Option<Progress> {
        let work = self.work.front()?;
        let activity = match work {
            Work::Scan { .. } => "checking that the drive is blank",
            Work::Zero(_) => "zeroing",
            Work::Move { .. } => "moving the volume to where it has room",
            Work::Flush => return None,
        };
        let percent = u128::from(self.done) * 100 / u128::from(work.amount().max(1));
        Some(Progress { activity, percent: percent as u8 })
    }
}

/// The bytes of the sample with this number.
fn sample(bytes: u64, number: u64) -> Range<u64> {
    let (chunks, middle) = (bytes.div_ceil(CHUNK_BYTES), MAX_SAMPLES - 2 * END_SAMPLES);
    let chunk = match number.checked_sub(END_SAMPLES) {
        _ if chunks <= MAX_SAMPLES => number,
        None => number,
        Some(nth) if nth < middle => END_SAMPLES + nth * (chunks - 2 * END_SAMPLES) / middle,
        Some(_) => chunks - (MAX_SAMPLES - number),
    };
    chunk * CHUNK_BYTES..bytes.min((chunk + 1) * CHUNK_BYTES)
}

/// Where `data` is first anything but `fill`. It is compared in words, since most of it will be.
fn first_other(data: &[u8], fill: u8) -> Option<usize> {
    let word = data.as_chunks::<16>().0.iter().position(|word| *word != [fill; 16])? * 16;
    data[word..].iter().position(|&byte| byte != fill).map(|byte| word + byte)
}

impl Storage {
    pub(super) fn prepare(
        &mut self,
        now: Instant,
        pool: usize,
        preparation: &mut Preparation,
        is_abandoned: bool,
    ) -> Poll<Result<(), ChangeError>> {
        let lane = (pool, CHANGE);
        loop {
            let Preparation { work: queue, done, chunk_is_zero } = preparation;
            if is_abandoned && self.pools[pool].lanes[CHANGE].is_free() {
                return Poll::Ready(Err(ChangeError::Abandoned));
            }
            let Some(work) = queue.front() else { return Poll::Ready(Ok(())) };
            if *done >= work.amount() {
                (*done, _) = (0, queue.pop_front());
                continue;
            }
            match *work {
                Work::Scan { bytes } => {
                    let range = sample(bytes, *done);
                    let read = Operation::Read(self.blocks_of(pool, range.clone()));
                    ready!(self.run(now, lane, read)).map_err(ChangeError::Drive)?;
                    let data = self.pools[pool].lanes[CHANGE].data();
                    let data = &data[..(range.end - range.start) as usize];
                    // A drive may read what has never been written as ones.
                    if let Some(byte) = first_other(data, 0xff).and(first_other(data, 0)) {
                        return Poll::Ready(Err(ChangeError::NotBlank(range.start + byte as u64)));
                    }
                    *done += 1;
                }
                // A move that was given up may still have writes on their way to this range.
                Work::Zero(_) if self.mirrored_pieces > 0 => return Poll::Pending,
                Work::Zero(Range { start, end }) => {
                    let range = start + *done..end.min(start + *done + ZERO_BYTES);
                    ready!(self.run(now, lane, self.zeroes(pool, range)))
                        .map_err(ChangeError::Drive)?;
                    *done += ZERO_BYTES;
                }
                Work::Move { volume, from: Range { start, .. }, to } => {
                    let chunk = |start: u64| start + *done..start + *done + CHUNK_BYTES;
                    let (from, target) = (chunk(start), chunk(to));
                    let mirror = self.blocks_of(pool, to..to).start;
                    ready!(self.hold(volume, mirror));
                    ready!(self.copy_chunk(now, pool, (from, target), chunk_is_zero))?;
                    *done += CHUNK_BYTES;
                    // The volume's clients have a turn before the next chunk.
                    (self.exports[volume.0].is_held, self.has_progress) = (false, true);
                    return Poll::Pending;
                }
                Work::Flush => {
                    ready!(self.run(now, lane, Operation::Flush)).map_err(ChangeError::Drive)?;
                    *done += 1;
                }
            }
        }
    }

    fn zeroes(&self, pool: usize, range: Range<u64>) -> Operation {
        Operation::WriteZeroes {
            extent: self.blocks_of(pool, range),
            fua: true,
            may_deallocate: true,
        }
    }

    /// Is ready once none of a volume's I/O is on the drive, so that no write can fall between the
    /// reading of a chunk and its writing.
    fn hold(&mut self, volume: ExportId, mirror: Lba) -> Poll<()> {
        let export = &mut self.exports[volume.0];
        (export.is_held, export.mirror) = (true, Some(mirror));
        if export.pieces_in_flight == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    fn copy_chunk(
        &mut self,
        now: Instant,
        pool: usize,
        (from, to): (Range<u64>, Range<u64>),
        is_zero: &mut Option<bool>,
    ) -> Poll<Result<(), ChangeError>> {
        if is_zero.is_none() {
            let read = Operation::Read(self.blocks_of(pool, from));
            ready!(self.run(now, (pool, CHANGE), read)).map_err(ChangeError::Drive)?;
            *is_zero = Some(first_other(self.pools[pool].lanes[CHANGE].data(), 0).is_none());
        }
        let write = match is_zero {
            Some(true) => self.zeroes(pool, to),
            _ => Operation::Write { extent: self.blocks_of(pool, to), fua: true },
        };
        let result = ready!(self.run(now, (pool, CHANGE), write));
        *is_zero = None;
        Poll::Ready(result.map_err(ChangeError::Drive))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_rise_and_cover_both_ends_of_a_drive_of_any_size() {
        for bytes in [(12 << 20) + 512, 1 << 30, (1 << 30) + 4096, 8 << 40, i64::MAX as u64 & !511]
        {
            let count = Work::Scan { bytes }.amount();
            let all: Vec<_> = (0..count).map(|number| sample(bytes, number)).collect();
            assert!(all.is_sorted_by(|a, b| a.end <= b.start), "{bytes}");
            assert_eq!((all[0].start, all[all.len() - 1].end), (0, bytes));
            let covered: u64 = all.iter().map(|it| it.end - it.start).sum();
            assert!(covered == bytes || bytes > 1 << 30, "{bytes}");
        }
    }
}

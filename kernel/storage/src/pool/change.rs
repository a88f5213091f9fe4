//! One change to a pool, from its preparation to its end. A machine has one under way at a time.

use core::task::Poll;

use bareib_platform::Instant;

use super::preparation::Preparation;
use super::records::Record;
use super::{MAX_VOLUMES, PoolFault};
use crate::{ConfigError, ExportId, ExportName, IoError, Storage, size};

/// Why a change has not been made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChangeError {
    /// The outcome of another has not been taken yet.
    #[error("another change is under way")]
    Busy,
    /// The settings name no such pool.
    #[error("there is no such pool; `pool list` shows those of the settings")]
    NoPool,
    /// No pool that has been read has it.
    #[error("there is no such volume")]
    NoVolume,
    /// Several pools have a volume of that name.
    #[error("more than one pool has such a volume; name it as POOL/NAME")]
    Ambiguous,
    /// The pool cannot be used.
    #[error("the pool is not in use: {0}")]
    Pool(PoolFault),
    /// An earlier save has failed, and so have the attempts since.
    #[error("the pool's records cannot be saved: {0}")]
    Unsaved(IoError),
    /// Formatting would destroy something.
    #[error("the drive has data at byte {0}; `--force` destroys it")]
    NotBlank(u64),
    /// So it would a pool that cannot be used here.
    #[error("the drive has a pool ({0}); `--force` destroys it")]
    HasPool(PoolFault),
    /// Not even `--force` formats a pool that serves volumes.
    #[error("the pool has volumes; delete them first")]
    HasVolumes,
    /// The name is in use.
    #[error("the name is taken by `{0}`, which is an export or another pool's volume")]
    NameTaken(ExportName),
    /// The volume is there, but is not what was asked for.
    #[error("it exists, with {0}")]
    Exists(&'static str),
    /// The machine's table is full.
    #[error("there can be at most {MAX_VOLUMES} volumes")]
    TooManyVolumes,
    /// No free range is large enough.
    #[error(
        "no room: it needs {} in one piece, and the largest free range has {} ({} are free in all)",
        size(*wanted), size(*largest), size(*free)
    )]
    #[expect(missing_docs, reason = "the message says what they are, in bytes")]
    NoRoom { wanted: u64, largest: u64, free: u64 },
    /// Shrinking would cut off data.
    #[error("it has {} already, and a volume cannot shrink", size(*.0))]
    Smaller(u64),
    /// A volume needs a size.
    #[error("a volume cannot be empty")]
    Empty,
    /// Deleting it would pull a disk from under them.
    #[error("{0} clients are attached; `--force` ends their sessions")]
    InUse(usize),
    /// Its settings contradict each other, or the node's.
    #[error(transparent)]
    Rules(#[from] ConfigError),
    /// The drive failed before anything had changed.
    #[error("nothing has changed: {0}")]
    Drive(IoError),
    /// The drive failed while the change was being saved.
    #[error("it could not be saved, and is being undone: {0}")]
    Undone(IoError),
    /// It was given up before anything had changed.
    #[error("it was interrupted, and nothing has changed")]
    Abandoned,
}

/// How far a change has got with its preparation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing, such as `zeroing`.
    pub activity: &'static str,
    /// How much of that is done.
    pub percent: u8,
}

pub(super) enum Stage {
    Preparing(Preparation),
    /// It waits for the pool's records to be saved with it.
    Committing,
    /// It is on the drive. The volume's I/O must leave the place that it no longer has.
    Settling,
    Over(Result<(), ChangeError>),
}

pub(crate) struct Change {
    pub(super) pool: usize,
    /// The volume's export, or the vacancy for it. `None` if the pool is being formatted.
    pub(super) volume: Option<ExportId>,
    /// What the volume is to be. `None` if it is being deleted.
    pub(super) record: Option<Record>,
    pub(super) stage: Stage,
    pub(super) is_abandoned: bool,
}

impl Change {
    pub(super) fn is_committing(&self, pool: usize) -> bool {
        self.pool == pool && matches!(self.stage, Stage::Committing)
    }

    pub(super) fn is_settling(&self, pool: usize) -> bool {
        self.pool == pool && matches!(self.stage, Stage::Settling)
    }

    pub(super) fn is_about(&self, id: ExportId) -> bool {
        self.volume == Some(id) && !matches!(self.stage, Stage::Over(_))
    }

    pub(super) fn deletes(&self, id: ExportId) -> bool {
        self.is_about(id) && self.record.is_none()
    }
}

impl Storage {
    /// Takes the outcome of the change that has been begun. On success it has been made, and would
    /// survive a power cut. A service that uses disks is polled when there is one.
    pub fn finish_change(&mut self) -> Poll<Result<(), ChangeError>> {
        match self.change.take_if(|it| matches!(it.stage, Stage::Over(_))) {
            Some(Change { stage: Stage::Over(outcome), .. }) => Poll::Ready(outcome),
            _ => Poll::Pending,
        }
    }

    /// How far that change has got, while it does something that can take long.
    pub fn change_progress(&self) -> Option<Progress> {
        match &self.change.as_ref()?.stage {
            Stage::Preparing(preparation) => preparation.progress(),
            _ => None,
        }
    }

    /// Gives that change up, unless it is being saved already. Its outcome must still be taken.
    pub fn abandon_change(&mut self) {
        self.change.iter_mut().for_each(|it| it.is_abandoned = true);
    }

    pub(super) fn advance_change(&mut self, now: Instant) {
        let Some(mut change) = self.change.take() else { return };
        let id = change.volume;
        let outcome = match &mut change.stage {
            Stage::Preparing(it) => match self.prepare(now, change.pool, it, change.is_abandoned) {
                Poll::Ready(Ok(())) => self.commit(&mut change),
                other => other,
            },
            Stage::Settling => self.settle(&mut change).map(Ok),
            Stage::Committing | Stage::Over(_) => Poll::Pending,
        };
        self.has_pool_work |= !matches!(change.stage, Stage::Over(_));
        self.change = Some(change);
        if let Poll::Ready(outcome) = outcome {
            id.into_iter().for_each(|id| self.exports[id.0].mirror = None);
            self.end_change(outcome);
        }
    }

    fn commit(&mut self, change: &mut Change) -> Poll<Result<(), ChangeError>> {
        // Only one table that may be on the drive can be excused, so a failed save comes first.
        match (self.pools[change.pool].failure, &self.pools[change.pool].task) {
            (_, Some(_)) => {}
            (Some(error), _) if change.volume.is_some() => {
                return Poll::Ready(Err(ChangeError::Unsaved(error)));
            }
            _ if self.pools[change.pool].needs_records && change.volume.is_some() => {
                return match self.pool(change.pool).fault() {
                    Some(fault) => Poll::Ready(Err(ChangeError::Pool(fault))),
                    None => Poll::Pending,
                };
            }
            _ => change.stage = Stage::Committing,
        }
        Poll::Pending
    }

    pub(super) fn end_commit(&mut self, result: Result<(), IoError>) {
        match result {
            Ok(()) => self.change.iter_mut().for_each(|it| it.stage = Stage::Settling),
            Err(error) => self.end_change(Err(ChangeError::Undone(error))),
        }
    }

    fn settle(&mut self, change: &mut Change) -> Poll<()> {
        let Some(id) = change.volume else {
            self.pools[change.pool].fault = None;
            self.announce_pool(change.pool);
            return Poll::Ready(());
        };
        let export = &mut self.exports[id.0];
        let leaves_its_place = change.record.is_none() || export.mirror.is_some();
        export.is_held = leaves_its_place && export.pieces_in_flight > 0;
        if export.is_held {
            return Poll::Pending;
        }
        match (change.record.take(), &mut export.volume) {
            (Some(record), Some(volume)) => volume.record = record,
            (Some(record), None) => {
                export.reservations.restore(0, None);
                self.open_volume(id, change.pool, record);
            }
            (None, volume) => (*volume, export.rules_version) = (None, export.rules_version + 1),
        }
        Poll::Ready(())
    }

    fn end_change(&mut self, outcome: Result<(), ChangeError>) {
        let change = self.change.as_mut().expect("it is under way");
        change.stage = Stage::Over(outcome);
        if let Some(id) = change.volume {
            self.exports[id.0].is_held = false;
            if self.exports[id.0].volume.is_some() {
                self.apply_record(id);
            }
        }
        self.review_volumes();
    }
}

//! The state of one nexus, and what others may do to it.

use bareib_platform::DmaBuffer;
use bareib_storage::{BUFFER_BYTES, Client, Storage};

use super::task::{Epoch, Phase, PieceState, Queue, Task};
use crate::sense::Attentions;
use crate::{InitiatorPort, MAX_FUNCTIONS, QUEUE_DEPTH, TASK_WINDOW, TaskId};

pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) port: InitiatorPort,
    pub(crate) tasks: &'static mut [Task],
    /// Whether the transport has gone, and it only waits for the drive and for its loans.
    pub(crate) is_closed: bool,
    /// Its tasks wait until the drive has finished with those aborted up to then.
    pub(crate) fence: Option<Epoch>,
    /// Whether its initiator has said that it is leaving.
    pub(crate) has_logged_out: bool,
    /// Whether its initiator has probed the disk during this boot.
    pub(crate) has_probed: bool,
    /// Whether it knew a RAM disk before a restart.
    pub(super) is_stale: bool,
    pub(super) max_receives: usize,
    pub(super) attentions: Attentions,
    /// Its disk's size, and whether that was read-only, at the last look.
    seen: Option<(u64, bool)>,
    pub(super) free: heapless::Vec<TaskId, QUEUE_DEPTH>,
    pub(super) next_serial: u64,
    /// How many tasks are barriers, are dormant, have been aborted, and wait for others' aborts.
    pub(super) barriers: usize,
    pub(super) dormant: usize,
    pub(super) aborted: usize,
    pub(super) awaiting: usize,
    /// The tags of unanswered task management functions, with what each waits for.
    pub(super) functions: heapless::Deque<(u32, Epoch), MAX_FUNCTIONS>,
    /// Tasks that may have an event, that need a buffer, and that need room to submit.
    pub(super) outbox: Queue,
    pub(super) wants_buffer: Queue,
    pub(super) wants_room: Queue,
    pub(super) operations: usize,
    /// Chunks that are being sent, that are offered or solicited, and that are claimed.
    pub(super) sending: usize,
    pub(super) soliciting: usize,
    pub(super) claimed: usize,
    /// How many of those are with a card.
    pub(crate) loans: usize,
    /// Kept for unsolicited data while other data is solicited, which may lie behind it.
    pub(super) spare: Option<DmaBuffer>,
    /// The task whose unsolicited data holds up the stream.
    pub(super) waiting_claim: Option<TaskId>,
    /// Whether the oldest wish for a buffer is to solicit, and nothing is being solicited.
    pub(super) is_write_starved: bool,
}

impl Session {
    /// Owes the initiator a unit attention for what has changed about its disk since the last call.
    pub(crate) fn review_disk(&mut self, storage: &Storage) {
        let (export, disk) = super::export_of(storage, self);
        let (blocks, is_read_only) = (disk.blocks, export.is_read_only());
        let Some(before) = self.seen.replace((blocks, is_read_only)) else { return };
        if before.0 != blocks {
            self.attentions |= Attentions::CAPACITY_CHANGED;
        }
        if before.1 != is_read_only {
            self.attentions |= Attentions::MODES_CHANGED;
        }
    }

    pub(crate) fn new(
        client: Client,
        port: InitiatorPort,
        tasks: &'static mut [Task],
        max_receives: usize,
    ) -> Self {
        Self {
            client,
            port,
            tasks,
            is_closed: false,
            fence: None,
            has_logged_out: false,
            has_probed: false,
            is_stale: false,
            max_receives: max_receives.clamp(1, TASK_WINDOW),
            // It cannot know what has happened since its last session, a reboot included.
            attentions: Attentions::POWER_ON_OR_RESET,
            seen: None,
            free: ids().rev().collect(),
            next_serial: 0,
            barriers: 0,
            dormant: 0,
            aborted: 0,
            awaiting: 0,
            functions: heapless::Deque::new(),
            outbox: Queue::new(),
            wants_buffer: Queue::new(),
            wants_room: Queue::new(),
            operations: 0,
            sending: 0,
            soliciting: 0,
            claimed: 0,
            loans: 0,
            spare: None,
            waiting_claim: None,
            is_write_starved: false,
        }
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.free.len()
    }

    /// Whether a poll has nothing to do for it.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.free.is_full() && self.fence.is_none() && !self.is_closed
    }

    /// Whether neither the transport nor the drive has any more use for it.
    #[inline]
    pub(crate) fn is_gone(&self) -> bool {
        self.is_closed && self.operations + self.loans == 0
    }

    pub(crate) fn find(&self, tag: u32) -> Option<TaskId> {
        ids().find(|id| {
            let state = &self.tasks[id.index()].state;
            state.is_live() && state.command.tag == tag
        })
    }

    #[inline]
    pub(crate) fn has_task_events(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// What its oldest task management function waits for, once its own aborted tasks have ended.
    #[inline]
    pub(crate) fn answerable(&self) -> Option<Epoch> {
        let &(_, epoch) = self.functions.front()?;
        self.aborted_by(epoch).next().is_none().then_some(epoch)
    }

    /// Whether the drive has finished with its tasks that were aborted up to `epoch`.
    pub(crate) fn is_drained(&self, epoch: Epoch) -> bool {
        self.aborted_by(epoch).all(|task| task.state.operations == 0)
    }

    fn aborted_by(&self, epoch: Epoch) -> impl Iterator<Item = &Task> {
        let tasks = if self.aborted > 0 { &self.tasks[..] } else { &[] };
        tasks.iter().filter(move |task| task.state.aborted.is_some_and(|it| it <= epoch))
    }

    /// Returns whether there was such a task, and it had not been aborted before.
    pub(super) fn abort(&mut self, storage: &mut Storage, id: TaskId, epoch: Epoch) -> bool {
        let state = &mut self.tasks[id.index()].state;
        if !state.is_live() || state.aborted.is_some() {
            return false;
        }
        state.aborted = Some(epoch);
        self.aborted += 1;
        self.awaiting -= usize::from(state.awaits.take().is_some());
        self.wind_down(storage, id);
        self.outbox.push(id);
        storage.wake();
        true
    }

    /// Returns how many were aborted.
    pub(super) fn abort_all(
        &mut self,
        storage: &mut Storage,
        epoch: Epoch,
        except: Option<TaskId>,
    ) -> u64 {
        ids().filter(|&id| Some(id) != except && self.abort(storage, id, epoch)).count() as u64
    }

    /// Frees what a doomed task holds, but for what the drive and the transport have.
    pub(super) fn wind_down(&mut self, storage: &mut Storage, id: TaskId) {
        let state = &mut self.tasks[id.index()].state;
        self.dormant -= usize::from(state.phase == Phase::Dormant);
        state.phase = Phase::Enabled;
        self.waiting_claim.take_if(|waiting| *waiting == id);
        for slot in 0..TASK_WINDOW {
            match self.tasks[id.index()].pieces[slot].state {
                PieceState::Offered => self.soliciting -= 1,
                PieceState::Arrived | PieceState::Ready | PieceState::Finished => {}
                _ => continue,
            }
            self.free_piece(storage, id, slot);
        }
        self.settle_spare(storage);
    }

    #[inline]
    pub(super) fn free_piece(&mut self, storage: &mut Storage, id: TaskId, slot: usize) {
        let task = &mut self.tasks[id.index()];
        task.state.pieces_in_use -= 1;
        task.pieces[slot].state = PieceState::Free;
        if let Some(buffer) = task.pieces[slot].buffer.take() {
            self.release(storage, buffer);
        }
    }

    #[inline]
    pub(super) fn release(&mut self, storage: &mut Storage, buffer: DmaBuffer) {
        if self.spare.is_none() && self.needs_spare() && buffer.capacity() == BUFFER_BYTES {
            self.spare = Some(buffer);
            storage.wake();
        } else {
            storage.return_buffer(&self.client, buffer);
        }
    }

    #[inline]
    pub(super) fn settle_spare(&mut self, storage: &mut Storage) {
        if !self.needs_spare()
            && let Some(spare) = self.spare.take()
        {
            storage.return_buffer(&self.client, spare);
        }
    }

    #[inline]
    fn needs_spare(&self) -> bool {
        self.soliciting > 0 || self.waiting_claim.is_some()
    }

    /// Whether something is under way that needs no more input from the initiator.
    pub(super) fn moves_by_itself(&self) -> bool {
        self.operations + self.sending + self.awaiting > 0
            || self.fence.is_some()
            || !self.outbox.is_empty()
    }

    #[inline]
    pub(crate) fn sent(&mut self, storage: &mut Storage, buffer: DmaBuffer) {
        self.sending -= 1;
        self.release(storage, buffer);
    }
}

pub(super) fn ids() -> impl DoubleEndedIterator<Item = TaskId> {
    (0..QUEUE_DEPTH as u8).map(TaskId)
}

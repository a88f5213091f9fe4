//! One command on its way.

use bareib_platform::DmaBuffer;

use crate::commands::Plan;
use crate::commands::work::Progress;
use crate::{Attribute, Command, QUEUE_DEPTH, Residual, Sense, Status, TASK_WINDOW, TaskId};

/// Counts a unit's aborts. To wait for one is to wait for all earlier ones too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(pub(crate) u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Free,
    /// It waits for its turn, and its CDB has not been looked at.
    Dormant,
    Enabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum PieceState {
    #[default]
    Free,
    /// The transport is filling it with unsolicited data.
    Claimed,
    /// It has unsolicited data, and the task has not yet made anything of that.
    Arrived,
    /// It waits for the transport to solicit its data.
    Offered,
    Solicited,
    /// It waits for its next operation to be submitted.
    Ready,
    Running,
    /// It waits for the transport to send it.
    Finished,
}

/// One buffer's worth of a task's data.
#[derive(Debug, Default)]
pub(super) struct Piece {
    pub(super) state: PieceState,
    /// `None` while the transport or the drive has it.
    pub(super) buffer: Option<DmaBuffer>,
    pub(super) progress: Progress,
    /// How much of it came unasked.
    pub(super) filled: u32,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) command: Command,
    /// Its slot in the order of arrival.
    pub(super) serial: u64,
    pub(super) plan: Plan,
    /// The bytes that it works on, that have been given to pieces, and that have been moved.
    pub(super) total: u32,
    pub(super) assigned: u32,
    pub(super) moved: u32,
    /// Pieces that are not free, pieces that the transport is filling, and running operations.
    pub(super) pieces_in_use: u8,
    pub(super) lent: u8,
    pub(super) operations: u8,
    pub(super) expects_unsolicited: bool,
    pub(super) is_recalled: bool,
    pub(super) failure: Option<Status>,
    pub(super) aborted: Option<Epoch>,
    /// It ends only when the drive has finished with the tasks aborted up to then.
    pub(super) awaits: Option<Epoch>,
}

#[derive(Debug, Default)]
pub(crate) struct Task {
    pub(super) state: State,
    pub(super) pieces: [Piece; TASK_WINDOW],
}

impl Task {
    #[inline]
    pub(super) fn find(&self, state: PieceState) -> Option<usize> {
        self.pieces.iter().position(|piece| piece.state == state)
    }

    /// The piece in this state that comes first in the data.
    #[inline]
    pub(super) fn earliest(&self, state: PieceState) -> Option<usize> {
        let slots = (0..TASK_WINDOW).filter(|&slot| self.pieces[slot].state == state);
        slots.min_by_key(|&slot| self.pieces[slot].progress.base)
    }

    /// The piece whose turn it is to be sent.
    #[inline]
    pub(super) fn sendable(&self) -> Option<usize> {
        self.earliest(PieceState::Finished)
            .filter(|&slot| self.pieces[slot].progress.base == self.state.moved)
    }
}

impl State {
    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.phase != Phase::Free
    }

    /// Whether younger simple tasks wait for it.
    #[inline]
    pub(super) fn is_barrier(&self) -> bool {
        matches!(self.command.attribute, Attribute::Ordered | Attribute::HeadOfQueue)
    }

    /// Whether it is to start nothing more.
    #[inline]
    pub(super) fn is_doomed(&self) -> bool {
        self.failure.is_some() || self.aborted.is_some()
    }

    /// Whether only its last event remains.
    #[inline]
    pub(super) fn is_over(&self) -> bool {
        let is_done = self.assigned == self.total && self.plan.prelude.is_none();
        self.phase == Phase::Enabled
            && self.pieces_in_use == 0
            && self.operations == 0
            && (self.aborted.is_some()
                || ((is_done || self.failure.is_some())
                    && !self.expects_unsolicited
                    && self.awaits.is_none()))
    }

    #[inline]
    pub(super) fn residual(&self) -> Residual {
        let (wanted, expected) = (self.plan.data, self.command.transfer);
        let excess = wanted.in_bytes().saturating_sub(expected.in_bytes())
            + wanted.out_bytes().saturating_sub(expected.out_bytes());
        let tells_of_excess =
            self.failure.is_none_or(|it| it == Sense::INVALID_INFORMATION_UNIT.into());
        match expected.in_bytes() + expected.out_bytes() - self.moved {
            _ if excess > 0 && tells_of_excess => Residual::Overflow(excess),
            0 => Residual::None,
            unused => Residual::Underflow(unused),
        }
    }
}

/// Tasks in the order in which they joined, each at most once. An entry may outlive its task, and
/// then only causes a needless look at the next one in that slot.
pub(super) struct Queue {
    order: heapless::Deque<TaskId, QUEUE_DEPTH>,
    members: [bool; QUEUE_DEPTH],
}

impl Queue {
    pub(super) const fn new() -> Self {
        Self { order: heapless::Deque::new(), members: [false; QUEUE_DEPTH] }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub(super) fn front(&self) -> Option<TaskId> {
        self.order.front().copied()
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskId) {
        if !core::mem::replace(&mut self.members[task.index()], true) {
            self.order.push_back(task).expect("there is room for each task once");
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<TaskId> {
        self.order.pop_front().inspect(|task| self.members[task.index()] = false)
    }
}

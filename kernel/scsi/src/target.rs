//! What transports call.
#![allow(unused_variables, dead_code)]

use bareib_platform::{Arena, Instant, OutOfMemory};
use bareib_storage::{Client, ExportId, Storage};

use crate::{
    Chunk, Command, Counters, DeliveryFailure, Event, Function, FunctionResponse, InitiatorPort,
    Lun, TaskId, Unsolicited,
};

/// One initiator port's session with one target.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a nexus keeps its place until it is closed"]
pub struct Nexus {
    index: usize,
    export: ExportId,
}

impl Nexus {
    /// The export that is its LUN 0.
    pub fn export(&self) -> ExportId {
        self.export
    }
}

/// The targets of all exports.
pub struct Scsi {
    counters: Counters,
}

impl Scsi {
    /// Takes room for a nexus for each of `storage`'s clients from `arena`.
    pub fn new(arena: &mut Arena, storage: &Storage) -> Result<Self, OutOfMemory> {
        Ok(Self { counters: Counters::default() })
    }

    /// Takes in what the drives have finished, and moves tasks on. It has no deadlines of its own.
    pub fn poll(&mut self, now: Instant, storage: &mut Storage) {}

    /// Begins a nexus. A task has up to `max_receives` chunks from [`Event::Receive`] at once, but at
    /// least one and at most [`TASK_WINDOW`](crate::TASK_WINDOW).
    ///
    /// The transport closes an earlier nexus of the same port and export first. The new one's tasks
    /// wait until the drive has finished with the old one's.
    pub fn open(&mut self, client: Client, port: InitiatorPort, max_receives: usize) -> Nexus {
        unimplemented!()
    }

    /// Ends a nexus, by logout or by loss: aborts its tasks, ends its RESERVE, and detaches its client
    /// once the drive has finished with them. Every chunk must have been given back.
    pub fn close(&mut self, storage: &mut Storage, nexus: Nexus) {}

    /// How many more tasks the nexus can have. Only [`start`](Self::start) makes this smaller.
    pub fn room(&self, nexus: &Nexus) -> usize {
        0
    }

    /// The task that has this [`Command::tag`]. This is a search.
    pub fn find(&self, nexus: &Nexus, tag: u32) -> Option<TaskId> {
        None
    }

    /// Makes a task of the next command in the initiator's order, or returns `None` if there is no
    /// [`room`](Self::room).
    pub fn start(
        &mut self,
        now: Instant,
        storage: &mut Storage,
        nexus: &Nexus,
        command: &Command,
    ) -> Option<TaskId> {
        None
    }

    /// Asks where a task's unsolicited data goes, when its first byte is next in the stream.
    pub fn claim_unsolicited(
        &mut self,
        storage: &mut Storage,
        nexus: &Nexus,
        task: TaskId,
    ) -> Unsolicited {
        Unsolicited::Discard
    }

    /// Says that no more unsolicited data will come for a task that has not ended, and gives back its
    /// chunk, if it got one. `filled` is how many bytes came. The rest will be solicited.
    pub fn end_unsolicited(
        &mut self,
        now: Instant,
        storage: &mut Storage,
        nexus: &Nexus,
        task: TaskId,
        chunk: Option<Chunk>,
        filled: Result<usize, DeliveryFailure>,
    ) {
    }

    /// Gives back the chunk of an [`Event::Receive`], filled completely unless `result` is an error.
    pub fn received(
        &mut self,
        now: Instant,
        storage: &mut Storage,
        nexus: &Nexus,
        chunk: Chunk,
        result: Result<(), DeliveryFailure>,
    ) {
    }

    /// Gives back the chunk of an [`Event::Send`], whether or not it was sent. Its task may have ended.
    pub fn sent(&mut self, storage: &mut Storage, nexus: &Nexus, chunk: Chunk) {}

    /// Begins a task management function. Returns its answer, or `None` if that will come as an
    /// [`Event::Managed`] with `tag`.
    pub fn manage(
        &mut self,
        storage: &mut Storage,
        nexus: &Nexus,
        tag: u32,
        lun: Lun,
        function: Function,
    ) -> Option<FunctionResponse> {
        None
    }

    /// Whether [`next_event`](Self::next_event) may have anything. This is cheap.
    pub fn has_events(&self, nexus: &Nexus) -> bool {
        false
    }

    /// What to do next. A transport asks only when it can act on the answer: events wait here.
    pub fn next_event(
        &mut self,
        now: Instant,
        storage: &mut Storage,
        nexus: &Nexus,
    ) -> Option<Event> {
        None
    }

    /// What has been done and refused.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}

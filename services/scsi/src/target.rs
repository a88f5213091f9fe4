//! What transports call.

use bareib_platform::{Arena, DmaBuffer, Fifo, IndexSet, Instant, OutOfMemory};
use bareib_storage::{Client, ExportId, Storage, Transports};

use crate::engine::{Engine, Session, Task, Unit, pass_on_notice};
use crate::{
    Chunk, Command, Counters, DeliveryFailure, Event, Function, FunctionResponse, InitiatorPort,
    Loan, Lun, QUEUE_DEPTH, TaskId, Unsolicited,
};

/// One initiator port's session with one target.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a nexus keeps its slot until it is closed"]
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
    units: &'static mut [Unit],
    sessions: &'static mut [Option<Session>],
    /// No session lies at or beyond this slot.
    end: usize,
    /// Every session that is not idle is among these.
    busy: IndexSet,
    idle_tables: Fifo<&'static mut [Task]>,
    /// The exports' count of changes at the last look.
    changes_seen: u64,
    counters: Counters,
}

impl Scsi {
    /// Takes room for a nexus for each of `storage`'s clients, at most 1024, from `arena`.
    pub fn new(arena: &mut Arena, storage: &Storage) -> Result<Self, OutOfMemory> {
        let clients = storage.max_clients();
        let mut idle_tables = Fifo::new(arena, clients)?;
        for _ in 0..clients {
            idle_tables.push(arena.defaults(QUEUE_DEPTH)?).expect("there is room for each");
        }
        Ok(Self {
            units: arena.table(storage.max_exports(), |arena, _| Unit::new(arena))?,
            changes_seen: 0,
            sessions: arena.defaults(clients)?,
            end: 0,
            busy: IndexSet::default(),
            idle_tables,
            counters: Counters::default(),
        })
    }

    /// Takes in what the drives have finished, and moves tasks on. It has no deadlines of its own.
    pub fn poll(&mut self, now: Instant, storage: &mut Storage) {
        if core::mem::replace(&mut self.changes_seen, storage.changes()) != storage.changes() {
            self.sessions.iter_mut().flatten().for_each(|session| session.review_disk(storage));
        }
        // NVMe hosts share the reservations.
        while let Some((export, port, notice)) = storage.next_reservation_notice(Transports::SCSI) {
            let epoch = self.units[export.index()].next_epoch();
            let sessions = self.sessions.iter_mut().flatten();
            for session in sessions.filter(|it| it.client.export() == export) {
                if *session.port.registrant() == port {
                    self.counters.scsi_tasks_aborted +=
                        pass_on_notice(storage, session, notice, epoch);
                }
            }
        }
        let mut from = 0;
        while let Some(index) = self.busy.first_from(from) {
            from = index + 1;
            if self.sessions[index].as_ref().is_some_and(|session| !session.is_idle()) {
                self.engine(storage, index).poll(now);
                self.remove_if_gone(storage, index);
            } else {
                self.busy.remove(index);
            }
        }
    }

    /// Begins a nexus. A task has up to `max_receives` chunks from [`Event::Receive`] at once, but at
    /// least one and at most [`TASK_WINDOW`](crate::TASK_WINDOW).
    ///
    /// The transport closes an earlier nexus of the same port and export first. The new one's tasks
    /// wait until the drive has finished with the old one's.
    pub fn open(
        &mut self,
        storage: &mut Storage,
        client: Client,
        port: InitiatorPort,
        max_receives: usize,
    ) -> Nexus {
        let export = client.export();
        self.units[export.index()].follow(storage.export(export));
        storage.identify(&client, port.initiator());
        storage.set_registrant(&client, port.registrant().clone());
        let is_predecessor =
            |it: &Session| it.is_closed && it.client.export() == export && it.port == port;
        let has_predecessor = self.sessions.iter().flatten().any(is_predecessor);
        let slot =
            self.sessions.iter().position(Option::is_none).zip(self.idle_tables.pop_newest());
        let (index, tasks) = slot.expect("there is a slot for each client");
        let session = self.sessions[index].insert(Session::new(client, port, tasks, max_receives));
        session.review_disk(storage);
        session.fence = has_predecessor.then_some(self.units[export.index()].epoch);
        self.end = self.end.max(index + 1);
        self.engine(storage, index).inherit_probe();
        Nexus { index, export }
    }

    /// Says that a new nexus goes on from an earlier one. If that was before the machine last
    /// started, it gets errors for what may have been lost.
    pub fn resume(&mut self, now: Instant, storage: &mut Storage, nexus: &Nexus) {
        self.engine(storage, nexus.index).resume(now);
    }

    /// Says that the initiator is leaving in good order, and will not resume this nexus.
    pub fn log_out(&mut self, nexus: &Nexus) {
        self.sessions[nexus.index].as_mut().expect("the nexus is open").has_logged_out = true;
    }

    /// Ends a nexus, by logout or by loss: aborts its tasks, ends its RESERVE, and detaches its client
    /// once the drive has finished with them. Every chunk must have been given back or lent.
    pub fn close(&mut self, storage: &mut Storage, nexus: Nexus) {
        self.engine(storage, nexus.index).close();
        self.remove_if_gone(storage, nexus.index);
    }

    /// Why the transport must end a nexus, if [it must](Storage::revocation).
    pub fn revocation(&self, storage: &Storage, nexus: &Nexus) -> Option<&'static str> {
        storage.revocation(&self.session(nexus).client)
    }

    /// How many more tasks the nexus can have. Only [`start`](Self::start) makes this smaller.
    #[inline]
    pub fn room(&self, nexus: &Nexus) -> usize {
        self.session(nexus).room()
    }

    /// The task that has this [`Command::tag`]. This is a search.
    pub fn find(&self, nexus: &Nexus, tag: u32) -> Option<TaskId> {
        self.session(nexus).find(tag)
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
        self.engine(storage, nexus.index).start(now, command)
    }

    /// Asks where a task's unsolicited data goes, when its first byte is next in the stream.
    pub fn claim_unsolicited(
        &mut self,
        storage: &mut Storage,
        nexus: &Nexus,
        task: TaskId,
    ) -> Unsolicited {
        self.engine(storage, nexus.index).claim_unsolicited(task)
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
        self.engine(storage, nexus.index).end_unsolicited(now, task, chunk, filled);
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
        self.engine(storage, nexus.index).received(now, chunk, result);
    }

    /// Gives back the chunk of an [`Event::Send`], whether or not it was sent. Its task may have ended.
    pub fn sent(&mut self, storage: &mut Storage, nexus: &Nexus, chunk: Chunk) {
        self.sessions[nexus.index].as_mut().expect("the nexus is open").sent(storage, chunk.buffer);
    }

    /// Takes the buffer out of the chunk of an [`Event::Send`] or an [`Event::Receive`], for a card.
    /// The nexus can be closed meanwhile. Its client then stays until the loan is repaid.
    #[inline]
    pub fn lend(&mut self, nexus: &Nexus, chunk: Chunk) -> (Loan, DmaBuffer) {
        self.sessions[nexus.index].as_mut().expect("the nexus is open").loans += 1;
        Loan::new(nexus.index, chunk)
    }

    /// Gives back a lent chunk, as [`sent`](Self::sent) or [`received`](Self::received) would.
    pub fn repay(
        &mut self,
        now: Instant,
        storage: &mut Storage,
        (loan, buffer): (Loan, DmaBuffer),
        result: Result<(), DeliveryFailure>,
    ) {
        let (index, chunk) = (loan.nexus, loan.into_chunk(buffer));
        let mut engine = self.engine(storage, index);
        engine.session.loans -= 1;
        if chunk.is_to_fill {
            engine.received(now, chunk, result);
        } else {
            engine.session.sent(engine.storage, chunk.buffer);
        }
        self.remove_if_gone(storage, index);
    }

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
        self.engine(storage, nexus.index).manage(tag, lun, function)
    }

    /// Whether [`next_event`](Self::next_event) may have anything. This is cheap.
    #[inline]
    pub fn has_events(&self, nexus: &Nexus) -> bool {
        let session = self.session(nexus);
        session.has_task_events()
            || session.answerable().is_some_and(|epoch| {
                let mut sessions = self.sessions.iter().flatten();
                sessions.all(|it| it.client.export() != nexus.export || it.is_drained(epoch))
            })
    }

    /// Whether the nexus will have no event until its transport gives it something to do.
    #[inline]
    pub fn is_idle(&self, nexus: &Nexus) -> bool {
        let session = self.session(nexus);
        session.is_idle() && !session.has_task_events() && session.answerable().is_none()
    }

    /// What to do next. A transport asks only when it can act on the answer: events wait here.
    #[inline]
    pub fn next_event(
        &mut self,
        now: Instant,
        storage: &mut Storage,
        nexus: &Nexus,
    ) -> Option<Event> {
        self.has_events(nexus).then(|| self.engine(storage, nexus.index).next_event(now))?
    }

    /// What has been done and refused.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    #[inline]
    fn session(&self, nexus: &Nexus) -> &Session {
        self.sessions[nexus.index].as_ref().expect("the nexus is open")
    }

    #[inline]
    fn engine<'a>(&'a mut self, storage: &'a mut Storage, index: usize) -> Engine<'a> {
        self.busy.insert(index);
        let (before, rest) = self.sessions[..self.end].split_at_mut(index);
        let [Some(session), after @ ..] = rest else { unreachable!("the nexus is open") };
        let unit = &mut self.units[session.client.export().index()];
        Engine { storage, counters: &mut self.counters, unit, session, others: [before, after] }
    }

    #[inline]
    fn remove_if_gone(&mut self, storage: &mut Storage, index: usize) {
        if let Some(session) = self.sessions[index].take_if(|session| session.is_gone()) {
            session.tasks.fill_with(Task::default);
            self.idle_tables.push(session.tasks).expect("there is room for each");
            storage.detach(session.client);
            self.end = self.sessions.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        }
    }
}

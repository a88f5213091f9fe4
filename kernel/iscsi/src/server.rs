//! Taking connections, and giving each its turn.

use core::cmp::Reverse;
use core::fmt;

use bareib_platform::{Arena, IndexSet, Instant, OutOfMemory, earliest};
use bareib_scsi::Scsi;
use bareib_sockets::{Agenda, BufferSize, Connection, OpenError, Sockets};
use bareib_storage::{LogLimit, Storage, Transports};

use crate::login::Origin;
use crate::session::{Context, End, Session};
use crate::tcp::Mover;
use crate::{Counters, Portal};

/// The TCP port of the service.
pub const PORT: u16 = 3260;

/// Sessions beyond the exports' clients, so that there is always one for a login or for discovery.
const SPARE_SESSIONS: usize = 4;
const BACKLOG: usize = 32;

/// A source of numbers that nobody can predict. It gives `None` when it has failed.
pub type Entropy = fn() -> Option<u64>;

/// What the target uses of its machine during a pass.
pub struct Machine<'a> {
    /// Its TCP.
    pub sockets: &'a mut Sockets,
    /// Its exports.
    pub storage: &'a mut Storage,
    /// Their logical units.
    pub scsi: &'a mut Scsi,
    /// The source of CHAP challenges.
    pub entropy: Entropy,
    /// Takes a line for each refusal, up to a steady rate.
    pub log: &'a mut dyn fmt::Write,
}

/// The iSCSI targets of all exports.
pub struct Server {
    agenda: Agenda,
    portal: Portal,
    sessions: &'static mut [Session],
    /// The connection of each session.
    movers: &'static mut [Option<Mover>],
    connected: usize,
    ended: IndexSet,
    log_limit: LogLimit,
    counters: Counters,
}

impl Server {
    /// Listens on [`PORT`], and takes about 64 KiB from `arena` for each of `storage`'s clients.
    pub fn new<E: From<OutOfMemory> + From<OpenError>>(
        sockets: &mut Sockets,
        storage: &Storage,
        portal: Portal,
        arena: &mut Arena,
    ) -> Result<Self, E> {
        let count = storage.max_clients() + SPARE_SESSIONS;
        Ok(Self {
            sessions: arena.table(count, |arena, index| Session::new(arena, index as u16 + 1))?,
            movers: arena.defaults(count)?,
            connected: 0,
            agenda: Agenda::new(arena, sockets.listen(PORT, BufferSize::Bulk, BACKLOG)?, count)?,
            ended: IndexSet::default(),
            portal,
            log_limit: LogLimit::default(),
            counters: Counters::default(),
        })
    }

    /// Serves every connection that is not idle, within its budget. Returns whether there is more to do at once.
    #[inline]
    pub fn poll(&mut self, now: Instant, machine: Machine<'_>) -> bool {
        let Machine { sockets, storage, scsi, entropy, log } = machine;
        let Self { portal, counters, log_limit, ended, agenda, .. } = self;
        let context =
            &mut Context { now, storage, scsi, entropy, portal, counters, log_limit, log, ended };
        let mut table = Table {
            sessions: self.sessions,
            movers: self.movers,
            connected: &mut self.connected,
            agenda,
        };
        while let Some(connection) = sockets.accept(table.agenda.listener()) {
            table.admit(context, sockets, connection);
        }
        table.serve(context, sockets)
    }

    /// When [`poll`](Self::poll) is due even if no packet arrives and no drive answers.
    pub fn poll_at(&self) -> Option<Instant> {
        self.agenda.poll_at()
    }

    /// How many connections it has, logged in or not.
    pub fn connections(&self) -> usize {
        self.connected
    }

    /// What has been done, refused and given up.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}

/// The server's connections, borrowed apart from what they share.
struct Table<'a> {
    sessions: &'a mut [Session],
    movers: &'a mut [Option<Mover>],
    connected: &'a mut usize,
    agenda: &'a mut Agenda,
}

impl Table<'_> {
    #[cold]
    fn admit(&mut self, context: &mut Context<'_>, sockets: &mut Sockets, connection: Connection) {
        let peer = sockets.peer_address(&connection).ip();
        if !context.storage.greet(Transports::ISCSI, peer) {
            if let Some((log, _)) = context.log() {
                _ = writeln!(log, "iscsi: {peer}: refused: no export allows it");
            }
            return sockets.abort(connection);
        }
        if *self.connected == self.movers.len() {
            self.evict(context, sockets);
        }
        let Some(index) = self.sessions.iter().position(Session::is_free) else {
            context.counters.iscsi_logins_refused += 1;
            return sockets.abort(connection);
        };
        let origin = Origin { peer, transport: Transports::ISCSI };
        self.sessions[index].open(context.now, origin, sockets.local_address(&connection));
        self.agenda.seat(sockets, &connection, index);
        self.movers[index] = Some(Mover::new(connection, index));
        *self.connected += 1;
    }

    /// Drops a connection that has no export: the oldest of the address that has the most of those.
    /// So neither idle connections nor a stream of new ones keep another address from logging in.
    fn evict(&mut self, context: &mut Context<'_>, sockets: &mut Sockets) {
        let guests = self.movers.iter().flatten().map(|mover| mover.session);
        let guests = guests.filter(|&session| !self.sessions[session].has_export());
        let rank = |&session: &usize| {
            let session = &self.sessions[session];
            let crowd = guests.clone().filter(|&it| self.sessions[it].peer() == session.peer());
            (Reverse(crowd.count()), session.opened_at())
        };
        if let Some(session) = guests.clone().min_by_key(rank) {
            self.sessions[session].end(context, End::Evicted);
            self.remove_if_over(context.now, sockets, session);
        }
    }

    #[inline]
    fn serve(&mut self, context: &mut Context<'_>, sockets: &mut Sockets) -> bool {
        let (mut has_more, mut turn) = (false, None);
        self.agenda.begin_pass(context.now, sockets);
        while let Some(seat) = self.agenda.next_turn(turn) {
            let (mut deadline, mut is_idle) = (None, true);
            if let Some(mover) = &mut self.movers[seat] {
                let is_busy = mover.poll(context, sockets, self.sessions);
                let session = &self.sessions[seat];
                deadline = earliest([mover.poll_at(), session.poll_at()]);
                is_idle = !is_busy && mover.is_idle() && session.is_idle(context);
                has_more |= is_busy;
            }
            self.agenda.set_deadline(seat, deadline);
            if is_idle {
                self.agenda.rest(seat);
            }
            turn = Some(seat);
        }
        while let Some(handle) = context.ended.pop() {
            // The end of a session can give others work, by way of SCSI.
            has_more |= self.remove_if_over(context.now, sockets, handle - 1);
        }
        has_more
    }

    fn remove_if_over(&mut self, now: Instant, sockets: &mut Sockets, seat: usize) -> bool {
        let Some(is_orderly) = self.sessions[seat].release() else { return false };
        *self.connected -= 1;
        self.agenda.set_deadline(seat, None);
        match self.movers[seat].take() {
            Some(mover) if is_orderly => sockets.close(now, mover.connection),
            Some(mover) => sockets.abort(mover.connection),
            None => {}
        }
        true
    }
}

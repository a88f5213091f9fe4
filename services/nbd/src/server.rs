//! Taking connections, and giving each its turn.

use core::net::IpAddr;

use bareib_platform::{Arena, Instant, OutOfMemory, Report};
use bareib_sockets::{Agenda, BufferSize, Connection, OpenError, Sockets};
use bareib_storage::{Storage, Transports};

use crate::stream::Tcp;
use crate::{Counters, Journal, Session};

/// The TCP port of the service.
pub const PORT: u16 = 10809;

/// Every pass empties it, so it only has to hold the clients that arrive together.
const BACKLOG: usize = 32;

/// The NBD service.
pub struct Server {
    agenda: Agenda,
    /// One for every connection that the socket layer can hold, which shares those out fairly.
    seats: &'static mut [Option<Seat>],
    /// Connections that have no export yet count too, or one address could fill the pool over NBD alone.
    max_per_address: usize,
    journal: Journal,
}

struct Seat {
    connection: Connection,
    session: Session,
}

impl Server {
    /// Listens on [`PORT`], and takes about 12 KiB from `arena` for each bulk connection of `sockets`.
    pub fn new<E: From<OutOfMemory> + From<OpenError>>(
        sockets: &mut Sockets,
        storage: &Storage,
        arena: &mut Arena,
    ) -> Result<Self, E> {
        let count = sockets.max_connections(BufferSize::Bulk);
        Ok(Self {
            seats: arena.defaults(count)?,
            agenda: Agenda::new(arena, sockets.listen(PORT, BufferSize::Bulk, BACKLOG)?, count)?,
            max_per_address: storage.max_clients_per_address(),
            journal: Journal::default(),
        })
    }

    /// Serves each client that is not idle, within its budget. Returns whether there is more to do at once.
    pub fn poll(&mut self, now: Instant, sockets: &mut Sockets, storage: &mut Storage) -> bool {
        let (mut has_more, mut turn) = (false, None);
        self.agenda.begin_pass(now, sockets);
        while let Some(seat) = self.agenda.next_turn(turn) {
            let (place, mut is_busy) = (&mut self.seats[seat], false);
            if let Some(Seat { connection, session }) = place {
                let stream = &mut Tcp { sockets, connection };
                match session.poll(now, stream, storage, &mut self.journal) {
                    Ok(has_work) => {
                        is_busy = has_work;
                        if session.has_export() {
                            sockets.protect(connection);
                        }
                    }
                    Err(ending) => hang_up(now, sockets, place, ending.is_orderly()),
                }
            }
            let session = place.as_ref().map(|seat| &seat.session);
            self.agenda.set_deadline(seat, session.and_then(Session::poll_at));
            if !is_busy && session.is_none_or(Session::is_idle) {
                self.agenda.rest(seat);
            }
            (has_more, turn) = (has_more || is_busy, Some(seat));
        }
        while let Some(connection) = sockets.accept(self.agenda.listener()) {
            self.welcome(now, sockets, storage, connection);
            has_more = true;
        }
        has_more
    }

    /// When [`poll`](Self::poll) is due even if no packet arrives and no operation ends.
    pub fn poll_at(&self) -> Option<Instant> {
        self.agenda.poll_at()
    }

    /// The next line for the log.
    #[inline]
    pub fn next_notice(&mut self) -> Option<Report> {
        self.journal.next_notice()
    }

    /// What has been served and dropped.
    pub fn counters(&self) -> &Counters {
        self.journal.counters()
    }

    fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.seats.iter().flatten().map(|seat| &seat.session)
    }

    #[cold]
    #[inline(never)]
    fn welcome(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        storage: &mut Storage,
        connection: Connection,
    ) {
        let peer = sockets.peer_address(&connection).ip();
        let seat = match storage.greet(Transports::NBD, peer) {
            true => self.free_seat(peer).inspect_err(|_| self.journal.counters.nbd_no_room += 1),
            false => Err("no export admits it over NBD"),
        };
        match seat {
            Ok(index) => {
                self.agenda.seat(sockets, &connection, index);
                self.seats[index] = Some(Seat { connection, session: Session::new(now, peer) });
            }
            Err(why) => {
                self.journal.log(now, peer, &format_args!("refused: {why}"));
                sockets.abort(connection);
            }
        }
    }

    fn free_seat(&self, peer: IpAddr) -> Result<usize, &'static str> {
        if self.sessions().filter(|session| session.peer() == peer).count() >= self.max_per_address
        {
            return Err("too many connections from this address");
        }
        Ok(self.seats.iter().position(Option::is_none).expect("there is one for each"))
    }
}

#[cold]
#[inline(never)]
fn hang_up(now: Instant, sockets: &mut Sockets, place: &mut Option<Seat>, is_orderly: bool) {
    match place.take() {
        Some(seat) if is_orderly => sockets.close(now, seat.connection),
        Some(seat) => sockets.abort(seat.connection),
        None => {}
    }
}

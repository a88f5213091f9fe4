//! Taking connections, and giving each its turn.

use bareib_platform::{Arena, Instant, Next, OutOfMemory, Report};
use bareib_sockets::{BufferSize, ConnectionTable, OpenError, Sockets, Turn};
use bareib_storage::{Storage, Transports};

use crate::stream::Tcp;
use crate::{Counters, Journal, Session};

/// The TCP port of the service.
pub const PORT: u16 = 10809;

/// Every pass empties it, so it only has to hold the clients that arrive together.
const BACKLOG: usize = 32;

/// The NBD service.
pub struct Server {
    /// It has a slot for every connection that the socket layer can hold, which shares those out fairly.
    clients: ConnectionTable<Option<Session>>,
    /// Connections that have no export yet count too, or one address could fill the pool over NBD alone.
    max_per_address: usize,
    /// The exports' count of changes at the last look.
    changes_seen: u64,
    journal: Journal,
}

type Client = bareib_sockets::Session<Option<Session>>;

impl Server {
    /// Listens on [`PORT`], and takes about 12 KiB from `arena` for each bulk connection of `sockets`.
    pub fn new<E: From<OutOfMemory> + From<OpenError>>(
        sockets: &mut Sockets,
        storage: &Storage,
        arena: &mut Arena,
    ) -> Result<Self, E> {
        let count = sockets.max_connections(BufferSize::Bulk);
        let listener = sockets.listen(PORT, BufferSize::Bulk, BACKLOG)?;
        Ok(Self {
            clients: ConnectionTable::new(arena, listener, count)?,
            max_per_address: storage.max_clients_per_address(),
            changes_seen: 0,
            journal: Journal::default(),
        })
    }

    /// Serves each client that is not idle, within its budget. Returns whether there is more to do at once.
    pub fn poll(&mut self, now: Instant, sockets: &mut Sockets, storage: &mut Storage) -> bool {
        let Self { clients, max_per_address, changes_seen, journal } = self;
        // An idle client's session may have been ended.
        if core::mem::replace(changes_seen, storage.changes()) != storage.changes() {
            (0..sockets.max_connections(BufferSize::Bulk)).for_each(|slot| clients.wake(slot));
        }
        let next = clients.serve(now, sockets, |sockets, client| {
            if client.state.is_none() {
                admit(now, sockets, storage, client, *max_per_address, journal);
            }
            let Client { connection, state: Some(session), deadline, .. } = client else {
                return Ok(Turn::Abort);
            };
            let outcome = session.poll(now, &mut Tcp { sockets, connection }, storage, journal);
            *deadline = session.poll_at();
            if let Some(client) = session.client() {
                storage.set_local_address(client, sockets.local_address(connection).ip());
                sockets.protect(connection);
            }
            Ok(match outcome {
                Ok(true) => Turn::Again,
                Ok(false) if session.is_idle() => Turn::Wait,
                Ok(false) => Turn::Watch,
                Err(reason) if reason.is_orderly() => Turn::Close,
                Err(_) => Turn::Abort,
            })
        });
        next == Next::Again
    }

    /// When [`poll`](Self::poll) is due even if no packet arrives and no operation ends.
    pub fn poll_at(&self) -> Option<Instant> {
        self.clients.poll_at()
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
}

/// Gives a new client its session, or logs why it gets none.
#[cold]
#[inline(never)]
fn admit(
    now: Instant,
    sockets: &Sockets,
    storage: &mut Storage,
    client: &mut Client,
    max_per_address: usize,
    journal: &mut Journal,
) {
    let peer = sockets.peer_address(&client.connection).ip();
    let why = if !storage.greet(Transports::NBD, peer) {
        "no export admits it over NBD"
    } else if client.others_from_peer() >= max_per_address {
        journal.counters.nbd_no_room += 1;
        "too many connections from this address"
    } else {
        client.state = Some(Session::new(now, peer));
        return;
    };
    journal.log(now, peer, &format_args!("refused: {why}"));
}

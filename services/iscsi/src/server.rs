//! What the owner of the target calls.

use core::fmt;

use bareib_platform::{Arena, IndexSet, Instant, LogLimit, OutOfMemory, earliest};
use bareib_rdma::{Declarations, DeclareError, Rdma};
pub use bareib_runtime::Entropy;
use bareib_scsi::Scsi;
use bareib_sockets::{BufferSize, ConnectionTable, OpenError, Sockets};
use bareib_storage::Storage;

use crate::session::{Context, Session};
use crate::table::{Sessions, Table};
use crate::{Counters, Portal, iser, tcp};

/// The port of the service, over TCP and over RDMA.
pub const PORT: u16 = 3260;

/// Sessions beyond the exports' clients, so that there is always one for a login or for discovery.
const SPARE_SESSIONS: usize = 4;
const BACKLOG: usize = 32;

/// What the target uses of its machine during a pass.
pub struct Machine<'a> {
    /// Its TCP.
    pub sockets: &'a mut Sockets,
    /// Its RDMA, which a server that [offers iSER](Server::offer_iser) needs in every pass.
    pub rdma: Option<Rdma<'a>>,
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
    portal: Portal,
    sessions: Sessions,
    /// It has a slot for every connection that the socket layer can hold.
    tcp: ConnectionTable<Option<tcp::Mover>>,
    iser: Option<iser::Mover>,
    ended: IndexSet,
    /// The exports' count of changes at the last look.
    changes_seen: u64,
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
        let slots = arena.table(count, |arena, index| {
            Session::new(arena, index as u16 + 1, storage.max_exports())
        })?;
        let listener = sockets.listen(PORT, BufferSize::Bulk, BACKLOG)?;
        Ok(Self {
            sessions: Sessions { slots, carriers: arena.defaults(count)? },
            tcp: ConnectionTable::new(arena, listener, sockets.max_connections(BufferSize::Bulk))?,
            iser: None,
            ended: IndexSet::default(),
            portal,
            changes_seen: 0,
            log_limit: LogLimit::default(),
            counters: Counters::default(),
        })
    }

    /// Listens for RDMA connections too, and takes about 200 KiB more for each client.
    pub fn offer_iser(
        &mut self,
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
    ) -> Result<(), DeclareError> {
        iser::Mover::new(rdma, arena, self.sessions.slots.len())
            .map(|mover| self.iser = Some(mover))
    }

    /// Serves every connection that is not idle, within its budget. Returns whether there is more to do at once.
    #[inline]
    pub fn poll(&mut self, now: Instant, machine: Machine<'_>) -> bool {
        let Machine { sockets, rdma, storage, scsi, entropy, log } = machine;
        let Self { portal, counters, log_limit, ended, sessions, tcp, iser, changes_seen } = self;
        let has_changes = core::mem::replace(changes_seen, storage.changes()) != storage.changes();
        let context =
            &mut Context { now, storage, scsi, entropy, portal, counters, log_limit, log, ended };
        if has_changes {
            sessions.slots.iter_mut().for_each(|session| session.check_revocation(context));
        }
        Table { sessions, tcp, sockets, iser: iser.as_mut().zip(rdma) }.poll(context)
    }

    /// When [`poll`](Self::poll) is due even if no packet arrives and no drive answers.
    pub fn poll_at(&self) -> Option<Instant> {
        earliest([
            self.tcp.poll_at(),
            self.iser.as_ref().and_then(|mover| mover.connections.poll_at()),
        ])
    }

    /// How many connections it has, logged in or not.
    pub fn connections(&self) -> usize {
        self.sessions.carriers.iter().flatten().count()
    }

    /// What has been done, refused and given up.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}

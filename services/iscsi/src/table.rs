//! Giving a session to each connection of either kind, and ending the two together.

use core::cmp::Reverse;
use core::net::{IpAddr, SocketAddr};

use bareib_platform::{Next, earliest};
use bareib_rdma::Rdma;
use bareib_sockets::{ConnectionTable, Sockets, Turn};
use bareib_storage::Transports;

use crate::login::Origin;
use crate::session::{Context, End, Session};
use crate::{PORT, iser, tcp};

/// The connection of a session, as its slot in the table of its kind.
#[derive(Clone, Copy)]
pub(crate) enum Carrier {
    Tcp(usize),
    Iser(usize),
}

/// Sessions are counted over both transports together.
pub(crate) struct Sessions {
    pub(crate) slots: &'static mut [Session],
    pub(crate) carriers: &'static mut [Option<Carrier>],
}

/// Why a connection gets no session.
enum NoSession {
    /// One has ended, and will be free once its connection has been closed.
    NotYet,
    Refused,
}

impl Sessions {
    #[cold]
    fn open(
        &mut self,
        context: &mut Context<'_>,
        (origin, local, other_address): (Origin, SocketAddr, Option<IpAddr>),
        carrier: Carrier,
    ) -> Result<usize, NoSession> {
        let Some(slot) = self.slots.iter().position(Session::is_free) else {
            if self.slots.iter().any(Session::is_over) || self.evict(context) {
                return Err(NoSession::NotYet);
            }
            context.counters.iscsi_logins_refused += 1;
            return Err(NoSession::Refused);
        };
        self.slots[slot].open(context.now, origin, local);
        self.slots[slot].other_address = other_address;
        self.carriers[slot] = Some(carrier);
        Ok(slot)
    }

    /// Ends a session that has no export: the oldest of the address that has the most of those. So
    /// neither idle connections nor a stream of new ones keep another address from logging in.
    fn evict(&mut self, context: &mut Context<'_>) -> bool {
        let is_guest = |&slot: &usize| !self.slots[slot].has_export();
        let guests = (0..self.slots.len()).filter(is_guest);
        let rank = |&slot: &usize| {
            let session = &self.slots[slot];
            let crowd = guests.clone().filter(|&it| self.slots[it].peer() == session.peer());
            (Reverse(crowd.count()), session.opened_at())
        };
        let victim = guests.clone().min_by_key(rank);
        victim.map(|slot| self.slots[slot].end(context, End::Evicted)).is_some()
    }
}

/// Whether any export allows a new connection. If not, that is logged.
#[cold]
fn greet(context: &mut Context<'_>, origin: Origin) -> bool {
    let is_allowed = context.storage.greet(origin.visible(), origin.peer);
    if !is_allowed && let Some((log, _)) = context.log() {
        _ = writeln!(log, "{origin}: refused: no export allows it");
    }
    is_allowed
}

/// The server's connections, borrowed apart from what they share.
pub(crate) struct Table<'a, 'r> {
    pub(crate) sessions: &'a mut Sessions,
    pub(crate) tcp: &'a mut ConnectionTable<Option<tcp::Mover>>,
    pub(crate) sockets: &'a mut Sockets,
    pub(crate) iser: Option<(&'a mut iser::Mover, Rdma<'r>)>,
}

impl Table<'_, '_> {
    /// Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> bool {
        while let Some((mover, rdma)) = &mut self.iser
            && let Some(connection) = rdma.next_request(mover.connections.pool())
        {
            self.admit_iser(context, connection);
        }
        if let Some((mover, rdma)) = &mut self.iser {
            mover.serve(context, rdma, self.sessions.slots);
        }
        let has_more = self.serve_tcp(context) == Next::Again;
        // The end of a session can give others work, by way of SCSI.
        self.remove_ended(context) || has_more
    }

    #[inline]
    fn serve_tcp(&mut self, context: &mut Context<'_>) -> Next {
        self.tcp.serve(context.now, self.sockets, |sockets, client| {
            let (slot, connection) = (client.slot(), &client.connection);
            let mover = match &mut client.state {
                Some(mover) => mover,
                vacant => {
                    let peer = sockets.peer_address(connection).ip();
                    let origin = Origin { peer, transport: Transports::ISCSI };
                    if !greet(context, origin) {
                        return Ok(Turn::Abort);
                    }
                    let local = sockets.local_address(connection);
                    let ends = (origin, local, sockets.other_addresses(local.ip()).next());

                    match self.sessions.open(context, ends, Carrier::Tcp(slot)) {
                        Ok(session) => vacant.insert(tcp::Mover::new(session)),
                        Err(NoSession::NotYet) => return Ok(Turn::Again),
                        Err(NoSession::Refused) => return Ok(Turn::Abort),
                    }
                }
            };
            let is_busy = mover.poll(context, (sockets, connection), self.sessions.slots);
            let session = &self.sessions.slots[mover.session];
            client.deadline = earliest([mover.poll_at(), session.poll_at()]);
            Ok(match is_busy {
                true => Turn::Again,
                false if mover.is_idle() && session.is_idle(context) => Turn::Wait,
                false => Turn::Watch,
            })
        })
    }

    #[cold]
    fn admit_iser(&mut self, context: &mut Context<'_>, connection: bareib_rdma::Connection) {
        let Some((_, rdma)) = &self.iser else { return };
        let origin = Origin { peer: rdma.peer(&connection).ip(), transport: Transports::ISER };
        let own = rdma.own_address(&connection);
        let ends = (origin, (own, PORT).into(), self.sockets.other_addresses(own).next());
        let mut slot = Err(NoSession::Refused);
        if greet(context, origin) {
            slot = self.sessions.open(context, ends, Carrier::Iser(connection.index()));
        }
        if matches!(slot, Err(NoSession::NotYet)) {
            self.remove_ended(context);
            slot = self.sessions.open(context, ends, Carrier::Iser(connection.index()));
        }
        if let Some((mover, rdma)) = &mut self.iser {
            mover.answer(context, rdma, connection, slot.ok());
        }
    }

    /// Closes the connection of each session that is over. Returns whether there was any.
    #[inline]
    fn remove_ended(&mut self, context: &mut Context<'_>) -> bool {
        let had_any = !context.ended.is_empty();
        while let Some(handle) = context.ended.pop() {
            let slot = handle - 1;
            let Some(is_orderly) = self.sessions.slots[slot].release() else { continue };
            match (self.sessions.carriers[slot].take(), &mut self.iser) {
                (Some(Carrier::Tcp(slot)), _) => {
                    self.tcp.close(context.now, self.sockets, slot, is_orderly);
                }
                (Some(Carrier::Iser(index)), Some((mover, rdma))) => {
                    mover.close(context, rdma, index, is_orderly);
                }
                _ => {}
            }
        }
        had_any
    }
}

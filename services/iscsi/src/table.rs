//! Admitting connections of either kind, and giving each its turn.

use core::cmp::Reverse;
use core::net::SocketAddr;

use bareib_platform::earliest;
use bareib_rdma::Rdma;
use bareib_sockets::{PollSet, Sockets};
use bareib_storage::Transports;

use crate::login::Origin;
use crate::session::{Context, End, Session};
use crate::{PORT, iser, tcp};

/// What carries a session.
#[expect(clippy::large_enum_variant, reason = "any slot must have room for TCP")]
pub(crate) enum Carrier {
    Tcp(tcp::Mover),
    /// The index of an RDMA connection.
    Iser(usize),
}

/// The server's connections, borrowed apart from what they share.
pub(crate) struct Table<'a, 'r> {
    pub(crate) sessions: &'a mut [Session],
    pub(crate) carriers: &'a mut [Option<Carrier>],
    pub(crate) connected: &'a mut usize,
    pub(crate) poll_set: &'a mut PollSet,
    pub(crate) sockets: &'a mut Sockets,
    pub(crate) iser: Option<(&'a mut iser::Mover, Rdma<'r>)>,
}

impl Table<'_, '_> {
    /// Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> bool {
        while let Some(connection) = self.sockets.accept(self.poll_set.listener()) {
            self.admit_tcp(context, connection);
        }
        while let Some((mover, rdma)) = &mut self.iser {
            if let Some(connection) = rdma.next_request(mover.connections.pool()) {
                self.admit_iser(context, connection);
            } else if let Some(slot) = mover.next_ready(context, rdma) {
                self.poll_set.wake(slot);
            } else {
                break;
            }
        }
        self.serve(context)
    }

    #[cold]
    fn admit_tcp(&mut self, context: &mut Context<'_>, connection: bareib_sockets::Connection) {
        let peer = self.sockets.peer_address(&connection).ip();
        let local = self.sockets.local_address(&connection);
        let Some(slot) =
            self.open_session(context, Origin { peer, transport: Transports::ISCSI }, local)
        else {
            return self.sockets.abort(connection);
        };
        self.poll_set.watch(self.sockets, &connection, slot);
        self.carriers[slot] = Some(Carrier::Tcp(tcp::Mover::new(connection, slot)));
    }

    #[cold]
    fn admit_iser(&mut self, context: &mut Context<'_>, connection: bareib_rdma::Connection) {
        let Some((_, rdma)) = &self.iser else { return };
        let origin = Origin { peer: rdma.peer(&connection).ip(), transport: Transports::ISER };
        let slot = self.open_session(context, origin, (rdma.own_address(&connection), PORT).into());
        if let Some(slot) = slot {
            self.poll_set.wake(slot);
            self.carriers[slot] = Some(Carrier::Iser(connection.index()));
        }
        if let Some((mover, rdma)) = &mut self.iser {
            mover.answer(context, rdma, connection, slot);
        }
    }

    /// Opens a session for a new connection, unless that is to be refused.
    fn open_session(
        &mut self,
        context: &mut Context<'_>,
        origin: Origin,
        local: SocketAddr,
    ) -> Option<usize> {
        if !context.storage.greet(origin.visible(), origin.peer) {
            let (log, _) = context.log()?;
            _ = writeln!(log, "{origin}: refused: no export allows it");
            return None;
        }
        if *self.connected == self.carriers.len() {
            self.evict(context);
        }
        let slot = self.sessions.iter().position(Session::is_free);
        context.counters.iscsi_logins_refused += u64::from(slot.is_none());
        self.sessions[slot?].open(context.now, origin, local);
        *self.connected += 1;
        slot
    }

    /// Drops a connection that has no export: the oldest of the address that has the most of those.
    /// So neither idle connections nor a stream of new ones keep another address from logging in.
    fn evict(&mut self, context: &mut Context<'_>) {
        let is_guest = |&slot: &usize| !self.sessions[slot].has_export();
        let guests = (0..self.sessions.len()).filter(is_guest);
        let rank = |&slot: &usize| {
            let session = &self.sessions[slot];
            let crowd = guests.clone().filter(|&it| self.sessions[it].peer() == session.peer());
            (Reverse(crowd.count()), session.opened_at())
        };
        if let Some(slot) = guests.clone().min_by_key(rank) {
            self.sessions[slot].end(context, End::Evicted);
            self.remove_if_over(context, slot);
        }
    }

    #[inline]
    fn serve(&mut self, context: &mut Context<'_>) -> bool {
        let (mut has_more, mut turn) = (false, None);
        self.poll_set.begin_pass(context.now, self.sockets);
        while let Some(slot) = self.poll_set.next_ready(turn) {
            let (due, is_idle) = match (&mut self.carriers[slot], &mut self.iser) {
                (Some(Carrier::Tcp(mover)), _) => {
                    let is_busy = mover.poll(context, self.sockets, self.sessions);
                    has_more |= is_busy;
                    (mover.poll_at(), !is_busy && mover.is_idle())
                }
                (Some(Carrier::Iser(index)), Some((mover, rdma))) => {
                    (mover.poll(context, rdma, *index, self.sessions), true)
                }
                _ => (None, true),
            };
            let session = &self.sessions[slot];
            self.poll_set.set_deadline(slot, earliest([due, session.poll_at()]));
            if is_idle && session.is_idle(context) {
                self.poll_set.clear(slot);
            }
            turn = Some(slot);
        }
        while let Some(handle) = context.ended.pop() {
            // The end of a session can give others work, by way of SCSI.
            has_more |= self.remove_if_over(context, handle - 1);
        }
        has_more
    }

    fn remove_if_over(&mut self, context: &mut Context<'_>, slot: usize) -> bool {
        let Some(is_orderly) = self.sessions[slot].release() else { return false };
        *self.connected -= 1;
        self.poll_set.set_deadline(slot, None);
        match (self.carriers[slot].take(), &mut self.iser) {
            (Some(Carrier::Tcp(it)), _) if is_orderly => {
                self.sockets.close(context.now, it.connection);
            }
            (Some(Carrier::Tcp(it)), _) => self.sockets.abort(it.connection),
            (Some(Carrier::Iser(index)), Some((mover, rdma))) => {
                mover.close(context, rdma, index, is_orderly);
            }
            _ => {}
        }
        true
    }
}

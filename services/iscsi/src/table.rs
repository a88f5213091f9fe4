//! Seating connections of either kind, and giving each its turn.

use core::cmp::Reverse;
use core::net::SocketAddr;

use bareib_platform::earliest;
use bareib_rdma::Rdma;
use bareib_sockets::{Agenda, Sockets};
use bareib_storage::Transports;

use crate::login::Origin;
use crate::session::{Context, End, Session};
use crate::{PORT, iser, tcp};

/// What carries a session.
#[expect(clippy::large_enum_variant, reason = "any seat must have room for TCP")]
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
    pub(crate) agenda: &'a mut Agenda,
    pub(crate) sockets: &'a mut Sockets,
    pub(crate) iser: Option<(&'a mut iser::Mover, Rdma<'r>)>,
}

impl Table<'_, '_> {
    /// Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> bool {
        while let Some(connection) = self.sockets.accept(self.agenda.listener()) {
            self.admit_tcp(context, connection);
        }
        while let Some((mover, rdma)) = &mut self.iser {
            if let Some(connection) = rdma.next_request(mover.pool) {
                self.admit_iser(context, connection);
            } else if let Some(seat) = mover.next_news(context, rdma) {
                self.agenda.wake(seat);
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
        let Some(seat) = self.seat(context, Origin { peer, transport: Transports::ISCSI }, local)
        else {
            return self.sockets.abort(connection);
        };
        self.agenda.seat(self.sockets, &connection, seat);
        self.carriers[seat] = Some(Carrier::Tcp(tcp::Mover::new(connection, seat)));
    }

    #[cold]
    fn admit_iser(&mut self, context: &mut Context<'_>, connection: bareib_rdma::Connection) {
        let Some((_, rdma)) = &self.iser else { return };
        let origin = Origin { peer: rdma.peer(&connection).ip(), transport: Transports::ISER };
        let seat = self.seat(context, origin, (rdma.own_address(&connection), PORT).into());
        if let Some(seat) = seat {
            self.agenda.wake(seat);
            self.carriers[seat] = Some(Carrier::Iser(connection.index()));
        }
        if let Some((mover, rdma)) = &mut self.iser {
            mover.answer(context, rdma, connection, seat);
        }
    }

    /// Opens a session for a new connection, unless that is to be refused.
    fn seat(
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
        let seat = self.sessions.iter().position(Session::is_free);
        context.counters.iscsi_logins_refused += u64::from(seat.is_none());
        self.sessions[seat?].open(context.now, origin, local);
        *self.connected += 1;
        seat
    }

    /// Drops a connection that has no export: the oldest of the address that has the most of those.
    /// So neither idle connections nor a stream of new ones keep another address from logging in.
    fn evict(&mut self, context: &mut Context<'_>) {
        let is_guest = |&seat: &usize| !self.sessions[seat].has_export();
        let guests = (0..self.sessions.len()).filter(is_guest);
        let rank = |&seat: &usize| {
            let session = &self.sessions[seat];
            let crowd = guests.clone().filter(|&it| self.sessions[it].peer() == session.peer());
            (Reverse(crowd.count()), session.opened_at())
        };
        if let Some(seat) = guests.clone().min_by_key(rank) {
            self.sessions[seat].end(context, End::Evicted);
            self.remove_if_over(context, seat);
        }
    }

    #[inline]
    fn serve(&mut self, context: &mut Context<'_>) -> bool {
        let (mut has_more, mut turn) = (false, None);
        self.agenda.begin_pass(context.now, self.sockets);
        while let Some(seat) = self.agenda.next_turn(turn) {
            let (due, is_idle) = match (&mut self.carriers[seat], &mut self.iser) {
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
            let session = &self.sessions[seat];
            self.agenda.set_deadline(seat, earliest([due, session.poll_at()]));
            if is_idle && session.is_idle(context) {
                self.agenda.rest(seat);
            }
            turn = Some(seat);
        }
        while let Some(handle) = context.ended.pop() {
            // The end of a session can give others work, by way of SCSI.
            has_more |= self.remove_if_over(context, handle - 1);
        }
        has_more
    }

    fn remove_if_over(&mut self, context: &mut Context<'_>, seat: usize) -> bool {
        let Some(is_orderly) = self.sessions[seat].release() else { return false };
        *self.connected -= 1;
        self.agenda.set_deadline(seat, None);
        match (self.carriers[seat].take(), &mut self.iser) {
            (Some(Carrier::Tcp(it)), _) if is_orderly => {
                self.sockets.close(context.now, it.connection);
            }
            (Some(Carrier::Tcp(it)), _) => self.sockets.abort(it.connection),
            (Some(Carrier::Iser(index)), Some((mover, rdma))) => {
                mover.unseat(context, rdma, index, is_orderly);
            }
            _ => {}
        }
        true
    }
}

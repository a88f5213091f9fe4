//! The data mover for RDMA: iSER (RFC 7145).
//!
//! PDUs travel as messages. The card moves SCSI data between the initiator's memory and the very
//! buffers that the drive uses. No memory of ours is ever opened to an initiator.

mod buffers;
mod hello;
mod link;
mod message;

use core::time::Duration;

use bareib_platform::{Arena, earliest};
use bareib_rdma::{Connection, ConnectionTable, Declarations, DeclareError, PoolConfig, Rdma};

use self::buffers::RECEIVES;
use self::link::{Link, SEND_DEPTH};
use crate::PORT;
use crate::session::{Context, Others, Session};

/// Connections beyond the sessions, for requests that are being judged and for those that close.
const SPARE_CONNECTIONS: usize = 2;
/// How long an initiator has to take its last PDU and hang up. If we did so first, Linux would
/// report a failed connection after each logout.
const LINGER: Duration = Duration::from_secs(1);

/// What each connection has.
pub(crate) struct Channel {
    link: Link,
    /// The slot of its session, while it is open.
    slot: usize,
}

/// Every iSER connection, by its index. One outlives its session until the card has given all back.
pub(crate) struct Mover {
    pub(crate) connections: ConnectionTable<Channel>,
}

impl Mover {
    pub(crate) fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        sessions: usize,
    ) -> Result<Self, DeclareError> {
        let mut config = PoolConfig::new(sessions + SPARE_CONNECTIONS, SEND_DEPTH, RECEIVES);
        // So that a response goes inline.
        config.request_size = bareib_rdma::RequestSize::Medium;
        config.listen = Some(PORT);
        let channel = |arena: &mut Arena| Ok(Channel { link: Link::new(arena)?, slot: 0 });
        Ok(Self { connections: ConnectionTable::new(rdma, arena, config, channel)? })
    }

    /// Grants a request that has got a session's slot, or else refuses it.
    pub(crate) fn answer(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        connection: Connection,
        slot: Option<usize>,
    ) {
        let index = connection.index();
        let (connection, channel) = self.connections.insert(connection);
        match slot {
            Some(slot) => {
                channel.slot = slot;
                channel.link.accept(rdma, connection);
                channel.link.collect(context, rdma, connection);
                self.connections.set_deadline(index, Some(context.now));
            }
            None => self.close(context, rdma, index, false),
        }
        // Otherwise a run of refused logins could keep the pool full.
        self.connections.end_lingering(rdma, |it| it.link.has_sent_all(), collector(context));
    }

    /// Gives a turn to each connection that is ready, due, or waiting for a drive.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        sessions: &mut [Session],
    ) {
        while let Some(index) = self.connections.next_ready(rdma, collector(context)) {
            let Some((connection, Channel { link, slot })) = self.connections.get_mut(index) else {
                continue;
            };
            let (session, mut others) = Others::beside(sessions, *slot);
            link.serve(context, (rdma, connection), (session, &mut others));
            let deadline = earliest([link.poll_at(), session.poll_at()]);
            self.connections.set_deadline(index, deadline);
            if !session.is_idle(context) {
                self.connections.watch(index);
            }
        }
    }

    /// Lets go of a connection whose session has ended.
    pub(crate) fn close(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        index: usize,
        is_orderly: bool,
    ) {
        let linger = is_orderly.then(|| context.now + LINGER);
        self.connections.close(rdma, index, linger, collector(context));
    }
}

#[inline]
fn collector(context: &mut Context<'_>) -> impl FnMut(&mut Rdma<'_>, &Connection, &mut Channel) {
    |rdma, connection, channel| channel.link.collect(context, rdma, connection)
}

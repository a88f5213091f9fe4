//! The data mover for RDMA: iSER (RFC 7145).
//!
//! PDUs travel as messages. The card moves SCSI data between the initiator's memory and the very
//! buffers that the drive uses. No memory of ours is ever opened to an initiator.

mod buffers;
mod hello;
mod link;
mod message;

use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory, earliest};
use bareib_rdma::{Connection, Declarations, DeclareError, PoolConfig, PoolId, Rdma, State};

use self::buffers::RECEIVES;
use self::link::{Link, SEND_DEPTH};
use crate::PORT;
use crate::session::{Context, Others, Session};

/// Connections beyond the sessions, for requests that are being judged and for those that close.
const SPARE_CONNECTIONS: usize = 2;
/// How long an initiator has to take its last PDU and hang up. If we did so first, Linux would
/// report a failed connection after each logout.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Role {
    /// It carries the session in this seat.
    Seated(usize),
    /// Its session has ended, and it is closed at this time.
    Lingering(Instant),
    Closing,
}

struct Place {
    held: Option<(Connection, Role)>,
    link: Link,
}

/// Every iSER connection, by its index. One outlives its session until the card has given all back.
pub(crate) struct Mover {
    pub(crate) pool: PoolId,
    places: &'static mut [Place],
    /// No connection's lingering ends before this.
    pub(crate) linger_due: Option<Instant>,
}

impl Mover {
    pub(crate) fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
        sessions: usize,
    ) -> Result<Self, DeclareError> {
        let mut config = PoolConfig::new(sessions + SPARE_CONNECTIONS, SEND_DEPTH, RECEIVES);
        config.listen = Some(PORT);
        let places = arena.table(config.connections, |arena, _| {
            Ok::<_, OutOfMemory>(Place { held: None, link: Link::new(arena)? })
        })?;
        Ok(Self { pool: rdma.pool(arena, config)?, places, linger_due: None })
    }

    /// Grants a request that has got a seat, or else refuses it.
    pub(crate) fn answer(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        connection: Connection,
        seat: Option<usize>,
    ) {
        let (index, place) = (connection.index(), &mut self.places[connection.index()]);
        seat.into_iter().for_each(|_| place.link.accept(rdma, &connection));
        place.held = Some((connection, seat.map_or(Role::Closing, Role::Seated)));
        self.attend(context, rdma, index);
        // Otherwise a run of refused logins could keep the pool full.
        self.end_lingering(context, rdma, true);
    }

    /// Takes back what the card has finished with. Returns the next seat that this gives work.
    #[inline]
    pub(crate) fn next_news(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
    ) -> Option<usize> {
        if self.linger_due.is_some_and(|due| due <= context.now) {
            self.end_lingering(context, rdma, false);
        }
        loop {
            let index = rdma.next_news(self.pool)?;
            if let Some(seat) = self.attend(context, rdma, index) {
                return Some(seat);
            }
        }
    }

    /// Gives a seated connection its turn, and returns its deadline.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        index: usize,
        sessions: &mut [Session],
    ) -> Option<Instant> {
        let Place { held: Some((connection, Role::Seated(seat))), link } = &mut self.places[index]
        else {
            return None;
        };
        let (session, mut others) = Others::beside(sessions, *seat);
        link.serve(context, (rdma, connection), (session, &mut others));
        link.poll_at()
    }

    /// Lets go of a connection whose session has ended.
    pub(crate) fn unseat(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        index: usize,
        is_orderly: bool,
    ) {
        let Some((_, role)) = &mut self.places[index].held else { return };
        let until = is_orderly.then(|| context.now + LINGER);
        *role = until.map_or(Role::Closing, Role::Lingering);
        self.linger_due = earliest([self.linger_due, until]);
        self.attend(context, rdma, index);
    }

    /// Takes back a connection's work. Returns its seat or, if it has none, tries to release it.
    fn attend(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        index: usize,
    ) -> Option<usize> {
        let Place { held, link } = &mut self.places[index];
        let (connection, role) = held.as_ref()?;
        link.collect(context, rdma, connection);
        match *role {
            Role::Seated(seat) => return Some(seat),
            Role::Lingering(_) if rdma.state(connection) == State::Established => return None,
            _ => {}
        }
        let (connection, _) = held.take()?;
        *held = rdma.release(connection).err().map(|connection| (connection, Role::Closing));
        None
    }

    /// Closes those whose time is up and, if `is_hurried`, all whose last PDU has arrived.
    #[cold]
    fn end_lingering(&mut self, context: &mut Context<'_>, rdma: &mut Rdma<'_>, is_hurried: bool) {
        self.linger_due = None;
        for index in 0..self.places.len() {
            let Place { held: Some((_, Role::Lingering(until))), ref link } = self.places[index]
            else {
                continue;
            };
            if until <= context.now || (is_hurried && link.has_sent_all()) {
                self.unseat(context, rdma, index, false);
            } else {
                self.linger_due = earliest([self.linger_due, Some(until)]);
            }
        }
    }
}

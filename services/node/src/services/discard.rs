//! The discard service over TCP (RFC 863): a place for many connections that do little.

use bareib_platform::{Arena, Instant};
use bareib_sockets::{Agenda, BufferSize, Connection, Sockets, StreamError};

use crate::StartError;
use crate::capacities::TINY_POOL;

const PORT: u16 = 9;
/// A seat for every connection that the pool can hold.
const SEATS: usize = TINY_POOL.connections;

pub(super) struct Discard {
    agenda: Agenda,
    seats: &'static mut [Option<Connection>],
}

impl Discard {
    pub(super) fn new(sockets: &mut Sockets, arena: &mut Arena) -> Result<Self, StartError> {
        let listener = sockets.listen(PORT, BufferSize::Tiny, SEATS)?;
        Ok(Self { agenda: Agenda::new(arena, listener, SEATS)?, seats: arena.defaults(SEATS)? })
    }

    #[inline]
    pub(super) fn poll(&mut self, now: Instant, sockets: &mut Sockets) {
        while let Some(connection) = sockets.accept(self.agenda.listener()) {
            let seat = self.seats.iter().position(Option::is_none).expect("there is one for each");
            self.agenda.seat(sockets, self.seats[seat].insert(connection), seat);
        }
        self.agenda.begin_pass(now, sockets);
        while let Some(seat) = self.agenda.next_turn(None) {
            self.agenda.rest(seat);
            let Some(connection) = self.seats[seat].take() else { continue };
            match drain(sockets, &connection) {
                Ok(()) => self.seats[seat] = Some(connection),
                Err(StreamError::Finished) => sockets.close(now, connection),
                Err(_) => sockets.abort(connection),
            }
        }
    }
}

fn drain(sockets: &mut Sockets, connection: &Connection) -> Result<(), StreamError> {
    while sockets.receive_with(connection, <[u8]>::len)? > 0 {}
    Ok(())
}

//! The echo service over TCP (RFC 862).

use bareib_platform::{Arena, Instant};
use bareib_sockets::{Agenda, BufferSize, Connection, Sockets, StreamError};

use crate::StartError;

const PORT: u16 = 7;
const MAX_CLIENTS: usize = 4;
/// How much is moved at a time, and for one client in one pass.
const CHUNK_BYTES: usize = 16 << 10;
const TURN_CHUNKS: usize = 64;

pub(super) struct TcpEcho {
    agenda: Agenda,
    clients: [Option<Connection>; MAX_CLIENTS],
}

impl TcpEcho {
    pub(super) fn new(sockets: &mut Sockets, arena: &mut Arena) -> Result<Self, StartError> {
        let listener = sockets.listen(PORT, BufferSize::Bulk, MAX_CLIENTS)?;
        Ok(Self { agenda: Agenda::new(arena, listener, MAX_CLIENTS)?, clients: Default::default() })
    }

    pub(super) fn poll(&mut self, now: Instant, sockets: &mut Sockets) {
        self.agenda.begin_pass(now, sockets);
        self.fill_seats(sockets);
        while let Some(seat) = self.agenda.next_turn(None) {
            // A turn that moves anything is news, and so earns another in the next pass.
            self.agenda.rest(seat);
            let Some(connection) = self.clients[seat].take() else { continue };
            match reflect(sockets, &connection) {
                Ok(()) => self.clients[seat] = Some(connection),
                Err(StreamError::Finished) => sockets.close(now, connection),
                Err(_) => sockets.abort(connection),
            }
            self.fill_seats(sockets);
        }
        sockets.make_room(self.agenda.listener());
    }

    fn fill_seats(&mut self, sockets: &mut Sockets) {
        while let Some(seat) = self.clients.iter().position(Option::is_none)
            && let Some(connection) = sockets.accept(self.agenda.listener())
        {
            self.agenda.seat(sockets, self.clients[seat].insert(connection), seat);
        }
    }
}

/// Reads only what can be sent back, so a client that does not read is held up by its own window.
fn reflect(sockets: &mut Sockets, connection: &Connection) -> Result<(), StreamError> {
    let mut chunk = [0; CHUNK_BYTES];
    for _ in 0..TURN_CHUNKS {
        let room = sockets.send_room(connection)?.min(CHUNK_BYTES);
        match sockets.receive_slice(connection, &mut chunk[..room])? {
            0 => break,
            bytes => _ = sockets.send_slice(connection, &chunk[..bytes])?,
        }
    }
    Ok(())
}

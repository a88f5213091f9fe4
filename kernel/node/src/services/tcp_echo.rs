//! The echo service over TCP (RFC 862).

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Listener, OpenError, Sockets, StreamError};

const PORT: u16 = 7;
const MAX_CLIENTS: usize = 4;
/// How much is moved at a time, and for one client in one pass.
const CHUNK_BYTES: usize = 16 << 10;
const TURN_CHUNKS: usize = 64;

pub(super) struct TcpEcho {
    listener: Listener,
    clients: [Option<Connection>; MAX_CLIENTS],
}

impl TcpEcho {
    pub(super) fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        let listener = sockets.listen(PORT, BufferSize::Bulk, MAX_CLIENTS)?;
        Ok(Self { listener, clients: Default::default() })
    }

    pub(super) fn poll(&mut self, now: Instant, sockets: &mut Sockets) {
        for client in &mut self.clients {
            let Some(connection) = client.take().or_else(|| sockets.accept(&self.listener)) else {
                continue;
            };
            match reflect(sockets, &connection) {
                Ok(()) => *client = Some(connection),
                Err(StreamError::Finished) => sockets.close(now, connection),
                Err(_) => sockets.abort(connection),
            }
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

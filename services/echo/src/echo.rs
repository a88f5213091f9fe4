//! The echo service over TCP and UDP (RFC 862).

use bareib_runtime::{Context, Key, Next, NodeSettings, Service, Setup, StartError, parse_switch};
use bareib_sockets::{
    BufferSize, Connection, ConnectionTable, Sockets, StreamError, Turn, UdpEcho,
};

const PORT: u16 = 7;
const MAX_CLIENTS: usize = 4;
/// How much is moved at a time, and for one client in one pass.
const CHUNK_BYTES: usize = 16 << 10;
const TURN_CHUNKS: usize = 64;

/// Sends back what comes to port 7, if the settings say `echo=on`.
pub struct Echo {
    tcp: ConnectionTable<()>,
    udp: UdpEcho,
}

impl Service for Echo {
    type Settings = bool;

    const KEYS: &'static [Key<bool>] =
        &[Key::switch("echo", |is_on, value| parse_switch(value).map(|it| *is_on = it))];

    fn is_enabled(&is_on: &bool, _: &NodeSettings) -> bool {
        is_on
    }

    fn start(_: &bool, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let tcp = setup.listen(PORT, BufferSize::Bulk, MAX_CLIENTS)?;
        Ok(Self { tcp, udp: UdpEcho::new(setup.sockets)? })
    }

    fn poll(&mut self, &mut Context { now, ref mut sockets, .. }: &mut Context<'_>) -> Next {
        self.udp.poll(now, sockets);
        self.tcp.serve(now, sockets, |sockets, client| reflect(sockets, &client.connection))
    }
}

/// Reads only what can be sent back, so a client that does not read is held up by its own window.
fn reflect(sockets: &mut Sockets, connection: &Connection) -> Result<Turn, StreamError> {
    let mut chunk = [0; CHUNK_BYTES];
    for _ in 0..TURN_CHUNKS {
        let room = sockets.send_room(connection)?.min(CHUNK_BYTES);
        match sockets.receive_slice(connection, &mut chunk[..room])? {
            0 => return Ok(Turn::Wait),
            bytes => _ = sockets.send_slice(connection, &chunk[..bytes])?,
        }
    }
    Ok(Turn::Again)
}

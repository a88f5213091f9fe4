//! The discard service over TCP (RFC 863), for tests with many connections that do little.

use bareib_runtime::{Context, Key, Next, NodeSettings, Service, Setup, StartError, parse_switch};
use bareib_sockets::{BufferSize, ConnectionTable, Turn};

const PORT: u16 = 9;

/// Reads and drops what is sent to TCP port 9, unless the settings say `discard=off`.
pub struct Discard(ConnectionTable<()>);

impl Service for Discard {
    type Settings = Option<bool>;

    const KEYS: &'static [Key<Option<bool>>] =
        &[Key::switch("discard", |is_on, value| parse_switch(value).map(|it| *is_on = Some(it)))];

    fn is_enabled(is_on: &Option<bool>, _: &NodeSettings) -> bool {
        is_on.unwrap_or(true)
    }

    fn start(_: &Option<bool>, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let clients = setup.sockets.max_connections(BufferSize::Tiny);
        setup.listen(PORT, BufferSize::Tiny, clients).map(Self)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.0.serve(context.now, context.sockets, |sockets, client| {
            while sockets.receive_with(&client.connection, <[u8]>::len)? > 0 {}
            Ok(Turn::Wait)
        })
    }
}

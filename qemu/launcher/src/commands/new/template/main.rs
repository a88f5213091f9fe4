#![cfg_attr(not(test), no_std, no_main)]
use bareib_app::sockets::{BufferSize, ConnectionTable, Turn};
use bareib_app::{Context, Next, Service, Setup, StartError};

struct Echo(ConnectionTable<()>);

impl Service for Echo {
    type Settings = ();

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        // TCP port 7, for 32 clients at once.
        setup.listen(7, BufferSize::Bulk, 32).map(Self)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.0.serve(context.now, context.sockets, |sockets, client| {
            let mut chunk = [0; 4096];
            let room = sockets.send_room(&client.connection)?.min(chunk.len());
            let bytes = sockets.receive_slice(&client.connection, &mut chunk[..room])?;
            sockets.send_slice(&client.connection, &chunk[..bytes])?;
            Ok(if bytes > 0 { Turn::Again } else { Turn::Wait })
        })
    }
}

bareib_app::main!(Echo);

#[cfg(test)]
mod tests;

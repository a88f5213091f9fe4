//! An RDMA server for stock `rping`. In each ping the client offers text, which the server reads,
//! and then room, into which the server writes the text back.

#![no_std]
#![no_main]

use core::time::Duration;

use bareib_app::rdma::{
    Closure, PRIVATE_DATA_BYTES, PoolConfig, RemoteAddress, RemoteKey, RemoteMemory,
};
use bareib_app::tasks::{Builder, Error, Executor, Handle, RdmaConnection, RdmaPool};
use bareib_app::{Context, Next, Service, Setup, StartError};

const PORT: u16 = 7174;
const CLIENTS: usize = 8;
const MAX_PING_BYTES: usize = 64 << 10;
const OFFER_BYTES: usize = 16;
/// RDMA does not notice that an idle peer has gone.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

struct Rping(Executor);

impl Service for Rping {
    type Settings = ();

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let mut tasks = Builder::new(setup)?;
        let mut config = PoolConfig::new(CLIENTS, 1, 2);
        config.listen = Some(PORT);
        let (pool, handle) = (tasks.rdma(config, MAX_PING_BYTES)?, tasks.handle());
        for _ in 0..CLIENTS {
            tasks.spawn("rping", serve(pool, handle))?;
        }
        Ok(Self(tasks.build()))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.0.poll(context)
    }
}

async fn serve(pool: RdmaPool, handle: Handle) {
    let mut text = [0; MAX_PING_BYTES];
    loop {
        let client = pool.accept(&[0; PRIVATE_DATA_BYTES]).await;
        let (peer, mut pings) = (client.peer_address().ip(), 0_u64);
        let error = loop {
            match handle.timeout(IDLE_LIMIT, ping(&client, &mut text)).await.flatten() {
                Ok(()) => pings += 1,
                Err(error) => break error,
            }
        };
        match error {
            Error::Closed(Closure::Disconnected) => log::info!("{peer} made {pings} pings"),
            _ => log::warn!("{peer}: {error}"),
        }
    }
}

async fn ping(client: &RdmaConnection, text: &mut [u8]) -> Result<(), Error> {
    let (source, bytes) = offer(client).await?;
    let text = text.get_mut(..bytes).ok_or(Error::TooLarge)?;
    client.read(source, text).await?;
    client.send(&[0; OFFER_BYTES]).await?;

    let (sink, room) = offer(client).await?;
    client.write(sink, &text[..bytes.min(room)]).await?;
    client.send(&[0; OFFER_BYTES]).await
}

/// An address, a key and a length, each big-endian.
async fn offer(client: &RdmaConnection) -> Result<(RemoteMemory, usize), Error> {
    let mut message = [0; OFFER_BYTES];
    client.receive(&mut message).await?;
    let bits = u128::from_be_bytes(message);
    let (address, key) = (RemoteAddress((bits >> 64) as u64), RemoteKey((bits >> 32) as u32));
    Ok((RemoteMemory { address, key }, bits as u32 as usize))
}

bareib_app::main!(Rping);

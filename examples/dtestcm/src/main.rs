//! A server for DAPL's stock `dtestcm`, which times the making and ending of connections.
//!
//! DAPL's socket connection manager opens a TCP connection for each queue pair. The two ends swap
//! their details over it, and the queue pair lasts for as long as it does.

#![no_std]
#![no_main]

mod wire;

use bareib_app::rdma::{self, PoolConfig, Rdma, State};
use bareib_app::sockets::{BufferSize, ConnectionTable, Session, Sockets, StreamError, Turn};
use bareib_app::{Context, Metrics, Needs, Next, Service, Setup, StartError};

use wire::{GREETING_BYTES, MESSAGE_BYTES};

/// Where the program learns its server's address, and where the connection manager listens.
const GREETING_PORT: u16 = 15828;
const MANAGER_PORT: u16 = 46248;
/// A node has 1024 TCP connections, of which 256 are tiny ones anyway.
const CONNECTIONS: usize = 960;
const USUAL_TINY_CONNECTIONS: usize = 256;
/// Its rings, and the card's own records.
const QUEUE_PAIR_BYTES: usize = 16 << 10;

#[derive(Default)]
enum Client {
    #[default]
    New,
    Asking([u8; MESSAGE_BYTES], usize),
    /// With the slot of its queue pair.
    Joining([u8; MESSAGE_BYTES], usize),
    Connected(usize),
}

struct Dtestcm {
    greetings: ConnectionTable<()>,
    clients: ConnectionTable<Client>,
    pairs: Pairs,
}

struct Pairs {
    table: rdma::ConnectionTable<()>,
    made: u64,
    open: usize,
}

impl Service for Dtestcm {
    type Settings = ();

    fn needs(_: &(), needs: &mut Needs) {
        needs.connections(BufferSize::Tiny, CONNECTIONS - USUAL_TINY_CONNECTIONS);
        needs.memory(CONNECTIONS * QUEUE_PAIR_BYTES);
    }

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let greeter = setup.sockets.listen(GREETING_PORT, BufferSize::Small, 4)?;
        let manager = setup.sockets.listen(MANAGER_PORT, BufferSize::Tiny, CONNECTIONS)?;
        let (mut rdma, arena) = setup.rdma();
        let config = PoolConfig::new(CONNECTIONS, 1, 1);
        let table = rdma::ConnectionTable::new(&mut rdma, arena, config, |_| Ok(()))?;
        Ok(Self {
            greetings: ConnectionTable::new(arena, greeter, 4)?,
            clients: ConnectionTable::new(arena, manager, CONNECTIONS)?,
            pairs: Pairs { table, made: 0, open: 0 },
        })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let now = context.now;
        let (sockets, rdma) = (&mut *context.sockets, &mut context.interface.rdma(now));
        // Each is answered in its first turn, so none needs another.
        _ = self.greetings.serve(now, sockets, |sockets, client| {
            let own = sockets.local_address(&client.connection).ip();
            let greeting: [u8; GREETING_BYTES] = wire::greeting(own);
            sockets.send_slice(&client.connection, &greeting).map(|_| Turn::Close)
        });
        while self.pairs.table.next_ready(rdma, |_, _, _| {}).is_some() {}
        self.clients.serve(now, sockets, |sockets, client| {
            let turn = self.pairs.serve(sockets, rdma, client);
            if !matches!(turn, Ok(Turn::Wait | Turn::Watch))
                && let Client::Joining(_, slot) | Client::Connected(slot) = client.state
            {
                self.pairs.open -= 1;
                self.pairs.table.close(rdma, slot, None, |_, _, _| {});
            }
            turn
        })
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counter("dapl_connections", "Queue pairs that have been connected.", self.pairs.made);
        out.gauge("dapl_open", "Queue pairs that clients hold.", self.pairs.open);
    }
}

impl Pairs {
    fn serve(
        &mut self,
        sockets: &mut Sockets,
        rdma: &mut Rdma<'_>,
        Session { connection, state, .. }: &mut Session<Client>,
    ) -> Result<Turn, StreamError> {
        loop {
            *state = match state {
                Client::New => Client::Asking([0; MESSAGE_BYTES], 0),
                Client::Asking(request, MESSAGE_BYTES) => {
                    let Some(theirs) = wire::read_request(request) else { return Ok(Turn::Abort) };
                    let Some(pair) = rdma.reserve(self.table.pool()) else {
                        return Ok(Turn::Abort);
                    };
                    rdma.join(&pair, sockets.peer_address(connection).ip(), theirs);
                    self.open += 1;
                    Client::Joining(*request, self.table.insert(pair).0.index())
                }
                Client::Asking(request, filled) => {
                    match sockets.receive_slice(connection, &mut request[*filled..])? {
                        0 => return Ok(Turn::Wait),
                        bytes => Client::Asking(*request, *filled + bytes),
                    }
                }
                Client::Joining(request, slot) => {
                    let Some((pair, ())) = self.table.get_mut(*slot) else {
                        return Ok(Turn::Abort);
                    };
                    match (rdma.state(pair), rdma.own_end(pair)) {
                        (State::Established, Some(own)) => {
                            sockets.send_slice(connection, &wire::reply(request, &own))?;
                            self.made += 1;
                            Client::Connected(*slot)
                        }
                        (State::Closed(_), _) => return Ok(Turn::Abort),
                        // A change of the queue pair has this service polled.
                        _ => return Ok(Turn::Watch),
                    }
                }
                // The client says that it is ready, and later that it leaves. Then it hangs up.
                Client::Connected(_) => {
                    while sockets.receive_with(connection, <[u8]>::len)? > 0 {}
                    return Ok(Turn::Wait);
                }
            };
        }
    }
}

bareib_app::main!(bareib_shell::Shell, Dtestcm);

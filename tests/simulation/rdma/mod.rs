//! RDMA between nodes, as a service of a user's own meets it.

mod access;
mod connections;
mod verbs;
mod work;

use std::net::SocketAddr;

use bareib_hosted::MachineConfig;
use bareib_platform::DmaBuffer;
use bareib_rdma::{
    Access, Closure, Connection, Finished, Operation, PRIVATE_DATA_BYTES, PoolConfig, PoolId,
    PrivateData, Rdma, RegionId, RegionState, RemoteMemory, State, Work, WorkError,
};
use bareib_simulation::{HostId, World};

use crate::SECOND;

const PORT: u16 = 4000;
const CONNECTIONS: usize = 2;
const DEPTH: usize = 32;
const REGION_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 4096;
const NO_WORDS: &PrivateData = &[0; PRIVATE_DATA_BYTES];

/// A node with a pool that listens, and memory to use with it.
struct Side {
    host: HostId,
    pool: PoolId,
    regions: [RegionId; 2],
    buffers: Vec<DmaBuffer>,
}

fn sides<const N: usize>(settings: [&str; N]) -> (World, [Side; N]) {
    let mut world = World::default();
    let sides = settings.map(|settings| {
        let (host, (pool, regions, buffers)) =
            world.add_with(settings, MachineConfig::default(), |rdma, arena| {
                let mut config = PoolConfig::new(CONNECTIONS, DEPTH, DEPTH);
                (config.listen, config.access) = (Some(PORT), Access::all());
                config.request_size = bareib_rdma::RequestSize::Large;
                (
                    rdma.pool(arena, config).unwrap(),
                    [(); 2].map(|()| rdma.region(arena, REGION_BYTES).unwrap()),
                    (0..2 * DEPTH).map(|_| arena.dma(BUFFER_BYTES, 64).unwrap()).collect(),
                )
            });
        Side { host, pool, regions, buffers }
    });
    world.await_links();
    (world, sides)
}

impl Side {
    fn rdma<'a>(&self, world: &'a mut World) -> Rdma<'a> {
        world[self.host].wake();
        world[self.host].rdma()
    }

    /// Never wakes the node, so a wake-up that it fails to arrange shows.
    #[track_caller]
    fn wait<T>(&self, world: &mut World, mut check: impl FnMut(&mut Rdma) -> Option<T>) -> T {
        let mut found = None;
        world.run_until(30 * SECOND, |world| {
            found = check(&mut world[self.host].rdma());
            found.is_some()
        });
        found.unwrap()
    }

    fn address(&self, world: &World) -> SocketAddr {
        (world[self.host].address, PORT).into()
    }

    fn ask(&self, world: &mut World, peer: SocketAddr) -> Connection {
        self.rdma(world).connect(self.pool, peer, NO_WORDS).unwrap()
    }

    /// Our end and the server's.
    #[track_caller]
    fn connect(&self, world: &mut World, server: &Self) -> (Connection, Connection) {
        let near = self.ask(world, server.address(world));
        let far = server.wait(world, |rdma| rdma.next_request(server.pool));
        server.rdma(world).accept(&far, NO_WORDS);
        self.await_established(world, &near);
        server.await_established(world, &far);
        (near, far)
    }

    #[track_caller]
    fn await_established(&self, world: &mut World, connection: &Connection) {
        self.wait(world, |rdma| (rdma.state(connection) == State::Established).then_some(()));
    }

    /// Waits for the end of a connection that has no work, and releases it.
    #[track_caller]
    fn closure(&self, world: &mut World, connection: Connection) -> Closure {
        let closure = self.wait(world, |rdma| match rdma.state(&connection) {
            State::Closed(closure) => Some(closure),
            _ => None,
        });
        self.rdma(world).release(connection).unwrap();
        world.run_for(SECOND / 10);
        closure
    }

    #[track_caller]
    fn open(
        &self,
        world: &mut World,
        (region, connection): (usize, &Connection),
        bytes: usize,
        access: Access,
    ) -> RemoteMemory {
        let region = self.regions[region];
        let remote = self.rdma(world).open_region(region, connection, bytes, access).unwrap();
        self.wait(world, |rdma| (rdma.region_state(region) == RegionState::Open).then_some(()));
        remote
    }

    /// Closes a region, and returns what it holds.
    #[track_caller]
    fn contents(&self, world: &mut World, region: usize) -> Vec<u8> {
        self.rdma(world).close_region(self.regions[region]);
        self.wait(world, |rdma| Some(rdma.region_mut(self.regions[region])?.to_vec()))
    }

    fn fill(&self, world: &mut World, region: usize, seed: u64) -> Vec<u8> {
        let mut rdma = self.rdma(world);
        let bytes = rdma.region_mut(self.regions[region]).unwrap();
        fastrand::Rng::with_seed(seed).fill(bytes);
        bytes.to_vec()
    }

    #[track_caller]
    fn finished(&self, world: &mut World, connection: &Connection) -> Finished {
        self.wait(world, |rdma| rdma.next_finished(connection))
    }

    /// Runs one operation on the start of the first region.
    #[track_caller]
    fn run(
        &self,
        world: &mut World,
        connection: &Connection,
        operation: Operation,
        bytes: usize,
    ) -> Result<usize, WorkError> {
        self.rdma(world).post(connection, Work::new(operation, self.regions[0], 0..bytes)).unwrap();
        self.finished(world, connection).result
    }

    fn offer(&mut self, world: &mut World, connection: &Connection) {
        let work = Work::new(Operation::Receive, self.buffers.pop().unwrap(), 0..BUFFER_BYTES);
        self.rdma(world).post(connection, work).unwrap();
    }
}

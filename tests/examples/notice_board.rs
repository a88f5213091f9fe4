//! An RDMA service of a user's own, on two simulated nodes: it lets each client read a notice.
//!
//!     cargo run -p bareib-tests --example notice_board

use std::time::Duration;

use bareib_hosted::MachineConfig;
use bareib_platform::Arena;
use bareib_rdma::{
    Access, Connection, Declarations, DeclareError, Operation, PRIVATE_DATA_BYTES, PoolConfig,
    PoolId, Rdma, RegionId, RegionState, RemoteAddress, RemoteKey, RemoteMemory, State, Work,
};
use bareib_simulation::World;

const PORT: u16 = 4000;
const NOTICE: &[u8] = b"read without the server's CPU";

struct Board {
    pool: PoolId,
    region: RegionId,
    client: Option<(Connection, RemoteMemory)>,
}

impl Board {
    /// For `Node::start_with`. Nothing is allocated afterwards.
    fn declare(rdma: &mut Declarations<'_>, arena: &mut Arena) -> Result<Self, DeclareError> {
        let mut config = PoolConfig::new(1, 1, 1);
        (config.listen, config.access) = (Some(PORT), Access::READ);
        let (pool, region) = (rdma.pool(arena, config)?, rdma.region(arena, NOTICE.len())?);
        Ok(Self { pool, region, client: None })
    }

    /// After each `Node::poll`, with `Node::rdma`.
    fn poll(&mut self, rdma: &mut Rdma<'_>) {
        let Some((client, place)) = self.client.take() else {
            let Some(client) = rdma.next_request(self.pool) else { return };
            // The region is ours to write only for as long as it is closed.
            if let Some(bytes) = rdma.region_mut(self.region) {
                bytes[..NOTICE.len()].copy_from_slice(NOTICE);
            }
            let place = rdma.open_region(self.region, &client, NOTICE.len(), Access::READ);
            return self.client = Some((client, place.unwrap_or_default()));
        };
        self.client = match (rdma.state(&client), rdma.region_state(self.region)) {
            (State::Requested, RegionState::Open) => {
                let mut reply = [0; PRIVATE_DATA_BYTES];
                reply[..8].copy_from_slice(&place.address.0.to_be_bytes());
                reply[8..12].copy_from_slice(&place.key.0.to_be_bytes());
                rdma.accept(&client, &reply);
                Some((client, place))
            }
            // A region closes with its connection, or if the card would not open it.
            (_, RegionState::Closed) => rdma.release(client).err().map(|client| (client, place)),
            _ => Some((client, place)),
        };
    }
}

/// Has a client fetch the notice twice, and returns what it got each time.
fn fetch_twice() -> [Vec<u8>; 2] {
    let mut world = World::default();
    let (server, board) = world.add_with("", MachineConfig::default(), Board::declare);
    let (client, (pool, region)) = world.add_with("", MachineConfig::default(), |rdma, arena| {
        let pool = rdma.pool(arena, PoolConfig::new(1, 1, 1)).unwrap();
        (pool, rdma.region(arena, NOTICE.len()).unwrap())
    });
    let (mut board, address) = (board.unwrap(), (world[server].address, PORT).into());
    world.await_links();
    let mut run = |world: &mut World| {
        for _ in 0..2000 {
            board.poll(&mut world[server].rdma());
            [server, client].into_iter().for_each(|host| world[host].wake());
            world.run_for(Duration::from_micros(50));
        }
    };
    [(); 2].map(|()| {
        let no_words = &[0; PRIVATE_DATA_BYTES];
        let connection = world[client].rdma().connect(pool, address, no_words).unwrap();
        run(&mut world);

        let mut rdma = world[client].rdma();
        let reply = rdma.private_data(&connection).expect("the board has accepted");
        let place = RemoteMemory {
            address: RemoteAddress(u64::from_be_bytes(reply[..8].try_into().unwrap())),
            key: RemoteKey(u32::from_be_bytes(reply[8..12].try_into().unwrap())),
        };
        rdma.region_mut(region).unwrap().fill(0);
        rdma.post(&connection, Work::new(Operation::Read(place), region, 0..NOTICE.len())).unwrap();
        run(&mut world);

        let mut rdma = world[client].rdma();
        let bytes = rdma.next_finished(&connection).unwrap().result.unwrap();
        let notice = rdma.region_mut(region).unwrap()[..bytes].to_vec();
        rdma.close(&connection);
        run(&mut world);
        world[client].rdma().release(connection).unwrap();
        run(&mut world);
        notice
    })
}

fn main() {
    // Nodes are built on the stack.
    let thread = std::thread::Builder::new().stack_size(32 << 20).spawn(fetch_twice).unwrap();
    thread.join().unwrap().iter().for_each(|it| println!("{}", String::from_utf8_lossy(it)));
}

#[test]
fn each_client_in_turn_reads_the_notice() {
    assert_eq!(fetch_twice(), [NOTICE; 2]);
}

//! What services reserve at start-up.

use bareib_infiniband::verbs::{Access, RdmaVerbs, RegionId, RequestSize};
use bareib_platform::{Arena, IndexSet, OutOfMemory};

use crate::Endpoints;
use crate::endpoints::MAX_POOLS;
use crate::pool::Pool;

/// The connections of one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub(crate) u8);

/// The size of a pool, and what its peers may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolConfig {
    /// How many connections there can be at once, up to 1024.
    pub connections: usize,
    /// The most sends, writes and reads on each that have been posted and not collected.
    pub send_depth: usize,
    /// The same for receives.
    pub receive_depth: usize,
    /// The port on which peers can ask for a connection. By default there is none.
    pub listen: Option<u16>,
    /// What a peer may ask for, if a region is open to it. By default, nothing.
    pub access: Access,
    /// Whether a peer that connects is asked to retry for ever while no receive is posted. By
    /// default its card gives up after six tries.
    pub rnr_retry_forever: bool,
    /// Whether our own sends wait for ever for the peer to post a receive. By default they do so only
    /// after [`join`](crate::Rdma::join).
    pub waits_for_receives: bool,
    /// The room for each send request, which bounds inline data and gather lists. By default it is
    /// small, which is too little for datagrams.
    pub request_size: RequestSize,
    /// Whether a region that is open to one of its connections is open to all. By default it is not.
    pub shares_regions: bool,
}

impl PoolConfig {
    /// A pool of these sizes.
    pub fn new(connections: usize, send_depth: usize, receive_depth: usize) -> Self {
        let (listen, access) = (None, Access::empty());
        Self {
            connections,
            send_depth,
            receive_depth,
            listen,
            access,
            rnr_retry_forever: false,
            waits_for_receives: false,
            request_size: RequestSize::Small,
            shares_regions: false,
        }
    }
}

/// Why a pool cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeclareError {
    /// The machine is too small.
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    /// Another pool listens there.
    #[error("RDMA port {0} is taken")]
    PortInUse(u16),
    /// A limit is passed.
    #[error(
        "there can be {MAX_POOLS} RDMA pools, each with 1 to {} connections and depths from 1",
        IndexSet::CAPACITY
    )]
    Size,
}

/// Reserves pools and regions, before the card is powered on.
pub struct Declarations<'a> {
    pub(crate) endpoints: &'a mut Endpoints,
    pub(crate) verbs: &'a mut dyn RdmaVerbs,
}

impl Declarations<'_> {
    /// Reserves connections.
    pub fn pool(&mut self, arena: &mut Arena, config: PoolConfig) -> Result<PoolId, DeclareError> {
        let Endpoints { pools, random, .. } = self.endpoints;
        if let Some(port) = config.listen
            && pools.iter().any(|pool| pool.config.listen == Some(port))
        {
            return Err(DeclareError::PortInUse(port));
        }
        if !(1..=IndexSet::CAPACITY).contains(&config.connections)
            || config.send_depth.min(config.receive_depth) == 0
        {
            return Err(DeclareError::Size);
        }
        let pool = Pool::new(self.verbs, arena, config, random.u64(..))?;
        pools.push(pool).map_err(|_| DeclareError::Size)?;
        Ok(PoolId(pools.len() as u8 - 1))
    }

    /// Reserves memory that can be opened to a peer: at least `bytes`, full of zeros.
    pub fn region(&mut self, arena: &mut Arena, bytes: usize) -> Result<RegionId, OutOfMemory> {
        self.verbs.declare_region(arena, bytes)
    }
}

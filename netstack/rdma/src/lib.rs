//! RDMA connections by IP address, for services on a bareib node.
//!
//! A service takes a pool of connections and its regions from [`Declarations`] at start-up. On each
//! pass of the poll loop it is lent an [`Rdma`], through which it answers requests, connects, posts
//! [`Work`] and collects it. No call blocks.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod addressing;
mod claim;
mod declarations;
mod endpoints;
mod handle;
mod pool;

pub use addressing::{PRIVATE_DATA_BYTES, PrivateData};
pub use bareib_infiniband::cm::{Closure, Endpoint};
pub use bareib_infiniband::verbs::{
    Access, ControlError, Finished, Memory, Operation, ReadDepths, RegionId, RegionState,
    RemoteAddress, RemoteKey, RemoteMemory, Work, WorkError,
};
pub use declarations::{Declarations, DeclareError, PoolConfig, PoolId};
pub use endpoints::{Counters, Endpoints};
pub use handle::{Connection, Rdma};
pub use pool::State;

//! RDMA connections by IP address, for services on a bareib node.
//!
//! A service takes a pool of connections and its regions from [`Declarations`] at start-up. On each
//! pass of the poll loop it is lent an [`Rdma`], through which it answers requests, connects, posts
//! [`Work`] and collects it. No call blocks.
//!
//! ```
//! use bareib_platform::Arena;
//! use bareib_rdma::{
//!     Connection, Declarations, DeclareError, PRIVATE_DATA_BYTES, PoolConfig, PoolId, Rdma,
//! };
//!
//! /// Room for four clients of port 4000, each with 16 sends and 16 receives.
//! fn listen(rdma: &mut Declarations<'_>, arena: &mut Arena) -> Result<PoolId, DeclareError> {
//!     let mut config = PoolConfig::new(4, 16, 16);
//!     config.listen = Some(4000);
//!     rdma.pool(arena, config)
//! }
//!
//! fn accept(rdma: &mut Rdma<'_>, pool: PoolId) -> Option<Connection> {
//!     let client = rdma.next_request(pool)?;
//!     rdma.accept(&client, &[0; PRIVATE_DATA_BYTES]);
//!     Some(client)
//! }
//! ```
//!
//! `tests/examples/notice_board.rs` is a whole service, with its client.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod addressing;
mod claim;
mod declarations;
mod endpoints;
mod handle;
mod pool;
mod table;

pub use addressing::{PRIVATE_DATA_BYTES, PrivateData};
pub use bareib_infiniband::cm::{Closure, Endpoint};
pub use bareib_infiniband::verbs::{
    Access, ControlError, DatagramPeer, Finished, Memory, Operation, ReadDepths, RegionId,
    RegionState, RemoteAddress, RemoteKey, RemoteMemory, RequestSize, Transport, Work, WorkError,
};
pub use bareib_infiniband::{Lid, Mtu, Psn, QKey, Qpn};
pub use declarations::{Declarations, DeclareError, PoolConfig, PoolId};
pub use endpoints::{Counters, Endpoints};
pub use handle::{Connection, Rdma};
pub use pool::State;
pub use table::ConnectionTable;

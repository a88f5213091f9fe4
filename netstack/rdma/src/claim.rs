//! The check that a requester is who it says it is.

use core::net::SocketAddr;

use bareib_infiniband::cm;
use bareib_infiniband::management::{Datagram, Management};
use bareib_infiniband::wire::cm::{RejectReason, Request};
use bareib_ipoib::Location;
use bareib_platform::Instant;

use crate::pool::Pool;
use crate::{Counters, State};

/// A request whose source address is still only the peer's word.
pub(crate) struct Claim {
    pub(crate) request: Datagram,
    pub(crate) source: SocketAddr,
    pub(crate) pool: usize,
    pub(crate) deadline: Instant,
}

impl Claim {
    /// Passes the request on if its source address has been `found` where it came from.
    pub(crate) fn settle(
        &self,
        now: Instant,
        found: Option<Location>,
        pool: &mut Pool,
        management: &mut Management,
        counters: &mut Counters,
    ) {
        let request = Request::from_bytes(&self.request.mad.data);
        // A GID in a request is a claim too. The LID is where the connection's packets will go.
        let confirmed = found.filter(|&Location { port, path, .. }| {
            (port, path.pkey.full()) == (self.request.port, request.pkey.full())
                && (path.destination_gid, path.destination_lid)
                    == (request.local_gid, request.local_lid)
        });
        let Some(Location { source: own_address, .. }) = confirmed else {
            counters.rdma_false_claims += 1;
            return cm::refuse(management, &self.request, RejectReason::INVALID_GID);
        };
        let refused_before = pool.manager.counters().cm_refused;
        if let Some(held) = pool.manager.offer(now, management, &self.request) {
            let index = pool.insert(held, State::Requested, self.source);
            pool.slots[index].own_address = own_address;
            pool.requests.insert(index);
        }
        counters.rdma_refused += pool.manager.counters().cm_refused - refused_before;
    }
}

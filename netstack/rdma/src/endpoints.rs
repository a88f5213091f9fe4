//! The part that the poll loop drives: messages, completions, and finding peers on the link.

use core::net::SocketAddr;
use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::PortNumber;
use bareib_infiniband::cm::{self, RdmaTerms};
use bareib_infiniband::management::{Datagram, Management};
use bareib_infiniband::verbs::{Event, Finished, QpId, RdmaVerbs, Verbs, WorkError};
use bareib_infiniband::wire::cm::{REQUEST, RejectReason, Request};
use bareib_ipoib::{Attached, Ipoib, Location};
use bareib_platform::{Instant, counters, earliest};

use crate::claim::Claim;
use crate::pool::Pool;
use crate::{Declarations, PoolConfig, Rdma, State, addressing};

pub(crate) const MAX_POOLS: usize = 8;
/// The link gives up on a silent address after three seconds, and then has the path to look up.
pub(crate) const LOCATE_TIMEOUT: Duration = Duration::from_secs(5);
/// Requests whose source is being checked. They hold no queue pair, so false ones cannot use those up.
const MAX_CLAIMS: usize = 8;

counters! {
    /// What has happened to RDMA connections.
    pub struct Counters {
        /// RDMA connections that were established.
        rdma_connections: routine,
        /// Bytes that our RDMA sends and writes carried.
        rdma_tx_bytes: routine,
        /// Bytes that our RDMA receives and reads brought.
        rdma_rx_bytes: routine,
        /// RDMA requests for a port on which nothing listens, or in an unknown format.
        rdma_unserved,
        /// RDMA requests whose source address does not lead to the requester.
        rdma_false_claims,
        /// RDMA requests dropped because too many others were being checked.
        rdma_requests_dropped,
        /// RDMA requests refused because their pool was full, or for their terms.
        rdma_refused,
        /// RDMA connections whose queue pair failed, as when a peer uses a wrong key.
        rdma_broken,
        /// RDMA work that ended in an error other than a flush.
        rdma_work_errors,
    }
}

/// All of a node's RDMA connections.
pub struct Endpoints {
    pub(crate) pools: heapless::Vec<Pool, MAX_POOLS>,
    pub(crate) random: fastrand::Rng,
    claims: heapless::Vec<Claim, MAX_CLAIMS>,
    must_review: bool,
    /// The first deadline of those who wait for the link to find an address, or for a slot.
    locating_until: Option<Instant>,
    counters: Counters,
}

impl Endpoints {
    /// With no pools. `seed` picks IDs and sequence numbers.
    pub fn new(seed: u64) -> Self {
        Self {
            pools: heapless::Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            claims: heapless::Vec::new(),
            must_review: false,
            locating_until: None,
            counters: Counters::default(),
        }
    }

    /// For services that start, before `verbs` is powered on.
    pub fn declare<'a>(&'a mut self, verbs: &'a mut dyn RdmaVerbs) -> Declarations<'a> {
        Declarations { endpoints: self, verbs }
    }

    /// For services that run.
    #[inline]
    pub fn attach<'a>(&'a mut self, now: Instant, verbs: &'a mut dyn RdmaVerbs) -> Rdma<'a> {
        Rdma { now, endpoints: self, verbs }
    }

    /// What has happened so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How many connections are taken, including those that are opening or closing.
    pub fn in_use(&self) -> usize {
        self.pools.iter().map(|pool| pool.manager.in_use()).sum()
    }

    /// How many pools have been declared.
    pub fn pools(&self) -> usize {
        self.pools.len()
    }

    /// The number of each pool, in the order of declaration, for which
    /// [`next_request`](Rdma::next_request) or [`next_ready`](Rdma::next_ready) has something.
    #[inline]
    pub fn ready_pools(&self) -> impl Iterator<Item = usize> {
        let is_ready = |pool: &Pool| !pool.ready.is_empty() || !pool.requests.is_empty();
        (0..self.pools.len()).filter(move |&index| is_ready(&self.pools[index]))
    }

    /// Takes note that the subnet or the link has changed.
    #[inline]
    pub fn review_soon(&mut self) {
        self.must_review = true;
    }

    /// Takes note of a change in the adapter.
    pub fn handle_event(&mut self, event: &Event) {
        if let Event::QpChanged(qp) = *event
            && let Some((pool, index)) = find(&mut self.pools, qp)
            && pool.slots[index].held.is_some()
        {
            pool.ready.insert(index);
        }
        self.review_soon();
    }

    /// Takes work back from the adapter.
    #[inline]
    pub fn complete(&mut self, now: Instant, qp: QpId, finished: Finished) {
        let (pool, index) = find(&mut self.pools, qp).expect("only pools post RDMA work");
        let slot = &mut pool.slots[index];
        match (finished.result, finished.work.operation.fills_memory()) {
            (Ok(bytes), true) => {
                self.counters.rdma_rx_bytes += bytes as u64;
            }
            (Ok(bytes), _) => self.counters.rdma_tx_bytes += bytes as u64,
            (Err(error), _) => {
                self.counters.rdma_work_errors += u64::from(error != WorkError::Flushed)
            }
        }
        if slot.state == State::Connecting && finished.result.is_ok() {
            pool.manager.note_traffic(now, qp);
            self.must_review = true;
        }
        slot.finish(finished);
        pool.ready.insert(index);
    }

    /// Takes in a message for the connection manager, and returns true, if it is about RDMA.
    pub fn receive(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
        datagram: &Datagram,
    ) -> bool {
        self.review_soon();
        if datagram.mad.attribute != REQUEST {
            let mut managers = self.pools.iter_mut().map(|pool| &mut pool.manager);
            return managers.any(|it| it.receive_known(now, verbs, management, datagram));
        }
        let request = Request::from_bytes(&datagram.mad.data);
        let Some(port) = addressing::port(request.service) else { return false };
        let pool = self.pools.iter().position(|pool| pool.config.listen == Some(port));
        let Some((pool, source)) = pool.zip(addressing::claimed_source(&request.private_data))
        else {
            self.counters.rdma_unserved += 1;
            cm::refuse(management, datagram, RejectReason::INVALID_SERVICE_ID);
            return true;
        };
        let its_own =
            self.claims.iter().filter(|it| it.request.reply_to.lid == datagram.reply_to.lid);
        if its_own.clone().any(|it| it.request.mad.data == datagram.mad.data) {
            return true;
        }
        // No port may crowd out the others. A request that is dropped will be repeated.
        let claim = Claim { request: *datagram, source, pool, deadline: now + LOCATE_TIMEOUT };
        if its_own.count() >= MAX_CLAIMS / 2 || self.claims.push(claim).is_err() {
            self.counters.rdma_requests_dropped += 1;
        }
        true
    }

    /// Does what is due, after the links' own polls. There is at least one.
    #[inline]
    pub fn poll(
        &mut self,
        now: Instant,
        verbs: &mut (impl Verbs + RdmaVerbs),
        management: &mut Management,
        links: &mut [Ipoib],
    ) {
        if self.must_review || self.locating_until.is_some() {
            self.review(now, verbs, management, links);
        }
    }

    /// When [`poll`](Self::poll) next has work that neither the adapter nor the link will announce.
    pub fn poll_at(&self) -> Option<Instant> {
        if self.must_review { Some(Instant::ZERO) } else { self.locating_until }
    }

    #[cold]
    fn review(
        &mut self,
        now: Instant,
        verbs: &mut (impl Verbs + RdmaVerbs),
        management: &mut Management,
        links: &mut [Ipoib],
    ) {
        let Self { pools, claims, counters, .. } = self;
        // They are known once the card has started, and may differ after a reset.
        let reads = verbs.read_depths();
        for pool in pools.iter_mut() {
            let PoolConfig { access, rnr_retry_forever, waits_for_receives, .. } = pool.config;
            pool.manager.set_rdma_terms(RdmaTerms {
                access,
                reads,
                rnr_retry_forever,
                waits_for_receives,
            });
        }
        let (mut until, mut waits_for_place) = (None, [false; MAX_POOLS]);
        claims.retain(|claim| {
            // A service may evict a connection for each request that it has yet to see.
            let Pool { manager, requests, .. } = &mut pools[claim.pool];
            if manager.is_full()
                && now < claim.deadline
                && (manager.hurry_closing(management) || !requests.is_empty())
            {
                waits_for_place[claim.pool] = true;
                until = earliest([until, Some(claim.deadline)]);
                return true;
            }
            locate(
                on_port(links, claim.request.port).attach(now, verbs, management),
                now,
                (claim.source, claim.deadline),
                &mut until,
            )
            .map(|found| claim.settle(now, found, &mut pools[claim.pool], management, counters))
            .is_pending()
        });
        for pool in pools.iter_mut() {
            for index in 0..pool.slots.len() {
                let slot = &mut pool.slots[index];
                if let Some((errand, deadline)) = slot.errand
                    && let Poll::Ready(found) = locate(
                        links[slot.link_in(links)].attach(now, verbs, management),
                        now,
                        (slot.peer, deadline),
                        &mut until,
                    )
                {
                    slot.errand = None;
                    pool.run_errand(index, errand, found, verbs, management);
                }
            }
        }
        for pool in pools.iter_mut() {
            pool.describe_ends(verbs, management, links);
            pool.manager.poll(verbs, management);
            pool.review(verbs, counters);
        }
        let has_place = |(pool, waits): (&Pool, bool)| waits && !pool.manager.is_full();
        self.must_review = pools.iter().zip(waits_for_place).any(has_place);
        self.locating_until = until;
    }
}

/// The link that is on `port`, or else any.
fn on_port(links: &mut [Ipoib], port: PortNumber) -> &mut Ipoib {
    let index = links.iter().position(|link| link.config().port == Some(port));
    &mut links[index.unwrap_or(0)]
}

/// Looks for `peer` until `deadline`. While that is pending, `wake_at` is kept no later.
fn locate(
    mut link: Attached<'_, impl Verbs>,
    now: Instant,
    (peer, deadline): (SocketAddr, Instant),
    wake_at: &mut Option<Instant>,
) -> Poll<Option<Location>> {
    match link.locate(peer.ip()) {
        Poll::Pending if now >= deadline => Poll::Ready(None),
        Poll::Pending => {
            *wake_at = earliest([*wake_at, Some(deadline)]);
            Poll::Pending
        }
        found => found,
    }
}

#[inline]
fn find(pools: &mut [Pool], qp: QpId) -> Option<(&mut Pool, usize)> {
    pools.iter_mut().find_map(|pool| pool.manager.index_of(qp).map(|index| (pool, index)))
}

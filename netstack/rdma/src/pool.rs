//! The connections of one service, and the work that is on its way back to it.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use bareib_infiniband::QKey;
use bareib_infiniband::cm::{Closure, ConnectionManager, Endpoint, Held, Progress};
use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::{
    Finished, QpConfig, QpId, QpKind, QpState, RdmaVerbs, Transport, Verbs,
};
use bareib_infiniband::wire::sa::PathRecord;
use bareib_ipoib::{Ipoib, Location};
use bareib_platform::{Arena, Fifo, IndexSet, Instant, OutOfMemory};

use crate::{Counters, PoolConfig, PrivateData, addressing};

/// The peer of a connection that has none yet.
pub(crate) const NO_PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
/// Connections have no port on the side that asks, but their request names one.
const FIRST_SOURCE_PORT: u16 = 49152;

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// A peer asks for it. It is to be accepted, or refused by closing it.
    Requested,
    /// It is being set up. Receives can be posted already.
    Connecting,
    /// It takes all work.
    Established,
    /// It takes no more work, and what it has is coming back.
    Closing,
    /// The card has finished with all of its work, and its regions are closed.
    Closed(Closure),
}

/// What is to be done once the peer's address has been found on the link.
#[derive(Clone, Copy)]
pub(crate) enum Errand {
    Request(PrivateData),
    Join(Endpoint),
}

pub(crate) struct Slot {
    /// `None` while the slot is free.
    pub(crate) held: Option<Held>,
    pub(crate) qp: QpId,
    pub(crate) state: State,
    pub(crate) peer: SocketAddr,
    pub(crate) own_address: IpAddr,
    /// With its deadline.
    pub(crate) errand: Option<(Errand, Instant)>,
    pub(crate) own_end: Option<Endpoint>,
    /// The key of its datagrams, until it has been started for those with no peer.
    pub(crate) datagram_key: Option<QKey>,
    /// Until the queue pair starts, this holds the receives that wait for it, marked as flushed.
    pub(crate) finished: Fifo<Finished>,
    pub(crate) has_started: bool,
    /// Work that has been posted and not collected: receives, and all other.
    pub(crate) receives: usize,
    pub(crate) sends: usize,
}

pub(crate) struct Pool {
    pub(crate) config: PoolConfig,
    pub(crate) manager: ConnectionManager,
    pub(crate) slots: &'static mut [Slot],
    /// Requests that the service has not been given.
    pub(crate) requests: IndexSet,
    pub(crate) ready: IndexSet,
}

impl Pool {
    pub(crate) fn new(
        verbs: &mut dyn RdmaVerbs,
        arena: &mut Arena,
        config: PoolConfig,
        seed: u64,
    ) -> Result<Self, OutOfMemory> {
        let PoolConfig { connections, send_depth, receive_depth, .. } = config;
        let mut shape = QpConfig::new(QpKind::Rdma, send_depth, receive_depth);
        shape.request_size = config.request_size;
        let declare = &mut |arena: &mut _| {
            let qp = verbs.declare_rdma_qp(arena, shape)?;
            shape.shares_domain_with = config.shares_regions.then_some(qp);
            Ok(qp)
        };
        let manager = ConnectionManager::new(arena, connections, seed, declare)?;
        let slots = arena.table(connections, |arena, _| {
            Ok::<_, OutOfMemory>(Slot {
                held: None,
                qp: QpId(0),
                state: State::Closed(Closure::Disconnected),
                peer: NO_PEER,
                own_address: NO_PEER.ip(),
                errand: None,
                own_end: None,
                datagram_key: None,
                finished: Fifo::new(arena, send_depth.saturating_add(receive_depth))?,
                has_started: false,
                receives: 0,
                sends: 0,
            })
        })?;
        Ok(Self {
            config,
            manager,
            slots,
            requests: IndexSet::default(),
            ready: IndexSet::default(),
        })
    }

    /// Puts a connection that the manager has just made in its slot, whose index is returned.
    pub(crate) fn insert(&mut self, held: Held, state: State, peer: SocketAddr) -> usize {
        let index = held.index();
        let slot = &mut self.slots[index];
        (slot.qp, slot.state, slot.peer) = (self.manager.qp(&held), state, peer);
        (slot.errand, slot.own_end, slot.datagram_key, slot.has_started) = Default::default();
        (slot.held, slot.own_address) = (Some(held), NO_PEER.ip());
        index
    }

    /// Goes on with a connection whose peer has been `found`, or not.
    pub(crate) fn run_errand(
        &mut self,
        index: usize,
        errand: Errand,
        found: Option<Location>,
        verbs: &mut impl Verbs,
        management: &Management,
    ) {
        let Slot { held: Some(held), peer, .. } = &self.slots[index] else { return };
        let Some(Location { port, source, path, .. }) = found else {
            return self.manager.close(held, Closure::Unreachable);
        };
        let way = (management.port(port), &path);
        match errand {
            Errand::Request(words) => {
                let source = SocketAddr::new(source, FIRST_SOURCE_PORT + index as u16);
                let private_data = addressing::request(source, peer.ip(), &words);
                let service = addressing::service(peer.port());
                self.manager.request(held, verbs, way, service, private_data);
            }
            Errand::Join(theirs) => self.manager.join(held, verbs, way, &theirs),
        }
        self.slots[index].own_address = source;
    }

    /// Tells connections what their own ends are, and starts those that need no peer.
    pub(crate) fn describe_ends(
        &mut self,
        verbs: &mut impl Verbs,
        management: &Management,
        links: &[Ipoib],
    ) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(held) = &slot.held
                && (slot.own_end.is_none() || slot.datagram_key.is_some())
                && let Ok(link) = links[slot.link_in(links)].state().info()
            {
                let port = management.port(link.port);
                slot.own_end = self.manager.endpoint(held, verbs, port);
                if let Some(own) = slot.own_end
                    && let Some(key) = slot.datagram_key.take()
                {
                    let mut nobody = Endpoint::default();
                    (nobody.transport, nobody.mtu) = (Transport::Datagram(key), own.mtu);
                    let path = PathRecord { pkey: link.pkey, ..PathRecord::default() };
                    self.manager.join(held, verbs, (port, &path), &nobody);
                }
                if slot.peer == NO_PEER {
                    self.ready.insert(index);
                }
            }
        }
    }

    /// Brings each slot in step with its connection and its queue pair.
    pub(crate) fn review(&mut self, verbs: &mut (impl Verbs + RdmaVerbs), counters: &mut Counters) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let Some(held) = &slot.held else { continue };
            let qp_state = verbs.qp_state(slot.qp);
            let state = match self.manager.progress(held) {
                Progress::Closed(closure)
                    if qp_state == QpState::Stopped && !verbs.has_regions(slot.qp) =>
                {
                    State::Closed(closure)
                }
                Progress::Closed(_) => State::Closing,
                Progress::Established { .. } => State::Established,
                _ => slot.state,
            };
            if matches!(qp_state, QpState::Starting | QpState::Ready) && !slot.has_started {
                slot.post_early_receives(verbs);
            }
            if state != slot.state {
                counters.rdma_connections += u64::from(state == State::Established);
                counters.rdma_broken += u64::from(state == State::Closed(Closure::Broken));
                slot.state = state;
                self.ready.insert(index);
            }
        }
    }
}

impl Slot {
    /// Which of `links` it goes over: that of its own address or end, or else one to its peer.
    pub(crate) fn link_in(&self, links: &[Ipoib]) -> usize {
        let rank = |&index: &usize| {
            let (link, info) = (&links[index], links[index].state().info().ok());
            let has_end =
                info.zip(self.own_end).is_some_and(|(it, end)| it.hardware.gid == end.gid);
            (
                !link.owns(self.own_address),
                !has_end,
                info.is_none(),
                !link.is_on_link(self.peer.ip()),
            )
        };
        (0..links.len()).min_by_key(rank).unwrap_or(0)
    }

    fn post_early_receives(&mut self, verbs: &mut dyn RdmaVerbs) {
        self.has_started = true;
        for _ in 0..self.finished.len() {
            let Some(Finished { work, result }) = self.finished.pop() else { break };
            if let Err(work) = verbs.post_work(self.qp, work) {
                self.finish(Finished { work, result });
            }
        }
    }

    #[inline]
    pub(crate) fn finish(&mut self, finished: Finished) {
        assert!(self.finished.push(finished).is_ok(), "there is room for all work that is posted");
    }
}

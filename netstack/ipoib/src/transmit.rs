//! The way down: from the IP layer to a neighbour's queue pair.

use core::net::{IpAddr, Ipv4Addr};

use bareib_infiniband::PortNumber;
use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::Verbs;
use bareib_platform::Instant;
use bareib_sockets::{Link, Route};

use crate::wire::EtherType;
use crate::{Frame, Ipoib};

/// Slots of a send queue that bulk senders leave free for acknowledgements and ARP.
const RESERVED_SENDS: usize = 4;

/// An interface together with its adapter, for one pass of the poll loop.
pub struct Attached<'a, V> {
    pub(crate) now: Instant,
    pub(crate) ipoib: &'a mut Ipoib,
    pub(crate) verbs: &'a mut V,
    pub(crate) management: &'a mut Management,
}

impl Ipoib {
    /// The interface as a [`Link`] that packets can be sent over.
    #[inline]
    pub fn attach<'a, V: Verbs>(
        &'a mut self,
        now: Instant,
        verbs: &'a mut V,
        management: &'a mut Management,
    ) -> Attached<'a, V> {
        Attached { now, ipoib: self, verbs, management }
    }

    /// The neighbour that takes packets for `destination`, and the port that it is on.
    #[inline]
    fn next_hop(&self, destination: IpAddr) -> Option<(Ipv4Addr, PortNumber)> {
        let (own, uplink) = (self.config.address?, self.bringup.link.as_ref().ok()?);
        let IpAddr::V4(destination) = destination else { return None };
        let next_hop = if own.contains(destination) { destination } else { self.config.gateway? };
        own.is_host(next_hop).then_some((next_hop, uplink.info.port))
    }
}

impl<V: Verbs> Attached<'_, V> {
    /// The index of the neighbour at `address`, whose entry is made if need be.
    #[inline]
    pub(crate) fn neighbour(&mut self, address: Ipv4Addr, port: PortNumber) -> usize {
        let Ipoib { neighbours, connections, outbox, counters, .. } = self.ipoib;
        neighbours.find_or_insert(address, |evicted| {
            evicted.forget(self.management.port_mut(port), connections);
            evicted.waiting.discard(outbox, &mut counters.tx_unreachable);
            counters.neighbours_evicted += 1;
        })
    }

    /// The index of the next hop for `destination`, which is now in use.
    #[inline]
    fn use_next_hop(&mut self, destination: IpAddr) -> Option<usize> {
        let (address, port) = self.ipoib.next_hop(destination)?;
        let index = self.neighbour(address, port);
        if self.ipoib.neighbours[index].touch(self.now) {
            self.ipoib.review_soon();
        }
        Some(index).filter(|&index| !self.ipoib.neighbours[index].is_unreachable(self.now))
    }
}

impl<V: Verbs> Link for Attached<'_, V> {
    type Packet = Frame;

    #[inline]
    fn route(&mut self, destination: IpAddr) -> Route {
        let Some(index) = self.use_next_hop(destination) else { return Route::Unreachable };
        let neighbour = &self.ipoib.neighbours[index];
        let Some(way) = neighbour.way.as_ref().filter(|_| neighbour.waiting.is_empty()) else {
            return Route::Wait;
        };
        let sends = self.verbs.send_room(way.qp).saturating_sub(RESERVED_SENDS);
        match sends.min(self.ipoib.outbox.room(way.mtu)) {
            0 => Route::Wait,
            room => Route::Ready { mtu: way.mtu, room },
        }
    }

    #[inline]
    fn allocate(&mut self, bytes: usize) -> Option<Frame> {
        self.ipoib.outbox.allocate(EtherType::IPV4, bytes)
    }

    #[inline]
    fn send(&mut self, destination: IpAddr, frame: Frame) {
        let index = self.use_next_hop(destination);
        let Ipoib { neighbours, outbox, counters, waiting_until, .. } = self.ipoib;
        let Some(neighbour) = index.map(|index| &mut neighbours[index]) else {
            return outbox.discard(frame, &mut counters.tx_unreachable);
        };
        match &neighbour.way {
            Some(way) if neighbour.waiting.is_empty() && self.verbs.send_room(way.qp) > 0 => {
                outbox.post(self.verbs, way, frame, counters);
            }
            _ => {
                neighbour.waiting.push(self.now, frame, outbox, counters);
                *waiting_until = Some(Instant::ZERO);
            }
        }
    }
}

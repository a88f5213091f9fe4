//! The way down: from the IP layer to a neighbour's queue pair, or to a group.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bareib_infiniband::PortNumber;
use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::{TxOffload, Verbs};
use bareib_platform::Instant;
use bareib_sockets::{Abilities, Link, Offload, Route};

use crate::outbox::{Outbox, Way};
use crate::wire::{CONNECTED_FRAME_BYTES, EtherType, Header};
use crate::{Config, Frame, InterfaceAddress6, Ipoib};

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

    /// The neighbour that takes packets for `destination`, if that is a single host.
    #[inline]
    pub(crate) fn next_hop(&self, destination: IpAddr) -> Option<IpAddr> {
        match destination {
            IpAddr::V4(destination) => self.next_hop4(destination).map(IpAddr::V4),
            IpAddr::V6(destination) => self.next_hop6(destination).map(IpAddr::V6),
        }
    }

    #[inline]
    fn next_hop4(&self, destination: Ipv4Addr) -> Option<Ipv4Addr> {
        let own = self.config.address.filter(|own| own.is_host(destination))?;
        match own.contains(destination) {
            true => Some(destination),
            false => self.config.gateway.filter(|&gateway| own.is_host(gateway)),
        }
    }

    #[inline]
    fn next_hop6(&self, destination: Ipv6Addr) -> Option<Ipv6Addr> {
        let is_on_link = destination.is_unicast_link_local()
            || self.config.address6.is_some_and(|own| own.contains(destination))
            || self.own.routers.is_on_link(destination);
        let next_hop = match is_on_link {
            true => destination,
            false => self.config.gateway6.or_else(|| self.own.routers.in_use())?,
        };
        [destination, next_hop].into_iter().all(InterfaceAddress6::is_host).then_some(next_hop)
    }

    fn is_broadcast(&self, destination: IpAddr) -> bool {
        let directed = self.config.address.and_then(|own| own.broadcast());
        destination == Ipv4Addr::BROADCAST || directed.is_some_and(|it| destination == it)
    }
}

impl<V: Verbs> Attached<'_, V> {
    /// The index of the neighbour at `address`, whose entry is made if need be.
    #[inline]
    pub(crate) fn neighbour(&mut self, address: IpAddr, port: PortNumber) -> usize {
        let Ipoib { neighbours, connections, outbox, counters, .. } = self.ipoib;
        neighbours.find_or_insert(address, |evicted| {
            evicted.forget(self.management.port_mut(port), connections);
            evicted.waiting.discard(outbox, &mut counters.tx_unreachable);
            counters.neighbours_evicted += 1;
        })
    }

    /// The index of the neighbour `next_hop`, which is now in use, unless it cannot be reached.
    #[inline]
    pub(crate) fn use_neighbour(&mut self, next_hop: IpAddr) -> Option<usize> {
        let port = self.ipoib.bringup.link.as_ref().ok()?.info.port;
        let index = self.neighbour(next_hop, port);
        if self.ipoib.neighbours[index].touch(self.now) {
            self.ipoib.review_awake_soon();
        }
        if !self.ipoib.neighbours[index].is_unreachable(self.now) {
            return Some(index);
        }
        if let IpAddr::V6(next_hop) = next_hop {
            self.ipoib.own.routers.pass_over(next_hop);
        }
        None
    }

    fn route_to_many(&mut self, destination: IpAddr) -> Route {
        let Ok(uplink) = &self.ipoib.bringup.link else { return Route::Unreachable };
        let broadcast = uplink.broadcast_way();
        let way = if self.ipoib.is_broadcast(destination) {
            Some(broadcast)
        } else if destination.is_multicast() {
            match self.ipoib.groups.use_for(self.now, destination, &uplink.info) {
                // That nobody listens is no error to a sender: its packets are taken, and dropped.
                Some(group) if group.lacks_listeners() => Some(broadcast),
                Some(group) if group.has_failed() => return Route::Unreachable,
                Some(group) => group.way.filter(|_| group.waiting.is_empty()),
                None => None,
            }
        } else {
            return Route::Unreachable;
        };
        route_over(way.as_ref(), self.verbs, &self.ipoib.outbox, &self.ipoib.config)
    }

    /// Returns whether the frame waits.
    fn send_to_many(&mut self, destination: IpAddr, frame: Frame) -> bool {
        let is_broadcast = self.ipoib.is_broadcast(destination);
        let Ipoib { bringup, groups, outbox, counters, .. } = self.ipoib;
        match &bringup.link {
            Ok(uplink) if is_broadcast => {
                outbox.post(self.verbs, &uplink.broadcast_way(), frame, counters);
            }
            Ok(uplink) if destination.is_multicast() => {
                match groups.use_for(self.now, destination, &uplink.info) {
                    Some(group) => {
                        return group.send(self.now, self.verbs, frame, outbox, counters);
                    }
                    None => outbox.discard(frame, &mut counters.tx_groups_full),
                }
            }
            _ => outbox.discard(frame, &mut counters.tx_unreachable),
        }
        false
    }
}

#[inline]
fn route_over(way: Option<&Way>, verbs: &impl Verbs, outbox: &Outbox, config: &Config) -> Route {
    let Some(way) = way else { return Route::Wait };
    let mut abilities = Abilities::default();
    abilities.is_reliable = way.destination.is_none();
    if config.checksum_offload && !abilities.is_reliable {
        let offloads = verbs.ip_offloads();
        let frame_bytes = offloads.large_send_bytes.filter(|_| config.segmentation_offload);
        abilities.checksums = offloads.checksums;
        abilities.large_send_bytes =
            frame_bytes.map(|bytes| bytes.min(CONNECTED_FRAME_BYTES).saturating_sub(Header::BYTES));
    }
    let sends = verbs.send_room(way.qp).saturating_sub(RESERVED_SENDS);
    match sends.min(outbox.room(way.mtu.max(abilities.large_send_bytes.unwrap_or(0)))) {
        0 => Route::Wait,
        room => Route::Ready { mtu: way.mtu, room, abilities },
    }
}

impl<V: Verbs> Link for Attached<'_, V> {
    type Packet = Frame;

    #[inline]
    fn route(&mut self, destination: IpAddr) -> Route {
        let Some(next_hop) = self.ipoib.next_hop(destination) else {
            return self.route_to_many(destination);
        };
        let Some(index) = self.use_neighbour(next_hop) else { return Route::Unreachable };
        let neighbour = &self.ipoib.neighbours[index];
        let way = neighbour.way.as_ref().filter(|_| neighbour.waiting.is_empty());
        route_over(way, self.verbs, &self.ipoib.outbox, &self.ipoib.config)
    }

    #[inline]
    fn allocate(&mut self, bytes: usize) -> Option<Frame> {
        self.ipoib.outbox.allocate(bytes)
    }

    #[inline]
    fn send_offloaded(&mut self, destination: IpAddr, mut frame: Frame, offload: Offload) {
        frame.offload = Some(match offload {
            Offload::Checksums => TxOffload::Checksums,
            Offload::Segments { header_bytes, segment_bytes } => TxOffload::Segments {
                header_bytes: Header::BYTES as u8 + header_bytes,
                segment_bytes,
            },
            _ => unreachable!("no route offers {offload:?}"),
        });
        self.send(destination, frame);
    }

    #[inline]
    fn send(&mut self, destination: IpAddr, mut frame: Frame) {
        frame.label(if destination.is_ipv4() { EtherType::IPV4 } else { EtherType::IPV6 });
        let is_waiting = match self.ipoib.next_hop(destination) {
            None => self.send_to_many(destination, frame),
            Some(next_hop) => {
                let index = self.use_neighbour(next_hop);
                let Ipoib { neighbours, outbox, counters, .. } = self.ipoib;
                let Some(neighbour) = index.map(|index| &mut neighbours[index]) else {
                    return outbox.discard(frame, &mut counters.tx_unreachable);
                };
                neighbour.silence.sent_at = self.now;
                let way = neighbour.way.as_ref();
                neighbour.waiting.send(self.now, self.verbs, way, frame, outbox, counters)
            }
        };
        if is_waiting {
            self.ipoib.waiting_until = Some(Instant::ZERO);
        }
    }
}

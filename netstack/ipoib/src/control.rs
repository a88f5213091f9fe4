//! Sending ARP and neighbour discovery.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bareib_infiniband::verbs::Verbs;

use crate::groups::{Groups, Means};
use crate::outbox::Way;
use crate::wire::discovery::{ALL_NODES, ALL_ROUTERS, Discovery, Message, solicited_node};
use crate::wire::{Arp, EtherType, HardwareAddress};

/// The voice of an interface whose link is up. Everything that it says goes in datagrams.
pub(crate) struct Control<'a, V> {
    pub(crate) means: Means<'a, V>,
    pub(crate) groups: &'a mut Groups,
}

impl<V: Verbs> Control<'_, V> {
    /// Asks who has `target`: at the end of `way`, or else of everyone who might.
    pub(crate) fn ask(&mut self, own: IpAddr, target: IpAddr, way: Option<&Way>) {
        match (own, target) {
            (IpAddr::V4(own), IpAddr::V4(target)) => self.send_arp(way, own, target, None),
            (IpAddr::V6(own), IpAddr::V6(target)) => {
                let destination = if way.is_some() { target } else { solicited_node(target) };
                if way.is_none() {
                    // A peer that has restarted has made its group anew.
                    self.groups.doubt(destination.into(), &self.means.uplink.info);
                }
                let message = Message::NeighbourSolicitation { target };
                self.send_discovery(way, own, destination, message);
            }
            _ => {}
        }
    }

    /// Tells `asker` that we have `own`.
    pub(crate) fn answer(&mut self, own: IpAddr, asker: (IpAddr, HardwareAddress), way: &Way) {
        match (own, asker) {
            (IpAddr::V4(own), (IpAddr::V4(asker), hardware)) => {
                self.send_arp(Some(way), own, asker, Some(hardware));
            }
            (IpAddr::V6(own), (IpAddr::V6(asker), _)) => {
                self.send_discovery(Some(way), own, asker, advertisement(own, true));
            }
            _ => {}
        }
    }

    /// Tells everyone that we have `own`.
    pub(crate) fn announce(&mut self, own: IpAddr) {
        match own {
            IpAddr::V4(own) => self.send_arp(None, own, own, None),
            IpAddr::V6(own) => self.send_discovery(None, own, ALL_NODES, advertisement(own, false)),
        }
    }

    /// Asks whether anyone has `target`, before we take it.
    pub(crate) fn probe(&mut self, target: Ipv6Addr) {
        let message = Message::NeighbourSolicitation { target };
        self.send_discovery(None, Ipv6Addr::UNSPECIFIED, solicited_node(target), message);
    }

    /// The same for an IPv4 address (RFC 5227, section 2.1.1).
    pub(crate) fn probe4(&mut self, target: Ipv4Addr) {
        self.send_arp(None, Ipv4Addr::UNSPECIFIED, target, None);
    }

    /// Tells `prober` that we have `own`: by broadcast, as it has no address to be a neighbour by.
    pub(crate) fn answer_probe(&mut self, own: Ipv4Addr, prober: HardwareAddress) {
        self.send_arp(None, own, Ipv4Addr::UNSPECIFIED, Some(prober));
    }

    pub(crate) fn ask_for_routers(&mut self, own: Ipv6Addr) {
        self.groups.doubt(ALL_ROUTERS.into(), &self.means.uplink.info);
        self.send_discovery(None, own, ALL_ROUTERS, Message::RouterSolicitation);
    }

    fn send_arp(
        &mut self,
        way: Option<&Way>,
        sender: Ipv4Addr,
        target: Ipv4Addr,
        answering: Option<HardwareAddress>,
    ) {
        let Means { verbs, outbox, counters, uplink, .. } = &mut self.means;
        let arp = Arp {
            is_request: answering.is_none(),
            sender_hardware: uplink.info.hardware,
            sender,
            target_hardware: answering.unwrap_or_default(),
            target,
        };
        if let Some(frame) = outbox.copy(EtherType::ARP, &arp.to_bytes(), counters) {
            outbox.post(*verbs, way.unwrap_or(&uplink.broadcast_way()), frame, counters);
        }
    }

    fn send_discovery(
        &mut self,
        way: Option<&Way>,
        source: Ipv6Addr,
        destination: Ipv6Addr,
        message: Message,
    ) {
        let Means { now, verbs, outbox, counters, uplink, .. } = &mut self.means;
        let hardware = (!source.is_unspecified()).then_some(uplink.info.hardware);
        let packet = Discovery { source, destination, hardware, message }.to_bytes();
        let Some(frame) = outbox.copy(EtherType::IPV6, &packet, counters) else { return };
        if let Some(way) = way {
            return outbox.post(*verbs, way, frame, counters);
        }
        match self.groups.use_for(*now, destination.into(), &uplink.info) {
            Some(group) => _ = group.send(*now, *verbs, frame, outbox, counters),
            None => outbox.discard(frame, &mut counters.tx_groups_full),
        }
    }
}

fn advertisement(target: Ipv6Addr, is_solicited: bool) -> Message {
    Message::NeighbourAdvertisement { target, is_solicited, overrides: true }
}

//! Acting on ARP and neighbour discovery, which may arrive as datagrams or over a connection.

use core::net::{IpAddr, Ipv6Addr};

use bareib_infiniband::Lid;
use bareib_infiniband::management::PORTS;
use bareib_infiniband::verbs::Verbs;

use crate::neighbour::Report;
use crate::wire::discovery::{Discovery, Message};
use crate::wire::{Arp, HardwareAddress};
use crate::{Attached, Ipoib, Notice};

impl<V: Verbs> Attached<'_, V> {
    /// Any packet updates a neighbour that we know, but only one meant for us adds one (RFC 826).
    #[cold]
    pub(crate) fn receive_arp(&mut self, packet: &[u8], lid: Option<Lid>) {
        let Some(arp) = Arp::parse(packet).filter(|it| it.sender_hardware.is_unicast()) else {
            return self.ipoib.counters.rx_malformed += 1;
        };
        let hardware = Some(arp.sender_hardware);
        if self.is_echo(hardware, lid) {
            return;
        }
        if let Some(address) = self.ipoib.own.concede4(&arp) {
            return self.conflict(true, Notice::AddressTaken { address: address.into(), lid });
        }
        let Some(own) = self.ipoib.config.address else { return };
        let asked_for = (arp.is_request && arp.target == own.address()).then(|| arp.target.into());
        if arp.sender == own.address() {
            let is_new = self.ipoib.own.claim4.defend(self.now);
            self.conflict(is_new, Notice::AddressConflict { address: arp.sender.into(), lid });
        } else if own.is_host(arp.sender) {
            let report = Report { hardware, lid, asked_for, overrides: true, confirms: true };
            self.report(arp.sender.into(), asked_for.is_some(), report);
        } else if arp.sender.is_unspecified() && asked_for.is_some() {
            // It means to take the address (RFC 5227).
            self.ipoib.own.prober4 = hardware;
            self.ipoib.review_awake_soon();
        }
    }

    #[cold]
    pub(crate) fn receive_discovery(&mut self, packet: &[u8], lid: Option<Lid>) {
        if Discovery::is_redirect(packet) {
            return self.ipoib.counters.rx_unsupported += 1;
        }
        let Some(Discovery { source, hardware, message, .. }) = Discovery::parse(packet) else {
            return self.ipoib.counters.rx_malformed += 1;
        };
        if self.is_echo(hardware, lid) {
            return;
        }
        let report = Report { hardware, lid, asked_for: None, overrides: true, confirms: false };
        match message {
            Message::RouterSolicitation => {}
            Message::RouterAdvertisement { lifetime_seconds, prefixes } => {
                let Ipoib { own, notices, counters, .. } = self.ipoib;
                own.learn(self.now, (source, lifetime_seconds), &prefixes, notices, counters);
                // dnsmasq leaves out the padding before its link address, which then reads as
                // another. So a different one is only a reason to ask.
                self.report(source.into(), false, Report { overrides: false, ..report });
                self.ipoib.review_awake_soon();
            }
            Message::NeighbourSolicitation { target } => self.solicited(source, target, report),
            Message::NeighbourAdvertisement { target, .. }
                if self.ipoib.own.find6(target).is_some() =>
            {
                self.contested(target, lid);
            }
            Message::NeighbourAdvertisement { target, is_solicited, overrides } => {
                let report = Report { overrides, confirms: is_solicited, ..report };
                if self.report(target.into(), false, report) && !Discovery::is_from_router(packet) {
                    self.ipoib.own.routers.dismiss(self.now, target);
                }
            }
        }
    }

    fn solicited(&mut self, source: Ipv6Addr, target: Ipv6Addr, report: Report) {
        let Some(own) = self.ipoib.own.find6(target) else { return };
        match (own.is_usable(), source.is_unspecified()) {
            (true, true) => {
                own.claim.repeat();
                self.ipoib.review_awake_soon();
            }
            (true, false) if self.ipoib.own.find6(source).is_none() => {
                self.report(
                    source.into(),
                    true,
                    Report { asked_for: Some(target.into()), ..report },
                );
            }
            // Both mean to take it, so neither may (RFC 4862, section 5.4.3).
            (false, true) => self.contested(target, report.lid),
            _ => {}
        }
    }

    fn contested(&mut self, address: Ipv6Addr, lid: Option<Lid>) {
        let Some(own) = self.ipoib.own.find6(address) else { return };
        let (is_new, notice) = match own.is_usable() {
            true => {
                let notice = Notice::AddressConflict { address: address.into(), lid };
                (own.claim.defend(self.now), notice)
            }
            false => (own.concede(self.now), Notice::AddressTaken { address: address.into(), lid }),
        };
        self.conflict(is_new, notice);
    }

    fn conflict(&mut self, is_new: bool, notice: Notice) {
        self.ipoib.counters.address_conflicts += 1;
        if is_new {
            self.ipoib.notices.push(notice, &mut self.ipoib.counters);
        }
        self.ipoib.review_awake_soon();
    }

    /// Returns whether a neighbour's entry has taken it in.
    fn report(&mut self, address: IpAddr, may_add: bool, report: Report) -> bool {
        let Ok(port) = self.ipoib.bringup.link.map(|uplink| uplink.info.port) else { return false };
        if !(may_add || self.ipoib.neighbours.contains(address)) {
            return false;
        }
        let index = self.neighbour(address, port);
        self.ipoib.review_awake_soon();
        let Ipoib { neighbours, connections, .. } = self.ipoib;
        neighbours[index].learn(self.now, report, self.management.port_mut(port), connections)
    }

    /// Whether a packet is one of our own, come back: perhaps from the port that we have since left.
    ///
    /// A probe for a new address names no `sender`, and is known by its LID alone.
    fn is_echo(&self, sender: Option<HardwareAddress>, lid: Option<Lid>) -> bool {
        let Ok(own) = self.ipoib.bringup.link.map(|it| it.info.hardware) else { return false };
        // The other port may be on another fabric, whose LIDs mean nothing on this one.
        let usable =
            PORTS.into_iter().filter(|&it| self.ipoib.config.port.is_none_or(|own| own == it));
        let mut ports = usable.filter_map(|it| self.management.port(it).attributes());
        ports.any(|port| match sender {
            Some(sender) => sender == HardwareAddress { gid: port.gid(), ..own },
            None => port.is_active() && lid == Some(port.port.lid),
        })
    }
}

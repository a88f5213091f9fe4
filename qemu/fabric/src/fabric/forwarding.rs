//! A packet's way from one adapter's cable, through the switches, to another's.
//!
//! The tap and the impairments sit on the adapters' cables. Those between switches lose nothing.

use std::mem;

use bareib_platform::Instant;

use super::{Fabric, PACKETS_PER_TURN};
use crate::datagram::Datagram;
use crate::impairment::{Crossing, Leg};
use crate::switch::{Output, Route};
use crate::topology::{SwitchId, SwitchPort};
use crate::wire::OWN_PORT;
use crate::{Adapter, Sender};

/// The manager speaks to every port, and mostly to the switches, which costs little.
const DATAGRAMS_PER_MANAGER_TURN: usize = 1024;

/// Where a packet was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Adapter,
    /// So it has yet to pass the tap.
    Switch,
}

impl<A: Adapter> Fabric<A> {
    pub(super) fn forward(
        &mut self,
        now: Instant,
        ingress: SwitchPort,
        origin: Origin,
        packet: &[u8],
    ) {
        let SwitchPort { switch, port: arrival } = ingress;
        match self.switches[switch.index()].route(arrival, packet, &mut self.counters) {
            None => {}
            // Tables that send a packet back up its trunk would keep it going round for ever.
            Some(Route::Port(port))
                if port == arrival && self.topology.across_trunk(ingress).is_some() =>
            {
                self.counters.dropped_no_route += 1;
            }
            Some(Route::Port(port)) => self.send(now, switch.port(port), origin, packet),
            Some(Route::Group(ports)) => {
                for port in ports.filter(|&port| port != arrival && port != OWN_PORT) {
                    self.send(now, switch.port(port), origin, packet);
                }
            }
            Some(Route::OwnPort) => match Datagram::parse(packet) {
                Some(datagram) => self.manage(now, ingress, origin, &datagram),
                None => self.counters.dropped_malformed += 1,
            },
        }
    }

    /// Whether no impairment loses or holds the packet.
    #[inline]
    pub(super) fn crosses(
        &mut self,
        now: Instant,
        leg: Leg,
        is_first: bool,
        packet: &[u8],
    ) -> bool {
        if self.impairments.is_empty() {
            return true;
        }
        let (Leg::ToSwitch(end) | Leg::ToAdapter(end)) = leg;
        let cable = self.cables.get(end.cable_index()).filter(|cable| cable.switch_port == end);
        cable.is_none_or(|cable| {
            let crossing = Crossing { link: (cable.adapter, cable.adapter_port), leg, is_first };
            self.impairments.passes(now, crossing, packet, &mut self.counters)
        })
    }

    pub(super) fn release_held(&mut self, now: Instant) {
        // As many as the adapters may add in a poll, so that a backlog drains.
        for _ in 0..PACKETS_PER_TURN * self.slots.len() {
            match self.impairments.take_due(now) {
                None => return,
                Some((Leg::ToAdapter(egress), packet)) => self.deliver(now, egress, &packet),
                Some((Leg::ToSwitch(ingress), packet)) if self.port(ingress).is_up() => {
                    self.forward(now, ingress, Origin::Adapter, &packet);
                }
                Some(_) => self.counters.dropped_link_down += 1,
            }
        }
    }

    pub(super) fn own_ports_turn(&mut self, now: Instant) {
        for _ in 0..DATAGRAMS_PER_MANAGER_TURN {
            let mut switches = self.topology.switches().zip(&mut self.switches);
            let due = switches.find_map(|(id, switch)| Some((id, switch.take_trap(now)?)));
            let due = due.or_else(|| {
                Some((SwitchId::ROOT, self.manager.as_mut()?.transmit(now, &mut self.counters)?))
            });
            let Some((switch, datagram)) = due else { return };
            self.manage(now, switch.port(OWN_PORT), Origin::Switch, &datagram);
        }
    }

    #[inline]
    fn send(&mut self, now: Instant, egress: SwitchPort, origin: Origin, packet: &[u8]) {
        if let Some(far_end) = self.topology.across_trunk(egress) {
            if self.may_send(egress, packet) {
                self.forward(now, far_end, origin, packet);
            }
            return;
        }
        let is_first = origin == Origin::Switch;
        if (!is_first || self.tap.passes(now, Sender::Switch, packet, &mut self.counters))
            && self.crosses(now, Leg::ToAdapter(egress), is_first, packet)
        {
            self.deliver(now, egress, packet);
        }
    }

    #[inline]
    fn may_send(&mut self, egress: SwitchPort, packet: &[u8]) -> bool {
        self.switches[egress.switch.index()].may_send(egress.port, packet, &mut self.counters)
    }

    #[inline]
    fn deliver(&mut self, now: Instant, egress: SwitchPort, packet: &[u8]) {
        if self.may_send(egress, packet) {
            let cable = &self.cables[egress.cable_index()];
            self.counters.delivered_packets += 1;
            self.counters.delivered_bytes += packet.len() as u64;
            self.slots[cable.adapter.0].adapter.receive(now, cable.adapter_port, packet);
        }
    }

    /// Carries a datagram that is for a switch's own port, or from it.
    fn manage(&mut self, now: Instant, ingress: SwitchPort, origin: Origin, datagram: &Datagram) {
        let SwitchPort { switch, port } = ingress;
        let Some(Output { egress, datagram, in_transit }) =
            self.switches[switch.index()].handle(port, datagram, &mut self.counters)
        else {
            return;
        };
        if egress == OWN_PORT {
            match self.manager.as_mut().filter(|_| switch == SwitchId::ROOT) {
                Some(manager) => manager.receive(now, &datagram, &mut self.counters),
                None => self.counters.dropped_no_manager += 1,
            }
            return;
        }
        let mut packet = mem::take(&mut self.switch_packet);
        packet.clear();
        datagram.emit(&mut packet);
        self.send(
            now,
            switch.port(egress),
            if in_transit { origin } else { Origin::Switch },
            &packet,
        );
        self.switch_packet = packet;
    }
}

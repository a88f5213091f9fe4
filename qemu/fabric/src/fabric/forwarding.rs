//! A packet's way from one adapter's cable, through the switches, to another's.
//!
//! The tap sits on the adapters' cables.

use std::mem;

use bareib_platform::Instant;

use super::{Cable, Fabric, PACKETS_PER_TURN};
use crate::datagram::Datagram;
use crate::impairment::{Crossing, Held, Leg, Place};
use crate::switch::{Output, Route};
use crate::tap::Origin;
use crate::topology::{SwitchId, SwitchPort};
use crate::wire::OWN_PORT;
use crate::{Adapter, AdapterId, PacketClass, Sender};

/// The manager speaks to every port, and mostly to the switches, which costs little.
const DATAGRAMS_PER_MANAGER_TURN: usize = 1024;

/// Enough for any directed route and its response. Tables with a loop in them would otherwise keep a
/// packet going round for ever.
const MAX_CROSSINGS: u32 = 128;

impl<A: Adapter> Fabric<A> {
    /// Comes before a packet is taken in hand.
    #[inline]
    pub(super) fn begin_journey(&mut self, sender: Option<AdapterId>) {
        (self.crossings_left, self.impairments.sender) = (MAX_CROSSINGS, sender);
    }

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
        let end = leg.switch_port();
        let place = match (self.cable(end), self.layout.across_trunk(end)) {
            (Some(cable), _) => Place::Cable(cable.adapter, cable.adapter_port),
            // The manager counts on reaching its switches.
            (_, Some((trunk, _))) if !PacketClass::Smp.contains(packet) => Place::Trunk(trunk),
            _ => return true,
        };
        let crossing = Crossing { place, leg, is_first };
        let (passes, has_room_at) =
            self.impairments.judge(now, crossing, packet, &mut self.counters);
        if let Some(sender) = self.impairments.sender {
            let until = &mut self.slots[sender.0].held_back_until;
            *until = has_room_at.max(*until);
        }
        passes
    }

    pub(super) fn release_held(&mut self, now: Instant) {
        // As many as the adapters may add in a poll, so that a backlog drains.
        for _ in 0..PACKETS_PER_TURN * self.slots.len() {
            let Some(Held { leg, sender, packet }) = self.impairments.take_due(now) else { return };
            self.begin_journey(sender);
            match leg {
                Leg::ToAdapter(egress) => self.deliver(now, egress, &packet),
                Leg::ToSwitch(ingress, origin) if self.port(ingress).is_up() => {
                    self.forward(now, ingress, origin, &packet);
                }
                Leg::ToSwitch(..) => self.counters.dropped_link_down += 1,
            }
        }
    }

    pub(super) fn own_ports_turn(&mut self, now: Instant) {
        for _ in 0..DATAGRAMS_PER_MANAGER_TURN {
            let mut switches = self.layout.switches().zip(&mut self.switches);
            let due = switches.find_map(|(id, switch)| Some((id, switch.take_trap(now)?)));
            let due = due.or_else(|| {
                Some((SwitchId::ROOT, self.manager.as_mut()?.transmit(now, &mut self.counters)?))
            });
            let Some((switch, datagram)) = due else { return };
            self.begin_journey(None);
            self.manage(now, switch.port(OWN_PORT), Origin::Switch, &datagram);
        }
    }

    #[inline]
    fn send(&mut self, now: Instant, egress: SwitchPort, origin: Origin, packet: &[u8]) {
        if let Some((_, far_end)) = self.layout.across_trunk(egress) {
            if self.crossings_left == 0 {
                self.counters.dropped_no_route += 1;
            } else if self.may_send(egress, packet)
                && self.crosses(now, Leg::ToSwitch(far_end, origin), false, packet)
            {
                self.crossings_left -= 1;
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
        if self.may_send(egress, packet)
            && let Some(&Cable { adapter, adapter_port, .. }) = self.cable(egress)
        {
            self.counters.delivered_packets += 1;
            self.counters.delivered_bytes += packet.len() as u64;
            self.slots[adapter.0].adapter.receive(now, adapter_port, packet);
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

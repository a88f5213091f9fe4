//! A switch that forwards by the tables that a subnet manager writes.

mod agent;
mod directed;
mod port;
mod tables;

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::{AttributeId, Class, Method, Status};
use bareib_infiniband::wire::packet::{Lrh, MANAGEMENT_LANE, VCRC_BYTES};
use bareib_infiniband::wire::smp::{self, PortState, Smp};
use bareib_infiniband::{Lid, PortNumber};
use bareib_platform::Instant;

use self::directed::Hop;
pub(crate) use self::port::Port;
use self::tables::{PortSet, Tables};
use crate::datagram::Datagram;
use crate::topology::{Layout, SwitchId};
use crate::wire::{OWN_PORT, capability};
use crate::{Counters, PortCounters, PortError, Trap};

/// Where a packet goes next.
pub(crate) enum Route {
    Port(PortNumber),
    Group(PortSet),
    /// To [`Switch::handle`].
    OwnPort,
}

/// What comes of a management datagram. The switch's own port stands for the built-in manager.
pub(crate) struct Output {
    pub(crate) egress: PortNumber,
    pub(crate) datagram: Datagram,
    /// It came in by a cable and is only passed on.
    pub(crate) in_transit: bool,
}

pub(crate) struct Switch {
    id: SwitchId,
    description: [u8; 64],
    /// From the switch's own port on.
    ports: Vec<Port>,
    tables: Tables,
    /// Tables that a manager can write and read back, but that change nothing here.
    stored_blocks: BTreeMap<(AttributeId, u32), [u8; 64]>,
    packet_lifetime: u8,
    port_state_change: bool,
    trap: Trap,
}

impl Switch {
    pub(crate) fn new(id: SwitchId, layout: &Layout) -> Self {
        let mut description = layout.description(id).bytes();
        Self {
            id,
            description: std::array::from_fn(|_| description.next().unwrap_or(0)),
            ports: (0..=layout.port_count(id)).map(PortNumber).map(Port::new).collect(),
            tables: Tables::new(),
            stored_blocks: BTreeMap::new(),
            packet_lifetime: 0,
            port_state_change: false,
            trap: Trap::default(),
        }
    }

    fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    pub(crate) fn port(&self, number: PortNumber) -> &Port {
        &self.ports[usize::from(number.0)]
    }

    pub(crate) fn set_manager_present(&mut self, present: bool) {
        let capabilities = &mut self.ports[0].info.capabilities;
        *capabilities &= !capability::IS_MANAGER;
        *capabilities |= if present { capability::IS_MANAGER } else { 0 };
    }

    /// Tells a port whether its physical link is up.
    pub(crate) fn set_link(&mut self, now: Instant, number: PortNumber, up: bool) {
        if self.ports[usize::from(number.0)].set_link(up) {
            self.port_state_change = true;
            if self.port(OWN_PORT).info.sm_lid.is_unicast() {
                self.trap.raise_link_change(now, self.lid());
            }
        }
    }

    /// The trap that is due, to be given to [`handle`](Self::handle).
    pub(crate) fn take_trap(&mut self, now: Instant) -> Option<Datagram> {
        let own = &self.ports[0].info;
        self.trap.take(now).map(|smp| Datagram::of_smp(own.lid, own.sm_lid, smp))
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.trap.poll_at()
    }

    /// Admits a packet from a port whose link is up, and looks up its destination.
    #[inline]
    pub(crate) fn route(
        &mut self,
        ingress: PortNumber,
        packet: &[u8],
        counters: &mut Counters,
    ) -> Option<Route> {
        let port = &mut self.ports[usize::from(ingress.0)];
        port.counters.count_received(packet);
        let has_its_length =
            |lrh: &Lrh| usize::from(lrh.length_dwords) * 4 + VCRC_BYTES == packet.len();
        let Some(lrh) = Lrh::parse(packet).filter(has_its_length) else {
            port.counters.count_error(PortError::Malformed);
            counters.dropped_malformed += 1;
            return None;
        };
        let is_management = lrh.virtual_lane == MANAGEMENT_LANE;
        if !is_management && !port.admit_data() {
            counters.dropped_not_active += 1;
            return None;
        }
        let route = match lrh.destination {
            Lid::PERMISSIVE => is_management.then_some(Route::OwnPort),
            lid if lid.is_multicast() => {
                self.tables.group(lid).filter(|_| !is_management).map(Route::Group)
            }
            lid => self.port_of(lid).map(|port| match port {
                OWN_PORT => Route::OwnPort,
                port => Route::Port(port),
            }),
        };
        counters.dropped_no_route += u64::from(route.is_none());
        route
    }

    /// Whether a routed packet may leave by `egress`, which counts it either way.
    #[inline]
    pub(crate) fn may_send(
        &mut self,
        egress: PortNumber,
        packet: &[u8],
        counters: &mut Counters,
    ) -> bool {
        let is_management =
            || Lrh::parse(packet).is_some_and(|it| it.virtual_lane == MANAGEMENT_LANE);
        let Some(port) = self.ports.get_mut(usize::from(egress.0)) else {
            counters.dropped_no_route += 1;
            return false;
        };
        let dropped = if !port.is_up() {
            &mut counters.dropped_link_down
        } else if port.info.state != PortState::ACTIVE && !is_management() {
            &mut counters.dropped_not_active
        } else if packet.len() > port.max_packet_bytes() {
            &mut counters.dropped_oversize
        } else {
            port.counters.count_sent(packet);
            return true;
        };
        port.counters.count_error(PortError::Discarded);
        *dropped += 1;
        false
    }

    /// Answers or passes on a datagram that was routed to the switch's own port, or comes from it.
    pub(crate) fn handle(
        &mut self,
        ingress: PortNumber,
        datagram: &Datagram,
        counters: &mut Counters,
    ) -> Option<Output> {
        let mad = datagram.mad();
        if mad.class == Class::SUBNET_DIRECTED {
            return self.handle_directed(ingress, datagram, counters);
        }
        if ingress == OWN_PORT && datagram.destination != self.lid() {
            return self.send_by_lid(*datagram, false, counters);
        }
        let is_request = matches!(mad.method, Method::GET | Method::SET);
        let response = match mad.class {
            Class::SUBNET_LID_ROUTED if mad.method == Method::TRAP_REPRESS => {
                self.trap.repress(mad.transaction);
                return None;
            }
            Class::SUBNET_LID_ROUTED if self.is_for_agent(&datagram.smp()) => {
                self.answer(ingress, &datagram.smp()).to_bytes()
            }
            Class::PERFORMANCE if is_request => PortCounters::answer(&mad, |port| {
                Some(&mut self.ports.get_mut(usize::from(port.0))?.counters)
            })
            .to_bytes(),
            Class::SUBNET_LID_ROUTED | Class::SUBNET_ADMINISTRATION => {
                return to_manager(*datagram);
            }
            _ if is_request => mad.response(Status::BAD_VERSION).to_bytes(),
            _ => return to_manager(*datagram),
        };
        self.send_by_lid(datagram.reply(response), false, counters)
    }

    fn handle_directed(
        &mut self,
        ingress: PortNumber,
        datagram: &Datagram,
        counters: &mut Counters,
    ) -> Option<Output> {
        let mut smp = datagram.smp();
        let came_by_lid = datagram.destination != Lid::PERMISSIVE;
        let mut hop = directed::advance(&mut smp, ingress, came_by_lid);
        let mut in_transit = ingress != OWN_PORT;
        if hop == Some(Hop::Here) && !smp.returning && self.is_for_agent(&smp) {
            smp = Smp { returning: true, ..self.answer(ingress, &smp) };
            in_transit = false;
            hop = match smp.route_destination {
                Lid::PERMISSIVE => directed::advance(&mut smp, OWN_PORT, false),
                _ => Some(Hop::Lid(datagram.source)),
            };
        }
        let hop_by_hop = Datagram::of_smp(Lid::PERMISSIVE, Lid::PERMISSIVE, smp);
        match hop {
            Some(Hop::Here) => to_manager(hop_by_hop),
            Some(Hop::Port(egress)) => Some(Output { egress, datagram: hop_by_hop, in_transit }),
            Some(Hop::Lid(lid)) => {
                self.send_by_lid(Datagram::of_smp(self.lid(), lid, smp), in_transit, counters)
            }
            None => {
                counters.dropped_bad_directed_route += 1;
                None
            }
        }
    }

    fn is_for_agent(&self, smp: &Smp) -> bool {
        let has_manager = self.port(OWN_PORT).info.capabilities & capability::IS_MANAGER != 0;
        matches!(smp.method, Method::GET | Method::SET)
            && !(smp.attribute == smp::SM_INFO && has_manager)
    }

    fn send_by_lid(
        &self,
        datagram: Datagram,
        in_transit: bool,
        counters: &mut Counters,
    ) -> Option<Output> {
        let egress = self.port_of(datagram.destination);
        counters.dropped_no_route += u64::from(egress.is_none());
        Some(Output { egress: egress?, datagram, in_transit })
    }

    fn lid(&self) -> Lid {
        self.port(OWN_PORT).info.lid
    }

    #[inline]
    fn port_of(&self, lid: Lid) -> Option<PortNumber> {
        match lid {
            Lid::UNASSIGNED => None,
            _ if lid == self.lid() => Some(OWN_PORT),
            _ => self.tables.port(lid),
        }
    }
}

fn to_manager(datagram: Datagram) -> Option<Output> {
    Some(Output { egress: OWN_PORT, datagram, in_transit: false })
}

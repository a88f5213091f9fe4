//! Plugging and pulling cables, and the links that come and go with them.

use std::mem;

use bareib_infiniband::PortNumber;
use bareib_platform::Instant;

use super::{Cable, Fabric, Slot};
use crate::topology::{SwitchId, SwitchPort, TrunkId};
use crate::{Adapter, AdapterId};

/// There is no switch port for another cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the switch has {ports} ports, and cannot take another cable")]
pub struct SwitchFull {
    ports: usize,
}

impl<A: Adapter> Fabric<A> {
    /// Plugs a cable into a port. Only a port that never had one needs a free switch port.
    pub fn plug(
        &mut self,
        now: Instant,
        id: AdapterId,
        port: PortNumber,
    ) -> Result<(), SwitchFull> {
        let has_room =
            |&it: &SwitchId| self.cables[it.index()].len() < self.layout.adapter_ports(it);
        let switch = self.layout.switches().find(has_room);
        self.plug_into(now, id, port, switch.unwrap_or(SwitchId::ROOT))
    }

    /// The same, but a port that never had a cable gets one to this switch.
    pub fn plug_into(
        &mut self,
        now: Instant,
        id: AdapterId,
        port: PortNumber,
        switch: SwitchId,
    ) -> Result<(), SwitchFull> {
        if self.slots[id.0].switch_port(port).is_none() {
            let (cables, ports) =
                (&mut self.cables[switch.index()], self.layout.adapter_ports(switch));
            if cables.len() == ports {
                return Err(SwitchFull { ports });
            }
            let switch_port = switch.port(PortNumber(cables.len() as u8 + 1));
            cables.push(Cable {
                switch_port,
                adapter: id,
                adapter_port: port,
                plugged: false,
                live: false,
            });
            self.slots[id.0].cabled.push((port, switch_port));
            self.instruct(now, |policy| policy.add_cable(switch_port));
        }
        self.set_plugged(now, id, port, true);
        Ok(())
    }

    /// Pulls a cable between two switches, or plugs it back in.
    pub fn set_trunk(&mut self, now: Instant, trunk: TrunkId, plugged: bool) {
        self.is_trunk_plugged[trunk.0] = plugged;
        self.update_trunks(now);
    }

    /// Pulls the cable from a port, if it has one.
    pub fn pull(&mut self, now: Instant, id: AdapterId, port: PortNumber) {
        self.set_plugged(now, id, port, false);
    }

    pub(super) fn check_room(&self, cables: usize) -> Result<(), SwitchFull> {
        let ports = self.layout.switches().map(|it| self.layout.adapter_ports(it)).sum();
        let laid: usize = self.cables.iter().map(Vec::len).sum();
        if laid + cables <= ports { Ok(()) } else { Err(SwitchFull { ports }) }
    }

    fn set_plugged(&mut self, now: Instant, id: AdapterId, port: PortNumber, plugged: bool) {
        if let Some(switch_port) = self.slots[id.0].switch_port(port) {
            cable_in(&mut self.cables, switch_port).plugged = plugged;
            self.update_links(now, id);
        }
    }

    /// Whether an end of some cable has yet to see what the other has done.
    pub(super) fn has_link_change(&self) -> bool {
        let mut trunks = self.layout.trunks().iter().enumerate();
        self.cables.iter().flatten().any(|cable| self.link_has_changed(cable))
            || trunks.any(|(trunk, ends)| self.is_trunk_live(trunk) != self.port(ends[0]).is_up())
    }

    fn link_has_changed(&self, cable: &Cable) -> bool {
        let port = self.port(cable.switch_port);
        let up = cable.live && self.adapter(cable.adapter).is_link_up(cable.adapter_port);
        cable.live != (cable.plugged && port.is_transmitting()) || up != port.is_up()
    }

    /// Lets each end of an adapter's cables see what the other has done.
    pub(super) fn update_links(&mut self, now: Instant, id: AdapterId) {
        let Slot { adapter, cabled, .. } = &mut self.slots[id.0];
        for &(adapter_port, switch_port) in &*cabled {
            let cable = cable_in(&mut self.cables, switch_port);
            let switch = &mut self.switches[switch_port.switch.index()];
            let live = cable.plugged && switch.port(switch_port.port).is_transmitting();
            if mem::replace(&mut cable.live, live) != live {
                adapter.set_cable(now, adapter_port, live);
            }
            switch.set_link(now, switch_port.port, live && adapter.is_link_up(adapter_port));
        }
    }

    /// Whether a trunk's link should be up. A manager can disable or retrain either end.
    fn is_trunk_live(&self, trunk: usize) -> bool {
        self.is_trunk_plugged[trunk]
            && self.layout.trunks()[trunk].into_iter().all(|end| self.port(end).is_transmitting())
    }

    pub(super) fn update_trunks(&mut self, now: Instant) {
        for (trunk, ends) in self.layout.trunks().iter().enumerate() {
            let is_live = self.is_trunk_live(trunk);
            for end in ends {
                self.switches[end.switch.index()].set_link(now, end.port, is_live);
            }
        }
    }
}

#[inline]
fn cable_in(cables: &mut [Vec<Cable>], end: SwitchPort) -> &mut Cable {
    &mut cables[end.switch.index()][usize::from(end.port.0) - 1]
}

//! Plugging and pulling cables, and the links that come and go with them.

use std::mem;

use bareib_infiniband::PortNumber;
use bareib_platform::Instant;

use super::{Cable, Fabric, Slot};
use crate::topology::SwitchPort;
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
        if self.slots[id.0].switch_port(port).is_none() {
            self.check_room(1)?;
            let switch_port = self.topology.port_of_cable(self.cables.len());
            self.cables.push(Cable {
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

    /// Pulls the cable from a port, if it has one.
    pub fn pull(&mut self, now: Instant, id: AdapterId, port: PortNumber) {
        self.set_plugged(now, id, port, false);
    }

    pub(super) fn check_room(&self, cables: usize) -> Result<(), SwitchFull> {
        let ports = self.topology.cable_capacity();
        if self.cables.len() + cables <= ports { Ok(()) } else { Err(SwitchFull { ports }) }
    }

    fn set_plugged(&mut self, now: Instant, id: AdapterId, port: PortNumber, plugged: bool) {
        if let Some(switch_port) = self.slots[id.0].switch_port(port) {
            self.cables[switch_port.cable_index()].plugged = plugged;
            self.update_links(now, id);
        }
    }

    /// Whether an end of some cable has yet to see what the other has done.
    pub(super) fn has_link_change(&self) -> bool {
        let has_changed =
            |ends: [SwitchPort; 2]| self.is_trunk_live(ends) != self.port(ends[0]).is_up();
        self.cables.iter().any(|cable| self.link_has_changed(cable))
            || self.topology.trunks().any(has_changed)
    }

    fn link_has_changed(&self, cable: &Cable) -> bool {
        let port = self.port(cable.switch_port);
        let up = cable.live && self.adapter(cable.adapter).is_link_up(cable.adapter_port);
        cable.live != (cable.plugged && port.is_transmitting()) || up != port.is_up()
    }

    /// Lets each end of an adapter's cables see what the other has done.
    pub(super) fn update_links(&mut self, now: Instant, id: AdapterId) {
        let Slot { adapter, cabled } = &mut self.slots[id.0];
        for &(adapter_port, switch_port) in &*cabled {
            let cable = &mut self.cables[switch_port.cable_index()];
            let switch = &mut self.switches[switch_port.switch.index()];
            let live = cable.plugged && switch.port(switch_port.port).is_transmitting();
            if mem::replace(&mut cable.live, live) != live {
                adapter.set_cable(now, adapter_port, live);
            }
            switch.set_link(now, switch_port.port, live && adapter.is_link_up(adapter_port));
        }
    }

    /// Whether a trunk's link should be up. A manager can disable or retrain either end.
    fn is_trunk_live(&self, ends: [SwitchPort; 2]) -> bool {
        ends.into_iter().all(|end| self.port(end).is_transmitting())
    }

    pub(super) fn update_trunks(&mut self, now: Instant) {
        for ends in self.topology.trunks() {
            let is_live = self.is_trunk_live(ends);
            for end in ends {
                self.switches[end.switch.index()].set_link(now, end.port, is_live);
            }
        }
    }
}

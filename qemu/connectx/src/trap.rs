//! Trap 144, by which a port tells its manager of new capabilities or a new description (IBA 14.3.11).
//!
//! The firmware does not send it. It hands it to the driver on QP0, from LID 0, to be passed on.

use bareib_infiniband::Lid;
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_platform::Instant;

use crate::device::Device;
use crate::port::Port;
use crate::{Bus, Card};

impl Port {
    pub(crate) fn set_capabilities(&mut self, now: Instant, capabilities: u32) {
        if std::mem::replace(&mut self.info.capabilities, capabilities) != capabilities {
            self.announce_change(now, false);
        }
    }

    /// A manager that has yet to find the port will read the change by itself.
    fn announce_change(&mut self, now: Instant, has_new_description: bool) {
        if self.is_link_up() && self.info.sm_lid.is_unicast() {
            self.trap.raise_local_change(now, &self.info, has_new_description);
        }
    }
}

impl<B: Bus> Device<B> {
    pub(crate) fn set_description(&mut self, description: [u8; 64]) {
        if std::mem::replace(&mut self.firmware.node_description, description) != description {
            self.ports.iter_mut().for_each(|port| port.announce_change(self.now, true));
        }
    }
}

impl<B: Bus> Card<B> {
    #[inline]
    pub(crate) fn deliver_traps(&mut self) {
        for index in 0..self.device.ports.len() {
            let port = &mut self.device.ports[index];
            let Some(trap) = port.trap.take(self.device.now) else { continue };
            let (source, destination) = (Lid::UNASSIGNED, port.info.lid);
            let packet = Packet {
                lrh: Lrh { virtual_lane: MANAGEMENT_LANE, source, destination, ..Lrh::default() },
                bth: Bth { opcode: Opcode::UD_SEND_ONLY, ..Bth::default() },
                deth: Some(Deth::default()),
                payload: &trap.to_bytes(),
                ..Packet::default()
            };
            let mut bytes = Vec::new();
            packet.emit(&mut bytes);
            self.device.counters().traps += 1;
            self.deliver(index, &bytes, None);
        }
    }
}

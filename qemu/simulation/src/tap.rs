//! Watching, losing and rewriting packets on the fabric.

use std::sync::mpsc::{Receiver, channel};

use bareib_fabric::{Adapter, Verdict};
use bareib_infiniband::Qpn;
use bareib_infiniband::management::PORTS;
use bareib_infiniband::wire::mad::Mad;
use bareib_infiniband::wire::packet::Packet;

use crate::World;

/// What becomes of a packet.
pub enum Treatment {
    /// It goes on.
    Pass,
    /// It is lost.
    Drop,
    /// It arrives twice. Only for unicast packets.
    Repeat,
    /// It arrives with this payload. Only for unicast packets.
    Replace(Vec<u8>),
}

impl World {
    /// Lets `treat` decide about every packet from now on, in place of any earlier tap.
    ///
    /// Whatever it passes to its second argument comes out of the result.
    pub fn tap<T: Send + 'static>(
        &mut self,
        mut treat: impl FnMut(&Packet<'_>, &dyn Fn(T)) -> Treatment + Send + 'static,
    ) -> Receiver<T> {
        let ((notes, noted), (replacements, rewritten)) = (channel(), channel());
        self.rewritten = Some(rewritten);
        self.subnet.fabric().set_filter(move |_, _, bytes| {
            let packet = Packet::parse(bytes).unwrap();
            match treat(&packet, &|note| _ = notes.send(note)) {
                Treatment::Pass => return Verdict::Pass,
                Treatment::Drop => {}
                Treatment::Repeat => {
                    replacements.send(bytes.to_vec()).unwrap();
                    return Verdict::Pass;
                }
                Treatment::Replace(payload) => {
                    let mut bytes = Vec::new();
                    Packet { payload: &payload, ..packet }.emit(&mut bytes);
                    replacements.send(bytes).unwrap();
                }
            }
            Verdict::Drop
        });
        noted
    }

    /// Collects what `pick` finds in the packets, which all go on. It replaces any earlier tap.
    pub fn watch<T: Send + 'static>(
        &mut self,
        pick: impl Fn(&Packet<'_>) -> Option<T> + Send + 'static,
    ) -> Receiver<T> {
        self.tap(move |packet, note| {
            pick(packet).into_iter().for_each(note);
            Treatment::Pass
        })
    }

    /// Hands a packet to the port that it is addressed to.
    pub(crate) fn deliver(&self, packet: &[u8]) {
        let lid = Packet::parse(packet).unwrap().lrh.destination;
        for (host, port) in self.hosts.iter().flat_map(|host| PORTS.map(|port| (host, port))) {
            let mut card = host.machine.card();
            if card.port_info(port).is_some_and(|info| info.lid == lid) {
                card.receive(self.now(), port, packet);
            }
        }
    }
}

/// What a packet for QP1 holds.
pub fn management_datagram(packet: &Packet<'_>) -> Option<Mad> {
    Mad::parse(packet.payload).filter(|_| packet.bth.destination == Qpn::GENERAL_SERVICES)
}

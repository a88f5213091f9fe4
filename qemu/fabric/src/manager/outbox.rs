//! The datagrams that the manager has yet to send, in order.

use std::collections::VecDeque;

use bareib_infiniband::Lid;
use bareib_infiniband::wire::mad::{AttributeId, Class, Method, TransactionId};
use bareib_infiniband::wire::smp::{self, PortInfo, Smp};
use bareib_platform::Instant;

use super::routes::Routes;
use crate::datagram::Datagram;
use crate::topology::{Layout, SwitchId, SwitchPort, Target};
use crate::wire::OWN_PORT;

/// From here on requests are dropped. What the manager sends of its own accord is never dropped,
/// and is bounded by the number of ports and groups.
const CONGESTED_DATAGRAMS: usize = 4096;

pub(super) struct Outbox {
    datagrams: VecDeque<Datagram>,
    /// Requests are directed along these.
    pub(super) routes: Routes,
    next_transaction: TransactionId,
    /// The `Get` for a switch that was sent last.
    latest_question: Option<TransactionId>,
}

impl Outbox {
    pub(super) fn new(now: Instant, routes: Routes) -> Self {
        Self {
            routes,
            datagrams: VecDeque::new(),
            // So that a late response to an earlier manager matches nothing.
            next_transaction: TransactionId(now.as_nanos()),
            latest_question: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    pub(super) fn is_congested(&self) -> bool {
        self.datagrams.len() >= CONGESTED_DATAGRAMS
    }

    pub(super) fn push(&mut self, datagram: Datagram) {
        self.datagrams.push_back(datagram);
    }

    pub(super) fn pop(&mut self, layout: &Layout) -> Option<Datagram> {
        let datagram = self.datagrams.pop_front()?;
        let smp = datagram.smp();
        let is_question =
            smp.method == Method::GET && matches!(layout.target_of(&smp), Target::Switch(_));
        self.latest_question = is_question.then_some(smp.transaction);
        Some(datagram)
    }

    /// Whether this answers a `Get` for a switch. A switch answers at once, so anything else
    /// only confirms a `Set`, or is forged.
    pub(super) fn is_latest_question(&mut self, response: &Smp) -> bool {
        self.latest_question.take() == Some(response.transaction)
    }

    pub(super) fn ask_switch(&mut self, switch: SwitchId, request: Smp) {
        self.ask_neighbour(switch.port(OWN_PORT), request);
    }

    pub(super) fn set_on_switch(
        &mut self,
        switch: SwitchId,
        attribute: AttributeId,
        modifier: u32,
        data: [u8; 64],
    ) {
        self.ask_switch(switch, Smp { data, ..Smp::new(Method::SET, attribute, modifier) });
    }

    pub(super) fn set_port(&mut self, end: SwitchPort, info: PortInfo) {
        self.set_on_switch(end.switch, smp::PORT_INFO, end.port.0.into(), info.to_bytes());
    }

    /// Sends a request to what lies behind `exit`, and returns it as it may be sent again.
    pub(super) fn ask_neighbour(&mut self, exit: SwitchPort, request: Smp) -> Smp {
        let request = self.directed(request);
        let request = self.routes.direct(request, exit);
        if self.routes.reaches(exit.switch) {
            self.send_directed(request);
        }
        request
    }

    pub(super) fn send_directed(&mut self, request: Smp) {
        self.push(Datagram::of_smp(Lid::PERMISSIVE, Lid::PERMISSIVE, request));
    }

    fn directed(&mut self, request: Smp) -> Smp {
        let transaction = self.next_transaction;
        self.next_transaction.0 = transaction.0.wrapping_add(1);
        Smp {
            class: Class::SUBNET_DIRECTED,
            transaction,
            route_source: Lid::PERMISSIVE,
            route_destination: Lid::PERMISSIVE,
            ..request
        }
    }
}

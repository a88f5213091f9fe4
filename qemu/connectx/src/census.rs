//! What a card holds for its driver, so that a test can compare the two.

use bareib_infiniband::Gid;

use crate::transport::context::{Service, State};
use crate::violation::Checked;
use crate::{Bus, Card};

/// The objects of a running card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Reliable queue pairs that are not in reset.
    pub connections: usize,
    /// Queue pairs of any service that are neither in reset nor ready to send.
    pub out_of_service: usize,
    /// The buffers posted to each datagram queue pair, other than QP0 and QP1.
    pub datagram_receives: Vec<usize>,
    /// The buffers posted to each QP0 and QP1.
    pub management_receives: Vec<usize>,
    /// The buffers posted to shared receive queues, or half filled from them.
    pub shared_receives: usize,
    /// The group of each attachment in the multicast table, in the table's order.
    pub attachments: Vec<Gid>,
}

impl<B: Bus> Card<B> {
    /// Counts what the card holds. `None` unless it is running and its tables can be read.
    pub fn census(&mut self) -> Option<Census> {
        self.device.is_running().then(|| self.count_objects().ok()).flatten()
    }

    fn count_objects(&mut self) -> Checked<Census> {
        let mut census = Census { attachments: self.device.attachments()?, ..Census::default() };
        let memory = &mut self.device.memory;
        for qp in self.qps.values() {
            census.connections += usize::from(qp.context.service == Service::RELIABLE);
            census.out_of_service += usize::from(qp.context.state != State::RTS);
            match (&qp.receive_queue, qp.special) {
                (None, _) => census.shared_receives += usize::from(qp.responder.is_in_message),
                (Some(own), None) => census.datagram_receives.push(own.posted(memory)?.into()),
                (Some(own), _) => census.management_receives.push(own.posted(memory)?.into()),
            }
        }
        for srq in self.device.hca.srqs.values() {
            census.shared_receives += usize::from(srq.queue.posted(memory)?);
        }
        Ok(census)
    }
}

//! Who wants to hear of which traps, and the reports that tell them (IBA 13.4.11).

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::{AttributeId, Method, Status, TransactionId, leading};
use bareib_infiniband::wire::sa;
use bareib_infiniband::{Gid, Lid, Qpn, wire_struct};

use super::outbox::Outbox;
use crate::datagram::Datagram;
use crate::wire::Notice;

pub(super) const INFORM_INFO: AttributeId = AttributeId(0x03);
const ANY_TRAP: u16 = 0xffff;
const MAX_SUBSCRIPTIONS: usize = 4096;

wire_struct! {
    /// A subscription is to one trap or to all, whichever port they are about.
    struct InformInfo[36] {
        is_generic: u8 = (22, 0, 8),
        subscribes: u8 = (23, 0, 8),
        trap: u16 = (26, 0, 16),
    }

    /// A notice as the administrator passes it on.
    struct Report[80] {
        notice: [u8; 64] = (0, 0, 512),
        issuer: Gid = (64, 0, 128),
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// By subscriber and trap, the request, which says where reports go.
    requests: BTreeMap<((Lid, Qpn), u16), Datagram>,
    reports: u64,
}

impl Subscriptions {
    /// Returns the record for the response.
    pub(super) fn set(
        &mut self,
        request: &Datagram,
        record: &[u8; 200],
    ) -> Result<Vec<u8>, Status> {
        let record = leading(record);
        let InformInfo { is_generic, subscribes, trap } = InformInfo::from_bytes(&record);
        let key = (request.sender(), trap);
        if is_generic == 0 {
            return Err(sa::REQUEST_INVALID);
        } else if subscribes == 0 {
            self.requests.remove(&key).ok_or(sa::REQUEST_INVALID)?;
        } else if self.requests.len() < MAX_SUBSCRIPTIONS {
            self.requests.insert(key, *request);
        } else {
            return Err(sa::NO_RESOURCES);
        }
        Ok(record.to_vec())
    }

    pub(super) fn remove_port(&mut self, lid: Lid) {
        self.requests.retain(|((subscriber, _), _), _| *subscriber != lid);
    }

    pub(super) fn report(&mut self, notice: [u8; 64], issuer: Gid, outbox: &mut Outbox) {
        let (number, report) = (Notice::from_bytes(&notice).number, Report { notice, issuer });
        for ((_, trap), request) in &self.requests {
            if [number, ANY_TRAP].contains(trap) && !outbox.is_congested() {
                self.reports += 1;
                let mut mad =
                    sa::request(Method::REPORT, AttributeId::NOTICE, 0, report.to_bytes());
                mad.transaction = TransactionId(self.reports);
                outbox.push(request.reply(mad.to_bytes()));
            }
        }
    }
}

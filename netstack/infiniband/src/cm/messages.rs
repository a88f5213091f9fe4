//! Building the connection manager's messages, and answering them.

use crate::management::{Datagram, Management};
use crate::wire::cm::{self, Exchange, Reject, RejectReason, Subject};
use crate::wire::mad::{AttributeId, Class, Mad, Method, leading};

/// The private data of the messages that have no other. IPoIB names its interface in them
/// (RFC 4755, section 3.2).
pub type Signature = [u8; 8];

/// Turns down the request in `datagram`.
pub fn refuse(management: &mut Management, datagram: &Datagram, reason: RejectReason) {
    refuse_as(Signature::default(), management, datagram, reason);
}

pub(super) fn refuse_as(
    signature: Signature,
    management: &mut Management,
    datagram: &Datagram,
    reason: RejectReason,
) {
    let ids = Exchange { remote_id: ids(datagram).local_id, ..Exchange::default() };
    answer(management, datagram, rejection(ids, Subject::REQUEST, reason, signature));
}

/// The IDs that a message starts with, as its sender sees them.
pub(super) fn ids(datagram: &Datagram) -> Exchange {
    Exchange::from_bytes(&leading(&datagram.mad.data))
}

pub(super) fn new<const N: usize>(attribute: AttributeId, body: [u8; N]) -> Mad {
    Mad::new(Class::COMMUNICATION, Method::SEND, attribute, body)
}

pub(super) fn confirmation(ids: Exchange, signature: Signature) -> Mad {
    signed(new(cm::READY_TO_USE, ids.to_bytes()), Exchange::BYTES, signature)
}

pub(super) fn rejection(
    Exchange { local_id, remote_id }: Exchange,
    subject: Subject,
    reason: RejectReason,
    signature: Signature,
) -> Mad {
    let reject = Reject { local_id, remote_id, subject, reason };
    signed(new(cm::REJECT, reject.to_bytes()), cm::REJECT_PRIVATE_DATA_OFFSET, signature)
}

pub(super) fn answer(management: &mut Management, datagram: &Datagram, response: Mad) {
    let response = Mad { transaction: datagram.mad.transaction, ..response };
    management.port_mut(datagram.port).engine.send(response, datagram.reply_to);
}

fn signed(mut message: Mad, offset: usize, signature: Signature) -> Mad {
    message.data[offset..][..signature.len()].copy_from_slice(&signature);
    message
}

//! The timeouts, retry counts and path that a connection runs on.

use core::ops::RangeInclusive;

use super::Endpoint;
use crate::management::{Datagram, PortAttributes};
use crate::verbs::{Access, Peer, ReadDepths};
use crate::wire::cm::{RejectReason, Reply, Request, Transport};
use crate::wire::sa::PathRecord;
use crate::{PKey, Psn};

/// About one second, for either side to answer a message.
const RESPONSE_TIMEOUT: u8 = 18;
const MAX_MESSAGE_RETRIES: u8 = 15;
/// 67 to 268 ms. Subnet managers commonly claim that a packet may live for a second, which would
/// take a quarter of a minute to show that a peer is gone.
const ACK_TIMEOUTS: RangeInclusive<u8> = 14..=16;
/// 134 ms, the longest that a ConnectX card says it takes to acknowledge. A requester adds this to
/// the path's delay, and on a fast subnet would otherwise give up too early.
const ACK_DELAY: u8 = 15;
/// An alternate path in a request is never loaded.
const FAILOVER_UNSUPPORTED: u8 = 1;
const RETRY_COUNT: u8 = 7;
const RNR_RETRY_FOREVER: u8 = 7;
/// The most that is not for ever. A peer with no receive buffer is waited for, but not without end.
const RNR_RETRY_COUNT: u8 = 6;
/// 20 ms.
const RNR_TIMER: u8 = 22;
/// Programs that connect by themselves cannot agree on these, and commonly try again for ever,
/// after 0.64 ms. Their owner's deadline ends the wait.
const JOINED_RNR_RETRY_COUNT: u8 = RNR_RETRY_FOREVER;
const JOINED_RNR_TIMER: u8 = 12;

/// What connections for RDMA offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RdmaTerms {
    /// What peers may do to the regions that are open to them.
    pub access: Access,
    /// The most that we can handle.
    pub reads: ReadDepths,
    /// Whether a requester's card is to retry for ever while we have no receive posted.
    pub rnr_retry_forever: bool,
    /// Whether our card is to do the same for the peer.
    pub waits_for_receives: bool,
}

impl RdmaTerms {
    /// `peer`, which has announced the depths `theirs`, on these terms.
    fn apply(self, theirs: ReadDepths, peer: Peer) -> Peer {
        let reads = ReadDepths {
            issued: self.reads.issued.min(theirs.served),
            served: self.reads.served.min(theirs.issued),
        };
        let rnr_retry_count =
            if self.waits_for_receives { RNR_RETRY_FOREVER } else { peer.rnr_retry_count };
        Peer { access: self.access, reads, rnr_retry_count, ..peer }
    }
}

/// A request for a connection along `path`, without the fields that name the connection.
pub(super) fn request(rdma: Option<RdmaTerms>, own: &PortAttributes, path: &PathRecord) -> Request {
    let reads = rdma.unwrap_or_default().reads;
    Request {
        responder_resources: reads.served,
        initiator_depth: reads.issued,
        node_guid: own.node.node_guid,
        remote_response_timeout: RESPONSE_TIMEOUT,
        local_response_timeout: RESPONSE_TIMEOUT,
        max_retries: MAX_MESSAGE_RETRIES,
        transport: Transport::RELIABLE,
        retry_count: RETRY_COUNT,
        rnr_retry_count: RNR_RETRY_COUNT,
        shared_receive_queue: rdma.is_none(),
        pkey: path.pkey,
        mtu: path.mtu,
        local_lid: own.port.lid,
        remote_lid: path.destination_lid,
        local_gid: own.gid(),
        remote_gid: path.destination_gid,
        flow_label: path.flow_label,
        rate: path.rate,
        traffic_class: path.traffic_class,
        // Whatever the path says: it would have the peer expect global route headers of us.
        hop_limit: 0,
        service_level: path.service_level,
        subnet_local: true,
        ack_timeout: ack_timeout(path.lifetime + 1),
        ..Request::default()
    }
}

/// A reply, without the fields that name the connection.
pub(super) fn reply(rdma: Option<RdmaTerms>, requester: &Peer) -> Reply {
    let is_forever = rdma.is_some_and(|terms| terms.rnr_retry_forever);
    Reply {
        responder_resources: requester.reads.served,
        initiator_depth: requester.reads.issued,
        target_ack_delay: ACK_DELAY,
        failover: FAILOVER_UNSUPPORTED,
        rnr_retry_count: if is_forever { RNR_RETRY_FOREVER } else { RNR_RETRY_COUNT },
        shared_receive_queue: rdma.is_none(),
        ..Reply::default()
    }
}

/// Whether this port can grant `request`. If so, the index and value of our key for it.
pub(super) fn check(
    own: Option<&PortAttributes>,
    datagram: &Datagram,
    request: &Request,
) -> Result<(u16, PKey), RejectReason> {
    let own = own.ok_or(RejectReason::INVALID_GID)?;
    if request.transport != Transport::RELIABLE {
        return Err(RejectReason::INVALID_TRANSPORT);
    }
    if request.mtu.bytes().is_none() || request.mtu > own.port.mtu_capacity {
        return Err(RejectReason::INVALID_MTU);
    }
    // We send from the base LID only, and the peer's card would drop packets from another than this.
    if !request.remote_lid.0.is_multiple_of(1 << own.port.lid_mask_bits) {
        return Err(RejectReason::INVALID_LID);
    }
    // The path must lead from the sender to us, in the partition that the request came through.
    let is_its_own_path = request.remote_gid == own.gid()
        && request.local_lid == datagram.reply_to.lid
        && request.pkey.full() == datagram.reply_to.pkey.full();
    own.find_pkey(request.pkey).filter(|_| is_its_own_path).ok_or(RejectReason::INVALID_GID)
}

/// The requester, as the queue pair of the side that grants sees it.
pub(super) fn requester(rdma: Option<RdmaTerms>, request: &Request, our_psn: Psn) -> Peer {
    let peer = Peer {
        lid: request.local_lid,
        qpn: request.qpn,
        send_psn: request.starting_psn,
        receive_psn: our_psn,
        ..path(request)
    };
    let theirs =
        ReadDepths { issued: request.initiator_depth, served: request.responder_resources };
    rdma.unwrap_or_default().apply(theirs, peer)
}

/// The side that granted, as the requester's queue pair sees it.
pub(super) fn granter(rdma: Option<RdmaTerms>, request: &Request, reply: &Reply) -> Peer {
    let peer = Peer {
        lid: request.remote_lid,
        qpn: reply.qpn,
        send_psn: reply.starting_psn,
        receive_psn: request.starting_psn,
        ack_timeout: ack_timeout(request.ack_timeout.max(reply.target_ack_delay)),
        ..path(request)
    };
    let theirs = ReadDepths { issued: reply.initiator_depth, served: reply.responder_resources };
    rdma.unwrap_or_default().apply(theirs, peer)
}

/// A peer that has told its end of the connection by other means.
pub(super) fn joined(rdma: RdmaTerms, path: &PathRecord, our_psn: Psn, theirs: &Endpoint) -> Peer {
    let peer = Peer {
        lid: theirs.lid,
        qpn: theirs.qpn,
        service_level: path.service_level,
        mtu: theirs.mtu,
        transport: theirs.transport,
        rate: path.rate,
        send_psn: our_psn,
        receive_psn: theirs.psn,
        ack_timeout: ack_timeout(path.lifetime + 1),
        retry_count: RETRY_COUNT,
        rnr_retry_count: JOINED_RNR_RETRY_COUNT,
        rnr_timer: JOINED_RNR_TIMER,
        ..Peer::default()
    };
    rdma.apply(theirs.reads, peer)
}

fn ack_timeout(wanted: u8) -> u8 {
    wanted.clamp(*ACK_TIMEOUTS.start(), *ACK_TIMEOUTS.end())
}

/// Linux asks for no retries at all, so that one lost packet ends a connection. Trying again does
/// a peer no harm, so our own counts apply whatever it asked for.
fn path(request: &Request) -> Peer {
    Peer {
        service_level: request.service_level,
        mtu: request.mtu,
        rate: request.rate,
        ack_timeout: ack_timeout(request.ack_timeout),
        retry_count: RETRY_COUNT,
        rnr_retry_count: RNR_RETRY_COUNT,
        rnr_timer: RNR_TIMER,
        ..Peer::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requester_waits_as_long_as_the_other_card_may_take_within_our_limits() {
        let request = Request { ack_timeout: 14, ..Request::default() };
        let waits = [0, 15, 31].map(|target_ack_delay| {
            granter(None, &request, &Reply { target_ack_delay, ..Reply::default() }).ack_timeout
        });
        assert_eq!(waits, [14, 15, 16]);
    }
}

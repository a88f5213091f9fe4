//! What is known of one connection, and the ways in which it begins.

mod dialogue;

use bareib_platform::Instant;

use super::terms::{self, RdmaTerms};
use super::{Closure, PRIVATE_DATA_BYTES, Progress, Signature};
use crate::management::{Datagram, Management, PORTS, Port, Transaction};
use crate::verbs::{Destination, Peer, QpId, QpParameters, Verbs};
use crate::wire::cm::{CommunicationId, Exchange, Request};
use crate::wire::mad::TransactionId;
use crate::wire::sa::PathRecord;
use crate::{Guid, PortNumber, Psn, QKey, Qpn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Free,
    /// Taken, with no peer yet.
    Reserved,
    /// Theirs: the request waits for our decision.
    Offered,
    /// Theirs: granted, and the queue pair is to be started.
    Accepted,
    /// Ours: the request is repeated until the reply comes.
    Requesting,
    /// Both ends are known, and the queue pair is on its way into service.
    Starting,
    /// Theirs: the reply is repeated until the peer confirms it, or sends data.
    Replying,
    Established,
    /// The slot is free again once the queue pair has stopped and nobody holds it.
    Closed(Closure),
}

/// Who sent the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Ours,
    Theirs,
    /// The two programs have agreed by themselves, so the peer expects no message.
    Nobody,
}

pub(super) struct Connection {
    pub(super) qp: QpId,
    pub(super) phase: Phase,
    /// Whether a [`Held`](super::Held) refers to it.
    pub(super) is_held: bool,
    pub(super) rdma: Option<RdmaTerms>,
    /// The sequence number that we announce.
    pub(super) own_psn: Psn,
    pub(super) has_traffic: bool,
    pub(super) heard_at: Instant,
    origin: Origin,
    must_close: Option<Closure>,
    port: PortNumber,
    pkey_index: u16,
    /// The request that began it, whoever sent that.
    request: Request,
    ids: Exchange,
    peer: Peer,
    peer_guid: Guid,
    /// The peer's QP1.
    peer_manager: Destination,
    /// The reply's private data, whoever sends that.
    private_data: [u8; PRIVATE_DATA_BYTES],
    pub(super) signature: Signature,
    handshake: TransactionId,
    /// The message that is being repeated.
    open: Option<Transaction>,
}

impl Connection {
    pub(super) fn new(qp: QpId) -> Self {
        Self {
            qp,
            phase: Phase::Free,
            is_held: false,
            rdma: None,
            own_psn: Psn(0),
            origin: Origin::Nobody,
            must_close: None,
            has_traffic: false,
            heard_at: Instant::ZERO,
            port: PORTS[0],
            pkey_index: 0,
            request: Request::default(),
            ids: Exchange::default(),
            peer: Peer::default(),
            peer_guid: Guid::default(),
            peer_manager: Destination::default(),
            private_data: [0; _],
            signature: Signature::default(),
            handshake: TransactionId::default(),
            open: None,
        }
    }

    pub(super) fn reserve(
        &mut self,
        id: CommunicationId,
        own_psn: Psn,
        rdma: Option<RdmaTerms>,
        signature: Signature,
    ) {
        let ids = Exchange { local_id: id, ..Exchange::default() };
        *self =
            Self { phase: Phase::Reserved, ids, own_psn, rdma, signature, ..Self::new(self.qp) };
    }

    /// `name` fills in the service, the queue pair and the private data.
    pub(super) fn begin_outgoing(
        &mut self,
        port: &Port,
        path: &PathRecord,
        name: impl FnOnce(&mut Request),
    ) {
        let Some(own) = port.attributes().filter(|_| self.bind(port, path)) else {
            return self.wish_to_close(Closure::Unreachable);
        };
        self.request = Request {
            local_id: self.ids.local_id,
            starting_psn: self.own_psn,
            ..terms::request(self.rdma, own, path)
        };
        name(&mut self.request);
        (self.phase, self.origin) = (Phase::Requesting, Origin::Ours);
    }

    pub(super) fn begin_joined(
        &mut self,
        verbs: &mut impl Verbs,
        port: &Port,
        path: &PathRecord,
        peer: Peer,
    ) {
        match self.bind(port, path) {
            true => self.start(verbs, peer),
            false => self.wish_to_close(Closure::Unreachable),
        }
    }

    fn start(&mut self, verbs: &mut impl Verbs, peer: Peer) {
        (self.peer, self.phase) = (peer, Phase::Starting);
        // A refusal leaves the queue pair stopped, which `advance` treats as a broken connection.
        _ = verbs.start_qp(self.qp, QpParameters::connected(self.port, self.pkey_index, peer));
    }

    /// Returns whether a reserved connection can take `path`.
    fn bind(&mut self, port: &Port, path: &PathRecord) -> bool {
        let partition = port.attributes().and_then(|own| own.find_pkey(path.pkey));
        let Some((index, pkey)) = partition.filter(|_| self.phase == Phase::Reserved) else {
            return false;
        };
        let (lid, level) = (path.destination_lid, path.service_level);
        let manager = Destination::new(lid, Qpn::GENERAL_SERVICES, QKey::GENERAL_SERVICES, level);
        (self.port, self.pkey_index) = (port.number(), index);
        self.peer_manager = Destination { pkey, ..manager };
        true
    }

    pub(super) fn begin_incoming(
        &mut self,
        now: Instant,
        datagram: &Datagram,
        pkey_index: u16,
        request: Request,
    ) {
        (self.phase, self.origin, self.heard_at) = (Phase::Offered, Origin::Theirs, now);
        (self.port, self.pkey_index) = (datagram.port, pkey_index);
        (self.ids.remote_id, self.peer_guid) = (request.local_id, request.node_guid);
        (self.peer_manager, self.handshake) = (datagram.reply_to, datagram.mad.transaction);
        (self.request, self.peer) = (request, terms::requester(self.rdma, &request, self.own_psn));
    }

    pub(super) fn accept(&mut self, private_data: [u8; PRIVATE_DATA_BYTES]) {
        if self.phase == Phase::Offered {
            (self.phase, self.private_data) = (Phase::Accepted, private_data);
        }
    }

    pub(super) fn wish_to_close(&mut self, closure: Closure) {
        self.must_close.get_or_insert(closure);
    }

    #[inline]
    pub(super) fn progress(&self) -> Progress<'_> {
        match self.phase {
            Phase::Offered => Progress::Offered { private_data: &self.request.private_data },
            Phase::Established => {
                Progress::Established { qp: self.qp, private_data: &self.private_data }
            }
            Phase::Closed(closure) => Progress::Closed(closure),
            _ => Progress::Connecting,
        }
    }

    fn is_alive(&self) -> bool {
        !matches!(self.phase, Phase::Free | Phase::Closed(_))
    }

    pub(super) fn is_closing(&self) -> bool {
        self.phase != Phase::Free && (self.must_close.is_some() || !self.is_alive())
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_closing() && !self.is_held
    }

    pub(super) fn stop_repeating_if_released(&mut self, management: &mut Management) {
        if self.is_leaving() {
            management.port_mut(self.port).engine.cancel(&mut self.open);
        }
    }

    pub(super) fn is_evictable(&self) -> bool {
        self.is_alive() && !self.is_held
    }

    pub(super) fn was_opened_by(&self, request: &Request) -> bool {
        self.is_alive() && self.origin == Origin::Theirs && self.request == *request
    }

    /// Whether it ends at the queue pair that `request` offers.
    pub(super) fn leads_to(&self, request: &Request) -> bool {
        self.is_alive()
            && (self.peer_guid, self.peer.lid, self.peer.qpn)
                == (request.node_guid, request.local_lid, request.qpn)
    }

    /// Whether a message that starts with `theirs` is about this connection, and from its peer.
    pub(super) fn is_named(&self, datagram: &Datagram, theirs: Exchange) -> bool {
        // Until our reply arrives, a peer that gives up can name the connection only by its own ID.
        let names_us = theirs.remote_id == self.ids.local_id
            || (self.origin == Origin::Theirs && theirs.remote_id == CommunicationId::default());
        self.phase != Phase::Free
            && self.origin != Origin::Nobody
            && (datagram.port, datagram.reply_to.lid) == (self.port, self.peer_manager.lid)
            && names_us
            && (self.phase == Phase::Requesting || theirs.local_id == self.ids.remote_id)
    }
}

//! The life of one connection (IBA 12.9).

use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;

use super::terms::{self, RdmaTerms};
use super::{Closure, Counters, PRIVATE_DATA_BYTES, Progress, answer, message, rejection};
use crate::management::{Datagram, MadEngine, Management, PORTS, Port, Transaction};
use crate::verbs::{Destination, Peer, QpId, QpParameters, QpState, Verbs};
use crate::wire::cm::{
    self, CommunicationId, DisconnectRequest, Exchange, Receipt, Reject, RejectReason, Reply,
    Request, Subject,
};
use crate::wire::mad::{Mad, TransactionId, leading, padded};
use crate::wire::sa::PathRecord;
use crate::{Guid, PortNumber, Psn, QKey, Qpn};

/// The longest that a peer can make us wait by announcing a slow answer.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(5);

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
    /// The place is free again once the queue pair has stopped and nobody holds it.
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
            handshake: TransactionId::default(),
            open: None,
        }
    }

    pub(super) fn reserve(&mut self, id: CommunicationId, own_psn: Psn, rdma: Option<RdmaTerms>) {
        let ids = Exchange { local_id: id, ..Exchange::default() };
        *self = Self { phase: Phase::Reserved, ids, own_psn, rdma, ..Self::new(self.qp) };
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

    pub(super) fn is_leaving(&self) -> bool {
        self.phase != Phase::Free
            && !self.is_held
            && (self.must_close.is_some() || !self.is_alive())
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

    pub(super) fn receive(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
        datagram: &Datagram,
    ) {
        let engine = &mut management.port_mut(self.port).engine;
        let data = &datagram.mad.data;
        match (datagram.mad.attribute, self.phase) {
            (cm::REPLY, Phase::Requesting) => {
                let reply = Reply::from_bytes(data);
                engine.cancel(&mut self.open);
                (self.ids.remote_id, self.peer_guid) = (reply.local_id, reply.node_guid);
                self.private_data = leading(&reply.private_data);
                self.start(verbs, terms::granter(self.rdma, &self.request, &reply));
            }
            (cm::REPLY, Phase::Established) if self.origin == Origin::Ours => self.confirm(engine),
            (cm::READY_TO_USE, Phase::Replying) => self.has_traffic = true,
            (cm::RECEIPT, Phase::Requesting | Phase::Replying) => {
                let exponent = Receipt::from_bytes(&leading(data)).service_timeout;
                let wait = Duration::from_nanos(4096 << exponent).min(MAX_POSTPONEMENT);
                self.open.iter().for_each(|open| engine.postpone(open, now + wait));
            }
            (cm::REJECT, _) if self.is_alive() => {
                let reason = Reject::from_bytes(&leading(data)).reason;
                self.close(verbs, engine, Closure::Rejected(reason));
            }
            (cm::DISCONNECT_REQUEST, phase) if phase != Phase::Requesting => {
                self.close(verbs, engine, Closure::Disconnected);
                answer(management, datagram, message(cm::DISCONNECT_REPLY, self.ids.to_bytes()));
            }
            (cm::DISCONNECT_REPLY, Phase::Closed(_)) => engine.cancel(&mut self.open),
            _ => {}
        }
    }

    pub(super) fn advance(
        &mut self,
        verbs: &mut impl Verbs,
        management: &mut Management,
        counters: &mut Counters,
    ) {
        let port = management.port_mut(self.port);
        let own_guid = port.attributes().map(|it| it.node.node_guid).unwrap_or_default();
        let engine = &mut port.engine;
        if self.phase == Phase::Accepted && self.must_close.is_none() {
            self.start(verbs, self.peer);
        }
        let qp_state = verbs.qp_state(self.qp);
        // The engine pairs nothing with these messages, so their only outcome is silence.
        let is_unanswered = matches!(engine.finish(&mut self.open), Poll::Ready(_));
        match self.phase {
            Phase::Free | Phase::Closed(_) => {}
            _ if let Some(closure) = self.must_close => self.hang_up(verbs, engine, closure),
            Phase::Reserved | Phase::Offered | Phase::Accepted => {}
            Phase::Replying if self.has_traffic => {
                engine.cancel(&mut self.open);
                self.phase = Phase::Established;
                counters.cm_accepted += 1;
            }
            _ if is_unanswered => self.hang_up(verbs, engine, Closure::NoAnswer),
            Phase::Requesting if self.open.is_none() => {
                self.handshake = engine.new_id();
                self.repeat(engine, message(cm::REQUEST, self.request.to_bytes()));
            }
            Phase::Requesting => {}
            _ if !matches!(qp_state, QpState::Starting | QpState::Ready) => {
                counters.cm_broken += 1;
                self.hang_up(verbs, engine, Closure::Broken);
            }
            Phase::Starting if qp_state == QpState::Ready && self.origin != Origin::Theirs => {
                if self.origin == Origin::Ours {
                    self.confirm(engine);
                }
                self.phase = Phase::Established;
                counters.cm_connected += 1;
            }
            Phase::Starting | Phase::Replying
                if qp_state == QpState::Ready && self.open.is_none() =>
            {
                self.phase = Phase::Replying;
                self.repeat(engine, self.reply(verbs.qpn(self.qp), own_guid));
            }
            Phase::Starting | Phase::Replying | Phase::Established => {}
        }
        let Phase::Closed(closure) = self.phase else { return };
        if verbs.qp_state(self.qp) == QpState::Stopped && self.open.is_none() && !self.is_held {
            let failed = matches!(closure, Closure::Rejected(_) | Closure::NoAnswer);
            counters.cm_failed += u64::from(failed && self.origin == Origin::Ours);
            self.phase = Phase::Free;
        }
    }

    fn start(&mut self, verbs: &mut impl Verbs, peer: Peer) {
        (self.peer, self.phase) = (peer, Phase::Starting);
        // A refusal leaves the queue pair stopped, which `advance` treats as a broken connection.
        _ = verbs.start_qp(self.qp, QpParameters::connected(self.port, self.pkey_index, peer));
    }

    fn reply(&self, qpn: Qpn, node_guid: Guid) -> Mad {
        let reply = Reply {
            local_id: self.ids.local_id,
            remote_id: self.ids.remote_id,
            qpn,
            starting_psn: self.peer.receive_psn,
            node_guid,
            private_data: padded(self.private_data),
            ..terms::reply(self.rdma.is_some(), &self.peer)
        };
        message(cm::REPLY, reply.to_bytes())
    }

    /// If the engine has no room, `open` stays empty and the next `advance` tries again.
    fn repeat(&mut self, engine: &mut MadEngine, mad: Mad) {
        self.open = engine.request(Mad { transaction: self.handshake, ..mad }, self.peer_manager);
    }

    fn send_once(&self, engine: &mut MadEngine, mad: Mad) {
        engine.send(Mad { transaction: self.handshake, ..mad }, self.peer_manager);
    }

    fn confirm(&self, engine: &mut MadEngine) {
        self.send_once(engine, message(cm::READY_TO_USE, self.ids.to_bytes()));
    }

    /// Closes, and tells the peer as much as it needs to forget the connection too.
    fn hang_up(&mut self, verbs: &mut impl Verbs, engine: &mut MadEngine, closure: Closure) {
        let phase = self.phase;
        self.close(verbs, engine, closure);
        match phase {
            _ if self.origin == Origin::Nobody => {}
            // Should a reply still come, it is rejected as one to an unknown connection.
            Phase::Requesting => {}
            Phase::Offered => {
                self.send_once(
                    engine,
                    rejection(self.ids, Subject::REQUEST, RejectReason::CONSUMER),
                );
            }
            Phase::Accepted | Phase::Starting => {
                let subject =
                    if self.origin == Origin::Ours { Subject::REPLY } else { Subject::REQUEST };
                self.send_once(engine, rejection(self.ids, subject, RejectReason::NO_QUEUE_PAIR));
            }
            _ => {
                let Exchange { local_id, remote_id } = self.ids;
                let request = DisconnectRequest { local_id, remote_id, remote_qpn: self.peer.qpn };
                self.handshake = engine.new_id();
                self.repeat(engine, message(cm::DISCONNECT_REQUEST, request.to_bytes()));
            }
        }
    }

    fn close(&mut self, verbs: &mut impl Verbs, engine: &mut MadEngine, closure: Closure) {
        engine.cancel(&mut self.open);
        if self.is_alive() {
            self.phase = Phase::Closed(closure);
            verbs.stop_qp(self.qp);
        }
    }
}

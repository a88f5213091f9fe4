//! The messages that take a connection from phase to phase (IBA 12.9).

use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;

use super::{Connection, Origin, Phase};
use crate::cm::{Closure, Counters, messages, terms};
use crate::management::{Datagram, MadEngine, Management};
use crate::verbs::{QpState, Verbs};
use crate::wire::cm::{
    self, DisconnectRequest, Exchange, Receipt, Reject, RejectReason, Reply, Subject,
};
use crate::wire::mad::{Mad, leading, padded};
use crate::{Guid, Qpn};

/// The longest that a peer can make us wait by announcing a slow answer.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(5);

impl Connection {
    pub(in crate::cm) fn receive(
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
            (cm::DISCONNECT_REQUEST, phase)
                if phase != Phase::Requesting
                    && DisconnectRequest::from_bytes(&leading(data)).remote_qpn
                        == verbs.qpn(self.qp) =>
            {
                self.close(verbs, engine, Closure::Disconnected);
                let reply = messages::new(cm::DISCONNECT_REPLY, self.ids.to_bytes());
                messages::answer(management, datagram, reply);
            }
            (cm::DISCONNECT_REPLY, Phase::Closed(_)) => engine.cancel(&mut self.open),
            _ => {}
        }
    }

    pub(in crate::cm) fn advance(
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
                self.repeat(engine, messages::new(cm::REQUEST, self.request.to_bytes()));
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

    fn reply(&self, qpn: Qpn, node_guid: Guid) -> Mad {
        let reply = Reply {
            local_id: self.ids.local_id,
            remote_id: self.ids.remote_id,
            qpn,
            starting_psn: self.peer.receive_psn,
            node_guid,
            private_data: padded(self.private_data),
            ..terms::reply(self.rdma, &self.peer)
        };
        messages::new(cm::REPLY, reply.to_bytes())
    }

    /// If the engine has no room, `open` stays empty and the next `advance` tries again.
    fn repeat(&mut self, engine: &mut MadEngine, mad: Mad) {
        self.open = engine.request(Mad { transaction: self.handshake, ..mad }, self.peer_manager);
    }

    fn send_once(&self, engine: &mut MadEngine, mad: Mad) {
        engine.send(Mad { transaction: self.handshake, ..mad }, self.peer_manager);
    }

    fn confirm(&self, engine: &mut MadEngine) {
        self.send_once(engine, messages::confirmation(self.ids, self.signature));
    }

    fn reject(&self, engine: &mut MadEngine, reason: RejectReason) {
        let subject = if self.origin == Origin::Ours { Subject::REPLY } else { Subject::REQUEST };
        self.send_once(engine, messages::rejection(self.ids, subject, reason, self.signature));
    }

    /// Closes, and tells the peer as much as it needs to forget the connection too.
    fn hang_up(&mut self, verbs: &mut impl Verbs, engine: &mut MadEngine, closure: Closure) {
        let phase = self.phase;
        self.close(verbs, engine, closure);
        match phase {
            _ if self.origin == Origin::Nobody => {}
            // Should a reply still come, it is rejected as one to an unknown connection.
            Phase::Requesting => {}
            Phase::Offered => self.reject(engine, RejectReason::CONSUMER),
            Phase::Accepted | Phase::Starting => self.reject(engine, RejectReason::NO_QUEUE_PAIR),
            _ => {
                let Exchange { local_id, remote_id } = self.ids;
                let request = DisconnectRequest { local_id, remote_id, remote_qpn: self.peer.qpn };
                self.handshake = engine.new_id();
                self.repeat(engine, messages::new(cm::DISCONNECT_REQUEST, request.to_bytes()));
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

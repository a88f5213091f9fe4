//! Brings each queue pair in the card to the state that the caller wishes, one command at a time.

use core::mem;
use core::time::Duration;

use bareib_infiniband::Qpn;
use bareib_infiniband::verbs::{
    ControlError, Peer, QpId, QpKind, QpParameters, QpState, RequestSize, Transport,
};
use bareib_platform::Instant;

use super::{Qp, Queues, special_slot};
use crate::command::{Answer, Command, Mailboxes, Opcode};
use crate::error::Fault;
use crate::layout::{CardState, QpContext, Region};
use crate::ring::CompletionQueue;

/// How long a connection in the error state may take to finish with its shared receive queue.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The variant of `2RST_QP` that writes no context back.
const WITHOUT_OUTPUT: u8 = 2;

/// How far the card has taken a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    /// The firmware would not move it to the error state.
    Unknown(Fault),
    /// In the error state, and perhaps still writing to a shared buffer, until this deadline.
    Draining(Instant),
    Drained,
    /// Reset again. The completions before this index may still be its own.
    Retiring(u64),
}

/// What the driver knows of one start of a queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    stage: Stage,
    port_is_open: bool,
    flush_was_refused: bool,
    /// Whether the card has said that it takes no more shared buffers for it.
    last_receive_done: bool,
    /// Send errors that have halted a datagram queue, and have not been made good.
    pub(super) send_halts: u8,
}

/// A command on behalf of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    CreateKey,
    Init,
    Receive,
    OpenPort,
    Send,
    ResumeSending,
    Flush,
    Query,
    ClosePort,
    Reset,
}

impl Qp {
    fn next_action(&self) -> Option<Action> {
        let Progress { stage, port_is_open, last_receive_done, send_halts, .. } = self.progress;
        Some(match (self.state, stage) {
            (QpState::Starting, Stage::Reset) if !self.has_key => Action::CreateKey,
            (QpState::Starting, Stage::Reset) => Action::Init,
            (QpState::Starting, Stage::Init) => Action::Receive,
            // The link may come up only once QP0 can take what a subnet manager sends.
            (QpState::Starting, _) if self.is_qp0() && !port_is_open => Action::OpenPort,
            (QpState::Starting, _) => Action::Send,
            (QpState::Ready, _) if send_halts > 0 => Action::ResumeSending,
            (QpState::Stopping, Stage::Init | Stage::ReadyToReceive | Stage::ReadyToSend) => {
                Action::Flush
            }
            (QpState::Stopping, Stage::Unknown(_)) => Action::Query,
            (QpState::Stopping, Stage::Draining(_)) if last_receive_done => Action::Reset,
            (QpState::Stopping, Stage::Drained) if port_is_open => Action::ClosePort,
            (QpState::Stopping, Stage::Drained) => Action::Reset,
            _ => return None,
        })
    }

    /// Whether the card has let go of it, and no completion before `consumed` is its own.
    #[inline]
    pub(super) fn has_retired(&self, consumed: u64) -> bool {
        matches!(self.progress.stage, Stage::Retiring(last) if last <= consumed)
    }
}

impl Queues {
    pub(crate) fn start(&mut self, id: QpId, parameters: QpParameters) -> Result<(), ControlError> {
        let qp = self.qps.get_mut(id.0).ok_or(ControlError::Invalid)?;
        let is_usable = |peer: Peer| peer.mtu.bytes().is_some() && peer.lid.is_unicast();
        let fits = match (qp.kind, parameters.peer) {
            (QpKind::Datagram, None) => true,
            (QpKind::SubnetManagement(port) | QpKind::GeneralServices(port), None) => {
                port == parameters.port
                    && special_slot(qp.kind).is_some_and(|slot| self.special[slot] == Some(id))
            }
            (QpKind::Connected(srq), Some(peer)) => {
                self.srqs.get(srq.0).is_some()
                    && is_usable(peer)
                    && peer.access.is_empty()
                    && peer.transport == Transport::Reliable
            }
            (QpKind::Rdma, Some(peer)) => match peer.transport {
                Transport::Datagram(_) => qp.request_size > RequestSize::Small,
                Transport::Unreliable => is_usable(peer) && self.numbers.has_unreliable_connections,
                _ => is_usable(peer),
            },
            _ => false,
        };
        if !fits {
            return Err(ControlError::Invalid);
        }
        if qp.state != QpState::Stopped {
            return Err(ControlError::Busy);
        }
        qp.state = QpState::Starting;
        qp.progress = Progress::default();
        qp.parameters = parameters;
        qp.send.restart();
        if let Some(ring) = &mut qp.receive {
            ring.restart();
        }
        self.unsettled.join(id);
        Ok(())
    }

    pub(crate) fn stop(&mut self, id: QpId) {
        self.close_regions(&|_, qp| qp == id);
        if !matches!(self.state(id), QpState::Stopped | QpState::Stopping) {
            self.qps[id].state = QpState::Stopping;
            self.unsettled.join(id);
        }
    }

    /// Notes an event about a queue pair in the error state. Returns whether there is such a pair.
    pub(crate) fn entered_error(&mut self, qpn: Qpn, last_receive_done: bool) -> bool {
        let Some(id) = self.find(qpn) else { return false };
        let progress = &mut self.qps[id].progress;
        // Otherwise the event is left over from its last start.
        if progress.stage != Stage::Reset {
            progress.last_receive_done |= last_receive_done;
            self.unsettled.join(id);
            self.mark_failed(id);
        }
        true
    }

    pub(super) fn mark_failed(&mut self, id: QpId) {
        if self.qps[id].is_wanted() {
            self.qps[id].state = QpState::Failed;
            self.changed.join(id);
        }
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.unsettled.is_empty() || self.has_unsettled_regions
    }

    pub(crate) fn next_command(
        &mut self,
        mailboxes: &mut Mailboxes,
        completions: &CompletionQueue,
    ) -> Option<(QpId, Action, Command)> {
        while let Some(id) = self.unsettled.front() {
            let qp = &mut self.qps[id];
            if let Some(action) = qp.next_action() {
                return Some((id, action, self.command(id, action, mailboxes)));
            }
            self.unsettled.pop();
            if (qp.state, qp.progress.stage) == (QpState::Stopping, Stage::Reset) {
                qp.progress.stage = Stage::Retiring(completions.produced());
                self.retiring.join(id);
                self.finish_retiring(completions.consumed());
            }
        }
        None
    }

    fn command(&self, id: QpId, action: Action, mailboxes: &mut Mailboxes) -> Command {
        let qp = &self.qps[id];
        let (qpn, port) = (qp.number.0, qp.parameters.port.0.into());
        let mut transition = |opcode, state| {
            mailboxes.command(opcode, qpn, &qp.context(state, &self.numbers).to_bytes())
        };
        match action {
            Action::CreateKey => {
                let mpt = self.numbers.mpt_of(qp.domain);
                let region = Region::all_memory(mpt, self.numbers.pd_of(qp.domain));
                mailboxes.command(Opcode::SW2HW_MPT, mpt, &region.to_bytes())
            }
            Action::Init => transition(Opcode::RST2INIT_QP, CardState::INIT),
            Action::Receive => transition(Opcode::INIT2RTR_QP, CardState::READY_TO_RECEIVE),
            Action::OpenPort => Command::new(Opcode::INIT_PORT, port),
            Action::Send => transition(Opcode::RTR2RTS_QP, CardState::READY_TO_SEND),
            Action::ResumeSending => transition(Opcode::SQERR2RTS_QP, CardState::READY_TO_SEND),
            Action::Flush => transition(Opcode::TO_ERR_QP, CardState::ERROR),
            Action::Query => Command::new(Opcode::QUERY_QP, qpn),
            Action::ClosePort => Command::new(Opcode::CLOSE_PORT, port),
            Action::Reset => Command::new(Opcode::TO_RST_QP, qpn).with_variant(WITHOUT_OUTPUT),
        }
    }

    /// Takes in the answer to an action. Returns any trouble that is worth a line in the log.
    pub(crate) fn finish(
        &mut self,
        id: QpId,
        action: Action,
        answer: Answer,
        mailboxes: &Mailboxes,
        now: Instant,
    ) -> Result<Option<Fault>, Fault> {
        let qp = &mut self.qps[id];
        let may_hold_shared_buffer = qp.receive.is_none() && qp.progress.stage != Stage::Init;
        let progress = &mut qp.progress;
        match (action, answer.required()) {
            (Action::CreateKey, Ok(_)) => {
                let domain = qp.domain;
                self.qps.iter_mut().for_each(|(_, it)| it.has_key |= it.domain == domain);
            }
            (Action::Init, Ok(_)) => progress.stage = Stage::Init,
            (Action::Receive, Ok(_)) => progress.stage = Stage::ReadyToReceive,
            (Action::OpenPort, Ok(_)) => progress.port_is_open = true,
            (Action::Send, Ok(_)) => {
                progress.stage = Stage::ReadyToSend;
                if qp.state == QpState::Starting {
                    qp.state = QpState::Ready;
                    self.changed.join(id);
                }
            }
            (Action::ResumeSending, Ok(_)) => progress.send_halts -= 1,
            (Action::Flush, Ok(_)) if may_hold_shared_buffer => {
                progress.stage = Stage::Draining(now + DRAIN_TIMEOUT);
                self.may_be_draining = true;
            }
            (Action::Flush, Ok(_)) => progress.stage = Stage::Drained,
            (Action::Flush, Err(refusal)) if progress.flush_was_refused => return Err(refusal),
            (Action::Flush, Err(refusal)) => progress.stage = Stage::Unknown(refusal),
            (Action::Query, outcome) => {
                let was_reset = outcome.is_ok()
                    && QpContext::from_bytes(&mailboxes.output()).state == CardState::RESET;
                let stage = mem::replace(&mut progress.stage, Stage::Drained);
                if let (Stage::Unknown(refusal), false) = (stage, was_reset) {
                    // A reset frees a queue pair's own buffers, but only a flush names a shared one
                    // that it has begun to fill. So that is tried once more.
                    if may_hold_shared_buffer {
                        (progress.stage, progress.flush_was_refused) = (Stage::ReadyToSend, true);
                    }
                    return Ok(Some(refusal));
                }
            }
            (Action::ClosePort, Ok(_)) => progress.port_is_open = false,
            (Action::Reset, Ok(_)) => progress.stage = Stage::Reset,
            // Only a reset of the whole card can now take the buffers or the port from it.
            (Action::ClosePort | Action::Reset, Err(fault)) => return Err(fault),
            (_, Err(refusal)) => {
                self.mark_failed(id);
                return Ok(Some(refusal));
            }
        }
        Ok(None)
    }

    /// Stops waiting for last receives that are overdue, and counts them.
    pub(crate) fn end_overdue_drains(&mut self, now: Instant) -> u64 {
        let mut overdue = 0;
        if mem::take(&mut self.may_be_draining) {
            for (index, qp) in self.qps.iter_mut() {
                match qp.progress.stage {
                    Stage::Draining(_) if qp.progress.last_receive_done => {}
                    Stage::Draining(deadline) if now < deadline => self.may_be_draining = true,
                    Stage::Draining(_) => {
                        qp.progress.stage = Stage::Drained;
                        self.unsettled.join(QpId(index));
                        overdue += 1;
                    }
                    _ => {}
                }
            }
        }
        overdue
    }

    /// Stops the retiring queue pairs at the head of their line that have nothing left to return.
    #[inline]
    pub(super) fn finish_retiring(&mut self, consumed: u64) {
        while let Some(id) = self.retiring.front()
            && self.qps[id].has_retired(consumed)
            && !self.qps[id].holds_buffers()
        {
            self.retiring.pop();
            self.qps[id].state = QpState::Stopped;
            self.changed.join(id);
        }
    }

    /// The card has failed: every queue pair is stopping, but its buffers are not yet safe.
    pub(crate) fn abandon(&mut self) {
        self.unflushed.clear();
        self.unsettled.clear();
        self.finished_sends = None;
        self.close_regions(&|_, _| true);
        for (_, qp) in self.qps.iter_mut().filter(|(_, qp)| qp.state != QpState::Stopped) {
            qp.state = QpState::Stopping;
        }
    }

    /// The card can no longer reach memory, so every buffer comes back.
    pub(crate) fn return_everything(&mut self) {
        for (index, qp) in self.qps.iter_mut().filter(|(_, qp)| qp.state != QpState::Stopped) {
            qp.progress.stage = Stage::Retiring(0);
            self.retiring.join(QpId(index));
        }
        self.finish_retiring(u64::MAX);
        self.forget_regions();
        self.emptying_srqs = self.srqs.iter_mut().any(|(_, ring)| !ring.is_empty());
    }
}

//! Choosing the next PDU to send.

use core::ops::Range;

use bareib_platform::DmaBuffer;
use bareib_scsi::{Chunk, Event, MAX_SENSE_BYTES, Nexus, Residual, Response, Status};

use super::{Context, Direct, Phase, Session};
use crate::login::Parameters;
use crate::pdu::{Field, Header, NO_TAG, flag, opcode};

/// One ping is outstanding at a time, so any tag would do.
const PING_TAG: u32 = 0;
/// Tasks that the window leaves for immediate commands.
const IMMEDIATE_TASKS: usize = 1;

/// Where the data of a PDU lies.
#[derive(Clone, Copy, Default)]
pub(super) enum Payload {
    #[default]
    None,
    Text {
        start: usize,
        end: usize,
    },
    Echo(usize),
    Sense,
    Chunk {
        start: usize,
        end: usize,
    },
}

#[derive(Default)]
pub(super) struct Outgoing {
    /// That of the PDU which is being sent.
    payload: Payload,
    /// Whether that PDU is the session's `reply`.
    is_reply: bool,
    data_in: Option<DataIn>,
    /// With its length before it.
    sense: heapless::Vec<u8, { 2 + MAX_SENSE_BYTES }>,
    pub(super) owes_ping: bool,
    pub(super) direct: Direct,
}

impl Outgoing {
    pub(super) fn abandon(&mut self, context: &mut Context<'_>, nexus: &Nexus) {
        if let Some(data_in) = self.data_in.take() {
            context.scsi.sent(context.storage, nexus, data_in.chunk);
        }
        self.payload = Payload::None;
    }
}

/// A chunk on its way to the initiator. With a response, its task has ended already.
struct DataIn {
    chunk: Chunk,
    response: Option<Response>,
    tag: u32,
    next_sn: u32,
    sent_bytes: usize,
}

impl DataIn {
    /// A chunk is one sequence, or several if it is longer than a burst.
    fn next_pdu(&mut self, parameters: &Parameters) -> (Header, Payload) {
        let (start, whole) = (self.sent_bytes, self.chunk.range().len());
        let burst_end = (start + 1).next_multiple_of(parameters.burst_bytes as usize).min(whole);
        // Only the last PDU of a sequence should need padding (RFC 7143, 11.7.7).
        let end = burst_end.min(start + (parameters.send_segment_bytes & !3) as usize);
        let flags = if end == burst_end { flag::FINAL } else { 0 };
        let mut header = Header::new(opcode::DATA_IN, flags, self.tag)
            .with(Field::TRANSFER_TAG, NO_TAG)
            .with(Field::DATA_SN, self.next_sn)
            .with(Field::BUFFER_OFFSET, self.chunk.offset() + start as u32);
        if let Some(response) = self.response.as_ref().filter(|_| end == whole) {
            header = with_outcome(header.with_flags(flag::STATUS), response);
        }
        (self.sent_bytes, self.next_sn) = (end, self.next_sn + 1);
        (header, Payload::Chunk { start, end })
    }
}

impl Session {
    /// Whether [`next_pdu`](Self::next_pdu) may have anything. This is cheap.
    #[inline]
    pub(crate) fn has_output(&self, context: &Context<'_>) -> bool {
        match (self.phase, &self.nexus) {
            (Phase::Free | Phase::Over { .. }, _) => false,
            _ if self.reply.is_some() => true,
            (Phase::FullFeature, Some(nexus)) => {
                context.scsi.has_events(nexus)
                    || self.outgoing.data_in.is_some()
                    || self.outgoing.owes_ping
                    || self.tasks.may_ask()
                    || self.management.has_answers()
                    || self.can_reopen_window(context)
            }
            _ => false,
        }
    }

    /// The next header. Its [`payload`](Self::payload) stays until [`pdu_sent`](Self::pdu_sent).
    pub(crate) fn next_pdu(&mut self, context: &mut Context<'_>) -> Option<Header> {
        self.outgoing.is_reply = self.reply.is_some();
        let (header, payload) = match self.phase {
            Phase::Free | Phase::Over { .. } => None,
            Phase::FullFeature => self.reply.or_else(|| self.next_unprompted(context)),
            Phase::Login | Phase::Leaving => self.reply,
        }?;
        self.outgoing.payload = payload;
        let is_status = match header.opcode() {
            opcode::DATA_IN => header.has(flag::STATUS),
            opcode::NOP_IN => header.task_tag() != NO_TAG,
            other => other != opcode::READY_TO_TRANSFER,
        };
        let header = header.with_data_bytes(self.payload().len());
        Some(self.numbers.stamp(header, is_status, self.room(context)))
    }

    #[inline]
    pub(crate) fn payload(&self) -> &[u8] {
        match (self.outgoing.payload, &self.outgoing.data_in) {
            (Payload::Chunk { start, end }, Some(data_in)) => &data_in.chunk.data()[start..end],
            (Payload::None | Payload::Chunk { .. }, _) => &[],
            (Payload::Text { start, end }, _) => &self.reply_text.bytes()[start..end],
            (Payload::Echo(bytes), _) => &self.echo.bytes()[..bytes],
            (Payload::Sense, _) => &self.outgoing.sense,
        }
    }

    /// The payload's buffer and its place in that, if no later PDU needs the buffer.
    #[inline]
    pub(crate) fn payload_buffer(&mut self) -> Option<(&mut DmaBuffer, Range<usize>)> {
        let (Payload::Chunk { start, end }, Some(DataIn { chunk, .. })) =
            (self.outgoing.payload, &mut self.outgoing.data_in)
        else {
            return None;
        };
        let whole = chunk.range();
        (end == whole.len()).then(|| (chunk.buffer_mut(), whole.start + start..whole.end))
    }

    pub(crate) fn pdu_sent(&mut self, context: &mut Context<'_>) {
        if self.outgoing.is_reply {
            self.reply = None;
        }
        let is_sent = |data_in: &mut DataIn| data_in.sent_bytes == data_in.chunk.range().len();
        if let Some(nexus) = &self.nexus
            && let Some(data_in) = self.outgoing.data_in.take_if(is_sent)
        {
            if data_in.response.is_none() {
                self.tasks.get(data_in.chunk.task()).next_data_sn = data_in.next_sn;
            }
            context.scsi.sent(context.storage, nexus, data_in.chunk);
        }
        match (self.phase, self.login.outcome()) {
            (Phase::Login, Some(parameters)) => {
                (self.phase, self.parameters) = (Phase::FullFeature, parameters);
            }
            (Phase::Leaving, _) if self.reply.is_none() => self.finish(context, true),
            _ => {}
        }
    }

    /// A PDU that is not the direct answer to the last request.
    fn next_unprompted(&mut self, context: &mut Context<'_>) -> Option<(Header, Payload)> {
        if core::mem::take(&mut self.outgoing.owes_ping) {
            return Some((nop_in(PING_TAG), Payload::None));
        }
        if self.outgoing.data_in.is_none() {
            // An R2T that has waited for one PDU goes now, so that responses cannot starve it.
            let header = (self.next_answer(context))
                .or_else(|| self.tasks.next_r2t(context.now, &self.parameters));
            let pdu = header.map(|it| (it, Payload::None)).or_else(|| self.take_events(context));
            if pdu.is_some() {
                return pdu;
            }
        }
        if let Some(header) = self.tasks.next_r2t(context.now, &self.parameters) {
            return Some((header, Payload::None));
        }
        if let Some(data_in) = &mut self.outgoing.data_in {
            return Some(data_in.next_pdu(&self.parameters));
        }
        self.can_reopen_window(context).then(|| (nop_in(NO_TAG), Payload::None))
    }

    /// Takes events until one gives a PDU or data to send. Chunks to be filled gather meanwhile, so
    /// that one R2T can ask for several.
    fn take_events(&mut self, context: &mut Context<'_>) -> Option<(Header, Payload)> {
        loop {
            let nexus = self.nexus.as_ref()?;
            match context.scsi.next_event(context.now, context.storage, nexus)? {
                Event::Send { chunk, response } if self.origin.is_rdma() => {
                    self.lend(context, chunk);
                    return response.map(|response| self.respond(&response));
                }
                Event::Receive(chunk) if self.origin.is_rdma() => {
                    self.lend(context, chunk);
                    return None;
                }
                Event::Send { chunk, response } => {
                    let task = self.tasks.get(chunk.task());
                    let (tag, next_sn) = (task.tag, task.next_data_sn);
                    self.outgoing.data_in =
                        Some(DataIn { chunk, response, tag, next_sn, sent_bytes: 0 });
                    return None;
                }
                Event::Receive(chunk) => self.tasks.solicit(context, nexus, chunk),
                Event::Respond(response) => return Some(self.respond(&response)),
                Event::Recall(task) => self.tasks.recall(context, nexus, task),
                Event::Aborted(task) => self.tasks.forget(task),
                Event::Managed { tag, response } => {
                    return Some((self.late_answer(context, tag, response), Payload::None));
                }
                _ => {}
            }
        }
    }

    fn respond(&mut self, response: &Response) -> (Header, Payload) {
        self.tasks.forget(response.task);
        let task = self.tasks.get(response.task);
        self.outgoing.direct.spent_key = task.remote.map(|remote| remote.key);
        let header = Header::new(opcode::RESPONSE, flag::FINAL, response.tag)
            .with(Field::DATA_SN, task.next_data_sn);
        let header = with_outcome(header, response);
        let Status::CheckCondition(sense) = response.status else { return (header, Payload::None) };
        let sense = sense.to_bytes();
        self.outgoing.sense = (sense.len() as u16).to_be_bytes().into_iter().chain(sense).collect();
        (header, Payload::Sense)
    }

    /// How many more requests the session can take.
    #[inline]
    fn room(&self, context: &Context<'_>) -> usize {
        let tasks = |nexus| context.scsi.room(nexus).saturating_sub(IMMEDIATE_TASKS);
        self.nexus.as_ref().map_or(1, tasks)
    }

    /// Aborted tasks get no response, so nothing else may tell the initiator that it can go on.
    #[inline]
    fn can_reopen_window(&self, context: &Context<'_>) -> bool {
        self.numbers.window() == 0 && self.has_export() && self.room(context) > 0
    }
}

fn nop_in(transfer_tag: u32) -> Header {
    Header::new(opcode::NOP_IN, flag::FINAL, NO_TAG).with(Field::TRANSFER_TAG, transfer_tag)
}

fn with_outcome(header: Header, response: &Response) -> Header {
    let (flags, bytes) = match response.residual {
        Residual::Underflow(bytes) => (flag::UNDERFLOW, bytes),
        Residual::Overflow(bytes) => (flag::OVERFLOW, bytes),
        _ => (0, 0),
    };
    header.with_flags(flags).with_scsi_status(response.status.code()).with(Field::RESIDUAL, bytes)
}

//! Sending replies.

use core::ops::Range;

use bareib_platform::DmaBuffer;
use bareib_sockets::StreamError;
use bareib_storage::Storage;

use super::pause::Pause;
use super::requests::{Kind, MAX_REQUESTS, RequestId, Tag};
use super::{Framing, MESSAGE_COST_BYTES, Transmission};
use crate::command::Failure;
use crate::session::Context;
use crate::stream::drain;
use crate::{CloseReason, Stream, wire};

const MESSAGE_BYTES: usize = 64;
/// The most in one reply to a block status request. The client asks again for the rest.
const MAX_EXTENTS: usize = 8;
/// The longest head is an error chunk with its message, and one with those extents is shorter.
const HEAD_BYTES: usize = 32 + MESSAGE_BYTES;

/// What is being sent is a head, one piece of a read, or the one and then the other.
#[derive(Default)]
pub(super) struct Output {
    /// Requests that had something to say when they were put here.
    queue: heapless::Deque<RequestId, MAX_REQUESTS>,
    /// The read whose simple reply has begun. Nothing else can be sent until it is over.
    streaming: Option<RequestId>,
    head: heapless::Vec<u8, HEAD_BYTES>,
    head_sent_bytes: usize,
    data: Option<DmaBuffer>,
    /// The part of that which is to be sent.
    data_range: Range<usize>,
    data_sent_bytes: usize,
    pub(super) pause: Pause,
}

impl Output {
    #[inline]
    pub(super) fn is_sending(&self) -> bool {
        !self.head.is_empty() || self.data.is_some()
    }

    pub(super) fn is_streaming(&self, id: RequestId) -> bool {
        self.streaming == Some(id)
    }

    pub(super) fn take_buffer(&mut self) -> Option<DmaBuffer> {
        self.data.take()
    }

    /// Returns whether all has gone.
    #[inline]
    fn drain(&mut self, stream: &mut impl Stream) -> Result<bool, StreamError> {
        if let (Some(buffer), 0, 0) = (&mut self.data, self.head_sent_bytes, self.data_sent_bytes)
            && stream.send_buffer(&self.head, buffer, self.data_range.clone())?
        {
            return Ok(true);
        }
        let data = self.data.as_ref().map_or(&[][..], |buffer| &buffer[self.data_range.clone()]);
        Ok(drain(stream, &self.head, &mut self.head_sent_bytes)?
            && drain(stream, data, &mut self.data_sent_bytes)?)
    }
}

impl Transmission {
    /// Queues a request, if it has something to say.
    #[inline]
    pub(super) fn offer_reply(&mut self, id: RequestId) {
        if !self.requests[id].is_queued && !self.output.is_streaming(id) && self.can_reply(id) {
            self.requests[id].is_queued = true;
            self.output.queue.push_back(id).expect("there is room for every request");
        }
    }

    /// Sends as much as the stream and the budget allow. Returns whether it has finished anything.
    #[inline]
    pub(super) fn send(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
        budget_bytes: &mut usize,
    ) -> Result<bool, CloseReason> {
        let mut has_finished = false;
        while *budget_bytes > 0 && (self.output.is_sending() || self.compose_next(context.storage))
        {
            let output = &mut self.output;
            match output.drain(stream) {
                Ok(true) => {}
                Ok(false) => {
                    output.pause.go_on(context, &self.client, "in the middle of a reply")?;
                    break;
                }
                // What came before a disconnect is carried out even if nobody waits to hear of it.
                Err(_) if self.input.has_disconnected() => {}
                Err(cause) => return Err(cause.into()),
            }
            *budget_bytes =
                budget_bytes.saturating_sub(MESSAGE_COST_BYTES + output.data_range.len());
            output.head.clear();
            (output.head_sent_bytes, output.data_sent_bytes, output.data_range) = (0, 0, 0..0);
            output.pause.end();
            has_finished = true;
            if let Some(buffer) = output.data.take() {
                self.reads.return_read_buffer(context.storage, &self.client, buffer);
            }
        }
        Ok(has_finished)
    }

    #[inline]
    fn can_reply(&self, id: RequestId) -> bool {
        let request = &self.requests[id];
        match (request.has_data(), self.terms.framing) {
            (false, _) => request.outstanding == 0 && !request.is_open,
            (true, Framing::Structured) => {
                self.reads.is_parked(Tag::new(id, request.replied_bytes))
            }
            // The header vouches for all the data, so it waits for as much as there are buffers for.
            (true, Framing::Simple) => {
                request.outstanding == 0 && (!request.is_open || request.is_starved)
            }
        }
    }

    /// Returns whether there is now something to send.
    fn compose_next(&mut self, storage: &Storage) -> bool {
        if let Some(id) = self.output.streaming {
            return self.compose_piece(id);
        }
        while let Some(id) = self.output.queue.pop_front() {
            self.requests[id].is_queued = false;
            // Since it was queued, a read may have failed or found more buffers.
            if !self.can_reply(id) {
                continue;
            }
            if self.requests[id].has_data() {
                return self.compose_piece(id);
            }
            self.compose_verdict(storage, id);
            return true;
        }
        false
    }

    /// Returns whether the read's next piece was there.
    fn compose_piece(&mut self, id: RequestId) -> bool {
        let (request, output) = (&mut self.requests[id], &mut self.output);
        let at = request.replied_bytes;
        let Some(buffer) = self.reads.unpark(Tag::new(id, at)) else { return false };
        (output.data, output.data_range) = (Some(buffer), request.read_piece(at));
        let bytes = output.data_range.len();
        request.replied_bytes += bytes;
        let is_last = !request.has_data();
        match self.terms.framing {
            Framing::Structured => {
                let offset = request.offset + at as u64;
                wire::data_chunk(&mut output.head, request.cookie, offset, bytes, is_last);
            }
            Framing::Simple => {
                if at == 0 {
                    wire::simple_reply(&mut output.head, request.cookie, None);
                }
                output.streaming = (!is_last).then_some(id);
            }
        }
        if is_last {
            self.requests.remove(id)
        } else {
            self.offer_reply(id)
        }
        true
    }

    /// Ends a request with a reply that has no data.
    fn compose_verdict(&mut self, storage: &Storage, id: RequestId) {
        let (request, head) = (&self.requests[id], &mut self.output.head);
        match (self.terms.framing, request.failure, request.kind) {
            (Framing::Structured, Some(failure), _) => {
                let message = wire::text::<MESSAGE_BYTES>(failure);
                wire::error_chunk(head, request.cookie, failure.errno(), &message);
            }
            (Framing::Structured, None, Kind::Read) => {
                wire::empty_chunk(head, request.cookie);
            }
            (_, None, Kind::Status { is_single }) => {
                let export = storage.export(self.client.export());
                let extents = self.shift.extents(export, request.offset, request.bytes);
                let extents: heapless::Vec<_, MAX_EXTENTS> =
                    extents.take(if is_single { 1 } else { MAX_EXTENTS }).collect();
                wire::status_chunk(head, request.cookie, &extents);
            }
            (_, failure, _) => {
                wire::simple_reply(head, request.cookie, failure.map(Failure::errno))
            }
        }
        self.requests.remove(id);
    }
}

//! The data that hosts send.
//!
//! Over TCP, data is asked for without a buffer in hand, and gets one only as it arrives. So no buffer
//! ever waits for data that lies behind other data in the stream, and the stream cannot deadlock.

use bareib_platform::DmaBuffer;
use bareib_storage::BUFFER_BYTES;

use super::request::{Kind, RequestId};
use super::{Phase, Queue};
use crate::context::Context;
use crate::wire::{Sgl, Status};

/// What is to be done with the next bytes of a request's data.
pub(crate) enum Sink<'a> {
    /// They go here, as far as there is room.
    Room(&'a mut [u8]),
    /// They stay in the stream. The queue is woken when there may be room.
    Wait,
    /// They are thrown away, since the request has failed.
    Discard,
}

impl Queue {
    /// Has the host asked for all of a request's data.
    pub(super) fn solicit(&mut self, id: RequestId) {
        self.requests[id.index()].must_solicit = true;
        self.offer(id);
    }

    /// The request that the data of an H2CData PDU is for, if all of that is what was asked for.
    #[inline]
    pub(crate) fn solicited(
        &self,
        tag: u16,
        command_id: u16,
        offset: u32,
        bytes: u32,
    ) -> Option<RequestId> {
        let request = self.requests.get(usize::from(tag))?;
        let is_due = request.is_expecting
            && (request.sgl, request.command.id(), request.moved)
                == (Sgl::Transport, command_id, offset)
            && (1..=request.bytes - offset).contains(&bytes);
        is_due.then_some(RequestId(tag as u8))
    }

    /// Where a request's next bytes go. [`filled`](Self::filled) says how many have.
    #[inline]
    pub(crate) fn sink(&mut self, context: &mut Context<'_>, id: RequestId) -> Sink<'_> {
        let request = &mut self.requests[id.index()];
        let is_full =
            |it: &mut DmaBuffer| (request.moved - request.started) as usize == it.capacity();
        // Only after a PDU that ended in mid-block can the next be more than the buffer holds.
        if let Some(full) = request.pieces[0].take_if(is_full) {
            self.store_arrived(context, id, full);
        }
        let request = &self.requests[id.index()];
        if request.is_finished {
            return Sink::Discard;
        }
        if request.pieces[0].is_none() {
            let bytes = ((request.bytes - request.started) as usize).min(BUFFER_BYTES);
            self.requests[id.index()].pieces[0] = match request.kind {
                Kind::Control => self.control_buffer.take(),
                _ => self.grant(context, bytes).flatten(),
            };
        }
        let request = &mut self.requests[id.index()];
        let filled = (request.moved - request.started) as usize;
        request.pieces[0].as_mut().map_or(Sink::Wait, |buffer| Sink::Room(&mut buffer[filled..]))
    }

    /// Counts bytes that have gone to a request's sink, or have been thrown away.
    #[inline]
    pub(crate) fn filled(&mut self, id: RequestId, bytes: usize) {
        self.requests[id.index()].moved += bytes as u32;
    }

    /// Acts on the data of a PDU that has ended. It is not intact if its digest was wrong.
    #[inline]
    pub(crate) fn end_data(&mut self, context: &mut Context<'_>, id: RequestId, is_intact: bool) {
        let request = &mut self.requests[id.index()];
        request.is_expecting = request.moved < request.bytes;
        let is_whole = match request.kind {
            Kind::Write => (request.moved - request.started).trailing_zeros() >= self.block_shift,
            _ => !request.is_expecting,
        };
        if !is_intact {
            self.fail(context, id, Status::TRANSIENT_TRANSPORT_ERROR);
        } else if request.is_finished {
            self.offer(id);
        } else if let Some(buffer) = request.pieces[0].take_if(|_| is_whole) {
            self.store_arrived(context, id, buffer);
        }
    }

    /// Takes back the buffer of an [`Output::Fetch`](super::Output::Fetch), filled unless `has_failed`.
    #[inline]
    pub(crate) fn fetched(
        &mut self,
        context: &mut Context<'_>,
        tag: u32,
        buffer: DmaBuffer,
        has_failed: bool,
    ) {
        let [piece, id, ..] = tag.to_le_bytes();
        let (id, request) = (RequestId(id), &mut self.requests[usize::from(id)]);
        (self.loans, request.busy) = (self.loans - 1, request.busy - 1);
        if has_failed || request.is_finished || self.phase == Phase::Ended {
            self.release(context, buffer);
            return self.offer(id);
        }
        let offset = usize::from(piece) * BUFFER_BYTES;
        let bytes = (request.bytes as usize - offset).min(BUFFER_BYTES);
        self.take_data(context, id, offset, bytes, buffer);
    }

    /// For all that has come over TCP since the last piece.
    #[inline]
    fn store_arrived(&mut self, context: &mut Context<'_>, id: RequestId, buffer: DmaBuffer) {
        let request = &mut self.requests[id.index()];
        let offset = core::mem::replace(&mut request.started, request.moved);
        let bytes = request.moved - offset;
        self.take_data(context, id, offset as usize, bytes as usize, buffer);
    }

    #[inline]
    fn take_data(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
        offset: usize,
        bytes: usize,
        buffer: DmaBuffer,
    ) {
        let request = &mut self.requests[id.index()];
        if request.kind != Kind::Control {
            return self.store(context, id, offset, bytes, buffer);
        }
        request.pieces[0] = Some(buffer);
        self.execute(context, id);
    }
}

//! Fetching the data of reads, and sharing the connection's buffers between reads and writes.
//!
//! A read's buffer comes free only when the client takes its data, and a client may be unwilling to
//! do that before it has sent a write. So reads never hold the last buffer that a write could get.
//! The export guarantees two. Reads may have one of them, and more only while a buffer is kept in
//! reserve for writes.

use bareib_platform::DmaBuffer;
use bareib_storage::{BUFFER_BYTES, CLIENT_DEPTH, Client, Operation, Storage};

use super::Transmission;
use super::requests::{MAX_REQUESTS, RequestId, Tag};
use crate::session::Context;

#[derive(Default)]
pub(super) struct Reads {
    /// Reads with pieces to start, oldest first. Only the first can have started any.
    waiting: heapless::Deque<RequestId, MAX_REQUESTS>,
    /// Pieces whose data waits to be sent.
    parked: heapless::Vec<(Tag, DmaBuffer), CLIENT_DEPTH>,
    /// Buffers of pieces that are with the export, parked or being sent.
    buffers: usize,
    /// While a write has borrowed it, the first large buffer to come back from one replaces it.
    reserve: Option<DmaBuffer>,
}

impl Reads {
    pub(super) fn enqueue(&mut self, id: RequestId) {
        self.waiting.push_back(id).expect("there is room for every request");
    }

    pub(super) fn park(&mut self, tag: Tag, buffer: DmaBuffer) {
        self.parked.push((tag, buffer)).expect("no more buffers are taken than fit");
    }

    pub(super) fn is_parked(&self, tag: Tag) -> bool {
        self.parked.iter().any(|(other, _)| *other == tag)
    }

    pub(super) fn unpark(&mut self, tag: Tag) -> Option<DmaBuffer> {
        let index = self.parked.iter().position(|(other, _)| *other == tag)?;
        Some(self.parked.swap_remove(index).1)
    }

    /// Gives up on a read that has failed, as its piece with `buffer` comes back.
    #[cold]
    pub(super) fn abandon(
        &mut self,
        storage: &mut Storage,
        client: &Client,
        id: RequestId,
        buffer: DmaBuffer,
    ) {
        self.return_read_buffer(storage, client, buffer);
        if self.waiting.front() == Some(&id) {
            self.waiting.pop_front();
        }
        while let Some(index) = self.parked.iter().position(|(tag, _)| tag.request() == id) {
            let (_, buffer) = self.parked.swap_remove(index);
            self.return_read_buffer(storage, client, buffer);
        }
    }

    pub(super) fn return_read_buffer(
        &mut self,
        storage: &mut Storage,
        client: &Client,
        buffer: DmaBuffer,
    ) {
        storage.return_buffer(client, buffer);
        self.buffers -= 1;
        if let Some(reserve) = self.reserve.take_if(|_| self.buffers == 0) {
            storage.return_buffer(client, reserve);
        }
    }

    pub(super) fn take_write_buffer(
        &mut self,
        storage: &mut Storage,
        client: &Client,
        bytes: usize,
    ) -> Option<DmaBuffer> {
        storage.take_buffer(client, bytes).or_else(|| self.reserve.take())
    }

    pub(super) fn return_write_buffer(
        &mut self,
        storage: &mut Storage,
        client: &Client,
        buffer: DmaBuffer,
    ) {
        if self.buffers > 0 && self.reserve.is_none() && buffer.capacity() == BUFFER_BYTES {
            self.reserve = Some(buffer);
        } else {
            storage.return_buffer(client, buffer);
        }
    }

    pub(super) fn into_buffers(self) -> impl Iterator<Item = DmaBuffer> {
        self.parked.into_iter().map(|(_, buffer)| buffer).chain(self.reserve)
    }

    fn take_read_buffer(
        &mut self,
        storage: &mut Storage,
        client: &Client,
        bytes: usize,
    ) -> Option<DmaBuffer> {
        if self.buffers == self.parked.capacity() {
            return None;
        }
        if self.buffers > 0 && self.reserve.is_none() {
            self.reserve = Some(storage.take_buffer(client, BUFFER_BYTES)?);
        }
        storage.take_buffer(client, bytes).inspect(|_| self.buffers += 1)
    }
}

impl Transmission {
    /// Submits pieces of the waiting reads for as long as there are buffers.
    #[inline]
    pub(super) fn start_reads(&mut self, context: &mut Context<'_>) {
        while let Some(&id) = self.reads.waiting.front()
            && !self.output.pause.has_settled(context.now)
            && context.storage.room(&self.client) > 0
        {
            let request = &mut self.requests[id];
            let piece = request.read_piece(request.started_bytes);
            // Every size of buffer is a multiple of every size of block.
            let Some(buffer) =
                self.reads.take_read_buffer(context.storage, &self.client, piece.end)
            else {
                // While earlier reads hold buffers, it is worth waiting for those.
                let own_buffers = request.started_bytes.div_ceil(BUFFER_BYTES);
                request.is_starved = own_buffers > 0 && own_buffers == self.reads.buffers;
                return self.offer_reply(id);
            };
            let at = request.start_piece(piece.len());
            request.is_starved = false;
            if !request.is_open {
                self.reads.waiting.pop_front();
            }
            let read =
                Operation::Read(self.shift.covering(request.offset + at as u64, piece.len()));
            self.submit(context, Tag::new(id, at), read, Some(buffer));
        }
    }
}

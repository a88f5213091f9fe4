//! Taking in requests, and the data of writes.

use bareib_platform::{DmaBuffer, Instant};
use bareib_sockets::StreamError;
use bareib_storage::Operation;

use super::requests::{Kind, Request, RequestId, Tag};
use super::{BUDGET_BYTES, MESSAGE_COST_BYTES, Transmission, await_client};
use crate::session::Context;
use crate::stream::{fill, skip};
use crate::wire::{Command, FLAG_FUA, RequestHeader};
use crate::{Ending, Stream, command};

const ACTIVITY: &str = "in the middle of a request";

#[derive(Default)]
pub(super) struct Input {
    expected: Expected,
    header: [u8; RequestHeader::BYTES],
    /// Takes a piece of a write. The data of one that has failed needs none.
    buffer: Option<DmaBuffer>,
    /// How much of the header or the piece has arrived.
    received_bytes: usize,
    pub(super) deadline: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expected {
    #[default]
    Header,
    Data(RequestId),
    /// The client has ended its half of the connection between two requests.
    NothingAfterEnd,
    NothingAfterDisconnect,
}

impl Input {
    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.expected, Expected::NothingAfterEnd | Expected::NothingAfterDisconnect)
    }

    #[inline]
    pub(super) fn is_between_requests(&self) -> bool {
        self.expected == Expected::Header && self.received_bytes == 0
    }

    pub(super) fn has_disconnected(&self) -> bool {
        self.expected == Expected::NothingAfterDisconnect
    }

    pub(super) fn take_buffer(&mut self) -> Option<DmaBuffer> {
        self.buffer.take()
    }
}

impl Transmission {
    /// Returns whether it stopped only because the pass's budget is spent.
    #[inline]
    pub(super) fn receive(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<bool, Ending> {
        let mut spent_bytes = 0;
        while spent_bytes < BUDGET_BYTES {
            let cost = match self.input.expected {
                Expected::Header => self.receive_header(context, stream)?,
                Expected::Data(id) => self.receive_piece(context, stream, id)?,
                Expected::NothingAfterEnd | Expected::NothingAfterDisconnect => None,
            };
            let Some(cost) = cost else { return Ok(false) };
            self.input.received_bytes = 0;
            spent_bytes += cost;
        }
        Ok(true)
    }

    /// Returns its cost, once it has been taken in.
    #[inline]
    fn receive_header(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<Option<usize>, Ending> {
        let input = &mut self.input;
        match (fill(stream, &mut input.header, &mut input.received_bytes), input.received_bytes) {
            // Between requests a client may be silent for as long as it likes.
            (Ok(false), 0) => return Ok(None),
            (Err(StreamError::Finished), 0) => {
                input.expected = Expected::NothingAfterEnd;
                return Ok(None);
            }
            (Err(cause), _) => return Err(cause.into()),
            (Ok(false), _) => {
                return await_client(&mut input.deadline, context.now, ACTIVITY).map(|()| None);
            }
            (Ok(true), _) => input.deadline = None,
        }
        let header = RequestHeader::parse(&input.header)
            .ok_or(Ending::Protocol("a request has the wrong magic number"))?;
        if header.command == Command::DISCONNECT {
            input.expected = Expected::NothingAfterDisconnect;
            return Ok(None);
        }
        if self.requests.is_full() || context.storage.room(&self.client) == 0 {
            return Ok(None);
        }
        self.begin(context, &header);
        Ok(Some(MESSAGE_COST_BYTES))
    }

    fn begin(&mut self, context: &mut Context<'_>, header: &RequestHeader) {
        context.journal.counters.nbd_requests += 1;
        let RequestHeader { command, cookie, offset, bytes, flags } = *header;
        let admitted = command::admit(context.storage, &self.client, self.shift, header);
        let forced = flags & FLAG_FUA != 0;
        let id = self.requests.insert(Request {
            kind: match command {
                Command::READ => Kind::Read,
                Command::TRIM if forced => Kind::ForcedTrim,
                _ => Kind::Other,
            },
            cookie,
            offset,
            bytes: bytes as usize,
            forced,
            failure: admitted.err(),
            ..Request::default()
        });
        match admitted {
            Ok(Operation::Read(_)) if bytes > 0 => {
                self.requests[id].is_open = true;
                self.reads.enqueue(id);
            }
            Ok(Operation::Read(_) | Operation::Write { .. }) => {}
            Ok(operation) => self.submit(context, Tag::new(id, 0), operation, None),
            Err(why) => {
                context.log(format_args!("request for {bytes} bytes at {offset} refused: {why}"));
            }
        }
        // The data of a refused write follows all the same.
        if command == Command::WRITE && bytes > 0 {
            (self.requests[id].is_open, self.input.expected) = (true, Expected::Data(id));
        }
        self.offer_reply(id);
    }

    /// Returns its cost, once it has been taken in.
    fn receive_piece(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
        id: RequestId,
    ) -> Result<Option<usize>, Ending> {
        let (request, input) = (&mut self.requests[id], &mut self.input);
        let bytes = request.piece_bytes(request.started_bytes);
        if input.buffer.is_none() && request.failure.is_none() {
            input.buffer = self.reads.take_write_buffer(context.storage, &self.client, bytes);
            if input.buffer.is_none() {
                return Ok(None);
            }
        }
        let is_whole = match &mut input.buffer {
            Some(buffer) => fill(stream, &mut buffer[..bytes], &mut input.received_bytes)?,
            None => skip(stream, bytes, &mut input.received_bytes)?,
        };
        if !is_whole {
            return await_client(&mut input.deadline, context.now, ACTIVITY).map(|()| None);
        }
        input.deadline = None;
        if context.storage.room(&self.client) == 0 {
            return Ok(None);
        }
        let at = request.start_piece();
        if !request.is_open {
            input.expected = Expected::Header;
        }
        if let Some(buffer) = input.buffer.take() {
            let extent = self.shift.extent(request.offset + at as u64, bytes);
            let write = Operation::Write { extent, forced: request.forced };
            self.submit(context, Tag::new(id, at), write, Some(buffer));
        }
        self.offer_reply(id);
        Ok(Some(bytes))
    }
}

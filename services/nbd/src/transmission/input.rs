//! Taking in requests, and the data of writes.

use bareib_platform::DmaBuffer;
use bareib_sockets::StreamError;
use bareib_storage::Operation;

use super::pause::Pause;
use super::requests::{Kind, Request, RequestId, Tag};
use super::{BUDGET_BYTES, MESSAGE_COST_BYTES, Transmission};
use crate::command::Failure;
use crate::session::Context;
use crate::stream::{fill, skip};
use crate::wire::{Command, FLAG_FUA, FLAG_NO_HOLE, FLAG_ONE_EXTENT, RequestHeader};
use crate::{CloseReason, Stream, command};

const ACTIVITY: &str = "in the middle of a request";

#[derive(Default)]
pub(super) struct Input {
    expected: Expected,
    header: [u8; RequestHeader::BYTES],
    /// Takes a piece of a write. The data of one that has failed needs none.
    buffer: Option<DmaBuffer>,
    /// How much of the header or the piece has arrived.
    received_bytes: usize,
    pub(super) pause: Pause,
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
    ) -> Result<bool, CloseReason> {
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
    ) -> Result<Option<usize>, CloseReason> {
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
                return input.pause.go_on(context, &self.client, ACTIVITY).map(|()| None);
            }
            (Ok(true), _) => input.pause.end(),
        }
        let header = RequestHeader::parse(&input.header)
            .ok_or(CloseReason::Protocol("a request has the wrong magic number"))?;
        if header.command == Command::DISCONNECT {
            input.expected = Expected::NothingAfterDisconnect;
            return Ok(None);
        }
        // Zeroes may have a part of a block at either end.
        let operations = if header.command == Command::WRITE_ZEROES { 3 } else { 1 };
        if self.requests.is_full() || context.storage.room(&self.client) < operations {
            return Ok(None);
        }
        self.begin(context, &header);
        Ok(Some(MESSAGE_COST_BYTES))
    }

    fn begin(&mut self, context: &mut Context<'_>, header: &RequestHeader) {
        context.journal.counters.nbd_requests += 1;
        let RequestHeader { command, cookie, offset, bytes, flags } = *header;
        let admitted =
            command::admit(context.storage, &self.client, (self.shift, self.terms), header);
        let fua = flags & FLAG_FUA != 0;
        let id = self.requests.insert(Request {
            kind: match command {
                Command::READ => Kind::Read,
                Command::BLOCK_STATUS => Kind::Status { is_single: flags & FLAG_ONE_EXTENT != 0 },
                Command::TRIM if fua => Kind::FuaTrim,
                _ => Kind::Other,
            },
            cookie,
            offset,
            bytes: bytes as usize,
            skew: self.shift.skew(offset),
            fua,
            failure: admitted.err(),
            ..Request::default()
        });
        let (tag, inner) = (Tag::new(id, 0), |it: &Self| it.shift.within(offset, bytes as usize));
        match admitted.map(|()| command) {
            Ok(Command::READ) if bytes > 0 => {
                self.requests[id].is_open = true;
                self.reads.enqueue(id);
            }
            Ok(Command::FLUSH) => self.submit(context, tag, Operation::Flush, None),
            Ok(Command::TRIM) => {
                self.submit(context, tag, Operation::Deallocate(inner(self)), None)
            }
            Ok(Command::WRITE_ZEROES) => {
                let (extent, may_deallocate) = (inner(self), flags & FLAG_NO_HOLE == 0);
                let edges = self.shift.edges(offset, bytes as usize);
                let whole = Operation::WriteZeroes { extent, fua, may_deallocate };
                for operation in edges.map(|part| Operation::ZeroPart { part, fua }).chain([whole])
                {
                    self.submit(context, tag, operation, None);
                }
            }
            // Clients ask for fast zeroes to find out whether there are any.
            Ok(_) | Err(Failure::NotFast) => {}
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
    ) -> Result<Option<usize>, CloseReason> {
        let (request, input) = (&mut self.requests[id], &mut self.input);
        let offset = request.offset.wrapping_add(request.started_bytes as u64);
        let bytes = self.shift.write_piece_bytes(offset, request.bytes - request.started_bytes);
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
            return input.pause.go_on(context, &self.client, ACTIVITY).map(|()| None);
        }
        input.pause.end();
        if context.storage.room(&self.client) == 0 {
            return Ok(None);
        }
        request.start_piece(bytes);
        if !request.is_open {
            input.expected = Expected::Header;
        }
        if let Some(buffer) = input.buffer.take() {
            let write = self.shift.write(offset, bytes, request.fua);
            self.submit(context, Tag::new(id, 0), write, Some(buffer));
        }
        self.offer_reply(id);
        Ok(Some(bytes))
    }
}

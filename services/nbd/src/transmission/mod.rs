//! The transmission phase: requests in, pieces to and from the export, replies out.
//!
//! Reads and writes are cut into pieces of one buffer each. `input` takes in requests and the data
//! of writes, `reads` fetches data, and `output` sends replies in the order in which they are ready.

mod input;
mod output;
mod pause;
mod reads;
mod requests;

use bareib_platform::{DmaBuffer, Instant, earliest};
use bareib_storage::{Client, Completion, Operation, Storage};

use self::input::Input;
use self::output::Output;
use self::reads::Reads;
use self::requests::{Kind, Requests, Tag};
use crate::blocks::BlockShift;
use crate::session::Context;
use crate::{CloseReason, Stream};

/// What one connection may move in each direction in one pass.
const BUDGET_BYTES: usize = 512 << 10;
/// What a request or a reply counts for beside its data.
const MESSAGE_COST_BYTES: usize = 2 << 10;

/// How replies look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    /// One header says whether a read succeeded, and all its data follows without a break.
    Simple,
    /// A read's data comes in chunks, with other replies in between, and an error can follow.
    Structured,
}

/// What the handshake has settled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) framing: Framing,
    /// Whether the client has selected `base:allocation`.
    pub(crate) has_allocation: bool,
}

pub(crate) struct Transmission {
    pub(crate) client: Client,
    terms: Terms,
    shift: BlockShift,
    requests: Requests,
    input: Input,
    reads: Reads,
    output: Output,
}

impl Transmission {
    pub(crate) fn new(storage: &Storage, client: Client, terms: Terms) -> Self {
        let disk = storage.export(client.export()).disk().expect("it has taken a client");
        Self {
            shift: BlockShift(disk.block_bytes.ilog2()),
            client,
            terms,
            requests: Requests::new(),
            input: Input::default(),
            reads: Reads::default(),
            output: Output::default(),
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        earliest([self.input.pause.check_at(), self.output.pause.check_at()])
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_answering() && self.input.is_between_requests()
    }

    /// Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<bool, CloseReason> {
        let mut send_budget = BUDGET_BYTES;
        if self.is_answering() {
            while let Some(completion) = context.storage.next_completion(&self.client) {
                self.complete(context, completion)?;
            }
            self.send(context, stream, &mut send_budget)?;
            // Reads that are waiting get the buffers just freed before a later write can.
            self.start_reads(context);
        }
        let mut has_more = self.receive(context, stream)?;
        if self.is_answering() {
            self.start_reads(context);
            // A reply frees a slot, which a request may have been waiting for.
            has_more |= self.send(context, stream, &mut send_budget)? || send_budget == 0;
        }
        if self.input.has_ended() && !self.is_answering() {
            return Err(CloseReason::Done);
        }
        Ok(has_more)
    }

    /// Gives everything back. Pieces that are with the drive end unseen.
    pub(crate) fn release(mut self, storage: &mut Storage, close_reason: CloseReason) {
        if close_reason == CloseReason::Done {
            storage.part_in_order(&self.client);
        }
        let buffers = self.input.take_buffer().into_iter().chain(self.output.take_buffer());
        for buffer in buffers.chain(self.reads.into_buffers()) {
            storage.return_buffer(&self.client, buffer);
        }
        storage.detach(self.client);
    }

    #[inline]
    fn is_answering(&self) -> bool {
        !self.requests.is_empty() || self.output.is_sending()
    }

    #[inline]
    fn submit(
        &mut self,
        context: &mut Context<'_>,
        tag: Tag,
        operation: Operation,
        buffer: Option<DmaBuffer>,
    ) {
        self.requests[tag.request()].outstanding += 1;
        context.storage.submit(context.now, &self.client, tag.0, operation, buffer);
    }

    fn complete(&mut self, context: &mut Context<'_>, done: Completion) -> Result<(), CloseReason> {
        let tag = Tag(done.tag);
        let (id, storage) = (tag.request(), &mut *context.storage);
        let request = &mut self.requests[id];
        request.outstanding -= 1;
        request.failure = request.failure.or(done.result.err().map(Into::into));
        match (request.kind, done.buffer, request.failure) {
            (Kind::Read, Some(buffer), None) => self.reads.park(tag, buffer),
            (Kind::Read, Some(buffer), Some(_)) => {
                request.is_open = false;
                self.reads.abandon(storage, &self.client, id, buffer);
                if self.output.is_streaming(id) {
                    return Err(CloseReason::ReadCutShort);
                }
            }
            (_, Some(buffer), _) => self.reads.return_write_buffer(storage, &self.client, buffer),
            (Kind::FuaTrim, None, None) => {
                // A drive's deallocation has no FUA bit. The completion has just made room.
                request.kind = Kind::Other;
                self.submit(context, tag, Operation::Flush, None);
            }
            (_, None, _) => {}
        }
        self.offer_reply(id);
        Ok(())
    }
}

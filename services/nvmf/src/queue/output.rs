//! What a queue has for its transport.

use bareib_platform::DmaBuffer;
use bareib_rdma::RemoteKey;
use bareib_storage::BUFFER_BYTES;

use super::request::{Kind, Request, RequestId};
use super::{CONTROL_BYTES, Phase, Queue};
use crate::context::Context;
use crate::wire::{RESPONSE_BYTES, Sgl, Status};

/// The start of a buffer, which is a part of a command's data.
pub(crate) struct Piece {
    pub(crate) buffer: DmaBuffer,
    pub(crate) bytes: usize,
    /// Where it lies in that data.
    pub(crate) offset: u32,
    pub(crate) sgl: Sgl,
    pub(crate) command_id: u16,
}

pub(crate) enum Output {
    /// Send this to the host, and [give the buffer back](Queue::give_back). A command's pieces come
    /// in order.
    Send { piece: Piece, is_last: bool },
    /// Fill this from the host's memory, and hand it to [`Queue::fetched`] with `tag`.
    Fetch { piece: Piece, tag: u32 },
    /// Ask the host for all of a command's data.
    Solicit { command_id: u16, tag: u16, bytes: u32 },
    /// Send this response, and have it invalidate the key.
    Respond { response: [u8; RESPONSE_BYTES], key: Option<RemoteKey> },
}

impl Request {
    /// Which of its pieces the transport is to have next, if that is there.
    #[inline]
    fn next_piece(&self) -> Option<usize> {
        let index = match (self.kind, self.sgl) {
            (Kind::Report, _) => 0,
            (Kind::Read, _) | (_, Sgl::Keyed { .. }) if self.moved < self.bytes => {
                self.moved as usize / BUFFER_BYTES
            }
            _ => return None,
        };
        self.pieces.get(index)?.is_some().then_some(index)
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.must_solicit || self.is_over() || self.next_piece().is_some()
    }
}

impl Queue {
    /// Puts a request in the outbox, if it has something to say.
    #[inline]
    pub(super) fn offer(&mut self, id: RequestId) {
        let request = &mut self.requests[id.index()];
        if !request.is_in_outbox && request.has_output() && self.phase != Phase::Ended {
            request.is_in_outbox = true;
            self.outbox.push_back(id).expect("there is room for every request");
        }
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// What to do next. A transport asks only when it can act on the answer.
    #[inline]
    pub(crate) fn next_output(&mut self, context: &mut Context<'_>) -> Option<Output> {
        loop {
            let id = *self.outbox.front()?;
            let request = &mut self.requests[id.index()];
            if request.is_over() {
                self.outbox.pop_front();
                return Some(self.respond(context, id));
            }
            let output = if core::mem::take(&mut request.must_solicit) {
                request.is_expecting = true;
                Some(Output::Solicit {
                    command_id: request.command.id(),
                    tag: id.0.into(),
                    bytes: request.bytes,
                })
            } else {
                request.next_piece().and_then(|index| self.lend(id, index))
            };
            let request = &mut self.requests[id.index()];
            if !request.has_output() {
                request.is_in_outbox = false;
                self.outbox.pop_front();
            }
            if output.is_some() {
                return output;
            }
        }
    }

    /// Takes back the buffer of an [`Output::Send`], whether or not it was sent.
    #[inline]
    pub(crate) fn give_back(&mut self, context: &mut Context<'_>, buffer: DmaBuffer) {
        self.loans -= 1;
        self.release(context, buffer);
    }

    #[inline]
    fn lend(&mut self, id: RequestId, index: usize) -> Option<Output> {
        let request = &mut self.requests[id.index()];
        let (buffer, offset) = (request.pieces[index].take()?, request.moved);
        let most = if request.kind == Kind::Report { CONTROL_BYTES } else { BUFFER_BYTES };
        let bytes = ((request.bytes - offset) as usize).min(most);
        request.moved += bytes as u32;
        self.loans += 1;
        let piece =
            Piece { buffer, bytes, offset, sgl: request.sgl, command_id: request.command.id() };
        if matches!(request.kind, Kind::Read | Kind::Report) {
            request.is_finished = request.moved == request.bytes;
            return Some(Output::Send { piece, is_last: request.is_finished });
        }
        request.busy += 1;
        Some(Output::Fetch { piece, tag: u32::from(id.0) << 8 | index as u32 })
    }

    /// Frees a request that is over.
    #[inline]
    fn respond(&mut self, context: &mut Context<'_>, id: RequestId) -> Output {
        let request = &mut self.requests[id.index()];
        let mut status = request.status;
        if let Some(index) =
            self.controller.filter(|_| request.has_slot || status != Status::SUCCESS)
        {
            let controller = context.target.controller(index);
            if core::mem::take(&mut request.has_slot) {
                controller.release(context.storage, None);
            }
            status = if controller.has_retry_delays { status } else { status.without_delay() };
        }
        let fields = [self.head.unwrap_or(u16::MAX), self.id, request.command.id(), status.0 << 1];
        let second_half = fields.iter().rev().fold(0, |all, &field| all << 16 | u128::from(field));
        let response = (second_half << 64 | u128::from(request.result)).to_le_bytes();
        let key = match request.sgl {
            Sgl::Keyed { memory, invalidates: true } => Some(memory.key),
            _ => None,
        };
        self.free.push(id).expect("there is room for every request");
        Output::Respond { response, key }
    }
}

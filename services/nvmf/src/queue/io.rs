//! The commands that go to the export: reads, writes, flushes, zeroes and deallocations.

use bareib_platform::{DmaBuffer, Extent, Lba};
use bareib_storage::{BUFFER_BYTES, Completion, Operation};

use super::request::{Kind, Request, RequestId, data_offset};
use super::{MAX_TRANSFER_BYTES, Phase, Queue};
use crate::context::Context;
use crate::wire::{ALL_NAMESPACES, Command, NAMESPACE, Sgl, Status, io, u32_at, u64_at};

const FORCE_UNIT_ACCESS: u32 = 1 << 30;
const ZEROES_MAY_DEALLOCATE: u32 = 1 << 25;
const ATTRIBUTE_DEALLOCATE: u32 = 1 << 2;
const RANGE_BYTES: usize = 16;
const MAX_LIST_BYTES: usize = 256 * RANGE_BYTES;

/// An operation's tag has its queue's index above these bits, then its request's, then its piece's.
const QUEUE_SHIFT: u32 = 16;

/// The blocks of a read, a write or a Write Zeroes.
#[inline]
fn extent_of(command: &Command) -> Extent {
    Extent { start: Lba(command.qword(10)), blocks: u64::from(command.dword(12) as u16) + 1 }
}

#[inline]
fn has_fua(command: &Command) -> bool {
    command.dword(12) & FORCE_UNIT_ACCESS != 0
}

fn zeroes(command: &Command) -> Operation {
    let may_deallocate = command.dword(12) & ZEROES_MAY_DEALLOCATE != 0;
    Operation::WriteZeroes { extent: extent_of(command), fua: has_fua(command), may_deallocate }
}

fn list_bytes(command: &Command) -> usize {
    (command.dword(10) as u8 as usize + 1) * RANGE_BYTES
}

/// The ranges of a deallocation that have yet to start.
fn ranges(request: &Request) -> impl Iterator<Item = Operation> {
    let list = &request.data()[request.started as usize..list_bytes(&request.command)];
    list.chunks_exact(RANGE_BYTES).map(|range| {
        Operation::Deallocate(Extent {
            start: Lba(u64_at(range, 8)),
            blocks: u32_at(range, 4).into(),
        })
    })
}

impl Queue {
    /// The index of the queue that an operation is for.
    #[inline]
    pub(crate) fn addressee(completion: &Completion) -> usize {
        (completion.tag >> QUEUE_SHIFT) as usize
    }

    /// Checks all of a command before any of it starts, so that one which is refused changes nothing.
    #[inline]
    pub(super) fn begin_io(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
    ) -> Result<(), Status> {
        let command = &self.requests[id.index()].command;
        let opcode = command.opcode();
        if command.namespace() != NAMESPACE
            && (opcode, command.namespace()) != (io::FLUSH, ALL_NAMESPACES)
        {
            return Err(Status::INVALID_NAMESPACE);
        }
        let (extent, shift) = (extent_of(command), self.block_shift);
        let bytes = (extent.blocks as usize) << shift;
        let (kind, bytes, operation) = match opcode {
            io::READ | io::WRITE if bytes > MAX_TRANSFER_BYTES => {
                return Err(Status::INVALID_FIELD);
            }
            io::READ => (Kind::Read, bytes, Operation::Read(extent)),
            io::WRITE => (Kind::Write, bytes, Operation::Write { extent, fua: false }),
            io::FLUSH => (Kind::Flush, 0, Operation::Flush),
            io::WRITE_ZEROES => (Kind::WriteZeroes, 0, zeroes(command)),
            // Its ranges are checked when they have come. Linux sends room for all that there can be.
            io::DATASET_MANAGEMENT => {
                let sent = self.requests[id.index()].bytes as usize;
                (
                    Kind::Deallocate,
                    sent.clamp(list_bytes(command), MAX_LIST_BYTES),
                    Operation::Flush,
                )
            }
            _ => return self.begin_reservation_command(context, id),
        };
        self.expect_bytes(id, kind, bytes)?;
        let target = &mut *context.target;
        let controller =
            target.controllers[self.controller_index()].as_mut().expect("it is connected");
        if !controller.may_do_io(context.now, context.storage, &mut target.known_hosts) {
            return Err(Status::NOT_PROBED);
        }
        context
            .storage
            .check(controller.client(), operation)
            .map_err(|it| Status::of_io(it, false))?;
        let request = &mut self.requests[id.index()];
        match request.sgl {
            _ if request.is_expecting => {}
            Sgl::Transport if matches!(kind, Kind::Write | Kind::Deallocate) => self.solicit(id),
            _ => self.want(id),
        }
        Ok(())
    }

    /// Puts a request in line for a slot, or for buffers.
    #[inline]
    pub(super) fn want(&mut self, id: RequestId) {
        self.wanting.push_back(id).expect("there is room for every request");
    }

    /// Starts pieces of the requests that wait, for as long as there are slots and buffers.
    #[inline]
    pub(crate) fn start_pieces(&mut self, context: &mut Context<'_>) {
        while let Some(&id) = self.wanting.front() {
            let request = &self.requests[id.index()];
            let (offset, kind) = (request.started as usize, request.kind);
            let bytes = match (kind, request.sgl) {
                (Kind::Read, _) | (Kind::Write | Kind::Deallocate, Sgl::Keyed { .. }) => {
                    (request.bytes as usize - offset).min(BUFFER_BYTES)
                }
                _ => 0,
            };
            let Some(buffer) = self.grant(context, bytes) else { return };
            let request = &mut self.requests[id.index()];
            request.started += bytes as u32;
            if bytes == 0 || request.started == request.bytes {
                self.wanting.pop_front();
            }
            match (kind, buffer) {
                (Kind::Read, buffer @ Some(_)) => {
                    let read = Operation::Read(self.extent_at(id, offset, bytes));
                    self.submit(context, id, offset / BUFFER_BYTES, read, buffer);
                }
                (_, buffer @ Some(_)) => {
                    request.pieces[offset / BUFFER_BYTES] = buffer;
                    self.offer(id);
                }
                (_, None) => self.start_with_slot(context, id),
            }
        }
    }

    /// A slot of its controller's, and a storage buffer unless `bytes` is zero.
    #[inline]
    pub(super) fn grant(
        &mut self,
        context: &mut Context<'_>,
        bytes: usize,
    ) -> Option<Option<DmaBuffer>> {
        let index = self.controller_index();
        context.target.busy.insert(index);
        let granted = context.target.controller(index).grant(context.storage, self.index, bytes);
        self.is_starved |= granted.is_none();
        granted
    }

    /// For a request that has no data, or has it in its capsule.
    #[inline]
    fn start_with_slot(&mut self, context: &mut Context<'_>, id: RequestId) {
        let request = &mut self.requests[id.index()];
        request.has_slot = true;
        let operation = match (request.kind, request.pieces[0].take()) {
            (_, Some(capsule)) => {
                let bytes = request.bytes;
                request.moved = bytes;
                return self.store(context, id, 0, bytes as usize, capsule);
            }
            (Kind::WriteZeroes, _) => zeroes(&request.command),
            (Kind::Drain, _) => Operation::Drain,
            _ => Operation::Flush,
        };
        self.submit(context, id, 0, operation, None);
    }

    /// Acts on `bytes` of a write's data that have come, or on all the ranges of a deallocation.
    #[inline]
    pub(super) fn store(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
        offset: usize,
        bytes: usize,
        buffer: DmaBuffer,
    ) {
        let request = &mut self.requests[id.index()];
        if request.kind == Kind::Deallocate {
            (request.pieces[0], request.started) = (Some(buffer), 0);
            return self.begin_deallocation(context, id);
        }
        let (fua, data_offset) = (has_fua(&request.command), data_offset(&buffer));
        let (extent, tag) =
            (self.extent_at(id, offset, bytes), self.count_operation(context, id, 0));
        let client = context.target.controller(self.controller_index()).client();
        match data_offset {
            0 => context.storage.submit(
                context.now,
                client,
                tag,
                Operation::Write { extent, fua },
                Some(buffer),
            ),
            _ => context.storage.submit_in_place(
                context.now,
                client,
                tag,
                (extent, fua),
                (buffer, data_offset),
            ),
        }
    }

    #[cold]
    fn begin_deallocation(&mut self, context: &mut Context<'_>, id: RequestId) {
        let request = &self.requests[id.index()];
        // The other attributes are only hints.
        if request.command.dword(11) & ATTRIBUTE_DEALLOCATE == 0 {
            return self.finish(context, id);
        }
        let client = context.target.controller(self.controller_index()).client();
        let checked = ranges(request).try_for_each(|range| context.storage.check(client, range));
        match checked {
            Ok(()) => self.deallocate_next(context, id),
            Err(error) => self.fail(context, id, Status::of_io(error, false)),
        }
    }

    fn deallocate_next(&mut self, context: &mut Context<'_>, id: RequestId) {
        let request = &mut self.requests[id.index()];
        let next = ranges(request).next();
        request.started += RANGE_BYTES as u32;
        match next {
            Some(range) => self.submit(context, id, 0, range, None),
            None => self.finish(context, id),
        }
    }

    /// Takes in an operation that is over.
    #[inline]
    pub(crate) fn complete(&mut self, context: &mut Context<'_>, completion: Completion) {
        let Completion { tag, mut buffer, result, .. } = completion;
        let [piece, id, ..] = tag.to_le_bytes();
        let (id, request) = (RequestId(id), &mut self.requests[usize::from(id)]);
        (self.operations, request.busy) = (self.operations - 1, request.busy - 1);
        let (kind, is_wanted) = (request.kind, !request.is_finished && self.phase != Phase::Ended);
        let is_last = request.moved == request.bytes && request.busy == 0 && !request.is_expecting;
        if kind == Kind::Read && is_wanted && result.is_ok() {
            request.pieces[usize::from(piece)] = buffer.take();
        }
        buffer.into_iter().for_each(|buffer| self.release(context, buffer));
        match (result, kind) {
            _ if !is_wanted => self.offer(id),
            (Err(error), _) => self.fail(context, id, Status::of_io(error, kind == Kind::Read)),
            (Ok(()), Kind::Read) => self.offer(id),
            (Ok(()), Kind::Deallocate) => self.deallocate_next(context, id),
            (Ok(()), Kind::Write) if !is_last => {}
            (Ok(()), _) => self.finish(context, id),
        }
    }

    /// The blocks of part of a read or a write.
    #[inline]
    fn extent_at(&self, id: RequestId, offset: usize, bytes: usize) -> Extent {
        let start =
            self.requests[id.index()].command.qword(10) + (offset >> self.block_shift) as u64;
        Extent { start: Lba(start), blocks: (bytes >> self.block_shift) as u64 }
    }

    #[inline]
    fn submit(
        &mut self,
        context: &mut Context<'_>,
        id: RequestId,
        piece: usize,
        operation: Operation,
        buffer: Option<DmaBuffer>,
    ) {
        let tag = self.count_operation(context, id, piece);
        let client = context.target.controller(self.controller_index()).client();
        context.storage.submit(context.now, client, tag, operation, buffer);
    }

    /// Returns the tag for it.
    #[inline]
    fn count_operation(&mut self, context: &mut Context<'_>, id: RequestId, piece: usize) -> u32 {
        self.requests[id.index()].busy += 1;
        self.operations += 1;
        context.target.controller(self.controller_index()).operations += 1;
        context.target.busy.insert(self.controller_index());
        (self.index as u32) << QUEUE_SHIFT | u32::from(id.0) << 8 | piece as u32
    }
}

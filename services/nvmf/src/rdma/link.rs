//! One connection's work: capsules in, data both ways, and responses out.

use bareib_platform::{Arena, BufferPool, DmaBuffer, OutOfMemory};
use bareib_rdma::{Connection, Finished, Operation, Rdma, State, Work, WorkError};

use crate::context::Context;
use crate::queue::{CAPSULE_DATA_OFFSET, End, Output, Phase, Piece, Queue, RDMA_DEPTH};
use crate::wire::{Command, RESPONSE_BYTES, Sgl, field};

/// Each response may follow a write of its data.
pub(super) const SEND_DEPTH: usize = 2 * RDMA_DEPTH;
const COMMAND_OFFSET: usize = CAPSULE_DATA_OFFSET - Command::BYTES;

pub(super) struct Link {
    /// The index of its queue, which stays its own until the card has given all back.
    pub(super) queue: usize,
    responses: BufferPool,
    /// What has gone wrong.
    failure: Option<WorkError>,
}

impl Link {
    pub(super) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            queue: 0,
            responses: BufferPool::new(arena, RDMA_DEPTH, RESPONSE_BYTES)?,
            failure: None,
        })
    }

    /// For a request that has just been granted.
    pub(super) fn open(
        &mut self,
        (rdma, connection): (&mut Rdma<'_>, &Connection),
        queue: &mut Queue,
    ) {
        (self.queue, self.failure) = (queue.index, None);
        self.post_receives((rdma, connection), queue);
    }

    /// Moves what can be moved. Whatever is left waits for the card or for the drive, and each of
    /// those brings another turn. So does the end of the handshake, which a Connect can overtake.
    #[inline]
    pub(super) fn serve(
        &mut self,
        context: &mut Context<'_>,
        (rdma, connection): (&mut Rdma<'_>, &Connection),
        queue: &mut Queue,
    ) {
        queue.advance(context);
        if queue.phase == Phase::Ended {
            return;
        }
        // A host may send the next command as soon as it has a response.
        self.post_receives((rdma, connection), queue);
        let mut room = if queue.has_output() { rdma.send_room(connection) } else { 0 };
        while room > 0
            && self.responses.idle() > 0
            && self.failure.is_none()
            && let Some(output) = queue.next_output(context)
        {
            room -= 1;
            if let Err(work) = rdma.post(connection, self.work_for(output)) {
                // The card takes no read from a host that has offered to serve none.
                let error = if matches!(work.operation, Operation::Read(_)) {
                    WorkError::Remote
                } else {
                    WorkError::Flushed
                };
                self.take_back(context, queue, Finished { work, result: Err(error) });
            }
        }
        match (self.failure, rdma.state(connection)) {
            (Some(error), _) if error != WorkError::Flushed => queue.end(context, End::Rdma(error)),
            (Some(_), _) | (_, State::Closing | State::Closed(_)) => {
                queue.end(context, End::Closed)
            }
            _ => {}
        }
    }

    /// Takes back work that the card has finished with, also once the queue has ended.
    #[inline]
    pub(super) fn take_back(
        &mut self,
        context: &mut Context<'_>,
        queue: &mut Queue,
        finished: Finished,
    ) {
        let Finished { work: Work { operation, memory, tag, .. }, result } = finished;
        let buffer = memory.into_buffer().expect("no region is used");
        // The flush of one of a queue pair's queues can overtake the error of the other.
        if result.is_err() && matches!(self.failure, None | Some(WorkError::Flushed)) {
            self.failure = result.err();
        }
        match (operation, result) {
            (Operation::Receive, Ok(bytes)) if queue.phase != Phase::Ended => {
                deliver(context, queue, buffer, bytes)
            }
            (Operation::Receive, _) => queue.capsules.put(buffer),
            (Operation::Write(_), _) => queue.give_back(context, buffer),
            (Operation::Read(_), _) => queue.fetched(context, tag, buffer, result.is_err()),
            _ => self.responses.put(buffer),
        }
    }

    #[inline]
    fn work_for(&mut self, output: Output) -> Work {
        let remote = |piece: &Piece| match piece.sgl {
            Sgl::Keyed { memory, .. } => memory.offset(piece.offset as usize),
            _ => unreachable!("over RDMA, all data but a capsule's has a key"),
        };
        match output {
            Output::Send { piece, .. } => {
                Work::new(Operation::Write(remote(&piece)), piece.buffer, 0..piece.bytes)
            }
            Output::Fetch { piece, tag } => {
                Work::new(Operation::Read(remote(&piece)), piece.buffer, 0..piece.bytes).tagged(tag)
            }
            Output::Respond { response, key } => {
                let mut buffer = self.responses.take().expect("one is idle");
                buffer[..RESPONSE_BYTES].copy_from_slice(&response);
                Work::new(
                    key.map_or(Operation::Send, Operation::SendAndInvalidate),
                    buffer,
                    0..RESPONSE_BYTES,
                )
            }
            Output::Solicit { .. } => unreachable!("only TCP asks for data"),
        }
    }

    #[inline]
    fn post_receives(
        &mut self,
        (rdma, connection): (&mut Rdma<'_>, &Connection),
        queue: &mut Queue,
    ) {
        while let Some(buffer) = queue.capsules.take() {
            let range = COMMAND_OFFSET..buffer.capacity();
            if let Err(work) = rdma.post(connection, Work::new(Operation::Receive, buffer, range)) {
                self.failure.get_or_insert(WorkError::Flushed);
                return work.memory.into_buffer().into_iter().for_each(|it| queue.capsules.put(it));
            }
        }
    }
}

/// Starts the command of a capsule of `bytes`. The buffer stays with it only if it has data.
#[inline]
fn deliver(context: &mut Context<'_>, queue: &mut Queue, buffer: DmaBuffer, bytes: usize) {
    let command = Command(field(&buffer, COMMAND_OFFSET));
    if bytes > Command::BYTES {
        queue.start(context, &command, bytes - Command::BYTES, Some(buffer));
        return;
    }
    queue.capsules.put(buffer);
    match bytes {
        Command::BYTES => _ = queue.start(context, &command, 0, None),
        _ => queue.end(context, End::Violation("a capsule that is shorter than a command")),
    }
}

//! One connection's commands, from their capsules to their responses.
//!
//! A transport [starts](Queue::start) each command, lets the queue [advance](Queue::advance), and acts
//! on its [`Output`]s. Every buffer that it is lent goes back with [`give_back`](Queue::give_back).
//!
//! Reads and writes are cut into pieces of one storage buffer each. All other data passes through the
//! queue's own control buffer, so that no Connect or admin command waits behind I/O.

mod connect;
mod control;
mod end;
mod input;
mod io;
mod output;
mod request;
mod reservations;

use core::net::Ipv4Addr;
use core::time::Duration;

use bareib_platform::{Arena, BufferPool, DmaBuffer, Instant, OutOfMemory, earliest};
use bareib_storage::{BUFFER_BYTES, Transports};

pub(crate) use self::end::End;
pub(crate) use self::input::Sink;
pub(crate) use self::output::{Output, Piece};
pub(crate) use self::request::RequestId;
use self::request::{Kind, Request};
use crate::authentication::Authentication;
use crate::context::{Context, Origin};
use crate::wire::{Command, Direction, Sgl, Status, fabrics};

/// The most entries of a queue over TCP, and over RDMA, where each has a receive buffer.
pub(crate) const TCP_DEPTH: usize = 128;
pub(crate) const RDMA_DEPTH: usize = 64;
/// The most data of one command.
pub(crate) const MAX_TRANSFER_BYTES: usize = 1 << 20;
const MAX_PIECES: usize = MAX_TRANSFER_BYTES / BUFFER_BYTES;
/// The most data that an admin, Fabrics or reservation command can send. Those that it fetches go
/// in pieces of this size.
const CONTROL_BYTES: usize = 4096;
/// The most data in a capsule over RDMA, and where that lies in its buffer. The command comes just
/// before it, and a drive can take the data from there.
pub(crate) const RDMA_CAPSULE_DATA_BYTES: usize = 4096;
pub(crate) const CAPSULE_DATA_OFFSET: usize = 512;
const CAPSULE_BUFFER_BYTES: usize = CAPSULE_DATA_OFFSET + RDMA_CAPSULE_DATA_BYTES;
/// How long a host has to connect a queue and to prove itself.
const CONNECT_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    Unconnected,
    /// It is connected, and the host has yet to prove itself.
    Unproven,
    Ready,
    /// The host has a moment to take the answer, and to hang up.
    Refused,
    /// Its connection is to be closed. It is free once the card and the export have finished with it.
    Ended,
}

type Requests = heapless::Deque<RequestId, TCP_DEPTH>;

pub(crate) struct Queue {
    pub(crate) index: usize,
    pub(crate) phase: Phase,
    pub(crate) origin: Origin,
    /// The index of its controller, from its Connect on.
    controller: Option<usize>,
    /// Its queue ID. Zero is the admin queue.
    id: u16,
    entries: u16,
    /// The size of its namespace's blocks, as a power of two.
    block_shift: u32,
    /// `None` if the host has turned off flow control.
    head: Option<u16>,
    requests: &'static mut [Request],
    free: heapless::Vec<RequestId, TCP_DEPTH>,
    /// Those that need slots or storage buffers, oldest first. Only the first can have had any.
    wanting: Requests,
    /// Those that need the control buffer, likewise.
    control: Requests,
    control_buffer: Option<DmaBuffer>,
    /// Those that have something for the transport.
    outbox: Requests,
    event_requests: heapless::Deque<RequestId, { crate::admin::MAX_EVENT_REQUESTS }>,
    /// A Connect that waits for its queue ID to become free.
    held_connect: Option<RequestId>,
    /// Until when that waits, or the first in `control`.
    pub(crate) wait_until: Option<Instant>,
    /// When it ends, unless it has become ready.
    due: Option<Instant>,
    /// The receive buffers of an RDMA queue.
    pub(crate) capsules: BufferPool,
    /// What is with the export, and the buffers that are with the transport.
    operations: usize,
    loans: usize,
    /// Whether it has gone without a slot or a buffer in this turn.
    is_starved: bool,
    authentication: Authentication,
}

impl Queue {
    /// About what an RDMA queue takes beyond its own size.
    pub(crate) const RDMA_BYTES: usize =
        RDMA_DEPTH * (CAPSULE_BUFFER_BYTES + size_of::<Request>()) + CONTROL_BYTES;

    pub(crate) fn new(
        arena: &mut Arena,
        index: usize,
        transport: Transports,
    ) -> Result<Self, OutOfMemory> {
        let nowhere = Ipv4Addr::UNSPECIFIED.into();
        let origin =
            Origin { transport, peer: nowhere, local: (nowhere, 0).into(), other_address: None };
        let (depth, capsules) =
            if origin.is_rdma() { (RDMA_DEPTH, RDMA_DEPTH) } else { (TCP_DEPTH, 0) };
        Ok(Self {
            index,
            phase: Phase::Free,
            origin,
            controller: None,
            id: 0,
            entries: 1,
            block_shift: 0,
            head: None,
            requests: arena.defaults(depth)?,
            free: heapless::Vec::new(),
            wanting: Requests::new(),
            control: Requests::new(),
            control_buffer: Some(arena.dma(CONTROL_BYTES, 64)?),
            outbox: Requests::new(),
            event_requests: heapless::Deque::new(),
            held_connect: None,
            wait_until: None,
            due: None,
            capsules: BufferPool::aligned(
                arena,
                capsules,
                CAPSULE_BUFFER_BYTES,
                CAPSULE_DATA_OFFSET,
            )?,
            operations: 0,
            loans: 0,
            is_starved: false,
            authentication: Authentication::default(),
        })
    }

    /// Gives a free queue to a new connection.
    pub(crate) fn open(&mut self, now: Instant, origin: Origin) {
        (self.phase, self.origin, self.due) =
            (Phase::Unconnected, origin, Some(now + CONNECT_LIMIT));
        (self.id, self.entries, self.head) = (0, 1, Some(0));
        self.free = (0..self.requests.len() as u8).rev().map(RequestId).collect();
        self.authentication = Authentication::default();
    }

    /// When it needs a turn even if nothing arrives.
    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest([self.due, self.wait_until])
    }

    /// Whether its host has been let in to an export.
    #[inline]
    pub(crate) fn has_export(&self, context: &mut Context<'_>) -> bool {
        self.phase == Phase::Ready
            && self.controller.is_some_and(|it| context.target.controller(it).export.is_some())
    }

    /// Takes a command whose capsule has `capsule_bytes` of data. Over RDMA they have come with it, in
    /// `capsule`. Over TCP they follow, through [`sink`](Self::sink). `None` if it has ended the queue.
    #[inline]
    pub(crate) fn start(
        &mut self,
        context: &mut Context<'_>,
        command: &Command,
        capsule_bytes: usize,
        capsule: Option<DmaBuffer>,
    ) -> Option<RequestId> {
        context.target.counters.nvmf_commands += 1;
        let checked = self.check_sgl(command, capsule_bytes).and_then(|sgl| {
            Ok((sgl, self.free.pop().ok_or(End::Violation("more commands than its queue holds"))?))
        });
        let ((sgl, bytes), id) = match checked {
            Ok(it) => it,
            Err(end) => {
                capsule.into_iter().for_each(|it| self.capsules.put(it));
                self.end(context, end);
                return None;
            }
        };
        let request = &mut self.requests[id.index()];
        request.begin(command, sgl, bytes);
        request.is_expecting = capsule_bytes > 0 && capsule.is_none();
        request.pieces[0] = capsule;
        self.head = self.head.map(|head| if head + 1 >= self.entries { 0 } else { head + 1 });
        if let Err(status) = self.dispatch(context, id) {
            self.fail(context, id, status);
        }
        Some(id)
    }

    /// Does all that can be done without the transport. Call it in each turn, after its commands.
    #[inline]
    pub(crate) fn advance(&mut self, context: &mut Context<'_>) {
        if self.phase == Phase::Ended {
            return;
        }
        if self.id == 0 || self.due.is_some() || !self.control.is_empty() {
            self.advance_control(context);
        }
        self.start_pieces(context);
        if let Some(index) = self.controller {
            let controller = context.target.controller(index);
            if !core::mem::take(&mut self.is_starved)
                && controller.first_in_line() == Some(self.index)
            {
                controller.leave_line(context.storage, self.index);
            }
        }
    }

    #[inline]
    fn controller_index(&self) -> usize {
        self.controller.expect("the queue is connected")
    }

    #[inline]
    fn check_sgl(&self, command: &Command, capsule_bytes: usize) -> Result<(Sgl, u32), End> {
        let (sgl, bytes) =
            command.sgl().ok_or(End::BadSgl("is of a type that is not supported"))?;
        match sgl {
            Sgl::InCapsule if bytes as usize != capsule_bytes => {
                Err(End::BadSgl("does not match its capsule's data"))
            }
            Sgl::InCapsule if bytes > 0 && command.direction() != Direction::FromHost => {
                Err(End::BadSgl("puts data for the host in the capsule"))
            }
            Sgl::InCapsule => Ok((sgl, bytes)),
            _ if capsule_bytes > 0 => Err(End::BadSgl("leaves out its capsule's data")),
            _ if matches!(sgl, Sgl::Keyed { .. }) != self.origin.is_rdma() => {
                Err(End::BadSgl("is for another transport"))
            }
            _ => Ok((sgl, bytes)),
        }
    }

    /// Judges a command, and puts it on its way.
    #[inline]
    fn dispatch(&mut self, context: &mut Context<'_>, id: RequestId) -> Result<(), Status> {
        let command = &self.requests[id.index()].command;
        if command.is_fused() {
            return Err(Status::INVALID_FIELD);
        }
        if let (Some(index), Phase::Ready | Phase::Unproven) = (self.controller, self.phase) {
            // An I/O queue that is not proven may be anybody's.
            if self.phase == Phase::Ready || self.id == 0 {
                context.target.controller(index).heard_at = context.now;
            }
        }
        match (self.phase, command.fabrics_type()) {
            (Phase::Ready, None) if self.id != 0 => self.begin_io(context, id),
            (Phase::Unconnected, Some(fabrics::CONNECT))
            | (
                Phase::Unproven,
                Some(fabrics::AUTHENTICATION_SEND | fabrics::AUTHENTICATION_RECEIVE),
            )
            | (Phase::Ready, _) => self.begin_control(context, id),
            (Phase::Unproven, _) => Err(Status::AUTHENTICATION_REQUIRED),
            _ => Err(Status::SEQUENCE_ERROR),
        }
    }

    /// Insists that a command's SGL is as long as the command says.
    #[inline]
    fn expect_bytes(&mut self, id: RequestId, kind: Kind, bytes: usize) -> Result<(), Status> {
        let request = &mut self.requests[id.index()];
        if request.bytes as usize != bytes {
            return Err(Status::INVALID_SGL_LENGTH);
        }
        request.kind = kind;
        Ok(())
    }

    /// Dooms a request. Its first failure is the one that it reports.
    #[cold]
    fn fail(&mut self, context: &mut Context<'_>, id: RequestId, status: Status) {
        let request = &mut self.requests[id.index()];
        if request.status == Status::SUCCESS {
            request.status = status;
            let counters = &mut context.target.counters;
            counters.nvmf_invalid_commands += u64::from(status.is_invalid());
            counters.nvmf_reservation_conflicts +=
                u64::from(status == Status::RESERVATION_CONFLICT);
        }
        self.wanting.retain(|&it| it != id);
        self.control.retain(|&it| it != id);
        self.finish(context, id);
    }

    /// Says that a request starts nothing more. It is answered once nothing of it is under way.
    #[inline]
    fn finish(&mut self, context: &mut Context<'_>, id: RequestId) {
        self.requests[id.index()].is_finished = true;
        for piece in 0..MAX_PIECES {
            if let Some(buffer) = self.requests[id.index()].pieces[piece].take() {
                self.release(context, buffer);
            }
        }
        self.offer(id);
    }

    /// Puts a buffer back where it came from, which its size tells.
    #[inline]
    fn release(&mut self, context: &mut Context<'_>, buffer: DmaBuffer) {
        match (buffer.capacity(), self.controller) {
            (CAPSULE_BUFFER_BYTES, _) => self.capsules.put(buffer),
            (CONTROL_BYTES, _) | (_, None) => {
                self.control_buffer = Some(buffer);
                context.target.woken.insert(self.index);
            }
            (_, Some(index)) => {
                context.target.controller(index).release(context.storage, Some(buffer))
            }
        }
    }
}

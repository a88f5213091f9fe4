//! The requests that a client has in flight.

use core::ops::{Index, IndexMut, Range};

use bareib_storage::BUFFER_BYTES;

use crate::command::Failure;
use crate::wire::Cookie;

/// As many as Linux sends on one connection. Further ones wait in TCP.
pub(super) const MAX_REQUESTS: usize = 128;

/// A slot in [`Requests`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RequestId(u8);

/// Names one piece of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag(pub(super) u32);

impl Tag {
    /// The piece of a read that starts `at` bytes into it. All but the first start on a block, up
    /// to a block short of a multiple of the buffer's size.
    #[inline]
    pub(super) fn new(request: RequestId, at: usize) -> Self {
        Self((at.div_ceil(BUFFER_BYTES) as u32) << u8::BITS | u32::from(request.0))
    }

    #[inline]
    pub(super) fn request(self) -> RequestId {
        RequestId(self.0 as u8)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    /// It is answered with its extents, of which the client may want only one.
    Status {
        is_single: bool,
    },
    /// A trim that a flush has still to follow.
    FuaTrim,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Request {
    pub(super) kind: Kind,
    pub(super) cookie: Cookie,
    pub(super) offset: u64,
    pub(super) bytes: usize,
    /// How far into its block it starts.
    pub(super) skew: usize,
    pub(super) fua: bool,
    /// How much of a read has been submitted, or of a write taken in.
    pub(super) started_bytes: usize,
    /// How much of a read has been passed on to be sent.
    pub(super) replied_bytes: usize,
    /// Pieces that are with the export.
    pub(super) outstanding: u8,
    /// Whether more pieces are to be started.
    pub(super) is_open: bool,
    /// Whether it is a read that has all the buffers that it can get, and needs more.
    pub(super) is_starved: bool,
    /// Whether it is in the queue of replies.
    pub(super) is_queued: bool,
    /// The first thing that went wrong.
    pub(super) failure: Option<Failure>,
}

impl Request {
    /// Where in its buffer the data lies of a read's piece that starts `at` bytes into the read.
    #[inline]
    pub(super) fn read_piece(&self, at: usize) -> Range<usize> {
        let start = if at == 0 { self.skew } else { 0 };
        start..(start + self.bytes - at).min(BUFFER_BYTES)
    }

    /// Counts the next `bytes` as started, and returns how far into the request they begin.
    #[inline]
    pub(super) fn start_piece(&mut self, bytes: usize) -> usize {
        let at = self.started_bytes;
        self.started_bytes += bytes;
        self.is_open = self.started_bytes < self.bytes;
        at
    }

    /// Whether its reply has data to come.
    #[inline]
    pub(super) fn has_data(&self) -> bool {
        self.kind == Kind::Read && self.failure.is_none() && self.replied_bytes < self.bytes
    }
}

pub(super) struct Requests {
    table: [Request; MAX_REQUESTS],
    free: heapless::Vec<RequestId, MAX_REQUESTS>,
}

impl Requests {
    pub(super) fn new() -> Self {
        let free = (0..MAX_REQUESTS as u8).map(RequestId).collect();
        Self { table: [Request::default(); MAX_REQUESTS], free }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.free.is_full()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    /// # Panics
    ///
    /// If it is full.
    #[inline]
    pub(super) fn insert(&mut self, request: Request) -> RequestId {
        let id = self.free.pop().expect("a request is taken in only when there is room");
        self[id] = request;
        id
    }

    #[inline]
    pub(super) fn remove(&mut self, id: RequestId) {
        self.free.push(id).expect("a request is removed only once");
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline]
    fn index(&self, id: RequestId) -> &Request {
        &self.table[usize::from(id.0)]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.table[usize::from(id.0)]
    }
}

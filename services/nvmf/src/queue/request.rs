//! One command on its way.

use bareib_platform::DmaBuffer;

use super::{CAPSULE_BUFFER_BYTES, CAPSULE_DATA_OFFSET, MAX_PIECES};
use crate::wire::{Command, Sgl, Status};

/// A request's place in its queue's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RequestId(pub(crate) u8);

impl RequestId {
    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

/// What a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Nothing but its response.
    Plain,
    Read,
    Write,
    /// It sends its ranges as a write does its data.
    Deallocate,
    /// One operation without data.
    Flush,
    WriteZeroes,
    Drain,
    /// It fetches data through the control buffer.
    Report,
    /// It sends data through that.
    Control,
}

pub(super) struct Request {
    pub(super) command: Command,
    pub(super) sgl: Sgl,
    pub(super) kind: Kind,
    pub(super) status: Status,
    pub(super) result: u64,
    /// The size of its data, how much of that has been given to pieces, and how much has gone to the
    /// transport or come from it.
    pub(super) bytes: u32,
    pub(super) started: u32,
    pub(super) moved: u32,
    /// Its operations on the export, and the pieces that a card is fetching.
    pub(super) busy: u8,
    /// Whether it has a slot of its controller's that goes with no buffer.
    pub(super) has_slot: bool,
    /// Whether its host has to be asked for its data, and whether data is still to come over TCP.
    pub(super) must_solicit: bool,
    pub(super) is_expecting: bool,
    /// Whether it starts nothing more.
    pub(super) is_finished: bool,
    pub(super) is_in_outbox: bool,
    /// Buffers that wait for the transport, by their place in the data. Data that is arriving over
    /// TCP, has come in a capsule, or is not a read's or a write's, is always in the first.
    pub(super) pieces: [Option<DmaBuffer>; MAX_PIECES],
}

impl Default for Request {
    fn default() -> Self {
        Self {
            command: Command([0; _]),
            sgl: Sgl::InCapsule,
            kind: Kind::Plain,
            status: Status::SUCCESS,
            result: 0,
            bytes: 0,
            started: 0,
            moved: 0,
            busy: 0,
            has_slot: false,
            must_solicit: false,
            is_expecting: false,
            is_finished: false,
            is_in_outbox: false,
            pieces: [const { None }; _],
        }
    }
}

impl Request {
    /// The request before it has left no buffer, slot or operation.
    #[inline]
    pub(super) fn begin(&mut self, command: &Command, sgl: Sgl, bytes: u32) {
        (self.command, self.sgl, self.bytes) = (*command, sgl, bytes);
        (self.kind, self.status, self.result) = (Kind::Plain, Status::SUCCESS, 0);
        (self.started, self.moved) = (0, 0);
        (self.must_solicit, self.is_finished, self.is_in_outbox) = (false, false, false);
    }

    /// All that the host has sent, once that is in the first piece.
    pub(super) fn data(&self) -> &[u8] {
        let buffer = self.pieces[0].as_ref().expect("its data has come");
        &buffer[data_offset(buffer)..][..self.bytes as usize]
    }

    /// Whether only its response remains.
    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.is_finished && self.busy == 0 && !self.is_expecting
    }
}

/// Where a host's data starts in a buffer.
#[inline]
pub(super) fn data_offset(buffer: &DmaBuffer) -> usize {
    if buffer.capacity() == CAPSULE_BUFFER_BYTES { CAPSULE_DATA_OFFSET } else { 0 }
}

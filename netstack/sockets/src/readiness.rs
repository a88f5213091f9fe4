//! Which of the layer's users have something to look at, so that the others need not be polled.

use crate::Sockets;

/// Each field is a set of tags, a bit for each user.
#[derive(Default)]
pub(crate) struct Readiness {
    /// Of the user that is calling.
    pub(crate) caller: u32,
    pub(crate) ready: u32,
    /// Of those whose datagrams may still be queued, and who may be waiting for room.
    pub(crate) senders: u32,
    /// Of those that have sent a ping.
    pub(crate) pingers: u32,
}

impl Sockets {
    /// Gives the bits of `tag` to each listener, connection, UDP socket and ping that is opened
    /// from now on. An accepted connection has the tag of its listener.
    #[inline]
    pub fn set_tag(&mut self, tag: u32) {
        self.table.readiness.caller = tag;
    }

    /// The tags of all that may have changed since the last call: data, room to send, a new
    /// client, an end or a failure. A user's own reads and writes count as changes.
    #[inline]
    pub fn take_ready(&mut self) -> u32 {
        core::mem::take(&mut self.table.readiness.ready)
    }

    /// Whether [`transmit`](Self::transmit) has been given work since its last call.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.needs_poll
    }

    /// Notes that the caller has queued a datagram, or has tried to.
    #[inline]
    pub(crate) fn note_sender(&mut self) {
        self.table.readiness.senders |= self.table.readiness.caller;
    }

    /// For a transmit, which may make room for datagrams and may fail pings.
    #[inline]
    pub(crate) fn wake_senders(&mut self) {
        let readiness = &mut self.table.readiness;
        if self.echo.is_waiting() {
            readiness.ready |= readiness.pingers;
        }
        match self.outgoing.is_waiting() {
            true => readiness.ready |= readiness.senders,
            false => readiness.senders = 0,
        }
    }
}

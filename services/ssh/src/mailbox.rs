//! What a connection's future and the service leave for each other between polls.

use core::cell::RefCell;
use core::future::poll_fn;
use core::task::Poll;

use bareib_runtime::{MAX_LINE_BYTES, Stream};
use embedded_io_async::{ErrorKind, ErrorType, Read, Write};

/// What a connection takes in, or sends, in one pass at most.
pub(crate) const TURN_BYTES: usize = 4096;

/// One byte longer than any command, so that the console refuses one that has been cut.
pub(crate) type Line = heapless::Vec<u8, { MAX_LINE_BYTES + 1 }>;
pub(crate) type Bytes = heapless::Vec<u8, TURN_BYTES>;

/// What the console has for the client.
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
pub(crate) enum Reply {
    Text(Stream, Bytes),
    Status(u8),
}

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Starts the future on a new connection, with this seed for its secrets.
    pub(crate) seed: Option<[u8; 32]>,
    /// While this is set, the future has a connection. Clearing it makes the future give that up.
    pub(crate) is_open: bool,
    /// Why the future has given it up by itself, if not because the client has left.
    pub(crate) complaint: Option<&'static str>,
    pub(crate) incoming: Bytes,
    pub(crate) outgoing: Bytes,
    /// Which of the settings' keys the client has proved, once it has.
    pub(crate) key: Option<usize>,
    /// Whether it has asked to log in.
    pub(crate) has_tried: bool,
    pub(crate) command: Option<Line>,
    pub(crate) reply: Option<Reply>,
    /// Whether the future has done anything, and so may do more.
    pub(crate) has_progress: bool,
}

/// The future's end of a mailbox. As a stream, it is the connection.
#[derive(Clone, Copy)]
pub(crate) struct Shared(pub(crate) &'static RefCell<Mailbox>);

impl Shared {
    /// Waits until `take` finds something, or fails once the connection is closed.
    pub(crate) async fn wait<T>(
        self,
        mut take: impl FnMut(&mut Mailbox) -> Option<T>,
    ) -> Result<T, ErrorKind> {
        poll_fn(|_| {
            let mailbox = &mut *self.0.borrow_mut();
            if !mailbox.is_open {
                return Poll::Ready(Err(ErrorKind::ConnectionReset));
            }
            let taken = take(mailbox);
            mailbox.has_progress |= taken.is_some();
            taken.map_or(Poll::Pending, |it| Poll::Ready(Ok(it)))
        })
        .await
    }
}

impl ErrorType for Shared {
    type Error = ErrorKind;
}

impl Read for Shared {
    async fn read(&mut self, out: &mut [u8]) -> Result<usize, ErrorKind> {
        self.wait(|Mailbox { incoming, .. }| {
            let bytes = out.len().min(incoming.len());
            out[..bytes].copy_from_slice(&incoming[..bytes]);
            incoming.drain(..bytes);
            (bytes > 0).then_some(bytes)
        })
        .await
    }
}

impl Write for Shared {
    async fn write(&mut self, data: &[u8]) -> Result<usize, ErrorKind> {
        self.wait(|Mailbox { outgoing, .. }| {
            let bytes = data.len().min(TURN_BYTES - outgoing.len());
            outgoing.extend_from_slice(&data[..bytes]).expect("there is room for so many");
            (bytes > 0).then_some(bytes)
        })
        .await
    }

    /// It ends each packet, and so the turn: the service takes the bytes only after this poll.
    async fn flush(&mut self) -> Result<(), ErrorKind> {
        self.wait(|mailbox| mailbox.outgoing.is_empty().then_some(())).await
    }
}

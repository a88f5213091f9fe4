//! Whole messages on a stream of bytes.

use core::task::Poll;

use bareib_sockets::{Connection, Sockets, StreamError};

use crate::Error;

/// Receives until `buffer` holds `wanted` bytes, or is full, and never beyond.
pub fn fill(
    sockets: &mut Sockets,
    connection: &Connection,
    buffer: &mut heapless::VecView<u8>,
    wanted: usize,
) -> Poll<Result<(), StreamError>> {
    while let missing @ 1.. = wanted.min(buffer.capacity()).saturating_sub(buffer.len()) {
        let append = |bytes: &[u8]| {
            let part = &bytes[..bytes.len().min(missing)];
            buffer.extend_from_slice(part).map_or(0, |()| part.len())
        };
        if sockets.receive_with(connection, append)? == 0 {
            return Poll::Pending;
        }
    }
    Poll::Ready(Ok(()))
}

/// Sends all of a message. All that either protocol ever says fits in a send buffer together.
pub(crate) fn send(
    sockets: &mut Sockets,
    connection: &Connection,
    message: &[u8],
) -> Result<(), Error> {
    match sockets.send_slice(connection, message)? == message.len() {
        true => Ok(()),
        false => Err(Error::Unsupported("a send buffer this small")),
    }
}

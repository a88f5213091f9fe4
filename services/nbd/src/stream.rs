//! The bytes to and from one client.

use core::ops::Range;

use bareib_platform::DmaBuffer;
use bareib_sockets::{Connection, Sockets, StreamError};

/// A connection that never blocks. Each call returns how many bytes it has moved, which is fewer
/// than it was asked for only if no more can be moved now.
pub trait Stream {
    /// Fills the start of `out`.
    fn receive(&mut self, out: &mut [u8]) -> Result<usize, StreamError>;

    /// Sends the start of `bytes`.
    fn send(&mut self, bytes: &[u8]) -> Result<usize, StreamError>;

    /// Sends `head` and part of `buffer` as [`Sockets::send_buffer`] does, or returns false.
    fn send_buffer(
        &mut self,
        _head: &[u8],
        _buffer: &mut DmaBuffer,
        _range: Range<usize>,
    ) -> Result<bool, StreamError> {
        Ok(false)
    }
}

pub(crate) struct Tcp<'a> {
    pub(crate) sockets: &'a mut Sockets,
    pub(crate) connection: &'a Connection,
}

impl Stream for Tcp<'_> {
    #[inline]
    fn receive(&mut self, out: &mut [u8]) -> Result<usize, StreamError> {
        self.sockets.receive_slice(self.connection, out)
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> Result<usize, StreamError> {
        self.sockets.send_slice(self.connection, bytes)
    }

    #[inline]
    fn send_buffer(
        &mut self,
        head: &[u8],
        buffer: &mut DmaBuffer,
        range: Range<usize>,
    ) -> Result<bool, StreamError> {
        self.sockets.send_buffer(self.connection, head, buffer, range)
    }
}

/// Receives into `out` from `*done` on. Returns whether it is full.
///
/// After a short count it asks again, since the stream may have ended just there, and nothing
/// would wake the node for that.
#[inline]
pub(crate) fn fill(
    stream: &mut impl Stream,
    out: &mut [u8],
    done: &mut usize,
) -> Result<bool, StreamError> {
    while *done < out.len() {
        match stream.receive(&mut out[*done..])? {
            0 => return Ok(false),
            count => *done += count,
        }
    }
    Ok(true)
}

/// Throws away bytes until `*done` is `bytes`. Returns whether it is.
pub(crate) fn skip(
    stream: &mut impl Stream,
    bytes: usize,
    done: &mut usize,
) -> Result<bool, StreamError> {
    let mut waste = [0; 2048];
    while *done < bytes {
        let wanted = (bytes - *done).min(waste.len());
        match stream.receive(&mut waste[..wanted])? {
            0 => return Ok(false),
            count => *done += count,
        }
    }
    Ok(true)
}

/// Sends `bytes` from `*done` on. Returns whether all have gone.
#[inline]
pub(crate) fn drain(
    stream: &mut impl Stream,
    bytes: &[u8],
    done: &mut usize,
) -> Result<bool, StreamError> {
    if *done < bytes.len() {
        *done += stream.send(&bytes[*done..])?;
    }
    Ok(*done == bytes.len())
}

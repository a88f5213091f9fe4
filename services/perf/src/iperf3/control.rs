//! The control connection: one byte for each change of state, and JSON after a 32-bit length.

use core::fmt::{self, Write};
use core::task::{Poll, ready};

use bareib_sockets::{Connection, Sockets};

use crate::{Error, framing};

/// The results of [`MAX_STREAMS`](crate::MAX_STREAMS) streams take up to about 30,000 bytes.
const MAX_JSON_BYTES: usize = 32 << 10;
const LENGTH_BYTES: usize = 4;

/// The states that one side announces to the other, in the order of a test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    ExchangeParameters = 9,
    CreateStreams = 10,
    Start = 1,
    Running = 2,
    End = 4,
    ExchangeResults = 13,
    DisplayResults = 14,
    Done = 16,
}

const SERVER_TERMINATED: u8 = 11;
const CLIENT_TERMINATED: u8 = 12;
const ACCESS_DENIED: u8 = 0xff;
/// Followed by iperf3's error number, and then the system's.
const SERVER_ERROR: u8 = 0xfe;

pub(super) struct Control {
    pub(super) connection: Connection,
    /// The message that is arriving.
    partial: heapless::Vec<u8, { LENGTH_BYTES + MAX_JSON_BYTES }>,
}

impl Control {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, partial: heapless::Vec::new() }
    }

    /// Waits for the peer to announce `expected`. Anything else ends the test.
    #[inline]
    pub(super) fn expect(
        &mut self,
        sockets: &mut Sockets,
        expected: Option<State>,
    ) -> Poll<Result<(), Error>> {
        let [state] = ready!(self.peek(sockets))?;
        Poll::Ready(match state {
            SERVER_TERMINATED | CLIENT_TERMINATED => Err(Error::Interrupted),
            ACCESS_DENIED => Err(Error::Busy),
            SERVER_ERROR => {
                let [_, number @ ..] = ready!(self.peek::<5>(sockets))?;
                Err(Error::Refused(u32::from_be_bytes(number)))
            }
            _ if Some(state) == expected.map(|it| it as u8) => {
                self.partial.clear();
                Ok(())
            }
            _ => Err(Error::Protocol),
        })
    }

    pub(super) fn receive_json<T>(
        &mut self,
        sockets: &mut Sockets,
        parse: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Poll<Result<T, Error>> {
        let length = u32::from_be_bytes(ready!(self.peek(sockets))?) as usize;
        if length > MAX_JSON_BYTES {
            return Poll::Ready(Err(Error::Protocol));
        }
        ready!(framing::fill(sockets, &self.connection, &mut self.partial, LENGTH_BYTES + length))?;
        let message = parse(&self.partial[LENGTH_BYTES..]);
        self.partial.clear();
        Poll::Ready(message)
    }

    pub(super) fn announce(&self, sockets: &mut Sockets, state: State) -> Result<(), Error> {
        framing::send(sockets, &self.connection, &[state as u8])
    }

    pub(super) fn send_json(
        &self,
        sockets: &mut Sockets,
        message: impl fmt::Display,
    ) -> Result<(), Error> {
        let mut length = 0;
        _ = write!(
            Pieces(|piece: &str| {
                length += piece.len() as u32;
                Ok(())
            }),
            "{message}"
        );
        let mut outcome = framing::send(sockets, &self.connection, &length.to_be_bytes());
        let send = |piece: &str| {
            outcome =
                outcome.and_then(|()| framing::send(sockets, &self.connection, piece.as_bytes()));
            Ok(())
        };
        _ = write!(Pieces(send), "{message}");
        outcome
    }

    #[inline]
    fn peek<const N: usize>(&mut self, sockets: &mut Sockets) -> Poll<Result<[u8; N], Error>> {
        ready!(framing::fill(sockets, &self.connection, &mut self.partial, N))?;
        Poll::Ready(self.partial.first_chunk().copied().ok_or(Error::Protocol))
    }
}

/// Hands each piece of a text to a function.
pub(super) struct Pieces<F>(pub(super) F);

impl<F: FnMut(&str) -> fmt::Result> Write for Pieces<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0(piece)
    }
}

/// Tells a client why the server will not go on, as nearly as the protocol can say it.
pub(super) fn refuse(sockets: &mut Sockets, connection: &Connection, cause: Error) {
    let server_error = |number| [SERVER_ERROR, 0, 0, 0, number, 0, 0, 0, 0];
    let message: &[u8] = match cause {
        Error::Busy | Error::NotAllowed | Error::Crowded => &[ACCESS_DENIED],
        Error::TooLong => &server_error(5),
        Error::TooManyStreams => &server_error(6),
        Error::Unsupported(_) => &server_error(13),
        _ => &[SERVER_TERMINATED],
    };
    // A client that is gone needs no reason.
    _ = framing::send(sockets, connection, message);
}

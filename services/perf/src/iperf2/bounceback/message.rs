//! A request or a reply: a header of 16 big-endian words, and then padding.

use core::task::{Poll, ready};

use bareib_platform::Instant;
use bareib_sockets::{Connection, Sockets, StreamError};

use crate::iperf2::header::BOUNCEBACK;
use crate::udp::{Stamp, to_bytes, word};
use crate::{Error, framing};

pub(super) const HEADER_BYTES: usize = 64;
pub(super) const MAX_BYTES: usize = 1 << 20;

/// The indices of the words.
const FLAGS: usize = 0;
const REQUEST_BYTES: usize = 1;
const NUMBER: usize = 2;
const OPTIONS: usize = 3;
/// Each of these three is seconds, and then microseconds.
const CLIENT_SENT: usize = 5;
const SERVER_RECEIVED: usize = 7;
const SERVER_SENT: usize = 9;
const HOLD: usize = 11;
const REPLY_BYTES: usize = 15;

/// In the options.
const CLOCKS_AGREE: u32 = 0x4000_0000;
const STOP: u32 = 0x1000_0000;
const HAS_REPLY_BYTES: u32 = 0x0800_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header([u32; HEADER_BYTES / 4]);

impl Header {
    pub(super) fn request(now: Instant, number: u32, bytes: usize) -> Self {
        let mut words = [0; HEADER_BYTES / 4];
        (words[FLAGS], words[NUMBER]) = (BOUNCEBACK, number);
        (words[REQUEST_BYTES], words[REPLY_BYTES]) = (bytes as u32, bytes as u32);
        Self(words).stamped(CLIENT_SENT, now)
    }

    pub(super) fn reply(self, now: Instant) -> Self {
        self.stamped(SERVER_RECEIVED, now).stamped(SERVER_SENT, now)
    }

    pub(super) fn number(&self) -> u32 {
        self.0[NUMBER]
    }

    pub(super) fn is_last(&self) -> bool {
        self.0[OPTIONS] & STOP != 0
    }

    /// The sizes of a request and of its reply, if it can be served as asked.
    pub(super) fn sizes(&self) -> Result<[usize; 2], Error> {
        let has = |bits| self.0[OPTIONS] & bits != 0;
        let reply = if has(HAS_REPLY_BYTES) { REPLY_BYTES } else { REQUEST_BYTES };
        let [request, reply] = [REQUEST_BYTES, reply].map(|at| self.0[at] as usize);
        if self.0[FLAGS] & BOUNCEBACK == 0 || request < HEADER_BYTES || reply == 0 {
            Err(Error::Protocol)
        } else if request.max(reply) > MAX_BYTES {
            Err(Error::Unsupported("a request or reply of more than 1 MiB"))
        } else if self.0[HOLD] != 0 {
            Err(Error::Unsupported("--bounceback-hold"))
        } else if has(CLOCKS_AGREE) {
            Err(Error::Unsupported("--trip-times with --bounceback"))
        } else {
            Ok([request, reply])
        }
    }

    fn stamped(mut self, at: usize, now: Instant) -> Self {
        let Stamp { seconds, micros, .. } = Stamp::new(0, now);
        (self.0[at], self.0[at + 1]) = (seconds, micros);
        self
    }
}

/// The message that is arriving.
#[derive(Default)]
pub(super) struct Incoming {
    header: heapless::Vec<u8, HEADER_BYTES>,
    padding_bytes: usize,
}

impl Incoming {
    /// One of which `start` has been read already.
    pub(super) fn after(start: &[u8]) -> Self {
        Self { header: start.iter().copied().take(HEADER_BYTES).collect(), padding_bytes: 0 }
    }

    /// Reads the rest of a message, whose size `size` tells from its header.
    pub(super) fn poll(
        &mut self,
        sockets: &mut Sockets,
        connection: &Connection,
        size: impl FnOnce(&Header) -> Result<usize, Error>,
    ) -> Poll<Result<Header, Error>> {
        ready!(framing::fill(sockets, connection, &mut self.header, HEADER_BYTES))?;
        let header = Header(core::array::from_fn(|at| word(&self.header, at).unwrap_or(0)));
        let wanted = size(&header)?.saturating_sub(HEADER_BYTES);
        while let missing @ 1.. = wanted - self.padding_bytes {
            match sockets.receive_with(connection, |bytes| bytes.len().min(missing))? {
                0 => return Poll::Pending,
                taken => self.padding_bytes += taken,
            }
        }
        self.header.clear();
        self.padding_bytes = 0;
        Poll::Ready(Ok(header))
    }
}

/// The message that is leaving.
pub(super) struct Outgoing {
    header: [u8; HEADER_BYTES],
    bytes: usize,
    sent_bytes: usize,
}

impl Outgoing {
    pub(super) fn new(header: Header, bytes: usize) -> Self {
        Self { header: to_bytes(&header.0), bytes, sent_bytes: 0 }
    }

    pub(super) fn poll(
        &mut self,
        sockets: &mut Sockets,
        connection: &Connection,
    ) -> Poll<Result<(), StreamError>> {
        while let missing @ 1.. = self.bytes - self.sent_bytes {
            let write = |room: &mut [u8]| {
                let (count, rest) = (room.len().min(missing), self.header.get(self.sent_bytes..));
                let rest = rest.unwrap_or(&[]);
                let (header, padding) = room[..count].split_at_mut(rest.len().min(count));
                header.copy_from_slice(&rest[..header.len()]);
                padding.fill(0);
                count
            };
            match sockets.send_with(connection, write)? {
                0 => return Poll::Pending,
                written => self.sent_bytes += written,
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damaged_requests_are_refused_or_within_the_limits(
            at in 0..HEADER_BYTES / 4,
            (value, shift, options) in (any::<u32>(), 0..32, any::<u32>()),
        ) {
            let mut header = Header::request(Instant::ZERO, 1, 100);
            prop_assert_eq!(header.sizes(), Ok([100, 100]));
            (header.0[OPTIONS], header.0[at]) = (options, value >> shift);
            if let Ok([request, reply]) = header.sizes() {
                prop_assert!((HEADER_BYTES..=MAX_BYTES).contains(&request));
                prop_assert!((1..=MAX_BYTES).contains(&reply));
            }
        }
    }
}

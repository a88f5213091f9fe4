//! One connection's pings. In each, the client offers text, the server reads it, the client offers
//! room, and the server writes the text back. The server answers each offer once it has acted on it.

use core::fmt::{self, Write};
use core::task::Poll;

use bareib_infiniband::wire_struct;
use bareib_perf::STALL_LIMIT;
use bareib_platform::Instant;
use bareib_rdma::{
    Access, Closure, Connection, Operation, RegionId, RegionState, RemoteAddress, RemoteKey,
    RemoteMemory, State, Work, WorkError,
};

use super::options::{Options, SIZES};
use crate::Error;
use crate::host::Host;

/// How much of a ping `-v` shows, so that a serial port keeps up.
const SHOWN_BYTES: usize = 256;

wire_struct! {
    /// Every message, though only the client's say anything.
    pub(crate) struct Offer[16] {
        address: u64 = (0, 0, 64),
        key: u32 = (8, 0, 32),
        bytes: u32 = (12, 0, 32),
    }
}

/// Only `data` is ever opened, and only by a client.
#[derive(Clone, Copy)]
pub(crate) struct Regions {
    pub(crate) data: RegionId,
    pub(crate) inbox: RegionId,
    pub(crate) outbox: RegionId,
}

/// What a side waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// The client: for its region to close.
    Closed,
    /// The client: for its region to open.
    Open(RemoteMemory),
    Message,
    /// The server: for its read or its write.
    Transfer,
    /// The server: for the outbox.
    Answer,
}

pub(crate) struct Exchange {
    pub(crate) connection: Connection,
    pub(crate) options: Options,
    regions: Regions,
    wait: Wait,
    /// Two for each ping.
    offers: u64,
    has_message: bool,
    pub(crate) deadline: Instant,
}

impl Exchange {
    pub(crate) fn new(
        host: &mut Host<'_, '_>,
        connection: Connection,
        regions: Regions,
        options: Options,
    ) -> Self {
        let wait = if options.server.is_some() { Wait::Closed } else { Wait::Message };
        let deadline = host.now + STALL_LIMIT;
        let exchange =
            Self { connection, options, regions, wait, offers: 0, has_message: false, deadline };
        exchange.post(host, Operation::Receive, regions.inbox, Offer::BYTES);
        exchange
    }

    pub(crate) fn pings(&self) -> u64 {
        self.offers / 2
    }

    pub(crate) fn is_closing(&self, host: &Host<'_, '_>) -> bool {
        host.rdma.state(&self.connection) == State::Closing
    }

    pub(crate) fn poll(&mut self, host: &mut Host<'_, '_>) -> Poll<Result<(), Error>> {
        while let Some(finished) = host.rdma.next_finished(&self.connection) {
            match (finished.work.operation, finished.result) {
                (_, Err(WorkError::Flushed)) => {}
                (_, Err(error)) => return Poll::Ready(Err(error.into())),
                (Operation::Receive, Ok(Offer::BYTES)) => self.has_message = true,
                (Operation::Receive, _) => return Poll::Ready(Err(Error::Protocol)),
                (Operation::Send, _) => {}
                _ => self.wait = Wait::Answer,
            }
        }
        let is_server = self.options.server.is_none();
        match host.is_established(&self.connection) {
            Err(Error::Closed(Closure::Disconnected))
                if is_server && self.offers.is_multiple_of(2) =>
            {
                return Poll::Ready(Ok(()));
            }
            Err(error) => return Poll::Ready(Err(error)),
            Ok(false) => {}
            Ok(true) => {
                while let Some(wait) = if is_server { self.serve(host)? } else { self.ask(host)? } {
                    (self.wait, self.deadline) = (wait, host.now + STALL_LIMIT);
                }
            }
        }
        match host.now >= self.deadline {
            _ if self.is_finished(host) => Poll::Ready(self.check(host)),
            true => Poll::Ready(Err(Error::TimedOut)),
            false => Poll::Pending,
        }
    }

    /// The server's next step, if it can take it.
    fn serve(&mut self, host: &mut Host<'_, '_>) -> Result<Option<Wait>, Error> {
        let data = self.regions.data;
        if self.wait == Wait::Answer && self.send(host, Offer::from_bytes(&[0; _])) {
            if self.options.is_verbose && self.offers.is_multiple_of(2) {
                self.show(host, "server ping");
            }
            self.offers += 1;
            return Ok(Some(Wait::Message));
        }
        let Some(Offer { address, key, bytes }) = self.take_message(host) else { return Ok(None) };
        let remote = RemoteMemory { address: RemoteAddress(address), key: RemoteKey(key) };
        let bytes = bytes as usize;
        if bytes > *SIZES.end() {
            return Err(Error::Unsupported("a size above 65535"));
        } else if self.offers.is_multiple_of(2) {
            self.options.bytes = bytes;
            self.post(host, Operation::Read(remote), data, bytes);
        } else {
            self.post(host, Operation::Write(remote), data, bytes.min(self.options.bytes));
        }
        Ok(Some(Wait::Transfer))
    }

    /// The client's next step, if it can take it. The region is closed whenever the CPU uses it.
    fn ask(&mut self, host: &mut Host<'_, '_>) -> Result<Option<Wait>, Error> {
        let (data, bytes) = (self.regions.data, self.options.bytes);
        match self.wait {
            Wait::Closed if host.rdma.region_mut(data).is_some() && !self.is_finished(host) => {
                let is_text = self.offers.is_multiple_of(2);
                if is_text && self.offers > 0 {
                    self.check(host)?;
                }
                let buffer = &mut host.rdma.region_mut(data).ok_or(Error::Busy)?[..bytes];
                buffer.fill(0);
                if is_text {
                    buffer
                        .iter_mut()
                        .zip(text(self.pings(), bytes))
                        .for_each(|(to, from)| *to = from);
                }
                let access = if is_text { Access::READ } else { Access::WRITE };
                Ok(Some(Wait::Open(host.rdma.open_region(
                    data,
                    &self.connection,
                    bytes,
                    access,
                )?)))
            }
            Wait::Open(RemoteMemory { address, key }) => {
                let offer = Offer { address: address.0, key: key.0, bytes: bytes as u32 };
                let is_open = host.rdma.region_state(data) == RegionState::Open;
                Ok((is_open && self.send(host, offer)).then_some(Wait::Message))
            }
            _ => Ok(self.take_message(host).map(|_| {
                host.rdma.close_region(data);
                self.offers += 1;
                Wait::Closed
            })),
        }
    }

    /// Whether the client has had its last ping back, and can look at it.
    fn is_finished(&self, host: &mut Host<'_, '_>) -> bool {
        self.wait == Wait::Closed
            && self.options.count > 0
            && self.pings() == self.options.count.into()
            && host.rdma.region_mut(self.regions.data).is_some()
    }

    /// Looks at the ping that has come back.
    fn check(&self, host: &mut Host<'_, '_>) -> Result<(), Error> {
        let Options { bytes, validates, is_verbose, .. } = self.options;
        let data = &host.rdma.region_mut(self.regions.data).ok_or(Error::Busy)?[..bytes];
        if validates && !data.iter().copied().eq(text(self.pings() - 1, bytes)) {
            return Err(Error::Corrupt);
        } else if is_verbose {
            self.show(host, "ping");
        }
        Ok(())
    }

    fn show(&self, host: &mut Host<'_, '_>, name: &str) {
        if let Some(data) = host.rdma.region_mut(self.regions.data) {
            let shown = Printable(&data[..self.options.bytes.min(SHOWN_BYTES)]);
            host.output.print(format_args!("{name} data: {shown}\n"));
        }
    }

    /// The message that is waited for, whose place the next one then gets.
    fn take_message(&mut self, host: &mut Host<'_, '_>) -> Option<Offer> {
        if self.wait != Wait::Message || !self.has_message {
            return None;
        }
        let offer = Offer::from_bytes(host.rdma.region_mut(self.regions.inbox)?.first_chunk()?);
        self.has_message = false;
        self.post(host, Operation::Receive, self.regions.inbox, Offer::BYTES);
        Some(offer)
    }

    /// Sends `offer`, unless the card still has the last one.
    fn send(&self, host: &mut Host<'_, '_>, offer: Offer) -> bool {
        let Some(outbox) = host.rdma.region_mut(self.regions.outbox) else { return false };
        outbox[..Offer::BYTES].copy_from_slice(&offer.to_bytes());
        self.post(host, Operation::Send, self.regions.outbox, Offer::BYTES);
        true
    }

    /// A connection that refuses work is closing, or runs into the deadline.
    fn post(&self, host: &mut Host<'_, '_>, operation: Operation, region: RegionId, bytes: usize) {
        _ = host.rdma.post(&self.connection, Work::new(operation, region, 0..bytes));
    }
}

/// The `bytes` of a ping: its number, then the characters from `A` to `z` in a ring, and a zero,
/// because the stock server writes back no more than a string.
fn text(ping: u64, bytes: usize) -> impl Iterator<Item = u8> {
    let number = heapless::format!(32; "rdma-ping-{ping}: ").unwrap_or_default().into_bytes();
    let ring = (b'A'..=b'z').cycle().skip((ping % 58) as usize);
    number.into_iter().chain(ring).take(bytes - 1).chain([0])
}

/// A peer's string, with no control characters.
struct Printable<'a>(&'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |byte: &u8| if (b' '..=b'~').contains(byte) { char::from(*byte) } else { '.' };
        self.0.iter().take_while(|&&byte| byte != 0).try_for_each(|byte| f.write_char(shown(byte)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ping_is_a_string_that_differs_from_the_last() {
        let ping: Vec<_> = text(56, 26).collect();
        assert_eq!(ping, b"rdma-ping-56: yzABCDEFGHI\0");
        assert_eq!(Printable(b"a\x1b[\xffb\0c").to_string(), "a.[.b");
    }
}

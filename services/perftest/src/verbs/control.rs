//! The connection that carries the set-up: TCP, or one made by the RDMA connection manager.

use core::net::IpAddr;
use core::task::{Poll, ready};

use bareib_perf::framing;
use bareib_rdma::{Closure, Connection, Operation, RegionId, State, Work};
use bareib_sockets::StreamError;

use super::layout::Layout;
use super::wire::{self, Keys, Kind, MESSAGE_BYTES, Message};
use crate::Error;
use crate::host::Host;

pub(crate) enum Carrier {
    Tcp(bareib_sockets::Connection),
    Rdma(Connection),
}

pub(crate) struct Control {
    pub(crate) carrier: Carrier,
    region: RegionId,
    layout: Layout,
    /// As much of the peer's next message as has come. Keys are text here, however they came.
    arrived: heapless::Vec<u8, MESSAGE_BYTES>,
    /// Messages that the card has yet to deliver.
    unsent: usize,
}

impl Control {
    pub(crate) fn new(
        host: &mut Host<'_, '_>,
        carrier: Carrier,
        region: RegionId,
        layout: Layout,
    ) -> Self {
        if let Carrier::Tcp(stream) = &carrier {
            host.sockets.set_nodelay(stream);
        }
        let control = Self { carrier, region, layout, arrived: heapless::Vec::new(), unsent: 0 };
        control.await_message(host);
        control
    }

    pub(crate) fn is_managed(&self) -> bool {
        matches!(self.carrier, Carrier::Rdma(_))
    }

    /// Our address, once the connection is up.
    pub(crate) fn establish(&self, host: &Host<'_, '_>) -> Poll<Result<IpAddr, Error>> {
        match &self.carrier {
            Carrier::Tcp(stream) => {
                ready!(host.sockets.handshake(stream)).map_err(Error::Connect)?;
                Poll::Ready(Ok(host.sockets.local_address(stream).ip()))
            }
            Carrier::Rdma(connection) => match host.is_established(connection)? {
                true => Poll::Ready(Ok(host.rdma.own_address(connection))),
                false => Poll::Pending,
            },
        }
    }

    /// The first `bytes` of the peer's next message, which stays until it is [taken](Self::take).
    pub(crate) fn peek(
        &mut self,
        host: &mut Host<'_, '_>,
        bytes: usize,
    ) -> Poll<Result<Message, StreamError>> {
        match &self.carrier {
            Carrier::Tcp(stream) => {
                ready!(framing::fill(host.sockets, stream, &mut self.arrived, bytes))?
            }
            Carrier::Rdma(_) => ready!(self.collect(host))?,
        }
        Poll::Ready(Ok(wire::message(&self.arrived)))
    }

    pub(crate) fn take(&mut self, host: &mut Host<'_, '_>) {
        self.arrived.clear();
        self.await_message(host);
    }

    /// The stock programs read a message with one call, so it must leave in one piece.
    pub(crate) fn send(
        &mut self,
        host: &mut Host<'_, '_>,
        kind: Kind,
        message: &Message,
    ) -> Result<(), Error> {
        let is_sent = match &self.carrier {
            Carrier::Tcp(stream) => {
                host.sockets.send_slice(stream, &message[..kind.bytes()])? == kind.bytes()
            }
            Carrier::Rdma(connection) => {
                let keys = (kind == Kind::Keys).then(|| Keys::read(message)).transpose()?;
                let keys = keys.map(Keys::to_binary);
                let bytes = keys.as_ref().map_or(&message[..kind.bytes()], |keys| keys);
                let start = self.layout.outbox().start;
                host.rdma.write_region(self.region, start, bytes);
                let work = Work::new(Operation::Send, self.region, start..start + bytes.len());
                self.unsent += 1;
                host.rdma.post(connection, work).is_ok()
            }
        };
        // Only a peer that does not take its answers can fill the queue.
        if is_sent { Ok(()) } else { Err(Error::Protocol) }
    }

    /// Whether closing it now would lose nothing.
    pub(crate) fn is_flushed(&mut self, host: &mut Host<'_, '_>) -> bool {
        let is_lost = self.unsent > 0 && matches!(self.collect(host), Poll::Ready(Err(_)));
        is_lost || self.unsent == 0
    }

    fn await_message(&self, host: &mut Host<'_, '_>) {
        if let Carrier::Rdma(connection) = &self.carrier {
            // A connection that refuses it is closing, and will say why.
            _ = host
                .rdma
                .post(connection, Work::new(Operation::Receive, self.region, self.layout.inbox()));
        }
    }

    fn collect(&mut self, host: &mut Host<'_, '_>) -> Poll<Result<(), StreamError>> {
        let Carrier::Rdma(connection) = &self.carrier else { return Poll::Pending };
        while let Some(finished) = host.rdma.next_finished(connection) {
            match (finished.work.operation, finished.result) {
                (Operation::Receive, Ok(bytes)) => {
                    let mut message = [0; MESSAGE_BYTES];
                    host.rdma.read_region(
                        self.region,
                        finished.work.range.start,
                        &mut message[..bytes],
                    );
                    if let Ok(keys) = message[..bytes].try_into() {
                        message = Keys::from_binary(keys).to_message();
                    }
                    self.arrived = message.into();
                }
                (Operation::Receive, Err(_)) => {}
                _ => self.unsent -= 1,
            }
        }
        match host.rdma.state(connection) {
            _ if !self.arrived.is_empty() => Poll::Ready(Ok(())),
            State::Closed(Closure::Disconnected) => Poll::Ready(Err(StreamError::Finished)),
            State::Closed(_) => Poll::Ready(Err(StreamError::Reset)),
            _ => Poll::Pending,
        }
    }
}

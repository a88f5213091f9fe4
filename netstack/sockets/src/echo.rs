//! The asking side of ICMP echo.

use core::net::IpAddr;

use bareib_platform::Instant;

use crate::icmp::{self, Dialect};
use crate::ip::{Header, Packet};
use crate::outgoing::Draft;
use crate::{Counters, Link, OpenError, Route, Sockets};

/// One ping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EchoRequest {
    /// Who is asked.
    pub peer: IpAddr,
    /// Tells this request from others.
    pub sequence: u16,
    /// The size of its data.
    pub data_bytes: u16,
    /// Whether it must leave in one piece, or not at all. A reply does not tell, and says `false`.
    pub dont_fragment: bool,
}

impl EchoRequest {
    /// A request to `peer`, in fragments if need be.
    pub fn new(peer: IpAddr, sequence: u16, data_bytes: u16) -> Self {
        Self { peer, sequence, data_bytes, dont_fragment: false }
    }
}

/// What became of a ping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EchoEvent {
    /// The reply came.
    Reply {
        /// What it answers.
        request: EchoRequest,
        /// What was left of its hop limit.
        hop_limit: u8,
        /// Whether its data is what was sent.
        intact: bool,
        /// When it arrived.
        at: Instant,
    },
    /// The request was not sent: it is larger than this MTU, and may not be fragmented or is too
    /// large even for that.
    TooLarge {
        /// The request.
        request: EchoRequest,
        /// The largest packet that reaches the peer.
        mtu: usize,
    },
    /// The request was not sent: there is no way to the peer.
    Unreachable(EchoRequest),
}

pub(crate) struct Echo {
    identifier: u16,
    unsent: heapless::Deque<EchoRequest, 16>,
    /// When nobody reads these, the newest are lost.
    events: heapless::Deque<EchoEvent, 32>,
}

impl Sockets {
    /// Sends a ping as soon as the link can. At most 16 wait for that.
    pub fn request_echo(&mut self, request: EchoRequest) -> Result<(), OpenError> {
        self.source_towards_host(request.peer)?;
        self.needs_poll = true;
        self.table.readiness.pingers |= self.table.readiness.caller;
        self.echo.unsent.push_back(request).map_err(|_| OpenError::Exhausted)
    }

    /// The next reply to a ping, or its failure.
    pub fn next_echo_event(&mut self) -> Option<EchoEvent> {
        self.echo.events.pop_front()
    }

    /// Forgets all pings so far. Late replies to them are ignored.
    pub fn forget_echoes(&mut self) {
        self.echo = Echo::new(self.echo.identifier.wrapping_add(1));
    }

    /// Sends the pings that can be sent.
    #[inline]
    pub(crate) fn transmit_echoes(&mut self, now: Instant, link: &mut impl Link) {
        while let Some(&request) = self.echo.unsent.front() {
            match self.send_echo(now, link, request) {
                Ok(true) => {}
                Ok(false) => return,
                Err(failure) => {
                    self.echo.report(failure, &mut self.counters);
                    self.needs_poll = true;
                }
            }
            self.echo.unsent.pop_front();
        }
    }

    /// `Ok(false)` if the request has to wait.
    fn send_echo(
        &mut self,
        now: Instant,
        link: &mut impl Link,
        request: EchoRequest,
    ) -> Result<bool, EchoEvent> {
        let EchoRequest { peer, sequence, data_bytes, dont_fragment } = request;
        let source = self.addresses.source_for(peer).ok_or(EchoEvent::Unreachable(request))?;
        self.addresses.select(link, source);
        let mtu = match link.route(peer) {
            Route::Unreachable => return Err(EchoEvent::Unreachable(request)),
            Route::Wait => return Ok(false),
            Route::Ready { mtu, .. } => mtu,
        };
        let (dialect, identifier) = (Dialect::of(peer), self.echo.identifier);
        let write = |message: &mut [u8]| {
            let words = [
                [dialect.echo_request, 0],
                [0; 2],
                identifier.to_be_bytes(),
                sequence.to_be_bytes(),
            ];
            let (head, data) = message.split_at_mut(icmp::HEADER_BYTES);
            head.copy_from_slice(words.as_flattened());
            data.iter_mut().zip(pattern(sequence)).for_each(|(byte, value)| *byte = value);
        };
        let header = Header::new(source, peer, dialect.protocol);
        let payload_bytes = icmp::HEADER_BYTES + usize::from(data_bytes);
        let draft = Draft { header, payload_bytes, write };
        let fits = draft.packet_bytes() <= mtu;
        if payload_bytes > header.max_payload_bytes() || (dont_fragment && !fits) {
            Err(EchoEvent::TooLarge { request, mtu })
        } else if fits {
            Ok(self.outgoing.send_whole(link, draft, dont_fragment))
        } else {
            Ok(self.outgoing.queue(now, draft))
        }
    }
}

impl Echo {
    pub(crate) fn new(identifier: u16) -> Self {
        Self { identifier, unsent: heapless::Deque::new(), events: heapless::Deque::new() }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn report(&mut self, event: EchoEvent, counters: &mut Counters) {
        counters.echo_events_lost += u64::from(self.events.push_back(event).is_err());
    }

    /// Takes a reply that is at least as long as an ICMP header.
    pub(crate) fn receive_reply(&mut self, now: Instant, packet: &Packet, counters: &mut Counters) {
        let (head, data) = packet.payload.split_at(icmp::HEADER_BYTES);
        let [identifier, sequence] = [4, 6].map(|at| u16::from_be_bytes([head[at], head[at + 1]]));
        if identifier != self.identifier {
            return;
        }
        let reply = EchoEvent::Reply {
            request: EchoRequest::new(packet.header.source, sequence, data.len() as u16),
            hop_limit: packet.header.hop_limit,
            intact: data.iter().zip(pattern(sequence)).all(|(byte, value)| *byte == value),
            at: now,
        };
        self.report(reply, counters);
    }
}

/// Data that differs from ping to ping, and from one 256-byte stretch to the next.
fn pattern(sequence: u16) -> impl Iterator<Item = u8> {
    (usize::from(sequence)..).map(|position| (position + (position >> 8)) as u8)
}

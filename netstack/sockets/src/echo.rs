//! The asking side of ICMP echo. smoltcp answers the requests of others.

use core::net::{IpAddr, Ipv4Addr};

use bareib_platform::Instant;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, Ipv4Repr,
};

use crate::{Counters, Link, OpenError, Route, Sockets, checksum};

const ECHO_HEADER_BYTES: usize = 8;
const HOP_LIMIT: u8 = 64;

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
}

impl EchoRequest {
    /// A request to `peer`.
    pub fn new(peer: IpAddr, sequence: u16, data_bytes: u16) -> Self {
        Self { peer, sequence, data_bytes }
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
    /// The request was not sent: it is larger than this MTU.
    TooLarge {
        /// The request.
        request: EchoRequest,
        /// The largest packet that reaches the peer.
        mtu: usize,
    },
    /// The request was not sent: there is no way to the peer.
    Unreachable(EchoRequest),
}

struct Unsent {
    request: EchoRequest,
    source: Ipv4Addr,
    destination: Ipv4Addr,
}

pub(crate) struct Echo {
    identifier: u16,
    unsent: heapless::Deque<Unsent, 16>,
    /// When nobody reads these, the newest are lost.
    events: heapless::Deque<EchoEvent, 32>,
}

impl Sockets {
    /// Sends a ping as soon as the link can. At most 16 wait for that.
    pub fn request_echo(&mut self, request: EchoRequest) -> Result<(), OpenError> {
        let (source, destination) = self.endpoints(request.peer)?;
        self.has_news = true;
        let unsent = Unsent { request, source, destination };
        self.echo.unsent.push_back(unsent).map_err(|_| OpenError::Exhausted)
    }

    /// The next news of a ping.
    pub fn next_echo_event(&mut self) -> Option<EchoEvent> {
        self.echo.events.pop_front()
    }

    /// Forgets all pings so far. Late replies to them are ignored.
    pub fn forget_echoes(&mut self) {
        self.echo = Echo::new(self.echo.identifier.wrapping_add(1));
    }
}

impl Echo {
    pub(crate) fn new(identifier: u16) -> Self {
        Self { identifier, unsent: heapless::Deque::new(), events: heapless::Deque::new() }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Sends what can be sent, and returns whether any request failed.
    pub(crate) fn transmit(&mut self, link: &mut impl Link, counters: &mut Counters) -> bool {
        let earlier_events = self.events.len();
        while let Some(unsent) = self.unsent.front() {
            let request = unsent.request;
            let bytes = IPV4_HEADER_LEN + ECHO_HEADER_BYTES + usize::from(request.data_bytes);
            match link.route(request.peer) {
                Route::Wait => break,
                Route::Unreachable => self.report(EchoEvent::Unreachable(request), counters),
                Route::Ready { mtu, .. } if bytes > mtu => {
                    self.report(EchoEvent::TooLarge { request, mtu }, counters);
                }
                Route::Ready { .. } => {
                    let Some(mut packet) = link.allocate(bytes) else { break };
                    self.write_request(unsent, &mut packet);
                    link.send(request.peer, packet);
                }
            }
            self.unsent.pop_front();
        }
        self.events.len() > earlier_events
    }

    fn report(&mut self, event: EchoEvent, counters: &mut Counters) {
        counters.echo_events_lost += u64::from(self.events.push_back(event).is_err());
    }

    fn write_request(&self, unsent: &Unsent, bytes: &mut [u8]) {
        let header = Ipv4Repr {
            src_addr: unsent.source,
            dst_addr: unsent.destination,
            next_header: IpProtocol::Icmp,
            payload_len: bytes.len() - IPV4_HEADER_LEN,
            hop_limit: HOP_LIMIT,
        };
        let mut packet = Ipv4Packet::new_unchecked(&mut *bytes);
        header.emit(&mut packet, &ChecksumCapabilities::default());
        let mut message = Icmpv4Packet::new_unchecked(packet.payload_mut());
        message.set_msg_type(Icmpv4Message::EchoRequest);
        message.set_msg_code(0);
        message.set_checksum(0);
        message.set_echo_ident(self.identifier);
        message.set_echo_seq_no(unsent.request.sequence);
        let data = message.data_mut().iter_mut();
        data.zip(pattern(unsent.request.sequence)).for_each(|(byte, value)| *byte = value);
        checksum::fill_transport(bytes);
    }

    pub(crate) fn receive_reply(
        &mut self,
        now: Instant,
        packet: &Ipv4Packet<&[u8]>,
        message: &Icmpv4Packet<&[u8]>,
        counters: &mut Counters,
    ) {
        if message.echo_ident() != self.identifier {
            return;
        }
        let (sequence, data) = (message.echo_seq_no(), message.data());
        let reply = EchoEvent::Reply {
            request: EchoRequest::new(packet.src_addr().into(), sequence, data.len() as u16),
            hop_limit: packet.hop_limit(),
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

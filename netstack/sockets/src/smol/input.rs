//! Hands arriving segments to smoltcp.

use core::net::IpAddr;

use bareib_platform::Instant;
use smoltcp::iface::SocketSet;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr};

use super::clock::to_smoltcp;
use super::device::Exchange;
use super::guard::{self, Repair};
use super::{Engine, Socket};
use crate::ip::Header;
use crate::{Counters, Link};

/// A TCP segment that smoltcp too will find well-formed.
pub(crate) struct Segment<'a>(pub(super) TcpRepr<'a>);

impl<'a> Segment<'a> {
    #[inline]
    pub(crate) fn parse(header: &Header, payload: &'a [u8]) -> Option<Self> {
        let (source, destination) = (header.source.into(), header.destination.into());
        let segment = TcpPacket::new_unchecked(payload);
        let checksums = ChecksumCapabilities::ignored();
        TcpRepr::parse(&segment, &source, &destination, &checksums).ok().map(Self)
    }

    #[inline]
    pub(crate) fn source_port(&self) -> u16 {
        self.0.src_port
    }

    #[inline]
    pub(crate) fn destination_port(&self) -> u16 {
        self.0.dst_port
    }

    #[inline]
    pub(crate) fn data_bytes(&self) -> usize {
        self.0.payload.len()
    }

    /// Whether it is a SYN without an ACK.
    #[inline]
    pub(crate) fn opens_connection(&self) -> bool {
        self.0.control == TcpControl::Syn && self.0.ack_number.is_none()
    }
}

/// Where a segment has left its connection.
pub(crate) enum Phase {
    /// The peer has reset the handshake that it began.
    Abandoned,
    Handshake,
    /// The handshake is over.
    Synchronised {
        has_peer_finished: bool,
    },
    Closed {
        /// Whether the service had ended its data, and the peer has all of it.
        has_delivered_all: bool,
    },
}

impl Engine {
    /// Answers a segment as a closed port does.
    pub(crate) fn refuse(
        &mut self,
        now: Instant,
        (link, counters): (&mut impl Link, &mut Counters),
        peer: IpAddr,
        packet: &[u8],
    ) {
        let mut exchange = Exchange::new(link, peer, self.discard, &mut counters.ip_no_buffer);
        exchange.incoming = Some(packet);
        let mut nobody = SocketSet::new(&mut [][..]);
        self.interfaces.widest().poll_ingress_single(to_smoltcp(now), &mut exchange, &mut nobody);
    }
}

impl Socket {
    /// Whether the segment must be dropped.
    #[inline]
    pub(crate) fn is_unacceptable(&self, is_established: bool, Segment(segment): &Segment) -> bool {
        guard::is_unacceptable(self, is_established, segment)
    }

    /// Learns from a segment. What it returns must go to [`receive`](Self::receive).
    #[inline]
    pub(crate) fn inspect(
        &mut self,
        now: Instant,
        is_established: bool,
        Segment(segment): &Segment,
    ) -> Repair {
        let (state, direct_bytes) = (self.inner().state(), self.acknowledged_direct_bytes(segment));
        self.skipping.note(state, segment);
        let window = match (segment.control, state) {
            (TcpControl::Syn, State::Listen | State::SynSent) => self.congestion.note_syn(segment),
            (TcpControl::Syn | TcpControl::Rst, _) => segment.window_len,
            _ => self.congestion.note_segment(now, segment, self.acknowledgeable_bytes()),
        };
        let mut repair = guard::inspect(self, is_established, segment);
        repair.window.get_or_insert(window);
        repair.sequence.get_or_insert(segment.seq_number);
        repair.direct_bytes = direct_bytes;
        repair
    }

    /// Takes in the packet of a segment that has been inspected, and changes it.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        now: Instant,
        engine: &mut Engine,
        (link, counters): (&mut impl Link, &mut Counters),
        (header, packet): (&Header, &mut [u8]),
        repair: &Repair,
    ) -> Phase {
        let before = self.inner().state();
        repair.apply(header, packet);
        if repair.direct_bytes > 0 {
            self.concede_direct(engine, repair.direct_bytes);
        }
        self.process(now, engine, (link, counters), header.source, packet);
        if repair.direct_bytes > 0 && self.inner().send_queue() > 0 {
            // smoltcp has turned the segment down, and would go on to send the filler.
            let expected = self.skipping.first_unread
                + self.unread_bytes()
                + usize::from(before == State::CloseWait);
            let ack = guard::turn_into_ack(header, packet, expected);
            self.process(now, engine, (link, counters), header.source, ack);
            if self.inner().send_queue() > 0 {
                self.abort();
            }
        } else if repair.detaches_fin {
            let fin = guard::turn_into_fin(header, packet);
            self.process(now, engine, (link, counters), header.source, fin);
        }
        self.heard_at = now;
        match self.inner().state() {
            // The socket must not go on listening: it would keep this handshake's window.
            State::Listen => Phase::Abandoned,
            State::SynSent | State::SynReceived => Phase::Handshake,
            State::Closed => Phase::Closed {
                has_delivered_all: before != State::CloseWait && self.unacknowledged_bytes() == 0,
            },
            state => Phase::Synchronised {
                has_peer_finished: matches!(
                    state,
                    State::CloseWait | State::Closing | State::TimeWait
                ),
            },
        }
    }

    fn process(
        &mut self,
        now: Instant,
        engine: &mut Engine,
        (link, counters): (&mut impl Link, &mut Counters),
        peer: IpAddr,
        packet: &[u8],
    ) {
        let mut exchange = Exchange::new(link, peer, engine.discard, &mut counters.ip_no_buffer);
        exchange.incoming = Some(packet);
        self.brief(&mut exchange.outlet);
        let clock = self.clock_on_arrival(now);
        engine.interfaces.widest().poll_ingress_single(clock, &mut exchange, &mut self.set);
        self.numbers = exchange.outlet.numbers;
    }
}

//! The smoltcp device and interfaces.

use core::net::IpAddr;
use core::num::{NonZeroU16, NonZeroUsize};

use smoltcp::iface::{self, Interface};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::wire::{HardwareAddress, IPV4_HEADER_LEN, TCP_HEADER_LEN, TcpPacket, TcpSeqNumber};

use super::congestion::Sacked;
use super::guard::Numbers;
use super::skipping::translate_back;
use crate::ip::{self, Header, MAX_PACKET_BYTES};
use crate::{Link, Offload, checksum};

/// Joins smoltcp to the link for one exchange with one peer.
pub(super) struct Exchange<'a, L> {
    pub(super) incoming: Option<&'a [u8]>,
    pub(super) outlet: Outlet<'a, L>,
}

/// Where smoltcp's packets go.
pub(super) struct Outlet<'a, L> {
    pub(super) link: &'a mut L,
    pub(super) peer: IpAddr,
    /// Takes a packet for which the link has no room. smoltcp 0.14 forgets a fast retransmit, and
    /// its timer with it, if it is refused a buffer; a packet that is merely lost is sent again.
    pub(super) discard: &'a mut [u8],
    pub(super) discarded: &'a mut u64,
    /// How many bytes have left.
    pub(super) sent_bytes: usize,
    /// How many of the segments among those had left before.
    pub(super) resent: u32,
    /// Those of the connection, kept up to date as its segments leave.
    pub(super) numbers: Numbers,
    /// The least sequence number for a bare acknowledgement, while smoltcp is rewound.
    pub(super) frontier: Option<TcpSeqNumber>,
    /// How far smoltcp's acknowledgement numbers are behind the real ones.
    pub(super) skipped_bytes: i32,
    /// Whether a bare acknowledgement is left to the data that follows at once.
    pub(super) withholds_ack: bool,
    /// Segments that hold nothing else are not sent.
    pub(super) sacked: Option<Sacked<'a>>,
    /// Whether the link fills in checksums.
    pub(super) offloads_checksums: bool,
    /// The size to which the link is to cut the next segment.
    segment_bytes: Option<NonZeroU16>,
}

impl<'a, L> Exchange<'a, L> {
    pub(super) fn new(
        link: &'a mut L,
        peer: IpAddr,
        discard: &'a mut [u8],
        discarded: &'a mut u64,
    ) -> Self {
        let outlet = Outlet {
            link,
            peer,
            discard,
            discarded,
            sent_bytes: 0,
            resent: 0,
            numbers: Numbers::default(),
            frontier: None,
            skipped_bytes: 0,
            withholds_ack: false,
            sacked: None,
            offloads_checksums: false,
            segment_bytes: None,
        };
        Self { incoming: None, outlet }
    }
}

pub(super) struct Incoming<'a>(&'a [u8]);

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<L: Link> phy::TxToken for &mut Outlet<'_, L> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, write: F) -> R {
        if self.withholds_ack && bytes == ip::header_bytes(self.peer) + TCP_HEADER_LEN {
            let result = write(&mut self.discard[..bytes]);
            let segment = TcpPacket::new_unchecked(&self.discard[bytes - TCP_HEADER_LEN..bytes]);
            self.numbers.note_sent(&segment);
            return result;
        }
        let mut packet;
        let result = if let Some(sacked) = self.sacked {
            // smoltcp says which segment it is only by writing it.
            let result = write(&mut self.discard[..bytes]);
            let segment =
                TcpPacket::new_unchecked(&self.discard[ip::header_bytes(self.peer)..bytes]);
            if self.numbers.is_only_data(&segment)
                && sacked.covers(segment.seq_number(), segment.payload().len())
            {
                return result;
            }
            packet = self.link.allocate(bytes);
            packet.iter_mut().for_each(|packet| packet.copy_from_slice(&self.discard[..bytes]));
            result
        } else {
            packet = self.link.allocate(bytes);
            write(packet.as_deref_mut().unwrap_or(&mut self.discard[..bytes]))
        };
        self.sent_bytes += bytes;
        let room = packet.as_deref_mut().unwrap_or(&mut self.discard[..bytes]);
        // smoltcp is shown only TCP, and so sends nothing else.
        let header = Header::read(room);
        let mut segment = TcpPacket::new_unchecked(&mut room[header.bytes()..]);
        match self.frontier.filter(|&frontier| segment.seq_number() < frontier) {
            Some(frontier) if segment.segment_len() == 0 => segment.set_seq_number(frontier),
            Some(_) => self.resent += 1,
            None => {}
        }
        let header_bytes = header.bytes() as u8 + segment.header_len();
        self.numbers.note_sent(&TcpPacket::new_unchecked(segment.as_ref()));
        if self.skipped_bytes != 0 {
            translate_back(&mut segment, self.skipped_bytes);
        }
        let offload = match self.segment_bytes.take() {
            Some(size) => Some(Offload::Segments { header_bytes, segment_bytes: size.get() }),
            None if self.offloads_checksums => Some(Offload::Checksums),
            None => {
                checksum::fill(&header, segment.into_inner());
                if header.source.is_ipv4() {
                    checksum::fill_in_header(room);
                }
                None
            }
        };
        match (packet, offload) {
            (Some(packet), None) => self.link.send(self.peer, packet),
            (Some(packet), Some(offload)) => self.link.send_offloaded(self.peer, packet, offload),
            (None, _) => *self.discarded += 1,
        }
        result
    }

    #[inline]
    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_bytes = meta.segmentation_offload_size;
    }
}

impl<'a, L: Link> phy::Device for Exchange<'a, L> {
    type RxToken<'t>
        = Incoming<'t>
    where
        Self: 't;
    type TxToken<'t>
        = &'t mut Outlet<'a, L>
    where
        Self: 't;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Incoming<'_>, Self::TxToken<'_>)> {
        Some((Incoming(self.incoming.take()?), &mut self.outlet))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Self::TxToken<'_>> {
        Some(&mut self.outlet)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        Sizes::WIDEST.describe()
    }
}

/// How large the packets are that smoltcp makes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Sizes {
    mtu: usize,
    /// The largest IPv4 packet, if the link cuts those into segments.
    pub(super) large_send_bytes: Option<NonZeroUsize>,
}

impl Sizes {
    pub(super) const WIDEST: Self = Self { mtu: MAX_PACKET_BYTES, large_send_bytes: None };

    /// A large send holds whole segments, so that none in its middle is short.
    #[inline]
    pub(super) fn new(mtu: usize, large_send_bytes: Option<usize>) -> Self {
        const HEADERS_BYTES: usize = IPV4_HEADER_LEN + TCP_HEADER_LEN;
        let large_send_bytes = large_send_bytes.filter(|&bytes| bytes > mtu).and_then(|bytes| {
            let bytes = bytes.min(MAX_PACKET_BYTES);
            NonZeroUsize::new(bytes - (bytes - HEADERS_BYTES) % (mtu - HEADERS_BYTES))
        });
        Self { mtu, large_send_bytes }
    }

    fn describe(self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.mtu;
        capabilities.segmentation.tcpv4 = self.large_send_bytes;
        // The link does these, or else the `checksum` module, several times as fast.
        capabilities.checksum.ipv4 = Checksum::None;
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

pub(super) enum NoToken {}

impl phy::TxToken for NoToken {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, _: usize, _: F) -> R {
        match self {}
    }
}

/// As a device, it only tells a new interface these sizes.
impl phy::Device for Sizes {
    type RxToken<'t> = Incoming<'t>;
    type TxToken<'t> = NoToken;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Incoming<'_>, NoToken)> {
        None
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<NoToken> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.describe()
    }
}

/// One smoltcp interface for each MTU in use.
///
/// An interface has a single MTU, fixed for life, but holds no state of a connection. So each
/// connection transmits through the one that fits its peer just then, which sets both the segment
/// size that it offers and the one that it sends, also when the path changes under it.
pub(super) struct Interfaces {
    by_sizes: heapless::Vec<(Sizes, Interface), 8>,
    random: fastrand::Rng,
}

impl Interfaces {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self { by_sizes: heapless::Vec::new(), random }
    }

    /// The interface for work in which the MTU plays no part.
    pub(super) fn widest(&mut self) -> &mut Interface {
        self.with_sizes(Sizes::WIDEST)
    }

    #[inline]
    pub(super) fn with_sizes(&mut self, sizes: Sizes) -> &mut Interface {
        let known = self.by_sizes.iter().position(|(known, _)| *known == sizes);
        let index = known.unwrap_or_else(|| self.add(sizes));
        &mut self.by_sizes[index].1
    }

    #[cold]
    fn add(&mut self, mut sizes: Sizes) -> usize {
        let mut config = iface::Config::new(HardwareAddress::Ip);
        config.random_seed = self.random.u64(..);
        let mut interface = Interface::new(config, &mut sizes, smoltcp::time::Instant::ZERO);
        // This layer checks addresses itself, and smoltcp does no routing on this medium.
        interface.set_any_ip(true);
        if self.by_sizes.is_full() {
            self.by_sizes.pop();
        }
        self.by_sizes.extend([(sizes, interface)]);
        self.by_sizes.len() - 1
    }
}

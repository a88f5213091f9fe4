//! The smoltcp device and interfaces, and the clock that they run on.

use core::net::IpAddr;

use bareib_platform::Instant;
use smoltcp::iface::{self, Interface};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::wire::{HardwareAddress, TcpPacket};

use crate::guard::Numbers;
use crate::ip::Header;
use crate::{Link, checksum};

/// The largest packet that IPv4 can describe.
pub(crate) const MAX_PACKET_BYTES: usize = u16::MAX as usize;

/// How much faster than ours smoltcp's clock runs. Its shortest retransmission timeout is a fixed
/// second, which this turns into the 200 ms that Linux has.
const CLOCK_RATE: u64 = 5;
const NANOS_PER_TICK: u64 = 1000 / CLOCK_RATE;

pub(crate) fn to_smoltcp(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / NANOS_PER_TICK) as i64)
}

pub(crate) fn from_smoltcp(at: smoltcp::time::Instant) -> Instant {
    Instant::from_nanos((at.total_micros().max(0) as u64).saturating_mul(NANOS_PER_TICK))
}

pub(crate) fn smoltcp_duration(duration: core::time::Duration) -> smoltcp::time::Duration {
    (duration * CLOCK_RATE as u32).into()
}

/// Joins smoltcp to the link for one exchange with one peer.
pub(crate) struct Exchange<'a, L> {
    pub(crate) incoming: Option<&'a [u8]>,
    pub(crate) outlet: Outlet<'a, L>,
}

/// Where smoltcp's packets go.
pub(crate) struct Outlet<'a, L> {
    pub(crate) link: &'a mut L,
    pub(crate) peer: IpAddr,
    /// Takes a packet for which the link has no room. smoltcp 0.14 forgets a fast retransmit, and
    /// its timer with it, if it is refused a buffer; a packet that is merely lost is sent again.
    pub(crate) discard: &'a mut [u8],
    pub(crate) discarded: &'a mut u64,
    /// How many bytes have left.
    pub(crate) sent_bytes: usize,
    /// Those of the connection, kept up to date as its segments leave.
    pub(crate) numbers: Numbers,
}

impl<'a, L> Exchange<'a, L> {
    pub(crate) fn new(
        link: &'a mut L,
        peer: IpAddr,
        discard: &'a mut [u8],
        discarded: &'a mut u64,
    ) -> Self {
        let outlet =
            Outlet { link, peer, discard, discarded, sent_bytes: 0, numbers: Numbers::default() };
        Self { incoming: None, outlet }
    }
}

pub(crate) struct Incoming<'a>(&'a [u8]);

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<L: Link> phy::TxToken for &mut Outlet<'_, L> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, write: F) -> R {
        self.sent_bytes += bytes;
        let mut packet = self.link.allocate(bytes);
        let room = packet.as_deref_mut().unwrap_or(&mut self.discard[..bytes]);
        let result = write(room);
        // smoltcp is shown only TCP, and so sends nothing else.
        let header = Header::read(room);
        let segment = &mut room[header.bytes()..];
        self.numbers.note_sent(&TcpPacket::new_unchecked(&*segment));
        checksum::fill(&header, segment);
        match packet {
            Some(packet) => self.link.send(self.peer, packet),
            None => *self.discarded += 1,
        }
        result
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
        capabilities(MAX_PACKET_BYTES)
    }
}

fn capabilities(mtu: usize) -> DeviceCapabilities {
    let mut capabilities = DeviceCapabilities::default();
    capabilities.medium = Medium::Ip;
    capabilities.max_transmission_unit = mtu;
    // The `checksum` module does these, several times as fast.
    capabilities.checksum.ipv4 = Checksum::Tx;
    capabilities.checksum.tcp = Checksum::None;
    capabilities
}

/// A device that only tells a new interface its MTU.
struct MtuOnly(usize);

enum NoToken {}

impl phy::TxToken for NoToken {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, _: usize, _: F) -> R {
        match self {}
    }
}

impl phy::Device for MtuOnly {
    type RxToken<'t> = Incoming<'t>;
    type TxToken<'t> = NoToken;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Incoming<'_>, NoToken)> {
        None
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<NoToken> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        capabilities(self.0)
    }
}

/// One smoltcp interface for each MTU in use.
///
/// An interface has a single MTU, fixed for life, but holds no state of a connection. So each
/// connection transmits through the one that fits its peer just then, which sets both the segment
/// size that it offers and the one that it sends, also when the path changes under it.
pub(crate) struct Interfaces {
    by_mtu: heapless::Vec<(usize, Interface), 6>,
    random: fastrand::Rng,
}

impl Interfaces {
    pub(crate) fn new(random: fastrand::Rng) -> Self {
        Self { by_mtu: heapless::Vec::new(), random }
    }

    /// The interface for work in which the MTU plays no part.
    pub(crate) fn widest(&mut self) -> &mut Interface {
        self.with_mtu(MAX_PACKET_BYTES)
    }

    #[inline]
    pub(crate) fn with_mtu(&mut self, mtu: usize) -> &mut Interface {
        let known = self.by_mtu.iter().position(|(known, _)| *known == mtu);
        let index = known.unwrap_or_else(|| self.add(mtu));
        &mut self.by_mtu[index].1
    }

    #[cold]
    fn add(&mut self, mtu: usize) -> usize {
        let mut config = iface::Config::new(HardwareAddress::Ip);
        config.random_seed = self.random.u64(..);
        let mut interface = Interface::new(config, &mut MtuOnly(mtu), smoltcp::time::Instant::ZERO);
        // This layer checks addresses itself, and smoltcp does no routing on this medium.
        interface.set_any_ip(true);
        if self.by_mtu.is_full() {
            self.by_mtu.pop();
        }
        self.by_mtu.extend([(mtu, interface)]);
        self.by_mtu.len() - 1
    }
}

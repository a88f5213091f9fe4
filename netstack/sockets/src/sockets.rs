//! The layer's state.

use bareib_platform::{Arena, Instant, OutOfMemory, counters};

use crate::device::{Interfaces, MAX_PACKET_BYTES};
use crate::echo::Echo;
use crate::stream::Listening;
use crate::table::Table;
use crate::{Addresses, Config, InterfaceAddress};

/// The most ports that services can listen on.
const MAX_LISTENERS: usize = 16;

counters! {
    /// What the IP layer has dropped or given up, by cause.
    pub struct Counters {
        /// Packets that are not well-formed IPv4, TCP or ICMP.
        ip_malformed,
        /// Packets with a wrong IPv4, TCP or ICMP checksum.
        ip_bad_checksum,
        /// Packets for another address, or from one that no host can have.
        ip_not_for_us,
        /// Fragments, which are not reassembled.
        ip_fragments,
        /// Replies for which the link had no buffer.
        ip_no_buffer,
        /// Connection attempts ignored because the backlog or the pool was full.
        tcp_backlog_full,
        /// Connections given up because the peer fell silent.
        tcp_timeouts,
        /// Half-open or closing connections that had to make room for a new one.
        tcp_evictions,
        /// Segments that came before our SYN had left, or from far outside any window.
        tcp_unacceptable,
        /// News of pings that found the queue of unread news full.
        echo_events_lost,
    }
}

/// All TCP connections of one machine, and its ICMP echo.
///
/// Services open, read and write connections, which only touches their buffers. The owner of the
/// link moves the packets, with [`receive`](Self::receive) and [`transmit`](Self::transmit).
pub struct Sockets {
    pub(crate) address: Option<InterfaceAddress>,
    pub(crate) nodelay: bool,
    pub(crate) table: Table,
    pub(crate) listeners: heapless::Vec<Listening, MAX_LISTENERS>,
    pub(crate) interfaces: Interfaces,
    pub(crate) echo: Echo,
    pub(crate) discard: &'static mut [u8],
    /// Holds an arriving packet that has to be changed.
    pub(crate) scratch: &'static mut [u8],
    pub(crate) random: fastrand::Rng,
    /// When to offer the link again what it could not take.
    pub(crate) retry_at: Option<Instant>,
    /// Whether something has been queued that the link has not yet been offered.
    pub(crate) has_news: bool,
    pub(crate) counters: Counters,
}

impl Sockets {
    /// Takes all buffers from `arena`. `seed` picks ports and sequence numbers.
    ///
    /// # Panics
    ///
    /// If the pools hold more than 1024 connections together.
    pub fn new(arena: &mut Arena, config: &Config, seed: u64) -> Result<Self, OutOfMemory> {
        let mut random = fastrand::Rng::with_seed(seed);
        Ok(Self {
            address: config.address,
            nodelay: config.nodelay,
            table: Table::new(arena, config)?,
            listeners: heapless::Vec::new(),
            interfaces: Interfaces::new(config.address, random.fork()),
            echo: Echo::new(random.u16(..)),
            discard: arena.bytes(MAX_PACKET_BYTES)?,
            scratch: arena.bytes(MAX_PACKET_BYTES)?,
            random,
            retry_at: None,
            has_news: false,
            counters: Counters::default(),
        })
    }

    /// Replaces our addresses.
    pub fn set_addresses(&mut self, addresses: &Addresses) {
        if self.address != addresses.v4 {
            self.address = addresses.v4;
            self.interfaces = Interfaces::new(addresses.v4, self.random.fork());
        }
    }

    /// What has been dropped.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How many connections hold buffers, including those that are opening or closing.
    pub fn connections_in_use(&self) -> usize {
        self.table.in_use()
    }

    /// Notes that a connection may have something to send.
    #[inline]
    pub(crate) fn touch(&mut self, index: usize) {
        self.table.enqueue(index);
        self.has_news = true;
    }
}

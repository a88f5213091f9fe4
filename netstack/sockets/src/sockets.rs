//! The layer's state.

use core::net::{IpAddr, Ipv6Addr};

use bareib_platform::{Arena, Instant, OutOfMemory, counters};

use crate::addresses::OwnAddresses;
use crate::connection::Owner;
use crate::echo::Echo;
use crate::firewall::Denials;
use crate::gro::Gro;
use crate::held::HeldPackets;
use crate::icmp::ErrorLimit;
use crate::ip::MAX_PAYLOAD_BYTES;
use crate::opening::Listening;
use crate::outgoing::Outgoing;
use crate::reassembly::Reassembly;
use crate::shares::{HeldSyn, MAX_HELD_SYNS};
use crate::smol::Engine;
use crate::smol::wire::IPV6_HEADER_LEN;
use crate::table::Table;
use crate::udp::Udp;
use crate::{Addresses, BufferSize, Config, Firewall, StreamError};

/// The most ports that services can listen on.
pub(crate) const MAX_LISTENERS: usize = 32;

counters! {
    /// What the IP layer has dropped or given up, by cause.
    pub struct Counters {
        /// Packets that are not well-formed IP, TCP, UDP or ICMP.
        ip_malformed,
        /// Packets with a wrong IPv4, TCP, UDP or ICMP checksum.
        ip_bad_checksum,
        /// Packets for another address, or from one that no host can have.
        ip_wrong_address,
        /// Packets of an unknown protocol, or with an IPv6 extension that may not be skipped.
        ip_unsupported,
        /// Fragments that found every reassembly buffer busy.
        ip_fragments_no_room,
        /// Fragments that had arrived before.
        ip_fragments_repeated,
        /// Datagrams whose fragments overlapped, or disagreed about the length.
        ip_reassembly_conflicts,
        /// Datagrams given up because a fragment did not arrive in time.
        ip_reassembly_abandoned,
        /// Replies for which there was no buffer.
        ip_no_buffer,
        /// Datagrams that found no way to their peer in time.
        ip_unsent,
        /// ICMP messages other than echo, and pings to a broadcast address.
        icmp_ignored: routine,
        /// ICMP errors that the rate limit held back.
        icmp_errors_withheld,
        /// Datagrams for a port that is not bound.
        udp_no_port,
        /// Datagrams from an address that is not allowed at their port.
        udp_denied,
        /// Datagrams that found too many others unread.
        udp_queue_full,
        /// Datagrams that their service had no use for, such as those of no iperf test.
        udp_unwanted,
        /// Datagrams that the echo service left unanswered, as they could start a loop.
        udp_echo_ignored,
        /// Connections that ended because their address was taken away.
        tcp_address_lost,
        /// Connection attempts from an address that is not allowed at their port.
        tcp_denied,
        /// Connection attempts ignored because the backlog or the pool was full.
        tcp_backlog_full,
        /// Connections given up because the peer fell silent.
        tcp_timeouts,
        /// Connections that made room for a new one: half-open, closing, or over their address's share.
        tcp_evictions,
        /// Segments that came before our SYN had left, or from far outside any window.
        tcp_unacceptable,
        /// Segments that GRO merged with the one before.
        tcp_coalesced: routine,
        /// Bytes that services read straight from the link's buffers.
        tcp_bytes_read_in_place: routine,
        /// Bytes that were sent straight from services' buffers.
        tcp_bytes_sent_direct: routine,
        /// Loss recoveries that SACK blocks or duplicate ACKs started.
        tcp_repairs,
        /// Segments retransmitted because the retransmission timeout (RTO) expired.
        tcp_probes: routine,
        /// Outcomes of pings that found the queue of unread ones full.
        echo_events_lost,
    }
}

/// All TCP connections and UDP ports of one machine, and its ICMP echo.
///
/// Services open, read and write connections, which only touches their buffers. The owner of the
/// link moves the packets, with [`receive`](Self::receive) and [`transmit`](Self::transmit).
pub struct Sockets {
    pub(crate) addresses: OwnAddresses,
    pub(crate) nodelay: bool,
    pub(crate) stretches_acks: bool,
    pub(crate) table: Table,
    pub(crate) listeners: heapless::Vec<Listening, MAX_LISTENERS>,
    pub(crate) firewall: Firewall,
    pub(crate) changing_rules: crate::ChangingRules,
    pub(crate) denials: Denials,
    pub(crate) held_syns: heapless::Vec<HeldSyn, MAX_HELD_SYNS>,
    pub(crate) engine: Engine,
    pub(crate) held: HeldPackets,
    pub(crate) echo: Echo,
    pub(crate) udp: Udp,
    pub(crate) outgoing: Outgoing,
    pub(crate) reassembly: Reassembly,
    /// `None` if GRO is off.
    pub(crate) gro: Option<Gro>,
    pub(crate) error_limit: ErrorLimit,
    /// Holds an arriving packet that has to be changed.
    pub(crate) scratch: &'static mut [u8],
    pub(crate) random: fastrand::Rng,
    /// When to offer the link again what it could not take.
    pub(crate) retry_at: Option<Instant>,
    /// Whether something has been queued that the link has not yet been offered.
    pub(crate) needs_poll: bool,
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
        let large = config.large_datagrams.max(1);
        let mut addresses = OwnAddresses::default();
        addresses.interfaces[0].v4 = config.address;
        Ok(Self {
            addresses,
            nodelay: config.nodelay,
            stretches_acks: config.thin_acks,
            table: Table::new(arena, config)?,
            listeners: heapless::Vec::new(),
            firewall: Firewall::default(),
            changing_rules: Default::default(),
            denials: Denials::default(),
            held_syns: heapless::Vec::new(),
            engine: Engine::new(arena, config.direct, random.fork())?,
            held: HeldPackets::new(arena)?,
            echo: Echo::new(random.u16(..)),
            udp: Udp::new(arena, large)?,
            outgoing: Outgoing::new(arena, large, random.fork().u32(..))?,
            reassembly: Reassembly::new(arena, large)?,
            gro: config.coalesce.then(|| Gro::new(arena)).transpose()?,
            error_limit: ErrorLimit::default(),
            scratch: arena.bytes(IPV6_HEADER_LEN + MAX_PAYLOAD_BYTES)?,
            random,
            retry_at: None,
            needs_poll: false,
            counters: Counters::default(),
        })
    }

    /// Replaces our addresses. Connections on one that is gone end at once, with
    /// [`StreamError::AddressLost`].
    pub fn set_addresses(&mut self, addresses: &Addresses) {
        self.set_addresses_of(0, addresses);
    }

    /// The same for one of a link's several interfaces.
    ///
    /// # Panics
    ///
    /// If `interface` is not below [`MAX_INTERFACES`](crate::MAX_INTERFACES).
    pub fn set_addresses_of(&mut self, interface: usize, addresses: &Addresses) {
        if self.addresses.interfaces[interface] == *addresses {
            return;
        }
        self.addresses.interfaces[interface].clone_from(addresses);
        for index in 0..self.table.slots.len() {
            let slot = &mut self.table.slots[index];
            if slot.owner != Owner::Pool
                && self.addresses.interface_of(slot.key.local.ip()) != Some(slot.interface)
            {
                self.counters.tcp_address_lost += u64::from(slot.socket.is_open());
                slot.fail(StreamError::AddressLost);
                self.touch(index);
            }
        }
    }

    /// The address that each other interface has in place of `own`, for a service that tells its
    /// clients of all the ways to it. Link-local addresses mean nothing on another link, and have none.
    pub fn other_addresses(&self, own: IpAddr) -> impl Iterator<Item = IpAddr> + '_ {
        let is_link_local = |address: &Ipv6Addr| address.is_unicast_link_local();
        let own_interface = self.addresses.interface_of(own);
        let others = self.addresses.interfaces.iter().enumerate();
        others.filter(move |(index, _)| Some(*index) != own_interface).filter_map(move |(_, it)| {
            match own {
                IpAddr::V4(_) => it.v4.map(|it| it.address().into()),
                IpAddr::V6(own) if is_link_local(&own) => None,
                IpAddr::V6(_) => it.v6.iter().find(|it| !is_link_local(it)).map(|&it| it.into()),
            }
        })
    }

    /// What has been dropped.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How many connections hold buffers, including those that are opening or closing.
    pub fn connections_in_use(&self) -> usize {
        self.table.in_use()
    }

    /// How many connections of that size there can be.
    pub fn max_connections(&self, size: BufferSize) -> usize {
        self.table.pool(size).len()
    }

    /// How many more connections of that size there can be before one has to make room.
    pub fn vacancies(&self, size: BufferSize) -> usize {
        let slots = self.table.slots_of(size);
        slots.filter(|(_, slot)| slot.owner == Owner::Pool || slot.is_spent()).count()
    }

    /// How often a connection has been looked at, by a timer, for a turn to send, or by a service that
    /// reads. Idle connections add to it only for their keep-alives.
    pub fn visits(&self) -> u64 {
        self.table.visits
    }

    /// Notes that a connection may have something to send.
    #[inline]
    pub(crate) fn touch(&mut self, index: usize) {
        self.table.enqueue(index);
        self.needs_poll = true;
    }
}

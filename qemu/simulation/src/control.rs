//! Making and reading what nodes say about addresses and groups.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use bareib_infiniband::wire::mad::{Mad, leading};
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::wire::sa::{MEMBER_RECORD, MemberRecord, SaData};
use bareib_ipoib::wire::discovery::Discovery;
use bareib_ipoib::wire::{Arp, EtherType, Header};

use crate::forge::contents;
use crate::{Host, HostId, World, management_datagram};

/// Time for a new link's announcements and router solicitations, and for leaving the routers' group.
const SETTLING_TIME: Duration = Duration::from_secs(45);

impl World {
    /// Runs until every link is up, and has said all that a new link says.
    #[track_caller]
    pub fn settle(&mut self) {
        self.await_links();
        self.run_for(SETTLING_TIME);
    }

    /// Makes `arp` arrive at `to`, as a datagram from `from`.
    pub fn forge_arp(&self, from: HostId, to: HostId, arp: Arp) {
        self.forge(from, to, &frame(EtherType::ARP, &arp.to_bytes()));
    }

    /// Makes `discovery` arrive at `to`, as a datagram from `from`.
    pub fn forge_discovery(&self, from: HostId, to: HostId, discovery: &Discovery) {
        self.forge(from, to, &discovery_frame(discovery));
    }

    /// Whether one echo request for `address` is answered within a tenth of a second.
    #[track_caller]
    pub fn reaches(&mut self, from: HostId, address: impl Into<IpAddr>) -> bool {
        self.command(from, &format!("ping -c 1 -W 0.1 {}", address.into())).0 == 0
    }
}

impl Host {
    /// The link-local address that goes with the port in use.
    #[track_caller]
    pub fn link_local(&self) -> Ipv6Addr {
        self.link_info().hardware.link_local()
    }

    /// How often the console has shown `text`.
    pub fn mentions(&self, text: &str) -> usize {
        self.transcript().matches(text).count()
    }
}

/// A frame that holds `discovery`.
pub fn discovery_frame(discovery: &Discovery) -> Vec<u8> {
    frame(EtherType::IPV6, &discovery.to_bytes())
}

/// The ARP in a packet.
pub fn arp_packet(packet: &Packet<'_>) -> Option<Arp> {
    Arp::parse(contents(packet, EtherType::ARP)?)
}

/// The neighbour discovery in a packet.
pub fn discovery_packet(packet: &Packet<'_>) -> Option<Discovery> {
    Discovery::parse(contents(packet, EtherType::IPV6)?)
}

/// A join, a leave or the answer to either, and the record in it.
pub fn membership_packet(packet: &Packet<'_>) -> Option<(Mad, MemberRecord)> {
    let mad = management_datagram(packet).filter(|mad| mad.attribute == MEMBER_RECORD)?;
    Some((mad, MemberRecord::from_bytes(&leading(&SaData::from_bytes(&mad.data).record))))
}

fn frame(kind: EtherType, packet: &[u8]) -> Vec<u8> {
    [&Header { kind }.to_bytes(), packet].concat()
}

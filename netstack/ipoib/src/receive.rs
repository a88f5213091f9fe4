//! The way up: completions and connection requests.

use bareib_infiniband::management::Datagram;
use bareib_infiniband::verbs::{Arrival, Completion, ReceiveQueue, Verbs, WorkError};
use bareib_infiniband::wire::cm::RejectReason;
use bareib_infiniband::wire::mad::padded;
use bareib_infiniband::wire::packet::Grh;
use bareib_sockets::Checksums;

use crate::wire::discovery::Discovery;
use crate::wire::{EtherType, Header, PrivateData};
use crate::{Attached, Ipoib};

impl<V: Verbs> Attached<'_, V> {
    /// Takes back one of the interface's buffers. If it holds an IP packet, `deliver` reads that in
    /// place, and may reply through the link that it is given.
    #[inline]
    pub fn complete(
        &mut self,
        completion: Completion,
        deliver: impl FnOnce(&mut Self, &mut [u8], Checksums),
    ) {
        match completion {
            Completion::Sent { buffer, result, .. } => {
                self.ipoib.outbox.recycle(buffer);
                self.ipoib.counters.tx_errors += u64::from(result.is_err());
                self.ipoib.may_drain = true;
            }
            Completion::Received { queue, mut buffer, result } => {
                let is_connected = matches!(queue, ReceiveQueue::Shared(_));
                match result {
                    Ok(arrival) => self.receive(&mut buffer, arrival, is_connected, deliver),
                    Err(WorkError::Flushed) => {}
                    Err(WorkError::Length) => self.ipoib.counters.rx_too_large += 1,
                    Err(_) => self.ipoib.counters.rx_errors += 1,
                }
                match is_connected {
                    true => self.ipoib.connected_buffers.put(buffer),
                    false => self.ipoib.datagram_buffers.put(buffer),
                }
            }
            _ => unreachable!("the interface posts only sends and receives"),
        }
    }

    /// Takes in a message for the connection manager.
    pub fn receive_management(&mut self, datagram: &Datagram) {
        let Ipoib { connections, bringup, .. } = self.ipoib;
        connections.receive(self.now, self.verbs, self.management, datagram, |request| {
            let listening = bringup.link.ok().map(|uplink| uplink.info).filter(|own| {
                own.hardware.connected
                    && own.hardware.offers(request.service)
                    && (own.port, own.pkey.full()) == (datagram.port, request.pkey.full())
            });
            let own = listening.ok_or(RejectReason::INVALID_SERVICE_ID)?;
            Ok(padded(PrivateData::offer(own.hardware).to_bytes()))
        });
        self.ipoib.review_soon();
    }

    #[inline]
    fn receive(
        &mut self,
        buffer: &mut [u8],
        arrival: Arrival,
        is_connected: bool,
        deliver: impl FnOnce(&mut Self, &mut [u8], Checksums),
    ) {
        let counters = &mut self.ipoib.counters;
        let start = if is_connected {
            counters.rx_connected += 1;
            self.ipoib.connections.note_traffic(self.now, arrival.qp);
            0
        } else {
            counters.rx_datagrams += 1;
            self.ipoib.heard.note(self.now, arrival.source_lid, arrival.source_qpn);
            Grh::BYTES
        };
        let frame = buffer.get_mut(start..arrival.bytes).unwrap_or_default();
        counters.rx_bytes += frame.len() as u64;
        let Some((header, packet)) = frame.split_first_chunk_mut() else {
            return counters.rx_malformed += 1;
        };
        let lid = (!is_connected).then_some(arrival.source_lid);
        match Header::from_bytes(header).kind {
            EtherType::IPV6 if Discovery::claims(packet) => self.receive_discovery(packet, lid),
            EtherType::IPV4 | EtherType::IPV6 => {
                let is_verified = arrival.has_good_checksums && self.ipoib.config.checksum_offload;
                counters.rx_checksums_offloaded += u64::from(is_verified);
                deliver(
                    self,
                    packet,
                    if is_verified { Checksums::Verified } else { Checksums::Unknown },
                );
            }
            EtherType::ARP => self.receive_arp(packet, lid),
            _ => counters.rx_unsupported += 1,
        }
    }
}

//! The way up: completions and connection requests.

use core::ops::Range;

use bareib_infiniband::management::Datagram;
use bareib_infiniband::verbs::{Arrival, Completion, ReceiveQueue, Verbs, WorkError};
use bareib_infiniband::wire::cm::RejectReason;
use bareib_infiniband::wire::mad::padded;
use bareib_infiniband::wire::packet::Grh;
use bareib_platform::DmaBuffer;
use bareib_sockets::{Checksums, Inbound};

use crate::interface::CONNECTED_BUFFER_BYTES;
use crate::wire::discovery::Discovery;
use crate::wire::{EtherType, Header, PrivateData};
use crate::{Attached, Ipoib};

impl Ipoib {
    /// Whether `completion` is for this interface.
    #[inline]
    pub fn is_addressee(&self, completion: &Completion) -> bool {
        match *completion {
            Completion::Sent { qp, .. } => {
                qp == self.bringup.qp || self.connections.index_of(qp).is_some()
            }
            Completion::Received { queue, .. } => {
                [ReceiveQueue::Own(self.bringup.qp), ReceiveQueue::Shared(self.srq)]
                    .contains(&queue)
            }
            _ => false,
        }
    }

    /// Takes back the buffer of a packet from [`Attached::take_packet`].
    #[inline]
    pub fn recycle(&mut self, buffer: DmaBuffer) {
        match buffer.capacity() {
            CONNECTED_BUFFER_BYTES => self.connected_buffers.put(buffer),
            _ => self.datagram_buffers.put(buffer),
        }
    }
}

impl<V: Verbs> Attached<'_, V> {
    /// Takes back one of the interface's buffers. If it holds an IP packet, `deliver` reads that in
    /// place, and may reply through the link that it is given.
    #[inline]
    pub fn complete(
        &mut self,
        completion: Completion,
        deliver: impl FnOnce(&mut Self, &mut [u8], Checksums),
    ) {
        if let Some(Inbound { mut buffer, range, checksums }) = self.take_packet(completion) {
            deliver(self, &mut buffer[range], checksums);
            self.ipoib.recycle(buffer);
        }
    }

    /// The same, but an IP packet is handed out with its buffer, which must be
    /// [recycled](Ipoib::recycle).
    #[inline]
    pub fn take_packet(&mut self, completion: Completion) -> Option<Inbound> {
        match completion {
            Completion::Sent { buffer, result, .. } => {
                self.ipoib.outbox.recycle(buffer);
                self.ipoib.counters.tx_errors += u64::from(result.is_err());
                self.ipoib.may_drain = true;
            }
            Completion::Received { queue, buffer, result } => {
                let is_connected = matches!(queue, ReceiveQueue::Shared(_));
                match result.map(|arrival| self.receive(&buffer, arrival, is_connected)) {
                    Ok(Some((range, checksums))) => {
                        return Some(Inbound { buffer, range, checksums });
                    }
                    Ok(None) | Err(WorkError::Flushed) => {}
                    Err(WorkError::Length) => self.ipoib.counters.rx_too_large += 1,
                    Err(_) => self.ipoib.counters.rx_errors += 1,
                }
                self.ipoib.recycle(buffer);
            }
            _ => unreachable!("the interface posts only sends and receives"),
        }
        None
    }

    /// Takes the adapter's next completion if that is a datagram for this interface, and then does
    /// as [`take_packet`](Self::take_packet).
    #[inline(always)]
    pub fn take_next_datagram(&mut self) -> Option<Option<Inbound>> {
        let (buffer, arrival) = self.verbs.next_datagram(self.ipoib.bringup.qp)?;
        let Some((range, checksums)) = self.receive(&buffer, arrival, false) else {
            self.ipoib.recycle(buffer);
            return Some(None);
        };
        Some(Some(Inbound { buffer, range, checksums }))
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

    /// Returns where the IP packet is, if the frame has one.
    #[inline(always)]
    fn receive(
        &mut self,
        buffer: &[u8],
        arrival: Arrival,
        is_connected: bool,
    ) -> Option<(Range<usize>, Checksums)> {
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
        let frame = buffer.get(start..arrival.bytes).unwrap_or_default();
        counters.rx_bytes += frame.len() as u64;
        let Some((header, packet)) = frame.split_first_chunk() else {
            counters.rx_malformed += 1;
            return None;
        };
        let lid = (!is_connected).then_some(arrival.source_lid);
        match Header::from_bytes(header).kind {
            EtherType::IPV6 if Discovery::claims(packet) => self.receive_discovery(packet, lid),
            EtherType::IPV4 | EtherType::IPV6 => {
                let is_verified = arrival.has_good_checksums && self.ipoib.config.checksum_offload;
                counters.rx_checksums_offloaded += u64::from(is_verified);
                let checksums = if is_verified { Checksums::Verified } else { Checksums::Unknown };
                return Some((start + Header::BYTES..arrival.bytes, checksums));
            }
            EtherType::ARP => self.receive_arp(packet, lid),
            _ => counters.rx_unsupported += 1,
        }
        None
    }
}

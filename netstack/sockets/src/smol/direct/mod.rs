//! Sending straight from services' buffers, which smoltcp cannot do.
//!
//! A connection's [`DirectQueue`] follows whatever smoltcp's send buffer holds. This module makes its
//! segments. Just before smoltcp is shown their acknowledgement, it is given as many bytes of filler,
//! which costs no copy, and which it drops at once. After a loss the bytes in flight are copied into
//! its buffer after all, so that loss recovery is the same as for any other data.

mod queue;

use core::ops::Range;

use bareib_checksum::{copy_and_sum, sum};
use bareib_platform::{DmaBuffer, Instant};
use smoltcp::wire::{IpProtocol, TCP_HEADER_LEN, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use self::queue::PAGE_BYTES;
pub(super) use self::queue::{DirectQueue, Spares};
use super::{Engine, Path, Socket};
use crate::ip::Header;
use crate::stream::copy;
use crate::{Counters, Link, MIN_DIRECT_BYTES, Offload, checksum};

impl Socket {
    /// Queues `head`, and then `range` of `buffer`, which is swapped for a spare. Returns whether it has.
    pub(crate) fn write_buffer(
        &mut self,
        Engine { spares, .. }: &mut Engine,
        head: &[u8],
        buffer: &mut DmaBuffer,
        range: Range<usize>,
    ) -> bool {
        let is_like_a_spare = buffer.capacity() == spares.buffer_bytes
            && buffer.address().0.is_multiple_of(PAGE_BYTES as u64);
        if range.len() < MIN_DIRECT_BYTES
            || range.end > buffer.capacity()
            || !is_like_a_spare
            || spares.buffers.idle() == 0
        {
            return false;
        }
        if self.direct.is_none() {
            self.direct = spares.queues.pop_newest();
        }
        let Some(queue) = self.direct.as_mut().filter(|it| it.can_keep(head.len())) else {
            return false;
        };
        let spare = spares.buffers.take().expect("one is idle");
        queue.keep(head, core::mem::replace(buffer, spare), range);
        true
    }

    /// Gives back the queue once it is empty, or its connection has been reset.
    #[inline]
    pub(crate) fn settle_direct(&mut self, Engine { spares, .. }: &mut Engine) {
        let is_reset = self.direct.is_some() && !self.inner().may_send();
        let Some(queue) = self.direct.take_if(|queue| queue.bytes() == 0 || is_reset) else {
            return;
        };
        queue.remove(queue.bytes(), &mut spares.buffers);
        if core::mem::take(&mut queue.ends_stream) && !is_reset {
            self.close();
        }
        assert!(spares.queues.push(queue).is_ok(), "it came from there");
    }

    /// The most that the peer can have received and not acknowledged.
    #[inline]
    pub(super) fn acknowledgeable_bytes(&self) -> usize {
        self.inner().send_queue() + self.direct.as_ref().map_or(0, |queue| queue.sent_bytes)
    }

    /// How many of the queue's bytes an arriving segment acknowledges.
    #[inline]
    pub(super) fn acknowledged_direct_bytes(&self, segment: &TcpRepr) -> usize {
        let (Some(queue), Some(ack)) = (&self.direct, segment.ack_number) else { return 0 };
        let bytes = ack.0.wrapping_sub(self.numbers.queued_end.0) as u32 as usize;
        let is_believed = bytes <= queue.sent_bytes
            && !matches!(segment.control, TcpControl::Syn | TcpControl::Rst)
            && self.inner().may_send();
        if is_believed { bytes } else { 0 }
    }

    /// Swaps the queue's first `bytes`, which the peer has, for filler in smoltcp's buffer.
    pub(super) fn concede_direct(&mut self, engine: &mut Engine, mut bytes: usize) {
        let Some(queue) = &mut self.direct else { return };
        queue.remove(bytes, &mut engine.spares.buffers);
        while let count @ 1.. = self.enqueue_with(|room| room.len().min(bytes)) {
            bytes -= count;
        }
    }

    /// Hands smoltcp what only it can deal with: bytes to retransmit, or one to probe a window with.
    #[inline]
    pub(super) fn yield_direct(&mut self, engine: &mut Engine) {
        self.settle_direct(engine);
        let bytes = match &self.direct {
            Some(queue) if self.congestion.is_recovering() => queue.sent_bytes,
            Some(_) => self.must_probe().into(),
            None => return,
        };
        let Some(queue) = self.direct.take() else { return };
        queue.read(0..bytes, |mut stretch| {
            while !stretch.is_empty() {
                let count = self.enqueue_with(|room| copy(stretch, room));
                assert!(count > 0, "no more is in flight than the buffer has room for");
                stretch = &stretch[count..];
            }
        });
        queue.remove(bytes, &mut engine.spares.buffers);
        self.direct = Some(queue);
    }

    #[inline]
    pub(super) fn has_direct_work(&self) -> bool {
        self.direct.is_some() && (self.next_direct_bytes() > 0 || self.must_probe())
    }

    /// How many of the queue's bytes can leave now.
    #[inline]
    pub(super) fn next_direct_bytes(&self) -> usize {
        let Some(queue) = &self.direct else { return 0 };
        let (flight_bytes, socket) = (self.congestion.flight_bytes(), self.inner());
        let is_its_turn = self.congestion.highest() == self.numbers.queued_end + queue.sent_bytes
            && !self.congestion.is_recovering()
            && socket.may_send();
        // After a loss, all that is in flight must fit smoltcp's buffer.
        let buffer_room = socket.send_capacity() - socket.send_queue() - queue.sent_bytes;
        let room = self.congestion.window_bytes().saturating_sub(flight_bytes).min(buffer_room);
        let unsent = queue.bytes() - queue.sent_bytes;
        // A sliver of window waits for the acknowledgement that will widen it (RFC 9293, 3.8.6.2.1).
        let is_worthwhile =
            flight_bytes == 0 || room >= unsent.min(self.congestion.segment_bytes());
        if is_its_turn && is_worthwhile { room.min(unsent) } else { 0 }
    }

    /// Sends from the queue as far as the window, the path and the budget allow, but at least one
    /// segment. Returns the size of the packets.
    pub(super) fn send_direct(
        &mut self,
        now: Instant,
        (link, counters): (&mut impl Link, &mut Counters),
        Path { key, room, abilities, .. }: Path,
        budget_bytes: usize,
    ) -> usize {
        let header = Header::new(key.local.ip(), key.peer.ip(), IpProtocol::Tcp);
        let (headers_bytes, segment_bytes) =
            (header.bytes() + TCP_HEADER_LEN, self.congestion.segment_bytes());
        let offloads_checksums = abilities.checksums && key.peer.is_ipv4();
        let large_send = self.sizes.large_send_bytes.filter(|_| offloads_checksums);
        let most_bytes = large_send.map_or(segment_bytes, |bytes| bytes.get() - headers_bytes);
        let mut total_bytes = 0;
        for _ in 0..room {
            let bytes = self.next_direct_bytes().min(most_bytes);
            let (1.., Some(acknowledged)) = (bytes, self.numbers.acknowledged) else {
                break;
            };
            let Some(mut packet) = link.allocate(headers_bytes + bytes) else { break };
            let queue = self.direct.as_mut().expect("it has bytes to send");
            let (range, start) =
                (queue.sent_bytes..queue.sent_bytes + bytes, self.congestion.highest());
            queue.sent_bytes = range.end;

            let (fields, data) = header.write(&mut packet, None).split_at_mut(TCP_HEADER_LEN);
            fields.fill(0);
            let mut segment = TcpPacket::new_unchecked(&mut *fields);
            segment.set_src_port(key.local.port());
            segment.set_dst_port(key.peer.port());
            segment.set_seq_number(start);
            segment.set_ack_number(TcpSeqNumber(acknowledged.0.wrapping_add(self.skipping.bytes)));
            segment.set_header_len(TCP_HEADER_LEN as u8);
            segment.set_ack(true);
            segment.set_psh(range.end == queue.bytes());
            segment.set_window_len(self.numbers.window);
            let mut done = 0;
            if offloads_checksums {
                queue.read(range, |stretch| {
                    data[done..][..stretch.len()].copy_from_slice(stretch);
                    done += stretch.len();
                });
                checksum::clear_in_header(&mut packet);
                let offload = match bytes > segment_bytes {
                    true => Offload::Segments {
                        header_bytes: headers_bytes as u8,
                        segment_bytes: segment_bytes as u16,
                    },
                    false => Offload::Checksums,
                };
                link.send_offloaded(header.destination, packet, offload);
            } else {
                let mut total =
                    checksum::pseudo_header(&header, TCP_HEADER_LEN + bytes) + sum(fields);
                queue.read(range, |stretch| {
                    let part = copy_and_sum(&mut data[done..][..stretch.len()], stretch);
                    total += if done.is_multiple_of(2) { part } else { part.swapped() };
                    done += stretch.len();
                });
                TcpPacket::new_unchecked(fields).set_checksum(!total.fold());
                link.send(header.destination, packet);
            }

            self.numbers.note_direct(start + bytes);
            self.congestion.note_sent(now, start + bytes);
            counters.tcp_bytes_sent_direct += bytes as u64;
            total_bytes += headers_bytes + bytes;
            if total_bytes >= budget_bytes {
                break;
            }
        }
        total_bytes
    }

    /// Whether the peer's window is closed, and smoltcp has no data to probe it with.
    #[inline]
    fn must_probe(&self) -> bool {
        self.congestion.window_bytes() == 0
            && self.acknowledgeable_bytes() == 0
            && self.unacknowledged_bytes() > 0
            && self.inner().may_send()
    }
}

//! Send buffers, and the frames in them.

use core::ops::{Deref, DerefMut};

use bareib_infiniband::verbs::{Destination, QpId, TxOffload, Verbs};
use bareib_platform::{Arena, BufferPool, DmaBuffer, OutOfMemory};

use crate::Counters;
use crate::wire::{CONNECTED_FRAME_BYTES, DATAGRAM_FRAME_BYTES, EtherType, Header};

/// One part in this many of each pool may wait for neighbours, and as much again is kept from bulk
/// senders. So neither a silent subnet manager nor a full window starves acknowledgements and ARP.
const SHARE: usize = 8;

/// A send buffer that holds a frame. It dereferences to the packet within.
#[derive(Debug)]
pub struct Frame {
    buffer: DmaBuffer,
    bytes: usize,
    /// What the card must still do to it.
    pub(crate) offload: Option<TxOffload>,
}

impl Frame {
    /// The largest packet that it puts on the wire.
    #[inline]
    fn largest_packet_bytes(&self) -> usize {
        match self.offload {
            Some(TxOffload::Segments { header_bytes, segment_bytes }) => {
                usize::from(header_bytes) - Header::BYTES + usize::from(segment_bytes)
            }
            _ => self.len(),
        }
    }

    /// Says what kind of packet it holds.
    #[inline]
    pub(crate) fn label(&mut self, kind: EtherType) {
        self.buffer[..Header::BYTES].copy_from_slice(&Header { kind }.to_bytes());
    }
}

impl Deref for Frame {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[Header::BYTES..self.bytes]
    }
}

impl DerefMut for Frame {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[Header::BYTES..self.bytes]
    }
}

/// How packets reach a neighbour.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Way {
    pub(crate) qp: QpId,
    /// Where datagrams go; `None` for a connection.
    pub(crate) destination: Option<Destination>,
    pub(crate) mtu: usize,
}

struct Class {
    pool: BufferPool,
    share: usize,
    waiting: usize,
}

pub(crate) struct Outbox {
    small: Class,
    large: Class,
}

impl Outbox {
    pub(crate) fn new(arena: &mut Arena, small: usize, large: usize) -> Result<Self, OutOfMemory> {
        let mut class = |count, bytes| {
            let pool = BufferPool::new(arena, count, bytes)?;
            Ok(Class { pool, share: count / SHARE, waiting: 0 })
        };
        Ok(Self {
            small: class(small, DATAGRAM_FRAME_BYTES)?,
            large: class(large, CONNECTED_FRAME_BYTES)?,
        })
    }

    pub(crate) fn lent(&self) -> usize {
        self.small.pool.lent() + self.large.pool.lent()
    }

    /// How many packets of up to `mtu` a bulk sender may allocate.
    #[inline]
    pub(crate) fn room(&self, mtu: usize) -> usize {
        let room = |class: &Class| class.pool.idle().saturating_sub(class.share);
        match Header::BYTES + mtu > DATAGRAM_FRAME_BYTES {
            true => room(&self.small).min(room(&self.large)),
            false => room(&self.small),
        }
    }

    #[inline]
    pub(crate) fn allocate(&mut self, packet_bytes: usize) -> Option<Frame> {
        let bytes =
            packet_bytes.checked_add(Header::BYTES).filter(|&it| it <= CONNECTED_FRAME_BYTES)?;
        Some(Frame { buffer: self.class(bytes).pool.take()?, bytes, offload: None })
    }

    #[inline]
    pub(crate) fn recycle(&mut self, buffer: DmaBuffer) {
        self.class(buffer.capacity()).pool.put(buffer);
    }

    pub(crate) fn discard(&mut self, frame: Frame, cause: &mut u64) {
        *cause += 1;
        self.recycle(frame.buffer);
    }

    /// Whether `frame` may wait for a neighbour. If so, `end_wait` must follow.
    pub(crate) fn begin_wait(&mut self, frame: &Frame) -> bool {
        let class = self.class(frame.bytes);
        let has_room = class.waiting < class.share;
        class.waiting += usize::from(has_room);
        has_room
    }

    pub(crate) fn end_wait(&mut self, frame: &Frame) {
        self.class(frame.bytes).waiting -= 1;
    }

    /// Posts `frame`, or drops and counts it.
    #[inline]
    pub(crate) fn post(
        &mut self,
        verbs: &mut impl Verbs,
        way: &Way,
        frame: Frame,
        counters: &mut Counters,
    ) {
        if frame.largest_packet_bytes() > way.mtu {
            return self.discard(frame, &mut counters.tx_too_large);
        }
        let Frame { buffer, bytes, offload } = frame;
        let outcome = match (offload, &way.destination) {
            (None, destination) => verbs.post_send(way.qp, buffer, bytes, destination.as_ref()),
            (Some(offload), Some(to)) => verbs.post_offloaded(way.qp, buffer, bytes, to, offload),
            (Some(_), None) => Err(buffer),
        };
        match outcome {
            Ok(()) => {
                counters.tx_checksums_offloaded += u64::from(offload.is_some());
                counters.tx_large_sends +=
                    u64::from(matches!(offload, Some(TxOffload::Segments { .. })));
                counters.tx_bytes += bytes as u64;
                *match way.destination {
                    Some(_) => &mut counters.tx_datagrams,
                    None => &mut counters.tx_connected,
                } += 1;
            }
            Err(buffer) => {
                self.discard(Frame { buffer, bytes, offload }, &mut counters.tx_queue_full)
            }
        }
    }

    /// A frame that holds `packet`. If there is no buffer, that counts as a drop.
    pub(crate) fn copy(
        &mut self,
        kind: EtherType,
        packet: &[u8],
        counters: &mut Counters,
    ) -> Option<Frame> {
        let frame = self.allocate(packet.len());
        counters.tx_queue_full += u64::from(frame.is_none());
        let mut frame = frame?;
        frame.label(kind);
        frame.copy_from_slice(packet);
        Some(frame)
    }

    #[inline]
    fn class(&mut self, frame_bytes: usize) -> &mut Class {
        if frame_bytes <= DATAGRAM_FRAME_BYTES { &mut self.small } else { &mut self.large }
    }
}

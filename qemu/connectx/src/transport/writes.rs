//! The RDMA writes that a peer makes (IBA 9.4.3).

use bareib_infiniband::wire::packet::{Packet, Reth};

use super::qp::Qp;
use super::responder::Refusal;
use crate::Bus;
use crate::command::capabilities::MAX_LOG_MESSAGE_BYTES;
use crate::device::Device;
use crate::memory::Segment;
use crate::region::Access;

/// A write that has begun.
#[derive(Clone, Copy)]
pub(super) struct Write {
    target: Segment,
    written_bytes: usize,
}

/// The memory that a write or a read names, unless it is longer than a message may be.
pub(super) fn named_memory(Reth { address, key, bytes }: Reth) -> Result<Segment, Refusal> {
    (bytes <= 1 << MAX_LOG_MESSAGE_BYTES)
        .then_some(Segment { bytes, key, address })
        .ok_or(Refusal::Invalid)
}

impl Qp {
    #[inline]
    pub(super) fn receive_write<B: Bus>(
        &mut self,
        device: &mut Device<B>,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        let Write { target, written_bytes } = match packet.reth {
            Some(reth) => Write { target: named_memory(reth)?, written_bytes: 0 },
            None => self.responder.write.ok_or(Refusal::Invalid)?,
        };
        let (end, is_last) = (written_bytes + packet.payload.len(), packet.bth.opcode.is_last());
        let total = target.bytes as usize;
        let fits = if is_last { end == total } else { end < total };
        if !self.context.serves_writes || !fits {
            return Err(Refusal::Invalid);
        }
        if packet.immediate.is_some() {
            self.begin_message(device)?;
        }
        // An empty write reaches no memory, and so needs no key.
        if total > 0 {
            let target = (self.domain(), Access::RemoteWrite, target);
            let outcome = device.memory.scatter(target, written_bytes, packet.payload);
            outcome.map_err(Refusal::of_remote_access)?;
        }
        self.responder.write = (!is_last).then_some(Write { target, written_bytes: end });
        device.counters().writes_served += u64::from(is_last);
        if packet.immediate.is_some() {
            // The completion counts the bytes, though none went into its buffer.
            self.buffer.filled_bytes = total as u64;
            self.end_message(device, packet);
        }
        Ok(())
    }
}

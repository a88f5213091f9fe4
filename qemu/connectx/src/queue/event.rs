//! Event queues, and the interrupts that they raise.

use bareib_infiniband::{PortNumber, Qpn};

use super::cq_eq::{CqEqContext, CqEqRing, ENTRY_BYTES};
use crate::Bus;
use crate::device::Device;
use crate::violation::{Checked, violation};

const STATE_FIRED: u8 = 10;
const STATE_ALWAYS_ARMED: u8 = 11;

/// The type byte of an event.
pub(crate) mod kind {
    pub(crate) const COMPLETION: u8 = 0x00;
    pub(crate) const ESTABLISHED: u8 = 0x02;
    pub(crate) const CQ_ERROR: u8 = 0x04;
    pub(crate) const QP_FATAL: u8 = 0x05;
    pub(crate) const PORT_STATE: u8 = 0x09;
    pub(crate) const COMMAND: u8 = 0x0a;
    pub(crate) const INVALID_REQUEST: u8 = 0x10;
    pub(crate) const ACCESS_ERROR: u8 = 0x11;
    pub(crate) const LAST_WQE: u8 = 0x13;
    pub(crate) const SRQ_LIMIT: u8 = 0x14;
    pub(crate) const PORT_MANAGEMENT: u8 = 0x1d;
}

/// The bytes of an EQE.
#[derive(Clone, Copy)]
pub(crate) struct Event([u8; ENTRY_BYTES]);

impl Event {
    pub(crate) fn new(kind: u8, subtype: u8) -> Self {
        Self([0; _]).with(1, [kind]).with(3, [subtype])
    }

    pub(crate) fn with<const N: usize>(mut self, offset: usize, field: [u8; N]) -> Self {
        self.0[offset..][..N].copy_from_slice(&field);
        self
    }

    /// An event about the CQ or SRQ with this number.
    pub(crate) fn about(kind: u8, number: u32) -> Self {
        Self::new(kind, 0).with(4, number.to_be_bytes())
    }

    pub(crate) fn about_qp(kind: u8, qpn: Qpn) -> Self {
        Self::about(kind, qpn.0)
    }

    pub(crate) fn command(token: u16, status: u8, result: u64) -> Self {
        let event = Self::new(kind::COMMAND, 0).with(6, token.to_be_bytes());
        event.with(15, [status]).with(16, result.to_be_bytes())
    }

    pub(crate) fn port_state(port: PortNumber, is_active: bool) -> Self {
        Self::new(kind::PORT_STATE, if is_active { 4 } else { 1 }).with(12, [port.0 << 4])
    }
}

impl<B: Bus> Device<B> {
    /// Posts an event to the EQ that its type is mapped to, if there is one.
    pub(crate) fn raise(&mut self, event: Event) {
        let kind = event.0[1];
        if self.hca.withholds_port_events
            && matches!(kind, kind::PORT_STATE | kind::PORT_MANAGEMENT)
        {
            return;
        }
        if let Some(&eqn) = self.hca.event_map.get(&kind) {
            self.post_event(eqn, event);
        }
    }

    pub(crate) fn post_event(&mut self, eqn: u32, event: Event) {
        let can_write = self.is_running();
        let Some(eq) = self.hca.eqs.get_mut(&eqn).filter(|_| can_write) else { return };
        let outcome = if eq.is_full() {
            let CqEqContext { producer, consumer, .. } = eq.context;
            Err(violation!(EqOverrun, "EQ {eqn} is full: {producer} written, {consumer} read"))
        } else {
            eq.push(&mut self.memory, event.0)
        };
        if self.memory.host.note(outcome).is_some()
            && let Some(vector) = fire(eq)
        {
            self.memory.host.interrupt(vector);
        }
    }

    pub(crate) fn ring_eq(&mut self, eqn: u32, doorbell: u32) -> Checked {
        let eq = self.hca.eqs.get_mut(&eqn);
        let eq = eq.ok_or_else(|| {
            violation!(DoorbellPage, "a doorbell for EQ {eqn}, which does not exist")
        })?;
        eq.context.consumer = doorbell & 0xff_ffff;
        if doorbell >> 31 != 0 && eq.context.state != STATE_ALWAYS_ARMED {
            eq.context.state = CqEqContext::STATE_ARMED;
            if eq.written_since(eq.context.consumer) != 0
                && let Some(vector) = fire(eq)
            {
                self.memory.host.interrupt(vector);
            }
        }
        Ok(())
    }
}

/// The vector to raise, if the queue is armed.
fn fire(eq: &mut CqEqRing) -> Option<u16> {
    match eq.context.state {
        CqEqContext::STATE_ARMED => eq.context.state = STATE_FIRED,
        STATE_ALWAYS_ARMED => {}
        _ => return None,
    }
    Some(eq.context.signal)
}

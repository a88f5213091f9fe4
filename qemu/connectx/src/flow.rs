//! Flow counters: the traffic of the queue pairs that name one, as QUERY_IF_STAT reports it.

use bareib_infiniband::wire_struct;

use crate::violation::{Checked, violation};

pub(crate) const FLOW_COUNTERS: u32 = 128;
/// The bit of QUERY_IF_STAT's modifier that clears the counter once it is read.
const RESET: u32 = 1 << 31;

wire_struct! {
    /// One counter. Its bytes are those of payloads.
    pub(crate) struct FlowCounter[48] {
        received_packets: u64 = (16, 0, 64),
        received_bytes: u64 = (24, 0, 64),
        sent_packets: u64 = (32, 0, 64),
        sent_bytes: u64 = (40, 0, 64),
    }
}

/// Empty unless INIT_HCA has turned counting on.
#[derive(Default)]
pub(crate) struct FlowCounters(Vec<FlowCounter>);

impl FlowCounters {
    pub(crate) fn turn_on(&mut self) {
        self.0.resize(FLOW_COUNTERS as usize, FlowCounter::default());
    }

    #[inline]
    pub(crate) fn count_sent(&mut self, index: u8, bytes: usize) {
        if let Some(counter) = self.0.get_mut(usize::from(index)) {
            counter.sent_packets += 1;
            counter.sent_bytes += bytes as u64;
        }
    }

    #[inline]
    pub(crate) fn count_received(&mut self, index: u8, bytes: usize) {
        if let Some(counter) = self.0.get_mut(usize::from(index)) {
            counter.received_packets += 1;
            counter.received_bytes += bytes as u64;
        }
    }

    pub(crate) fn query(&mut self, modifier: u32) -> Checked<FlowCounter> {
        let index = modifier & !RESET;
        let counter = self.0.get_mut(index as usize);
        let counter =
            counter.ok_or_else(|| violation!(CommandParameter, "counter {index} is not on"))?;
        Ok(if modifier & RESET == 0 { *counter } else { std::mem::take(counter) })
    }
}

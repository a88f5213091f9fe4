//! What the performance management agent counts on a port (IBA 16.1.3.5).

use super::mad::{AttributeId, Class, Mad, Method, leading};
use crate::{PortNumber, wire_struct};

const PORT_COUNTERS: AttributeId = AttributeId(0x12);
/// This class leaves the start of a datagram's data unused.
const ATTRIBUTE_OFFSET: usize = 40;

wire_struct! {
    /// The error counters of `PortCounters`. Each stops at its largest value. A tool such as
    /// `perfquery -R` can clear them, and so does a reset of the card.
    pub struct PortErrors[24] {
        symbol_errors: u16 = (4, 0, 16),
        link_recoveries: u8 = (6, 0, 8),
        link_downed: u8 = (7, 0, 8),
        receive_errors: u16 = (8, 0, 16),
        remote_physical_errors: u16 = (10, 0, 16),
        transmit_discards: u16 = (14, 0, 16),
        transmit_constraint_errors: u8 = (16, 0, 8),
        receive_constraint_errors: u8 = (17, 0, 8),
        link_integrity_errors: u8 = (19, 0, 4),
        buffer_overruns: u8 = (19, 4, 4),
        vl15_dropped: u16 = (22, 0, 16),
    }
}

impl PortErrors {
    /// Asks for those of `port`.
    pub fn request(port: PortNumber) -> Mad {
        let mut data = [0; ATTRIBUTE_OFFSET + 2];
        data[ATTRIBUTE_OFFSET + 1] = port.0;
        Mad::new(Class::PERFORMANCE, Method::GET, PORT_COUNTERS, data)
    }

    /// Reads the answer.
    pub fn of(response: &Mad) -> Self {
        let attribute: &[u8; 192] = response.data.last_chunk().expect("it ends the datagram");
        Self::from_bytes(&leading(attribute))
    }

    /// Each counter's name and value.
    pub fn named(&self) -> [(&'static str, u16); 11] {
        [
            ("symbol_errors", self.symbol_errors),
            ("link_recoveries", self.link_recoveries.into()),
            ("link_downed", self.link_downed.into()),
            ("receive_errors", self.receive_errors),
            ("remote_physical_errors", self.remote_physical_errors),
            ("transmit_discards", self.transmit_discards),
            ("transmit_constraint_errors", self.transmit_constraint_errors.into()),
            ("receive_constraint_errors", self.receive_constraint_errors.into()),
            ("link_integrity_errors", self.link_integrity_errors.into()),
            ("buffer_overruns", self.buffer_overruns.into()),
            ("vl15_dropped", self.vl15_dropped),
        ]
    }
}

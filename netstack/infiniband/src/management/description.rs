//! The node's name as the fabric's tools see it, and the answer to `ibping`.

use crate::wire::mad::{Class, Mad, Method, Status, padded};
use crate::wire_struct;

const PING_CLASS: Class = Class(0x32);
const OPENIB_OUI: u32 = 0x00_1405;

wire_struct! {
    /// The data of a datagram in a vendor class that names its vendor (IBA 16.5).
    struct VendorData[80] {
        oui: u32 = (13, 0, 24),
        text: [u8; 64] = (16, 0, 512),
    }
}

/// UTF-8, padded with zeros.
#[derive(Clone, Copy)]
pub(super) struct Description(pub(super) [u8; 64]);

impl Description {
    /// As much of `text` as fits in whole characters.
    pub(super) fn new(text: &str) -> Self {
        let mut bytes = [0; _];
        let fitting = (0..=bytes.len()).rev().find_map(|end| text.get(..end)).unwrap_or_default();
        bytes[..fitting.len()].copy_from_slice(fitting.as_bytes());
        Self(bytes)
    }

    pub(super) fn pong(&self, ping: &Mad) -> Mad {
        let data = VendorData { oui: OPENIB_OUI, text: self.0 }.to_bytes();
        Mad { data: padded::<{ VendorData::BYTES }, _>(data), ..ping.response(Status::OK) }
    }
}

pub(super) fn is_ping(mad: &Mad) -> bool {
    (mad.class, mad.method) == (PING_CLASS, Method::GET)
        && VendorData::parse(&mad.data).is_some_and(|data| data.oui == OPENIB_OUI)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let Description(bytes) = Description::new("€€€€€€€€€€€€€€€€€€€€€€");
        assert_eq!(bytes[60..], [0xe2, 0x82, 0xac, 0]);
    }
}

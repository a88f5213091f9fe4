//! The administrator's records of nodes, ports and cables, and how a query selects among them
//! (IBA 15.2.5).

use std::ops::Range;

use bareib_infiniband::wire::mad::AttributeId;
use bareib_infiniband::wire::smp::{MKey, NodeInfo, PKEYS_PER_BLOCK, PortInfo};
use bareib_infiniband::{Lid, PKey, PortNumber};

pub(super) const NODE: AttributeId = AttributeId(0x11);
pub(super) const PORT: AttributeId = AttributeId(0x12);
pub(super) const MANAGER: AttributeId = AttributeId(0x18);
pub(super) const LINK: AttributeId = AttributeId(0x20);
pub(super) const SERVICE: AttributeId = AttributeId(0x31);
pub(super) const PKEY_TABLE: AttributeId = AttributeId(0x33);

/// In the modifier of a query for ports: they need only have the capabilities that are asked for.
const MATCHES_SOME_CAPABILITIES: u32 = 1 << 31;
const CAPABILITIES_COMPONENT: usize = 7;

/// What a node and one of its ports have said of themselves.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) node: NodeInfo,
    pub(super) description: [u8; 64],
    pub(super) port: PortInfo,
}

impl Default for Identity {
    fn default() -> Self {
        Self { node: NodeInfo::default(), description: [0; _], port: PortInfo::default() }
    }
}

impl Identity {
    pub(super) fn node_record(&self, lid: Lid) -> Vec<u8> {
        [&id(lid, 0)[..], &self.node.to_bytes(), &self.description].concat()
    }

    pub(super) fn port_record(&self, lid: Lid, number: PortNumber) -> Vec<u8> {
        let info = PortInfo { mkey: MKey(0), ..self.port };
        [&id(lid, number.0)[..], &info.to_bytes()].concat()
    }
}

/// How most records start.
pub(super) fn id(lid: Lid, port: u8) -> [u8; 4] {
    let [high, low] = lid.0.to_be_bytes();
    [high, low, port, 0]
}

pub(super) fn link_record(from: (Lid, PortNumber), to: (Lid, PortNumber)) -> Vec<u8> {
    [&from.0.0.to_be_bytes()[..], &[from.1.0, to.1.0], &to.0.0.to_be_bytes(), &[0; 2]].concat()
}

pub(super) fn pkey_block(keys: &[PKey], block: usize) -> [u8; 64] {
    std::array::from_fn(|at| keys[block * PKEYS_PER_BLOCK + at / 2].0.to_be_bytes()[at % 2])
}

pub(super) fn pkey_record(lid: Lid, port: PortNumber, keys: &[PKey], block: usize) -> Vec<u8> {
    [&lid.0.to_be_bytes()[..], &[0, block as u8, port.0, 0, 0, 0], &pkey_block(keys, block)]
        .concat()
}

/// The bytes of each of a record's leading components, in the order of the component mask.
fn components(attribute: AttributeId) -> impl Iterator<Item = Range<usize>> {
    let sizes: &[usize] = match attribute {
        NODE => &[2, 2, 1, 1, 1, 1, 8, 8, 8, 2, 2, 4, 1, 3, 64],
        PORT => &[2, 1, 1, 8, 8, 2, 2, 4, 2, 2, 1, 1, 1, 1],
        MANAGER => &[2, 2, 8],
        LINK => &[2, 1, 1, 2],
        PKEY_TABLE => &[2, 2, 1],
        _ => &[],
    };
    sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end))
}

/// Whether every component that `mask` means is one that [`matches`] can compare.
pub(super) fn can_match(attribute: AttributeId, mask: u64) -> bool {
    attribute == SERVICE || mask >> components(attribute).count() == 0
}

pub(super) fn matches(
    (attribute, modifier, mask): (AttributeId, u32, u64),
    asked: &[u8],
    record: &[u8],
) -> bool {
    let mut meant = components(attribute).enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
    meant.all(|(bit, bytes)| {
        let (asked, own) = (&asked[bytes.clone()], &record[bytes]);
        let is_subset = (attribute, bit) == (PORT, CAPABILITIES_COMPONENT)
            && modifier & MATCHES_SOME_CAPABILITIES != 0;
        if is_subset {
            asked.iter().zip(own).all(|(asked, own)| asked & !own == 0)
        } else {
            asked == own
        }
    })
}

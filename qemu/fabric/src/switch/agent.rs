//! The switch's subnet management agent: the attributes that a manager reads and writes.

use bareib_infiniband::wire::mad::{Mad, Method, Status, leading, padded};
use bareib_infiniband::wire::smp::{self, NodeInfo, NodeType, PortInfo, Smp};
use bareib_infiniband::{Guid, PKey, PortNumber};

use super::Switch;
use super::tables::{LINEAR_CAPACITY, MULTICAST_CAPACITY};
use crate::wire::{
    LINEAR_TABLE, MULTICAST_TABLE, MulticastBlock, PORTS_PER_MASK, SWITCH_INFO, SwitchInfo,
};

/// Locally administered, and so no vendor's: a manager asks for no vendor's attributes.
const VENDOR_ID: u32 = 0x02_ba1b;
const ROOT_GUID: Guid = Guid((VENDOR_ID as u64) << 40 | 0xff_0000_0001);
/// Low and high priority, of which only the first halves exist.
const ARBITRATION_BLOCKS: [u32; 2] = [1, 3];

type Block = [u8; 64];

impl Switch {
    /// The response to a `Get` or a `Set` that came in by `ingress`.
    pub(super) fn answer(&mut self, ingress: PortNumber, request: &Smp) -> Smp {
        let (status, data) = match self.access(ingress, request) {
            Ok(data) => (Status::OK, data),
            // A refused `Set` is answered with the values that stay in force.
            Err(status) => {
                let get = Smp { method: Method::GET, ..*request };
                (status, self.access(ingress, &get).unwrap_or(request.data))
            }
        };
        Smp { method: Method::GET_RESPONSE, status, data, ..*request }
    }

    fn access(&mut self, ingress: PortNumber, request: &Smp) -> Result<Block, Status> {
        if request.class_version != request.class.version() {
            return Err(Status::BAD_VERSION);
        }
        let new = (request.method == Method::SET).then_some(&request.data);
        let modifier = request.modifier;
        let port_count = self.port_count();
        let is_port = |number: u32| number <= port_count.into();
        let block = match (request.attribute, new) {
            (smp::NODE_DESCRIPTION, None) => Some(self.description),
            (smp::NODE_INFO, None) => Some(padded(self.node_info(ingress).to_bytes())),
            (smp::GUID_INFO, None) => (modifier == 0).then(|| padded(self.guid().0.to_be_bytes())),
            (smp::PORT_INFO, _) => Some(self.port_info(ingress, modifier, new)?),
            (SWITCH_INFO, _) => Some(self.switch_info(new)?),
            (LINEAR_TABLE, _) => self.tables.linear_block(modifier, new),
            (MULTICAST_TABLE, _) => Some(MulticastBlock::from_modifier(modifier))
                .filter(|block| is_port((block.position * PORTS_PER_MASK) as u32))
                .and_then(|block| self.tables.multicast_block(block, new)),
            (smp::PKEY_TABLE, _) => {
                (modifier == 0).then(|| self.stored(request, padded(PKey::DEFAULT.0.to_be_bytes())))
            }
            (smp::SL_TO_VL_TABLE, _) => (is_port(modifier >> 8) && is_port(modifier & 0xff))
                .then(|| self.stored(request, [0; _])),
            (smp::VL_ARBITRATION_TABLE, _) => (ARBITRATION_BLOCKS.contains(&(modifier >> 16))
                && is_port(modifier & 0xffff))
            .then(|| self.stored(request, [0; _])),
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        };
        block.ok_or(Status::INVALID_FIELD)
    }

    fn guid(&self) -> Guid {
        Guid(ROOT_GUID.0 + u64::from(self.id.0))
    }

    fn node_info(&self, ingress: PortNumber) -> NodeInfo {
        NodeInfo {
            base_version: Mad::BASE_VERSION,
            class_version: 1,
            node_type: NodeType::SWITCH,
            port_count: self.port_count(),
            system_guid: self.guid(),
            node_guid: self.guid(),
            port_guid: self.guid(),
            partition_capacity: smp::PKEYS_PER_BLOCK as u16,
            device_id: 1,
            revision: 1,
            local_port: ingress,
            vendor_id: VENDOR_ID,
        }
    }

    fn port_info(
        &mut self,
        ingress: PortNumber,
        modifier: u32,
        new: Option<&Block>,
    ) -> Result<Block, Status> {
        /// The manager's way to say that it knows of extended speeds.
        const EXTENDED_SPEEDS: u32 = 1 << 31;
        let number = (modifier & !EXTENDED_SPEEDS) as usize;
        let port = self.ports.get_mut(number).ok_or(Status::INVALID_FIELD)?;
        if let Some(new) = new {
            port.set(&PortInfo::from_bytes(new))?;
        }
        Ok(PortInfo { local_port: ingress, ..port.info }.to_bytes())
    }

    fn switch_info(&mut self, new: Option<&Block>) -> Result<Block, Status> {
        if let Some(new) = new.map(|new| SwitchInfo::from_bytes(&leading(new))) {
            if new.linear_top.0 >= LINEAR_CAPACITY {
                return Err(Status::INVALID_FIELD);
            }
            self.tables.linear_top = new.linear_top;
            self.packet_lifetime = new.lifetime;
            self.port_state_change &= !new.port_state_change;
        }
        let info = SwitchInfo {
            linear_capacity: LINEAR_CAPACITY,
            multicast_capacity: MULTICAST_CAPACITY,
            linear_top: self.tables.linear_top,
            lifetime: self.packet_lifetime,
            port_state_change: self.port_state_change,
        };
        Ok(padded(info.to_bytes()))
    }

    fn stored(&mut self, request: &Smp, initial: Block) -> Block {
        let key = (request.attribute, request.modifier);
        if request.method == Method::SET {
            self.stored_blocks.insert(key, request.data);
        }
        self.stored_blocks.get(&key).copied().unwrap_or(initial)
    }
}

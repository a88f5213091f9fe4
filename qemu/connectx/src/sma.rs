//! The firmware's subnet management agent (IBA chapter 14), behind MAD_IFC and on the wire.

use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, Method, Status, leading, padded};
use bareib_infiniband::wire::packet::{Lrh, Packet};
use bareib_infiniband::wire::smp::{
    self, MKey, NodeInfo, NodeType, PKEYS_PER_BLOCK, PhysicalState, PortInfo, PortState, Smp,
};
use bareib_infiniband::{Guid, Lid, PortNumber};

use crate::Bus;
use crate::device::Device;
use crate::queue::event::{Event, kind};

const VENDOR_OUI: u32 = 0x00_02c9;
/// Mellanox's attribute for speeds that PortInfo cannot express. The model has none of them.
const EXTENDED_PORT_INFO: AttributeId = AttributeId(0xff90);
const MAX_WAITING_REPLIES: usize = 64;

/// Subtypes of the port management event.
const GUIDS_CHANGED: u8 = 0x14;
const PORT_INFO_CHANGED: u8 = 0x15;
const PKEYS_CHANGED: u8 = 0x16;

type Attribute = Result<[u8; 64], Status>;

impl<B: Bus> Device<B> {
    /// The response to a request that came in by `port`, unless its M_Key is refused.
    pub(crate) fn answer(&mut self, port: usize, request: &Smp, checks_key: bool) -> Option<Smp> {
        let info = &mut self.ports[port].info;
        let is_set = request.method == Method::SET;
        let lacks_key = checks_key && info.mkey != MKey(0) && info.mkey != request.mkey;
        if lacks_key && (is_set || info.mkey_protection >= 2) {
            info.mkey_violations = info.mkey_violations.saturating_add(1);
            self.counters().dropped_bad_mkey += 1;
            return None;
        }
        let hides_key = lacks_key && info.mkey_protection == 1;
        let is_known_class = request.base_version == Mad::BASE_VERSION
            && request.class.is_subnet_management()
            && request.class_version == request.class.version();
        let attribute = match request.method {
            _ if !is_known_class => Err(Status::BAD_VERSION),
            Method::GET => self.get(port, request),
            Method::SET => self.set(port, request),
            Method::TRAP_REPRESS => {
                self.ports[port].trap.repress(request.transaction);
                Ok(request.data)
            }
            _ => Err(Status::UNSUPPORTED_METHOD),
        };
        let mut data = attribute.or_else(|_| self.get(port, request)).unwrap_or([0; _]);
        if hides_key && request.attribute == smp::PORT_INFO {
            data[..size_of::<MKey>()].fill(0);
        }
        let status = attribute.err().unwrap_or(Status::OK);
        Some(Smp { method: request.method.response(), returning: false, status, data, ..*request })
    }

    /// The port that a PortInfo request is about.
    fn addressed_port(&self, arrival: usize, request: &Smp) -> Result<usize, Status> {
        match request.modifier & 0xff {
            0 => Ok(arrival),
            number => self.port_index(number).ok_or(Status::INVALID_FIELD),
        }
    }

    fn get(&self, arrival: usize, request: &Smp) -> Attribute {
        let port = &self.ports[arrival];
        match request.attribute {
            smp::NODE_DESCRIPTION => Ok(self.firmware.node_description),
            smp::NODE_INFO => Ok(padded(
                NodeInfo {
                    base_version: Mad::BASE_VERSION,
                    class_version: request.class.version(),
                    node_type: NodeType::ADAPTER,
                    port_count: self.ports.len() as u8,
                    system_guid: Guid(self.guid.0.wrapping_add(3)),
                    node_guid: self.guid,
                    port_guid: port.guids[0],
                    partition_capacity: port.pkeys.len() as u16,
                    device_id: self.profile.device_id,
                    revision: self.profile.revision,
                    local_port: port.number,
                    vendor_id: VENDOR_OUI,
                }
                .to_bytes(),
            )),
            smp::PORT_INFO => {
                let info = self.ports[self.addressed_port(arrival, request)?].info;
                Ok(PortInfo { local_port: port.number, ..info }.to_bytes())
            }
            smp::GUID_INFO if block(request) != 0 => Err(Status::INVALID_FIELD),
            smp::GUID_INFO => {
                Ok(std::array::from_fn(|at| port.guids[at / 8].0.to_be_bytes()[at % 8]))
            }
            smp::PKEY_TABLE => {
                let keys = port.pkeys.chunks(PKEYS_PER_BLOCK).nth(block(request));
                let keys = keys.ok_or(Status::INVALID_FIELD)?;
                Ok(std::array::from_fn(|at| keys[at / 2].0.to_be_bytes()[at % 2]))
            }
            smp::SL_TO_VL_TABLE => Ok(padded(port.lane_map)),
            smp::VL_ARBITRATION_TABLE => Ok(padded(port.arbitration[arbitration_table(request)?])),
            EXTENDED_PORT_INFO => Ok([0; _]),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn set(&mut self, arrival: usize, request: &Smp) -> Attribute {
        // What cannot be read cannot be written.
        self.get(arrival, request)?;
        let port = &mut self.ports[arrival];
        let number = port.number;
        match request.attribute {
            smp::PORT_INFO => return self.set_port_info(arrival, request),
            smp::GUID_INFO => {
                for (guid, bytes) in port.guids.iter_mut().zip(request.data.as_chunks().0).skip(1) {
                    *guid = Guid(u64::from_be_bytes(*bytes));
                }
                self.announce(management_event(GUIDS_CHANGED, number).with(12, [0xff; 4]));
            }
            smp::PKEY_TABLE => {
                let block = block(request);
                port.pkeys.as_chunks_mut().0[block] = smp::pkey_block(&request.data);
                let event = management_event(PKEYS_CHANGED, number);
                self.announce(event.with(8, (block as u32).to_be_bytes()).with(12, [0xff; 4]));
            }
            smp::SL_TO_VL_TABLE => port.lane_map = leading(&request.data),
            smp::VL_ARBITRATION_TABLE => {
                port.arbitration[arbitration_table(request)?] = leading(&request.data)
            }
            EXTENDED_PORT_INFO => {}
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
        self.get(arrival, request)
    }

    fn set_port_info(&mut self, arrival: usize, request: &Smp) -> Attribute {
        let index = self.addressed_port(arrival, request)?;
        let (old, wanted) = (self.ports[index].info, PortInfo::from_bytes(&request.data));
        let state = match (old.state, wanted.state) {
            (state, PortState::UNCHANGED) | (state @ PortState::DOWN, PortState::DOWN) => state,
            // The physical link stays up, so the logical one comes straight back.
            (_, PortState::DOWN) => PortState::INIT,
            (PortState::INIT | PortState::ARMED, PortState::ARMED) => PortState::ARMED,
            (PortState::ARMED | PortState::ACTIVE, PortState::ACTIVE) => PortState::ACTIVE,
            _ => return Err(Status::INVALID_FIELD),
        };
        let physical_state = match wanted.physical_state {
            PhysicalState::UNCHANGED => old.physical_state,
            PhysicalState::POLLING | PhysicalState::DISABLED => wanted.physical_state,
            _ => return Err(Status::INVALID_FIELD),
        };
        if wanted.lid >= Lid::FIRST_MULTICAST || wanted.neighbour_mtu > old.mtu_capacity {
            return Err(Status::INVALID_FIELD);
        }
        let new = PortInfo {
            mkey: wanted.mkey,
            gid_prefix: wanted.gid_prefix,
            lid: wanted.lid,
            sm_lid: wanted.sm_lid,
            mkey_lease_seconds: wanted.mkey_lease_seconds,
            state,
            physical_state,
            mkey_protection: wanted.mkey_protection,
            lid_mask_bits: wanted.lid_mask_bits,
            neighbour_mtu: wanted
                .neighbour_mtu
                .bytes()
                .map_or(old.neighbour_mtu, |_| wanted.neighbour_mtu),
            sm_service_level: wanted.sm_service_level,
            lane_high_limit: wanted.lane_high_limit,
            operational_lanes: match wanted.operational_lanes {
                0 => old.operational_lanes,
                lanes => lanes,
            },
            mkey_violations: wanted.mkey_violations,
            pkey_violations: wanted.pkey_violations,
            qkey_violations: wanted.qkey_violations,
            subnet_timeout: wanted.subnet_timeout,
            local_phy_errors: wanted.local_phy_errors,
            overrun_errors: wanted.overrun_errors,
            ..old
        };
        self.ports[index].info = new;
        self.announce_port_info(&old, &new, wanted.client_reregister);
        if wanted.physical_state != PhysicalState::UNCHANGED {
            self.retrain(index);
        } else if (state == PortState::ACTIVE) != (old.state == PortState::ACTIVE) {
            self.raise(Event::port_state(new.local_port, state == PortState::ACTIVE));
        }
        // The request to reregister is echoed, but is not part of the port's state.
        let info = PortInfo::from_bytes(&self.get(arrival, request)?);
        Ok(PortInfo { client_reregister: wanted.client_reregister, ..info }.to_bytes())
    }

    fn announce_port_info(&mut self, old: &PortInfo, new: &PortInfo, reregisters: bool) {
        let changes = [
            old.sm_lid != new.sm_lid,
            old.gid_prefix != new.gid_prefix,
            old.lid != new.lid,
            reregisters,
            old.sm_service_level != new.sm_service_level,
        ];
        let mask: u32 = (0..).zip(changes).map(|(bit, changed)| u32::from(changed) << bit).sum();
        if mask != 0 {
            let event = management_event(PORT_INFO_CHANGED, new.local_port)
                .with(8, new.sm_lid.0.to_be_bytes())
                .with(10, new.lid.0.to_be_bytes())
                .with(12, mask.to_be_bytes())
                .with(19, [new.sm_service_level.0])
                .with(20, new.gid_prefix.to_be_bytes());
            self.announce(event);
        }
    }

    /// Tells the driver what the manager changed, so that it need not see the requests.
    fn announce(&mut self, event: Event) {
        if self.profile.raises_management_events() {
            self.raise(event);
        }
    }

    /// Answers a packet for QP0 in the driver's stead, if it is one that this firmware answers.
    pub(crate) fn intercept(&mut self, port: usize, packet: &Packet<'_>) -> bool {
        let Some(mut request) = Smp::parse(packet.payload).filter(|request| {
            self.profile.firmware_answers_smps
                && matches!(request.method, Method::GET | Method::SET)
                && request.attribute != smp::SM_INFO
        }) else {
            return false;
        };
        let is_directed = request.class == Class::SUBNET_DIRECTED;
        let (number, hops) = (self.ports[port].number, usize::from(request.hop_count));
        if is_directed {
            let ends_here = request.hop_pointer == request.hop_count && !request.returning;
            let Some(last_hop) = request.return_path.get_mut(hops).filter(|_| ends_here) else {
                self.counters().dropped_malformed += 1;
                return true;
            };
            *last_hop = number.0;
        }
        if self.hca.replies.len() >= MAX_WAITING_REPLIES {
            self.counters().dropped_no_buffer += 1;
        } else if let Some(response) = self.answer(port, &request, true) {
            let (source, destination) = match packet.lrh.destination {
                Lid::PERMISSIVE => (Lid::PERMISSIVE, Lid::PERMISSIVE),
                _ => (self.ports[port].info.lid, packet.lrh.source),
            };
            let payload = &Smp { returning: is_directed, ..response }.to_bytes();
            let mut reply = Vec::new();
            Packet { lrh: Lrh { source, destination, ..packet.lrh }, payload, ..*packet }
                .emit(&mut reply);
            self.hca.replies.push_back((number, reply));
        }
        true
    }
}

/// The block of a table that a request is about.
fn block(request: &Smp) -> usize {
    request.modifier as usize & 0xffff
}

fn management_event(subtype: u8, port: PortNumber) -> Event {
    Event::new(kind::PORT_MANAGEMENT, subtype).with(7, [port.0])
}

/// Blocks 1 and 3 start the low-priority and the high-priority table, which are short.
fn arbitration_table(request: &Smp) -> Result<usize, Status> {
    match request.modifier >> 16 {
        1 => Ok(0),
        3 => Ok(1),
        _ => Err(Status::INVALID_FIELD),
    }
}

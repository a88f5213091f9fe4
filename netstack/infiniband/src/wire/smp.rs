//! Subnet management packets and the attributes of an end port (IBA chapter 14).

use super::mad::{AttributeId, Class, MAD_BYTES, Mad, Method, Status, TransactionId};
use crate::{Guid, Lid, Mtu, PKey, PortNumber, ServiceLevel, wire_code, wire_struct};

/// The node's name, as UTF-8 padded with zeros.
pub const NODE_DESCRIPTION: AttributeId = AttributeId(0x10);
/// See [`NodeInfo`].
pub const NODE_INFO: AttributeId = AttributeId(0x11);
/// Eight of a port's GUIDs.
pub const GUID_INFO: AttributeId = AttributeId(0x14);
/// See [`PortInfo`].
pub const PORT_INFO: AttributeId = AttributeId(0x15);
/// A block of a port's partition keys; see [`pkey_block`].
pub const PKEY_TABLE: AttributeId = AttributeId(0x16);
/// The virtual lane of each service level.
pub const SL_TO_VL_TABLE: AttributeId = AttributeId(0x17);
/// The weights of the virtual lanes.
pub const VL_ARBITRATION_TABLE: AttributeId = AttributeId(0x18);
/// See [`SmInfo`].
pub const SM_INFO: AttributeId = AttributeId(0x20);

/// How many keys one block of the partition table holds.
pub const PKEYS_PER_BLOCK: usize = 32;

wire_code! {
    /// The key that protects a port from other subnet managers.
    pub struct MKey(u64) {}

    /// The logical state of a link.
    pub struct PortState(u8) {
        /// In a `SET`: leave the state as it is.
        UNCHANGED = 0,
        /// There is no physical link.
        DOWN = 1,
        /// The link carries only subnet management packets.
        INIT = 2,
        /// The link is configured, and receives data.
        ARMED = 3,
        /// The link carries everything.
        ACTIVE = 4,
    }

    /// The physical state of a link.
    pub struct PhysicalState(u8) {
        /// In a `SET`: leave the state as it is.
        UNCHANGED = 0,
        /// Looking for a peer.
        POLLING = 2,
        /// Switched off.
        DISABLED = 3,
        /// Trained.
        LINK_UP = 5,
    }

    /// The kind of a node.
    pub struct NodeType(u8) {
        /// A channel adapter.
        ADAPTER = 1,
        /// A switch.
        SWITCH = 2,
    }
}

wire_struct! {
    /// A subnet management packet. The route fields are zero in one that is routed by LID.
    pub struct Smp[MAD_BYTES] {
        base_version: u8 = (0, 0, 8),
        class: Class = (1, 0, 8),
        class_version: u8 = (2, 0, 8),
        method: Method = (3, 0, 8),
        /// Set while a directed-route packet travels back to its sender.
        returning: bool = (4, 0, 1),
        status: Status = (4, 1, 15),
        hop_pointer: u8 = (6, 0, 8),
        hop_count: u8 = (7, 0, 8),
        transaction: TransactionId = (8, 0, 64),
        attribute: AttributeId = (16, 0, 16),
        modifier: u32 = (20, 0, 32),
        mkey: MKey = (24, 0, 64),
        route_source: Lid = (32, 0, 16),
        route_destination: Lid = (34, 0, 16),
        data: [u8; 64] = (64, 0, 512),
        initial_path: [u8; 64] = (128, 0, 512),
        return_path: [u8; 64] = (192, 0, 512),
    }

    /// What a node is.
    pub struct NodeInfo[40] {
        base_version: u8 = (0, 0, 8),
        class_version: u8 = (1, 0, 8),
        node_type: NodeType = (2, 0, 8),
        port_count: u8 = (3, 0, 8),
        system_guid: Guid = (4, 0, 64),
        node_guid: Guid = (12, 0, 64),
        port_guid: Guid = (20, 0, 64),
        partition_capacity: u16 = (28, 0, 16),
        device_id: u16 = (30, 0, 16),
        revision: u32 = (32, 0, 32),
        local_port: PortNumber = (36, 0, 8),
        vendor_id: u32 = (37, 0, 24),
    }

    /// The address, state and abilities of a port.
    pub struct PortInfo[64] {
        mkey: MKey = (0, 0, 64),
        gid_prefix: u64 = (8, 0, 64),
        lid: Lid = (16, 0, 16),
        sm_lid: Lid = (18, 0, 16),
        capabilities: u32 = (20, 0, 32),
        diagnostic_code: u16 = (24, 0, 16),
        mkey_lease_seconds: u16 = (26, 0, 16),
        local_port: PortNumber = (28, 0, 8),
        width_enabled: u8 = (29, 0, 8),
        width_supported: u8 = (30, 0, 8),
        width_active: u8 = (31, 0, 8),
        speed_supported: u8 = (32, 0, 4),
        state: PortState = (32, 4, 4),
        physical_state: PhysicalState = (33, 0, 4),
        link_down_default: PhysicalState = (33, 4, 4),
        mkey_protection: u8 = (34, 0, 2),
        lid_mask_bits: u8 = (34, 5, 3),
        speed_active: u8 = (35, 0, 4),
        speed_enabled: u8 = (35, 4, 4),
        neighbour_mtu: Mtu = (36, 0, 4),
        sm_service_level: ServiceLevel = (36, 4, 4),
        lane_capacity: u8 = (37, 0, 4),
        init_type: u8 = (37, 4, 4),
        lane_high_limit: u8 = (38, 0, 8),
        arbitration_high_capacity: u8 = (39, 0, 8),
        arbitration_low_capacity: u8 = (40, 0, 8),
        init_type_reply: u8 = (41, 0, 4),
        mtu_capacity: Mtu = (41, 4, 4),
        lane_stall_count: u8 = (42, 0, 3),
        head_of_queue_life: u8 = (42, 3, 5),
        operational_lanes: u8 = (43, 0, 4),
        enforcement: u8 = (43, 4, 4),
        mkey_violations: u16 = (44, 0, 16),
        pkey_violations: u16 = (46, 0, 16),
        qkey_violations: u16 = (48, 0, 16),
        guid_capacity: u8 = (50, 0, 8),
        client_reregister: bool = (51, 0, 1),
        multicast_trap_suppression: u8 = (51, 1, 2),
        subnet_timeout: u8 = (51, 3, 5),
        response_time: u8 = (52, 3, 5),
        local_phy_errors: u8 = (53, 0, 4),
        overrun_errors: u8 = (53, 4, 4),
        max_credit_hint: u16 = (54, 0, 16),
        round_trip_latency: u32 = (57, 0, 24),
        capabilities2: u16 = (60, 0, 16),
        extended_speed_active: u8 = (62, 0, 4),
        extended_speed_supported: u8 = (62, 4, 4),
        extended_speed_enabled: u8 = (63, 3, 5),
    }

    /// How subnet managers know each other.
    pub struct SmInfo[21] {
        guid: Guid = (0, 0, 64),
        sm_key: u64 = (8, 0, 64),
        activity_count: u32 = (16, 0, 32),
        priority: u8 = (20, 0, 4),
        state: u8 = (20, 4, 4),
    }
}

impl Smp {
    /// A request routed by LID, with zeros for its data and its transaction ID.
    pub fn new(method: Method, attribute: AttributeId, modifier: u32) -> Self {
        let class = Class::SUBNET_LID_ROUTED;
        Self {
            base_version: Mad::BASE_VERSION,
            class,
            class_version: class.version(),
            method,
            attribute,
            modifier,
            ..Self::default()
        }
    }
}

/// The keys in one block of a partition table.
pub fn pkey_block(data: &[u8; 64]) -> [PKey; PKEYS_PER_BLOCK] {
    let (keys, _) = data.as_chunks();
    core::array::from_fn(|index| PKey(u16::from_be_bytes(keys[index])))
}

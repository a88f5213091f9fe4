//! The attributes that only a switch or a manager needs (IBA 13.4.8 and 14.2.5).

use bareib_infiniband::wire::mad::AttributeId;
use bareib_infiniband::{Lid, PortNumber, QKey, Qpn, wire_struct};

/// The port through which a switch is managed.
pub(crate) const OWN_PORT: PortNumber = PortNumber(0);

pub(crate) const SWITCH_INFO: AttributeId = AttributeId(0x12);
/// The ports of 64 LIDs, a byte each. The modifier is the block's number.
pub(crate) const LINEAR_TABLE: AttributeId = AttributeId(0x19);
/// See [`MulticastBlock`].
pub(crate) const MULTICAST_TABLE: AttributeId = AttributeId(0x1b);

pub(crate) const LIDS_PER_BLOCK: usize = 64;
pub(crate) const GROUPS_PER_BLOCK: usize = 32;
pub(crate) const PORTS_PER_MASK: usize = 16;
/// In the linear table: the LID cannot be reached.
pub(crate) const NO_PORT: PortNumber = PortNumber(0xff);

/// Bits of a port's capability mask.
pub(crate) mod capability {
    pub(crate) const IS_MANAGER: u32 = 1 << 1;
    pub(crate) const TRAPS: u32 = 1 << 3;
    pub(crate) const SYSTEM_GUID: u32 = 1 << 11;
    pub(crate) const CLIENT_REREGISTER: u32 = 1 << 25;
}

/// One block of the multicast table: for each of 32 groups, a mask of 16 ports.
#[derive(Clone, Copy)]
pub(crate) struct MulticastBlock {
    /// Which 32 groups.
    pub(crate) block: usize,
    /// Which 16 ports.
    pub(crate) position: usize,
}

impl MulticastBlock {
    pub(crate) fn from_modifier(modifier: u32) -> Self {
        Self { block: modifier as usize & 0x1ff, position: modifier as usize >> 28 }
    }

    pub(crate) fn modifier(self) -> u32 {
        (self.position << 28 | self.block) as u32
    }
}

wire_struct! {
    /// The capacities and state of a switch.
    pub(crate) struct SwitchInfo[20] {
        linear_capacity: u16 = (0, 0, 16),
        multicast_capacity: u16 = (4, 0, 16),
        linear_top: Lid = (6, 0, 16),
        lifetime: u8 = (11, 0, 5),
        /// Set when a link comes or goes. Writing a one clears it.
        port_state_change: bool = (11, 5, 1),
    }

    /// The body of a generic trap.
    pub(crate) struct Notice[64] {
        generic: bool = (0, 0, 1),
        kind: u8 = (0, 1, 7),
        producer: u32 = (1, 0, 24),
        number: u16 = (4, 0, 16),
        issuer: Lid = (6, 0, 16),
        /// Trap 128's. The rest are trap 144's.
        subject: Lid = (10, 0, 16),
        changed_port: Lid = (12, 0, 16),
        has_other_changes: bool = (15, 7, 1),
        capabilities: u32 = (16, 0, 32),
        has_new_description: bool = (21, 7, 1),
    }

    /// What the agent of a class supports.
    pub(crate) struct ClassPortInfo[72] {
        base_version: u8 = (0, 0, 8),
        class_version: u8 = (1, 0, 8),
        capabilities: u16 = (2, 0, 16),
        capabilities2: u32 = (4, 0, 27),
        response_time: u8 = (7, 3, 5),
        redirect_qpn: Qpn = (33, 0, 24),
        redirect_qkey: QKey = (36, 0, 32),
    }
}

impl Notice {
    pub(crate) const URGENT: u8 = 1;
    pub(crate) const SUBNET_MANAGEMENT: u8 = 3;
    pub(crate) const INFORMATION: u8 = 4;
    pub(crate) const PORT_IN_SERVICE: u16 = 64;
    pub(crate) const PORT_OUT_OF_SERVICE: u16 = 65;
    pub(crate) const LINK_STATE_CHANGED: u16 = 128;
    pub(crate) const LOCAL_CHANGE: u16 = 144;

    pub(crate) fn new(kind: u8, producer: u8, number: u16) -> Self {
        Self { generic: true, kind, producer: producer.into(), number, ..Self::default() }
    }
}

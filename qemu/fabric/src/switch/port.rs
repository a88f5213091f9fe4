//! The state of one switch port, and what a manager may change of it (IBA 7.2 and 14.2.5.6).

use bareib_infiniband::wire::mad::Status;
use bareib_infiniband::wire::smp::{PhysicalState, PortInfo, PortState};
use bareib_infiniband::{Gid, Mtu, PortNumber};

use crate::wire::{OWN_PORT, capability};
use crate::{PortCounters, PortError};

const WIDTH_4X: u8 = 2;
const WIDTHS_1X_4X: u8 = 3;
const SPEED_QDR: u8 = 4;
const SPEEDS_SDR_DDR_QDR: u8 = 7;
const LANES_0_TO_7: u8 = 4;
const ARBITRATION_ENTRIES: u8 = 8;
/// As a power of two of 4.096 µs: about a quarter of a second, for a host under load.
const RESPONSE_TIME: u8 = 16;
/// What a packet may have beside its payload: every header, and both CRCs.
const MAX_OVERHEAD_BYTES: usize = 126;

pub(crate) struct Port {
    pub(super) info: PortInfo,
    pub(super) counters: PortCounters,
    is_own: bool,
    /// A manager has asked for the link to be taken down and trained again.
    retraining: bool,
}

impl Port {
    pub(super) fn new(number: PortNumber) -> Self {
        let mut info = PortInfo {
            width_enabled: WIDTHS_1X_4X,
            width_supported: WIDTHS_1X_4X,
            width_active: WIDTH_4X,
            speed_enabled: SPEEDS_SDR_DDR_QDR,
            speed_supported: SPEEDS_SDR_DDR_QDR,
            speed_active: SPEED_QDR,
            state: PortState::DOWN,
            physical_state: PhysicalState::POLLING,
            link_down_default: PhysicalState::POLLING,
            neighbour_mtu: Mtu::BYTES_4096,
            mtu_capacity: Mtu::BYTES_4096,
            lane_capacity: LANES_0_TO_7,
            operational_lanes: LANES_0_TO_7,
            arbitration_high_capacity: ARBITRATION_ENTRIES,
            arbitration_low_capacity: ARBITRATION_ENTRIES,
            ..PortInfo::default()
        };
        let is_own = number == OWN_PORT;
        if is_own {
            info = PortInfo {
                gid_prefix: Gid::DEFAULT_PREFIX,
                capabilities: capability::TRAPS | capability::SYSTEM_GUID,
                state: PortState::ACTIVE,
                physical_state: PhysicalState::LINK_UP,
                guid_capacity: 1,
                response_time: RESPONSE_TIME,
                ..info
            };
        }
        Self { info, counters: PortCounters::default(), is_own, retraining: false }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.info.state != PortState::DOWN
    }

    /// Whether the far end of a cable would see a live port.
    pub(crate) fn is_transmitting(&self) -> bool {
        !self.retraining && self.info.physical_state != PhysicalState::DISABLED
    }

    /// Returns whether the link has come or gone.
    pub(super) fn set_link(&mut self, up: bool) -> bool {
        self.retraining &= up;
        if up == self.is_up() {
            return false;
        }
        if !up {
            self.counters.count_error(PortError::LinkDown);
        }
        self.info.state = if up { PortState::INIT } else { PortState::DOWN };
        if self.info.physical_state != PhysicalState::DISABLED {
            self.info.physical_state =
                if up { PhysicalState::LINK_UP } else { PhysicalState::POLLING };
        }
        true
    }

    /// Whether a data packet may come in. One that reaches an armed port shows that the neighbour
    /// is active, and the port follows it.
    #[inline]
    pub(super) fn admit_data(&mut self) -> bool {
        if self.info.state == PortState::ARMED {
            self.info.state = PortState::ACTIVE;
        }
        self.info.state == PortState::ACTIVE
    }

    #[inline]
    pub(super) fn max_packet_bytes(&self) -> usize {
        self.info.neighbour_mtu.bytes().unwrap_or(0) + MAX_OVERHEAD_BYTES
    }

    /// Applies a `Set`: all of it, or none.
    pub(super) fn set(&mut self, wanted: &PortInfo) -> Result<(), Status> {
        if self.is_own { self.set_address(wanted) } else { self.set_link_settings(wanted) }
    }

    fn set_address(&mut self, wanted: &PortInfo) -> Result<(), Status> {
        if !wanted.lid.is_unicast() {
            return Err(Status::INVALID_FIELD);
        }
        self.info = PortInfo {
            mkey: wanted.mkey,
            mkey_lease_seconds: wanted.mkey_lease_seconds,
            mkey_protection: wanted.mkey_protection,
            gid_prefix: wanted.gid_prefix,
            lid: wanted.lid,
            sm_lid: wanted.sm_lid,
            sm_service_level: wanted.sm_service_level,
            subnet_timeout: wanted.subnet_timeout,
            ..self.info
        };
        Ok(())
    }

    fn set_link_settings(&mut self, wanted: &PortInfo) -> Result<(), Status> {
        let old = self.info;
        let state = match (old.state, wanted.state) {
            (state, PortState::UNCHANGED | PortState::DOWN) => state,
            // An adapter can retrain between two of the fabric's looks at it. Its manager then
            // arms a port that, for all the switch saw, is still active.
            (PortState::INIT | PortState::ARMED | PortState::ACTIVE, PortState::ARMED)
            | (PortState::ARMED | PortState::ACTIVE, PortState::ACTIVE) => wanted.state,
            _ => return Err(Status::INVALID_FIELD),
        };
        let physical_state = match wanted.physical_state {
            PhysicalState::UNCHANGED => old.physical_state,
            PhysicalState::POLLING | PhysicalState::DISABLED => wanted.physical_state,
            _ => return Err(Status::INVALID_FIELD),
        };
        if wanted.neighbour_mtu.bytes().is_none() || wanted.operational_lanes > old.lane_capacity {
            return Err(Status::INVALID_FIELD);
        }
        // Zero leaves a field as it is, and all ones selects whatever is supported.
        let enabled = |wanted, old, supported| if wanted == 0 { old } else { wanted & supported };
        self.info = PortInfo {
            state,
            physical_state,
            neighbour_mtu: wanted.neighbour_mtu,
            operational_lanes: enabled(wanted.operational_lanes, old.operational_lanes, !0),
            width_enabled: enabled(wanted.width_enabled, old.width_enabled, old.width_supported),
            speed_enabled: enabled(wanted.speed_enabled, old.speed_enabled, old.speed_supported),
            lane_high_limit: wanted.lane_high_limit,
            lane_stall_count: wanted.lane_stall_count,
            head_of_queue_life: wanted.head_of_queue_life,
            local_phy_errors: wanted.local_phy_errors,
            overrun_errors: wanted.overrun_errors,
            ..old
        };
        self.retraining |= self.is_up()
            && (wanted.state == PortState::DOWN || wanted.physical_state == PhysicalState::POLLING);
        Ok(())
    }
}

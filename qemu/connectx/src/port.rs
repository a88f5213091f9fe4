//! A port: its link, and the tables that the subnet manager fills.

use std::time::Duration;

use bareib_fabric::{PortCounters, PortError, Trap};
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::wire::smp::{PhysicalState, PortInfo, PortState};
use bareib_infiniband::{Gid, Guid, Lid, Mtu, PKey, PortNumber, ServiceLevel};
use bareib_platform::Instant;

use crate::Bus;
use crate::device::Device;
use crate::queue::event::Event;

pub(crate) const GUIDS: usize = 8;
pub(crate) const PKEYS: usize = 128;
/// Long enough for the switch to see every drop of the link.
const TRAINING_TIME: Duration = Duration::from_millis(2);
/// Traps, SL mapping, a system image GUID, notices of changes to this mask, and client reregistration.
const CAPABILITIES: u32 = 1 << 3 | 1 << 6 | 1 << 11 | 1 << 22 | 1 << 25;
const WIDTHS_1X_4X: u8 = 3;
const WIDTH_4X: u8 = 2;
const SPEEDS_UP_TO_QDR: u8 = 7;
const SPEED_QDR: u8 = 4;
/// The code for eight data lanes.
const EIGHT_LANES: u8 = 4;

pub(crate) struct Port {
    pub(crate) number: PortNumber,
    pub(crate) link_layer: LinkLayer,
    pub(crate) is_cabled: bool,
    pub(crate) is_open: bool,
    pub(crate) trained_at: Option<Instant>,
    pub(crate) info: PortInfo,
    pub(crate) counters: PortCounters,
    pub(crate) pkeys: [PKey; PKEYS],
    pub(crate) trap: Trap,
    pub(crate) guids: [Guid; GUIDS],
    pub(crate) lane_map: [u8; 8],
    /// The low-priority and the high-priority table. Emulated cables have nothing to arbitrate.
    pub(crate) arbitration: [[u8; 16]; 2],
}

impl Port {
    pub(crate) fn new(number: PortNumber, link_layer: LinkLayer, node: Guid) -> Self {
        let mut port = Self {
            number,
            link_layer,
            is_cabled: false,
            is_open: false,
            trained_at: None,
            info: PortInfo {
                gid_prefix: Gid::DEFAULT_PREFIX,
                capabilities: CAPABILITIES,
                local_port: number,
                width_enabled: WIDTHS_1X_4X,
                width_supported: WIDTHS_1X_4X,
                width_active: WIDTH_4X,
                speed_supported: SPEEDS_UP_TO_QDR,
                speed_enabled: SPEEDS_UP_TO_QDR,
                speed_active: SPEED_QDR,
                state: PortState::DOWN,
                physical_state: PhysicalState::POLLING,
                link_down_default: PhysicalState::POLLING,
                neighbour_mtu: Mtu::BYTES_2048,
                mtu_capacity: Mtu::BYTES_2048,
                lane_capacity: EIGHT_LANES,
                operational_lanes: 1,
                arbitration_high_capacity: 8,
                arbitration_low_capacity: 8,
                guid_capacity: GUIDS as u8,
                response_time: 16,
                ..PortInfo::default()
            },
            counters: PortCounters::default(),
            pkeys: [PKey(0); _],
            trap: Trap::default(),
            guids: Default::default(),
            lane_map: [0; _],
            arbitration: [[0; _]; _],
        };
        port.pkeys[0] = PKey::DEFAULT;
        port.guids[0] = Guid(node.0.wrapping_add(number.0.into()));
        port
    }

    pub(crate) fn reset(&mut self, node: Guid) {
        *self = Self { is_cabled: self.is_cabled, ..Self::new(self.number, self.link_layer, node) };
    }

    pub(crate) fn is_link_up(&self) -> bool {
        self.info.state != PortState::DOWN
    }

    /// Whether the port carries packets of the management lane, or of the others.
    pub(crate) fn carries(&self, is_management: bool) -> bool {
        if is_management { self.is_link_up() } else { self.info.state == PortState::ACTIVE }
    }

    pub(crate) fn mtu_bytes(&self) -> usize {
        self.info.neighbour_mtu.bytes().unwrap_or(0)
    }

    fn path_mask(&self) -> u16 {
        (1 << self.info.lid_mask_bits) - 1
    }

    /// The low bits of `lid`, if it is one of the port's addresses.
    pub(crate) fn path_bits(&self, lid: Lid) -> Option<u8> {
        let is_own = lid.is_unicast() && (lid.0 ^ self.info.lid.0) & !self.path_mask() == 0;
        is_own.then(|| (lid.0 & self.path_mask()) as u8)
    }

    pub(crate) fn source_lid(&self, path_bits: u8) -> Lid {
        Lid(self.info.lid.0 | u16::from(path_bits) & self.path_mask())
    }

    pub(crate) fn lane(&self, level: ServiceLevel) -> u8 {
        let pair = self.lane_map[usize::from(level.0 >> 1 & 7)];
        if level.0 & 1 == 0 { pair >> 4 } else { pair & 0xf }
    }
}

impl<B: Bus> Device<B> {
    /// Takes the link down, and starts training it if it can come up.
    pub(crate) fn retrain(&mut self, index: usize) {
        let port = &mut self.ports[index];
        let was_up = port.is_link_up();
        let is_disabled = port.info.physical_state == PhysicalState::DISABLED;
        port.info.state = PortState::DOWN;
        if !is_disabled {
            port.info.physical_state = PhysicalState::POLLING;
        }
        let can_train = port.is_cabled
            && port.is_open
            && port.link_layer == LinkLayer::InfiniBand
            && !is_disabled
            && self.failure.is_none();
        port.trained_at = can_train.then(|| self.now + TRAINING_TIME);
        if was_up {
            port.counters.count_error(PortError::LinkDown);
            let event = Event::port_state(port.number, false);
            self.raise(event);
        }
    }

    #[inline]
    pub(crate) fn finish_training(&mut self) {
        for port in &mut self.ports {
            if port.trained_at.take_if(|at| *at <= self.now).is_some() {
                port.info.state = PortState::INIT;
                port.info.physical_state = PhysicalState::LINK_UP;
                port.info.neighbour_mtu = port.info.mtu_capacity;
                port.info.operational_lanes = port.info.lane_capacity;
            }
        }
    }
}

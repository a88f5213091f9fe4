//! Card 0 as a manager, which reads and writes the switch's attributes.

use bareib_infiniband::Lid;
use bareib_infiniband::wire::mad::{AttributeId, Class, Method, Status, padded};
use bareib_infiniband::wire::smp::{self, PhysicalState, PortInfo, PortState, Smp};

use super::{Subnet, smp_packet};

pub const SWITCH_INFO: AttributeId = AttributeId(0x12);
const LINEAR_TABLE: AttributeId = AttributeId(0x19);
pub const MULTICAST_TABLE: AttributeId = AttributeId(0x1b);
pub const SWITCH_LID: Lid = Lid(9);

/// A request as it is on its first link.
pub fn directed(path: &[u8], method: Method, attribute: AttributeId, modifier: u32) -> Smp {
    let mut smp = Smp {
        class: Class::SUBNET_DIRECTED,
        hop_pointer: 1,
        hop_count: path.len() as u8,
        route_source: Lid::PERMISSIVE,
        route_destination: Lid::PERMISSIVE,
        ..Smp::new(method, attribute, modifier)
    };
    smp.initial_path[1..=path.len()].copy_from_slice(path);
    smp
}

impl Subnet {
    pub fn ask(&mut self, destination: Lid, request: Smp) -> Option<Smp> {
        let source = if destination == Lid::PERMISSIVE { destination } else { Lid(1) };
        self.exchange(0, smp_packet(source, destination, request))
            .map(|it| Smp::parse(&it).unwrap())
    }

    pub fn get(&mut self, attribute: AttributeId, modifier: u32) -> Smp {
        self.ask(Lid::PERMISSIVE, directed(&[1], Method::GET, attribute, modifier)).unwrap()
    }

    pub fn set(&mut self, attribute: AttributeId, modifier: u32, data: [u8; 64]) -> Option<Smp> {
        self.ask(Lid::PERMISSIVE, Smp { data, ..directed(&[1], Method::SET, attribute, modifier) })
    }

    pub fn switch_port(&mut self, port: u32) -> PortInfo {
        PortInfo::from_bytes(&self.get(smp::PORT_INFO, port).data)
    }

    pub fn change_port(&mut self, port: u32, change: impl FnOnce(&mut PortInfo)) -> Status {
        let mut info = self.switch_port(port);
        (info.state, info.physical_state) = (PortState::UNCHANGED, PhysicalState::UNCHANGED);
        change(&mut info);
        self.set(smp::PORT_INFO, port, info.to_bytes()).unwrap().status
    }

    pub fn move_port(&mut self, port: u32, state: PortState) -> Status {
        self.change_port(port, |info| info.state = state)
    }

    /// Card `n` has LID `n + 1`, and only subnet management packets can pass.
    pub fn routed(cards: u8) -> Self {
        let mut subnet = Self::unmanaged(cards.into());
        subnet.change_port(0, |info| (info.lid, info.sm_lid) = (SWITCH_LID, Lid(1)));
        subnet.set(SWITCH_INFO, 0, padded([0, 0, 0, 0, 0, 0, 0, 63, 0, 0, 0, 0x04]));
        let port_of = |lid| if (1..=cards.into()).contains(&lid) { lid as u8 } else { 0xff };
        subnet.set(LINEAR_TABLE, 0, std::array::from_fn(port_of));
        subnet
    }

    pub fn active(cards: u8) -> Self {
        let mut subnet = Self::routed(cards);
        for port in 1..=cards.into() {
            assert_eq!(subnet.move_port(port, PortState::ARMED), Status::OK);
            assert_eq!(subnet.move_port(port, PortState::ACTIVE), Status::OK);
        }
        subnet
    }

    pub fn port_state_change(&mut self) -> bool {
        self.get(SWITCH_INFO, 0).data[11] & 0x04 != 0
    }
}

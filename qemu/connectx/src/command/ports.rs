//! Commands that open, configure and manage ports.

use bareib_fabric::PortCounters;
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::wire::mad::{Class, Mad};
use bareib_infiniband::wire::smp::{PhysicalState, Smp};
use bareib_infiniband::{Mtu, wire_struct};

use super::{Refusal, status};
use crate::Bus;
use crate::device::Device;
use crate::hcr::Command;
use crate::violation::{Checked, require};

/// The bit of MAD_IFC's variant that switches the M_Key check off.
const IGNORES_MKEY: u8 = 1;

wire_struct! {
    /// The input of SET_PORT for an InfiniBand port.
    struct SetPort[8] {
        sets_mtu: bool = (1, 1, 1),
        sets_lanes: bool = (1, 2, 1),
        mtu: Mtu = (2, 0, 4),
        lanes: u8 = (3, 0, 4),
        clears_qkey_violations: bool = (3, 7, 1),
        capabilities: u32 = (4, 0, 32),
    }
}

impl<B: Bus> Device<B> {
    pub(super) fn open_port(&mut self, number: u32, is_open: bool) -> Checked {
        let index = self.named_port(number)?;
        let port = &mut self.ports[index];
        if std::mem::replace(&mut port.is_open, is_open) != is_open {
            port.info.physical_state = PhysicalState::POLLING;
            self.retrain(index);
        }
        Ok(())
    }

    /// What the cable speaks: 0 for nothing, 1 for InfiniBand, 2 for Ethernet.
    pub(super) fn sense_port(&self, number: u32) -> Checked<u64> {
        let can_sense = self.profile.has_full_features || self.profile.has_automatic_ports;
        require!(can_sense, CommandOpcode, "sensing is not offered");
        let port = &self.ports[self.named_port(number)?];
        Ok(if port.link_layer == LinkLayer::Ethernet { 2 } else { port.is_cabled.into() })
    }

    pub(super) fn set_port(&mut self, command: &Command) -> Checked {
        let index = self.named_port(command.modifier & 0xff)?;
        let is_infiniband = self.ports[index].link_layer == LinkLayer::InfiniBand;
        require!(is_infiniband || command.variant == 0, NotModelled, "Ethernet settings");
        require!(
            is_infiniband && command.variant == 0,
            CommandParameter,
            "only the InfiniBand settings of an InfiniBand port can be set"
        );
        let wanted = SetPort::from_bytes(&self.read_input(command)?);
        let SetPort { mtu, lanes, .. } = wanted;
        require!(!wanted.sets_mtu || mtu.bytes().is_some(), CommandParameter, "MTU code {}", mtu.0);
        require!(
            !wanted.sets_lanes || lanes.is_power_of_two(),
            CommandParameter,
            "{lanes} data lanes"
        );
        self.ports[index].set_capabilities(self.now, wanted.capabilities);
        let info = &mut self.ports[index].info;
        if wanted.sets_mtu {
            (info.mtu_capacity, info.neighbour_mtu) = (mtu, info.neighbour_mtu.min(mtu));
        }
        if wanted.sets_lanes {
            info.lane_capacity = lanes.ilog2() as u8 + 1;
        }
        if wanted.clears_qkey_violations {
            info.qkey_violations = 0;
        }
        Ok(())
    }

    /// Variant 2 lists the subnet management that the firmware keeps from its host, and variant 0
    /// takes that list back. The model is not locked against its host, so the list is empty.
    pub(super) fn restrict_mads(&mut self, command: &Command) -> Checked {
        const NO_RESTRICTIONS: [u8; 0x100] = [0; _];
        require!(self.profile.has_full_features, CommandOpcode, "MAD_DEMUX is not offered");
        require!(command.modifier == 1, CommandParameter, "class {} has no list", command.modifier);
        if command.variant == 2 {
            return self.write_output(command, &NO_RESTRICTIONS);
        }
        require!(
            command.variant == 0 && self.read_input(command)? == NO_RESTRICTIONS,
            CommandParameter,
            "only the firmware's own list can be set"
        );
        Ok(())
    }

    pub(super) fn process_mad(&mut self, command: &Command) -> Result<(), Refusal> {
        let port = self.named_port(command.modifier & 0xff)?;
        let bytes = self.read_input(command)?;
        let mad = Mad::from_bytes(&bytes);
        if mad.class == Class::PERFORMANCE {
            let ports = &mut self.ports;
            let response = PortCounters::answer(&mad, |number| {
                // Zero means the port by which the request came in.
                let index = usize::from(number.0).checked_sub(1).unwrap_or(port);
                Some(&mut ports.get_mut(index)?.counters)
            });
            return Ok(self.write_output(command, &response.to_bytes())?);
        }
        let request = Smp::from_bytes(&bytes);
        let response = self.answer(port, &request, command.variant & IGNORES_MKEY == 0);
        let response = response.ok_or(Refusal::Status(status::BAD_PACKET))?;
        Ok(self.write_output(command, &response.to_bytes())?)
    }
}

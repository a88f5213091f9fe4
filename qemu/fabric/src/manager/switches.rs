//! What the manager asks of the switches and writes to them: addresses, links and both tables.

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::{Method, leading, padded};
use bareib_infiniband::wire::smp::{self, NodeInfo, PortInfo, PortState, Smp};
use bareib_infiniband::{Gid, PortNumber};
use bareib_platform::Instant;

use super::bring_up::{BringUp, moved_to};
use super::groups::MAX_GROUPS;
use super::{Manager, PACKET_LIFETIME};
use crate::topology::{SwitchId, SwitchPort, Topology};
use crate::wire::{
    GROUPS_PER_BLOCK, LIDS_PER_BLOCK, LINEAR_TABLE, MULTICAST_TABLE, MulticastBlock, NO_PORT,
    OWN_PORT, PORTS_PER_MASK, SWITCH_INFO, SwitchInfo,
};

impl Manager {
    pub(super) fn receive_from_switch(&mut self, now: Instant, switch: SwitchId, response: &Smp) {
        match response.attribute {
            smp::NODE_INFO => {
                self.guid = NodeInfo::from_bytes(&leading(&response.data)).port_guid;
                self.program_switches();
            }
            smp::PORT_INFO => {
                let end = switch.port(PortNumber(response.modifier as u8));
                self.examine_link(now, end, PortInfo::from_bytes(&response.data));
            }
            _ => {}
        }
    }

    fn program_switches(&mut self) {
        for switch in self.policy.topology.switches() {
            let own = PortInfo {
                gid_prefix: Gid::DEFAULT_PREFIX,
                lid: self.policy.switch_lid(switch),
                sm_lid: self.policy.manager_lid,
                subnet_timeout: PACKET_LIFETIME,
                ..PortInfo::default()
            };
            self.outbox.set_port(switch.port(OWN_PORT), own);
        }
        // An earlier manager's groups are gone, and their LIDs will be given out again.
        (0..MAX_GROUPS / GROUPS_PER_BLOCK).for_each(|block| self.write_groups(block));
        self.policy.topology.switches().for_each(|switch| self.sweep(switch));
    }

    /// Reads the state of every link of a switch.
    pub(super) fn sweep(&mut self, switch: SwitchId) {
        // If a trunk was down, what was written meanwhile may be missing.
        self.written_masks.clear();
        for port in 1..=self.policy.topology.port_count(switch) {
            self.outbox.ask_switch(switch, Smp::new(Method::GET, smp::PORT_INFO, port.into()));
        }
    }

    fn examine_link(&mut self, now: Instant, end: SwitchPort, info: PortInfo) {
        let topology = self.policy.topology;
        if topology.across_trunk(end).is_some() {
            if matches!(info.state, PortState::INIT | PortState::ARMED) {
                self.outbox.set_port(end, moved_to(PortState::ARMED, info));
                self.outbox.set_port(end, moved_to(PortState::ACTIVE, info));
            }
        } else {
            // A bring-up begins by arming the switch's end, so a port in `INIT` has a new link.
            if info.state <= PortState::INIT {
                self.forget_link(end);
            }
            if info.state != PortState::DOWN {
                let start = || BringUp::start(now, end, info, &self.policy, &mut self.outbox);
                self.links.entry(end).or_insert_with(start);
            }
        }
        // Routes are written once all links are known, so that a restart interrupts no traffic.
        let is_last = end.port.0 == topology.port_count(end.switch);
        self.knows_all_links |= is_last && topology.switches().last() == Some(end.switch);
        if is_last && self.knows_all_links {
            topology.switches().for_each(|switch| self.write_routes(switch));
        }
    }

    pub(super) fn forget_link(&mut self, end: SwitchPort) {
        if let Some(link) = self.links.remove(&end) {
            self.administrator.remove_port(link.lid());
            self.write_changed_groups();
        }
    }

    fn write_routes(&mut self, switch: SwitchId) {
        let policy = &self.policy;
        let empty = |&number| (number, [NO_PORT.0; LIDS_PER_BLOCK]);
        let mut blocks = BTreeMap::from_iter(policy.route_blocks.iter().map(empty));
        let switches =
            policy.topology.switches().map(|it| (policy.switch_lid(it), it.port(OWN_PORT)));
        let mut info = SwitchInfo {
            lifetime: PACKET_LIFETIME,
            port_state_change: true,
            ..SwitchInfo::default()
        };
        for (lid, goal) in self.links.iter().map(|(&end, link)| (link.lid(), end)).chain(switches) {
            info.linear_top = info.linear_top.max(lid);
            let (lid, port) = (usize::from(lid.0), Topology::towards(switch, goal));
            blocks.entry(lid / LIDS_PER_BLOCK).and_modify(|it| it[lid % LIDS_PER_BLOCK] = port.0);
        }
        self.outbox.set_on_switch(switch, SWITCH_INFO, 0, padded(info.to_bytes()));
        for (number, block) in blocks {
            self.outbox.set_on_switch(switch, LINEAR_TABLE, number as u32, block);
        }
    }

    pub(super) fn write_changed_groups(&mut self) {
        while let Some(block) = self.administrator.groups.take_changed_block() {
            self.write_groups(block);
        }
    }

    fn write_groups(&mut self, block: usize) {
        for switch in self.policy.topology.switches() {
            let positions =
                usize::from(self.policy.topology.port_count(switch)) / PORTS_PER_MASK + 1;
            let mut masks = vec![[0u16; GROUPS_PER_BLOCK]; positions];
            for (group, member) in self.administrator.members_in_block(block) {
                let port = usize::from(Topology::towards(switch, member).0);
                masks[port / PORTS_PER_MASK][group] |= 1 << (port % PORTS_PER_MASK);
            }
            for (position, masks) in masks.into_iter().enumerate() {
                let modifier = MulticastBlock { block, position }.modifier();
                if self.written_masks.insert((switch, modifier), masks) != Some(masks) {
                    let mut data = [0; 64];
                    data.copy_from_slice(masks.map(u16::to_be_bytes).as_flattened());
                    self.outbox.set_on_switch(switch, MULTICAST_TABLE, modifier, data);
                }
            }
        }
    }
}

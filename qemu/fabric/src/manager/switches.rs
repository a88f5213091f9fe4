//! What the manager asks of the switches and writes to them: addresses, links and both tables.

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::{Method, leading, padded};
use bareib_infiniband::wire::smp::{self, NodeInfo, PortInfo, PortState, Smp};
use bareib_infiniband::{Gid, PortNumber};
use bareib_platform::Instant;

use super::bring_up::{BringUp, moved_to};
use super::groups::MAX_GROUPS;
use super::routes::Routes;
use super::{Manager, PACKET_LIFETIME};
use crate::topology::{SwitchId, SwitchPort, TrunkId};
use crate::wire::{
    GROUPS_PER_BLOCK, LIDS_PER_BLOCK, LINEAR_TABLE, MULTICAST_TABLE, MulticastBlock, NO_PORT,
    OWN_PORT, PORTS_PER_MASK, SWITCH_INFO, SwitchInfo,
};

impl Manager {
    pub(super) fn receive_from_switch(&mut self, now: Instant, switch: SwitchId, response: &Smp) {
        match response.attribute {
            smp::NODE_INFO => {
                let node = NodeInfo::from_bytes(&leading(&response.data));
                self.administrator.switch(switch).node = node;
            }
            smp::NODE_DESCRIPTION => self.administrator.switch(switch).description = response.data,
            smp::PORT_INFO => {
                let info = PortInfo::from_bytes(&response.data);
                match PortNumber(response.modifier as u8) {
                    OWN_PORT => self.administrator.switch(switch).port = info,
                    port => self.examine_link(now, switch.port(port), info),
                }
            }
            _ => {}
        }
    }

    /// Starts over with every switch that can be reached.
    pub(super) fn program_switches(&mut self) {
        let switches = self.outbox.routes.reachable();
        self.knows_all_links = false;
        self.written_masks.clear();
        for &switch in &switches {
            let own = PortInfo {
                gid_prefix: Gid::DEFAULT_PREFIX,
                lid: self.policy.switch_lid(switch),
                sm_lid: self.policy.manager_lid,
                subnet_timeout: PACKET_LIFETIME,
                ..PortInfo::default()
            };
            self.outbox.set_port(switch.port(OWN_PORT), own);
            for attribute in [smp::NODE_INFO, smp::NODE_DESCRIPTION, smp::PORT_INFO] {
                self.outbox.ask_switch(switch, Smp::new(Method::GET, attribute, 0));
            }
        }
        // An earlier manager's groups are gone, and their LIDs will be given out again.
        (0..MAX_GROUPS / GROUPS_PER_BLOCK).for_each(|block| self.write_groups(block));
        switches.into_iter().for_each(|switch| self.sweep(switch));
    }

    /// Returns whether the trunk has come or gone, so that all routes are made anew.
    fn note_trunk(&mut self, trunk: TrunkId, is_up: bool) -> bool {
        let down = &mut self.administrator.down_trunks;
        let has_changed = if is_up { down.remove(&trunk) } else { down.insert(trunk) };
        if has_changed {
            self.outbox.routes = Routes::new(&self.policy.layout, down);
            let routes = &self.outbox.routes;
            self.administrator.switches.retain(|&switch, _| routes.reaches(switch));
            let cut_off: Vec<_> =
                self.links.keys().copied().filter(|end| !routes.reaches(end.switch)).collect();
            cut_off.into_iter().for_each(|end| self.forget_link(end));
            self.program_switches();
        }
        has_changed
    }

    /// Reads the state of every link of a switch.
    pub(super) fn sweep(&mut self, switch: SwitchId) {
        // If a trunk was down, what was written meanwhile may be missing.
        self.written_masks.clear();
        for port in 1..=self.policy.layout.port_count(switch) {
            self.outbox.ask_switch(switch, Smp::new(Method::GET, smp::PORT_INFO, port.into()));
        }
    }

    fn examine_link(&mut self, now: Instant, end: SwitchPort, info: PortInfo) {
        if let Some((trunk, _)) = self.policy.layout.across_trunk(end) {
            if self.note_trunk(trunk, info.state != PortState::DOWN) {
                return;
            }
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
        if end.port.0 == self.policy.layout.port_count(end.switch) {
            let switches = self.outbox.routes.reachable();
            self.knows_all_links |= switches.last() == Some(&end.switch);
            if self.knows_all_links {
                switches.into_iter().for_each(|switch| self.write_routes(switch));
            }
        }
    }

    pub(super) fn forget_link(&mut self, end: SwitchPort) {
        if let Some(link) = self.links.remove(&end) {
            self.administrator.remove_port(link.lid(), &mut self.outbox);
            self.write_changed_groups();
        }
    }

    fn write_routes(&mut self, switch: SwitchId) {
        let policy = &self.policy;
        let empty = |&number| (number, [NO_PORT.0; LIDS_PER_BLOCK]);
        let mut blocks = BTreeMap::from_iter(policy.route_blocks.iter().map(empty));
        let switches =
            policy.layout.switches().map(|it| (policy.switch_lid(it), it.port(OWN_PORT)));
        let mut info = SwitchInfo {
            lifetime: PACKET_LIFETIME,
            port_state_change: true,
            ..SwitchInfo::default()
        };
        for (lid, goal) in self.links.iter().map(|(&end, link)| (link.lid(), end)).chain(switches) {
            info.linear_top = info.linear_top.max(lid);
            let port = self.outbox.routes.towards(switch, goal, lid).unwrap_or(NO_PORT);
            let lid = usize::from(lid.0);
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
        for switch in self.outbox.routes.reachable() {
            let positions = usize::from(self.policy.layout.port_count(switch)) / PORTS_PER_MASK + 1;
            let mut masks = vec![[0u16; GROUPS_PER_BLOCK]; positions];
            for (group, member) in self.administrator.members_in_block(block) {
                let Some(port) = self.outbox.routes.along_tree(switch, member) else { continue };
                let port = usize::from(port.0);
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

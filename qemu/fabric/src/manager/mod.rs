//! The built-in subnet manager, which lives on the switch's own port.
//!
//! It learns and changes everything through management datagrams, as any other manager would.
//! Those between it and the switch cross no cable, and so need no retries.

mod administrator;
mod bring_up;
mod groups;
mod link;
mod outbox;
mod paths;
mod policy;

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::{Class, Method, Status, leading, padded};
use bareib_infiniband::wire::smp::{self, NodeInfo, PortInfo, PortState, SmInfo, Smp};
use bareib_infiniband::{Gid, Guid, Lid, PKey, PortNumber};
use bareib_platform::{Instant, earliest};

use self::administrator::Administrator;
use self::bring_up::BringUp;
use self::outbox::Outbox;
pub(crate) use self::policy::Policy;
pub use self::policy::PolicyError;
use crate::Counters;
use crate::datagram::Datagram;
use crate::wire::{
    GROUPS_PER_BLOCK, LIDS_PER_BLOCK, LINEAR_TABLE, MULTICAST_TABLE, MulticastBlock, NO_PORT,
    Notice, OWN_PORT, PORTS_PER_MASK, SWITCH_INFO, SwitchInfo,
};

/// OpenSM's default, as a power of two of 4.096 µs: about a second.
const PACKET_LIFETIME: u8 = 18;
const STATE_MASTER: u8 = 3;
/// The highest, so that another manager stands by and does not ask to take over.
const PRIORITY: u8 = 15;

pub(crate) struct Manager {
    started: Instant,
    policy: Policy,
    outbox: Outbox,
    switch: NodeInfo,
    /// By switch port, for each link that is up.
    links: BTreeMap<PortNumber, BringUp>,
    /// The first deadline of any link. It is kept because every poll of the fabric asks.
    next_deadline: Option<Instant>,
    administrator: Administrator,
}

impl Manager {
    pub(crate) fn new(now: Instant, policy: Policy) -> Self {
        let mut outbox = Outbox::new(now);
        outbox.ask_switch(Smp::new(Method::GET, smp::NODE_INFO, 0));
        Self {
            started: now,
            outbox,
            switch: NodeInfo::default(),
            links: BTreeMap::new(),
            next_deadline: None,
            administrator: Administrator::new(&policy),
            policy,
        }
    }

    /// Brings the subnet in line with new instructions.
    pub(crate) fn follow(&mut self, now: Instant, policy: Policy) {
        if policy.needs_restart_after(&self.policy) {
            *self = Self::new(now, policy);
            return;
        }
        let old = std::mem::replace(&mut self.policy, policy);
        self.administrator.groups.add_broadcast_groups(&self.policy);
        for (port, before) in old.ports {
            let after = self.policy.ports[&port];
            if after.lid != before.lid {
                // The sweep then finds the link as if it were new.
                self.forget_link(port);
                self.sweep();
            } else if let Some(link) = self.links.get_mut(&port).filter(|_| after != before) {
                link.reassign(now, after, &mut self.outbox);
            }
        }
        self.find_next_deadline();
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        if self.outbox.is_empty() { self.next_deadline } else { Some(Instant::ZERO) }
    }

    pub(crate) fn transmit(&mut self, now: Instant, counters: &mut Counters) -> Option<Datagram> {
        if self.next_deadline.is_some_and(|deadline| deadline <= now) {
            self.links.values_mut().for_each(|link| link.poll(now, &mut self.outbox, counters));
            self.find_next_deadline();
        }
        self.outbox.pop()
    }

    pub(crate) fn receive(&mut self, now: Instant, datagram: &Datagram, counters: &mut Counters) {
        let smp = datagram.smp();
        let is_directed = smp.class == Class::SUBNET_DIRECTED;
        if is_directed && smp.returning && smp.method == Method::GET_RESPONSE {
            return self.receive_response(now, &smp, counters);
        }
        if self.outbox.is_congested() {
            counters.dropped_manager_busy += 1;
            return;
        }
        match (smp.class, smp.method) {
            (Class::SUBNET_ADMINISTRATION, method) if !method.is_response() => {
                self.administer(datagram, counters);
            }
            (Class::SUBNET_LID_ROUTED, Method::TRAP) => {
                self.outbox
                    .push(datagram.reply(Smp { method: Method::TRAP_REPRESS, ..smp }.to_bytes()));
                if Notice::from_bytes(&smp.data).number == Notice::LINK_STATE_CHANGED {
                    self.sweep();
                }
            }
            (_, Method::GET | Method::SET)
                if datagram.is_smp() && smp.attribute == smp::SM_INFO =>
            {
                let response = Smp { returning: is_directed, ..self.describe_self(now, &smp) };
                self.outbox.push(datagram.reply(response.to_bytes()));
            }
            _ => counters.ignored_by_manager += 1,
        }
    }

    fn describe_self(&self, now: Instant, request: &Smp) -> Smp {
        let info = SmInfo {
            guid: self.switch.port_guid,
            // A standby manager takes over once this stops growing.
            activity_count: (now - self.started).as_millis() as u32,
            priority: PRIORITY,
            state: STATE_MASTER,
            sm_key: 0,
        };
        let status = match request.method {
            Method::GET => Status::OK,
            _ => Status::UNSUPPORTED_ATTRIBUTE,
        };
        Smp { method: Method::GET_RESPONSE, status, data: padded(info.to_bytes()), ..*request }
    }

    fn administer(&mut self, request: &Datagram, counters: &mut Counters) {
        let still_looking = self.links.values().any(BringUp::is_about_to_be_identified);
        match self.administrator.answer(request.source, &request.mad(), still_looking) {
            Some(response) => {
                counters.administrator_refusals += u64::from(response.status != Status::OK);
                // The table comes first, so that a member's first packet finds its way.
                self.write_changed_groups();
                self.outbox.push(request.reply(response.to_bytes()));
            }
            None => counters.ignored_by_manager += 1,
        }
    }

    fn receive_response(&mut self, now: Instant, response: &Smp, counters: &mut Counters) {
        if response.hop_count == 0 {
            if self.outbox.is_latest_question(response) {
                self.receive_from_switch(now, response);
            }
        } else {
            let port = PortNumber(response.initial_path[1]);
            match self.links.get_mut(&port).filter(|link| link.awaits(response)) {
                Some(link) => {
                    link.receive(now, response, &mut self.outbox, counters);
                    if let Some(end_port) = link.end_port() {
                        self.administrator.add_port(end_port);
                    }
                }
                None => counters.ignored_by_manager += 1,
            }
        }
        self.find_next_deadline();
    }

    fn receive_from_switch(&mut self, now: Instant, response: &Smp) {
        let port = PortNumber(response.modifier as u8);
        match response.attribute {
            smp::NODE_INFO => {
                self.switch = NodeInfo::from_bytes(&leading(&response.data));
                self.program_switch();
            }
            smp::PORT_INFO => self.examine_link(now, port, PortInfo::from_bytes(&response.data)),
            _ => {}
        }
    }

    fn program_switch(&mut self) {
        let own = PortInfo {
            gid_prefix: Gid::DEFAULT_PREFIX,
            lid: self.policy.manager_lid,
            sm_lid: self.policy.manager_lid,
            subnet_timeout: PACKET_LIFETIME,
            ..PortInfo::default()
        };
        self.outbox.set_on_switch(smp::PORT_INFO, OWN_PORT.0.into(), own.to_bytes());

        // An earlier manager's groups are gone, and their LIDs will be given out again.
        (0..groups::MAX_GROUPS / GROUPS_PER_BLOCK).for_each(|block| self.write_groups(block));
        self.sweep();
    }

    /// Reads the state of every link.
    fn sweep(&mut self) {
        let lids = self.policy.ports.values().map(|port| port.lid);
        let info = SwitchInfo {
            linear_top: lids.fold(self.policy.manager_lid, Lid::max),
            lifetime: PACKET_LIFETIME,
            port_state_change: true,
            ..SwitchInfo::default()
        };
        self.outbox.set_on_switch(SWITCH_INFO, 0, padded(info.to_bytes()));
        for port in 1..=self.switch.port_count {
            self.outbox.ask_switch(Smp::new(Method::GET, smp::PORT_INFO, port.into()));
        }
    }

    fn examine_link(&mut self, now: Instant, port: PortNumber, info: PortInfo) {
        // A bring-up begins by arming the switch's end, so a port in `INIT` has a new link.
        if info.state <= PortState::INIT {
            self.forget_link(port);
        }
        if info.state != PortState::DOWN {
            let start = || BringUp::start(now, port, info, &self.policy, &mut self.outbox);
            self.links.entry(port).or_insert_with(start);
        }
        // Routes are written once all links are known, so that a restart interrupts no traffic.
        if port.0 == self.switch.port_count {
            self.write_routes();
        }
    }

    fn forget_link(&mut self, port: PortNumber) {
        if let Some(link) = self.links.remove(&port) {
            self.administrator.remove_port(link.lid());
            self.write_changed_groups();
        }
    }

    fn write_routes(&mut self) {
        let empty = |&number| (number, [NO_PORT.0; LIDS_PER_BLOCK]);
        let mut blocks = BTreeMap::from_iter(self.policy.route_blocks.iter().map(empty));
        let routes = self.links.iter().map(|(&port, link)| (link.lid(), port));
        for (lid, port) in routes.chain([(self.policy.manager_lid, OWN_PORT)]) {
            let lid = usize::from(lid.0);
            blocks.entry(lid / LIDS_PER_BLOCK).and_modify(|it| it[lid % LIDS_PER_BLOCK] = port.0);
        }
        for (number, block) in blocks {
            self.outbox.set_on_switch(LINEAR_TABLE, number as u32, block);
        }
    }

    fn write_changed_groups(&mut self) {
        while let Some(block) = self.administrator.groups.take_changed_block() {
            self.write_groups(block);
        }
    }

    fn write_groups(&mut self, block: usize) {
        let positions = usize::from(self.switch.port_count) / PORTS_PER_MASK + 1;
        let mut masks = vec![[0u16; GROUPS_PER_BLOCK]; positions];
        for (group, member) in self.administrator.members_in_block(block) {
            let port = usize::from(member.0);
            masks[port / PORTS_PER_MASK][group] |= 1 << (port % PORTS_PER_MASK);
        }
        for (position, masks) in masks.into_iter().enumerate() {
            let mut data = [0; 64];
            data.copy_from_slice(masks.map(u16::to_be_bytes).as_flattened());
            let modifier = MulticastBlock { block, position }.modifier();
            self.outbox.set_on_switch(MULTICAST_TABLE, modifier, data);
        }
    }

    fn find_next_deadline(&mut self) {
        self.next_deadline = earliest(self.links.values().map(BringUp::deadline));
    }
}

/// What the administrator knows of an adapter's port.
#[derive(Clone, Copy)]
struct EndPort {
    lid: Lid,
    switch_port: PortNumber,
    guid: Guid,
    pkeys: [PKey; smp::PKEYS_PER_BLOCK],
    link: link::Link,
}

impl EndPort {
    /// The port's best key for the partition of `key`.
    fn key_for(&self, key: PKey) -> Option<PKey> {
        self.pkeys.into_iter().filter(|own| own.admits(key.full())).max()
    }

    fn gid(&self) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self.guid)
    }
}

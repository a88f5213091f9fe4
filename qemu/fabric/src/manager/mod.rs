//! The built-in subnet manager, which lives on the root switch's own port.
//!
//! It is told how the switches are cabled. All else it learns and changes through
//! management datagrams, as any other manager would.
//! Those between it and the switches are lost only with a trunk, after which it starts over. So they
//! need no retries.

mod administrator;
mod bring_up;
mod groups;
mod link;
mod outbox;
mod paths;
mod policy;
mod records;
mod rmpp;
mod routes;
mod subscriptions;
mod switches;

use std::collections::{BTreeMap, BTreeSet};

use bareib_infiniband::wire::mad::{Class, Method, Status, padded};
use bareib_infiniband::wire::sa::JoinState;
use bareib_infiniband::wire::smp::{self, SmInfo, Smp};
use bareib_infiniband::{Gid, Lid, PKey};
use bareib_platform::{Instant, earliest};

use self::administrator::Administrator;
use self::bring_up::BringUp;
use self::outbox::Outbox;
pub(crate) use self::policy::Policy;
pub use self::policy::PolicyError;
use self::records::Identity;
use self::routes::Routes;
use crate::Counters;
use crate::datagram::Datagram;
use crate::topology::{SwitchId, SwitchPort, Target};
use crate::wire::{GROUPS_PER_BLOCK, Notice};

/// OpenSM's default, as a power of two of 4.096 µs: about a second.
const PACKET_LIFETIME: u8 = 18;
const STATE_MASTER: u8 = 3;
/// The highest, so that another manager stands by and does not ask to take over.
const PRIORITY: u8 = 15;

pub(crate) struct Manager {
    started: Instant,
    policy: Policy,
    outbox: Outbox,
    /// By switch port, for each link that is up.
    links: BTreeMap<SwitchPort, BringUp>,
    /// Whether the first sweep is over.
    knows_all_links: bool,
    /// By switch and modifier, what the multicast tables hold.
    written_masks: BTreeMap<(SwitchId, u32), [u16; GROUPS_PER_BLOCK]>,
    /// The first deadline of any link. It is kept because every poll of the fabric asks.
    next_deadline: Option<Instant>,
    administrator: Administrator,
}

impl Manager {
    pub(crate) fn new(now: Instant, policy: Policy) -> Self {
        let mut manager = Self {
            started: now,
            outbox: Outbox::new(now, Routes::new(&policy.layout, &BTreeSet::new())),
            knows_all_links: false,
            written_masks: BTreeMap::new(),
            links: BTreeMap::new(),
            next_deadline: None,
            administrator: Administrator::new(&policy),
            policy,
        };
        manager.program_switches();
        manager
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
                self.sweep(port.switch);
            } else if let Some(link) = self.links.get_mut(&port).filter(|_| after != before) {
                link.reassign(now, after, &mut self.outbox);
            }
        }
        self.find_next_deadline();
    }

    pub(crate) fn memberships(&self, lid: Lid) -> Vec<(Gid, JoinState)> {
        self.administrator.groups.of_port(lid).collect()
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match self.outbox.is_empty() {
            true => earliest([self.next_deadline, self.administrator.transfers.poll_at()]),
            false => Some(Instant::ZERO),
        }
    }

    pub(crate) fn transmit(&mut self, now: Instant, counters: &mut Counters) -> Option<Datagram> {
        if self.next_deadline.is_some_and(|deadline| deadline <= now) {
            self.links.values_mut().for_each(|link| link.poll(now, &mut self.outbox, counters));
            self.find_next_deadline();
        }
        self.administrator.transfers.poll(now, &mut self.outbox);
        self.outbox.pop(&self.policy.layout)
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
                self.administer(now, datagram, counters);
            }
            // Reports are sent once, so their acknowledgements change nothing.
            (Class::SUBNET_ADMINISTRATION, method) if method == Method::REPORT.response() => {}
            (Class::SUBNET_LID_ROUTED, Method::TRAP) => {
                self.outbox
                    .push(datagram.reply(Smp { method: Method::TRAP_REPRESS, ..smp }.to_bytes()));
                self.receive_trap(now, datagram.source, Notice::from_bytes(&smp.data));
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

    fn receive_trap(&mut self, now: Instant, from: Lid, notice: Notice) {
        match notice.number {
            Notice::LINK_STATE_CHANGED => {
                self.policy.switch_at(from).into_iter().for_each(|switch| self.sweep(switch));
            }
            Notice::LOCAL_CHANGE => {
                let Some(link) = self.links.values_mut().find(|it| it.lid() == from) else {
                    return;
                };
                link.note_change(now, &notice, &mut self.outbox);
                if let Some(port) = link.end_port() {
                    self.administrator.add_port(port, &mut self.outbox);
                    self.administrator.report(notice.to_bytes(), port.gid(), &mut self.outbox);
                }
                self.find_next_deadline();
            }
            _ => {}
        }
    }

    fn info(&self, now: Instant) -> SmInfo {
        let root = self.administrator.switches.get(&SwitchId::ROOT);
        SmInfo {
            guid: root.map(|it| it.node.port_guid).unwrap_or_default(),
            // A standby manager takes over once this stops growing.
            activity_count: (now - self.started).as_millis() as u32,
            priority: PRIORITY,
            state: STATE_MASTER,
            sm_key: 0,
        }
    }

    fn describe_self(&self, now: Instant, request: &Smp) -> Smp {
        let info = self.info(now);
        let status = match request.method {
            Method::GET => Status::OK,
            _ => Status::UNSUPPORTED_ATTRIBUTE,
        };
        Smp { method: Method::GET_RESPONSE, status, data: padded(info.to_bytes()), ..*request }
    }

    fn administer(&mut self, now: Instant, request: &Datagram, counters: &mut Counters) {
        if self.administrator.transfers.receive(now, request, &mut self.outbox) {
            return;
        }
        let still_looking = self.links.values().any(BringUp::is_about_to_be_identified);
        let manager = self.info(now);
        let Some(answer) = self.administrator.answer(request, manager, still_looking) else {
            counters.ignored_by_manager += 1;
            return;
        };
        // The table comes first, so that a member's first packet finds its way.
        self.write_changed_groups();
        let status = self.administrator.send(now, request, answer, &mut self.outbox);
        counters.administrator_refusals += u64::from(status != Status::OK);
    }

    fn receive_response(&mut self, now: Instant, response: &Smp, counters: &mut Counters) {
        match self.policy.layout.target_of(response) {
            Target::Switch(switch) => {
                if self.outbox.is_latest_question(response) {
                    self.receive_from_switch(now, switch, response);
                }
            }
            Target::AdapterAt(end) => match self.links.get_mut(&end) {
                Some(link) if link.awaits(response) => {
                    link.receive(now, response, &mut self.outbox, counters);
                    if let Some(end_port) = link.end_port() {
                        self.administrator.add_port(end_port, &mut self.outbox);
                    }
                }
                link => {
                    if let Some(link) = link {
                        link.note_late_response(now, response, &mut self.outbox);
                    }
                    counters.ignored_by_manager += 1;
                }
            },
        }
        self.find_next_deadline();
    }

    fn find_next_deadline(&mut self) {
        self.next_deadline = earliest(self.links.values().map(BringUp::deadline));
    }
}

/// What the administrator knows of an adapter's port.
#[derive(Clone, Copy)]
struct EndPort {
    lid: Lid,
    switch_port: SwitchPort,
    identity: Identity,
    pkeys: [PKey; policy::MAX_PARTITIONS],
    link: link::Link,
}

impl EndPort {
    /// The port's best key for the partition of `key`.
    fn key_for(&self, key: PKey) -> Option<PKey> {
        self.pkeys.into_iter().filter(|own| own.admits(key.full())).max()
    }

    fn gid(&self) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self.identity.node.port_guid)
    }
}

//! Takes one link from `INIT` to `ACTIVE`, one request at a time.

use std::time::Duration;

use bareib_infiniband::wire::mad::{Method, Status, leading};
use bareib_infiniband::wire::smp::{self, NodeInfo, PhysicalState, PortInfo, PortState, Smp};
use bareib_infiniband::{Gid, Lid, ServiceLevel};
use bareib_platform::Instant;

use super::link::Link;
use super::outbox::Outbox;
use super::policy::{Assignment, MAX_PARTITIONS, Policy};
use super::records::{Identity, pkey_block};
use super::{EndPort, PACKET_LIFETIME};
use crate::Counters;
use crate::topology::SwitchPort;
use crate::wire::{Notice, capability};

/// OpenSM's defaults.
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(200);
const RETRIES: u8 = 3;
/// For a port whose answers have come late.
const MAX_RESPONSE_TIMEOUT: Duration = Duration::from_millis(1600);
/// The pause before a port that has failed is started afresh grows by the timeout, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    ReadNode,
    ReadPort,
    /// This block of the table. It is written only if it differs, as each write makes a host read
    /// the whole table again.
    ReadPartitions(usize),
    WritePartitions(usize),
    WriteAddress,
    Arm,
    Activate,
    /// Last, because from then on the port reports a change by itself.
    ReadDescription,
}

enum State {
    Waiting { step: Step, request: Box<Smp>, retries_left: u8, deadline: Instant },
    Pausing { until: Instant },
    Active,
}

pub(super) struct BringUp {
    switch_port: SwitchPort,
    switch_end: PortInfo,
    assignment: Assignment,
    manager_lid: Lid,
    /// Whatever groups the port had joined, this manager knows nothing of them.
    must_rejoin: bool,
    state: State,
    failures: u32,
    timeout: Duration,
    /// As the adapter last reported it.
    adapter: Identity,
    link: Option<Link>,
}

impl BringUp {
    pub(super) fn start(
        now: Instant,
        switch_port: SwitchPort,
        switch_end: PortInfo,
        policy: &Policy,
        outbox: &mut Outbox,
    ) -> Self {
        let mut link = Self {
            switch_port,
            switch_end,
            assignment: policy.ports[&switch_port],
            manager_lid: policy.manager_lid,
            must_rejoin: true,
            state: State::Pausing { until: now },
            failures: 0,
            timeout: RESPONSE_TIMEOUT,
            adapter: Identity::default(),
            link: None,
        };
        if switch_end.state == PortState::INIT {
            link.set_switch_end(PortState::ARMED, outbox);
        }
        link.begin(now, Step::ReadNode, outbox);
        link
    }

    /// Writes another partition table, without a word about groups.
    pub(super) fn reassign(&mut self, now: Instant, assignment: Assignment, outbox: &mut Outbox) {
        self.assignment = assignment;
        self.begin(now, Step::ReadNode, outbox);
    }

    pub(super) fn lid(&self) -> Lid {
        self.assignment.lid
    }

    /// The port at the far end, once it has said what it is.
    pub(super) fn end_port(&self) -> Option<EndPort> {
        let Self { switch_port, assignment: Assignment { lid, pkeys }, adapter, .. } = *self;
        Some(EndPort { lid, switch_port, identity: adapter, pkeys, link: self.link? })
    }

    /// Takes in the port's trap 144.
    pub(super) fn note_change(&mut self, now: Instant, notice: &Notice, outbox: &mut Outbox) {
        self.adapter.port.capabilities = notice.capabilities;
        let has_read_description = matches!(
            self.state,
            State::Active | State::Waiting { step: Step::ReadDescription, .. }
        );
        if notice.has_new_description && has_read_description {
            self.begin(now, Step::ReadDescription, outbox);
        }
    }

    pub(super) fn is_about_to_be_identified(&self) -> bool {
        self.link.is_none() && self.failures == 0
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Waiting { deadline, .. } | State::Pausing { until: deadline } => Some(deadline),
            State::Active => None,
        }
    }

    pub(super) fn poll(&mut self, now: Instant, outbox: &mut Outbox, counters: &mut Counters) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let State::Waiting { request, retries_left, deadline, .. } = &mut self.state else {
            return self.begin(now, Step::ReadNode, outbox);
        };
        counters.manager_timeouts += 1;
        if *retries_left == 0 {
            return self.fail(now, counters);
        }
        *retries_left -= 1;
        *deadline = now + self.timeout;
        outbox.send_directed(**request);
    }

    pub(super) fn awaits(&self, response: &Smp) -> bool {
        matches!(&self.state, State::Waiting { request, .. }
            if request.transaction == response.transaction && request.attribute == response.attribute)
    }

    /// Takes note of a response that is no longer awaited. A slow port works through every repeat
    /// of a request, so at the usual pace it would fall ever further behind.
    pub(super) fn note_late_response(&mut self, now: Instant, late: &Smp, outbox: &mut Outbox) {
        self.timeout = MAX_RESPONSE_TIMEOUT.min(2 * self.timeout);
        // A delayed write of an earlier assignment may have landed after the table was checked.
        let block = late.modifier as u16 as usize;
        if late.attribute == smp::PKEY_TABLE
            && late.status == Status::OK
            && block < MAX_PARTITIONS / smp::PKEYS_PER_BLOCK
            && late.data != pkey_block(&self.assignment.pkeys, block)
        {
            self.begin(now, Step::ReadNode, outbox);
        }
    }

    /// Takes the response that the link [`awaits`](Self::awaits).
    pub(super) fn receive(
        &mut self,
        now: Instant,
        response: &Smp,
        outbox: &mut Outbox,
        counters: &mut Counters,
    ) {
        let State::Waiting { step, .. } = self.state else { return };
        if response.status != Status::OK {
            return self.fail(now, counters);
        }
        if response.attribute == smp::PORT_INFO {
            self.adapter.port = PortInfo::from_bytes(&response.data);
        }
        let next = match (step, self.adapter.port.state) {
            (Step::ReadNode, _) => {
                self.adapter.node = NodeInfo::from_bytes(&leading(&response.data));
                Step::ReadPort
            }
            (Step::ReadPort, _) => {
                let Some(link) = Link::between(&self.switch_end, &self.adapter.port) else {
                    return self.fail(now, counters);
                };
                self.link = Some(link);
                self.switch_end.neighbour_mtu = link.mtu;
                self.switch_end.operational_lanes =
                    self.switch_end.lane_capacity.min(self.adapter.port.lane_capacity);
                Step::ReadPartitions(0)
            }
            (Step::ReadPartitions(block), _)
                if response.data != pkey_block(&self.assignment.pkeys, block) =>
            {
                Step::WritePartitions(block)
            }
            (Step::ReadPartitions(block) | Step::WritePartitions(block), _) => {
                let capacity = usize::from(self.adapter.node.partition_capacity);
                match (block + 1) * smp::PKEYS_PER_BLOCK < capacity.min(MAX_PARTITIONS) {
                    true => Step::ReadPartitions(block + 1),
                    false => Step::WriteAddress,
                }
            }
            (Step::ReadDescription, _) => {
                (self.adapter.description, self.state) = (response.data, State::Active);
                return;
            }
            (Step::WriteAddress, PortState::INIT) => Step::Arm,
            (Step::WriteAddress | Step::Arm, PortState::ARMED) => {
                // The switch's end goes first: the adapter may send as soon as it is active.
                self.set_switch_end(PortState::ACTIVE, outbox);
                Step::Activate
            }
            (_, PortState::ACTIVE) => {
                self.set_switch_end(PortState::ACTIVE, outbox);
                self.must_rejoin = false;
                Step::ReadDescription
            }
            _ => return self.fail(now, counters),
        };
        self.begin(now, next, outbox);
    }

    fn fail(&mut self, now: Instant, counters: &mut Counters) {
        counters.manager_port_failures += 1;
        self.failures = self.failures.saturating_add(1);
        let pause = RESPONSE_TIMEOUT.saturating_mul(self.failures).min(MAX_PAUSE);
        self.state = State::Pausing { until: now + pause };
    }

    fn begin(&mut self, now: Instant, step: Step, outbox: &mut Outbox) {
        // A modifier of zero means the port by which the request comes in.
        let set = |attribute, data| Smp { data, ..Smp::new(Method::SET, attribute, 0) };
        let set_port = |info: PortInfo| Smp {
            modifier: self.adapter.port.local_port.0.into(),
            ..set(smp::PORT_INFO, info.to_bytes())
        };
        let request = match step {
            Step::ReadNode => Smp::new(Method::GET, smp::NODE_INFO, 0),
            Step::ReadPort => Smp::new(Method::GET, smp::PORT_INFO, 0),
            Step::ReadDescription => Smp::new(Method::GET, smp::NODE_DESCRIPTION, 0),
            Step::ReadPartitions(block) => Smp::new(Method::GET, smp::PKEY_TABLE, block as u32),
            Step::WritePartitions(block) => {
                let data = pkey_block(&self.assignment.pkeys, block);
                Smp { modifier: block as u32, ..set(smp::PKEY_TABLE, data) }
            }
            Step::WriteAddress => set_port(PortInfo {
                client_reregister: self.must_rejoin
                    && self.adapter.port.capabilities & capability::CLIENT_REREGISTER != 0,
                ..self.adapter_settings(PortState::UNCHANGED)
            }),
            Step::Arm => set_port(self.adapter_settings(PortState::ARMED)),
            Step::Activate => set_port(self.adapter_settings(PortState::ACTIVE)),
        };
        self.state = State::Waiting {
            step,
            request: Box::new(outbox.ask_neighbour(self.switch_port, request)),
            retries_left: RETRIES,
            deadline: now + self.timeout,
        };
    }

    fn adapter_settings(&self, state: PortState) -> PortInfo {
        PortInfo {
            gid_prefix: Gid::DEFAULT_PREFIX,
            lid: self.lid(),
            lid_mask_bits: 0,
            sm_lid: self.manager_lid,
            sm_service_level: ServiceLevel(0),
            subnet_timeout: PACKET_LIFETIME,
            neighbour_mtu: self.switch_end.neighbour_mtu,
            operational_lanes: self.switch_end.operational_lanes,
            client_reregister: false,
            ..moved_to(state, self.adapter.port)
        }
    }

    fn set_switch_end(&self, state: PortState, outbox: &mut Outbox) {
        outbox.set_port(self.switch_port, moved_to(state, self.switch_end));
    }
}

pub(super) fn moved_to(state: PortState, info: PortInfo) -> PortInfo {
    PortInfo { state, physical_state: PhysicalState::UNCHANGED, ..info }
}

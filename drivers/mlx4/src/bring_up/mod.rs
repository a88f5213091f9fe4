//! From a card just reset to a running one, in the order that the firmware demands.

mod memory;

use bareib_infiniband::PortNumber;
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::wire::mad::leading;
use bareib_infiniband::wire::smp::{self, NodeInfo, PortInfo};
use bareib_platform::{Arena, OutOfMemory, PciFunction};
use memory::{Area, Unmapped};

use crate::Mlx4;
use crate::blueflame::BlueFlame;
use crate::command::{Answer, Command, Opcode};
use crate::error::Fault;
use crate::events::event_mask;
use crate::layout::{
    CqContext, Features, Firmware, Limits, PortLimits, PortSetup, Region, StaticConfig,
};
use crate::pci::Model;
use crate::plan::{Needs, Plan};
use crate::ports::{self, MAX_PORTS};
use crate::ring::{CompletionQueue, CqEq, EventQueue};

const INTERFACE_REVISION: u16 = 3;
/// The first silicon, to which Linux trusts no large send.
const REVISION_A0: u32 = 0xa0;
/// What `MAD_DEMUX` is about, and its variant that asks what the firmware wants to answer itself.
const SUBNET_MANAGEMENT_CLASS: u32 = 1;
const QUERY_RESTRICTIONS: u8 = 2;
/// The variant of `MODIFY_CQ` that does not resize.
const SET_MODERATION: u8 = 1;
const MOST_LANES: u8 = 8;
/// The bit of `PortInfo`'s capabilities that announces a communication manager.
const ACCEPTS_CONNECTIONS: u32 = 1 << 16;
/// Room for events about the card and its ports.
const CARD_EVENTS: usize = 128;
/// A queue pair can report an error and its last receive before the driver has to act.
const EVENTS_PER_QP: usize = 2;

/// The command in progress. The commands run in this order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    QueryFirmware,
    MapFirmwareArea(Unmapped),
    RunFirmware,
    SetPageSize,
    QueryLimits,
    QueryPort(PortNumber),
    SensePort(PortNumber),
    SetIcmSize,
    MapAuxiliaryArea(Unmapped),
    MapIcm { range: usize, rest: Unmapped },
    InitHca,
    QueryDemux,
    SetDemux,
    CreateEq,
    MapEvents,
    TestInterrupt,
    CreateRegion,
    CreateCq,
    ModerateCq,
    CreateSrq(usize),
    PlaceSpecialQps,
    DescribeNode,
    ReadNodeInfo(PortNumber),
    ReadPortInfo(PortNumber),
    SetPort(PortNumber, PortSetup),
}

/// The next command and its step, or `None` once the card runs.
type Next = Option<(Step, Command)>;

/// What the start learns from the firmware, and the memory that it gives it.
#[derive(Default)]
pub(crate) struct Setup {
    pub(crate) arena: Option<Arena>,
    pub(crate) firmware: Option<Firmware>,
    pub(crate) description: Option<[u8; 64]>,
    limits: Limits,
    plan: Plan,
    firmware_area: Area,
    auxiliary_area: Area,
    icm: Area,
    next_mtt: usize,
}

impl<P: PciFunction> Mlx4<P> {
    /// The first command after a reset.
    pub(crate) fn begin_bring_up(&mut self) -> (Step, Command) {
        self.pci.endpoint.allow_memory();
        (Step::QueryFirmware, Command::new(Opcode::QUERY_FW, 0))
    }

    /// Takes in the answer to `step`, and names the next.
    pub(crate) fn continue_bring_up(&mut self, step: Step, answer: Answer) -> Result<Next, Fault> {
        let output = match (step, answer.result) {
            // Not every firmware has these, and the defaults serve.
            (Step::SetPageSize | Step::SensePort(_) | Step::DescribeNode, Err(_)) => 0,
            (Step::QueryDemux | Step::SetDemux | Step::TestInterrupt, Err(_)) => 0,
            (Step::ReadNodeInfo(_) | Step::ReadPortInfo(_), Err(_)) => 0,
            // The port's buffers cannot hold its MTU for so many lanes.
            (Step::SetPort(port, setup), Err(status))
                if status.is_shortage() && setup.lanes > 1 =>
            {
                return Ok(self.set_port(port, PortSetup { lanes: setup.lanes / 2, ..setup }));
            }
            (Step::SetPort(port, _), Err(status)) if self.ports.take_back_guess(port) => {
                let refusal =
                    format_args!("the firmware refused InfiniBand on port {port}: {status}");
                self.outbox.notice(refusal, &mut self.counters);
                0
            }
            _ => answer.required()?,
        };
        let (setup, mailboxes) = (&mut self.setup, &mut self.hcr.mailboxes);
        let arena = setup.arena.as_mut().expect("the start begins at power-on");
        let numbers = setup.plan.numbers;
        let next = |step, command| Some((step, command));

        Ok(match step {
            Step::QueryFirmware => {
                let firmware = *setup.firmware.insert(Firmware::from_bytes(&mailboxes.output()));
                if firmware.interface != INTERFACE_REVISION {
                    return Err(Fault::Interface(firmware.interface));
                }
                let area =
                    setup.firmware_area.lend(arena, firmware.area_pages.into(), "firmware")?;
                self.map_firmware_area(area)
            }
            Step::MapFirmwareArea(rest) => self.map_firmware_area(rest),
            Step::RunFirmware => {
                let config = StaticConfig { set_page_size: true, log_pages_per_page: 0 };
                next(
                    Step::SetPageSize,
                    mailboxes.command(Opcode::MOD_STAT_CFG, 0, &config.to_bytes()),
                )
            }
            Step::SetPageSize => next(Step::QueryLimits, Command::new(Opcode::QUERY_DEV_CAP, 0)),
            Step::QueryLimits => {
                setup.limits = Limits::from_bytes(&mailboxes.output());
                self.make_plan()?;
                self.query_port_after(PortNumber(0))
            }
            Step::QueryPort(port) => {
                let limits = PortLimits::from_bytes(&mailboxes.output());
                if self.learn_port(port, limits) {
                    next(Step::SensePort(port), Command::new(Opcode::SENSE_PORT, port.0.into()))
                } else {
                    self.query_port_after(port)
                }
            }
            Step::SensePort(port) => {
                self.ports.sensed(port, output);
                self.query_port_after(port)
            }
            Step::SetIcmSize => {
                let area = setup.auxiliary_area.lend(arena, output, "auxiliary context memory")?;
                self.map_auxiliary_area(area)?
            }
            Step::MapAuxiliaryArea(rest) => self.map_auxiliary_area(rest)?,
            Step::MapIcm { range, rest } => self.map_icm(range, rest),
            // A card that is locked against its host must be told to answer the subnet manager.
            Step::InitHca if setup.limits.has_mad_demux => {
                let command = Command::new(Opcode::MAD_DEMUX, SUBNET_MANAGEMENT_CLASS);
                next(Step::QueryDemux, command.with_variant(QUERY_RESTRICTIONS))
            }
            Step::QueryDemux if answer.result.is_ok() => {
                next(Step::SetDemux, mailboxes.echo(Opcode::MAD_DEMUX, SUBNET_MANAGEMENT_CLASS))
            }
            Step::InitHca | Step::QueryDemux | Step::SetDemux => {
                // No earlier, as in Linux: nothing says that MSI-X outlasts the firmware's start.
                self.pci.connect();
                setup.next_mtt = numbers.first_mtt;
                self.queues.translate(numbers, |ring| setup.translate(ring));
                let events = &mut CqEq::of(&mut self.cq_eq).events;
                let context = events.restart(&numbers, setup.translate(events.memory())).to_bytes();
                next(
                    Step::CreateEq,
                    mailboxes.command(Opcode::SW2HW_EQ, numbers.eqn.into(), &context),
                )
            }
            Step::CreateEq => {
                let command = Command::new(Opcode::MAP_EQ, numbers.eqn.into());
                next(Step::MapEvents, command.with_input(event_mask(&setup.limits)))
            }
            Step::MapEvents => next(Step::TestInterrupt, self.begin_interrupt_test()),
            Step::TestInterrupt => {
                let region = Region::all_memory(numbers.mpt, numbers.pd).to_bytes();
                next(Step::CreateRegion, mailboxes.command(Opcode::SW2HW_MPT, numbers.mpt, &region))
            }
            Step::CreateRegion => {
                let queue = &mut CqEq::of(&mut self.cq_eq).completions;
                let context = queue.restart(&numbers, setup.translate(queue.memory())).to_bytes();
                next(Step::CreateCq, mailboxes.command(Opcode::SW2HW_CQ, numbers.cqn, &context))
            }
            Step::CreateCq if let Some(moderation) = self.queues.tuning.moderation => {
                let context = CqContext {
                    moderation_micros: moderation.micros,
                    moderation_completions: moderation.completions,
                    ..CqContext::default()
                };
                let command =
                    mailboxes.command(Opcode::MODIFY_CQ, numbers.cqn, &context.to_bytes());
                next(Step::ModerateCq, command.with_variant(SET_MODERATION))
            }
            Step::CreateCq | Step::ModerateCq => self.create_srq(0),
            Step::CreateSrq(index) => self.create_srq(index + 1),
            Step::PlaceSpecialQps => match &setup.description {
                Some(text) => {
                    next(Step::DescribeNode, mailboxes.command(Opcode::SET_NODE, 1, text))
                }
                None => self.set_up_port_after(PortNumber(0)),
            },
            Step::DescribeNode => self.set_up_port_after(PortNumber(0)),
            Step::ReadNodeInfo(port) => {
                let info = ports::attribute(answer, mailboxes);
                if info.is_none_or(|it| NodeInfo::from_bytes(&leading(&it)).revision == REVISION_A0)
                {
                    self.queues.forbid_large_sends();
                }
                let command = ports::query(mailboxes, port, smp::PORT_INFO, port.0.into());
                next(Step::ReadPortInfo(port), command)
            }
            Step::ReadPortInfo(port) => {
                let info = ports::attribute(answer, mailboxes).map(|it| PortInfo::from_bytes(&it));
                let Needs { srqs, domains, .. } = self.queues.needs();
                let added = if srqs > 0 || domains > 0 { ACCEPTS_CONNECTIONS } else { 0 };
                let setup = PortSetup {
                    set_mtu: true,
                    set_lanes: true,
                    mtu: self.ports.mtu(port),
                    lanes: MOST_LANES,
                    capabilities: info.map_or(0, |info| info.capabilities) | added,
                };
                self.set_port(port, setup)
            }
            Step::SetPort(port, _) => self.set_up_port_after(port),
        })
    }

    fn make_plan(&mut self) -> Result<(), Fault> {
        let mut needs = self.queues.needs();
        if let (None, Some(arena)) = (&self.cq_eq, &mut self.setup.arena) {
            let short = |error: OutOfMemory| Fault::OutOfMemory(error, "completions and events");
            let events = CARD_EVENTS + EVENTS_PER_QP * needs.qps;
            self.cq_eq = Some(CqEq {
                completions: CompletionQueue::new(arena, needs.requests).map_err(short)?,
                events: EventQueue::new(arena, events).map_err(short)?,
            });
        }
        let CqEq { completions, events } = CqEq::of(&mut self.cq_eq);
        needs.cq_entries = completions.entries();
        needs.add_ring(completions.memory());
        needs.add_ring(events.memory());
        self.setup.plan = Plan::new(&self.setup.limits, &needs, self.pci.doorbells.size_bytes())?;
        let (Setup { limits, plan, .. }, is_wanted) = (&self.setup, self.queues.tuning.blueflame);
        self.queues.blueflame = is_wanted
            .then(|| BlueFlame::open(limits, plan.numbers.uar, &self.pci.doorbells))
            .flatten();
        Ok(())
    }

    fn query_port_after(&mut self, previous: PortNumber) -> Next {
        let port = PortNumber(previous.0 + 1);
        Some(if port.0 <= self.setup.limits.ports.min(MAX_PORTS as u8) {
            (Step::QueryPort(port), Command::new(Opcode::QUERY_PORT, port.0.into()))
        } else {
            let command = Command::new(Opcode::SET_ICM_SIZE, 0);
            (Step::SetIcmSize, command.with_input(self.setup.plan.icm_bytes))
        })
    }

    /// Returns whether the firmware wants to be asked what the port's cable speaks.
    fn learn_port(&mut self, port: PortNumber, limits: PortLimits) -> bool {
        let card = &self.setup.limits;
        // The older cards can sense without saying so.
        let can_sense = card.has(Features::MIXED_PORT_TYPES)
            && (card.has(Features::PORT_SENSING) || self.pci.model == Model::ConnectX2);
        self.ports.learn(port, limits, can_sense)
    }

    fn create_srq(&mut self, index: usize) -> Next {
        Some(match self.queues.restart_srq(index, |ring| self.setup.translate(ring)) {
            Some(context) => (
                Step::CreateSrq(index),
                self.hcr.mailboxes.command(Opcode::SW2HW_SRQ, context.srqn, &context.to_bytes()),
            ),
            None => {
                let first = self.setup.plan.numbers.first_special_qpn;
                (Step::PlaceSpecialQps, Command::new(Opcode::CONF_SPECIAL_QP, first.0))
            }
        })
    }

    fn set_up_port_after(&mut self, previous: PortNumber) -> Next {
        let port = (previous.0 + 1..=MAX_PORTS as u8)
            .map(PortNumber)
            .find(|&port| self.ports.link_layer(port) == Some(LinkLayer::InfiniBand))?;
        let command = ports::query(&mut self.hcr.mailboxes, port, smp::NODE_INFO, 0);
        Some((Step::ReadNodeInfo(port), command))
    }

    fn set_port(&mut self, port: PortNumber, setup: PortSetup) -> Next {
        let command =
            self.hcr.mailboxes.command(Opcode::SET_PORT, port.0.into(), &setup.to_bytes());
        Some((Step::SetPort(port, setup), command))
    }
}

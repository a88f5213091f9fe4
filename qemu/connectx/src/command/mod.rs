//! Firmware commands: which there are, when each may be given, and how long it takes.

pub(crate) mod capabilities;
pub(crate) mod firmware;
mod init_hca;
mod objects;
mod ports;
mod regions;
mod transition;

use std::fmt;

use bareib_infiniband::{Gid, wire_code};

use self::firmware::Stage;
use crate::device::Device;
use crate::hcr::Command;
use crate::icm::PAGE_BYTES;
use crate::queue::event::{Event, kind};
use crate::violation::{Checked, require, violation};
use crate::{Bus, Card, Rule, Violation};

/// How many of the firmware's pages each command checks for stray writes.
const PAGES_AUDITED: u64 = 4;

macro_rules! commands {
    ($($name:ident = $code:literal, $stages:expr, $cost:literal;)+) => {
        wire_code! {
            /// A command's number.
            pub(crate) struct Opcode(u16) { $($name = $code,)+ }
        }

        impl Opcode {
            /// Its name, the stages at which it may be given, and its time in units of the quickest.
            fn facts(self) -> Option<(&'static str, &'static [Stage], u32)> {
                match self {
                    $(Self::$name => Some((stringify!($name), $stages, $cost)),)+
                    _ => None,
                }
            }
        }
    };
}

const ALWAYS: &[Stage] = &[Stage::Boot, Stage::Running, Stage::Open];
const BOOT: &[Stage] = &[Stage::Boot];
const NOT_OPEN: &[Stage] = &[Stage::Boot, Stage::Running];
const RUNNING: &[Stage] = &[Stage::Running];
const STARTED: &[Stage] = &[Stage::Running, Stage::Open];
const OPEN: &[Stage] = &[Stage::Open];

commands! {
    QUERY_DEV_CAP = 0x03, STARTED, 5;
    QUERY_FW = 0x04, ALWAYS, 5;
    QUERY_ADAPTER = 0x06, STARTED, 5;
    INIT_HCA = 0x07, RUNNING, 200;
    CLOSE_HCA = 0x08, OPEN, 100;
    INIT_PORT = 0x09, OPEN, 20;
    CLOSE_PORT = 0x0a, OPEN, 20;
    QUERY_HCA = 0x0b, OPEN, 5;
    SET_PORT = 0x0c, OPEN, 5;
    SW2HW_MPT = 0x0d, OPEN, 2;
    HW2SW_MPT = 0x0f, OPEN, 2;
    WRITE_MTT = 0x11, OPEN, 1;
    MAP_EQ = 0x12, OPEN, 1;
    SW2HW_EQ = 0x13, OPEN, 10;
    HW2SW_EQ = 0x14, OPEN, 5;
    SW2HW_CQ = 0x16, OPEN, 10;
    HW2SW_CQ = 0x17, OPEN, 5;
    RST2INIT_QP = 0x19, OPEN, 5;
    INIT2RTR_QP = 0x1a, OPEN, 5;
    RTR2RTS_QP = 0x1b, OPEN, 3;
    RTS2RTS_QP = 0x1c, OPEN, 3;
    SQERR2RTS_QP = 0x1d, OPEN, 3;
    TO_ERR_QP = 0x1e, OPEN, 5;
    TO_RST_QP = 0x21, OPEN, 5;
    QUERY_QP = 0x22, OPEN, 2;
    CONF_SPECIAL_QP = 0x23, OPEN, 2;
    MAD_IFC = 0x24, OPEN, 3;
    READ_MCG = 0x25, OPEN, 2;
    WRITE_MCG = 0x26, OPEN, 2;
    MGID_HASH = 0x27, OPEN, 1;
    MODIFY_CQ = 0x2c, OPEN, 2;
    INIT2INIT_QP = 0x2d, OPEN, 3;
    SYNC_TPT = 0x2f, OPEN, 2;
    DIAG_RPRT = 0x30, OPEN, 2;
    NOP = 0x31, ALWAYS, 1;
    MOD_STAT_CFG = 0x34, STARTED, 2;
    SW2HW_SRQ = 0x35, OPEN, 5;
    HW2SW_SRQ = 0x36, OPEN, 5;
    QUERY_SRQ = 0x37, OPEN, 2;
    ARM_SRQ = 0x40, OPEN, 1;
    QUERY_PORT = 0x43, STARTED, 3;
    SENSE_PORT = 0x4d, STARTED, 20;
    QUERY_IF_STAT = 0x54, OPEN, 2;
    QUERY_FUNC = 0x56, STARTED, 2;
    SET_NODE = 0x5a, OPEN, 2;
    MAD_DEMUX = 0x203, OPEN, 2;
    RUN_FW = 0xff6, BOOT, 1;
    UNMAP_ICM = 0xff9, STARTED, 3;
    MAP_ICM = 0xffa, STARTED, 3;
    UNMAP_ICM_AUX = 0xffb, RUNNING, 5;
    MAP_ICM_AUX = 0xffc, RUNNING, 5;
    SET_ICM_SIZE = 0xffd, RUNNING, 2;
    UNMAP_FA = 0xffe, NOT_OPEN, 20;
    MAP_FA = 0xfff, BOOT, 10;
}

/// Commands that real firmware has, and that programs can have Linux give whatever is advertised.
const NOT_MODELLED: [(u16, &str); 8] = [
    (0x0e, "QUERY_MPT"),
    (0x15, "QUERY_EQ"),
    (0x18, "QUERY_CQ"),
    (0x1f, "draining a send queue (SQD)"),
    (0x20, "draining a send queue (SQD)"),
    (0x38, "draining a send queue (SQD)"),
    (0x3b, "ACCESS_REG"),
    (0x48, "Ethernet multicast filters"),
];

impl Opcode {
    fn refusal(self) -> Violation {
        match NOT_MODELLED.iter().find(|(code, _)| *code == self.0) {
            Some((_, what)) => violation!(NotModelled, "{what}"),
            None => violation!(CommandOpcode, "the card has no such command"),
        }
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.facts() {
            Some((name, ..)) => f.write_str(name),
            None => write!(f, "command {:#x}", self.0),
        }
    }
}

/// The status with which a command ends.
mod status {
    pub(super) const OK: u8 = 0x00;
    pub(super) const INTERNAL_ERROR: u8 = 0x01;
    pub(super) const BAD_OPCODE: u8 = 0x02;
    pub(super) const BAD_PARAMETER: u8 = 0x03;
    pub(super) const BAD_SYSTEM_STATE: u8 = 0x04;
    pub(super) const BAD_RESOURCE: u8 = 0x05;
    pub(super) const BAD_RESOURCE_STATE: u8 = 0x09;
    pub(super) const ICM_ERROR: u8 = 0x0c;
    pub(super) const BAD_QP_STATE: u8 = 0x10;
    pub(super) const REGION_BOUND: u8 = 0x21;
    pub(super) const BAD_PACKET: u8 = 0x30;
    pub(super) const BAD_SIZE: u8 = 0x40;
}

/// Why a command failed.
enum Refusal {
    /// A status that a correct driver can meet.
    Status(u8),
    Violation(Violation),
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

fn status_of(rule: Rule) -> u8 {
    match rule {
        Rule::BusMaster | Rule::DmaAddress => status::INTERNAL_ERROR,
        Rule::CommandOpcode | Rule::NotModelled => status::BAD_OPCODE,
        Rule::CommandOrder | Rule::FirmwarePages => status::BAD_SYSTEM_STATE,
        Rule::ReservedIndex => status::BAD_RESOURCE,
        Rule::ResourceState => status::BAD_RESOURCE_STATE,
        Rule::IcmBacking => status::ICM_ERROR,
        Rule::QpTransition => status::BAD_QP_STATE,
        _ => status::BAD_PARAMETER,
    }
}

fn mailbox(address: u64) -> Checked<u64> {
    require!(
        address.is_multiple_of(PAGE_BYTES),
        CommandParameter,
        "mailbox {address:#x} is not aligned to 4 KiB"
    );
    Ok(address)
}

impl<B: Bus> Device<B> {
    fn read_input<const N: usize>(&mut self, command: &Command) -> Checked<[u8; N]> {
        self.memory.host.read_array(mailbox(command.input)?)
    }

    fn write_output(&mut self, command: &Command, bytes: &[u8]) -> Checked {
        self.memory.host.write(mailbox(command.output)?, bytes)
    }
}

impl<B: Bus> Card<B> {
    pub(crate) fn start_command(&mut self, opcode: Opcode) {
        let hangs = self.command_faults.get(&opcode) == Some(&None);
        if hangs {
            self.command_faults.remove(&opcode);
        } else if self.device.failure.is_none() {
            let profile = &self.device.profile;
            let duration = match opcode {
                Opcode::RUN_FW => profile.firmware_start,
                _ => {
                    profile.command_time.saturating_mul(opcode.facts().map_or(1, |(.., cost)| cost))
                }
            };
            self.registers.hcr.run_for(self.device.now, duration);
        }
    }

    /// A command takes effect, and reads its mailbox, only at the end of its time.
    pub(crate) fn finish_command(&mut self, command: Command) {
        let outcome = match self.command_faults.get(&command.opcode) {
            Some(&Some(status)) => {
                self.command_faults.remove(&command.opcode);
                Err(Refusal::Status(status))
            }
            _ => self.execute(&command),
        };
        let (status, result) = match outcome {
            Ok(result) => (status::OK, result.unwrap_or(command.output)),
            Err(Refusal::Status(status)) => (status, command.output),
            Err(Refusal::Violation(violation)) => {
                let status = status_of(violation.rule);
                self.device.memory.host.report(violation.during(command.opcode));
                (status, command.output)
            }
        };
        self.device.counters().commands += 1;
        self.registers.hcr.finish(status, result);
        if command.ends_in_event {
            self.device.raise(Event::command(command.token, status, result));
        }
    }

    /// Returns the command's immediate result, if it has one.
    fn execute(&mut self, command: &Command) -> Result<Option<u64>, Refusal> {
        let device = &mut self.device;
        let Command { opcode, input, modifier, .. } = *command;
        let (_, stages, _) = opcode.facts().ok_or_else(|| opcode.refusal())?;
        let stage = device.firmware.stage;
        require!(stages.contains(&stage), CommandOrder, "it cannot be given {stage}");
        let can_end = !command.ends_in_event || device.hca.event_map.contains_key(&kind::COMMAND);
        require!(
            can_end,
            CommandOrder,
            "it asks for an event, but command events are mapped to no EQ"
        );
        if device.is_running() {
            device.memory.host.land_payloads();
        }
        device.audit_firmware(PAGES_AUDITED);
        match opcode {
            Opcode::QUERY_FW => device.query_firmware(command)?,
            Opcode::QUERY_DEV_CAP => device.query_capabilities(command)?,
            Opcode::QUERY_FUNC => device.query_function(command)?,
            Opcode::QUERY_ADAPTER => device.query_adapter(command)?,
            Opcode::QUERY_PORT => device.query_port(command)?,
            Opcode::QUERY_HCA => device.query_hca(command)?,
            Opcode::MOD_STAT_CFG => device.static_configuration(command)?,
            Opcode::DIAG_RPRT => device.write_output(command, &[0; 0x200])?,
            Opcode::MAP_FA | Opcode::MAP_ICM_AUX | Opcode::MAP_ICM => device.map_pages(command)?,
            Opcode::RUN_FW => device.run_firmware()?,
            Opcode::UNMAP_FA => device.unmap_firmware_area()?,
            Opcode::SET_ICM_SIZE => return Ok(Some(device.set_icm_size(input)?)),
            Opcode::UNMAP_ICM_AUX => device.unmap_auxiliary_area()?,
            Opcode::UNMAP_ICM => device.unmap_icm(command)?,
            Opcode::INIT_HCA => device.init_hca(command)?,
            Opcode::CLOSE_HCA => {
                self.qps.clear();
                device.close();
                device.firmware.stage = Stage::Running;
            }
            Opcode::INIT_PORT => device.open_port(modifier, true)?,
            Opcode::CLOSE_PORT => device.open_port(modifier, false)?,
            Opcode::SET_PORT => device.set_port(command)?,
            Opcode::SENSE_PORT => return Ok(Some(device.sense_port(modifier)?)),
            Opcode::QUERY_IF_STAT => {
                let counter = device.hca.flows.query(modifier)?;
                device.write_output(command, &counter.to_bytes())?;
            }
            Opcode::SET_NODE => {
                let description = device.read_input(command)?;
                device.set_description(description);
            }
            Opcode::MAD_IFC => device.process_mad(command)?,
            Opcode::MAD_DEMUX => device.restrict_mads(command)?,
            Opcode::SW2HW_MPT => device.create_mpt(command)?,
            Opcode::HW2SW_MPT => device.destroy_mpt(command)?,
            Opcode::SYNC_TPT => device.adopt_edited_mpts()?,
            Opcode::WRITE_MTT => device.write_mtt(command)?,
            Opcode::SW2HW_EQ => device.create_eq(command)?,
            Opcode::HW2SW_EQ => device.destroy_eq(command)?,
            Opcode::MAP_EQ => device.map_events(command)?,
            Opcode::SW2HW_CQ => device.create_cq(command)?,
            Opcode::MODIFY_CQ => device.modify_cq(command)?,
            Opcode::HW2SW_CQ => self.destroy_cq(command)?,
            Opcode::SW2HW_SRQ => device.create_srq(command)?,
            Opcode::QUERY_SRQ | Opcode::ARM_SRQ => device.query_or_arm_srq(command)?,
            Opcode::HW2SW_SRQ => self.destroy_srq(command)?,
            Opcode::MGID_HASH => {
                let group = Gid(device.read_input(command)?);
                return Ok(Some(device.multicast_bucket(group).into()));
            }
            Opcode::READ_MCG => {
                device.read_group(modifier, &mut self.group_entry)?;
                device.write_output(command, &self.group_entry)?;
            }
            Opcode::WRITE_MCG => device.write_group(modifier, mailbox(input)?)?,
            Opcode::CONF_SPECIAL_QP => self.configure_special_qps(modifier)?,
            Opcode::RST2INIT_QP => self.create_qp(command)?,
            Opcode::QUERY_QP => self.query_qp(command)?,
            Opcode::TO_ERR_QP => self.stop_qp(command)?,
            Opcode::TO_RST_QP => self.destroy_qp(command)?,
            Opcode::INIT2INIT_QP
            | Opcode::INIT2RTR_QP
            | Opcode::RTR2RTS_QP
            | Opcode::RTS2RTS_QP
            | Opcode::SQERR2RTS_QP => {
                self.modify_qp(command)?;
            }
            // NOP.
            _ => {}
        }
        Ok(None)
    }
}

//! The card as a whole, and its side of the cables.

use std::collections::BTreeMap;

use bareib_fabric::Adapter;
use bareib_infiniband::wire::smp::PortInfo;
use bareib_infiniband::{Guid, PortNumber};
use bareib_platform::{Instant, earliest};

use crate::command::Opcode;
use crate::device::{Device, Failure};
use crate::registers::Registers;
use crate::transport::qp::Qp;
use crate::{Bus, Counters, Fault, Profile, Violation};

/// One emulated card.
///
/// It does nothing by itself. Commands finish, and packets leave, when the fabric calls
/// [`Adapter::transmit`], so the fabric must be polled after every access to the card.
pub struct Card<B> {
    pub(crate) device: Device<B>,
    pub(crate) registers: Registers,
    /// Every queue pair that is not in reset, by its index in the context table.
    pub(crate) qps: BTreeMap<u32, Box<Qp>>,
    /// Injected: the status with which the next such command ends, or `None` for never.
    pub(crate) command_faults: BTreeMap<Opcode, Option<u8>>,
    /// Room for one entry of the multicast table.
    pub(crate) group_entry: Vec<u8>,
}

impl<B: Bus> Card<B> {
    /// A card that has just been powered on, with no cables.
    ///
    /// Port N's GUID is `node_guid` plus N, and the system image's is `node_guid` plus 3. The seed
    /// decides the junk that the card leaves where a real one promises nothing.
    pub fn new(bus: B, profile: Profile, node_guid: Guid, seed: u64) -> Self {
        Self {
            registers: Registers::new(profile.owned_at_power_on),
            device: Device::new(bus, profile, node_guid, seed),
            qps: BTreeMap::new(),
            command_faults: BTreeMap::new(),
            group_entry: Vec::new(),
        }
    }

    /// A reset from the PCI bus: back to the state at power-on, with no more DMA.
    ///
    /// Cables, counters and violations stay.
    pub fn reset(&mut self) {
        self.reset_keeping(self.device.profile.owned_at_power_on);
    }

    pub(crate) fn reset_keeping(&mut self, is_owned: bool) {
        self.qps.clear();
        self.device.reset();
        self.registers = Registers::new(is_owned);
    }

    /// The bus that the card is plugged into.
    pub fn bus(&self) -> &B {
        &self.device.memory.host.bus
    }

    /// The same, to change.
    pub fn bus_mut(&mut self) -> &mut B {
        &mut self.device.memory.host.bus
    }

    /// What kind of card it is.
    pub fn profile(&self) -> &Profile {
        &self.device.profile
    }

    /// What the card has done.
    pub fn counters(&self) -> &Counters {
        &self.device.memory.host.counters
    }

    /// A port's address and state, if the card has that port.
    pub fn port_info(&self, port: PortNumber) -> Option<PortInfo> {
        self.device.port(port).map(|port| port.info)
    }

    /// The rules that were broken since the last call, oldest first. At most 64 are kept.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.device.memory.host.violations)
    }

    /// What the driver was refused since the last call, though a real card would have done it.
    pub fn take_gaps(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.device.memory.host.gaps)
    }

    /// Checks all of the firmware's pages for writes by the host, and records any as a violation.
    ///
    /// Without this call, each command checks a few pages, and start-up and teardown check all.
    pub fn audit_memory(&mut self) {
        self.device.audit_firmware(u64::MAX);
    }

    /// Makes something go wrong.
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::FirmwareError => self.fail(Failure::Reported),
            Fault::RegistersAllOnes => self.fail(Failure::AllOnes),
            Fault::FailCommand { opcode, status } => {
                self.command_faults.insert(Opcode(opcode), Some(status));
            }
            Fault::HangCommand { opcode } => {
                self.command_faults.insert(Opcode(opcode), None);
            }
            Fault::StallSending => self.device.hca.is_stalled = true,
            Fault::ResumeSending => {
                self.device.hca.is_stalled = false;
                self.qps.values_mut().for_each(|qp| qp.wake(&mut self.device));
            }
            Fault::NoPortEvents => self.device.hca.withholds_port_events = true,
            Fault::LatePayloads => self.device.memory.host.delays_payloads = true,
            Fault::DatagramSendError => self.device.hca.fails_next_datagram = true,
        }
    }

    /// Withdraws each injected refusal or hang whose command has not been given yet.
    pub fn withdraw_command_faults(&mut self) {
        self.command_faults.clear();
    }

    /// Whether the firmware has taken a command that it will never finish.
    pub fn is_hung(&self) -> bool {
        self.registers.hcr.is_hung()
    }

    fn fail(&mut self, failure: Failure) {
        self.device.failure = Some(failure);
        self.registers.hcr.due = None;
        (0..self.device.ports.len()).for_each(|port| self.device.retrain(port));
    }

    /// Lets the firmware catch up with the clock.
    #[inline]
    pub(crate) fn advance(&mut self, now: Instant) {
        self.device.now = now;
        self.device.finish_training();
        if self.device.hca.moderated_until.is_some_and(|until| until <= now) {
            self.device.end_moderation();
        }
        if let Some(command) = self.registers.hcr.take_due(now) {
            self.finish_command(command);
        }
    }
}

impl<B: Bus> Adapter for Card<B> {
    fn set_cable(&mut self, now: Instant, port: PortNumber, plugged: bool) {
        self.advance(now);
        if let Some(index) = self.device.port_index(port.0.into())
            && std::mem::replace(&mut self.device.ports[index].is_cabled, plugged) != plugged
        {
            self.device.retrain(index);
        }
    }

    fn is_link_up(&self, port: PortNumber) -> bool {
        self.device.port(port).is_some_and(|port| port.is_link_up())
    }

    fn transmit(&mut self, now: Instant, packet: &mut Vec<u8>) -> Option<PortNumber> {
        self.advance(now);
        let port = self.device.is_running().then(|| self.next_packet(packet)).flatten()?;
        self.device.counters().packets_sent += 1;
        Some(port)
    }

    fn receive(&mut self, now: Instant, port: PortNumber, packet: &[u8]) {
        self.device.now = now;
        self.device.counters().packets_received += 1;
        match self.device.port_index(port.0.into()) {
            Some(index) if self.device.is_running() => {
                self.device.ports[index].counters.count_received(packet);
                self.deliver(index, packet, None);
            }
            _ => self.device.counters().dropped_not_active += 1,
        }
    }

    fn poll_at(&self) -> Option<Instant> {
        let Device { hca, ports, .. } = &self.device;
        let traffic =
            if hca.replies.is_empty() { hca.schedule.poll_at() } else { Some(Instant::ZERO) };
        let traffic = earliest(
            ports.iter().map(|port| port.trap.poll_at()).chain([traffic, hca.moderated_until]),
        );
        let traffic = traffic.filter(|_| self.device.is_running());
        earliest(ports.iter().map(|port| port.trained_at).chain([traffic, self.registers.hcr.due]))
    }
}

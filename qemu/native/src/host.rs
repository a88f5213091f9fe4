//! One node, and the account of its cycles.

use std::net::Ipv4Addr;

use bareib_hosted::{Device, Machine, MachineConfig, Subnet};
use bareib_mlx4::Mlx4;
use bareib_node::{Activity, Stock, Terminal};
use bareib_nvme::Nvme;
use bareib_platform::Instant;
use bareib_runtime::{Runtime, Settings};
use bareib_sockets::Sockets;

use crate::sink::Sink;
use crate::{Error, cycles};

/// The host provides only the pages that are touched.
const MEMORY_BYTES: usize = 1 << 30;

pub(crate) struct Host {
    node: Box<Runtime<Mlx4<Device>, Nvme<Device>>>,
    machine: Machine,
    log: Log,
    pub(crate) wake_at: Option<Instant>,
    /// All that its passes and its service have taken, without the model's part.
    pub(crate) cycles: u64,
}

impl Host {
    pub(crate) fn start(subnet: &Subnet, address: Ipv4Addr, texts: &[&str]) -> Result<Self, Error> {
        let failed = |cause: &dyn std::fmt::Display| Error::Start(cause.to_string());
        let mut settings = Settings::<(Stock, Sink)>::default();
        for text in texts.iter().copied().chain([format!("ip={address}/24").as_str()]) {
            settings.apply(text.as_bytes()).map_err(|cause| failed(&cause))?;
        }
        let mut config = MachineConfig::default();
        config.memory_bytes = MEMORY_BYTES;
        let (machine, arena) = subnet.add_machine(config).map_err(|cause| failed(&cause))?;
        machine.set_meter(cycles::now);
        let node = Runtime::start(&settings, machine.devices(), arena, address.to_bits().into());
        let node = Box::new(node.map_err(|cause| failed(&cause))?);
        Ok(Self { node, machine, log: Log::default(), wake_at: Some(Instant::ZERO), cycles: 0 })
    }

    /// If the node is awake, runs one pass and then `service`, which says whether it moved anything.
    pub(crate) fn run(&mut self, now: Instant, service: impl FnOnce(&mut Sockets) -> bool) {
        self.take_interrupt();
        if self.wake_at.is_none_or(|at| at > now) {
            return;
        }
        let (outcome, cycles) = self
            .machine
            .measure(|| (self.node.poll(now, &mut self.log), service(self.node.sockets())));
        self.cycles += cycles;
        self.wake_at = match outcome {
            (Activity::Idle { until }, false) => until,
            _ => Some(now),
        };
    }

    /// Wakes the node if its card has raised an interrupt.
    pub(crate) fn take_interrupt(&mut self) {
        if self.machine.take_interrupt() {
            self.wake();
        }
    }

    pub(crate) fn wake(&mut self) {
        self.wake_at = Some(Instant::ZERO);
    }

    /// The node's TCP. The node wakes, to act on whatever is done to it.
    pub(crate) fn sockets(&mut self) -> &mut Sockets {
        self.wake();
        self.node.sockets()
    }

    pub(crate) fn has_link(&self) -> bool {
        matches!(self.node.link(), bareib_ipoib::LinkState::Up(_))
    }

    pub(crate) fn received_packets(&self) -> u64 {
        let is_packets = |name| matches!(name, "rx_datagrams" | "rx_connected");
        self.node.counters().filter(|(name, _)| is_packets(*name)).map(|(_, count)| count).sum()
    }

    pub(crate) fn register_accesses(&self) -> u64 {
        self.machine.register_accesses()
    }

    pub(crate) fn check_rules(&self) -> Result<(), Error> {
        let violations = self.machine.card().take_violations();
        violations.first().map_or(Ok(()), |violation| Err(Error::Stream(violation.to_string())))
    }

    pub(crate) fn last_words(&self) -> String {
        let log = String::from_utf8_lossy(&self.log.0);
        log.lines().rfind(|line| line.contains("link ")).unwrap_or("no link").trim().to_owned()
    }
}

/// A terminal with no keyboard.
#[derive(Default)]
struct Log(Vec<u8>);

impl Terminal for Log {
    fn read(&mut self) -> Option<u8> {
        None
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }
}

//! Start-up, and the poll loop.

use core::fmt;

use bareib_infiniband::verbs::{Arming, Verbs};
use bareib_ipoib::LinkState;
use bareib_iscsi::Entropy;
use bareib_perftest::Bench;
use bareib_platform::{Arena, Instant, PciFunction, earliest};
use bareib_rdma::{Declarations, DeclareError, Rdma};
use bareib_sockets::Sockets;

use crate::appliance::Appliance;
use crate::capacities::Capacities;
use crate::cards::Cards;
use crate::commands::{Context, Shell};
use crate::console::{Console, Input, Screen, Terminal};
use crate::error::StartError;
use crate::network::{Batch, Network};
use crate::services::Services;
use crate::settings::{Idle, Settings};

/// Reserves what a service of the caller's own needs.
type Declare<'a> = &'a mut dyn FnMut(&mut Declarations<'_>, &mut Arena) -> Result<(), DeclareError>;

/// What the caller is to do after a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Activity {
    /// Poll again at once.
    Busy,
    /// Sleep until a device's interrupt, input on the terminal, or the deadline.
    Idle {
        /// The deadline, if there is one.
        until: Option<Instant>,
    },
    /// Restart the machine, once the terminal has shown all. The drives and the card have stopped.
    Reboot,
    /// Switch it off, likewise.
    PowerOff,
}

/// One machine with one card.
pub struct Node<P: PciFunction> {
    settings: Settings,
    network: Network<P>,
    services: Services,
    appliance: Appliance<P>,
    console: Console,
    shell: Shell,
    has_greeted: bool,
    /// Before this, only the card or the console can bring work, as for a node that sleeps.
    quiet_until: Instant,
    /// Before this, a pass in which no packet comes serves only an RDMA latency test.
    rally_until: Instant,
}

impl<P: PciFunction> Node<P> {
    /// Takes the cards and the NVMe drives among `functions`, which are in PCI order, and all the
    /// memory that it will ever need. It uses the first card that can speak InfiniBand, unless
    /// `card=` names one.
    ///
    /// The card comes up during the first few seconds of [`poll`](Self::poll). `seed` picks ports
    /// and sequence numbers, and should differ from boot to boot.
    pub fn start(
        settings: &Settings,
        functions: impl IntoIterator<Item = P>,
        arena: Arena,
        seed: u64,
    ) -> Result<Self, StartError> {
        Self::start_with(settings, functions, arena, seed, |_, _| Ok(()))
    }

    /// The same, and `declare` reserves RDMA pools, regions and memory for the caller's own services.
    pub fn start_with(
        settings: &Settings,
        functions: impl IntoIterator<Item = P>,
        arena: Arena,
        seed: u64,
        mut declare: impl FnMut(&mut Declarations<'_>, &mut Arena) -> Result<(), DeclareError>,
    ) -> Result<Self, StartError> {
        let free_bytes = arena.free_bytes();
        let capacities = Capacities::choose(settings, free_bytes);
        Self::assemble(settings, &capacities, functions, arena, seed, &mut declare)
            .map_err(|error| capacities.explain(error, settings, free_bytes))
    }

    fn assemble(
        settings: &Settings,
        capacities: &Capacities,
        functions: impl IntoIterator<Item = P>,
        mut arena: Arena,
        seed: u64,
        declare: Declare<'_>,
    ) -> Result<Self, StartError> {
        let mut cards = Cards::new(settings.machine().card);
        let (mut drives, mut surplus_drives) = (heapless::Vec::new(), 0);
        for function in functions {
            if bareib_nvme::is_supported(&function) {
                if let Err(function) = drives.push(function) {
                    bareib_nvme::cut_off(function);
                    surplus_drives += 1;
                }
            } else if bareib_mlx4::is_supported(&function) {
                cards.add(function, &mut arena);
            }
        }
        let mut network = Network::start(settings, capacities, cards, &mut arena, seed)?;
        let services = Services::start(settings, network.declarations(), &mut arena)?;
        let mut appliance =
            Appliance::start(settings, capacities.storage, &mut network, &mut arena)?;
        appliance.take_drives(drives, surplus_drives, &mut arena)?;
        declare(&mut network.declarations().1, &mut arena)?;
        network.power_on(arena)?;
        Ok(Self {
            settings: settings.clone(),
            services,
            appliance,
            network,
            console: Console::default(),
            shell: Shell::default(),
            has_greeted: false,
            quiet_until: Instant::ZERO,
            rally_until: Instant::ZERO,
        })
    }

    /// Gives the node the source of its CHAP challenges. Without one it refuses CHAP logins.
    pub fn set_entropy(&mut self, entropy: Entropy) {
        self.appliance.entropy = entropy;
    }

    /// One pass of the loop, in which each stage does a bounded amount of work. It never blocks.
    #[inline]
    pub fn poll(&mut self, now: Instant, terminal: &mut impl Terminal) -> Activity {
        let interrupt = self.console.collect(terminal);
        if interrupt.is_none() && !self.console.has_input() {
            if now < self.rally_until && self.rally(now) {
                return Activity::Busy;
            }
            if now < self.quiet_until && !self.network.card.has_news() {
                self.network.spinner.counters.glances += 1;
                return Activity::Busy;
            }
        }
        self.run_stages(now, terminal, interrupt)
    }

    /// A short pass, since a latency test would otherwise measure the whole loop. Returns whether
    /// that was enough.
    #[inline]
    fn rally(&mut self, now: Instant) -> bool {
        let Some(bench) = &mut self.services.rdma_bench else { return false };
        let batch = self.network.take_batch(now);
        if batch == Batch::Packets {
            return false;
        }
        if bench.rally(now, &mut self.network.transports(now).1, batch == Batch::OnlyRdma) {
            self.network.card.flush();
        }
        true
    }

    #[inline(never)]
    fn run_stages(
        &mut self,
        now: Instant,
        terminal: &mut impl Terminal,
        interrupt: Option<Input>,
    ) -> Activity {
        self.quiet_until = Instant::ZERO;
        let mut screen = Screen { console: &mut self.console, terminal, now };
        if let Some(ending) = &mut self.shell.ending {
            return ending.poll(&mut screen, &mut self.network.card, &mut self.appliance.drives);
        }
        let mut had_work = self.network.receive(&mut screen);
        if !core::mem::replace(&mut self.has_greeted, true) {
            screen.prompt(0);
        }
        let (settings, services, appliance) = (&self.settings, &mut self.services, &self.appliance);
        let mut node = Context { settings, network: &mut self.network, services, appliance };
        if let Some(input) = interrupt.or_else(|| screen.edit()) {
            self.shell.handle(input, &mut screen, &mut node);
            if self.shell.ending.is_some() {
                self.rally_until = Instant::ZERO;
                return Activity::Busy;
            }
            had_work = true;
        }
        self.shell.poll(&mut screen, &mut node);
        self.services.poll(&mut screen, &self.settings, &mut self.network, &self.appliance);
        had_work |= self.appliance.poll(&mut screen, &mut self.network);
        self.network.transmit(now);

        let rally_until = self.services.rdma_bench.as_ref().and_then(Bench::rallies_until);
        self.rally_until = rally_until.unwrap_or(Instant::ZERO);
        if now < self.rally_until {
            return Activity::Busy;
        }
        let never_sleeps = self.settings.idle == Idle::Poll || self.network.card.must_be_polled();
        let goes_on = never_sleeps || self.network.spinner.goes_on(now, had_work);
        // A drive's completions are found only by a whole pass.
        if goes_on && !had_work && self.appliance.drives.is_empty() {
            let until = earliest([self.poll_at(), self.network.spinner.until()]);
            self.quiet_until = until.unwrap_or(Instant::ZERO);
        }
        if goes_on || self.console.has_input() {
            return Activity::Busy;
        }
        self.prepare_to_sleep(now)
    }

    /// Adds a line of the caller's own to the log.
    pub fn log(&mut self, now: Instant, terminal: &mut impl Terminal, entry: fmt::Arguments<'_>) {
        Screen { console: &mut self.console, terminal, now }.log(entry);
    }

    /// Does what the command `poweroff` does, whatever else is running. Poll on until the node
    /// answers [`Activity::PowerOff`].
    pub fn power_off(&mut self, now: Instant, terminal: &mut impl Terminal) {
        Screen { console: &mut self.console, terminal, now }.leave_prompt();
        self.shell.end(Activity::PowerOff, self.appliance.drives.len());
        (self.quiet_until, self.rally_until) = Default::default();
    }

    /// Whether IP packets can flow, and if not, why.
    pub fn link(&self) -> LinkState {
        self.network.ipoib.state()
    }

    /// The node's TCP, for services of the caller's own. Poll again before sleeping once it is used.
    pub fn sockets(&mut self) -> &mut Sockets {
        (self.quiet_until, self.rally_until) = Default::default();
        &mut self.network.sockets
    }

    /// The node's RDMA, for services of the caller's own. Poll again before sleeping once it is used.
    pub fn rdma(&mut self, now: Instant) -> Rdma<'_> {
        (self.quiet_until, self.rally_until) = Default::default();
        self.network.transports(now).1
    }

    /// The name and value of each counter of traffic, drops and faults.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<P> {
        let report = self.network.report(Instant::ZERO, &self.settings, &self.appliance);
        let counters = report.all_counters(&self.network.sockets).chain(self.services.counters());
        counters.map(|counter| (counter.name, counter.value))
    }

    /// The name of each bounded resource, and how much of it is in use.
    pub fn gauges(&self) -> impl Iterator<Item = (&'static str, u64)> + use<P> {
        let report = self.network.report(Instant::ZERO, &self.settings, &self.appliance);
        report.all_gauges(&self.network.sockets).map(|gauge| (gauge.name, gauge.value))
    }

    fn prepare_to_sleep(&mut self, now: Instant) -> Activity {
        if self.poll_at().is_some_and(|at| at <= now) || self.appliance.arm() {
            return Activity::Busy;
        }
        match self.network.card.arm() {
            Arming::MorePending => Activity::Busy,
            // A card that cannot be armed has nothing to poll either, and going round again would
            // spin for ever. Its driver has set a deadline by which it starts to recover.
            _ => Activity::Idle { until: self.poll_at() },
        }
    }

    fn poll_at(&self) -> Option<Instant> {
        earliest([
            self.network.poll_at(),
            self.services.poll_at(),
            self.appliance.poll_at(),
            self.shell.poll_at(),
        ])
    }
}

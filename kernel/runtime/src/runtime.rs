//! The poll loop.

use core::fmt;
use core::time::Duration;

use bareib_infiniband::Card;
use bareib_infiniband::verbs::Arming;
use bareib_ipoib::LinkState;
use bareib_platform::{Drive, Instant, earliest};
use bareib_rdma::Rdma;
use bareib_sockets::Sockets;

use crate::admission::Admissions;
use crate::commands;
use crate::context::Pass;
use crate::disks::{DiskStatus, Disks};
use crate::network::Batch;
use crate::parts::{Lending, Parts};
use crate::scheduler::Scheduler;
use crate::settings::Idle;
use crate::shutdown::Shutdown;
use crate::{Console, Entropy, Interface, Metric, Status, Terminal, TimeOfDay, TimeSource};

/// The longest that busy-polls keep the card's events from being read.
const BUSY_POLL_SPAN: Duration = Duration::from_millis(1);

/// How long a remote `reboot` leaves the node running, so that its user gets the exit status.
const FAREWELL_TIME: Duration = Duration::from_millis(500);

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

/// One machine with one card of the family `C`, drives of the family `D`, and its services.
///
/// With `DISKS` false, no code for drives or exports is reachable, so none is linked.
pub struct Runtime<C: Card, D, const DISKS: bool = true> {
    pub(crate) parts: Parts<C, D, DISKS>,
    pub(crate) scheduler: Scheduler,
    pub(crate) admissions: Admissions,
    /// Once this is set, it takes the place of the whole loop.
    pub(crate) shutdown: Option<Shutdown>,
    /// When that begins, and what follows it, if it has been asked for from afar.
    pub(crate) shutdown_at: Option<(Instant, Activity)>,
    pub(crate) has_greeted: bool,
    /// Before this, only the card or the console can bring work, as for a node that sleeps.
    pub(crate) quiet_until: Instant,
    /// Before this, a pass in which no packet comes polls only the services that spin.
    pub(crate) busy_poll_until: Instant,
    /// Before this, an interrupt starts no pass.
    pub(crate) nap_until: Instant,
}

impl<C: Card, D: Drive, const DISKS: bool> Runtime<C, D, DISKS> {
    /// Gives the services their source of random numbers. Without one, CHAP logins are refused.
    pub fn set_entropy(&mut self, entropy: Entropy) {
        self.parts.entropy = entropy;
    }

    /// Says what the machine's real-time clock reads at `now`.
    pub fn set_time_of_day(&mut self, now: Instant, time: TimeOfDay) {
        self.parts.book.clock.set(crate::Clock::set(now, time, TimeSource::Rtc));
    }

    /// One pass of the loop, in which each stage does a bounded amount of work. It never blocks.
    #[inline]
    pub fn poll(&mut self, now: Instant, terminal: &mut impl Terminal) -> Activity {
        let is_interrupted = self.parts.consoles.local.collect(terminal);
        if !is_interrupted && !self.parts.consoles.has_input() {
            if now < self.busy_poll_until && self.busy_poll(now, terminal) {
                return Activity::Busy;
            }
            if now < self.quiet_until && !self.parts.network.card.has_pending() {
                self.parts.network.spinner.counters.glances += 1;
                return Activity::Busy;
            }
            if DISKS && now < self.nap_until {
                return Activity::Idle { until: Some(self.nap_until) };
            }
        }
        self.run_stages(now, terminal, is_interrupted)
    }

    /// A short pass, which only takes completions and polls the services that spin. Returns whether
    /// that was enough.
    #[inline]
    fn busy_poll(&mut self, now: Instant, terminal: &mut dyn Terminal) -> bool {
        let parts = &mut self.parts;
        let pass = match parts.network.take_batch(now, &mut parts.sockets) {
            Batch::Empty => Pass::Empty,
            Batch::OnlyRdma if !self.scheduler.has_other_rdma(&parts.network.endpoints) => {
                Pass::Short
            }
            _ => return false,
        };
        let still_spins = self.scheduler.busy_poll(&mut Lending { parts, terminal, now, pass });
        parts.network.card.flush();
        let has_orders = parts.sockets.has_output() || parts.network.endpoints.poll_at().is_some();
        if !still_spins || has_orders || !parts.are_disks_idle() {
            self.busy_poll_until = Instant::ZERO;
        }
        true
    }

    #[inline(never)]
    fn run_stages(
        &mut self,
        now: Instant,
        terminal: &mut dyn Terminal,
        is_interrupted: bool,
    ) -> Activity {
        let (asleep, since) = &mut self.parts.asleep;
        if let Some(since) = since.take() {
            *asleep += now - since;
        }
        self.end_short_passes();
        if let Some((_, then)) = self.shutdown_at.take_if(|(at, _)| *at <= now) {
            self.shut_down(then);
        }
        let Self { parts, scheduler, .. } = self;
        let Parts { network, sockets, disks, consoles, book, .. } = parts;
        let (mut console, disks) =
            (Console::new((consoles, book), terminal, now), disks.as_mut().filter(|_| DISKS));
        if let Some(shutdown) = &mut self.shutdown {
            return shutdown.poll(
                &mut console,
                &mut network.card,
                disks.map(|it| &mut it.drives.0[..]),
            );
        }
        let mut had_work = network.receive(sockets, &mut console);
        if !core::mem::replace(&mut self.has_greeted, true) {
            console.all.local.prompt(console.terminal, 0);
        }
        while let Some(denial) = sockets.next_denial() {
            self.admissions.log(&mut console, denial);
        }
        if disks.is_some_and(|disks| disks.collect(&mut console, sockets, || network.guid())) {
            scheduler.wake_disk_users();
        }
        let has_line = !is_interrupted && consoles.local.edit(terminal);
        let node = &mut Lending { parts, terminal, now, pass: Pass::Whole };
        if is_interrupted {
            commands::interrupt(scheduler, node);
        }
        if has_line || node.parts.consoles.has_jobs {
            match commands::serve(scheduler, node) {
                Some((then, true)) => self.shutdown_at = Some((now + FAREWELL_TIME, then)),
                Some((then, false)) => {
                    self.shut_down(then);
                    return Activity::Busy;
                }
                None => {}
            }
        }
        had_work |= is_interrupted || has_line;
        scheduler.wake(core::mem::take(&mut node.parts.consoles.wakes));
        let rdma_ready = scheduler.rdma_ready(&node.parts.network.endpoints);
        had_work |= scheduler.poll(now, (node.parts.sockets.take_ready(), rdma_ready), node);
        if parts.disks_mut().is_some_and(|disks| disks.dispatch(now)) {
            scheduler.wake_disk_users();
            had_work = true;
        }
        parts.network.transmit(now, &mut parts.sockets);
        self.choose_next(now, had_work)
    }

    #[inline]
    fn choose_next(&mut self, now: Instant, had_work: bool) -> Activity {
        if self.scheduler.is_spinning() {
            // Only a whole pass finds a drive's completions, or serves those with work left.
            if self.parts.are_disks_idle() && !self.scheduler.has_work_left() {
                let span_end = now + BUSY_POLL_SPAN;
                self.busy_poll_until = self.poll_at().map_or(span_end, |at| at.min(span_end));
            }
            return Activity::Busy;
        }
        if let Some(load) = self.parts.disks().map(|disks| disks.storage.load())
            && !self.scheduler.has_work_left()
            && !self.parts.consoles.has_input()
            && let Some(length) = self.parts.network.napper.after_pass(now, load)
        {
            self.nap_until = self.poll_at().map_or(now + length, |at| at.min(now + length));
            return Activity::Idle { until: Some(self.nap_until) };
        }
        let Parts { settings, network, .. } = &mut self.parts;
        let never_sleeps = settings.idle == Idle::Poll || network.card.must_be_polled();
        let goes_on = never_sleeps || network.spinner.goes_on(now, had_work);
        if goes_on && !had_work && self.parts.drives() == 0 {
            let until = earliest([self.poll_at(), self.parts.network.spinner.until()]);
            self.quiet_until = until.unwrap_or(Instant::ZERO);
        }
        if goes_on || self.parts.consoles.has_input() {
            return Activity::Busy;
        }
        self.prepare_to_sleep(now)
    }

    /// Adds a line of the caller's own to the log.
    pub fn log(&mut self, now: Instant, terminal: &mut impl Terminal, entry: fmt::Arguments<'_>) {
        self.parts.console(terminal, now).log(entry);
    }

    /// Does what the command `poweroff` does, whatever else is running. Poll on until the node
    /// answers [`Activity::PowerOff`].
    pub fn power_off(&mut self, _now: Instant, terminal: &mut impl Terminal) {
        self.parts.consoles.local.leave_prompt(terminal);
        self.shut_down(Activity::PowerOff);
    }

    /// Whether IP packets can flow on any link, and if not, why.
    pub fn link(&self) -> LinkState {
        self.parts.network.ipoib().state()
    }

    /// The node's TCP, for the caller's use between passes. Poll again before sleeping once it is used.
    pub fn sockets(&mut self) -> &mut Sockets {
        self.end_short_passes();
        self.parts.sockets.set_tag(0);
        &mut self.parts.sockets
    }

    /// The node's RDMA, for the caller's use between passes. Poll again before sleeping once it is used.
    pub fn rdma(&mut self, now: Instant) -> Rdma<'_> {
        self.end_short_passes();
        self.parts.network.rdma(now)
    }

    /// Gives `visit` each counter and gauge of the node and of its services.
    pub fn metrics(&self, mut visit: impl FnMut(Metric)) {
        self.status().metrics(&self.parts.sockets, &mut visit);
    }

    /// The name and value of each counter of traffic, drops and faults.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.status().counters(&self.parts.sockets).map(|counter| (counter.name, counter.value))
    }

    /// The name of each bounded resource, and how much of it is in use.
    pub fn gauges(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.status().gauges(&self.parts.sockets).map(|gauge| (gauge.name, gauge.value))
    }

    fn status(&self) -> Status<'_> {
        let disks = self.parts.disks();
        Status {
            now: Instant::ZERO,
            settings: &self.parts.settings,
            shown_settings: self.parts.shown_settings,
            log: &self.parts.book,
            interface: &self.parts.network,
            storage: disks.map(|disks| &disks.storage),
            disks: disks.map(|disks| &disks.drives as &dyn DiskStatus),
            services: [self.scheduler.services(), &[]],
        }
    }

    /// Begins to stop the devices, unless that is under way, and sets what follows.
    fn shut_down(&mut self, then: Activity) {
        let drives = self.parts.drives();
        self.shutdown.get_or_insert_with(|| Shutdown::new(then, drives)).then = then;
        self.end_short_passes();
    }

    #[inline]
    fn end_short_passes(&mut self) {
        (self.quiet_until, self.busy_poll_until, self.nap_until) = Default::default();
    }

    fn prepare_to_sleep(&mut self, now: Instant) -> Activity {
        if self.poll_at().is_some_and(|at| at <= now)
            || self.parts.disks_mut().is_some_and(Disks::arm)
        {
            return Activity::Busy;
        }
        match self.parts.network.card.arm() {
            Arming::MorePending => Activity::Busy,
            // A card that cannot be armed has nothing to poll either, and going round again would
            // spin for ever. Its driver has set a deadline by which it starts to recover.
            _ => {
                if let Some(load) = self.parts.disks().map(|disks| disks.storage.load()) {
                    self.parts.network.napper.halts(now, load);
                }
                self.parts.asleep.1 = Some(now);
                Activity::Idle { until: self.poll_at() }
            }
        }
    }

    fn poll_at(&self) -> Option<Instant> {
        earliest([
            self.parts.network.poll_at(),
            self.parts.sockets.poll_at(),
            self.parts.disks().and_then(Disks::poll_at),
            self.scheduler.poll_at(),
            self.shutdown_at.map(|(at, _)| at),
        ])
    }
}

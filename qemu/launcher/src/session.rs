//! A scenario whose nodes are running.

use std::path::Path;
use std::process;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use regex_lite::Regex;

use crate::error::{Error, Result};
use crate::guest::{Duties, Equipment, Guest, Link, Output, Transcript};
use crate::host::cache::Cache;
use crate::host::linux::System;
use crate::host::process::cpu_time;
use crate::host::qemu::{Accelerator, Qemu};
use crate::host::text_variable;
use crate::scenario::{Manager, Node, Os, Scenario, Step};
use crate::subnet::Subnet;
use crate::text::last_lines;
use crate::{interrupt, units};

/// Pieces of output that may wait. Beyond that, guests are held up.
const OUTPUT_QUEUE: usize = 256;

/// How soon a signal or a violation is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How long a guest that has given up may go on printing.
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(2);

const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_TIMEOUT_PER_LINUX_NODE: Duration = Duration::from_secs(30);

/// What the nodes run on.
pub(crate) struct Host {
    cache: Cache,
    pub(crate) qemu: Qemu,
    pub(crate) accelerator: Accelerator,
}

impl Host {
    pub(crate) fn prepare() -> Result<Self> {
        let cache = Cache::locate()?;
        let qemu = Qemu::obtain(&cache)?;
        let (accelerator, _) = qemu.accelerator()?;
        Ok(Self { cache, qemu, accelerator })
    }

    fn system_of(&self, node: &Node) -> Result<Option<System>> {
        let Os::Linux(linux) = &node.os else { return Ok(None) };
        let packages: Vec<_> = linux.packages.iter().map(String::as_str).collect();
        System::obtain(&self.cache, &linux.suite, &packages).map(Some)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a> {
    /// Where to record the fabric's packets.
    pub(crate) capture: Option<&'a Path>,
    /// Whether every console line goes to standard error.
    pub(crate) verbose: bool,
}

pub(crate) struct Session {
    // Dropped before the subnet, because QEMU aborts if its card goes away.
    guests: Vec<Guest>,
    subnet: Subnet,
    outputs: Receiver<Output>,
    verbose: bool,
}

impl Session {
    /// Boots the nodes, calls `work` once they are ready, and stops them.
    pub(crate) fn run<T>(
        host: &Host,
        scenario: &Scenario,
        options: Options,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let patience = ready_timeout(scenario)?;
        let mut session = Self::start(host, scenario, options)?;
        let outcome =
            session.wait_until_ready(scenario, patience).and_then(|()| work(&mut session));

        session.subnet.audit();
        let violation = session.violation();
        session.guests.clear();
        let capture = session.subnet.finish_capture();
        let value = outcome?;
        violation.map_or(capture, Err).map(|()| value)
    }

    fn start(host: &Host, scenario: &Scenario, options: Options) -> Result<Self> {
        let systems = scenario.nodes.iter().map(|node| host.system_of(node));
        let systems: Vec<_> = systems.collect::<Result<_>>()?;
        interrupt::check()?;

        let (sender, outputs) = sync_channel(OUTPUT_QUEUE);
        let cards = scenario.nodes.iter().filter_map(|node| node.card.as_ref());
        let subnet = Subnet::start(cards, scenario.manager == Manager::Builtin, options.capture)?;
        let mut session = Self { guests: Vec::new(), subnet, outputs, verbose: options.verbose };
        for (index, (node, system)) in scenario.nodes.iter().zip(systems).enumerate() {
            let card =
                node.card.as_ref().map(|profile| session.subnet.add_card(&node.name, profile));
            let equipment = Equipment {
                qemu: host.qemu.machine(host.accelerator),
                card: card.transpose()?,
                system,
                duties: Duties {
                    runs_opensm: scenario.manager == Manager::OpenSm(index),
                    link_is_awaited: scenario.awaits_link(node),
                },
            };
            session.guests.push(Guest::start(node, equipment, index, &sender)?);
        }
        Ok(session)
    }

    fn wait_until_ready(&mut self, scenario: &Scenario, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        loop {
            let mut late = None;
            for (guest, node) in self.guests.iter().zip(&scenario.nodes) {
                let (name, awaited) = (&guest.name, scenario.awaits_link(node));
                match &guest.console.link {
                    Link::Failed(_) if awaited => {
                        return Err(Error::Failed(format!(
                            "node {name} has no link{}",
                            guest.report()
                        )));
                    }
                    // A node that hangs may be why the others have no link.
                    _ if !guest.console.answers => late = Some((guest, "did not answer")),
                    link if awaited && *link != Link::Up => {
                        late = late.or(Some((guest, "had no link")))
                    }
                    _ => {}
                }
            }
            let Some((guest, lack)) = late else { return Ok(()) };
            if Instant::now() >= deadline {
                return Err(Error::Failed(format!(
                    "node {} {lack} within {patience:?} (BAREIB_READY_TIMEOUT allows more){}",
                    guest.name,
                    guest.report()
                )));
            }
            self.listen()?;
        }
    }

    /// Runs a step, showing its output as it comes, and returns the output.
    pub(crate) fn step(&mut self, step: &Step, show: &mut dyn FnMut(&[u8])) -> Result<String> {
        let mut output = Transcript::new(Transcript::EXPECT_BYTES);
        let mut record = |bytes: &[u8]| {
            show(bytes);
            output.push(bytes);
        };
        let problem = match (&step.run, &step.expect) {
            (Some(command), _) => self.command(step, command, &mut record)?,
            (None, Some(pattern)) => self.await_console(step, pattern, &mut record)?,
            (None, None) => None,
        };
        let text = String::from_utf8_lossy(output.bytes()).into_owned();
        let unmet =
            step.expect.as_ref().filter(|pattern| step.run.is_some() && !pattern.is_match(&text));
        let problem =
            problem.or(unmet.map(|pattern| format!("its output does not match `{pattern}`")));
        let Some(problem) = problem else { return Ok(text) };

        let guest = &self.guests[step.node];
        let which = match step.line {
            Some(line) => format!("the step at line {line}"),
            None => format!("`{}`", step.run.as_deref().unwrap_or_default()),
        };
        let output = match last_lines(output.bytes(), 10) {
            lines if lines.is_empty() => lines,
            lines => format!("\nlast lines of its output:{lines}"),
        };
        Err(Error::Failed(format!(
            "{which} failed on {}: {problem}{output}{}",
            guest.name,
            guest.report()
        )))
    }

    /// Runs a command, and says what went wrong with it.
    fn command(
        &mut self,
        step: &Step,
        command: &str,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<String>> {
        let deadline = Instant::now() + step.timeout;
        self.guests[step.node].start_command(command);
        loop {
            let health = self.listen();
            let (output, status) = self.guests[step.node].take_reply();
            record(&output);
            health?;
            return Ok(match status {
                Some(0) => None,
                Some(status) => Some(format!("exit status {status}")),
                None if Instant::now() < deadline => continue,
                None => Some(format!("timed out after {:?}", step.timeout)),
            });
        }
    }

    /// Waits for a match on the console, and says why there was none.
    fn await_console(
        &mut self,
        step: &Step,
        pattern: &Regex,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<String>> {
        let deadline = Instant::now() + step.timeout;
        loop {
            let guest = &mut self.guests[step.node];
            if let Some(lines) = guest.console.take_match(pattern) {
                record(lines.as_bytes());
                return Ok(None);
            }
            if guest.has_stopped() {
                return Ok(Some(format!("the node stopped before it printed `{pattern}`")));
            }
            if Instant::now() >= deadline {
                return Ok(Some(format!(
                    "timed out after {:?} waiting for `{pattern}`",
                    step.timeout
                )));
            }
            self.listen()?;
        }
    }

    /// Keeps the nodes running until a signal comes, or something goes wrong.
    pub(crate) fn stay_up(&mut self) -> Result<()> {
        loop {
            match self.listen() {
                Ok(()) => {}
                Err(Error::Interrupted { .. }) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Leaves the nodes alone for `duration`, and returns how many host cores that kept busy: every
    /// QEMU, and this process with its card models.
    pub(crate) fn idle_cores(&mut self, duration: Duration) -> Result<f64> {
        let ids: Vec<_> =
            self.guests.iter().map(Guest::process_id).chain([process::id()]).collect();
        let used = || ids.iter().map(|&id| cpu_time(id)).sum::<Result<Duration>>();
        let (start, before) = (Instant::now(), used()?);
        while start.elapsed() < duration {
            self.listen()?;
        }
        Ok(used()?.saturating_sub(before).div_duration_f64(start.elapsed()))
    }

    /// Takes in output for a moment, and fails if the run cannot go on.
    fn listen(&mut self) -> Result<()> {
        self.take_output();
        interrupt::check()?;
        if let Some(violation) = self.violation() {
            return Err(violation);
        }
        let deadline = Instant::now() + LAST_WORDS_PATIENCE;
        let is_dying = |guest: &Guest| guest.console.last_words.is_some() && !guest.has_stopped();
        while self.guests.iter().any(is_dying) && Instant::now() < deadline {
            self.take_output();
        }
        self.guests.iter_mut().find_map(Guest::fault).map_or(Ok(()), Err)
    }

    fn take_output(&mut self) {
        let first = match self.outputs.recv_timeout(CHECK_INTERVAL) {
            Ok(first) => first,
            Err(std::sync::mpsc::RecvTimeoutError::Timeout) => return,
            // Every guest has stopped, so there is nothing to wait on but the clock.
            Err(_) => return std::thread::sleep(CHECK_INTERVAL),
        };
        for output in [first].into_iter().chain(self.outputs.try_iter().take(OUTPUT_QUEUE)) {
            let guest = &mut self.guests[output.guest];
            for line in guest.feed(output).iter().filter(|_| self.verbose) {
                eprintln!("{}| {}", guest.name, String::from_utf8_lossy(line).trim_end());
            }
        }
    }

    fn violation(&self) -> Option<Error> {
        let (node, fault) = self.subnet.fault()?;
        let guest = self.guests.iter().find(|guest| Some(&guest.name) == node.as_ref());
        Some(Error::Failed(match guest {
            Some(guest) => format!("node {}: {fault}{}", guest.name, guest.report()),
            None => fault,
        }))
    }
}

fn ready_timeout(scenario: &Scenario) -> Result<Duration> {
    if let Some(text) = text_variable("BAREIB_READY_TIMEOUT") {
        return units::duration(&text)
            .map_err(|why| Error::Setup(format!("BAREIB_READY_TIMEOUT: {why}")));
    }
    let linux_nodes = scenario.nodes.iter().filter(|node| matches!(node.os, Os::Linux(_)));
    Ok(READY_TIMEOUT + READY_TIMEOUT_PER_LINUX_NODE * linux_nodes.count() as u32)
}

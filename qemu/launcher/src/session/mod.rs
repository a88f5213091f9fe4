//! A scenario whose nodes are running.

mod collect;
mod faults;
mod host;
mod interactive;
mod jobs;
mod measuring;
mod steps;

use std::cell::RefCell;
use std::fs::File;
use std::net::{SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use bareib_fabric::AdapterId;
pub(crate) use host::Host;
use interactive::Attachment;
use jobs::{Job, MAX_JOBS};

use crate::error::{Cannot, Error, Result};
use crate::gateway::Gateway;
use crate::guest::{
    Debugger, Duties, Equipment, Farewell, Guest, Link, Media, Output, external_arguments,
};
use crate::host::linux::System;
use crate::host::text_variable;
use crate::image::Image;
use crate::scenario::{self, ISCSI_PORT, Manager, NVME_PORT, Node, Os, Scenario, find_node};
use crate::stdio::{note, print, show_lines, try_note};
use crate::subnet::{Boot, Service, SocketName, Subnet};
use crate::{interrupt, units};

const GATEWAY: &str = scenario::Gateway::NAME;

/// Pieces of output that may wait. Beyond that, guests are held up.
const OUTPUT_QUEUE: usize = 256;

/// How soon a signal or a violation is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How long a guest that has given up may go on printing.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_TIMEOUT_PER_LINUX_NODE: Duration = Duration::from_secs(30);

/// What every timeout becomes while a debugger may hold a node.
const DEBUG_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a> {
    /// Where to record the fabric's packets.
    pub(crate) capture: Option<&'a Path>,
    /// The folder that gets each node's console.
    pub(crate) logs: Option<&'a Path>,
    /// Whether every console line goes to standard error.
    pub(crate) verbose: bool,
    /// Whether forwards that could lead to a disk let in every user of the host.
    pub(crate) any_user: bool,
    /// The node that waits for a debugger.
    pub(crate) gdb: Option<usize>,
    /// Whether a failure opens a console, and that of which node if not the one that failed.
    pub(crate) console_on_failure: Option<Option<usize>>,
    /// Gets a line for each warning, as standard error does.
    pub(crate) warnings: Option<&'a RefCell<String>>,
}

/// What stays of a node from one boot to the next.
struct Chassis {
    image: Option<Image>,
    debugger: Option<Debugger>,
    system: Option<System>,
    firmware: Option<PathBuf>,
    media: Media,
    card: Option<AdapterId>,
    /// The serving of the card to the node's QEMU.
    server: Option<Service>,
    /// Where an external node's QEMU finds the card.
    socket: Option<SocketName>,
    log: Option<File>,
}

pub(crate) struct Session<'a> {
    host: &'a Host,
    scenario: &'a Scenario,
    // Dropped before the subnet, because QEMU aborts if its card goes away.
    guests: Vec<Guest>,
    chassis: Vec<Chassis>,
    gateway: Option<Gateway>,
    subnet: Subnet,
    sender: SyncSender<Output>,
    outputs: Receiver<Output>,
    /// Whether the scenario's subnet manager is meant to be running.
    manager_runs: bool,
    jobs: Vec<Job>,
    attachment: Option<Attachment>,
    options: Options<'a>,
    /// The node that a failure was seen on.
    culprit: Option<usize>,
    /// Whether it only stays up to be looked at.
    has_failed: bool,
    /// Whether clients may depend on it, so that it must not wait for a reader of standard error.
    is_serving: bool,
}

impl<'a> Session<'a> {
    /// Boots the nodes, calls `work` once they are ready, and stops them.
    pub(crate) fn run<T>(
        host: &'a Host,
        scenario: &'a Scenario,
        options: Options<'a>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let timeout = ready_timeout(scenario)?;
        let mut session = Self::start(host, scenario, options)?;
        let timeout = session.timeout(timeout);
        let outcome = session.wait_until_ready(timeout).and_then(|()| work(&mut session));

        session.subnet.audit();
        let violation = session.violation();
        let mut outcome = match outcome.and_then(|value| violation.map_or(Ok(value), Err)) {
            Err(Error::Failed(cause)) => Err(Error::Failed(cause + &session.report())),
            outcome => outcome,
        };
        if let (Err(Error::Failed(cause)), Some(node)) = (&outcome, options.console_on_failure) {
            session.inspect_failure(cause, node);
        }
        for error in session.collect() {
            match outcome {
                Ok(_) => outcome = Err(error),
                Err(_) => note(error),
            }
        }
        let logs = session.finish_logs();
        session.guests.clear();
        let capture = session.subnet.finish_capture();
        outcome.and_then(|value| logs.and(capture).map(|()| value))
    }

    fn start(host: &'a Host, scenario: &'a Scenario, options: Options<'a>) -> Result<Self> {
        options.capture.map_or(Ok(()), |path| scenario.check_output(path))?;
        let mut collected = scenario.nodes.iter().flat_map(Node::collected);
        collected.try_for_each(|file| scenario.check_output(&file.target))?;
        let log =
            |name: &str| options.logs.map(|folder| create_log(scenario, folder, name)).transpose();
        let mut chassis = Vec::new();
        for (index, node) in scenario.nodes.iter().enumerate() {
            let media = Media::open(&node.drives)?;
            let log = if node.is_external() { None } else { log(&node.name)? };
            let system = host.system_of(node)?;
            let firmware = host.firmware_of(node)?;
            let image = host.image_of(node)?;
            let debugger =
                (options.gdb == Some(index)).then(|| Debugger::new(image)).transpose()?;
            chassis.push(Chassis {
                image,
                debugger,
                system,
                firmware,
                media,
                card: None,
                server: None,
                socket: None,
                log,
            });
        }
        interrupt::check()?;

        let cables = scenario.nodes.iter().flat_map(|node| node.switches.iter().copied());
        let cables: Vec<_> = cables.chain(scenario.gateway.as_ref().map(|_| 0)).collect();
        let builtin = scenario.manager == Manager::Builtin;
        let subnet = Subnet::start(&scenario.switches, &cables, builtin, options.capture)?;
        for (node, chassis) in scenario.nodes.iter().zip(&mut chassis) {
            chassis.card = subnet.add_card(node)?;
            if let (Os::External { socket }, Some(card)) = (&node.os, chassis.card) {
                let socket =
                    chassis.socket.insert(subnet.offer(&node.name, card, socket.as_deref())?);
                let arguments = external_arguments(node, &socket.path());
                note(format_args!("node {} waits for a QEMU with: {arguments}", node.name));
            }
        }
        let is_private = scenario.has_storage() && !options.any_user;
        let gateway = scenario
            .gateway
            .as_ref()
            .map(|plan| Gateway::start(plan, is_private, &subnet, log(GATEWAY)?, options.verbose));
        let (sender, outputs) = sync_channel(OUTPUT_QUEUE);
        let mut session = Self {
            host,
            scenario,
            guests: Vec::new(),
            chassis,
            gateway: gateway.transpose()?,
            subnet,
            sender,
            outputs,
            manager_runs: scenario.manager != Manager::None,
            jobs: Vec::new(),
            attachment: None,
            options,
            culprit: None,
            has_failed: false,
            is_serving: scenario.gateway.is_some(),
        };
        for (index, node) in scenario.nodes.iter().filter(|it| !it.is_external()).enumerate() {
            let guest = session.boot(index, node, Boot::Cold)?;
            session.guests.push(guest);
            if let Some(debugger) = &session.chassis[index].debugger {
                note(format_args!("node {} waits for: {}", node.name, debugger.command()));
            }
        }
        Ok(session)
    }

    /// How long to wait for what should take `usual` at most.
    fn timeout(&self, usual: Duration) -> Duration {
        if self.chassis.iter().any(|it| it.debugger.is_some()) { DEBUG_TIMEOUT } else { usual }
    }

    /// Starts a node's QEMU. Any earlier one must have ended.
    fn boot(&mut self, index: usize, node: &Node, boot: Boot) -> Result<Guest> {
        let portals = self.portals(index);
        let chassis = &mut self.chassis[index];
        if let Some(server) = chassis.server.take() {
            server.wait_for_end();
        }
        let served = chassis.card.map(|card| self.subnet.serve(&node.name, card, boot));
        let (socket, server) = served.transpose()?.unzip();
        chassis.server = server;
        let equipment = Equipment {
            qemu: self.host.qemu.machine(self.host.accelerator),
            card: socket,
            media: &chassis.media,
            default_settings: portals,
            image: chassis.image,
            debugger: chassis.debugger.as_mut(),
            system: chassis.system.as_ref(),
            firmware: chassis.firmware.as_deref(),
            duties: Duties {
                scenario: self.scenario,
                channels: Guest::SPARE + 1 + self.scenario.background_steps(index).min(MAX_JOBS),
                runs_opensm: self.manager_runs && self.scenario.manager == Manager::OpenSm(index),
                link_is_awaited: self.scenario.awaits_link(node),
            },
            log: chassis.log.as_ref().map(File::try_clone).transpose().cannot("reopen a log")?,
        };
        Guest::start(node, equipment, index, &self.sender)
    }

    /// Where each of the scenario's forwards listens.
    pub(crate) fn forwarded(&self) -> &[SocketAddr] {
        self.gateway.as_ref().map_or(&[], |gateway| &gateway.addresses)
    }

    /// The settings with which discovery names the forwarded ports to initiators on the host, who
    /// cannot reach the node's own address.
    fn portals(&self, node: usize) -> Vec<String> {
        // An application need not have those settings.
        let own = Some(&self.scenario.nodes[node]).filter(|it| it.app.is_none());
        let portal = |(key, port)| {
            let (plan, target) =
                (self.scenario.gateway.as_ref()?, SocketAddrV4::new(own?.ip()?, port));
            let index = plan.forwards.iter().position(|forward| forward.target == target)?;
            Some(format!("{key}={},{}", self.forwarded()[index], plan.address.address()))
        };
        [("iscsi-portal", ISCSI_PORT), ("nvme-portal", NVME_PORT)]
            .into_iter()
            .filter_map(portal)
            .collect()
    }

    fn wait_until_ready(&mut self, timeout: Duration) -> Result<()> {
        let deadline = Instant::now() + timeout;
        while let Some((name, lack)) = self.latecomer()? {
            if Instant::now() >= deadline {
                return Err(Error::Failed(format!(
                    "node {name} {lack} within {timeout:?} (BAREIB_READY_TIMEOUT allows more)"
                )));
            }
            self.listen()?;
        }
        Ok(())
    }

    /// A node that is not ready, and what it lacks.
    fn latecomer(&self) -> Result<Option<(&str, &str)>> {
        let mut late = None;
        for (guest, node) in self.guests.iter().zip(&self.scenario.nodes) {
            let (name, awaited) = (guest.name.as_str(), self.scenario.awaits_link(node));
            match &guest.console.link {
                Link::Failed(_) if awaited => {
                    return Err(Error::Failed(format!("node {name} has no link")));
                }
                // A node that hangs may be why the others have no link.
                _ if !guest.console.answers => late = Some((name, "did not answer")),
                link if awaited && *link != Link::Up => late = late.or(Some((name, "had no link"))),
                _ => {}
            }
        }
        let gateway = self.gateway.as_ref().filter(|_| self.manager_runs);
        let gateway = gateway.filter(|gateway| gateway.console().link != Link::Up);
        Ok(late.or(gateway.map(|_| (GATEWAY, "had no link"))))
    }

    /// Keeps the nodes running until `is_over`, or a signal comes, or something goes wrong.
    pub(crate) fn stay_up_until(&mut self, mut is_over: impl FnMut(&Self) -> bool) -> Result<()> {
        self.is_serving = true;
        while !is_over(self) {
            match self.listen() {
                Err(Error::Interrupted { .. }) => break,
                health => health?,
            }
        }
        Ok(())
    }

    /// Takes in output for a moment, and fails if the run cannot go on.
    fn listen(&mut self) -> Result<()> {
        self.take_output();
        interrupt::check()?;
        if self.has_failed {
            return Ok(());
        }
        if let Some(violation) = self.violation() {
            return Err(violation);
        }
        let deadline = Instant::now() + FINAL_OUTPUT_TIMEOUT;
        let is_dying = |guest: &Guest| guest.console.last_words.is_some() && !guest.has_stopped();
        while self.guests.iter().any(is_dying) && Instant::now() < deadline {
            self.take_output();
        }
        self.guests.iter_mut().find_map(Guest::fault).map_or(Ok(()), Err)?;
        self.check_jobs()?;
        let rebooting = self.guests.iter().position(|it| it.farewell() == Some(Farewell::Reboot));
        rebooting.map_or(Ok(()), |node| self.restart(node, Boot::Warm))
    }

    fn take_output(&mut self) {
        let Ok(first) = self.outputs.recv_timeout(CHECK_INTERVAL) else { return };
        for output in [first].into_iter().chain(self.outputs.try_iter().take(OUTPUT_QUEUE)) {
            let attachment = self.attachment.as_mut().filter(|it| it.node == output.guest);
            if let Some((attachment, bytes)) = attachment.zip(output.serial_bytes()) {
                attachment.heard_at = Instant::now();
                print(bytes);
            }
            let (note, guest) = (self.note(), &mut self.guests[output.guest]);
            let lines = guest.feed(output);
            if self.options.verbose {
                show_lines(&guest.name, &lines, note);
            }
        }
        self.poll_jobs();
    }

    /// What writes a line to standard error.
    fn note(&self) -> fn(String) {
        if self.is_serving { try_note } else { note }
    }

    /// Shows the cards' warnings, and returns what must end the run.
    fn violation(&mut self) -> Option<Error> {
        let fault = self.subnet.fault();
        for warning in self.subnet.take_warnings() {
            self.options.warnings.inspect(|all| *all.borrow_mut() += &format!("{warning}\n"));
            self.note()(warning);
        }
        Some(Error::Failed(match fault? {
            (Some(node), fault) => {
                self.culprit = self.culprit.or(find_node(&self.scenario.nodes, &node).ok());
                format!("node {node}: {fault}")
            }
            (None, fault) => fault,
        }))
    }

    /// Every node's link and last lines. What fails on one node is often caused by another.
    fn report(&self) -> String {
        let guests = self.guests.iter().map(|guest| guest.console.report(&guest.name));
        guests.chain(self.gateway.iter().map(|it| it.console().report(GATEWAY))).collect()
    }

    fn finish_logs(&mut self) -> Result<()> {
        let guests = self.guests.iter_mut().map(|guest| guest.console.finish_log());
        let all = guests.chain(self.gateway.iter().map(|gateway| gateway.console().finish_log()));
        all.fold(Ok(()), std::io::Result::and).cannot("write a log")
    }
}

/// The file in `folder` that gets a node's console.
pub(crate) fn log_path(folder: &Path, node: &str) -> PathBuf {
    folder.join(format!("{node}.log"))
}

fn create_log(scenario: &Scenario, folder: &Path, node: &str) -> Result<File> {
    let path = log_path(folder, node);
    scenario.check_output(&path)?;
    std::fs::create_dir_all(folder)
        .and_then(|()| File::create(&path))
        .cannot(format_args!("write the log {}", path.display()))
}

fn ready_timeout(scenario: &Scenario) -> Result<Duration> {
    if let Some(text) = text_variable("BAREIB_READY_TIMEOUT") {
        return units::duration(&text)
            .map_err(|why| Error::Setup(format!("BAREIB_READY_TIMEOUT: {why}")));
    }
    let linux_nodes = scenario.nodes.iter().filter(|node| node.is_linux());
    Ok(READY_TIMEOUT + READY_TIMEOUT_PER_LINUX_NODE * linux_nodes.count() as u32)
}

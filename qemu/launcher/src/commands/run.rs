//! `bareib run`.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use crate::error::{Cannot, Error, Result};
use crate::guest::Transcript;
use crate::host::outputs;
use crate::junit::{self, Case};
use crate::scenario::{Gateway, Node, Scenario, find_node, require_fabric};
use crate::session::{Host, Options, Session, log_path};
use crate::stdio::{note, print, try_note};

/// How much of the end of a step's output is sure to be in a JUnit report.
const REPORTED_OUTPUT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The scenario, in TOML
    file: PathBuf,
    /// Record the fabric's packets for Wireshark or tshark
    #[arg(long, value_name = "F.pcap")]
    capture: Option<PathBuf>,
    /// Write a JUnit report, with a test case for each step
    #[arg(long, value_name = "F.xml")]
    junit: Option<PathBuf>,
    /// Write each node's console to DIR/NODE.log
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// After the steps, connect this terminal to a node's console
    #[arg(long, value_name = "NODE", conflicts_with = "keep")]
    console: Option<String>,
    /// After a failure, connect this terminal to the console of the node that failed, or of NODE
    #[arg(long, value_name = "NODE", num_args = 0..=1, require_equals = true)]
    console_on_failure: Option<Option<String>>,
    /// Hold a node before its first instruction until GDB attaches, and let nothing time out
    #[arg(long, value_name = "NODE")]
    gdb: Option<String>,
    /// Stay up after the steps, until interrupted
    #[arg(long)]
    keep: bool,
    /// Let every user of this host use the forwards, even if a node has a drive or an export
    #[arg(long)]
    any_user: bool,
    /// Copy every node's console to standard error
    #[arg(long, short)]
    verbose: bool,
    /// Only check the scenario, and list its nodes and steps
    #[arg(long, conflicts_with_all = ["capture", "keep", "junit", "logs", "console", "console_on_failure", "gdb"])]
    check: bool,
}

/// The parts of a run in their order: the start, each step, and the end.
struct Parts {
    cases: Vec<Case>,
    current: usize,
    started: Instant,
    output: Transcript,
    /// The session adds to these.
    warnings: Rc<RefCell<String>>,
}

impl Parts {
    fn new() -> Self {
        let output = Transcript::new(REPORTED_OUTPUT_BYTES);
        let (cases, warnings) = (vec![Case::new("start")], Rc::default());
        Self { cases, current: 0, started: Instant::now(), output, warnings }
    }

    fn plan(&mut self, scenario: &Scenario) {
        let names = scenario.steps.iter().zip(1..);
        let names =
            names.map(|(step, number)| format!("step {number}: {}", scenario.describe(step)));
        self.cases.extend(names.chain(["end".to_owned()]).map(Case::new));
    }

    fn show(&mut self, bytes: &[u8]) {
        print(bytes);
        self.output.push(bytes);
    }

    fn end_current(&mut self, error: Option<&Error>) {
        self.cases[self.current].end(
            self.started.elapsed(),
            self.output.bytes(),
            self.warnings.take(),
            error,
        );
        self.output = Transcript::new(REPORTED_OUTPUT_BYTES);
        (self.current, self.started) = (self.current + 1, Instant::now());
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let mut parts = Parts::new();
    let scenario = Scenario::load(&arguments.file);
    scenario.iter().try_for_each(|scenario| check_outputs(arguments, scenario))?;
    let Some(path) = &arguments.junit else { return run_parts(arguments, scenario?, &mut parts) };

    // Made first, so that a bad path costs no run, and no earlier run's report is taken for ours.
    let action = format!("write the report {}", path.display());
    match &scenario {
        Ok(scenario) => scenario.check_output(path)?,
        // Which files it names is not known, so `path` may be one of its disks.
        Err(_) if holds_other_data(path) => return scenario.map(drop),
        Err(_) => {}
    }
    let mut file = File::create(path).cannot(&action)?;
    let outcome = scenario.and_then(|scenario| run_parts(arguments, scenario, &mut parts));
    parts.end_current(outcome.as_ref().err());
    let suite = arguments.file.file_stem().unwrap_or_default().to_string_lossy();
    let written = file.write_all(junit::document(&suite, &parts.cases).as_bytes());
    outcome.and(written.cannot(&action))
}

fn check_outputs(arguments: &Arguments, scenario: &Scenario) -> Result<()> {
    let Arguments { junit, capture, logs, .. } = arguments;
    let mut log_files = Vec::new();
    // If the folder cannot be made, that is reported with the first log.
    if let Some(folder) = logs.as_ref().filter(|folder| fs::create_dir_all(folder).is_ok()) {
        let nodes = scenario.nodes.iter().map(|node| node.name.as_str());
        let gateway = scenario.gateway.as_ref().map(|_| Gateway::NAME);
        log_files.extend(nodes.chain(gateway).map(|name| log_path(folder, name)));
    }
    let junit = junit.as_deref().map(|path| ("--junit", path));
    let capture = capture.as_deref().map(|path| ("--capture", path));
    let logs = log_files.iter().map(|path| ("--logs", path.as_path()));
    let collected = scenario.nodes.iter().flat_map(Node::collected);
    let collected = collected.map(|file| ("`collect`", file.target.as_path()));
    outputs::check_distinct(junit.into_iter().chain(capture).chain(logs).chain(collected))
}

/// Whether there is a file at `path` that is neither empty nor a report.
fn holds_other_data(path: &Path) -> bool {
    let is_report = || {
        let mut start = [0; junit::PROLOGUE.len()];
        let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
        read.is_ok() && start == junit::PROLOGUE.as_bytes()
    };
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && !is_report()
}

fn run_parts(arguments: &Arguments, scenario: Scenario, parts: &mut Parts) -> Result<()> {
    if arguments.check {
        print(scenario.to_string());
        return Ok(());
    }
    parts.plan(&scenario);
    let guest = |name: &Option<String>, action: &str| {
        let find = |name: &String| {
            let index = find_node(&scenario.nodes, name)?;
            scenario.nodes[index].require_guest("bareib").map(|()| index)
        };
        name.as_ref().map(find).transpose().cannot(action)
    };
    let console = guest(&arguments.console, "open the console")?;
    let on_failure = arguments.console_on_failure.as_ref();
    let console_on_failure = on_failure.map(|name| guest(name, "open the console")).transpose()?;
    let (gdb, warnings) = (guest(&arguments.gdb, "wait for a debugger")?, parts.warnings.clone());
    if arguments.capture.is_some() {
        require_fabric(&scenario.nodes, "--capture").map_err(Error::Setup)?;
    }
    let options = Options {
        capture: arguments.capture.as_deref(),
        logs: arguments.logs.as_deref(),
        verbose: arguments.verbose,
        any_user: arguments.any_user,
        gdb,
        console_on_failure,
        warnings: Some(&warnings),
    };
    Session::run(&Host::prepare_for(&scenario)?, &scenario, options, |session| {
        print("ready\n");
        parts.end_current(None);
        for step in &scenario.steps {
            note(scenario.describe(step));
            let output = session.step(step, &mut |bytes| parts.show(bytes))?;
            if !output.is_empty() && !output.ends_with('\n') {
                print("\n");
            }
            parts.end_current(None);
        }
        session.finish_jobs(&mut |bytes| parts.show(bytes))?;
        if let Some(node) = console {
            session.interact(node)?;
        } else if arguments.keep || scenario.steps.is_empty() {
            try_note("staying up until interrupted");
            session.stay_up_until(|_| false)?;
        }
        Ok(())
    })
}

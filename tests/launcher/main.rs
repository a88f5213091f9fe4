//! Runs the `bareib` command as its users do: every scenario in `examples` and `tests/scenarios`,
//! and its own tests.

mod appliance;
mod application;
mod async_applications;
mod background;
mod browser;
mod capture;
mod commands;
mod conformance;
mod custom;
mod debugging;
mod disks;
mod durability;
mod endings;
mod external;
mod faults;
mod fetching;
mod gateway;
mod harnesses;
mod help;
mod iso;
mod kernels;
mod lifetime;
mod monitor;
mod nbd;
mod passthrough;
mod platform;
mod reports;
mod serve;
mod steps;
mod streams;
mod support;
mod transfers;

use std::path::Path;

use libtest_mimic::{Arguments, Trial};
use support::{Sandbox, bareib};

fn main() {
    let mut arguments = Arguments::from_args();
    // One at a time unless asked: guests that compete for the host's cores may miss deadlines.
    arguments.test_threads.get_or_insert(1);
    let groups = [
        custom::trials(),
        platform::machines::trials(),
        platform::consoles::trials(),
        platform::faults::trials(),
        iso::trials(),
        application::trials(),
        async_applications::trials(),
        commands::trials(),
        help::trials(),
        passthrough::trials(),
        steps::trials(),
        background::trials(),
        transfers::trials(),
        kernels::trials(),
        external::trials(),
        harnesses::trials(),
        faults::trials(),
        endings::trials(),
        debugging::trials(),
        gateway::trials(),
        disks::trials(),
        durability::trials(),
        serve::trials(),
        reports::trials(),
        streams::trials(),
        lifetime::trials(),
        fetching::trials(),
        capture::trials(),
        conformance::trials(),
        monitor::trials(),
        appliance::trials(),
        scenario_files("example", "examples"),
        scenario_files("scenario", "tests/scenarios"),
    ];
    libtest_mimic::run(&arguments, groups.into_iter().flatten().collect()).exit();
}

fn scenario_files(kind: &str, folder: &str) -> Vec<Trial> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    assert!(!files.is_empty(), "there is no scenario in {}", folder.display());
    let trial = |file: std::path::PathBuf| {
        let name = format!("guests::{kind}::{}", file.file_stem().unwrap().display());
        Trial::test(name, move || {
            Sandbox::new().start(bareib().arg("run").arg(file)).finish().passed().prints("ready\n");
            Ok(())
        })
    };
    files.into_iter().map(trial).collect()
}

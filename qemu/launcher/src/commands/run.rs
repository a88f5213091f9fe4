//! `bareib run`.

use std::path::PathBuf;

use crate::error::Result;
use crate::scenario::Scenario;
use crate::session::{Host, Options, Session};
use crate::text::print;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The scenario, in TOML
    file: PathBuf,
    /// Record the fabric's packets for Wireshark or tshark
    #[arg(long, value_name = "F.pcap")]
    capture: Option<PathBuf>,
    /// Stay up after the steps, until interrupted
    #[arg(long)]
    keep: bool,
    /// Copy every node's console to standard error
    #[arg(long, short)]
    verbose: bool,
    /// Only check the scenario, and list its nodes and steps
    #[arg(long, conflicts_with_all = ["capture", "keep"])]
    check: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let scenario = Scenario::load(&arguments.file)?;
    if arguments.check {
        print(scenario.to_string());
        return Ok(());
    }
    let options = Options { capture: arguments.capture.as_deref(), verbose: arguments.verbose };
    Session::run(&Host::prepare()?, &scenario, options, |session| {
        print("ready\n");
        for step in &scenario.steps {
            eprintln!("{}", scenario.describe(step));
            let output = session.step(step, &mut |bytes| print(bytes))?;
            if !output.is_empty() && !output.ends_with('\n') {
                print("\n");
            }
        }
        if arguments.keep || scenario.steps.is_empty() {
            eprintln!("staying up until interrupted");
            session.stay_up()?;
        }
        Ok(())
    })
}

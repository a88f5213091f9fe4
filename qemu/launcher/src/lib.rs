//! Boots bareib images and other guests under QEMU, on an emulated InfiniBand fabric.

// These macros panic if a stream is closed or full. `stdio` has what to use.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod commands;
mod cpio;
mod error;
mod gateway;
mod guest;
mod help;
mod host;
mod host_key;
mod image;
mod interrupt;
mod iso9660;
mod junit;
mod passthrough;
mod progress;
mod scenario;
mod session;
mod settings;
mod stdio;
mod subnet;
mod text;
mod units;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Boots bareib images and other guests under QEMU, on an emulated InfiniBand fabric.
#[derive(Parser)]
#[command(name = "bareib", version = env!("BAREIB_VERSION"), after_help = help::BAREIB)]
enum Command {
    /// Boot two images, ping, and run iperf in both IPoIB modes
    #[command(after_help = help::DEMO)]
    Demo,
    /// Boot the nodes of a scenario, and run its steps
    #[command(after_help = help::RUN)]
    Run(commands::run::Arguments),
    /// Start an application: a TCP echo service, a scenario and a test
    #[command(after_help = help::NEW)]
    New(commands::new::Arguments),
    /// Build an application's image, and print its path
    #[command(after_help = help::BUILD)]
    Build(commands::build::Arguments),
    /// Serve disk files over NBD, iSCSI and NVMe, from an appliance that is reached through loopback
    #[command(after_help = help::SERVE)]
    Serve(commands::serve::Arguments),
    /// Measure the image beside Linux
    #[command(after_help = help::BENCH)]
    Bench(commands::bench::Arguments),
    /// Write the bootable files: bareib.elf, and bareib.iso for a CD or a USB stick
    #[command(after_help = help::IMAGE)]
    Image(commands::image::Arguments),
    /// Say what this host has and lacks
    Doctor,
    /// Run the QEMU that bareib uses
    #[command(disable_help_flag = true, after_help = help::QEMU)]
    Qemu {
        /// QEMU's own arguments
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Run a program from Debian's packages on this host, without installing it
    #[command(after_help = help::TOOL)]
    Tool(commands::tool::Arguments),
    /// Print a script that completes bareib's commands and options in a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell to write it for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Does what the command line asks for.
pub fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(command) => execute(command),
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        Err(help_or_version) => {
            stdio::print_with(|| help_or_version.print());
            Ok(())
        }
    };
    outcome.and(stdio::check_printed()).map_or_else(
        |error| {
            stdio::note(format_args!("bareib: {error}"));
            error.exit_status().into()
        },
        |()| ExitCode::SUCCESS,
    )
}

fn execute(command: Command) -> error::Result<()> {
    match command {
        Command::Demo => commands::demo::demo(),
        Command::Run(arguments) => commands::run::run(&arguments),
        Command::New(arguments) => commands::new::new(&arguments),
        Command::Build(arguments) => commands::build::build(&arguments),
        Command::Serve(arguments) => commands::serve::serve(&arguments),
        Command::Bench(arguments) => commands::bench::bench(&arguments),
        Command::Image(arguments) => commands::image::image(&arguments),
        Command::Doctor => commands::doctor::doctor(),
        Command::Qemu { arguments } => commands::tool::qemu(&arguments),
        Command::Tool(arguments) => commands::tool::tool(&arguments),
        Command::Completions { shell } => {
            commands::completions::completions(shell, Command::command());
            Ok(())
        }
    }
}

/// Reads a scenario and lists it, or says what is wrong. This is the fuzzer's way in.
#[doc(hidden)]
pub fn list_scenario(bytes: &[u8], folder: &Path) -> Result<String, String> {
    let scenario = scenario::Scenario::parse("scenario", bytes, folder);
    scenario.map(|scenario| scenario.to_string()).map_err(|error| error.to_string())
}

/// Property tests try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn smoltcp_is_pinned_to_one_release() {
        let manifest = include_str!("../../../Cargo.toml");
        let line = manifest.lines().find(|line| line.starts_with("smoltcp = ")).unwrap();
        let requirement = line.split('"').nth(1).unwrap();
        // `=0.14` would still let in 0.14.1.
        assert!(requirement.starts_with('=') && requirement.split('.').count() == 3, "{line}");
    }
}

//! `bareib qemu` and `bareib tool`: fetched programs, run on the host.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::error::{Cannot, Error, Result};
use crate::host::cache::Cache;
use crate::host::qemu::{Purpose, Qemu};
use crate::host::tree::{DEFAULT_SUITE, Tree, entry_name, is_package_name};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A Debian package to fetch [default: the one named like the program]
    #[arg(long = "package", short, value_name = "NAME")]
    packages: Vec<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

pub(crate) fn tool(arguments: &Arguments) -> Result<()> {
    let (program, words) = arguments.words.split_first().expect("clap requires a word");
    let program = &*program.to_string_lossy();
    let mut packages: Vec<_> = arguments.packages.iter().map(String::as_str).collect();
    if packages.is_empty() {
        packages.push(program);
    }
    if let Some(name) = packages.iter().find(|name| !is_package_name(name)) {
        return Err(Error::Setup(format!("{name:?} is not a package's name: give --package")));
    }
    let title = &packages.join(", ");
    let name = entry_name(&format!("tool-{DEFAULT_SUITE}"), &packages);
    let tree = Tree::obtain(&Cache::locate()?, &name, title, &packages)?;
    if tree.find_program(program).is_none() {
        return Err(Error::Setup(format!("there is no program `{program}` in {title}")));
    }
    become_program(tree.command(program), words)
}

pub(crate) fn qemu(words: &[OsString]) -> Result<()> {
    become_program(Qemu::obtain(&Cache::locate()?, Purpose::Any)?.program(), words)
}

fn become_program(mut command: Command, words: &[OsString]) -> Result<()> {
    Err(command.args(words).exec()).cannot(format_args!("run {}", command.get_program().display()))
}

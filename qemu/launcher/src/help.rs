//! What `--help` says after each command's options.

macro_rules! exit_statuses {
    () => {
        "Exit status:
  0  all went well
  1  a step failed, a guest panicked or the card model saw a violation
  2  the scenario or the host is at fault"
    };
}

pub(crate) const BAREIB: &str = concat!(
    "\
No root is needed. QEMU, Linux guests and tools are fetched from Debian on first use, into a cache.

Examples:
  bareib doctor            # check this host
  bareib demo              # see two images talk
  bareib serve data.img    # serve a disk file on loopback ports
  bareib new hello         # start a service of your own
  bareib help run          # see how a scenario is written

Variables:
  BAREIB_CACHE          The cache's folder [default: $XDG_CACHE_HOME/bareib, or ~/.cache/bareib]
  BAREIB_MIRROR         A Debian mirror's URL [default: the one that the host's apt uses]
  BAREIB_KEYRING        Debian's archive keyring [default: the one in /usr/share/keyrings]
  BAREIB_QEMU           A QEMU program, or `fetch` [default: the host's, if it is 10.1 or later]
  BAREIB_ACCEL          `auto`, `kvm` or `tcg` [default: auto]
  BAREIB_READY_TIMEOUT  How long nodes may take to get ready, such as `5m`

",
    exit_statuses!()
);

pub(crate) const DEMO: &str = "\
It needs no card and no root, and prints a table of round-trip times and rates. They are those of an
emulated card and fabric. If the host has no QEMU 10.1 or later, the first run fetches one.

Examples:
  bareib demo
  BAREIB_ACCEL=tcg bareib demo    # without KVM; `bareib --help` lists the variables";

pub(crate) const RUN: &str = concat!(
    r#"Each node boots under QEMU, with an emulated ConnectX-3 on an emulated switch. `ready` is printed
when all have their links up, and the steps then run in order. docs/scenarios.md has the format.

A scenario:
  [node.image]
  os = "bareib"
  args = "ip=192.168.77.1/24"

  [node.client]
  os = "linux"
  args = "ip=192.168.77.2/24"

  [[step]]
  on = "client"
  run = "ping -c 3 192.168.77.1"
  expect = " 0% packet loss"

Examples:
  bareib run ping.toml
  bareib run ping.toml --console client               # then a root shell; Ctrl-] ends it
  bareib run ping.toml --console-on-failure           # the same where a step fails
  bareib run ping.toml --gdb image                    # prints the command that attaches GDB
  bareib run ping.toml --junit ping.xml --logs logs   # in CI
  BAREIB_READY_TIMEOUT=5m bareib run ping.toml        # on a busy host

"#,
    exit_statuses!()
);

pub(crate) const NEW: &str = "\
The crate depends on the source that this command was built from. docs/tutorial.md goes on from here.

Examples:
  bareib new hello    # then: cd hello; bareib run scenario.toml; cargo test
  bareib new hello --source ../bareib";

pub(crate) const BUILD: &str = "\
It runs cargo with the image's profile and flags, in place of your own. A node with `app` and
`bareib image --app` do the same by themselves. The file has debug information.

Examples:
  bareib build
  bareib build hello";

pub(crate) const SERVE: &str = "\
It prints `ready` and the commands with which to connect, and serves until it is interrupted. Only
this user and root can connect, unless --any-user is given. docs/serve.md has the rest.

Examples:
  bareib serve data.img                           # nbd://127.0.0.1:10809/data
  bareib serve --read-only --nbd-port 0 a.img b.img
  bareib serve --chap-file secret.txt data.img    # iSCSI only, with a login";

pub(crate) const BENCH: &str = "\
Each case runs on the image and on stock Linux in turn, on emulated cards. The table has the median,
the range and the ratio. docs/performance.md has the method.

Examples:
  bareib bench --quick
  bareib bench --list
  bareib bench --only udp,round-trip --json bench.json
  bareib bench --native                # cycles for each byte and request, on this CPU
  bareib bench storage --only nbd      # beside nbdkit";

pub(crate) const IMAGE: &str = "\
bareib.iso boots from a CD or a USB stick, under BIOS or UEFI, without Secure Boot. The first run
fetches GRUB for it. bareib.elf is for QEMU's -kernel, or for a Multiboot2 loader of your own.
docs/settings.md lists the settings, and docs/hardware.md has every step.

Examples:
  bareib image --out boot --settings store.conf
  bareib image --app hello --settings hello.conf
  bareib image --no-iso";

pub(crate) const QEMU: &str = "\
That is BAREIB_QEMU, or the host's if it is 10.1 or later, or else one from Debian, which is fetched.
Every argument goes to QEMU, --help too.

Examples:
  bareib qemu --version
  bareib qemu -device help";

pub(crate) const TOOL: &str = "\
The packages are fetched into the cache on first use. The program gets their libraries, but looks for
data files and other programs on the host.

Examples:
  bareib tool tshark -r fabric.pcap
  bareib tool --package libnbd-bin nbdinfo nbd://127.0.0.1:10809/data";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  bareib completions bash > ~/.local/share/bash-completion/completions/bareib
  bareib completions fish > ~/.config/fish/completions/bareib.fish
  bareib completions zsh > ~/.zfunc/_bareib    # or another folder in $fpath";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Command;

    #[test]
    fn every_example_is_a_valid_command_line() {
        Command::command().debug_assert();
        for text in [BAREIB, DEMO, RUN, NEW, BUILD, SERVE, BENCH, IMAGE, QEMU, TOOL, COMPLETIONS] {
            let (_, examples) = text.split_once("Examples:\n").expect(text);
            for line in examples.lines().take_while(|line| !line.is_empty()) {
                let words = line.split(['#', '>']).next().unwrap().split_whitespace();
                if let Err(error) = Command::try_parse_from(words.skip_while(|it| it.contains('=')))
                {
                    assert_eq!(
                        error.kind(),
                        clap::error::ErrorKind::DisplayHelp,
                        "{line}: {error}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_scenario_is_valid() {
        let (_, rest) = RUN.split_once("A scenario:").unwrap();
        let (scenario, _) = rest.split_once("Examples:").unwrap();
        let listing = crate::list_scenario(scenario.as_bytes(), "".as_ref()).unwrap();
        assert!(listing.contains("ping -c 3"), "{listing}");
    }

    #[test]
    fn every_variable_in_the_manual_is_listed() {
        let rows = include_str!("../../../docs/host.md").lines();
        let names = rows.filter(|row| row.starts_with("| `BAREIB_"));
        let names: Vec<_> = names.map(|row| row.split('`').nth(1).unwrap()).collect();
        let listed = BAREIB.split_whitespace().filter(|word| word.starts_with("BAREIB_"));
        assert_eq!(names, listed.collect::<Vec<_>>());
    }
}

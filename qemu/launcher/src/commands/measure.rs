//! What `demo` and `bench` share: pairs of nodes, and reading the figures that their tools print.

use std::fmt::Write;
use std::path::Path;

use crate::error::{Error, Result};
use crate::scenario::{Action, Scenario, Step};
use crate::session::{Host, Session};
use crate::text::last_lines;

pub(super) const MODES: [&str; 2] = ["connected", "datagram"];

/// What a command may take beyond the time that it is told to run for.
const SPARE_SECONDS: u32 = 60;

/// A client and a server of one kind.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub(super) os: &'static str,
    /// Its nodes are the hosts 1 and 2 of the network `192.168.N.0/24`.
    network: u8,
}

pub(super) const IMAGES: Pair = Pair { os: "bareib", network: 77 };
pub(super) const LINUXES: Pair = Pair { os: "linux", network: 78 };

impl Pair {
    pub(super) fn server_address(self) -> String {
        format!("192.168.{}.1", self.network)
    }

    /// A command for its client, or for its server, in a scenario made by [`scenario`].
    pub(super) fn step(
        self,
        scenario: &Scenario,
        role: &str,
        command: String,
        seconds: u32,
    ) -> Step {
        let name = format!("{}-{role}", self.os);
        let node = scenario.nodes.iter().position(|node| node.name == name);
        let node = node.expect("the pair is in the scenario");
        Step {
            line: None,
            action: Action::Run { node, command, expect: None },
            timeout: std::time::Duration::from_secs((seconds + SPARE_SECONDS).into()),
        }
    }
}

/// The pairs on one fabric, all in `mode`.
pub(super) fn scenario(pairs: &[Pair], mode: &str) -> Result<Scenario> {
    let mut text = String::new();
    for Pair { os, network } in pairs {
        for (role, host) in [("server", 1), ("client", 2)] {
            let args = format!("ip=192.168.{network}.{host}/24 mode={mode}");
            let _ = writeln!(text, "node.{os}-{role} = {{ os = {os:?}, args = {args:?} }}");
        }
    }
    Scenario::parse("the built-in scenario", text.as_bytes(), Path::new(""))
}

/// Runs a step quietly, and reads a figure from its output.
pub(super) fn figure<T>(
    session: &mut Session,
    step: &Step,
    read: fn(&str) -> Option<T>,
) -> Result<T> {
    let output = session.step(step, &mut |_| {})?;
    read(&output).ok_or_else(|| {
        let command = session.scenario.describe(step);
        Error::Failed(format!("`{command}` printed no result{}", last_lines(output.as_bytes(), 10)))
    })
}

/// iperf's total in Mbit/s, which is on the last line that has a rate. Zero is no result.
pub(super) fn iperf_mbits(output: &str) -> Option<f64> {
    let (before, _) = output.rsplit_once(" Mbits/sec")?;
    before.rsplit(' ').next()?.parse().ok().filter(|rate| *rate > 0.0)
}

/// The least, mean and greatest round-trip time of a ping, in milliseconds.
pub(super) fn ping_millis(output: &str) -> Option<[f64; 3]> {
    let (_, times) = output.rsplit_once("rtt min/avg/max")?.1.split_once("= ")?;
    let mut times = times.split(['/', ' ']).map(|time| time.parse().ok());
    Some([times.next()??, times.next()??, times.next()??])
}

/// The line that must stand with every figure.
pub(super) fn emulation_notice(host: &Host) -> Result<String> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let build = if cfg!(debug_assertions) { ", debug build of the model" } else { "" };
    Ok(format!(
        "Emulated ConnectX-3 and fabric, not real hardware (QEMU {}, {}, {cores} host cores{build})",
        host.qemu.version()?,
        host.accelerator
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_rate_is_the_total() {
        let output = "[  1] 0.00-3.01 sec  100 MBytes   279 Mbits/sec\n\
                      [SUM] 0.00-3.01 sec  400 MBytes  1114.5 Mbits/sec\n[ CT] done\n";
        assert_eq!(iperf_mbits(output), Some(1114.5));
        assert_eq!(iperf_mbits("[  1] 0.00-3.01 sec  0 Bytes  0.00 Mbits/sec\n"), None);
        assert_eq!(iperf_mbits("connect failed\n"), None);
    }

    #[test]
    fn both_pings_are_read() {
        assert_eq!(ping_millis("rtt min/avg/max = 0.1/0.2/0.3 ms\n"), Some([0.1, 0.2, 0.3]));
        assert_eq!(ping_millis("rtt min/avg/max/mdev = 1/2/3/4 ms\n"), Some([1.0, 2.0, 3.0]));
        assert_eq!(ping_millis("100% packet loss\n"), None);
    }
}

//! `bareib demo`.

use std::time::Duration;

use super::built_in;
use super::measure::{MODES, iperf_mbits, ping_millis};
use crate::error::Result;
use crate::scenario::Scenario;
use crate::session::{Host, Options, Session};
use crate::stdio::{note, print};

const IPERF_SECONDS: u32 = 2;
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

const SERVER_ADDRESS: &str = "192.168.77.1";
const CLIENT: usize = 1;

pub(crate) fn demo() -> Result<()> {
    let host = Host::prepare()?;
    let mut table =
        format!("{:<11}{:>24}{:>16}{:>16}\n", "mode", "ping min/avg/max", "iperf", "iperf3");
    for mode in MODES {
        note(format_args!("{mode} mode: booting two images, then ping and iperf"));
        let scenario = scenario(mode)?;
        table += &Session::run(&host, &scenario, Options::default(), |session| {
            // The first packets wait for ARP, a path and a connection.
            figure(session, "ping -c 3 -i 0.1", ping_millis)?;
            let [least, mean, most] = figure(session, "ping -c 10 -i 0.05", ping_millis)?;
            let ping = format!("{least:.2}/{mean:.2}/{most:.2} ms");
            let mut rate =
                |tool: &str| figure(session, &format!("{tool} -t {IPERF_SECONDS} -c"), iperf_mbits);
            let (iperf, iperf3) = (rate("iperf")?, rate("iperf3")?);
            Ok(format!("{mode:<11}{ping:>24}{iperf:>9.0} Mbit/s{iperf3:>9.0} Mbit/s\n"))
        })?;
    }
    print(format!("Two bareib images over IPoIB\n{}\n\n{table}", emulation_notice(&host)?));
    Ok(())
}

fn scenario(mode: &str) -> Result<Scenario> {
    let text = format!(
        "node.server = {{ os = 'bareib', args = 'ip={SERVER_ADDRESS}/24 mode={mode}' }}
        node.client = {{ os = 'bareib', args = 'ip=192.168.77.2/24 mode={mode}' }}"
    );
    built_in::scenario(&text)
}

/// Has the client run `command` quietly against the server, and reads a figure from its output.
fn figure<T>(session: &mut Session, command: &str, read: fn(&str) -> Option<T>) -> Result<T> {
    let command = format!("{command} {SERVER_ADDRESS}");
    let output = built_in::run(session, CLIENT, &command, STEP_TIMEOUT)?;
    read(&output).ok_or_else(|| built_in::no_result(format_args!("`{command}`"), &output))
}

/// The line that must stand with every figure.
fn emulation_notice(host: &Host) -> Result<String> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let build = if cfg!(debug_assertions) { ", debug build of the model" } else { "" };
    Ok(format!(
        "Emulated ConnectX-3 and fabric, not real hardware (QEMU {}, {}, {cores} host cores{build})",
        host.qemu.version()?,
        host.accelerator
    ))
}

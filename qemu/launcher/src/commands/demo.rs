//! `bareib demo`.

use super::measure::{self, IMAGES, MODES, figure, iperf_mbits, ping_millis};
use crate::error::Result;
use crate::session::{Host, Options, Session};
use crate::text::print;

const IPERF_SECONDS: u32 = 2;

pub(crate) fn demo() -> Result<()> {
    let host = Host::prepare()?;
    let mut table =
        format!("{:<11}{:>24}{:>16}{:>16}\n", "mode", "ping min/avg/max", "iperf", "iperf3");
    for mode in MODES {
        eprintln!("{mode} mode: booting two images, then ping and iperf");
        let scenario = measure::scenario(&[IMAGES], mode)?;
        let step = |command: &str| {
            let command = format!("{command} {}", IMAGES.server_address());
            IMAGES.step(&scenario, "client", command, IPERF_SECONDS)
        };
        table += &Session::run(&host, &scenario, Options::default(), |session| {
            // The first packets wait for ARP, a path and a connection.
            figure(session, &step("ping -c 3 -i 0.1"), ping_millis)?;
            let [least, mean, most] = figure(session, &step("ping -c 10 -i 0.05"), ping_millis)?;
            let ping = format!("{least:.2}/{mean:.2}/{most:.2} ms");
            let mut rate = |tool: &str| {
                figure(session, &step(&format!("{tool} -t {IPERF_SECONDS} -c")), iperf_mbits)
            };
            let (iperf, iperf3) = (rate("iperf")?, rate("iperf3")?);
            Ok(format!("{mode:<11}{ping:>24}{iperf:>9.0} Mbit/s{iperf3:>9.0} Mbit/s\n"))
        })?;
    }
    print(format!(
        "Two bareib images over IPoIB\n{}\n\n{table}",
        measure::emulation_notice(&host)?
    ));
    Ok(())
}

//! `bareib bench`.

use std::fmt;
use std::time::Duration;

use clap::value_parser;

use super::measure::{self, IMAGES, LINUXES, MODES, Pair, figure, iperf_mbits};
use crate::error::Result;
use crate::progress::Progress;
use crate::session::{Host, Options, Session};
use crate::text::print;

const PAIRS: [Pair; 2] = [IMAGES, LINUXES];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Measurements of each system in each mode
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Length of one measurement
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Parallel TCP streams
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=8))]
    streams: u32,
    /// Measure one IPoIB mode only
    #[arg(long, value_parser = MODES)]
    mode: Option<String>,
}

pub(crate) fn bench(arguments: &Arguments) -> Result<()> {
    let host = Host::prepare()?;
    let mut table =
        format!("{:<11}{:>24}{:>24}{:>8}\n", "mode", "image to image", "Linux to Linux", "ratio");
    for mode in
        MODES.into_iter().filter(|mode| arguments.mode.as_ref().is_none_or(|only| only == mode))
    {
        let [image, linux] = measure_mode(&host, arguments, mode)?.map(Summary::of);
        table += &format!("{mode:<11}{image:>24}{linux:>24}{:>8.2}\n", image.median / linux.median);
    }
    let Arguments { runs, seconds, streams, .. } = arguments;
    let idle_percent = 100.0 * measure_idle(&host, Duration::from_secs((*seconds).into()) * *runs)?;
    print(format!(
        "iperf -t {seconds} -P {streams}, in Mbit/s: median (least-greatest) of {runs} interleaved \
         runs\n{}\n\n{table}\nAn idle image, with its QEMU and its card, uses {idle_percent:.1}% of a \
         host core.\n",
        measure::emulation_notice(&host)?
    ));
    Ok(())
}

/// The share of a host core that one image takes while its link is up and nothing happens.
fn measure_idle(host: &Host, duration: Duration) -> Result<f64> {
    let scenario = measure::scenario(&[IMAGES], MODES[0])?;
    eprintln!("idle: booting two images");
    let cores =
        Session::run(host, &scenario, Options::default(), |session| session.idle_cores(duration))?;
    Ok(cores / scenario.nodes.len() as f64)
}

/// Boots both pairs on one fabric. While one pair is measured, the other is halted.
fn measure_mode(host: &Host, arguments: &Arguments, mode: &str) -> Result<[Vec<f64>; 2]> {
    let scenario = measure::scenario(&PAIRS, mode)?;
    let iperf = |pair: Pair, seconds: u32| {
        let (address, streams) = (pair.server_address(), arguments.streams);
        let unit = if pair.os == LINUXES.os { " -f m" } else { "" };
        let command = format!("iperf -c {address} -t {seconds} -P {streams}{unit}");
        pair.step(&scenario, "client", command, seconds)
    };
    eprintln!("{mode} mode: booting two images and two Linux nodes");
    Session::run(host, &scenario, Options::default(), |session| {
        let serve = "iperf -s >/dev/null & until ss -ltn | grep -q :5001; do sleep 0.1; done";
        session.step(&LINUXES.step(&scenario, "server", serve.into(), 0), &mut |_| {})?;

        let rounds = arguments.runs as usize;
        let progress = Progress::start(&format!("{mode} mode: measuring"), PAIRS.len() * rounds);
        // Not counted: it sets up the connection, and has QEMU translate the guests' code.
        for pair in PAIRS {
            figure(session, &iperf(pair, 1), iperf_mbits)?;
        }
        let mut rates = [Vec::new(), Vec::new()];
        for round in 0..rounds {
            // They take turns to go first, so that a drift in the host's speed favours neither.
            for index in [round % 2, 1 - round % 2] {
                let step = iperf(PAIRS[index], arguments.seconds);
                rates[index].push(figure(session, &step, iperf_mbits)?);
                progress.advance();
            }
        }
        Ok(rates)
    })
}

struct Summary {
    least: f64,
    median: f64,
    greatest: f64,
}

impl Summary {
    /// There is at least one rate.
    fn of(mut rates: Vec<f64>) -> Self {
        rates.sort_by(f64::total_cmp);
        let last = rates.len() - 1;
        let median = rates[last / 2].midpoint(rates[last.div_ceil(2)]);
        Self { least: rates[0], median, greatest: rates[last] }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.0} ({:.0}-{:.0})", self.median, self.least, self.greatest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_an_outlier() {
        assert_eq!(Summary::of(vec![900.0, 10.0, 20.0]).to_string(), "20 (10-900)");
        assert_eq!(Summary::of(vec![900.0, 10.0, 20.0, 30.0]).to_string(), "25 (10-900)");
        assert_eq!(Summary::of(vec![7.0]).to_string(), "7 (7-7)");
    }
}

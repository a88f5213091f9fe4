//! iperf between two images, beside iperf between two Linux nodes.

use std::time::Duration;

use super::{Arguments, Summary};
use crate::commands::measure::{self, IMAGES, LINUXES, MODES, Pair, figure, iperf_mbits};
use crate::error::Result;
use crate::progress::Progress;
use crate::session::{Host, Options, Session};

const PAIRS: [Pair; 2] = [IMAGES, LINUXES];

pub(super) fn report(host: &Host, arguments: &Arguments) -> Result<String> {
    let mut table =
        format!("{:<11}{:>24}{:>24}{:>8}\n", "mode", "image to image", "Linux to Linux", "ratio");
    for mode in
        MODES.into_iter().filter(|mode| arguments.mode.as_ref().is_none_or(|only| only == mode))
    {
        let [image, linux] = measure_mode(host, arguments, mode)?.map(Summary::of);
        table += &format!("{mode:<11}{image:>24}{linux:>24}{:>8.2}\n", image.median / linux.median);
    }
    let Arguments { runs, streams, .. } = arguments;
    let seconds = arguments.whole_seconds();
    let idle_percent = 100.0 * measure_idle(host, Duration::from_secs(seconds.into()) * *runs)?;
    Ok(format!(
        "iperf -t {seconds} -P {streams}, in Mbit/s: median (least-greatest) of {runs} interleaved \
         runs\n{}\n\n{table}\nAn idle image, with its QEMU and its card, uses {idle_percent:.1}% of a \
         host core.\n",
        measure::emulation_notice(host)?
    ))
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
                let step = iperf(PAIRS[index], arguments.whole_seconds());
                rates[index].push(figure(session, &step, iperf_mbits)?);
                progress.advance();
            }
        }
        Ok(rates)
    })
}

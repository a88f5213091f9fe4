//! `bareib bench`.

mod network;
mod storage;

use std::fmt;
use std::time::Duration;

use clap::value_parser;

use super::measure::MODES;
use crate::error::Result;
use crate::session::Host;
use crate::text::print;
use crate::units;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Measure this alone
    #[arg(value_enum, ignore_case = true)]
    subject: Option<Subject>,
    /// Measurements behind each figure
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Length of one measurement. iperf rounds it up to whole seconds
    #[arg(long, default_value = "3", value_parser = units::duration)]
    seconds: Duration,
    /// Parallel TCP streams of iperf
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=8))]
    streams: u32,
    /// Measure one IPoIB mode only [default: both, and connected for storage]
    #[arg(long, value_parser = MODES)]
    mode: Option<String>,
    /// The size of the two drives, which are kept in the host's memory
    #[arg(long, default_value = "1G", value_name = "SIZE", value_parser = units::memory_mib)]
    disk_size: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Subject {
    Network,
    Storage,
}

impl Arguments {
    fn whole_seconds(&self) -> u32 {
        self.seconds.as_secs_f64().ceil() as u32
    }
}

pub(crate) fn bench(arguments: &Arguments) -> Result<()> {
    let host = Host::prepare()?;
    let all = [Subject::Network, Subject::Storage];
    let subjects = all.into_iter().filter(|it| arguments.subject.is_none_or(|only| only == *it));
    for (index, subject) in subjects.enumerate() {
        let report = match subject {
            Subject::Network => network::report(&host, arguments)?,
            Subject::Storage => storage::report(&host, arguments)?,
        };
        print(if index == 0 { report } else { format!("\n{report}") });
    }
    Ok(())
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

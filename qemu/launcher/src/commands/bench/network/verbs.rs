//! perftest's programs, which both systems spell alike.

use super::rig::{Pair, Rig, Sample};
use super::workloads::{Further, PERCENTILES, Workload, serve};
use crate::error::Result;

const MBITS_PER_MIB: f64 = 8.0 * 1_048_576.0 / 1e6;
/// Only a counted run has a median.
const EXCHANGES_PER_SECOND: u32 = 2500;

/// `ib_OPERATION_bw`, with messages of 64 KiB.
pub(super) struct Bandwidth {
    pub(super) operation: &'static str,
}

impl Workload for Bandwidth {
    fn unit(&self) -> &'static str {
        "Mbit/s"
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        let command = format!("ib_{}_bw -s 65536 -D {seconds}", self.operation);
        run(rig, pair, (&command, seconds), |output| Some(vec![average_mbits(output)?]))
    }
}

/// `ib_OPERATION_lat`, with messages of 2 bytes.
pub(super) struct Latency {
    pub(super) operation: &'static str,
}

impl Workload for Latency {
    fn further(&self) -> &'static [Further] {
        PERCENTILES
    }
    fn unit(&self) -> &'static str {
        "µs"
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        let exchanges = seconds * EXCHANGES_PER_SECOND;
        let command = format!("ib_{}_lat -s 2 -n {exchanges}", self.operation);
        run(rig, pair, (&command, seconds), ranked_micros)
    }
}

/// What the client's card does for each round trip of `ib_send_lat`: one send, and one receive.
pub(super) struct SendCosts;

impl Workload for SendCosts {
    fn unit(&self) -> &'static str {
        "for each"
    }

    fn further(&self) -> &'static [Further] {
        &[
            Further { name: "dma-reads", title: "DMA reads" },
            Further { name: "interrupts", title: "interrupts" },
        ]
    }

    fn needs_warm_up(&self) -> bool {
        false
    }

    /// The difference between a short and a long test leaves out what setting one up costs.
    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        const EXCHANGES: [u32; 2] = [100, 2100];
        let mut test = |exchanges: u32| {
            let before = rig.card_costs(pair.client);
            run(rig, pair, (&format!("ib_send_lat -s 2 -n {exchanges}"), seconds), ranked_micros)?;
            let after = rig.card_costs(pair.client);
            Result::Ok([0, 1, 2].map(|index| (after[index] - before[index]) as f64))
        };
        let (short, long) = (test(EXCHANGES[0])?, test(EXCHANGES[1])?);
        let [value, further @ ..] = [0, 1, 2].map(|index| {
            let each =
                (long[index] - short[index]).max(0.0) / f64::from(EXCHANGES[1] - EXCHANGES[0]);
            // The set-up itself varies by a few dozen packets.
            (each * 10.0).round() / 10.0
        });
        Ok(Sample { value, further: further.into(), model_percent: None })
    }
}

/// A stock server takes the client's options, and ends after one test.
fn run(
    rig: &mut Rig,
    pair: Pair,
    (command, seconds): (&str, u32),
    read: fn(&str) -> Option<Vec<f64>>,
) -> Result<Sample> {
    serve(rig, pair, command, "-t sport 18515")?;
    let sample =
        rig.measure(pair, (&format!("{command} {}", pair.server.address()), seconds), read)?;
    if pair.server.is_linux() {
        // It must not take the host's time from the next run.
        let program = command.split(' ').next().unwrap_or_default();
        rig.command(pair.server, &format!("while pidof {program}; do sleep 0.05; done"))?;
    }
    Ok(sample)
}

fn average_mbits(output: &str) -> Option<f64> {
    figure(output, "BW average[MiB/sec]", 3).map(|rate| rate * MBITS_PER_MIB)
}

/// The median, and the 99th and 99.9th percentiles.
fn ranked_micros(output: &str) -> Option<Vec<f64>> {
    [4, 7, 8].into_iter().map(|column| figure(output, "t_typical[usec]", column)).collect()
}

/// From the first row of numbers under `heading`, which warnings may precede. Zero is no result.
fn figure(output: &str, heading: &str, column: usize) -> Option<f64> {
    let numbers = |line: &str| -> Option<Vec<f64>> {
        line.split_whitespace().map(|word| word.parse().ok()).collect()
    };
    let mut rows = output.split_once(heading)?.1.lines().filter_map(numbers);
    rows.find_map(|row| row.get(column).copied()).filter(|figure| *figure > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_average_rate_and_the_median_time_are_read() {
        let rates = |average| {
            format!(
                " #bytes  #iterations  BW peak[MiB/sec]  BW average[MiB/sec]  MsgRate[Mpps]\n\
                 Conflicting CPU frequency values detected: 2000.0 != 2100.0\n\
                 65536  2000  0.00  {average}  \t 0.002000\n-----\n"
            )
        };
        assert_eq!(average_mbits(&rates("125.00")), Some(1048.576));
        assert_eq!(average_mbits(&rates("0.00")), None);
        let times = " #bytes #iterations  t_min[usec]  t_max[usec]  t_typical[usec]  t_avg[usec]\n\
                     2  1000  20.50  900.00  31.25  40.00  9.00  77.50  300.00\n";
        assert_eq!(
            (ranked_micros(times), average_mbits(times)),
            (Some(vec![31.25, 77.5, 300.0]), None)
        );
    }
}

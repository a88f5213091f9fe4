//! A test's results, and the table that the stock programs print them in.

use core::fmt;
use core::time::Duration;

use bareib_perf::statistics::{Histogram, Totals, ratio};

pub(crate) const RULE: &str =
    "---------------------------------------------------------------------------------------";
/// No rate in a peer's report is believed beyond this, so that none overflows a sum or a column.
const MAX_RATE: f64 = 4e9;

/// What a stock program counts bandwidth in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Mib,
    /// With `--report_gbits`.
    Gbit,
}

impl Unit {
    fn bytes(self) -> f64 {
        match self {
            Self::Mib => 1024.0 * 1024.0,
            Self::Gbit => 1e9 / 8.0,
        }
    }
}

/// What a bandwidth test found. Rates are in MiB/s, except on the wire, and in millions of messages
/// a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bandwidth {
    pub(crate) bytes: u64,
    pub(crate) iterations: u64,
    pub(crate) peak: f64,
    pub(crate) average: f64,
    pub(crate) message_rate: f64,
}

impl Bandwidth {
    /// How many words of eight bytes a report is swapped in.
    pub(crate) const WORDS: usize = 5;

    /// With no peak.
    pub(crate) fn new(bytes: u32, iterations: u64, time: Duration) -> Self {
        let per_second = ratio(iterations as f64 * 1e9, time.as_nanos() as f64);
        Self {
            bytes: bytes.into(),
            iterations,
            peak: 0.0,
            average: per_second * f64::from(bytes) / Unit::Mib.bytes(),
            message_rate: per_second / 1e6,
        }
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let [peak, average, rate] = [self.peak, self.average, self.message_rate].map(f64::to_bits);
        [self.bytes, self.iterations, peak, average, rate]
    }

    pub(crate) fn from_words([bytes, iterations, rates @ ..]: [u64; Self::WORDS]) -> Self {
        let [peak, average, message_rate] = rates.map(rate_of_word);
        Self { bytes, iterations, peak, average, message_rate }
    }

    /// Both directions together.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            peak: self.peak + other.peak,
            average: self.average + other.average,
            message_rate: self.message_rate + other.message_rate,
            ..self
        }
    }

    pub(crate) fn converted(self, from: Unit, to: Unit) -> Self {
        let factor = from.bytes() / to.bytes();
        Self { peak: self.peak * factor, average: self.average * factor, ..self }
    }

    /// The unit in which the average agrees with the size and the message rate, if there is one.
    pub(crate) fn unit(&self) -> Option<Unit> {
        let bytes = f64::from(u32::try_from(self.bytes).ok()?);
        [Unit::Mib, Unit::Gbit].into_iter().find(|unit| {
            let expected = self.message_rate * 1e6 * bytes / unit.bytes();
            self.average < 2.0 * expected && expected < 2.0 * self.average
        })
    }
}

/// A rate in a peer's report. Zero for one that is negative, too large or not a number.
pub(crate) fn rate_of_word(word: u64) -> f64 {
    Some(f64::from_bits(word)).filter(|&rate| 0.0 < rate && rate <= MAX_RATE).unwrap_or(0.0)
}

/// The columns of the latency table in µs, for round trips that are `legs` latencies long.
///
/// As in the stock programs, the slowest round trip is left out, and the next one counts only as
/// the maximum.
pub(crate) fn latency_columns(round_trips: &Histogram, legs: u32) -> [f64; 7] {
    let Totals { count, mut sum, mut squares, least, most } = round_trips.totals();
    for slow in most.map(u128::from) {
        (sum, squares) = (sum - slow, squares - slow * slow);
    }
    let count = count.saturating_sub(2).max(1);
    let mean = sum / u128::from(count);
    let deviation = (squares / u128::from(count)).saturating_sub(mean * mean).isqrt();
    let at = |per_mille: u64| {
        round_trips.ranked_nanos((count * per_mille).div_ceil(1000)).min(most[1]).max(least)
    };
    [least, most[1], at(500), mean as u64, deviation as u64, at(990), at(999)]
        .map(|nanos| nanos as f64 / f64::from(1000 * legs))
}

/// What one side has to show for a test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Results {
    Bandwidth(Bandwidth),
    /// The least, the most, the median, the mean, its deviation and two percentiles, in µs.
    Latency {
        bytes: u32,
        iterations: u64,
        micros: [f64; 7],
    },
    /// Of a test that ran for a time.
    MeanLatency {
        bytes: u32,
        iterations: u64,
        micros: f64,
        per_second: f64,
    },
}

impl Results {
    /// The start of the table. Its headings and their order are the stock ones, so that one parser
    /// reads both.
    pub(crate) fn heading(self, unit: Unit) -> impl fmt::Display {
        let unit = if unit == Unit::Mib { "MiB/sec" } else { "Gb/sec" };
        fmt::from_fn(move |f| {
            write!(f, "{RULE}\n #bytes     #iterations    ")?;
            match self {
                Self::Bandwidth(_) => {
                    writeln!(f, "BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]")
                }
                Self::Latency { .. } => writeln!(
                    f,
                    "t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
                     t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec]"
                ),
                Self::MeanLatency { .. } => writeln!(f, "t_avg[usec]    tps average"),
            }
        })
    }

    pub(crate) fn row(self, unit: Unit) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Bandwidth(figures) => {
                let Bandwidth { bytes, iterations, peak, average, message_rate } =
                    figures.converted(Unit::Mib, unit);
                writeln!(
                    f,
                    " {bytes:<10} {iterations:<14} {peak:<19.2} {average:<21.2} {message_rate:.6}"
                )
            }
            Self::Latency { bytes, iterations, micros } => {
                write!(f, " {bytes:<10} {iterations:<14}")?;
                for (figure, width) in micros.iter().zip([14, 12, 18, 14, 15, 22, 0]) {
                    write!(f, " {figure:<width$.2}")?;
                }
                writeln!(f)
            }
            Self::MeanLatency { bytes, iterations, micros, per_second } => {
                writeln!(f, " {bytes:<10} {iterations:<14} {micros:<14.2} {per_second:.2}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn bandwidth_is_in_binary_megabytes() {
        let figures = Bandwidth::new(65536, 5000, Duration::from_millis(100));
        let table = Results::Bandwidth(figures.plus(figures)).row(Unit::Mib).to_string();
        let row: Vec<_> = table.split_whitespace().collect();
        assert_eq!(row, ["65536", "5000", "0.00", "6250.00", "0.100000"]);
        let in_gbits = figures.converted(Unit::Mib, Unit::Gbit);
        assert_eq!(format!("{:.2}", in_gbits.average), "26.21");
        assert_eq!([figures.unit(), in_gbits.unit()], [Some(Unit::Mib), Some(Unit::Gbit)]);
        assert_eq!(f64::from_bits(figures.to_words()[3]), 3125.0);
    }

    #[test]
    fn the_slowest_round_trip_is_left_out() {
        let mut round_trips = Histogram::default();
        for nanos in (1..=1001).map(|step| 20 * step).chain([1 << 32]) {
            round_trips.record(Duration::from_nanos(nanos));
        }
        let shown = latency_columns(&round_trips, 2).map(|figure| format!("{figure:.2}"));
        assert_eq!(shown, ["0.01", "10.01", "5.02", "5.00", "2.89", "9.90", "10.00"]);
    }

    #[test]
    fn an_impossible_rate_counts_as_none() {
        for odd in [-1.0, -0.0, f64::NAN, f64::INFINITY, 5e9] {
            assert_eq!(rate_of_word(odd.to_bits()).to_bits(), 0);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_report_can_be_shown(words in any::<[u64; Bandwidth::WORDS]>()) {
            let report = Bandwidth::from_words(words);
            prop_assert_eq!(Results::Bandwidth(report.plus(report)).row(Unit::Gbit).to_string().lines().count(), 1);
            let unit = report.unit().unwrap_or(Unit::Gbit);
            prop_assert!(report.converted(unit, Unit::Mib).average >= report.average);
        }
    }
}

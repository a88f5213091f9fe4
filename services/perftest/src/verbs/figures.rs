//! A test's results, and the table that the stock programs print them in.

use core::fmt;
use core::time::Duration;

const RULE: &str =
    "---------------------------------------------------------------------------------------";
const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// A number with 32 binary places. The image does no floating-point arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fixed(u64);

impl Fixed {
    const PLACES: u32 = 32;
    /// Of an IEEE 754 double.
    const FRACTION_BITS: u32 = 52;
    const EXPONENT_BIAS: u32 = 1023;

    /// Zero if the denominator is, and the largest value if the ratio is larger.
    pub(crate) fn ratio(numerator: u128, denominator: u128) -> Self {
        let scaled = numerator.saturating_mul(1 << Self::PLACES).checked_div(denominator);
        Self(scaled.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }

    /// The bits of a double.
    pub(crate) fn to_double(self) -> u64 {
        let Some(top) = self.0.checked_ilog2() else { return 0 };
        let fraction = self.0 << (63 - top) << 1 >> (64 - Self::FRACTION_BITS);
        u64::from(Self::EXPONENT_BIAS + top - Self::PLACES) << Self::FRACTION_BITS | fraction
    }

    /// Zero for what is negative, too large or not a number.
    pub(crate) fn from_double(bits: u64) -> Self {
        let significand = 1 << 63 | bits << (63 - Self::FRACTION_BITS);
        let exponent = (bits >> Self::FRACTION_BITS) as u32;
        let shift = (Self::EXPONENT_BIAS + 63 - Self::PLACES).checked_sub(exponent);
        Self(shift.and_then(|shift| significand.checked_shr(shift)).unwrap_or(0))
    }

    /// Times a fraction.
    pub(crate) fn scaled(self, numerator: u128, denominator: u128) -> Self {
        Self((u128::from(self.0) * numerator / denominator).try_into().unwrap_or(u64::MAX))
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Rounded to the precision, of up to six places, and then padded to the width.
impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = f.precision().unwrap_or(2);
        let scale = 10_u64.pow(places as u32);
        let half = 1 << (Self::PLACES - 1);
        let scaled = ((u128::from(self.0) * u128::from(scale) + half) >> Self::PLACES) as u64;
        let text = heapless::format!(24; "{}.{:0places$}", scaled / scale, scaled % scale)?;
        write!(f, "{:1$}", text.as_str(), f.width().unwrap_or(0))
    }
}

/// What a stock program counts bandwidth in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Mib,
    /// With `--report_gbits`.
    Gbit,
}

impl Unit {
    fn bytes(self) -> u128 {
        match self {
            Self::Mib => 1 << 20,
            Self::Gbit => 125_000_000,
        }
    }
}

/// What a bandwidth test found. Rates are in MiB/s, except on the wire, and in millions of messages
/// a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bandwidth {
    pub(crate) bytes: u64,
    pub(crate) iterations: u64,
    pub(crate) peak: Fixed,
    pub(crate) average: Fixed,
    pub(crate) message_rate: Fixed,
}

impl Bandwidth {
    /// How many words of eight bytes a report is swapped in.
    pub(crate) const WORDS: usize = 5;

    /// With no peak.
    pub(crate) fn new(bytes: u32, iterations: u64, time: Duration) -> Self {
        let (count, nanos) = (u128::from(iterations), time.as_nanos());
        Self {
            bytes: bytes.into(),
            iterations,
            peak: Fixed::default(),
            average: Fixed::ratio(count * u128::from(bytes) * NANOS_PER_SECOND, nanos << 20),
            message_rate: Fixed::ratio(count * 1000, nanos),
        }
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let [peak, average, rate] =
            [self.peak, self.average, self.message_rate].map(Fixed::to_double);
        [self.bytes, self.iterations, peak, average, rate]
    }

    pub(crate) fn from_words([bytes, iterations, rates @ ..]: [u64; Self::WORDS]) -> Self {
        let [peak, average, message_rate] = rates.map(Fixed::from_double);
        Self { bytes, iterations, peak, average, message_rate }
    }

    /// Both directions together.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            peak: self.peak.plus(other.peak),
            average: self.average.plus(other.average),
            message_rate: self.message_rate.plus(other.message_rate),
            ..self
        }
    }

    pub(crate) fn converted(self, from: Unit, to: Unit) -> Self {
        let [peak, average] =
            [self.peak, self.average].map(|it| it.scaled(from.bytes(), to.bytes()));
        Self { peak, average, ..self }
    }

    /// The unit in which the average agrees with the size and the message rate, if there is one.
    pub(crate) fn unit(&self) -> Option<Unit> {
        let bytes = u128::from(u32::try_from(self.bytes).ok()?);
        [Unit::Mib, Unit::Gbit].into_iter().find(|unit| {
            let expected = self.message_rate.scaled(bytes * 1_000_000, unit.bytes());
            self.average < expected.scaled(2, 1) && expected < self.average.scaled(2, 1)
        })
    }
}

/// What one side has to show for a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Results {
    Bandwidth(Bandwidth),
    /// The least, the most, the median, the mean, its deviation and two percentiles, in µs.
    Latency {
        bytes: u32,
        iterations: u64,
        micros: [Fixed; 7],
    },
    /// Of a test that ran for a time.
    MeanLatency {
        bytes: u32,
        iterations: u64,
        micros: Fixed,
        per_second: Fixed,
    },
}

/// The table. Its headings and their order are the stock ones, so that one parser reads both.
impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{RULE}\n #bytes     #iterations    ")?;
        match *self {
            Self::Bandwidth(Bandwidth { bytes, iterations, peak, average, message_rate }) => {
                write!(
                    f,
                    "BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]\n \
                 {bytes:<10} {iterations:<14} {peak:19} {average:21} {message_rate:.6}"
                )?
            }
            Self::Latency { bytes, iterations, micros } => {
                write!(
                    f,
                    "t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
                     t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec]\n \
                     {bytes:<10} {iterations:<14}"
                )?;
                for (figure, width) in micros.iter().zip([14, 12, 18, 14, 15, 22, 0]) {
                    write!(f, " {figure:width$}")?;
                }
            }
            Self::MeanLatency { bytes, iterations, micros, per_second } => write!(
                f,
                "t_avg[usec]    tps average\n {bytes:<10} {iterations:<14} {micros:14} {per_second}"
            )?,
        }
        write!(f, "\n{RULE}\n")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn bandwidth_is_in_binary_megabytes() {
        let figures = Bandwidth::new(65536, 5000, Duration::from_millis(100));
        let table = Results::Bandwidth(figures.plus(figures)).to_string();
        let row: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
        assert_eq!(row, ["65536", "5000", "0.00", "6250.00", "0.100000"]);
        let in_gbits = figures.converted(Unit::Mib, Unit::Gbit);
        assert_eq!(in_gbits.average.to_string(), "26.21");
        assert_eq!([figures.unit(), in_gbits.unit()], [Some(Unit::Mib), Some(Unit::Gbit)]);
        assert_eq!(f64::from_bits(figures.to_words()[3]), 3125.0);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn doubles_are_converted_as_the_cpu_would(raw in any::<u64>(), shift in 11..64) {
            let fixed = Fixed(raw >> shift);
            let double = fixed.0 as f64 / 2_f64.powi(32);
            prop_assert_eq!(fixed.to_double(), double.to_bits());
            prop_assert_eq!(Fixed::from_double(double.to_bits()), fixed);
            for odd in [-double, f64::NAN, f64::INFINITY, 5e9, 1e-300] {
                prop_assert_eq!(Fixed::from_double(odd.to_bits()), Fixed(0));
            }
        }

        #[test]
        fn any_report_can_be_shown(words in any::<[u64; Bandwidth::WORDS]>()) {
            let report = Bandwidth::from_words(words);
            prop_assert_eq!(Results::Bandwidth(report.plus(report)).to_string().lines().count(), 4);
            let unit = report.unit().unwrap_or(Unit::Gbit);
            prop_assert!(report.converted(unit, Unit::Mib).average >= report.average);
        }
    }
}

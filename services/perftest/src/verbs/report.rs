//! The server's side of the exchange of reports, which goes figure by figure.
//!
//! With `-b` a stock client adds the server's figures to its own, and does not say whether those are
//! in MiB/s or in Gbit/s. The server has to judge that by their size. The last figure shows the
//! truth, and a client that gets no answer to it fails before it has printed anything.

use core::fmt;
use core::time::Duration;

use super::figures::{Bandwidth, Unit, rate_of_word};
use super::traffic::Traffic;
use crate::Error;
use crate::host::Desk;

/// The units are 119 apart. This is nearer to Gbit/s than half way, as most clients use MiB/s.
const GBIT_RATIO: f64 = 40.0;

/// What a server knows of a test that has ended. It displays as a line for the log.
#[derive(Clone, Copy, Default)]
pub(crate) enum Summary {
    #[default]
    Unknown,
    Heard {
        count: u64,
        bytes: u32,
        time: Duration,
    },
    Reported {
        theirs: Bandwidth,
        own: Bandwidth,
    },
}

impl Summary {
    pub(crate) fn of(traffic: &Traffic) -> Self {
        match traffic.heard {
            0 => Self::Unknown,
            count => Self::Heard { count, bytes: traffic.bytes, time: traffic.span() },
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unknown => f.write_str("a test of which only the client has figures"),
            Self::Heard { count, bytes, time } => {
                let micros = time.as_micros() as u64;
                write!(f, "{count} messages of up to {bytes} bytes came in {micros} us")
            }
            Self::Reported { theirs, own } => {
                let (count, bytes, rate) =
                    (theirs.iterations, theirs.bytes, theirs.plus(own).average);
                let ways = if own.iterations > 0 { " each way" } else { "" };
                write!(f, "{count} messages of {bytes} bytes{ways}, {rate:.2} MiB/s")
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Reports {
    /// The client's report, as far as it has been answered.
    pub(crate) words: heapless::Vec<u64, { Bandwidth::WORDS }>,
    /// The last report of each side, in MiB/s. Ours is empty unless we have posted work.
    pub(crate) theirs: Option<Bandwidth>,
    pub(crate) own: Bandwidth,
    /// The longest that the client's test can have taken.
    pub(crate) elapsed: Duration,
    /// The client's, once that is known or has been judged.
    pub(crate) unit: Option<Unit>,
}

impl Reports {
    /// Our word in return for the client's next. `own` must be complete from the third on.
    pub(crate) fn swap(&mut self, word: u64, desk: &mut Desk) -> Result<u64, Error> {
        let (index, has_part) = (self.words.len(), self.own.iterations > 0);
        self.words.extend([word]);
        match self.words[..] {
            // A client that has sought no peak would show ours as that of both directions.
            [_, _, 0] => self.own.peak = 0.0,
            [bytes, iterations, _] | [bytes, iterations, _, _]
                if has_part && self.unit.is_none() =>
            {
                let least = Bandwidth::new(bytes as u32, iterations, self.elapsed).average;
                let judged = judge(rate_of_word(word), least, self.own.average);
                self.unit = desk.misjudged_unit.take().or(Some(judged));
            }
            _ => {}
        }
        if let Ok(words) = self.words[..].try_into() {
            let theirs = Bandwidth::from_words(words);
            let unit = theirs.unit().ok_or(Error::NoFigures)?;
            if has_part && self.unit != Some(unit) {
                desk.misjudged_unit = Some(unit);
                return Err(Error::MisjudgedUnit);
            }
            self.theirs = Some(theirs.converted(unit, Unit::Mib));
            self.words.clear();
        }
        Ok(match index {
            0 | 1 => word,
            _ if has_part => {
                self.own.converted(Unit::Mib, self.unit.unwrap_or(Unit::Mib)).to_words()[index]
            }
            // A client without `-b` ignores it, and any other gets no sum out of it.
            _ => f64::NAN.to_bits(),
        })
    }
}

/// The unit of the client's `rate`, which in MiB/s is at least `least`, and probably near `own`.
fn judge(rate: f64, least: f64, own: f64) -> Unit {
    let is_too_low = rate * 2.0 < least || rate * GBIT_RATIO < own;
    if is_too_low { Unit::Gbit } else { Unit::Mib }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// What a client adds to its 1000 MiB/s, if the server has moved `own_count` MiB in a second.
    fn average(
        unit: Unit,
        own_count: u64,
        elapsed: Duration,
        desk: &mut Desk,
    ) -> Result<f64, Error> {
        let own = Bandwidth::new(1 << 20, own_count, SECOND);
        let mut reports = Reports { own, elapsed, ..Reports::default() };
        let theirs = Bandwidth::new(1 << 20, 1000, SECOND).converted(Unit::Mib, unit);
        let answers: Result<Vec<_>, _> =
            theirs.to_words().iter().map(|&word| reports.swap(word, desk)).collect();
        let average = f64::from_bits(answers?[3]);
        assert_eq!(format!("{:.2}", reports.theirs.unwrap().average), "1000.00");
        Ok((average * 100.0).round() / 100.0)
    }

    #[test]
    fn the_answer_is_in_the_clients_unit() {
        let desk = &mut Desk::new(None);
        assert_eq!(average(Unit::Mib, 20_000, 100 * SECOND, desk), Ok(20_000.0));
        assert_eq!(average(Unit::Gbit, 500, 100 * SECOND, desk), Ok(4.19));
        assert_eq!(average(Unit::Gbit, 10, 2 * SECOND, desk), Ok(0.08));
    }

    #[test]
    fn a_misjudged_unit_fails_the_test_and_is_right_the_next_time() {
        let desk = &mut Desk::new(None);
        for (unit, own_count, right) in [(Unit::Gbit, 10, 0.08), (Unit::Mib, 50_000, 50_000.0)] {
            assert_eq!(average(unit, own_count, 100 * SECOND, desk), Err(Error::MisjudgedUnit));
            assert_eq!(average(unit, own_count, 100 * SECOND, desk), Ok(right));
        }
    }

    #[test]
    fn a_server_that_has_posted_nothing_gives_no_figure_and_takes_no_empty_report() {
        let desk = &mut Desk::new(None);
        assert!(average(Unit::Gbit, 0, SECOND, desk).unwrap().is_nan());
        let mut reports = Reports::default();
        assert_eq!([0; 5].map(|word| reports.swap(word, desk))[4], Err(Error::NoFigures));
    }
}

//! The time of day.

use core::fmt;
use core::time::Duration;

use bareib_platform::Instant;
use time::UtcDateTime;

/// Where the time of day has come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeSource {
    /// The machine's real-time clock, at boot.
    Rtc,
    /// A time server.
    Ntp,
}

impl TimeSource {
    /// A lower-case word.
    pub fn name(self) -> &'static str {
        if self == Self::Rtc { "rtc" } else { "ntp" }
    }
}

/// Gives each moment since boot its time of day, once that is known. Deadlines never depend on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock(Option<(Duration, TimeSource)>);

impl Clock {
    /// A clock that reads `time` at `now`.
    pub(crate) fn set(now: Instant, time: TimeOfDay, source: TimeSource) -> Self {
        Self(Some((time.0.saturating_sub(now - Instant::ZERO), source)))
    }

    /// The time of day at `moment`.
    pub fn at(self, moment: Instant) -> Option<TimeOfDay> {
        self.0.map(|(at_boot, _)| TimeOfDay(at_boot.saturating_add(moment - Instant::ZERO)))
    }

    /// What has set it.
    pub fn source(self) -> Option<TimeSource> {
        self.0.map(|(_, source)| source)
    }
}

/// The time since 1970 began in UTC, without leap seconds. It displays as RFC 3339 has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay(pub Duration);

impl TimeOfDay {
    /// A year, and then its month, day, hour, minute and second in UTC, if there is such a time.
    pub fn from_calendar(year: u16, [month, day, hour, minute, second]: [u8; 5]) -> Option<Self> {
        let date = time::Date::from_calendar_date(year.into(), month.try_into().ok()?, day).ok()?;
        let seconds = date.with_hms(hour, minute, second).ok()?.as_utc().unix_timestamp();
        Some(Self(Duration::from_secs(seconds.try_into().ok()?)))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs().try_into().unwrap_or(i64::MAX);
        let time = UtcDateTime::from_unix_timestamp(seconds).unwrap_or(UtcDateTime::MAX);
        let ((year, month, day), (hour, minute, second)) = (time.to_calendar_date(), time.as_hms());
        write!(f, "{year:04}-{:02}-{day:02}", u8::from(month))?;
        write!(f, "T{hour:02}:{minute:02}:{second:02}.{:03}Z", self.0.subsec_millis())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_reads_back_and_an_impossible_one_is_refused() {
        let leap_day = TimeOfDay::from_calendar(2028, [2, 29, 23, 59, 58]).unwrap();
        let clock = Clock::set(Instant::ZERO + Duration::from_secs(5), leap_day, TimeSource::Rtc);
        let later = clock.at(Instant::ZERO + Duration::from_millis(7250)).unwrap();
        assert_eq!(later.to_string(), "2028-03-01T00:00:00.250Z");
        for (year, rest) in [(2027, [2, 29, 0, 0, 0]), (2027, [0; 5]), (1969, [1, 1, 0, 0, 0])] {
            assert_eq!(TimeOfDay::from_calendar(year, rest), None);
        }
    }
}

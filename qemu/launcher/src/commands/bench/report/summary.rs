//! The median and spread of some runs, and what their ratio is held to.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Summary {
    pub(crate) least: f64,
    pub(crate) median: f64,
    pub(crate) greatest: f64,
}

impl Summary {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Some(Self { least: values[0], median, greatest: values[last] })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { least, median, greatest }, places) = (self, decimal_places(self.median));
        f.pad(&format!("{median:.places$} ({least:.places$}-{greatest:.places$})"))
    }
}

/// Enough for three significant digits, and at most three.
pub(super) fn decimal_places(value: f64) -> usize {
    [100.0, 10.0, 1.0].into_iter().filter(|bound| value < *bound).count()
}

/// A bound on the ratio of two medians.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
}

impl Target {
    pub(super) fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(bound) => ratio >= bound,
            Self::Above(bound) => ratio > bound,
            Self::AtMost(bound) => ratio <= bound,
        }
    }

    pub(super) fn relation_and_bound(self) -> (&'static str, f64) {
        match self {
            Self::AtLeast(bound) => (">=", bound),
            Self::Above(bound) => (">", bound),
            Self::AtMost(bound) => ("<=", bound),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (relation, bound) = self.relation_and_bound();
        write!(f, "{relation} {bound}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(values: &[f64]) -> String {
        Summary::of(values.iter().copied()).unwrap().to_string()
    }

    #[test]
    fn the_median_ignores_an_outlier() {
        assert_eq!(shown(&[9000.0, 100.0, 200.0]), "200 (100-9000)");
        assert_eq!(shown(&[900.0, 10.0, 20.0, 30.0]), "25.0 (10.0-900.0)");
        assert_eq!(shown(&[0.12345]), "0.123 (0.123-0.123)");
        assert_eq!(Summary::of([]), None);
    }

    #[test]
    fn only_a_strict_target_is_missed_at_its_bound() {
        let verdicts = |target: Target| [0.9, 1.0, 1.1].map(|ratio| target.is_met_by(ratio));
        assert_eq!(verdicts(Target::AtLeast(1.0)), [false, true, true]);
        assert_eq!(verdicts(Target::Above(1.0)), [false, false, true]);
        assert_eq!(verdicts(Target::AtMost(1.0)), [true, true, false]);
    }
}

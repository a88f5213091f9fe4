//! The confidence interval of a ratio of medians, by the bootstrap: it assumes no distribution.

use super::Summary;

const RESAMPLES: usize = 2000;
/// How many of those lie beyond each end of a 95% interval.
const TAIL: usize = RESAMPLES / 40;
const LEAST_RUNS: usize = 3;

/// The sides take turns, so runs are drawn in pairs: what slows the host slows both.
pub(super) fn of_ratio([ours, theirs]: &[Vec<f64>; 2]) -> Option<[f64; 2]> {
    if ours.len() < LEAST_RUNS || theirs.is_empty() {
        return None;
    }
    // The same runs always give the same interval.
    let mut random = fastrand::Rng::with_seed(1);
    let mut resample = || {
        let drawn: Vec<_> = ours.iter().map(|_| random.usize(..ours.len())).collect();
        let median = |runs: &[f64]| Summary::of(drawn.iter().map(|at| runs[at % runs.len()]));
        Some(median(ours)?.median / median(theirs)?.median).filter(|ratio| ratio.is_finite())
    };
    let mut ratios: Vec<_> = (0..RESAMPLES).map(|_| resample()).collect::<Option<_>>()?;
    ratios.sort_by(f64::total_cmp);
    Some([ratios[TAIL], ratios[RESAMPLES - 1 - TAIL]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_true_ratio_19_times_in_20_and_narrows_with_more_runs() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut interval = |runs| {
            let mut side = |level: f64| {
                (0..runs).map(|_| level * f64::from(random.u32(800..=1200)) / 1000.0).collect()
            };
            of_ratio(&[side(6.0), side(2.0)]).unwrap()
        };
        let holds =
            (0..100).map(|_| interval(9)).filter(|[low, high]| (*low..*high).contains(&3.0));
        assert!((90..100).contains(&holds.count()));
        let [low, high] = interval(400);
        assert!(low > 2.85 && high < 3.15, "{low} {high}");
    }

    #[test]
    fn a_drift_that_both_sides_share_does_not_widen_it() {
        assert_eq!(of_ratio(&[vec![2.0, 4.0, 8.0], vec![1.0, 2.0, 4.0]]), Some([2.0; 2]));
        assert_eq!(of_ratio(&[vec![2.0, 4.0], vec![1.0, 2.0]]), None);
        assert_eq!(of_ratio(&[vec![2.0; 3], vec![0.0; 3]]), None);
    }
}

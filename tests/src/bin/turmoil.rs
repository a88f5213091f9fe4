//! Runs seeds of the simulation: one, such as `7`, or a range, such as `0..10000`.

use std::ops::Range;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some(seeds) = <[String; 1]>::try_from(arguments).ok().and_then(|[text]| parse(&text))
    else {
        eprintln!("expected one seed, such as 7, or a range that is not empty, such as 0..10000");
        return ExitCode::from(2);
    };
    match bareib_simulation::fault_simulation::run_seeds(seeds.clone()) {
        Ok(outcome) => {
            let tallies = outcome.tallies.iter().filter(|(_, count)| **count > 0);
            tallies.for_each(|(name, count)| println!("{count:>14} {name}"));
            println!("seeds {seeds:?} passed, with the digest {:016x}", outcome.digest);
            ExitCode::SUCCESS
        }
        Err(failures) => {
            print!("{failures}");
            ExitCode::FAILURE
        }
    }
}

fn parse(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().map(|seed: u64| seed..seed.saturating_add(1))?,
    };
    Some(seeds).filter(|seeds| !seeds.is_empty())
}

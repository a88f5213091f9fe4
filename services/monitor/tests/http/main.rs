//! The service, as a client at the other end of a link sees it.

mod clients;
mod documents;
mod requests;
mod rig;

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(80),
        failure_persistence: None,
        ..Default::default()
    }
}

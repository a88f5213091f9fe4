//! Fuzz targets: plain functions over bytes, which panic when they find a fault.
//!
//! libFuzzer drives them through `run`, and `tests/seeded.rs` with seeded mutations.
//! `docs/fuzzing.md` is the manual.

mod corruption;
mod datagrams;
mod interceptor;
mod lab;
mod memory;
mod packets;
mod stack;
mod targets;

use bareib_test_rigs::input;
pub use targets::TARGETS;

/// A group of parsers, and a way to feed them.
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// Tries one input. Returns whether it got deep: past the parser, or to a full exchange.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from, all of which get deep.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// How many mutations the seeded test has time for.
    pub quick_cases: usize,
}

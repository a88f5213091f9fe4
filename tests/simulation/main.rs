//! Whole nodes against the card model. A test that starts with a code, such as `q1_`, is about that
//! row of `docs/failures.md`.

mod modes;

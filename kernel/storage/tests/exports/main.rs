//! The exports, over a drive that does what each test tells it to.

mod naming;
mod operations;
mod rig;
mod sharing;

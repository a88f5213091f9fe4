//! The exports, over a drive that does what each test tells it to.

mod durability;
mod fencing;
mod holes;
mod naming;
mod operations;
mod rig;
mod sharing;

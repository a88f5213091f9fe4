//! The target as a transport sees it, byte for byte, over a drive in memory.

mod blocks;
mod initiator;
mod losses;
mod reports;
mod reservations;
mod rig;
mod seeded;
mod support;
mod tasks;

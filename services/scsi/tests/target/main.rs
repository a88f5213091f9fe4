//! The target as a transport sees it, byte for byte, over a drive in memory.

mod blocks;
mod losses;
mod reports;
mod reservations;
mod seeded;
mod tasks;

//! The card, driven byte by byte. Tests are named after the rules in `docs/card-model.md`.

mod commands;
mod connections;
mod datagrams;
mod faults;
mod features;
mod host;
mod management;
mod memory;
mod queues;
mod random;

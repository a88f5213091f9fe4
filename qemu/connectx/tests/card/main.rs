//! The card, driven byte by byte. Tests are named after the rules in `docs/card-model.md`.

mod commands;
mod connections;
mod datagrams;
mod faults;
mod features;
mod guest;
mod host;
mod management;
mod memory;
mod offloads;
mod queues;
mod random;

/// What decides the moves of a [`guest::Guest`].
type Choices = fastrand::Rng;

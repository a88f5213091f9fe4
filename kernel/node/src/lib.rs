//! One running bareib machine: settings, bring-up, poll loop and console.
//!
//! A [`Node`] takes its clock, memory, PCI functions and terminal from its caller, so the same code
//! runs on bare metal and in a host process.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod appliance;
mod capacities;
mod commands;
mod console;
mod ending;
mod lease;
mod loopback;
mod network;
mod node;
mod report;
mod services;
mod settings;
mod spelling;
mod spin;

pub use bareib_iscsi::Entropy;
pub use console::Terminal;
pub use node::{Activity, Node, StartError};
pub use settings::{Settings, SettingsError};

//! One module for each target.

use crate::Target;

mod card;
mod driver;
mod fabric;
mod formats;
mod ip;
mod iscsi;
mod iser;
mod nbd;
mod node;
mod nvme;
mod nvmf;
mod perftest;
mod pool;
mod scsi;
mod services;
mod ssh;

/// Every target.
pub const TARGETS: &[Target] = &[
    formats::TARGET,
    ip::TARGET,
    services::TARGET,
    perftest::TARGET,
    scsi::TARGET,
    nbd::TARGET,
    iscsi::TARGET,
    iser::TARGET,
    nvmf::TARGET,
    pool::TARGET,
    ssh::TARGET,
    node::TARGET,
    driver::TARGET,
    nvme::TARGET,
    card::TARGET,
    fabric::TARGET,
];

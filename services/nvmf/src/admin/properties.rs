//! The properties, which stand for the registers of a drive.

use bareib_storage::Cache;

use super::Outcome;
use crate::context::{Context, Origin};
use crate::queue::{RDMA_DEPTH, TCP_DEPTH};
use crate::wire::{Command, Status, fabrics};

const CAPABILITIES: u32 = 0x00;
const VERSION: u32 = 0x08;
const CONFIGURATION: u32 = 0x14;
const STATUS: u32 = 0x1c;

/// NVMe 1.4.
pub(super) const NVME_VERSION: u64 = 0x01_04_00;

/// The most entries of one queue.
pub(super) fn queue_depth(origin: &Origin) -> u64 {
    (if origin.is_rdma() { RDMA_DEPTH } else { TCP_DEPTH }) as u64
}

/// Property Get and Property Set.
pub(crate) fn access_property(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
) -> Result<Outcome, Status> {
    const CONTIGUOUS_QUEUES: u64 = 1 << 16;
    /// In units of 500 ms.
    const TIMEOUT: u64 = 15 << 24;
    const NVM_COMMAND_SET: u64 = 1 << 37;
    const SHUTDOWN_COMPLETE: u64 = 2 << 2;
    let controller = context.target.controller(index);
    let (is_wide, offset) = (command.0[40] & 7 == 1, command.dword(11));
    let value = match (command.fabrics_type(), offset, is_wide) {
        (Some(fabrics::PROPERTY_SET), CONFIGURATION, false) => {
            return Ok(configure(context, index, command.dword(12)));
        }
        (Some(fabrics::PROPERTY_SET), ..) => return Err(Status::INVALID_FIELD),
        (_, CAPABILITIES, true) => {
            (queue_depth(&controller.origin) - 1) | CONTIGUOUS_QUEUES | TIMEOUT | NVM_COMMAND_SET
        }
        (_, VERSION, false) => NVME_VERSION,
        (_, CONFIGURATION, false) => controller.configuration.into(),
        (_, STATUS, false) if controller.is_shut_down() => {
            u64::from(controller.is_enabled()) | SHUTDOWN_COMPLETE
        }
        (_, STATUS, false) => controller.is_enabled().into(),
        _ => return Err(Status::INVALID_FIELD),
    };
    Ok(Outcome::Done(value))
}

fn configure(context: &mut Context<'_>, index: usize, configuration: u32) -> Outcome {
    let controller = context.target.controller(index);
    let (was_enabled, was_shut_down) = (controller.is_enabled(), controller.is_shut_down());
    controller.configuration = configuration;
    let is_cached =
        controller.export.is_some_and(|id| context.storage.export(id).cache() == Cache::WriteBack);
    // A host sends no flush of its own before a shutdown.
    let must_flush = controller.is_shut_down() && !was_shut_down && is_cached;
    if was_enabled && !controller.is_enabled() {
        context.doom_io_queues(index);
    }
    if must_flush { Outcome::AfterFlush } else { Outcome::Done(0) }
}

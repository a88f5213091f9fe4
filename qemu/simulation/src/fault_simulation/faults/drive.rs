//! A drive that reports errors, loses commands, hangs or dies.

use std::time::Duration;

use bareib_drive::{Fault, Opcode, Status};
use bareib_infiniband::PortNumber;

use super::{Family, Member, Stage};
use crate::Host;

/// The driver waits for a lost command, aborts it, waits again, and then resets the drive.
const LOST_COMMAND_TIME: Duration = Duration::from_secs(62);

pub(super) const FAMILY: Family = Family { name: "drive_faults", strike, heal };

fn strike(stage: &mut Stage, _: &Member, _: PortNumber) -> String {
    let opcode = stage.pick(&[Opcode::READ, Opcode::WRITE, Opcode::FLUSH, Opcode::IDENTIFY]);
    let status = stage.pick(&[Status::INTERNAL_ERROR, Status::NOT_READY]);
    let fault = stage.pick(&[
        Fault::Fail(opcode, status),
        Fault::Lose(Opcode::WRITE),
        Fault::Garble(1 << 16),
        Fault::Hang,
        Fault::Stall,
        Fault::Fatal,
        Fault::Wedge,
    ]);
    for host in &stage.world.hosts {
        host.machine.drives().iter_mut().for_each(|drive| drive.inject(fault));
    }
    format!("every drive: {fault:x?}")
}

fn heal(stage: &mut Stage) {
    for host in &stage.world.hosts {
        host.machine.drives().iter_mut().for_each(|drive| drive.repair());
    }
    let is_waiting =
        |host: &Host| !host.machine.drives().is_empty() && host.count("storage_operations") > 0;
    if stage.world.hosts.iter().any(is_waiting) {
        stage.hung_until = stage.hung_until.max(stage.now() + LOST_COMMAND_TIME);
    }
}

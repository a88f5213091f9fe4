//! Machines that reboot with their card still running, lose power, or stand still.

use std::time::Duration;

use bareib_infiniband::PortNumber;

use super::{Family, Member, Stage};

pub(super) const FAMILY: Family = Family { name: "power_faults", strike, heal };

/// No server restarts sooner. In this time the card ends its command, or its quiet after a reset.
const BIOS_TIME: Duration = Duration::from_secs(3);

fn strike(stage: &mut Stage, member: &Member, _: PortNumber) -> String {
    let choice = stage.random.u8(..4);
    let host = &mut stage.world[member.host];
    if host.is_frozen {
        resume(stage, member);
        return "runs again".into();
    }
    match choice {
        0 => {
            host.is_frozen = true;
            stage.may_have_lost_leaves = true;
            "its CPU stands still".into()
        }
        1 => {
            stage.world.cut_power(member.host, &member.settings);
            stage.world[member.host].is_frozen = true;
            "loses power".into()
        }
        _ => {
            host.is_frozen = true;
            stage.world.run_for(BIOS_TIME);
            stage.world.reboot(member.host, &member.settings);
            "has rebooted".into()
        }
    }
}

fn resume(stage: &mut Stage, member: &Member) {
    stage.world[member.host].is_frozen = false;
}

fn heal(stage: &mut Stage) {
    stage.members.clone().iter().for_each(|member| resume(stage, member));
}

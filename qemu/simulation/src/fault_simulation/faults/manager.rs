//! A subnet manager that stops, restarts, moves, or hands out other LIDs.

use bareib_infiniband::{Lid, PortNumber};

use super::{Family, Member, Stage};

pub(super) const FAMILY: Family = Family { name: "manager_faults", strike, heal };

/// So few that one port often gets the LID that another had.
const LAST_LID: u16 = 12;

fn strike(stage: &mut Stage, member: &Member, port: PortNumber) -> String {
    let (now, lid) = (stage.now(), Lid(stage.random.u16(1..=LAST_LID)));
    let mut fabric = stage.world.subnet.fabric();
    match stage.random.u8(..6) {
        0 => {
            fabric.stop_manager();
            stage.is_manager_stopped = true;
            "the manager stops".into()
        }
        1 | 2 => {
            fabric.start_manager(now);
            stage.is_manager_stopped = false;
            "the manager starts afresh".into()
        }
        3 => format!("the manager takes LID {lid}: {:?}", fabric.set_manager_lid(now, lid)),
        _ => {
            format!("gets LID {lid}: {:?}", fabric.set_lid_silently(now, member.adapter, port, lid))
        }
    }
}

fn heal(stage: &mut Stage) {
    if std::mem::take(&mut stage.is_manager_stopped) {
        stage.world.subnet.fabric().start_manager(stage.now());
    }
}

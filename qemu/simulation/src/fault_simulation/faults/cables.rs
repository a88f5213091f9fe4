//! Cables that are pulled and put back. A node with two ports fails over.

use bareib_infiniband::PortNumber;

use super::{Family, Member, Stage};

pub(super) const FAMILY: Family = Family { name: "cable_faults", strike, heal };

fn strike(stage: &mut Stage, member: &Member, port: PortNumber) -> String {
    let (pulls, plugs) = stage.pick(&[(true, false), (false, true), (true, true)]);
    let mut fabric = stage.world.subnet.fabric();
    if pulls {
        fabric.pull(stage.now(), member.adapter, port);
    }
    if plugs {
        fabric.plug(stage.now(), member.adapter, port).unwrap();
    }
    format!("cable pulled: {pulls}, plugged: {plugs}")
}

fn heal(stage: &mut Stage) {
    for (member, port) in stage.links() {
        stage.world.subnet.fabric().plug(stage.now(), member.adapter, port).unwrap();
    }
}

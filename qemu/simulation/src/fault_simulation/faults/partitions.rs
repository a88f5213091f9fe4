//! Keys and broadcast groups that are removed, changed and put back.

use bareib_infiniband::{Mtu, PKey, PortNumber};

use super::{Family, Member, Stage};

pub(super) const FAMILY: Family = Family { name: "partition_faults", strike, heal };

const OTHER: PKey = PKey(0x8002);

fn strike(stage: &mut Stage, member: &Member, port: PortNumber) -> String {
    if stage.chance(0.2) {
        let mtu = stage.pick(&[None, Some(Mtu::BYTES_2048), Some(Mtu::BYTES_4096)]);
        stage.set_broadcast_group(mtu);
        return format!("the broadcast group's MTU is {:?}", mtu.and_then(Mtu::bytes));
    }
    let (full, limited) = (stage.partition, PKey(stage.partition.0 & 0x7fff));
    let tables = [&[][..], &[OTHER], &[limited], &[OTHER, full], &[full], &[full]];
    let keys = stage.pick(&tables);
    stage.set_partitions(member, port, keys);
    format!("gets the keys {keys:x?}")
}

fn heal(stage: &mut Stage) {
    for (member, port) in stage.links() {
        stage.set_partitions(&member, port, &[stage.partition]);
    }
    stage.set_broadcast_group(Some(stage.group_mtu));
}

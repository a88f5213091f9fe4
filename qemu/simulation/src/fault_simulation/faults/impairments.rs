//! Loss and delay, on one link or all, for one class of packets or all.

use std::time::Duration;

use bareib_fabric::{Impairment, PacketClass};
use bareib_infiniband::PortNumber;

use super::{Family, Member, Stage};

pub(super) const FAMILY: Family = Family { name: "impairments", strike, heal };

const LONGEST_DELAY: Duration = Duration::from_millis(1500);

fn strike(stage: &mut Stage, member: &Member, port: PortNumber) -> String {
    use PacketClass::{All, Cm, Multicast, Rc, Sa, Smp, Ud};
    let mut impairment = Impairment::of(stage.pick(&[All, All, Smp, Sa, Cm, Multicast, Ud, Rc]))
        .losing(stage.pick(&[0.0, 0.0, 0.01, 0.1, 0.5, 1.0]), stage.random.u64(..));
    if stage.chance(0.5) {
        let longest = stage.pick(&[LONGEST_DELAY / 1000, LONGEST_DELAY / 10, LONGEST_DELAY]);
        impairment = impairment.delaying(stage.span(longest));
    }
    if stage.chance(0.6) {
        impairment = impairment.on_link(member.adapter, port);
    }
    let Impairment { link, class, loss, delay, .. } = impairment;
    stage.may_have_lost_leaves |= matches!(class, All | Sa | Smp);
    stage.world.subnet.fabric().impair(impairment).unwrap();
    let place = if link.is_some() { "this link" } else { "every link" };
    format!("{class:?} on {place}: loss {loss}, delay {delay:?}")
}

fn heal(stage: &mut Stage) {
    stage.world.subnet.fabric().clear_impairments();
}

//! The shortest ways between the switches, over the trunks that are up.

use std::collections::{BTreeSet, VecDeque};

use bareib_infiniband::wire::smp::Smp;
use bareib_infiniband::{Lid, PortNumber};

use crate::topology::{Layout, SwitchId, SwitchPort, TrunkId};
use crate::wire::OWN_PORT;

pub(super) struct Routes {
    /// The switches that the root can reach, the nearest first.
    reachable: Vec<SwitchId>,
    /// A spanning tree: for each switch but the root, its port towards that, and the far end.
    uplinks: Vec<Option<(PortNumber, SwitchPort)>>,
    /// By goal and then by switch, the ports that lead one hop closer.
    exits: Vec<Vec<Vec<PortNumber>>>,
}

impl Routes {
    pub(super) fn new(layout: &Layout, down: &BTreeSet<TrunkId>) -> Self {
        let count = layout.switches().count();
        let live = |switch| layout.trunks_of(switch).filter(|(id, ..)| !down.contains(id));
        let mut routes =
            Self { reachable: Vec::new(), uplinks: vec![None; count], exits: Vec::new() };
        for goal in layout.switches() {
            let (mut hops, mut exits) = (vec![None; count], vec![Vec::new(); count]);
            hops[goal.index()] = Some(0);
            let mut queue = VecDeque::from([(goal, 0)]);
            while let Some((switch, distance)) = queue.pop_front() {
                routes.reachable.extend((goal == SwitchId::ROOT).then_some(switch));
                for (_, port, far_end) in live(switch) {
                    let far = far_end.switch.index();
                    if hops[far].is_none() {
                        hops[far] = Some(distance + 1);
                        queue.push_back((far_end.switch, distance + 1));
                        if goal == SwitchId::ROOT {
                            routes.uplinks[far] = Some((far_end.port, switch.port(port)));
                        }
                    }
                    exits[far].extend((hops[far] == Some(distance + 1)).then_some(far_end.port));
                }
            }
            routes.exits.push(exits);
        }
        routes
    }

    pub(super) fn reachable(&self) -> Vec<SwitchId> {
        self.reachable.clone()
    }

    pub(super) fn reaches(&self, switch: SwitchId) -> bool {
        switch == SwitchId::ROOT || self.uplinks[switch.index()].is_some()
    }

    /// The port by which a packet for `lid` at `goal` leaves `switch`. LIDs share out equal ways.
    pub(super) fn towards(
        &self,
        switch: SwitchId,
        goal: SwitchPort,
        lid: Lid,
    ) -> Option<PortNumber> {
        let exits = &self.exits[goal.switch.index()][switch.index()];
        match switch == goal.switch {
            true => Some(goal.port),
            false => Some(exits[usize::from(lid.0).checked_rem(exits.len())?]),
        }
    }

    /// The same within the spanning tree, for multicast, which must meet no loop.
    pub(super) fn along_tree(&self, switch: SwitchId, goal: SwitchPort) -> Option<PortNumber> {
        let below = self.up_from(goal).find(|exit| exit.switch == switch).map(|exit| exit.port);
        below.or_else(|| Some(self.uplinks[switch.index()]?.0))
    }

    /// `end`, and then each port on the way down to it, from the last to the root's.
    fn up_from(&self, end: SwitchPort) -> impl Iterator<Item = SwitchPort> {
        std::iter::successors(Some(end), |exit| Some(self.uplinks[exit.switch.index()]?.1))
    }

    /// Gives `request` the route from the root that leaves by `exit`, or that ends at its switch if
    /// `exit` is that switch's own port.
    pub(super) fn direct(&self, mut request: Smp, exit: SwitchPort) -> Smp {
        let path: Vec<_> = self.up_from(exit).filter(|hop| hop.port != OWN_PORT).collect();
        request.hop_count = path.len() as u8;
        for (place, hop) in request.initial_path[1..].iter_mut().zip(path.iter().rev()) {
            *place = hop.port.0;
        }
        request
    }
}

//! One switch's part in a directed route (IBA 14.2.2).
//!
//! The hop pointer is 0 at the start of the route, `n` on its `n`th link in either direction, and
//! one more than the hop count at its far end. A stretch routed by LID may lie before the start
//! and another after the far end.

use bareib_infiniband::wire::smp::Smp;
use bareib_infiniband::{Lid, PortNumber};

use crate::wire::OWN_PORT;

const MAX_HOPS: u8 = 63;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hop {
    /// The packet has reached the node that it is meant for.
    Here,
    Port(PortNumber),
    /// The directed part is over, and the rest of the way is by LID.
    Lid(Lid),
}

/// Moves a packet through the switch. `None` if its route is impossible.
pub(super) fn advance(smp: &mut Smp, ingress: PortNumber, came_by_lid: bool) -> Option<Hop> {
    let (pointer, count) = (smp.hop_pointer, smp.hop_count);
    let at_an_end = pointer == 0 || pointer > count;
    let came_hop_by_hop = ingress != OWN_PORT && !came_by_lid;
    if count > MAX_HOPS || pointer > count + 1 || (at_an_end && came_hop_by_hop) {
        return None;
    }
    if smp.returning {
        smp.hop_pointer = pointer.saturating_sub(1);
        return match pointer {
            0 => Some(Hop::Here),
            1 => Some(leave_route(smp.route_source)),
            _ => cable(smp.return_path[usize::from(smp.hop_pointer)]),
        };
    }
    if pointer > count {
        return Some(Hop::Here);
    }
    if pointer > 0 {
        smp.return_path[usize::from(pointer)] = ingress.0;
    }
    smp.hop_pointer += 1;
    if pointer == count {
        return Some(leave_route(smp.route_destination));
    }
    cable(smp.initial_path[usize::from(smp.hop_pointer)])
}

fn leave_route(end: Lid) -> Hop {
    if end == Lid::PERMISSIVE { Hop::Here } else { Hop::Lid(end) }
}

fn cable(port: u8) -> Option<Hop> {
    (PortNumber(port) != OWN_PORT).then_some(Hop::Port(PortNumber(port)))
}

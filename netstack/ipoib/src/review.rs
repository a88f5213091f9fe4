//! The slow path, which keeps the parts of an interface in step with each other and the clock.

use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::Verbs;
use bareib_platform::{Instant, earliest};

use crate::Ipoib;
use crate::control::Control;
use crate::groups::Means;
use crate::neighbour::Context;
use crate::wire::PrivateData;

impl Ipoib {
    #[cold]
    pub(crate) fn review(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
    ) {
        let old_binding = self.bringup.binding;
        let standing = |this: &Self| this.bringup.link.ok().map(|it| (it.info, it.registration));
        let old_standing = standing(self);
        self.bringup.advance(now, &self.config, verbs, management);
        if standing(self) != old_standing {
            self.neighbours.sweep_at = Some(Instant::ZERO);
        }
        if let Some(old) = old_binding.filter(|&old| Some(old) != self.bringup.binding) {
            self.connections.close_incoming();
            for neighbour in self.neighbours.iter_mut() {
                neighbour.forget(management.port_mut(old.port), &mut self.connections);
            }
        }
        let link = self.bringup.link.ok().map(|uplink| uplink.info);
        let lifetimes_at =
            self.own.update(now, link, &self.config, &mut self.notices, &mut self.counters);
        if let Some(link) = link {
            self.connections.set_signature(PrivateData::offer(link.hardware).to_bytes());
            if let Some(free) = self.own.candidate4.take_if(|it| it.is_free(now)) {
                self.set_ipv4(Some(free.address), free.gateway);
            }
        }
        // Once so that neighbours see how their connections stand, and once to act on their wishes.
        self.connections.poll(verbs, management);
        let link_at = self.review_link(now, verbs, management);
        self.connections.poll(verbs, management);
        self.review_at = earliest([self.bringup.wake_at, lifetimes_at, link_at]);
    }

    fn review_link(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        management: &mut Management,
    ) -> Option<Instant> {
        let Self { config, neighbours, groups, own, heard, connections, .. } = self;
        let Ok(uplink) = &self.bringup.link else {
            neighbours.iter_mut().for_each(|neighbour| neighbour.way = None);
            groups.suspend(management);
            return None;
        };
        let (outbox, counters, notices) = (&mut self.outbox, &mut self.counters, &mut self.notices);
        let mut means = Means { now, verbs, outbox, counters, notices, uplink };
        let groups_at = groups.advance(own.groups(config), management, &mut means);

        let port = management.port_mut(uplink.info.port);
        if neighbours.sweep_at.is_some_and(|at| at <= now) {
            neighbours.remove_if(|neighbour| {
                let is_over = neighbour.expires_at() <= now && neighbour.waiting.is_empty();
                if is_over {
                    neighbour.forget(port, connections);
                }
                is_over
            });
            neighbours.wake_all();
            neighbours.sweep_at = None;
        }

        let control = &mut Control { means, groups };
        let own_at = own.advance(config, control);
        let mut cx =
            Context { control, port, connections, config, own, heard, lacks_connections: false };
        let (mut neighbours_at, mut expiry) = (None, neighbours.sweep_at);
        neighbours.visit_awake(|it| {
            cx.control.means.counters.neighbour_visits += 1;
            let wake_at = it.advance(&mut cx);
            neighbours_at = earliest([neighbours_at, wake_at]);
            expiry = earliest([expiry, Some(it.expires_at()).filter(|&at| at > now)]);
            wake_at.is_some() || !it.may_rest(now)
        });
        neighbours.sweep_at = expiry;
        if cx.lacks_connections {
            let idle =
                neighbours.iter_mut().filter(|it| it.is_connected() && it.active_until <= now);
            if let Some(idlest) = idle.min_by_key(|it| it.active_until) {
                idlest.disconnect(connections);
            }
        }
        if groups.iter_mut().any(|group| !group.waiting.is_empty()) {
            self.waiting_until = Some(Instant::ZERO);
        }
        earliest([groups_at, expiry, own_at, neighbours_at])
    }
}

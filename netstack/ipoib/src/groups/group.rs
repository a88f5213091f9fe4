//! One multicast group on one port, from its first join to its leave.

use core::time::Duration;

use bareib_infiniband::administration::{Query, QueryError};
use bareib_infiniband::management::Port;
use bareib_infiniband::verbs::{QpId, Verbs};
use bareib_infiniband::wire::sa::{JoinState, MemberRecord};
use bareib_infiniband::{Gid, PortNumber};
use bareib_platform::{Instant, earliest};

use super::{Membership, destination};
use crate::Notice;
use crate::bringup::Uplink;
use crate::neighbour::Waiting;
use crate::notice::Notices;
use crate::outbox::{Outbox, Way};
use crate::wire::Header;
use crate::{Counters, Frame};

/// How long after the last packet for it a group that we only send to is left.
const SENDER_EXPIRY: Duration = Duration::from_secs(30);
/// A group ends unannounced with its last listener, and may come back with another LID. So a
/// sender joins again this often.
const SENDER_REFRESH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Listener,
    Sender,
    Leaving,
}

/// What groups use of the interface, while its link is up.
pub(crate) struct Means<'a, V> {
    pub(crate) now: Instant,
    pub(crate) verbs: &'a mut V,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) counters: &'a mut Counters,
    pub(crate) notices: &'a mut Notices,
    pub(crate) uplink: &'a Uplink,
}

pub(crate) struct Group {
    pub(super) name: Gid,
    pub(super) port: PortNumber,
    pub(super) role: Role,
    pub(super) used_at: Instant,
    pub(super) membership: Membership,
    pub(crate) way: Option<Way>,
    pub(crate) waiting: Waiting,
    /// Whether we listen, and the group's packets reach us.
    pub(super) is_heard: bool,
    /// Whether a packet has wanted the group since we began to leave it.
    pub(super) is_recalled: bool,
    has_complained: bool,
    /// The leave that follows a listener's refused join.
    retraction: Query<MemberRecord>,
    /// Whether no leave has followed the last join yet.
    may_retract: bool,
}

impl Group {
    pub(super) fn new(name: Gid, port: PortNumber, role: Role, now: Instant) -> Self {
        Self {
            name,
            port,
            role,
            used_at: now,
            membership: Membership::default(),
            way: None,
            waiting: Waiting::default(),
            is_heard: false,
            is_recalled: false,
            has_complained: false,
            retraction: Query::default(),
            may_retract: false,
        }
    }

    /// Notes that a packet wants to go there. Returns whether `advance` should follow.
    #[inline]
    pub(super) fn touch(&mut self, now: Instant) -> bool {
        self.used_at = now;
        let is_due = self.role != Role::Listener && self.membership.is_due(now);
        if is_due {
            // Packets wait for the new answer, rather than fall to the old refusal.
            self.membership.outcome.take_if(|outcome| outcome.is_err());
        }
        self.is_recalled = self.role == Role::Leaving;
        is_due || self.is_recalled
    }

    /// Whether the group is known not to exist, which for a sender is no fault.
    pub(crate) fn lacks_listeners(&self) -> bool {
        self.role == Role::Sender
            && matches!(self.membership.outcome, Some(Err(QueryError::Refused(_))))
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.membership.outcome, Some(Err(_)))
    }

    /// Sends, queues or drops `frame`. Returns whether it waits.
    pub(crate) fn send(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        frame: Frame,
        outbox: &mut Outbox,
        counters: &mut Counters,
    ) -> bool {
        if self.has_failed() {
            outbox.discard(frame, self.drop_cause(counters));
            return false;
        }
        self.waiting.send(now, verbs, self.way.as_ref(), frame, outbox, counters)
    }

    pub(super) fn change_role(&mut self, role: Role, port: &mut Port) {
        if core::mem::replace(&mut self.role, role) != role {
            self.membership.suspend(port);
            self.membership.outcome = None;
        }
    }

    pub(super) fn suspend(&mut self, port: &mut Port) {
        self.membership.suspend(port);
        self.retraction.cancel(port);
        (self.way, self.is_heard) = (None, false);
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        now >= self.used_at + SENDER_EXPIRY && self.waiting.is_empty()
    }

    pub(super) fn leave(&mut self, port: &mut Port, means: &mut Means<'_, impl Verbs>) {
        self.waiting.discard(means.outbox, &mut means.counters.tx_unreachable);
        let asked = self.join_state();
        if self.role == Role::Listener {
            means.verbs.detach(means.uplink.qp, self.name);
        }
        let held = match self.membership.outcome.take() {
            Some(Ok(record)) => Some(record.join_state),
            Some(Err(QueryError::Refused(_))) => None,
            // The join may have been granted, and only its answer lost.
            _ => Some(asked),
        };
        self.suspend(port);
        (self.role, self.is_recalled) = (Role::Leaving, false);
        if let Some(held) = held {
            self.membership.query.leave(port, self.name, held);
        }
    }

    /// Whether the leave is over. However it ended, there is nothing more to be done.
    pub(super) fn has_left(&mut self, port: &mut Port) -> bool {
        self.membership.query.answer(port).is_ready() || !self.membership.query.is_open()
    }

    /// Takes every step that can be taken now, and returns when the next is due.
    pub(super) fn advance(
        &mut self,
        port: &mut Port,
        means: &mut Means<'_, impl Verbs>,
    ) -> Option<Instant> {
        let (now, uplink, is_listener) = (means.now, means.uplink, self.role == Role::Listener);
        self.membership.update(port, uplink.registration);
        self.retract_if_refused(port);
        // A sender that has had an answer asks again only when there is a packet to send.
        let is_eager = is_listener || self.membership.outcome.is_none();
        // A group that we created on an earlier manager's terms would refuse everyone else.
        let may_join = (!is_listener || uplink.is_group_current) && !self.retraction.is_open();
        if may_join && self.membership.is_due(if is_eager { now } else { self.used_at }) {
            let join_state = self.join_state();
            self.membership.attempt(now).join_like(port, self.name, join_state, &uplink.group);
            self.may_retract = is_listener;
        }
        if !is_listener {
            self.membership.join_at.get_or_insert(now + SENDER_REFRESH);
        }
        (self.way, self.is_heard) = (None, false);
        match self.membership.outcome {
            None => {}
            Some(Ok(record)) => {
                let mtu = record.mtu.bytes()? - Header::BYTES;
                self.way = Some(uplink.datagram_way(destination(&record), mtu));
                self.is_heard = is_listener && keep_attached(means.verbs, uplink.qp, self.name);
                self.has_complained = false;
            }
            Some(Err(cause)) => {
                let dropped = self.drop_cause(means.counters);
                self.waiting.discard(means.outbox, dropped);
                if is_listener && !core::mem::replace(&mut self.has_complained, true) {
                    let notice = Notice::JoinFailed { group: self.name, cause };
                    means.notices.push(notice, means.counters);
                }
            }
        }
        let expiry = Some(self.used_at + SENDER_EXPIRY).filter(|&at| !is_listener && at > now);
        earliest([self.membership.wake_at().filter(|_| is_eager && may_join), expiry])
    }

    /// A join that crossed a manager's restart may have created the group on outdated terms. It
    /// then refuses everyone, us included, for as long as our membership keeps it alive.
    fn retract_if_refused(&mut self, port: &mut Port) {
        // However the last leave has ended, the next join will tell.
        _ = self.retraction.answer(port);
        let is_refused = matches!(self.membership.outcome, Some(Err(QueryError::Refused(_))));
        if is_refused && !self.membership.query.is_open() && core::mem::take(&mut self.may_retract)
        {
            self.retraction.leave(port, self.name, JoinState::FULL_MEMBER);
        }
    }

    /// Whether the card has yet to attach the group, which no event announces.
    pub(super) fn is_attaching(&self) -> bool {
        self.role == Role::Listener && self.way.is_some() && !self.is_heard
    }

    fn join_state(&self) -> JoinState {
        match self.role {
            Role::Listener => JoinState::FULL_MEMBER,
            _ => JoinState::SEND_ONLY_NON_MEMBER,
        }
    }

    fn drop_cause<'c>(&self, counters: &'c mut Counters) -> &'c mut u64 {
        match self.lacks_listeners() {
            true => &mut counters.tx_no_listeners,
            false => &mut counters.tx_unreachable,
        }
    }
}

/// Whether `qp` receives `group`. A refusal is tried again, like a request that is under way.
pub(crate) fn keep_attached(verbs: &mut impl Verbs, qp: QpId, group: Gid) -> bool {
    let is_attached = verbs.is_attached(qp, group);
    if !is_attached {
        _ = verbs.attach(qp, group);
    }
    is_attached
}

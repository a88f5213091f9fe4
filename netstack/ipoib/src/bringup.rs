//! From an active port to a working link: the partition, the broadcast group, the queue pair.
//!
//! Each step compares what is with what should be, so any event may be followed by `advance`.

use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::administration::{Query, QueryError};
use bareib_infiniband::management::{Management, PORTS, Port};
use bareib_infiniband::verbs::{
    Destination, Event, GlobalRoute, LinkLayer, QpId, QpParameters, QpState, Verbs,
};
use bareib_infiniband::wire::sa::MemberRecord;
use bareib_infiniband::wire::smp::PortState;
use bareib_infiniband::{Gid, Lid, PKey, PortNumber, Qpn};
use bareib_platform::{Instant, earliest};

use crate::wire::{HardwareAddress, Header, broadcast_group};
use crate::{Config, DownReason, LinkInfo, LinkState, Mode};

const FIRST_JOIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_JOIN_BACKOFF: Duration = Duration::from_secs(4);
/// Keeps a queue pair that cannot start from occupying the firmware.
const RESTART_INTERVAL: Duration = Duration::from_millis(100);

/// Where on the subnet the interface sits. Nothing learned under one binding holds under another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    pub(crate) port: PortNumber,
    pkey_index: u16,
    pkey: PKey,
    gid: Gid,
}

/// What the rest of the interface needs from a link that is up.
#[derive(Clone, Copy)]
pub(crate) struct Uplink {
    pub(crate) info: LinkInfo,
    pub(crate) broadcast: Destination,
    /// The port's registration, under which paths are current.
    pub(crate) registration: u32,
}

pub(crate) struct Bringup {
    pub(crate) qp: QpId,
    pub(crate) link: Result<Uplink, DownReason>,
    pub(crate) binding: Option<Binding>,
    /// When `advance` has something to do that no event will announce.
    pub(crate) wake_at: Option<Instant>,
    card: Result<(), DownReason>,
    group: Result<MemberRecord, DownReason>,
    join: Query<MemberRecord>,
    /// The port's registration that the join is for.
    registration: Option<u32>,
    join_at: Option<Instant>,
    backoff: Duration,
    started_with: Option<QpParameters>,
    start_after: Instant,
    /// Whether the card has yet to attach the group, which no event announces.
    pub(crate) is_attaching: bool,
}

impl Bringup {
    pub(crate) fn new(qp: QpId) -> Self {
        Self {
            qp,
            link: Err(DownReason::CardStarting),
            binding: None,
            wake_at: None,
            card: Err(DownReason::CardStarting),
            group: Err(DownReason::Joining),
            join: Query::default(),
            registration: None,
            join_at: None,
            backoff: FIRST_JOIN_BACKOFF,
            started_with: None,
            start_after: Instant::ZERO,
            is_attaching: false,
        }
    }

    pub(crate) fn state(&self) -> LinkState {
        self.link.map_or_else(LinkState::Down, |uplink| LinkState::Up(uplink.info))
    }

    pub(crate) fn handle_event(&mut self, event: &Event) {
        match event {
            Event::Started => self.card = Ok(()),
            Event::Failed(_) => self.card = Err(DownReason::CardFailed),
            _ => {}
        }
    }

    pub(crate) fn advance(
        &mut self,
        now: Instant,
        config: &Config,
        verbs: &mut impl Verbs,
        management: &mut Management,
    ) {
        (self.wake_at, self.is_attaching) = (None, false);
        let chosen = self.card.and_then(|()| self.choose_port(config, verbs, management));
        let binding = chosen.ok().map(|(binding, ..)| binding);
        if let Some(old) = self.binding.filter(|&old| Some(old) != binding) {
            self.join.cancel(management.port_mut(old.port));
            (self.group, self.registration) = (Err(DownReason::Joining), None);
        }
        // A port that is down keeps its binding, so that a pulled cable costs no neighbour.
        self.binding = binding.or(self.binding);
        self.link = chosen.and_then(|(binding, lid, registration)| {
            self.keep_joined(now, management.port_mut(binding.port), binding, registration);
            let group = self.group?;
            self.keep_attached(now, verbs, binding, &group)?;
            let hardware = HardwareAddress {
                connected: config.mode == Mode::Connected,
                qpn: verbs.qpn(self.qp),
                gid: binding.gid,
            };
            let datagram_mtu = group.mtu.bytes().ok_or(DownReason::Joining)? - Header::BYTES;
            let Binding { port, pkey, .. } = binding;
            let info = LinkInfo { port, lid, pkey, hardware, datagram_mtu };
            Ok(Uplink { info, broadcast: broadcast(&group), registration })
        });
    }

    /// The port in use while that works, else any that does; or the nearest miss.
    fn choose_port(
        &self,
        config: &Config,
        verbs: &impl Verbs,
        management: &Management,
    ) -> Result<(Binding, Lid, u32), DownReason> {
        let mut ports = PORTS;
        ports.sort_unstable_by_key(|&port| (self.binding.is_none_or(|it| it.port != port), port));
        let allowed = ports.into_iter().filter(|&port| config.port.is_none_or(|only| only == port));
        let examined = allowed.map(|port| examine(verbs, management.port(port), config.pkey));
        let best = examined.min_by_key(|outcome| match outcome {
            Ok(_) => 0,
            Err(DownReason::NoPartition(..)) => 1,
            Err(DownReason::NoManager(_)) => 2,
            Err(DownReason::CardStarting) => 3,
            Err(DownReason::NoCable(_)) => 4,
            Err(DownReason::Ethernet(_)) => 5,
            Err(_) => 6,
        });
        best.unwrap_or(Err(DownReason::NoSuchPort(config.port.unwrap_or_default())))
    }

    fn keep_joined(&mut self, now: Instant, port: &mut Port, binding: Binding, registration: u32) {
        if self.registration.replace(registration) != Some(registration) {
            self.join.cancel(port);
            (self.join_at, self.backoff) = (Some(now), FIRST_JOIN_BACKOFF);
        }
        match self.join.answer(port) {
            Poll::Pending => {}
            Poll::Ready(Ok(group)) => (self.group, self.join_at) = (Ok(group), None),
            // The switches still forward the group while their manager is away.
            Poll::Ready(Err(QueryError::NoAnswer)) if self.group.is_ok() => {}
            Poll::Ready(Err(cause)) => {
                self.group = Err(DownReason::JoinFailed { pkey: binding.pkey.full(), cause });
            }
        }
        if self.join.is_open() {
            return;
        }
        if self.join_at.is_some_and(|at| at <= now) {
            self.join.join(port, broadcast_group(binding.pkey), binding.pkey.full());
            self.join_at = Some(now + self.backoff);
            self.backoff = MAX_JOIN_BACKOFF.min(self.backoff * 2);
        }
        self.wake_at = self.join_at;
    }

    fn keep_attached(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        binding: Binding,
        group: &MemberRecord,
    ) -> Result<(), DownReason> {
        let wanted = QpParameters::datagram(binding.port, binding.pkey_index, group.qkey);
        match verbs.qp_state(self.qp) {
            QpState::Stopped => {
                if now >= self.start_after {
                    self.start_after = now + RESTART_INTERVAL;
                    self.started_with = verbs.start_qp(self.qp, wanted).ok().map(|()| wanted);
                }
                self.wake_at = earliest([self.wake_at, Some(self.start_after)]);
            }
            QpState::Stopping => {}
            QpState::Starting if self.started_with == Some(wanted) => {}
            QpState::Ready if self.started_with == Some(wanted) => {
                if verbs.is_attached(self.qp, group.group) {
                    return Ok(());
                }
                // A refusal is tried again, like a request that is still under way.
                _ = verbs.attach(self.qp, group.group);
                self.is_attaching = true;
            }
            _ => verbs.stop_qp(self.qp),
        }
        Err(DownReason::Joining)
    }
}

/// The binding, LID and registration of a port that is fit for use.
fn examine(
    verbs: &impl Verbs,
    port: &Port,
    wanted: PKey,
) -> Result<(Binding, Lid, u32), DownReason> {
    let number = port.number();
    match verbs.link_layer(number) {
        Some(LinkLayer::InfiniBand) => {}
        Some(_) => return Err(DownReason::Ethernet(number)),
        None => return Err(DownReason::NoSuchPort(number)),
    }
    let attributes = port.attributes().ok_or(DownReason::CardStarting)?;
    match attributes.port.state {
        PortState::ACTIVE => {}
        PortState::INIT | PortState::ARMED => return Err(DownReason::NoManager(number)),
        _ => return Err(DownReason::NoCable(number)),
    }
    let (pkey_index, pkey) =
        attributes.find_pkey(wanted).ok_or(DownReason::NoPartition(number, wanted.full()))?;
    let binding = Binding { port: number, pkey_index, pkey, gid: attributes.gid() };
    Ok((binding, attributes.port.lid, attributes.registration))
}

fn broadcast(group: &MemberRecord) -> Destination {
    let MemberRecord { group: gid, traffic_class, flow_label, hop_limit, .. } = *group;
    let mut destination =
        Destination::new(group.lid, Qpn::MULTICAST, group.qkey, group.service_level);
    destination.rate = group.rate;
    destination.global = Some(GlobalRoute { gid, traffic_class, flow_label, hop_limit });
    destination
}

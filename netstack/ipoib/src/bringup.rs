//! From an active port to a working link: the partition, the broadcast group, the queue pair.
//!
//! Each step compares what is with what should be, so any event may be followed by `advance`.

use core::time::Duration;

use bareib_infiniband::administration::Query;
use bareib_infiniband::management::{Management, PORTS, Port};
use bareib_infiniband::verbs::{Destination, Event, LinkLayer, QpId, QpParameters, QpState, Verbs};
use bareib_infiniband::wire::sa::{JoinState, MemberRecord};
use bareib_infiniband::wire::smp::PortState;
use bareib_infiniband::{Gid, Lid, PKey, PortNumber};
use bareib_platform::{Instant, earliest};

use crate::groups::{Membership, destination, keep_attached};
use crate::outbox::Way;
use crate::wire::{HardwareAddress, Header, broadcast_group};
use crate::{Config, DownReason, LinkInfo, LinkState, Mode};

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
    pub(crate) qp: QpId,
    /// The broadcast group, on which all others are modelled.
    pub(crate) group: MemberRecord,
    /// Whether that is how the present manager has it, and not only how an earlier one did.
    pub(crate) is_group_current: bool,
    /// The port's registration, under which paths are current.
    pub(crate) registration: u32,
}

impl Uplink {
    pub(crate) fn datagram_way(&self, destination: Destination, mtu: usize) -> Way {
        Way { qp: self.qp, destination: Some(destination), mtu: mtu.min(self.info.datagram_mtu) }
    }

    pub(crate) fn broadcast_way(&self) -> Way {
        self.datagram_way(destination(&self.group), usize::MAX)
    }
}

pub(crate) struct Bringup {
    pub(crate) qp: QpId,
    pub(crate) link: Result<Uplink, DownReason>,
    pub(crate) binding: Option<Binding>,
    /// When `advance` has something to do that no event will announce.
    pub(crate) wake_at: Option<Instant>,
    card: Result<(), DownReason>,
    membership: Membership,
    /// Leaving the broadcast group on the port that we have moved away from.
    departure: Option<(PortNumber, Query<MemberRecord>)>,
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
            membership: Membership::default(),
            departure: None,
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
            self.membership.suspend(management.port_mut(old.port));
            self.membership.outcome = None;
        }
        self.leave_former_port(binding, management);
        // A port that is down keeps its binding, so that a pulled cable costs no neighbour.
        self.binding = binding.or(self.binding);
        self.link = chosen.and_then(|(binding, lid, registration)| {
            let port = management.port_mut(binding.port);
            let group = self.keep_joined(now, port, binding.pkey.full(), registration)?;
            self.keep_attached(now, verbs, binding, &group)?;
            let hardware = HardwareAddress {
                connected: config.mode == Mode::Connected,
                qpn: verbs.qpn(self.qp),
                gid: binding.gid,
            };
            let datagram_mtu = group.mtu.bytes().ok_or(DownReason::Joining)? - Header::BYTES;
            let datagram_mtu = datagram_mtu.min(config.mtu);
            let Binding { port, pkey, .. } = binding;
            let info = LinkInfo { port, lid, pkey, hardware, datagram_mtu };
            let is_group_current = self.membership.is_current;
            Ok(Uplink { info, qp: self.qp, group, is_group_current, registration })
        });
    }

    /// Otherwise the switch would go on sending every broadcast there.
    fn leave_former_port(&mut self, new: Option<Binding>, management: &mut Management) {
        let former = self.binding.filter(|old| new.is_some_and(|new| new.port != old.port));
        if let Some((port, query)) = &mut self.departure {
            let port = management.port_mut(*port);
            // However it has ended, there is nothing more to be done.
            _ = query.answer(port);
            if former.is_some() {
                query.cancel(port);
            }
        }
        if let Some(Binding { port, pkey, .. }) = former {
            let (_, query) = self.departure.insert((port, Query::default()));
            let group = broadcast_group(pkey.full());
            query.leave(management.port_mut(port), group, JoinState::FULL_MEMBER);
        }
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

    fn keep_joined(
        &mut self,
        now: Instant,
        port: &mut Port,
        pkey: PKey,
        registration: u32,
    ) -> Result<MemberRecord, DownReason> {
        self.membership.update(port, registration);
        if self.membership.is_due(now) {
            self.membership.attempt(now).join(port, broadcast_group(pkey), pkey);
        }
        self.wake_at = self.membership.wake_at();
        let outcome = self.membership.outcome.ok_or(DownReason::Joining)?;
        outcome.map_err(|cause| DownReason::JoinFailed { pkey, cause })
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
                if keep_attached(verbs, self.qp, group.group) {
                    return Ok(());
                }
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

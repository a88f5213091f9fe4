//! Seeded loss and delay, by link and by class of packet.

use std::collections::BTreeMap;
use std::time::Duration;

use bareib_infiniband::wire::mad::Class;
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::{PortNumber, Qpn};
use bareib_platform::Instant;

use crate::topology::SwitchPort;
use crate::{AdapterId, Counters};

/// The longest delay of one impairment.
pub const MAX_DELAY: Duration = Duration::from_secs(60);
/// About 33 MiB of the largest packets, for the whole fabric.
const MAX_HELD_PACKETS: usize = 8192;

/// Which packets an [`Impairment`] touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PacketClass {
    /// Every packet.
    #[default]
    All,
    /// Subnet management packets.
    Smp,
    /// Requests to the subnet administrator, and its responses.
    Sa,
    /// Communication management.
    Cm,
    /// Packets for a multicast LID.
    Multicast,
    /// Datagrams, multicast ones included, that are not for QP0 or QP1.
    Ud,
    /// Packets of reliable connections, acknowledgements included.
    Rc,
}

impl PacketClass {
    /// Whether a packet, from its LRH to its VCRC, belongs to the class.
    pub fn contains(self, packet: &[u8]) -> bool {
        let Ok(Packet { lrh, bth, deth, payload, .. }) = Packet::parse(packet) else {
            return self == Self::All;
        };
        let is_for = |qpn| deth.is_some() && bth.destination == qpn;
        let is_of =
            |class: Class| is_for(Qpn::GENERAL_SERVICES) && payload.get(1) == Some(&class.0);
        match self {
            Self::All => true,
            Self::Smp => is_for(Qpn::SUBNET_MANAGEMENT),
            Self::Sa => is_of(Class::SUBNET_ADMINISTRATION),
            Self::Cm => is_of(Class::COMMUNICATION),
            Self::Multicast => lrh.destination.is_multicast(),
            Self::Ud => deth.is_some() && bth.destination > Qpn::GENERAL_SERVICES,
            Self::Rc => deth.is_none(),
        }
    }
}

/// Loss and delay for one class of packets, on one link or on all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// The cable in this port, in both directions. With `None`, each packet is judged once, on
    /// its first cable.
    pub link: Option<(AdapterId, PortNumber)>,
    /// The packets that it touches.
    pub class: PacketClass,
    /// The chance that a packet is lost, from 0 to 1.
    pub loss: f64,
    /// How long the others are held, up to [`MAX_DELAY`].
    pub delay: Duration,
    /// The same seed loses the same packets of the same traffic.
    pub seed: u64,
}

impl Impairment {
    /// Touches `class` on every link, and does nothing to it yet.
    pub fn of(class: PacketClass) -> Self {
        Self { class, ..Self::default() }
    }

    /// Only on the cable in one port.
    #[must_use]
    pub fn on_link(self, id: AdapterId, port: PortNumber) -> Self {
        Self { link: Some((id, port)), ..self }
    }

    /// Loses each packet with the chance `loss`.
    #[must_use]
    pub fn losing(self, loss: f64, seed: u64) -> Self {
        Self { loss, seed, ..self }
    }

    /// Holds each packet for `delay`.
    #[must_use]
    pub fn delaying(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

/// Why an [`Impairment`] is refused.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ImpairmentError {
    /// The loss is not a chance.
    #[error("a loss of {0} is not between 0 and 1")]
    Loss(f64),
    /// The delay is beyond [`MAX_DELAY`].
    #[error("a delay of {0:?} is beyond the limit of {MAX_DELAY:?}")]
    Delay(Duration),
}

/// A packet's way along the cable in a switch port.
#[derive(Clone, Copy)]
pub(crate) enum Leg {
    ToSwitch(SwitchPort),
    ToAdapter(SwitchPort),
}

/// Where a packet is about to travel.
#[derive(Clone, Copy)]
pub(crate) struct Crossing {
    pub(crate) link: (AdapterId, PortNumber),
    pub(crate) leg: Leg,
    pub(crate) is_first: bool,
}

#[derive(Default)]
pub(crate) struct Impairments {
    rules: Vec<(Impairment, fastrand::Rng)>,
    /// By the time of release, then in the order of arrival.
    held: BTreeMap<(Instant, u64), (Leg, Vec<u8>)>,
    arrivals: u64,
}

impl Impairments {
    pub(crate) fn set(&mut self, new: Impairment) -> Result<(), ImpairmentError> {
        if !(0.0..=1.0).contains(&new.loss) {
            return Err(ImpairmentError::Loss(new.loss));
        }
        if new.delay > MAX_DELAY {
            return Err(ImpairmentError::Delay(new.delay));
        }
        self.rules.retain(|(old, _)| (old.link, old.class) != (new.link, new.class));
        if new.loss > 0.0 || !new.delay.is_zero() {
            self.rules.push((new, fastrand::Rng::with_seed(new.seed)));
        }
        Ok(())
    }

    pub(crate) fn clear(&mut self) {
        self.rules.clear();
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether the packet crosses now. If not, it is lost or held.
    #[cold]
    pub(crate) fn passes(
        &mut self,
        now: Instant,
        crossing: Crossing,
        packet: &[u8],
        counters: &mut Counters,
    ) -> bool {
        let mut delay = Duration::ZERO;
        for (rule, random) in &mut self.rules {
            let is_here = rule.link.map_or(crossing.is_first, |link| link == crossing.link);
            if is_here && rule.class.contains(packet) {
                if random.f64() < rule.loss {
                    counters.dropped_by_loss += 1;
                    return false;
                }
                delay += rule.delay;
            }
        }
        if delay.is_zero() {
            return true;
        }
        if self.held.len() < MAX_HELD_PACKETS {
            counters.delayed_packets += 1;
            self.arrivals += 1;
            self.held.insert((now + delay, self.arrivals), (crossing.leg, packet.to_vec()));
        } else {
            counters.dropped_delay_full += 1;
        }
        false
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.held.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Option<(Leg, Vec<u8>)> {
        self.held.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

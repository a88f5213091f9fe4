//! Seeded loss, delay and limits of rate, by link and by class of packet.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bareib_infiniband::wire::mad::Class;
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::{PortNumber, Qpn};
use bareib_platform::Instant;

use crate::tap::Origin;
use crate::topology::{SwitchPort, TrunkId};
use crate::{AdapterId, Counters};

/// The longest delay of one impairment.
pub const MAX_DELAY: Duration = Duration::from_secs(60);
/// The rates that a link can be given, in bits per second.
pub const RATES: RangeInclusive<u64> = 1_000_000..=1_000_000_000_000;
/// How much a slowed link queues before it holds back the senders, as flow control does.
const BUFFER_TIME: Duration = Duration::from_millis(1);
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
    /// Packets of unreliable connections.
    Uc,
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
            Self::Rc => deth.is_none() && !bth.opcode.is_unreliable_connected(),
            Self::Uc => bth.opcode.is_unreliable_connected(),
        }
    }
}

/// Loss, delay and a rate for one class of packets, on one link or on all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// The cable in this port, in both directions. With `None`, each packet is judged once, on
    /// its first cable.
    pub link: Option<(AdapterId, PortNumber)>,
    /// In place of `link`, a cable between two switches. It spares subnet management packets.
    pub trunk: Option<TrunkId>,
    /// The packets that it touches.
    pub class: PacketClass,
    /// The chance that a packet is lost, from 0 to 1.
    pub loss: f64,
    /// How long the others are held, up to [`MAX_DELAY`].
    pub delay: Duration,
    /// Bits per second in each direction, within [`RATES`]. Senders wait, and nothing is lost.
    pub rate: Option<u64>,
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
        Self { link: Some((id, port)), trunk: None, ..self }
    }

    /// Only on one cable between two switches.
    #[must_use]
    pub fn on_trunk(self, trunk: TrunkId) -> Self {
        Self { link: None, trunk: Some(trunk), ..self }
    }

    /// Carries no more than this many bits per second.
    #[must_use]
    pub fn limited_to(self, rate: u64) -> Self {
        Self { rate: Some(rate), ..self }
    }

    fn place(&self) -> Option<Place> {
        self.trunk.map(Place::Trunk).or(self.link.map(|(id, port)| Place::Cable(id, port)))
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
    /// The rate is outside [`RATES`].
    #[error("a rate of {0} bit/s is not between 1 Mbit/s and 1000 Gbit/s")]
    Rate(u64),
}

/// A packet's way along the cable in a switch port.
#[derive(Clone, Copy)]
pub(crate) enum Leg {
    ToSwitch(SwitchPort, Origin),
    ToAdapter(SwitchPort),
}

impl Leg {
    pub(crate) fn switch_port(self) -> SwitchPort {
        let (Self::ToSwitch(end, _) | Self::ToAdapter(end)) = self;
        end
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Cable(AdapterId, PortNumber),
    Trunk(TrunkId),
}

/// Where a packet is about to travel.
#[derive(Clone, Copy)]
pub(crate) struct Crossing {
    pub(crate) place: Place,
    pub(crate) leg: Leg,
    pub(crate) is_first: bool,
}

pub(crate) struct Held {
    pub(crate) leg: Leg,
    pub(crate) sender: Option<AdapterId>,
    pub(crate) packet: Vec<u8>,
}

struct Rule {
    impairment: Impairment,
    random: fastrand::Rng,
    /// By switch port, and by whether packets go into it: until when the rate keeps that way busy.
    busy_until: BTreeMap<(SwitchPort, bool), Instant>,
}

#[derive(Default)]
pub(crate) struct Impairments {
    rules: Vec<Rule>,
    /// By the time of release, then in the order of arrival.
    held: BTreeMap<(Instant, u64), Held>,
    arrivals: u64,
    /// The adapter that has sent the packet in hand.
    pub(crate) sender: Option<AdapterId>,
}

impl Impairments {
    pub(crate) fn set(&mut self, new: Impairment) -> Result<(), ImpairmentError> {
        if !(0.0..=1.0).contains(&new.loss) {
            return Err(ImpairmentError::Loss(new.loss));
        }
        if new.delay > MAX_DELAY {
            return Err(ImpairmentError::Delay(new.delay));
        }
        if let Some(rate) = new.rate.filter(|rate| !RATES.contains(rate)) {
            return Err(ImpairmentError::Rate(rate));
        }
        let scope = |impairment: &Impairment| (impairment.place(), impairment.class);
        self.rules.retain(|old| scope(&old.impairment) != scope(&new));
        if new.loss > 0.0 || !new.delay.is_zero() || new.rate.is_some() {
            let random = fastrand::Rng::with_seed(new.seed);
            self.rules.push(Rule { impairment: new, random, busy_until: BTreeMap::new() });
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

    /// Whether the packet crosses now, rather than being lost or held, and from when on its sender
    /// may send another.
    #[cold]
    pub(crate) fn judge(
        &mut self,
        now: Instant,
        Crossing { place, leg, is_first }: Crossing,
        packet: &[u8],
        counters: &mut Counters,
    ) -> (bool, Instant) {
        let (mut sent_at, mut delay) = (now, Duration::ZERO);
        for Rule { impairment, random, busy_until } in &mut self.rules {
            if impairment.place().map_or(is_first, |own| own == place)
                && impairment.class.contains(packet)
            {
                if random.f64() < impairment.loss {
                    counters.dropped_by_loss += 1;
                    return (false, Instant::ZERO);
                }
                delay += impairment.delay;
                if let Some(rate) = impairment.rate {
                    let way = (leg.switch_port(), matches!(leg, Leg::ToSwitch(..)));
                    let busy_until = busy_until.entry(way).or_default();
                    let nanos = (packet.len() as u64 * 8_000_000_000).div_ceil(rate);
                    *busy_until = now.max(*busy_until) + Duration::from_nanos(nanos);
                    sent_at = sent_at.max(*busy_until);
                }
            }
        }
        let due = sent_at + delay;
        if due == now {
            return (true, Instant::ZERO);
        }
        if self.held.len() < MAX_HELD_PACKETS {
            counters.delayed_packets += 1;
            self.arrivals += 1;
            let held = Held { leg, sender: self.sender, packet: packet.to_vec() };
            self.held.insert((due, self.arrivals), held);
        } else {
            counters.dropped_delay_full += 1;
        }
        // Half of the buffer drains meanwhile, so that the sender wakes to more than one packet.
        let backlog = sent_at - now;
        let pause = if backlog > BUFFER_TIME { backlog - BUFFER_TIME / 2 } else { Duration::ZERO };
        (false, now + pause)
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.held.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Option<Held> {
        self.held.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

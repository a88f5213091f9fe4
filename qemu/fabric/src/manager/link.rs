//! What a link, a path or a group can carry, and how a request constrains that.

use bareib_infiniband::Mtu;
use bareib_infiniband::wire::sa::{Rate, Selector};
use bareib_infiniband::wire::smp::PortInfo;

/// Each rate code up to EDR, in Mbit/s.
const RATES: [(Rate, u32); 17] = [
    (Rate(2), 2_500),
    (Rate(5), 5_000),
    (Rate(3), 10_000),
    (Rate(11), 14_000),
    (Rate(6), 20_000),
    (Rate(15), 25_000),
    (Rate(4), 30_000),
    (Rate(7), 40_000),
    (Rate(12), 56_000),
    (Rate(8), 60_000),
    (Rate(9), 80_000),
    (Rate(16), 100_000),
    (Rate(13), 112_000),
    (Rate(10), 120_000),
    (Rate(14), 168_000),
    (Rate(17), 200_000),
    (Rate(18), 300_000),
];

/// A code that stands for an amount.
pub(super) trait Measure: Copy {
    /// Every valid code, from the least amount to the greatest.
    fn ascending() -> impl Iterator<Item = Self>;
    fn amount(self) -> Option<u32>;
}

impl Measure for Mtu {
    fn ascending() -> impl Iterator<Item = Self> {
        (Self::BYTES_256.0..=Self::BYTES_4096.0).map(Self)
    }

    fn amount(self) -> Option<u32> {
        self.bytes().map(|bytes| bytes as u32)
    }
}

impl Measure for Rate {
    fn ascending() -> impl Iterator<Item = Self> {
        RATES.into_iter().map(|(rate, _)| rate)
    }

    fn amount(self) -> Option<u32> {
        RATES.into_iter().find(|&(rate, _)| rate == self).map(|(_, mbits)| mbits)
    }
}

/// What a request asks of an MTU or a rate.
#[derive(Clone, Copy)]
pub(super) struct Wish<T>(Selector, T);

impl<T: Measure> Wish<T> {
    /// `meant` says whether the request's component mask names the field.
    pub(super) fn new(meant: bool, selector: Selector, value: T) -> Self {
        Self(if meant { selector } else { Selector::BEST }, value)
    }

    fn allows(self, value: T) -> bool {
        match (self.0, self.1.amount()) {
            (Selector::BEST, _) => true,
            (_, None) => false,
            (Selector::GREATER, wanted) => value.amount() > wanted,
            (Selector::LESS, wanted) => value.amount() < wanted,
            (_, wanted) => value.amount() == wanted,
        }
    }

    fn best_within(self, limit: T) -> Option<T> {
        T::ascending().filter(|it| it.amount() <= limit.amount() && self.allows(*it)).last()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link {
    pub(super) mtu: Mtu,
    pub(super) rate: Rate,
}

impl Link {
    /// The link between two ports. `None` if either reports a reserved code.
    pub(super) fn between(one: &PortInfo, other: &PortInfo) -> Option<Self> {
        Some(Self::of(one)?.common(Self::of(other)?))
    }

    fn of(port: &PortInfo) -> Option<Self> {
        let lanes = match port.width_active {
            1 => 1,
            2 => 4,
            4 => 8,
            8 => 12,
            _ => return None,
        };
        // A port at an extended speed reports QDR here, which is all that the switch offers.
        let lane_mbits = match port.speed_active {
            speed @ (1 | 2 | 4) => 2_500 * u32::from(speed),
            _ => return None,
        };
        let rate = Rate::ascending().find(|rate| rate.amount() == Some(lanes * lane_mbits))?;
        port.mtu_capacity.bytes().map(|_| Self { mtu: port.mtu_capacity, rate })
    }

    /// What both can carry.
    pub(super) fn common(self, other: Self) -> Self {
        let rate = std::cmp::min_by_key(self.rate, other.rate, |rate| rate.amount());
        Self { mtu: self.mtu.min(other.mtu), rate }
    }

    pub(super) fn satisfies(self, (mtu, rate): (Wish<Mtu>, Wish<Rate>)) -> bool {
        mtu.allows(self.mtu) && rate.allows(self.rate)
    }

    /// The most that this link offers within what is asked.
    pub(super) fn best(self, (mtu, rate): (Wish<Mtu>, Wish<Rate>)) -> Option<Self> {
        Some(Self { mtu: mtu.best_within(self.mtu)?, rate: rate.best_within(self.rate)? })
    }
}

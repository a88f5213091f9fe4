//! What a test has measured.

use core::time::Duration;

/// Bytes that were delivered within a span, which counts from the start of a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub(crate) from: Duration,
    pub(crate) to: Duration,
    pub(crate) bytes: u64,
    pub(crate) datagrams: Datagrams,
    /// How many segments a TCP sender has sent again, if that is known.
    pub(crate) retransmits: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Datagrams {
    /// It was TCP.
    #[default]
    None,
    Sent(u64),
    Received(Reception),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reception {
    /// How many the receiver knows to have been sent.
    pub(crate) expected: u64,
    pub(crate) lost: u64,
    /// iperf3's results do not say.
    pub(crate) out_of_order: Option<u64>,
    pub(crate) jitter: Duration,
}

impl Transfer {
    pub(crate) fn new(time: Duration, bytes: u64) -> Self {
        Self { to: time, bytes, ..Self::default() }
    }

    /// The total of streams that ran side by side in one direction. Its jitter is their mean.
    pub(crate) fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let (mut sum, mut count) = (Self::default(), 0);
        for part in parts {
            sum = Self { to: sum.to.max(part.to), ..part.combine(sum, u64::saturating_add) };
            count += 1;
        }
        if let Datagrams::Received(reception) = &mut sum.datagrams {
            reception.jitter /= count;
        }
        sum
    }

    /// What has been added to `earlier`. Jitter stays the latest estimate.
    pub(crate) fn since(self, mut earlier: Self) -> Self {
        if let Datagrams::Received(reception) = &mut earlier.datagrams {
            reception.jitter = Duration::ZERO;
        }
        Self { from: earlier.to, ..self.combine(earlier, u64::saturating_sub) }
    }

    pub(crate) fn time(self) -> Duration {
        self.to.saturating_sub(self.from)
    }

    /// Joins each count with `other`'s, and adds up their jitter.
    fn combine(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        let datagrams = match (self.datagrams, other.datagrams) {
            (Datagrams::Sent(own), Datagrams::Sent(other)) => Datagrams::Sent(join(own, other)),
            (Datagrams::Received(own), Datagrams::Received(other)) => {
                Datagrams::Received(Reception {
                    expected: join(own.expected, other.expected),
                    lost: join(own.lost, other.lost),
                    out_of_order: own.out_of_order.zip(other.out_of_order).map(|(a, b)| join(a, b)),
                    jitter: own.jitter.saturating_add(other.jitter),
                })
            }
            (own, _) => own,
        };
        let retransmits = self.retransmits.map(|own| join(own, other.retransmits.unwrap_or(0)));
        Self { bytes: join(self.bytes, other.bytes), datagrams, retransmits, ..self }
    }
}

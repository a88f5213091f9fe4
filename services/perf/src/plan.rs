//! What a test is to do, whether a command line or a peer has asked for it.

use core::time::Duration;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Who sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Direction {
    #[default]
    FromClient,
    FromServer,
    /// The client's streams come first, and then as many of the server's.
    Both,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Whether this machine is the server.
    pub(crate) is_server: bool,
    pub(crate) direction: Direction,
    /// How many streams go in each direction that is used.
    pub(crate) parallel: usize,
    pub(crate) udp: bool,
    /// The size of a datagram or a request, or the most that is written to TCP at once.
    pub(crate) message_bytes: usize,
    /// The most that a TCP sender leaves unacknowledged, if that is less than its buffer.
    pub(crate) window_bytes: Option<usize>,
    pub(crate) nodelay: bool,
    /// The rate of each stream. Zero for no limit.
    pub(crate) bits_per_second: u64,
    /// How many messages leave together under that rate. Zero counts as one.
    pub(crate) burst: u64,
    /// After how many messages a sending stream stops.
    pub(crate) messages: Option<u64>,
}

impl Plan {
    pub(crate) fn streams(&self) -> usize {
        self.parallel.saturating_mul(if self.direction == Direction::Both { 2 } else { 1 })
    }

    /// Whether this machine is the sender of a stream.
    #[inline]
    pub(crate) fn sends(&self, stream: usize) -> bool {
        let is_from_server = match self.direction {
            Direction::FromClient => false,
            Direction::FromServer => true,
            Direction::Both => stream >= self.parallel,
        };
        is_from_server == self.is_server
    }

    /// How many messages each stream should have sent after `time`. The first burst is due at once.
    #[inline]
    pub(crate) fn due(&self, time: Duration) -> u64 {
        let paced = match u128::from(self.bits_per_second) {
            0 => u64::MAX,
            rate => {
                let bursts = time.as_nanos() * rate / self.burst_bit_nanos() + 1;
                u64::try_from(bursts).unwrap_or(u64::MAX).saturating_mul(self.burst.max(1))
            }
        };
        self.messages.map_or(paced, |most| most.min(paced))
    }

    /// How long `count` messages take at the planned rate, in whole bursts.
    pub(crate) fn time_for(&self, count: u64) -> Duration {
        let bursts = u128::from(count.div_ceil(self.burst.max(1)));
        let nanos = match u128::from(self.bits_per_second) {
            0 => 0,
            rate => bursts.saturating_mul(self.burst_bit_nanos()).div_ceil(rate),
        };
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    /// When the message after `due` others is to leave, if it waits for its time.
    pub(crate) fn next_after(&self, due: u64) -> Option<Duration> {
        (self.bits_per_second > 0 && Some(due) != self.messages).then(|| self.time_for(due))
    }

    /// What the streams of one direction move together, if the test goes by size.
    pub(crate) fn total_bytes(&self) -> Option<u64> {
        let stream_bytes = self.messages?.saturating_mul(self.message_bytes as u64);
        Some(stream_bytes.saturating_mul(self.parallel as u64))
    }

    /// How many nanoseconds a burst takes at one bit a second.
    fn burst_bit_nanos(&self) -> u128 {
        self.message_bytes as u128 * u128::from(self.burst.max(1)) * 8 * NANOS_PER_SECOND
    }

    /// The streams of each direction that is used.
    pub(crate) fn groups(&self) -> impl Iterator<Item = core::ops::Range<usize>> + use<> {
        let parallel = self.parallel.max(1);
        (0..self.streams()).step_by(parallel).map(move |first| first..first + parallel)
    }
}

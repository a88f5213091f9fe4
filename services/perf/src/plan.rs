//! What a test is to do, whether a command line or a peer has asked for it.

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
    /// The rate of each UDP stream. Zero for no limit.
    pub(crate) bits_per_second: u64,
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

    /// The streams of each direction that is used.
    pub(crate) fn groups(&self) -> impl Iterator<Item = core::ops::Range<usize>> + use<> {
        let parallel = self.parallel.max(1);
        (0..self.streams()).step_by(parallel).map(move |first| first..first + parallel)
    }
}

//! How large a test can be, and what that takes.

use bareib_rdma::{Access, PoolConfig, RequestSize};

use crate::Error;
use crate::verbs::{Layout, MAX_DEPTH, PORT, RECEIVE_DEPTH};

/// The most that a card takes in one message.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1 << 30;
pub(crate) const MAX_QUEUE_PAIRS: usize = 128;
/// The last size of the stock programs' `-a`.
pub(crate) const USUAL_MESSAGE_BYTES: usize = 8 << 20;
/// A generous share for a queue pair's rings, its records and its completions.
const QUEUE_PAIR_BYTES: usize = 352 << 10;
/// A test that has to find out its transport takes two.
pub(crate) const LEAST_QUEUE_PAIRS: usize = 2;

const MARGIN_BYTES: usize = 24 << 20;
/// With so few queue pairs the machine is short of memory, and they get shorter queues.
const SHORT_RECEIVE_DEPTH: usize = 64;

/// What a test can have at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of a message, from 8 MiB to 1 GiB.
    pub message_bytes: usize,
    /// The number of queue pairs, from 2 to 128.
    pub queue_pairs: usize,
}

impl Limits {
    /// As many queue pairs as a quarter of `spare_bytes` holds, beyond what the later services may need.
    pub(crate) fn queue_pairs_within(spare_bytes: usize) -> usize {
        let spare_bytes = spare_bytes.saturating_sub(MARGIN_BYTES);
        (LEAST_QUEUE_PAIRS + spare_bytes / 4 / QUEUE_PAIR_BYTES).min(MAX_QUEUE_PAIRS)
    }

    pub(crate) fn memory_bytes(self) -> usize {
        self.message_bytes + (1 << 20) + (self.queue_pairs - LEAST_QUEUE_PAIRS) * QUEUE_PAIR_BYTES
    }

    pub(crate) fn layout(self) -> Layout {
        Layout { most_bytes: self.message_bytes }
    }

    /// With a connection for the set-up too.
    pub(crate) fn pool(self) -> PoolConfig {
        let receives =
            if self.queue_pairs > LEAST_QUEUE_PAIRS { RECEIVE_DEPTH } else { SHORT_RECEIVE_DEPTH };
        let mut config = PoolConfig::new(self.queue_pairs + 1, MAX_DEPTH.into(), receives);
        (config.listen, config.access) = (Some(PORT), Access::all());
        (config.request_size, config.shares_regions) = (RequestSize::Large, true);
        (config.rnr_retry_forever, config.waits_for_receives) = (true, true);
        config
    }

    pub(crate) fn check(self, message_bytes: usize, queue_pairs: usize) -> Result<(), Error> {
        if message_bytes > self.message_bytes {
            return Err(Error::TooLarge(self.message_bytes));
        } else if queue_pairs > self.queue_pairs {
            return Err(Error::TooManyQueuePairs(self.queue_pairs));
        }
        Ok(())
    }
}

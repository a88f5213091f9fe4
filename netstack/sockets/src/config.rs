//! How many connections there can be, and how large their buffers are.

use crate::{InterfaceAddress, smol};

/// The pool from which a connection takes its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BufferSize {
    /// For connections that are many, and carry next to nothing.
    Tiny,
    /// For requests and replies.
    Small,
    /// For moving data at full speed.
    Bulk,
}

/// A number of connections with buffers of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// How many connections.
    pub connections: usize,
    /// The size of each connection's send buffer, and about that of its receive buffer.
    pub buffer_bytes: usize,
}

/// What [`Sockets`](crate::Sockets) is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Our IPv4 address, until [`set_addresses`](crate::Sockets::set_addresses) is called.
    pub address: Option<InterfaceAddress>,
    /// The pool for [`BufferSize::Tiny`].
    pub tiny: Pool,
    /// The pool for [`BufferSize::Small`].
    pub small: Pool,
    /// The pool for [`BufferSize::Bulk`].
    pub bulk: Pool,
    /// A few larger buffers, which bulk connections take for as long as there are any. A lone
    /// stream needs a far larger window than each of many does.
    pub wide: Pool,
    /// Whether small segments leave at once, without Nagle's algorithm.
    pub nodelay: bool,
    /// GRO: whether consecutive segments of one connection are handed to TCP as one.
    pub coalesce: bool,
    /// Stretch ACKs: whether a long, steady stream is acknowledged less often than once a batch.
    pub thin_acks: bool,
    /// How many datagrams of up to 64 KiB can be in reassembly, how many can wait to be read, and
    /// how many to be sent. Both queues also hold 16 times as many of up to 2 KiB, and 512 times as
    /// many of up to 128 bytes. Each step takes about 500 KiB, and 0 counts as 1.
    pub large_datagrams: usize,
    /// What lets services send bulk data with one copy. By default there is none.
    pub direct: Direct,
}

/// What [`send_buffer`](crate::Sockets::send_buffer) needs. Without it, data is copied twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Direct {
    /// How many connections can be sending from services' buffers at once. Each takes a buffer's
    /// worth of memory.
    pub senders: usize,
    /// How many buffers can be waiting for their acknowledgement.
    pub buffers: usize,
    /// The size of those. They start on a page.
    pub buffer_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: None,
            tiny: Pool { connections: 0, buffer_bytes: 0 },
            small: Pool { connections: 8, buffer_bytes: 16 << 10 },
            bulk: Pool { connections: 20, buffer_bytes: 1 << 20 },
            wide: Pool { connections: 0, buffer_bytes: 0 },
            nodelay: true,
            coalesce: true,
            thin_acks: true,
            large_datagrams: 1,
            direct: Direct::default(),
        }
    }
}

impl Pool {
    /// What all of its buffers take together.
    pub fn memory_bytes(self) -> usize {
        self.connections * (self.buffer_bytes + smol::receive_buffer_bytes(self.buffer_bytes))
    }
}

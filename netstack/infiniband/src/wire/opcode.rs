//! The operations of the base transport header (IBA 9.2.1).

use crate::wire_code;

wire_code! {
    /// A transport service and an operation of it.
    pub struct Opcode(u8) {
        /// The first packet of a reliable send.
        RC_SEND_FIRST = 0x00,
        /// A packet between the first and the last.
        RC_SEND_MIDDLE = 0x01,
        /// The last packet.
        RC_SEND_LAST = 0x02,
        /// The last packet, with immediate data.
        RC_SEND_LAST_IMMEDIATE = 0x03,
        /// A reliable send of one packet.
        RC_SEND_ONLY = 0x04,
        /// A reliable send of one packet, with immediate data.
        RC_SEND_ONLY_IMMEDIATE = 0x05,
        /// The first packet of an RDMA write.
        RC_WRITE_FIRST = 0x06,
        /// A packet between the first and the last.
        RC_WRITE_MIDDLE = 0x07,
        /// The last packet.
        RC_WRITE_LAST = 0x08,
        /// The last packet, with immediate data.
        RC_WRITE_LAST_IMMEDIATE = 0x09,
        /// An RDMA write of one packet.
        RC_WRITE_ONLY = 0x0a,
        /// An RDMA write of one packet, with immediate data.
        RC_WRITE_ONLY_IMMEDIATE = 0x0b,
        /// An RDMA read. It takes a sequence number for each packet of its response.
        RC_READ_REQUEST = 0x0c,
        /// The first packet of the response to a read.
        RC_READ_RESPONSE_FIRST = 0x0d,
        /// A packet between the first and the last.
        RC_READ_RESPONSE_MIDDLE = 0x0e,
        /// The last packet.
        RC_READ_RESPONSE_LAST = 0x0f,
        /// A response of one packet.
        RC_READ_RESPONSE_ONLY = 0x10,
        /// A positive or negative acknowledgement.
        RC_ACKNOWLEDGE = 0x11,
        /// The response to an atomic operation.
        RC_ATOMIC_ACKNOWLEDGE = 0x12,
        /// An atomic compare-and-swap.
        RC_COMPARE_SWAP = 0x13,
        /// An atomic fetch-and-add.
        RC_FETCH_ADD = 0x14,
        /// The last packet of a send that invalidates a key.
        RC_SEND_LAST_INVALIDATE = 0x16,
        /// A send of one packet that invalidates a key.
        RC_SEND_ONLY_INVALIDATE = 0x17,
        /// A datagram.
        UD_SEND_ONLY = 0x64,
        /// A datagram with immediate data.
        UD_SEND_ONLY_IMMEDIATE = 0x65,
    }
}

/// An unreliable connection has the sends and writes of a reliable one, this much higher.
const UC_OFFSET: u8 = 0x20;

impl Opcode {
    /// Whether it is a send or a write of an unreliable connection (UC).
    #[inline]
    pub fn is_unreliable_connected(self) -> bool {
        self.0.wrapping_sub(UC_OFFSET) <= Self::RC_WRITE_ONLY_IMMEDIATE.0
    }

    /// For UC, the same operation of a reliable connection, which the other methods know.
    #[inline]
    #[must_use]
    pub fn as_reliable(self) -> Self {
        if self.is_unreliable_connected() { Self(self.0 - UC_OFFSET) } else { self }
    }

    /// For a reliable send or write, the same operation of UC.
    #[inline]
    #[must_use]
    pub fn as_unreliable_connected(self) -> Self {
        Self(self.0 | UC_OFFSET)
    }

    /// Whether a responder sends it: an acknowledgement, or the result of a read or an atomic.
    #[inline]
    pub fn is_response(self) -> bool {
        (Self::RC_READ_RESPONSE_FIRST..=Self::RC_ATOMIC_ACKNOWLEDGE).contains(&self)
    }

    /// Whether it is a packet of an RDMA write.
    #[inline]
    pub fn is_write(self) -> bool {
        (Self::RC_WRITE_FIRST..=Self::RC_WRITE_ONLY_IMMEDIATE).contains(&self)
    }

    /// Whether no packet of its message comes before it.
    #[inline]
    pub fn is_first(self) -> bool {
        !matches!(
            self,
            Self::RC_SEND_MIDDLE
                | Self::RC_SEND_LAST
                | Self::RC_SEND_LAST_IMMEDIATE
                | Self::RC_SEND_LAST_INVALIDATE
                | Self::RC_WRITE_MIDDLE
                | Self::RC_WRITE_LAST
                | Self::RC_WRITE_LAST_IMMEDIATE
                | Self::RC_READ_RESPONSE_MIDDLE
                | Self::RC_READ_RESPONSE_LAST
        )
    }

    /// Whether no packet of its message follows it.
    #[inline]
    pub fn is_last(self) -> bool {
        !matches!(
            self,
            Self::RC_SEND_FIRST
                | Self::RC_SEND_MIDDLE
                | Self::RC_WRITE_FIRST
                | Self::RC_WRITE_MIDDLE
                | Self::RC_READ_RESPONSE_FIRST
                | Self::RC_READ_RESPONSE_MIDDLE
        )
    }
}

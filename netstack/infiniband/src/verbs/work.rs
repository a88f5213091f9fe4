//! Sends, receives and their completions.

use bareib_platform::DmaBuffer;

use super::{Finished, QpId, SrqId};
use crate::wire::sa::Rate;
use crate::{Gid, Lid, PKey, QKey, Qpn, ServiceLevel};

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Destination {
    /// The port or group.
    pub lid: Lid,
    /// The queue pair there.
    pub qpn: Qpn,
    /// Its key.
    pub qkey: QKey,
    /// The path's service level.
    pub service_level: ServiceLevel,
    /// The path's rate. Zero means the port's own.
    pub rate: Rate,
    /// The partition, for QP0 and QP1. Other queue pairs have theirs from the start.
    pub pkey: PKey,
    /// The global route, which a multicast datagram must have. Not for QP0 or QP1.
    pub global: Option<GlobalRoute>,
}

impl Destination {
    /// A queue pair on this subnet, in the default partition.
    pub fn new(lid: Lid, qpn: Qpn, qkey: QKey, service_level: ServiceLevel) -> Self {
        Self { lid, qpn, qkey, service_level, pkey: PKey::DEFAULT, ..Self::default() }
    }
}

/// The fields of a global route header that the sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The port or group.
    pub gid: Gid,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
}

/// What a card can do for IP in datagrams. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IpOffloads {
    /// It takes [`TxOffload::Checksums`], and sets [`Arrival::has_good_checksums`].
    pub checksums: bool,
    /// It takes [`TxOffload::Segments`] for frames up to this size.
    pub large_send_bytes: Option<usize>,
}

/// A transmit offload: what a card does to an IPv4 packet as it sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TxOffload {
    /// It fills in the checksums of the IP header and of TCP or UDP.
    Checksums,
    /// LSO: it cuts a TCP segment into many datagrams, and fills in the checksums of each.
    Segments {
        /// The size of the IPoIB, IP and TCP headers.
        header_bytes: u8,
        /// The most data in each datagram.
        segment_bytes: u16,
    },
}

/// A queue that takes receive buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiveQueue {
    /// A queue pair's own.
    Own(QpId),
    /// A shared one.
    Shared(SrqId),
}

/// A buffer that the card has finished with.
#[derive(Debug)]
#[non_exhaustive]
pub enum Completion {
    /// A send is over. Those of one queue pair come back in the order they were posted.
    Sent {
        /// Where it was posted.
        qp: QpId,
        /// The buffer.
        buffer: DmaBuffer,
        /// Whether it was sent.
        result: Result<(), WorkError>,
    },
    /// A receive is over.
    Received {
        /// Where it was posted.
        queue: ReceiveQueue,
        /// The buffer.
        buffer: DmaBuffer,
        /// What it holds, if anything.
        result: Result<Arrival, WorkError>,
    },
    /// Work on an RDMA connection is over. Its receives come back in order, and so does the rest.
    Rdma {
        /// Where it was posted.
        qp: QpId,
        /// What it was, and how it ended.
        finished: Finished,
    },
}

/// A message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrival {
    /// The queue pair that it was sent to.
    pub qp: QpId,
    /// How much of the buffer is filled; never more than it holds. A datagram starts with 40 bytes
    /// for the global route header, which count here and mean something only if `has_grh`.
    pub bytes: usize,
    /// The sending port. This and the following fields are for datagrams only.
    pub source_lid: Lid,
    /// The sending queue pair.
    pub source_qpn: Qpn,
    /// The service level that it came on.
    pub service_level: ServiceLevel,
    /// On QP1, the index of its partition in the port's table.
    pub pkey_index: u16,
    /// Whether it had a global route header.
    pub has_grh: bool,
    /// Whether it is an IPoIB frame with TCP or UDP, whose checksums the card has found right.
    pub has_good_checksums: bool,
}

impl Arrival {
    /// A message of `bytes` for `qp`, with the datagram fields zero.
    #[inline]
    pub fn new(qp: QpId, bytes: usize) -> Self {
        Self {
            qp,
            bytes,
            source_lid: Lid::UNASSIGNED,
            source_qpn: Qpn(0),
            service_level: ServiceLevel(0),
            pkey_index: 0,
            has_grh: false,
            has_good_checksums: false,
        }
    }
}

/// Why a send or a receive did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WorkError {
    /// Its queue was stopped, or failed, first.
    #[error("flushed")]
    Flushed,
    /// The message is too long for the buffer or the path.
    #[error("message too long")]
    Length,
    /// The peer did not acknowledge.
    #[error("the peer does not answer")]
    RetriesExceeded,
    /// The peer had no receive buffer, for too long.
    #[error("the peer has no receive buffer")]
    ReceiverNotReady,
    /// The peer refused the message.
    #[error("the peer refused the message")]
    Remote,
    /// The peer's key does not open that memory to that operation.
    #[error("the peer refused access to its memory")]
    RemoteAccess,
    /// Anything else, with the card's own code.
    #[error("card error {0:#04x}")]
    Other(u8),
}

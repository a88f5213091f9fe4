//! Queues, their states, and what an adapter reports.

use bareib_platform::Report;

use super::{Access, ReadDepths};
use crate::wire::sa::Rate;
use crate::{Lid, Mtu, PortNumber, Psn, QKey, Qpn, ServiceLevel};

/// A declared queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QpId(pub u16);

/// A declared shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SrqId(pub u16);

/// What a queue pair is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpKind {
    /// QP0 of a port. It may be declared for a port that turns out not to exist.
    SubnetManagement(PortNumber),
    /// QP1 of a port, likewise.
    GeneralServices(PortNumber),
    /// Unreliable datagrams. After a send error it returns to service by itself.
    Datagram,
    /// A reliable connection that receives into a shared queue.
    Connected(SrqId),
    /// For [`RdmaVerbs`](super::RdmaVerbs). It has a receive queue of its own, and takes its
    /// [`Transport`] from its peer at each start.
    Rdma,
}

/// The kind and size of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpConfig {
    /// What it is for.
    pub kind: QpKind,
    /// The most sends outstanding.
    pub send_depth: usize,
    /// The most receive buffers posted. Ignored beside a shared receive queue.
    pub receive_depth: usize,
    /// The room for each send request.
    pub request_size: RequestSize,
    /// For [`QpKind::Rdma`]: an earlier queue pair, whose regions its peer is to reach as well.
    pub shares_domain_with: Option<QpId>,
}

/// The room for a send request. It bounds a gather list, and the data that goes *inline*: within the
/// request, so that the card need not fetch it.
///
/// | Size | Inline bytes of a send | Of a write | Of a datagram | Pieces of a list |
/// |---|---|---|---|---|
/// | `Small` | 44 | 28 | no datagrams | 2 |
/// | `Medium` | 104 | 88 | 60 | 4 |
/// | `Large` | 224 | 208 | 180 | 12 |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum RequestSize {
    /// 64 bytes.
    #[default]
    Small,
    /// 128 bytes.
    Medium,
    /// 256 bytes.
    Large,
}

impl RequestSize {
    /// What each entry of the send queue takes.
    pub const fn bytes(self) -> usize {
        64 << self as usize
    }

    /// The most pieces of a list.
    pub const fn pieces(self) -> usize {
        [2, 4, 12][self as usize]
    }
}

/// How messages travel between two queue pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// RC: all operations, in order and without loss.
    #[default]
    Reliable,
    /// UC: sends and writes, which may be lost.
    Unreliable,
    /// UD: sends of one packet, which may be lost. Each must carry the receiver's key.
    Datagram(QKey),
}

impl QpConfig {
    /// A queue pair with these depths.
    pub fn new(kind: QpKind, send_depth: usize, receive_depth: usize) -> Self {
        let request_size = match kind {
            QpKind::Rdma => RequestSize::Small,
            QpKind::Datagram => RequestSize::Large,
            _ => RequestSize::Medium,
        };
        Self { kind, send_depth, receive_depth, request_size, shares_domain_with: None }
    }
}

/// Where a queue pair is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpState {
    /// Out of service and empty. It can be started.
    Stopped,
    /// On its way into service.
    Starting,
    /// In service.
    Ready,
    /// It could not start, or met an error that ends its service. It must be stopped.
    Failed,
    /// On its way out of service.
    Stopping,
}

/// How a queue pair is to be started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpParameters {
    /// The port that it uses.
    pub port: PortNumber,
    /// Its partition, as an index into the port's table.
    pub pkey_index: u16,
    /// The key that incoming datagrams must carry.
    pub qkey: QKey,
    /// The other end of a connection.
    pub peer: Option<Peer>,
}

impl QpParameters {
    /// For any queue pair but a connected one.
    pub fn datagram(port: PortNumber, pkey_index: u16, qkey: QKey) -> Self {
        Self { port, pkey_index, qkey, peer: None }
    }

    /// For a connected queue pair.
    pub fn connected(port: PortNumber, pkey_index: u16, peer: Peer) -> Self {
        Self { port, pkey_index, qkey: QKey(0), peer: Some(peer) }
    }
}

/// The other end of a connection, and the terms agreed with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its port.
    pub lid: Lid,
    /// Its queue pair.
    pub qpn: Qpn,
    /// The path's service level.
    pub service_level: ServiceLevel,
    /// The path's MTU.
    pub mtu: Mtu,
    /// The path's rate.
    pub rate: Rate,
    /// The number of our first packet.
    pub send_psn: Psn,
    /// The number of its first packet.
    pub receive_psn: Psn,
    /// A packet is sent again after 4.096 µs times two to this power.
    pub ack_timeout: u8,
    /// How often, at most 7.
    pub retry_count: u8,
    /// How often a send is repeated when the peer has no buffer. 7 means for ever.
    pub rnr_retry_count: u8,
    /// How long the peer is to wait when we have no buffer, as its code (IBA table 45).
    pub rnr_timer: u8,
    /// Only [`QpKind::Rdma`] has a choice. Datagrams need no LID, if each names its receiver.
    pub transport: Transport,
    /// What it may do beside sending. Only [`QpKind::Rdma`] allows anything.
    pub access: Access,
    /// Our side's depths.
    pub reads: ReadDepths,
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// The port can be used.
    InfiniBand,
    /// The port is set to Ethernet.
    Ethernet,
}

/// Something that changed in an adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The card is running, for the first time or again. Every queue is stopped and empty.
    Started,
    /// The card failed, or did not start. Every queue pair stops, and every group is detached.
    ///
    /// The buffers come back as soon as that is safe, and before the next `Started`.
    Failed(Report),
    /// A port's state or attributes may have changed.
    PortChanged(PortNumber),
    /// A subnet manager that the firmware answered has asked the port's users to register again.
    Reregister(PortNumber),
    /// A queue pair became ready, failed or stopped.
    QpChanged(QpId),
    /// Something for the log. It needs no action.
    Notice(Report),
}

/// The outcome of asking for an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Arming {
    /// Nothing is pending. The caller may sleep until an interrupt or the next deadline.
    Armed,
    /// A completion or an event is waiting. The caller must poll again.
    MorePending,
    /// The card cannot be armed, and polling again would find nothing. The caller sleeps until
    /// the next deadline, by which the driver reports the failure and recovers.
    Failed,
}

/// Why a control call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The card has not started, or has failed.
    #[error("the card is not running")]
    NotRunning,
    /// The object is in the wrong state for the call.
    #[error("an earlier request is not finished")]
    Busy,
    /// The arguments do not fit the object or the card.
    #[error("the request does not fit this queue pair or port")]
    Invalid,
    /// A table is full.
    #[error("the driver's table is full")]
    TableFull,
    /// The firmware said no, as it does to a datagram with the wrong key.
    #[error("the firmware refused the request")]
    Refused,
}

//! RDMA reads and writes, and the memory regions that peers can reach.

use core::ops::Range;

use bareib_platform::{Arena, DmaBuffer, OutOfMemory};

use super::{ControlError, QpConfig, QpId, WorkError};
use crate::{Lid, Qpn, ServiceLevel, wire_code};

wire_code! {
    /// The key by which a peer names a region.
    pub struct RemoteKey(u32) {}

    /// A place in a region, as its owner has announced it.
    pub struct RemoteAddress(u64) {}
}

/// Where in another node's memory a read or a write begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteMemory {
    /// The first byte.
    pub address: RemoteAddress,
    /// The key of its region.
    pub key: RemoteKey,
}

impl RemoteMemory {
    /// The place `bytes` further on. The address wraps, since it is only the peer's word.
    #[must_use]
    pub fn offset(self, bytes: usize) -> Self {
        Self { address: RemoteAddress(self.address.0.wrapping_add(bytes as u64)), ..self }
    }
}

bitflags::bitflags! {
    /// What a peer may do to our memory.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        /// RDMA reads.
        const READ = 1;
        /// RDMA writes.
        const WRITE = 2;
        /// Atomic operations.
        const ATOMIC = 4;
    }
}

/// A declared region: memory that the driver keeps, and that can be opened to one peer at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionId(pub u16);

/// Whether a peer can reach a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegionState {
    /// No peer can.
    Closed,
    /// The card is being given its key, which must not be told to the peer yet.
    Opening,
    /// One peer can.
    Open,
    /// The card is giving up its key.
    Closing,
}

/// Our side of a piece of work.
#[derive(Debug)]
#[non_exhaustive]
// Every enum around a `Work` hides its tag in this one. A narrower tag would put their copies out of
// step with the stores before them, which stalls the CPU.
#[repr(u64)]
pub enum Memory {
    /// A buffer, which moves into the driver and comes back with the outcome.
    Buffer(DmaBuffer),
    /// A region, open or not. Any amount of work can use it at once.
    Region(RegionId),
}

impl Memory {
    /// The buffer, if it is one.
    pub fn into_buffer(self) -> Option<DmaBuffer> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            Self::Region(_) => None,
        }
    }
}

impl From<DmaBuffer> for Memory {
    fn from(buffer: DmaBuffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl From<RegionId> for Memory {
    fn from(region: RegionId) -> Self {
        Self::Region(region)
    }
}

/// What the card is to do with our memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fills it with the peer's next message.
    Receive,
    /// Sends it as a message.
    Send,
    /// The same, and the peer's card then closes the region that has this key.
    SendAndInvalidate(RemoteKey),
    /// Copies it into the peer's memory.
    Write(RemoteMemory),
    /// Fills it from the peer's memory.
    Read(RemoteMemory),
    /// Adds to a number in the peer's memory, and fills the work's 8 bytes with what that was.
    /// The number is aligned, and in the byte order of its host.
    FetchAdd(RemoteMemory, u64),
    /// Replaces such a number if it is the expected one, and likewise tells what it was.
    CompareSwap {
        /// Where the number is.
        address: RemoteAddress,
        /// The key of its region.
        key: RemoteKey,
        /// What it must be.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
}

impl Operation {
    /// Whether the work's memory is filled, and not sent.
    #[inline]
    pub fn fills_memory(&self) -> bool {
        !matches!(self, Self::Send | Self::SendAndInvalidate(_) | Self::Write(_))
    }
}

/// A queue pair that sends and takes datagrams, on this subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramPeer {
    /// Its port.
    pub lid: Lid,
    /// Its number.
    pub qpn: Qpn,
    /// The service level of the path to it.
    pub service_level: ServiceLevel,
}

/// One request to the card.
#[derive(Debug)]
#[non_exhaustive]
pub struct Work {
    /// What to do.
    pub operation: Operation,
    /// With what.
    pub memory: Memory,
    /// With which of its bytes. Only a receive may not be empty.
    pub range: Range<usize>,
    /// For the caller's own use.
    pub tag: u32,
    /// Immediate data: what a send or a write carries beside its bytes, or what came with a receive.
    /// A write that has some uses up one of the peer's receives, and puts no bytes in it.
    pub immediate: Option<u32>,
    /// For a datagram: its sender, or its receiver if that is not the connection's peer.
    pub peer: Option<DatagramPeer>,
}

impl Work {
    /// Work with the tag zero.
    pub fn new(operation: Operation, memory: impl Into<Memory>, range: Range<usize>) -> Self {
        Self { operation, memory: memory.into(), range, tag: 0, immediate: None, peer: None }
    }

    /// The same work with another tag.
    #[must_use]
    pub fn tagged(self, tag: u32) -> Self {
        Self { tag, ..self }
    }

    /// The same send or write, with immediate data.
    #[must_use]
    pub fn with_immediate(self, data: u32) -> Self {
        Self { immediate: Some(data), ..self }
    }
}

/// Work that the card has finished with.
#[derive(Debug)]
pub struct Finished {
    /// As it was posted.
    pub work: Work,
    /// How many bytes of its range were moved. A datagram arrives behind 40 bytes for a global route
    /// header, which count here.
    pub result: Result<usize, WorkError>,
}

/// How many RDMA reads can be under way on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadDepths {
    /// Those that this side asks for. Further ones wait in the card.
    pub issued: u8,
    /// Those that this side answers.
    pub served: u8,
}

/// The RDMA side of a [`Verbs`](super::Verbs) adapter, whose promises hold here too.
///
/// **No memory can be touched or freed while the card owns it.** A buffer is moved into its work,
/// and comes back in one [`Completion::Rdma`](super::Completion::Rdma). A region is never handed
/// out: [`region_mut`](Self::region_mut) lends it only while it is closed and no work uses it.
///
/// **A peer reaches only the regions that are open to its own connection.** Buffers have no remote
/// key, and each queue pair has a protection domain to itself, unless it is declared to share one.
pub trait RdmaVerbs {
    /// Reserves a queue pair of the kind [`QpKind::Rdma`](super::QpKind::Rdma).
    fn declare_rdma_qp(&mut self, arena: &mut Arena, config: QpConfig)
    -> Result<QpId, OutOfMemory>;

    /// Reserves a region of at least `bytes`, full of zeros.
    fn declare_region(&mut self, arena: &mut Arena, bytes: usize) -> Result<RegionId, OutOfMemory>;

    /// The most that a connection can have. Known once the card has started.
    fn read_depths(&self) -> ReadDepths;

    /// Posts a receive to a queue pair that is starting or ready, or other work to one that is ready.
    ///
    /// The work is given back if there is no room, if its range lies outside its memory, or if the
    /// transport or the peer does not offer its operation.
    fn post_work(&mut self, qp: QpId, work: Work) -> Result<(), Work>;

    /// Posts one send, write or read, whose bytes are those of all `pieces` in order. The first says
    /// what is done. Either all are taken, and come back one by one, or none is.
    fn post_list(&mut self, qp: QpId, pieces: &mut [Option<Work>]) -> bool;

    /// The same as [`flush`](super::Verbs::flush).
    fn flush_work(&mut self);

    /// Opens the first `bytes` of a closed region to the peer of `qp`, under a new key.
    ///
    /// `qp` need not have started. [`Event::QpChanged`](super::Event::QpChanged) tells of each
    /// change in the region's state, and [`stop_qp`](super::Verbs::stop_qp) closes it.
    fn open_region(
        &mut self,
        region: RegionId,
        qp: QpId,
        bytes: usize,
        access: Access,
    ) -> Result<RemoteMemory, ControlError>;

    /// Closes a region, from any state.
    fn close_region(&mut self, region: RegionId);

    /// Whether a peer can reach `region`.
    fn region_state(&self, region: RegionId) -> RegionState;

    /// Whether a region that was opened for `qp` has yet to close.
    fn has_regions(&self, qp: QpId) -> bool;

    /// The bytes of a region that is closed, and that no work uses.
    fn region_mut(&mut self, region: RegionId) -> Option<&mut [u8]>;

    /// Copies bytes of a region in any state, as they are at this moment. Returns whether it has them.
    fn read_region(&self, region: RegionId, offset: usize, into: &mut [u8]) -> bool;

    /// Changes bytes of a region in any state, at the risk that a peer or the card sees half of that.
    /// Returns whether it has them.
    fn write_region(&mut self, region: RegionId, offset: usize, bytes: &[u8]) -> bool;

    /// One byte of a region in any state, as it is at this moment: for watching a peer's writes.
    fn peek_region(&self, region: RegionId, offset: usize) -> Option<u8>;
}

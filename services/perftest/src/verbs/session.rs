//! What the client and the server of a perftest have in common: their two connections.

use core::net::IpAddr;
use core::task::{Poll, ready};

use bareib_infiniband::{Mtu, Psn};
use bareib_perf::framing;
use bareib_rdma::{
    Access, Connection, Endpoint, Operation, Rdma, ReadDepths, RegionId, RegionState, RemoteMemory,
    Work,
};
use bareib_sockets::StreamError;

use super::plan::{Plan, Verb};
use super::wire::{self, CACHE_LINE_BYTES, KEYS_BYTES, Keys, Kind, Message, PAGE_BYTES};
use crate::host::Host;
use crate::{Error, MAX_MESSAGE_BYTES};

/// As many as the stock programs post.
pub(crate) const RECEIVE_DEPTH: usize = 512;
/// Sends land from here on, so that a change in the bytes before can only be a write.
pub(crate) const RECEIVE_START: usize = 64;
/// The stock programs go no higher on a ConnectX-3, to avoid a fault of that card.
const MAX_MTU: Mtu = Mtu::BYTES_2048;

pub(crate) struct Session {
    pub(crate) control: bareib_sockets::Connection,
    pub(crate) connection: Connection,
    pub(crate) peer: IpAddr,
    pub(crate) region: RegionId,
    /// `None` in a server that nobody has told.
    pub(crate) plan: Option<Plan>,
    /// Whether this is a server that is to [probe](super::probe) a stock client.
    pub(crate) probes: bool,
    /// As much of the peer's next message as has come.
    arrived: heapless::Vec<u8, KEYS_BYTES>,
    mtu: Mtu,
    page_bytes: usize,
    own_memory: Option<RemoteMemory>,
    pub(crate) theirs: Option<Keys>,
    /// Whether receives are still to be posted, if the test has sends.
    wants_receives: bool,
}

impl Session {
    pub(crate) fn new(
        host: &mut Host<'_, '_>,
        control: bareib_sockets::Connection,
        connection: Connection,
        region: RegionId,
        plan: Option<Plan>,
        is_client: bool,
    ) -> Self {
        host.sockets.set_nodelay(&control);
        Self {
            peer: host.sockets.peer_address(&control).ip(),
            control,
            connection,
            region,
            plan,
            probes: false,
            arrived: heapless::Vec::new(),
            mtu: MAX_MTU,
            page_bytes: PAGE_BYTES,
            own_memory: None,
            theirs: None,
            wants_receives: !is_client || plan.is_some_and(|it| it.is_latency || it.is_duplex),
        }
    }

    /// How much of the region the test uses.
    pub(crate) fn extent(&self) -> usize {
        self.plan.map_or(MAX_MESSAGE_BYTES, |plan| self.page_bytes.max(plan.bytes as usize))
    }

    /// The peer's buffer.
    #[inline]
    pub(crate) fn remote_memory(&self) -> RemoteMemory {
        self.theirs.as_ref().map(|keys| keys.memory).unwrap_or_default()
    }

    /// The first `bytes` of the peer's next message, which stays until it is [taken](Self::take).
    pub(crate) fn peek(
        &mut self,
        host: &mut Host<'_, '_>,
        bytes: usize,
    ) -> Poll<Result<Message, StreamError>> {
        ready!(framing::fill(host.sockets, &self.control, &mut self.arrived, bytes))?;
        Poll::Ready(Ok(wire::message(&self.arrived)))
    }

    pub(crate) fn take(&mut self) {
        self.arrived.clear();
    }

    /// The stock programs read a message with one call, so it must leave in one piece.
    pub(crate) fn send(
        &self,
        host: &mut Host<'_, '_>,
        kind: Kind,
        message: &Message,
    ) -> Result<(), Error> {
        match host.sockets.send_slice(&self.control, &message[..kind.bytes()])? == kind.bytes() {
            true => Ok(()),
            // Only a peer that does not read its answers can fill the buffer.
            false => Err(Error::Protocol),
        }
    }

    /// Takes in the peer's message, unless it is its version or a figure.
    pub(crate) fn hear(
        &mut self,
        host: &mut Host<'_, '_>,
        kind: Kind,
        message: &Message,
    ) -> Result<(), Error> {
        match kind {
            Kind::PageSize => {
                let bytes = wire::number(kind, message) as usize;
                self.page_bytes = bytes.clamp(PAGE_BYTES, MAX_MESSAGE_BYTES);
            }
            Kind::Mtu => self.mtu = self.mtu.min(wire::read_mtu(message)?),
            Kind::Keys => {
                let keys = Keys::read(message)?;
                match self.theirs.replace(keys) {
                    None => self.join(host, keys),
                    Some(first) if first == keys => {}
                    Some(_) => return Err(Error::Unsupported("more than one queue pair (-q)")),
                }
            }
            Kind::Version | Kind::CacheLine | Kind::Word => {}
        }
        Ok(())
    }

    /// Our message of this kind, as soon as it is true. That of a version or a figure is empty.
    pub(crate) fn own(
        &mut self,
        host: &mut Host<'_, '_>,
        kind: Kind,
    ) -> Poll<Result<Message, Error>> {
        let is_established = host.is_established(&self.connection)?;
        let Some(end) = host.rdma.own_end(&self.connection) else { return Poll::Pending };
        Poll::Ready(Ok(match kind {
            Kind::PageSize => wire::message(&(PAGE_BYTES as u32).to_be_bytes()),
            Kind::CacheLine => wire::message(&CACHE_LINE_BYTES.to_be_bytes()),
            Kind::Mtu => {
                self.mtu = self.mtu.min(end.mtu);
                wire::mtu(self.mtu)
            }
            Kind::Keys => {
                let memory = ready!(self.open(host))?;
                if self.theirs.is_some() && !is_established {
                    return Poll::Pending;
                } else if is_established {
                    self.post_receives(host);
                }
                let reads = if self.may_use(Verb::Read) { end.reads.served } else { 1 };
                let psn = Psn((end.psn.0 + u32::from(self.probes)) & wire::MAX_24_BITS as u32);
                Keys { lid: end.lid, reads, qpn: end.qpn, psn, memory }.to_message()
            }
            Kind::Version | Kind::Word => wire::message(&[]),
        }))
    }

    /// Posts work on the region. A connection that refuses it is closing, and will say why.
    #[inline]
    pub(crate) fn post(
        &self,
        rdma: &mut Rdma<'_>,
        operation: Operation,
        range: core::ops::Range<usize>,
    ) -> bool {
        rdma.post(&self.connection, Work::new(operation, self.region, range)).is_ok()
    }

    /// All messages land on one another, since nobody reads them.
    #[inline]
    pub(crate) fn post_receive(&self, rdma: &mut Rdma<'_>) {
        self.post(rdma, Operation::Receive, RECEIVE_START..RECEIVE_START + self.extent());
    }

    fn may_use(&self, verb: Verb) -> bool {
        self.plan.is_none_or(|plan| plan.verb == verb)
    }

    /// Opens as much of the region as the test needs, to no more than its verb.
    fn open(&mut self, host: &mut Host<'_, '_>) -> Poll<Result<RemoteMemory, Error>> {
        let mut access = Access::empty();
        access.set(Access::READ, self.may_use(Verb::Read));
        access.set(Access::WRITE, self.may_use(Verb::Write));
        let memory = match self.own_memory {
            _ if access.is_empty() => return Poll::Ready(Ok(RemoteMemory::default())),
            Some(memory) => memory,
            None => host.rdma.open_region(self.region, &self.connection, self.extent(), access)?,
        };
        self.own_memory = Some(memory);
        match host.rdma.region_state(self.region) {
            RegionState::Open => Poll::Ready(Ok(memory)),
            _ => Poll::Pending,
        }
    }

    fn join(&self, host: &mut Host<'_, '_>, keys: Keys) {
        let mut theirs = Endpoint::default();
        (theirs.lid, theirs.qpn, theirs.psn, theirs.mtu) = (keys.lid, keys.qpn, keys.psn, self.mtu);
        // The peer issues as many reads as we say that we answer.
        theirs.reads = ReadDepths { issued: u8::MAX, served: keys.reads };
        host.rdma.join(&self.connection, self.peer, theirs);
    }

    fn post_receives(&mut self, host: &mut Host<'_, '_>) {
        if self.may_use(Verb::Send) && core::mem::take(&mut self.wants_receives) {
            for _ in 0..RECEIVE_DEPTH {
                self.post_receive(host.rdma);
            }
        }
    }
}

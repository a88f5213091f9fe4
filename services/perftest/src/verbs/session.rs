//! What the client and the server of a perftest have in common: their connections and their keys.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ops::Range;
use core::task::{Poll, ready};

use bareib_rdma::{
    Access, Closure, Connection, Endpoint, Mtu, Operation, PRIVATE_DATA_BYTES, PoolId, Psn, Rdma,
    ReadDepths, RegionId, RegionState, RemoteMemory, State, Transport, Work,
};

use super::control::Control;
use super::layout::{GRH_BYTES, Layout, RECEIVE_START};
use super::plan::{DATAGRAMS, Plan, Verb};
use super::wire::{self, CACHE_LINE_BYTES, Keys, Kind, Message, PAGE_BYTES};
use crate::host::Host;
use crate::{Error, Limits, MAX_QUEUE_PAIRS};

/// As many as the stock programs post.
pub(crate) const RECEIVE_DEPTH: usize = 512;
/// Unless they are told to, the stock programs go no higher on a ConnectX-3.
const USUAL_MTU: Mtu = Mtu::BYTES_2048;
const NO_WORDS: &[u8; PRIVATE_DATA_BYTES] = &[0; _];

/// One queue pair of the test.
pub(crate) struct Lane {
    pub(crate) connection: Connection,
    pub(crate) theirs: Option<Keys>,
    pub(crate) transport: Transport,
    /// Receives that are still to be replaced.
    pub(crate) used_receives: usize,
    /// Whether it waits for the peer's keys to say where it leads.
    needs_join: bool,
    has_receives: bool,
}

pub(crate) struct Session {
    pub(crate) control: Control,
    pub(crate) peer: SocketAddr,
    pub(crate) own_address: IpAddr,
    pub(crate) lanes: heapless::Vec<Lane, MAX_QUEUE_PAIRS>,
    pub(crate) region: RegionId,
    pub(crate) layout: Layout,
    /// `None` in a server that nobody has told.
    pub(crate) plan: Option<Plan>,
    pub(crate) is_client: bool,
    pub(crate) is_peer_an_image: bool,
    /// Whether this is a server that is to [probe](super::probe) a stock client.
    pub(crate) probes: bool,
    /// Whether the first two lanes are for the same queue pair of the peer, which is UC or UD.
    pub(crate) is_undecided: bool,
    /// Whether the peer's requests to the connection manager are for lanes.
    pub(crate) takes_requests: bool,
    pool: PoolId,
    pub(crate) limits: Limits,
    mtu: Mtu,
    page_bytes: usize,
    own_memory: Option<RemoteMemory>,
}

impl Session {
    pub(crate) fn new(
        control: Control,
        peer: SocketAddr,
        (pool, region, limits): (PoolId, RegionId, Limits),
        is_client: bool,
    ) -> Self {
        Self {
            control,
            peer,
            own_address: Ipv4Addr::UNSPECIFIED.into(),
            lanes: heapless::Vec::new(),
            region,
            layout: limits.layout(),
            plan: None,
            is_client,
            is_peer_an_image: false,
            probes: false,
            is_undecided: false,
            takes_requests: false,
            pool,
            limits,
            mtu: Mtu::BYTES_4096,
            page_bytes: PAGE_BYTES,
            own_memory: None,
        }
    }

    /// `plan` must be within the [`limits`](Self::limits).
    pub(crate) fn follow(&mut self, plan: Plan) {
        (self.plan, self.mtu) = (Some(plan), plan.own.mtu.unwrap_or(USUAL_MTU));
    }

    /// How much of the region the test uses.
    pub(crate) fn extent(&self) -> usize {
        let most = self.layout.most_bytes;
        self.plan.map_or(most, |plan| self.page_bytes.max(plan.largest_bytes() as usize))
    }

    pub(crate) fn mtu_bytes(&self) -> u32 {
        self.mtu.bytes().unwrap_or(0) as u32
    }

    /// How many lanes this side posts on.
    #[inline]
    pub(crate) fn width(&self) -> usize {
        if self.is_undecided { 1 } else { self.lanes.len().max(1) }
    }

    /// The peer's buffer on `lane`.
    #[inline]
    pub(crate) fn remote_memory(&self, lane: usize) -> RemoteMemory {
        self.lanes
            .get(lane)
            .and_then(|it| it.theirs.as_ref())
            .map(|it| it.memory)
            .unwrap_or_default()
    }

    /// The lane that the peer's `keys` are for, which may be the next to be added.
    pub(crate) fn lane_of(&self, keys: &Keys) -> usize {
        let is_its = |lane: &Lane| lane.theirs.is_none_or(|theirs| theirs.qpn == keys.qpn);
        self.lanes.iter().position(is_its).unwrap_or(self.lanes.len())
    }

    /// Whether all lanes take work, or why one never will.
    pub(crate) fn is_established(&self, host: &Host<'_, '_>) -> Result<bool, Error> {
        self.lanes
            .iter()
            .try_fold(true, |all, lane| Ok(host.is_established(&lane.connection)? && all))
    }

    /// Takes in a message of the [opening](Kind::OPENING).
    pub(crate) fn hear(&mut self, kind: Kind, message: &Message) -> Result<(), Error> {
        match kind {
            Kind::PageSize => {
                let bytes = wire::number(kind, message) as usize;
                self.page_bytes = bytes.clamp(PAGE_BYTES, self.layout.most_bytes);
            }
            Kind::Mtu => self.mtu = self.mtu.min(wire::read_mtu(message)?),
            _ => {}
        }
        Ok(())
    }

    /// Our message of the opening, as soon as it is true.
    pub(crate) fn own(
        &mut self,
        host: &mut Host<'_, '_>,
        kind: Kind,
    ) -> Poll<Result<Message, Error>> {
        Poll::Ready(Ok(match kind {
            Kind::PageSize => wire::message(&(PAGE_BYTES as u32).to_be_bytes()),
            Kind::CacheLine => wire::message(&CACHE_LINE_BYTES.to_be_bytes()),
            _ => {
                self.mtu = self.mtu.min(ready!(self.own_end(host, 0))?.mtu);
                wire::mtu(self.mtu)
            }
        }))
    }

    /// Takes in the peer's keys for `lane`, and connects that if it has not been.
    pub(crate) fn hear_keys(
        &mut self,
        host: &mut Host<'_, '_>,
        lane: usize,
        keys: Keys,
    ) -> Result<(), Error> {
        self.reserve(host, lane)?;
        self.lanes[lane].theirs = Some(keys);
        self.join(host, lane);
        Ok(())
    }

    /// Our keys for `lane`, as soon as they are true.
    pub(crate) fn own_keys(
        &mut self,
        host: &mut Host<'_, '_>,
        lane: usize,
    ) -> Poll<Result<Keys, Error>> {
        let (end, memory) = (ready!(self.own_end(host, lane))?, ready!(self.open(host))?);
        let is_established = host.is_established(&self.lanes[lane].connection)?;
        if !self.lanes[lane].needs_join && !is_established {
            return Poll::Pending;
        } else if is_established {
            self.post_receives(host, lane);
        }
        let reads = match self.plan {
            Some(Plan { verb: Verb::Send | Verb::Write, .. }) => 1,
            plan => end.reads.served.min(plan.and_then(|it| it.own.reads).unwrap_or(u8::MAX)),
        };
        let probed = u32::from(self.probes && lane == 0);
        let psn = Psn((end.psn.0 + probed) & wire::MAX_24_BITS as u32);
        Poll::Ready(Ok(Keys { lid: end.lid, reads, qpn: end.qpn, psn, memory }))
    }

    /// Gives up the lane that was reserved to learn the port's MTU, as the manager makes them all.
    pub(crate) fn use_manager(&mut self, host: &mut Host<'_, '_>) -> Poll<()> {
        if self.lanes.last().is_some_and(|lane| lane.needs_join)
            && let Some(lane) = self.lanes.pop()
            && let Err(connection) = host.rdma.release(lane.connection)
        {
            self.lanes.extend([Lane { connection, ..lane }]);
            return Poll::Pending;
        }
        self.takes_requests = !self.is_client;
        Poll::Ready(())
    }

    /// Grants a request for a lane, or gives it back if there is no room.
    pub(crate) fn accept(
        &mut self,
        rdma: &mut Rdma<'_>,
        connection: Connection,
    ) -> Result<(), Connection> {
        if self.lanes.len() == self.limits.queue_pairs {
            return Err(connection);
        }
        rdma.accept(&connection, NO_WORDS);
        self.add(connection, Transport::Reliable, false);
        Ok(())
    }

    /// Asks the manager for `count` lanes. Returns whether all are up, or else that one was refused.
    ///
    /// A stock server starts to listen only after it has answered, so a refusal is worth another try.
    pub(crate) fn connect(
        &mut self,
        host: &mut Host<'_, '_>,
        count: usize,
    ) -> Poll<Result<bool, Error>> {
        let is_refused = |lane: &Lane| {
            matches!(host.rdma.state(&lane.connection), State::Closed(Closure::Rejected(_)))
        };
        if self.lanes.last().is_some_and(is_refused)
            && let Some(lane) = self.lanes.pop()
        {
            return Poll::Ready(
                host.rdma.release(lane.connection).map(|()| false).map_err(|_| Error::Busy),
            );
        }
        if !self.is_established(host)? {
            return Poll::Pending;
        } else if self.lanes.len() == count {
            return Poll::Ready(Ok(true));
        }
        let connection = host.rdma.connect(self.pool, self.peer, NO_WORDS).ok_or(Error::Busy)?;
        host.rdma.bind(&connection, self.own_address);
        self.add(connection, Transport::Reliable, false);
        Poll::Pending
    }

    /// Replaces the one lane, which has found no reliable peer, by one for UC and one for UD.
    pub(crate) fn try_unreliable(&mut self, host: &mut Host<'_, '_>) -> Poll<Result<(), Error>> {
        if !self.is_undecided {
            let [lane] = &mut self.lanes[..] else {
                return Poll::Ready(Err(Error::NeedsConsole("-q with -c UC or UD")));
            };
            while host.rdma.next_finished(&lane.connection).is_some() {}
            if !host.rdma.renew(&lane.connection) {
                return Poll::Pending;
            }
            (lane.transport, lane.needs_join, lane.has_receives) =
                (Transport::Unreliable, true, false);
            let theirs = lane.theirs;
            (self.is_undecided, self.own_memory) = (true, None);
            self.reserve(host, 1)?;
            (self.lanes[1].transport, self.lanes[1].theirs) = (DATAGRAMS, theirs);
        }
        for lane in 0..2 {
            ready!(self.own_end(host, lane))?;
            self.join(host, lane);
        }
        self.own_keys(host, 0).map_ok(drop)
    }

    /// Posts work on the region. A connection that refuses it is full, or is closing and will say why.
    #[inline]
    pub(crate) fn post(&self, rdma: &mut Rdma<'_>, lane: usize, work: Work) -> bool {
        self.lanes.get(lane).is_some_and(|lane| rdma.post(&lane.connection, work).is_ok())
    }

    /// Writes `range` of the region to so far into the peer's first buffer.
    pub(crate) fn write(&self, rdma: &mut Rdma<'_>, offset: usize, range: Range<usize>) -> bool {
        let operation = Operation::Write(self.remote_memory(0).offset(offset));
        self.post(rdma, 0, Work::new(operation, self.region, range))
    }

    /// All messages land on one another, since nobody reads them.
    #[inline]
    pub(crate) fn post_receive(&self, rdma: &mut Rdma<'_>, lane: usize) {
        let range = RECEIVE_START..RECEIVE_START + GRH_BYTES + self.extent();
        self.post(rdma, lane, Work::new(Operation::Receive, self.region, range));
    }

    fn add(&mut self, connection: Connection, transport: Transport, needs_join: bool) {
        self.lanes.extend([Lane {
            connection,
            theirs: None,
            transport,
            used_receives: 0,
            needs_join,
            has_receives: false,
        }]);
    }

    /// Makes sure that there is a lane with this index, which is at most the next.
    fn reserve(&mut self, host: &mut Host<'_, '_>, lane: usize) -> Result<(), Error> {
        if lane == self.limits.queue_pairs {
            return Err(Error::TooManyQueuePairs(self.limits.queue_pairs));
        } else if lane == self.lanes.len() {
            let connection = host.rdma.reserve(self.pool).ok_or(Error::Busy)?;
            host.rdma.bind(&connection, self.own_address);
            self.add(connection, self.plan.map_or(Transport::Reliable, |it| it.transport), true);
        }
        Ok(())
    }

    fn own_end(&mut self, host: &mut Host<'_, '_>, lane: usize) -> Poll<Result<Endpoint, Error>> {
        self.reserve(host, lane)?;
        let connection = &self.lanes[lane].connection;
        host.is_established(connection)?;
        host.rdma.own_end(connection).map_or(Poll::Pending, |end| Poll::Ready(Ok(end)))
    }

    fn may_use(&self, verb: Verb) -> bool {
        self.plan.is_none_or(|plan| plan.verb == verb)
    }

    /// Opens as much of the region as the test needs, to no more than its verb.
    fn open(&mut self, host: &mut Host<'_, '_>) -> Poll<Result<RemoteMemory, Error>> {
        let mut access = Access::empty();
        access.set(Access::READ, self.may_use(Verb::Read));
        access.set(Access::WRITE, self.may_use(Verb::Write));
        access.set(Access::ATOMIC, self.may_use(Verb::Atomic));
        let memory = match (self.own_memory, &self.lanes[0].connection) {
            _ if access.is_empty() => return Poll::Ready(Ok(RemoteMemory::default())),
            (Some(memory), _) => memory,
            (None, first) => host.rdma.open_region(self.region, first, self.extent(), access)?,
        };
        self.own_memory = Some(memory);
        match host.rdma.region_state(self.region) {
            RegionState::Open => Poll::Ready(Ok(memory)),
            _ => Poll::Pending,
        }
    }

    fn join(&mut self, host: &mut Host<'_, '_>, lane: usize) {
        let Lane {
            connection, theirs: Some(keys), transport, needs_join: needs_join @ true, ..
        } = &mut self.lanes[lane]
        else {
            return;
        };
        let mut theirs = Endpoint::default();
        (theirs.lid, theirs.qpn, theirs.psn) = (keys.lid, keys.qpn, keys.psn);
        (theirs.mtu, theirs.transport) = (self.mtu, *transport);
        // The peer issues as many reads as we say that we answer.
        theirs.reads = ReadDepths { issued: u8::MAX, served: keys.reads };
        host.rdma.join(connection, self.peer.ip(), theirs);
        *needs_join = false;
    }

    fn post_receives(&mut self, host: &mut Host<'_, '_>, lane: usize) {
        let hears = self.plan.is_none_or(|it| {
            it.is_heard() && (self.is_client == it.is_reversed || it.is_latency || it.is_duplex)
        });
        if hears && !core::mem::replace(&mut self.lanes[lane].has_receives, true) {
            (0..RECEIVE_DEPTH).for_each(|_| self.post_receive(host.rdma, lane));
        }
    }
}

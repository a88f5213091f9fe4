//! The UDP streams of one test, on one socket: their pace, and their figures.

use core::net::SocketAddr;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{Burst, Datagram, Sockets, UdpSocket};

use super::{Layout, Meter, Stamp};
use crate::figures::{Datagrams, Transfer};
use crate::plan::Plan;
use crate::streams::Stage;
use crate::{Error, MAX_STREAMS, STALL_LIMIT};

/// How many datagrams one of several streams queues before the next has its turn.
const TURN_DATAGRAMS: u64 = 16;
/// How long the end of a test waits for its datagrams to leave. Another test may keep the queue
/// towards the peer full.
const SETTLE_LIMIT: Duration = Duration::from_millis(250);

struct Flow {
    local: SocketAddr,
    peer: SocketAddr,
    sent: u64,
    meter: Meter,
    /// What had moved when counting began again.
    uncounted: Transfer,
}

pub(crate) struct Flows {
    socket: UdpSocket,
    plan: Plan,
    layout: Layout,
    flows: heapless::Vec<Flow, MAX_STREAMS>,
    /// The stream that sends first next time.
    turn: usize,
    /// When the next datagram is due, unless it waits for room.
    due_at: Option<Instant>,
    started: Instant,
    counted_from: Instant,
    counted_at: Instant,
    moved_at: Instant,
}

impl Flows {
    /// Takes over `socket`, until [`close`](Self::close).
    pub(crate) fn new(socket: UdpSocket, plan: Plan, layout: Layout) -> Self {
        Self {
            socket,
            plan,
            layout,
            flows: heapless::Vec::new(),
            turn: 0,
            due_at: None,
            started: Instant::ZERO,
            counted_from: Instant::ZERO,
            counted_at: Instant::ZERO,
            moved_at: Instant::ZERO,
        }
    }

    pub(crate) fn socket(&self) -> &UdpSocket {
        &self.socket
    }

    pub(crate) fn len(&self) -> usize {
        self.flows.len()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.len() >= self.plan.streams()
    }

    /// Adds a stream, unless the plan has no more.
    pub(crate) fn add(&mut self, local: SocketAddr, peer: SocketAddr) {
        let (meter, uncounted) = Default::default();
        if !self.is_complete() {
            _ = self.flows.push(Flow { local, peer, sent: 0, meter, uncounted });
        }
    }

    /// Sends `message` on a stream, outside its count. One that finds no room is as good as lost.
    pub(crate) fn say<const N: usize>(
        &self,
        now: Instant,
        sockets: &mut Sockets,
        stream: usize,
        message: [u8; N],
    ) -> Result<(), Error> {
        let Flow { local: source, peer, .. } = self.flows[stream];
        let burst = Burst::new(source, peer, N, 1);
        sockets.send_burst(now, burst, |_| message).map(drop).map_err(Error::Send)
    }

    /// Measures what has arrived. `other` gets each datagram that is no stream's data, with the
    /// index of its stream if it has one, and says whether it has a use for it.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        mut other: impl FnMut(Option<usize>, &Datagram, &[u8]) -> bool,
    ) {
        let Self { socket, plan, layout, flows, moved_at, .. } = self;
        sockets.drain_datagrams(socket, |datagram, data| {
            let is_its = |it: &Flow| it.peer == datagram.peer && it.local == datagram.destination;
            let stream = flows.iter().position(is_its);
            match (stream, Stamp::read(*layout, data)) {
                (Some(index), Some(stamp)) if stamp.number > 0 && !plan.sends(index) => {
                    flows[index].meter.record(now, stamp, datagram.bytes);
                    *moved_at = now;
                    true
                }
                _ => other(stream, datagram, data),
            }
        });
    }

    /// Drops what arrives once counting is over.
    pub(crate) fn discard(&self, sockets: &mut Sockets) {
        sockets.drain_datagrams(&self.socket, |_, _| true);
    }

    /// Starts the clock. What came a moment early counts, or else it would seem lost.
    pub(crate) fn start(&mut self, now: Instant) {
        (self.started, self.counted_from, self.counted_at, self.moved_at) = (now, now, now, now);
    }

    /// Leaves out what has moved so far, and the time that it took.
    pub(crate) fn count_from(&mut self, now: Instant) {
        for index in 0..self.len() {
            self.flows[index].uncounted = self.moved(index);
        }
        (self.counted_from, self.counted_at) = (now, now);
    }

    /// Advances the clock, and sends the datagrams that are due, as far as there is room.
    pub(crate) fn pump(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        stage: Stage,
    ) -> Result<(), Error> {
        (self.counted_at, self.due_at) = (now, None);
        if stage == Stage::Drain {
            return Ok(());
        }
        let due = self.plan.due(now - self.started);
        let most = if self.plan.parallel == 1 { u64::MAX } else { TURN_DATAGRAMS };
        let mut idle_turns = 0;
        while idle_turns < self.len() {
            let index = self.turn;
            self.turn = if index + 1 == self.len() { 0 } else { index + 1 };
            let owed = due.saturating_sub(self.flows[index].sent).min(most);
            if owed == 0 || !self.plan.sends(index) {
                idle_turns += 1;
                continue;
            }
            idle_turns = 0;
            match self.send_on(now, sockets, index, owed)? {
                sent if sent == owed => {}
                sent => {
                    self.turn = if sent == 0 { index } else { self.turn };
                    return Ok(());
                }
            }
        }
        let is_sending = (0..self.len()).any(|index| self.plan.sends(index));
        self.due_at =
            self.plan.next_after(due).filter(|_| is_sending).map(|time| self.started + time);
        Ok(())
    }

    /// Sends up to `count` on one stream, and returns for how many there was room.
    pub(crate) fn send_on(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        stream: usize,
        count: u64,
    ) -> Result<u64, Error> {
        let Flow { local: source, peer, sent, .. } = &mut self.flows[stream];
        let (bytes, count) = (self.plan.message_bytes, count.try_into().unwrap_or(usize::MAX));
        let burst = Burst::new(*source, *peer, bytes, count);
        let first = Stamp::new(*sent as i64 + 1, now);
        let stamp = |index| Stamp { number: first.number + index as i64, ..first };
        let queued = match self.layout {
            Layout::Iperf2 { .. } => sockets.send_burst(now, burst, |it| stamp(it).to_iperf2()),
            Layout::Iperf3 { is_wide } => {
                sockets.send_burst(now, burst, |it| stamp(it).to_iperf3(is_wide))
            }
        };
        let queued = queued.map_err(Error::Send)? as u64;
        *sent += queued;
        if queued > 0 {
            self.moved_at = now;
        }
        Ok(queued)
    }

    /// Sends no more, and returns whether what was queued has left. The clock runs until then.
    pub(crate) fn settle(&mut self, now: Instant, sockets: &Sockets, ended: Instant) -> bool {
        let is_unsent = |(index, flow): (usize, &Flow)| {
            self.plan.sends(index) && sockets.has_unsent_datagrams(flow.peer.ip())
        };
        let limit = ended + SETTLE_LIMIT;
        let is_waiting = now < limit && self.flows.iter().enumerate().any(is_unsent);
        (self.counted_at, self.due_at) = (now, is_waiting.then_some(limit));
        !is_waiting
    }

    /// When there is work even if no packet arrives or leaves.
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        self.due_at
    }

    /// When the test is to be given up, unless a datagram moves first.
    pub(crate) fn stalls_at(&self) -> Instant {
        self.moved_at + STALL_LIMIT + self.plan.time_for(1)
    }

    pub(crate) fn sent(&self, stream: usize) -> u64 {
        self.flows[stream].sent
    }

    /// What a stream has sent or received.
    pub(crate) fn transfer(&self, stream: usize) -> Transfer {
        let counted = self.moved(stream).since(self.flows[stream].uncounted);
        Transfer { from: Duration::ZERO, ..counted }
    }

    pub(crate) fn close(self, sockets: &mut Sockets) {
        sockets.unbind_udp(self.socket);
    }

    fn moved(&self, stream: usize) -> Transfer {
        let (Flow { sent, meter, .. }, time) =
            (&self.flows[stream], self.counted_at - self.counted_from);
        match self.plan.sends(stream) {
            true => Transfer {
                datagrams: Datagrams::Sent(*sent),
                ..Transfer::new(time, sent * self.plan.message_bytes as u64)
            },
            false => meter.transfer(time),
        }
    }
}

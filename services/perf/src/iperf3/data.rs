//! The streams of a test, over either transport.

use bareib_platform::Instant;
use bareib_sockets::{Sockets, UdpSocket};

use crate::Error;
use crate::figures::Transfer;
use crate::plan::Plan;
use crate::streams::{Stage, Streams};
use crate::udp::{Flows, Layout};

#[expect(clippy::large_enum_variant, reason = "there is no heap to move a variant to")]
pub(super) enum Data {
    Tcp(Streams),
    Udp(Flows),
}

impl Data {
    pub(super) fn for_client(sockets: &mut Sockets, plan: Plan) -> Result<Self, Error> {
        if !plan.udp {
            return Ok(Self::Tcp(Streams::new(plan)));
        }
        let socket = sockets.bind_udp_block(plan.streams() as u8).map_err(Error::Open)?;
        Ok(Self::udp(sockets, socket, plan, true))
    }

    /// The UDP port is open only for as long as a test uses it.
    pub(super) fn for_server(
        sockets: &mut Sockets,
        port: u16,
        plan: Plan,
        is_wide: bool,
    ) -> Result<Self, Error> {
        if !plan.udp {
            return Ok(Self::Tcp(Streams::new(plan)));
        }
        let socket = sockets.bind_udp(port).map_err(Error::Open)?;
        Ok(Self::udp(sockets, socket, plan, is_wide))
    }

    fn udp(sockets: &mut Sockets, socket: UdpSocket, plan: Plan, is_wide: bool) -> Self {
        let layout = Layout::Iperf3 { is_wide };
        sockets.truncate_datagrams(&socket, layout.bytes());
        Self::Udp(Flows::new(socket, plan, layout))
    }

    pub(super) fn start(&mut self, now: Instant, sockets: &mut Sockets, is_sized: bool) {
        match self {
            Self::Tcp(streams) => {
                // What overtook the announcement arrived before our clock started. But a test that
                // goes by size would wait for it in vain.
                if !is_sized {
                    streams.discard(sockets);
                }
                streams.start_counting(now);
            }
            Self::Udp(flows) => flows.start(now),
        }
    }

    /// Leaves out what has moved so far, and the time that it took.
    pub(super) fn count_from(&mut self, now: Instant) {
        match self {
            Self::Tcp(streams) => streams.start_counting(now),
            Self::Udp(flows) => flows.count_from(now),
        }
    }

    /// Moves all that can move now.
    #[inline]
    pub(super) fn pump(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        stage: Stage,
    ) -> Result<(), Error> {
        match self {
            Self::Tcp(streams) => Ok(streams.pump(now, sockets, stage)?),
            Self::Udp(flows) => {
                super::greeting::receive(now, sockets, flows)?;
                flows.pump(now, sockets, stage)
            }
        }
    }

    /// Whether the end of the test can be announced.
    pub(super) fn settle(&mut self, now: Instant, sockets: &mut Sockets, ended: Instant) -> bool {
        match self {
            Self::Tcp(_) => true,
            Self::Udp(flows) => {
                flows.receive(now, sockets, |_, _, _| false);
                flows.settle(now, sockets, ended)
            }
        }
    }

    pub(super) fn discard(&self, sockets: &mut Sockets) {
        match self {
            Self::Tcp(streams) => streams.discard(sockets),
            Self::Udp(flows) => flows.discard(sockets),
        }
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        match self {
            Self::Tcp(streams) => streams.poll_at(),
            Self::Udp(flows) => flows.poll_at(),
        }
    }

    pub(super) fn stalls_at(&self) -> Instant {
        match self {
            Self::Tcp(streams) => streams.stalls_at(),
            Self::Udp(flows) => flows.stalls_at(),
        }
    }

    pub(super) fn transfer(&self, stream: usize) -> Transfer {
        match self {
            Self::Tcp(streams) => streams.transfer(stream),
            Self::Udp(flows) => flows.transfer(stream),
        }
    }

    pub(super) fn abort(self, sockets: &mut Sockets) {
        match self {
            Self::Tcp(mut streams) => streams.abort(sockets),
            Self::Udp(flows) => flows.close(sockets),
        }
    }
}

//! How UDP streams are opened: one by one, each with four bytes from the client and four back.
//!
//! The server takes streams only from the address of the control connection, whose handshake has
//! shown that it is the client's. So nobody can have it send to a third party.

use core::net::SocketAddr;
use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{Connection, Sockets};

use crate::Error;
use crate::udp::Flows;

const HELLO: [u8; 4] = *b"9876";
const WELCOME: [u8; 4] = *b"6789";
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The client's side.
#[derive(Default)]
pub(super) struct Greeter {
    /// When to greet again, while the newest stream has not been welcomed.
    retry_at: Option<Instant>,
}

impl Greeter {
    pub(super) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        flows: &mut Flows,
        control: &Connection,
    ) -> Poll<Result<(), Error>> {
        let newest = flows.len().checked_sub(1);
        // Older servers welcome with other bytes.
        flows.receive(now, sockets, |stream, datagram, _| {
            let is_welcome = stream.is_some() && datagram.bytes == WELCOME.len();
            self.retry_at.take_if(|_| is_welcome && stream == newest);
            is_welcome
        });
        if self.retry_at.is_none() {
            if flows.is_complete() {
                return Poll::Ready(Ok(()));
            }
            let port = flows.socket().port() + flows.len() as u16;
            let local = SocketAddr::new(sockets.local_address(control).ip(), port);
            flows.add(local, sockets.peer_address(control));
        }
        if self.retry_at.is_none_or(|at| at <= now) {
            flows.say(now, sockets, flows.len() - 1, HELLO)?;
            self.retry_at = Some(now + RETRY_INTERVAL);
        }
        Poll::Pending
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        self.retry_at
    }
}

/// The server's side. Returns whether all streams are open.
pub(super) fn answer(
    now: Instant,
    sockets: &mut Sockets,
    flows: &mut Flows,
    control: &Connection,
) -> Result<bool, Error> {
    let local = sockets.local_address(control);
    let (client, mut greeted_by) = (sockets.peer_address(control).ip(), None);
    flows.receive(now, sockets, |stream, datagram, _| {
        let is_hello = (datagram.peer.ip(), datagram.destination) == (client, local)
            && datagram.bytes == HELLO.len()
            && datagram.peer.port() != 0;
        greeted_by = is_hello.then_some((stream, datagram.peer)).or(greeted_by);
        is_hello
    });
    if let Some((stream, peer)) = greeted_by {
        if stream.is_none() {
            flows.add(local, peer);
        }
        flows.say(now, sockets, stream.unwrap_or(flows.len() - 1), WELCOME)?;
    }
    Ok(flows.is_complete())
}

/// Measures what arrives during the test. The last welcome may have been lost, so a server
/// repeats it on request.
#[inline]
pub(super) fn receive(now: Instant, sockets: &mut Sockets, flows: &mut Flows) -> Result<(), Error> {
    let mut greeted_on = None;
    flows.receive(now, sockets, |stream, _, data| {
        greeted_on = stream.filter(|_| data == HELLO).or(greeted_on);
        stream.is_some() && data.len() == HELLO.len()
    });
    greeted_on.map_or(Ok(()), |stream| flows.say(now, sockets, stream, WELCOME))
}

//! UDP sockets.

use core::net::SocketAddr;
use core::task::Poll;

use bareib_runtime::{Context, StartError};
use bareib_sockets::{Datagram, OpenError};

use super::executor::Source;
use super::waking::WaitQueue;
use super::{Builder, Error, Handle};

struct Bound {
    handle: Handle,
    socket: bareib_sockets::UdpSocket,
    receivers: WaitQueue,
    senders: WaitQueue,
}

impl Source for Bound {
    fn collect(&self, context: &mut Context<'_>) {
        if context.sockets.has_datagram(&self.socket) {
            self.receivers.wake_one();
        }
        // Only an attempt shows whether the queue has room.
        self.senders.wake_all();
    }
}

impl Builder<'_, '_> {
    /// Binds a UDP port. Port 0 gives a free one, for a client, which any peer may answer.
    pub fn bind_udp(&mut self, port: u16) -> Result<UdpSocket, StartError> {
        let (handle, setup) = (self.handle(), &mut *self.setup);
        let socket = match port {
            0 => setup.sockets.bind_udp_block(1)?,
            _ => setup.sockets.bind_udp(port)?,
        };
        let receivers = WaitQueue::new(handle, setup.arena)?;
        let senders = WaitQueue::new(handle, setup.arena)?;
        self.add_source(Bound { handle, socket, receivers, senders }).map(UdpSocket)
    }
}

/// A UDP port, which any number of tasks can use.
#[derive(Clone, Copy)]
pub struct UdpSocket(&'static Bound);

impl UdpSocket {
    /// Its port.
    pub fn port(&self) -> u16 {
        self.0.socket.port()
    }

    /// Waits until a datagram has arrived.
    pub async fn readable(&self) {
        let Bound { handle, socket, receivers, .. } = self.0;
        let attempt = handle.until(|context, waker| {
            if context.sockets.has_datagram(socket) {
                return Poll::Ready(());
            }
            receivers.register(waker);
            Poll::Pending
        });
        attempt.await;
    }

    /// Waits for a datagram, and copies out as much of it as fits.
    pub async fn receive(&self, out: &mut [u8]) -> Datagram {
        self.readable().await;
        let datagram =
            self.0.handle.with_context(|it| it.sockets.receive_datagram(&self.0.socket, out));
        datagram.expect("one has arrived")
    }

    /// Sends a datagram, once the queue has room for it.
    pub async fn send(&self, peer: SocketAddr, data: &[u8]) -> Result<(), Error> {
        let Bound { handle, socket, senders, .. } = self.0;
        let attempt = handle.until(|context, waker| {
            match context.sockets.send_datagram(context.now, socket, peer, data) {
                Err(OpenError::QueueFull) => senders.register(waker),
                outcome => return Poll::Ready(outcome),
            }
            Poll::Pending
        });
        Ok(attempt.await?)
    }
}

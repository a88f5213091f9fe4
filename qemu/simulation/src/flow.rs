//! TCP transfers in which every byte is checked.

use std::net::IpAddr;
use std::task::Poll;
use std::time::Duration;

use bareib_sockets::{BufferSize, Connection};

use crate::{HostId, World};

const CONNECT_LIMIT: Duration = Duration::from_secs(20);

/// One end of a TCP connection.
pub struct End {
    /// Where it is.
    pub host: HostId,
    /// Its handle there.
    pub connection: Connection,
}

/// A number of bytes on their way from one end to the other.
pub struct Flow<'a> {
    from: &'a End,
    to: &'a End,
    bytes: usize,
    sent: usize,
    received: usize,
}

impl World {
    /// Opens a connection, on a port of its own. Returns the connecting end and the accepting one.
    #[track_caller]
    pub fn connect(&mut self, client: HostId, server: HostId) -> (End, End) {
        self.connect_to(client, server, self[server].address.into())
    }

    /// The same, to one of the server's other addresses.
    #[track_caller]
    pub fn connect_to(&mut self, client: HostId, server: HostId, address: IpAddr) -> (End, End) {
        self.next_port += 1;
        let (now, port) = (self.now(), self.next_port);
        let listener = self[server].sockets().listen(port, BufferSize::Bulk, 1).unwrap();
        let peer = (address, port).into();
        let near = self[client].sockets().connect(now, peer, BufferSize::Bulk).unwrap();
        self[client].wake();
        let mut far = None;
        self.run_until(CONNECT_LIMIT, |world| {
            if let Poll::Ready(outcome) = world[client].sockets().handshake(&near) {
                outcome.unwrap();
                far = world[server].sockets().accept(&listener);
            }
            far.is_some()
        });
        (End { host: client, connection: near }, End { host: server, connection: far.unwrap() })
    }

    /// Moves `bytes` within `limit`, and returns how long that took.
    #[track_caller]
    pub fn transfer(&mut self, from: &End, to: &End, bytes: usize, limit: Duration) -> Duration {
        let mut flow = Flow::new(from, to, bytes);
        self.run_until(limit, |world| flow.pump(world))
    }
}

impl<'a> Flow<'a> {
    /// A transfer that has not begun.
    pub fn new(from: &'a End, to: &'a End, bytes: usize) -> Self {
        Self { from, to, bytes, sent: 0, received: 0 }
    }

    /// How many bytes have arrived.
    pub fn received(&self) -> usize {
        self.received
    }

    /// Writes and reads what can be, and returns whether everything has arrived.
    ///
    /// # Panics
    ///
    /// If a byte is wrong, or the connection fails.
    pub fn pump(&mut self, world: &mut World) -> bool {
        while self.sent < self.bytes {
            let written =
                world[self.from.host].sockets().send_with(&self.from.connection, |room| {
                    let room = room.iter_mut().zip(self.sent..self.bytes);
                    room.map(|(byte, offset)| *byte = pattern(offset)).count()
                });
            match written.unwrap() {
                0 => break,
                written => self.sent += written,
            }
            world[self.from.host].wake();
        }
        while self.received < self.bytes {
            let read = world[self.to.host].sockets().receive_with(&self.to.connection, |bytes| {
                let bytes = bytes.iter().zip(self.received..self.bytes);
                bytes
                    .map(|(&byte, offset)| {
                        assert!(byte == pattern(offset), "byte {offset} is wrong")
                    })
                    .count()
            });
            match read.unwrap() {
                0 => break,
                read => self.received += read,
            }
            world[self.to.host].wake();
        }
        self.received == self.bytes
    }
}

/// A stream with no short period, so that bytes in the wrong place do not pass for the right ones.
pub(crate) fn pattern(offset: usize) -> u8 {
    let mixed = (offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as u8
}

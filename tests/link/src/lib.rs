//! An IP link in memory, for the tests of the layers above the sockets.

#![forbid(unsafe_code)]

use std::net::IpAddr;

use bareib_sockets::{Link, Route};

/// What a packet holds before it is written, so that a byte that is left out shows.
const STALE: u8 = 0xee;

/// One direction of a perfect link. The test takes the packets off it.
pub struct Wire {
    /// What has been sent, oldest first.
    pub packets: Vec<Vec<u8>>,
    /// If it is set, a packet for any other address fails the test.
    pub peer: Option<IpAddr>,
    route: Route,
}

impl Wire {
    /// A wire that always promises room for `room` packets of `mtu` bytes.
    pub fn new(mtu: usize, room: usize) -> Self {
        Self { packets: Vec::new(), peer: None, route: Route::ready(mtu, room) }
    }
}

impl Link for Wire {
    type Packet = Vec<u8>;

    fn route(&mut self, _: IpAddr) -> Route {
        self.route
    }

    fn allocate(&mut self, bytes: usize) -> Option<Vec<u8>> {
        Some(vec![STALE; bytes])
    }

    fn send(&mut self, destination: IpAddr, packet: Vec<u8>) {
        assert_eq!(destination, self.peer.unwrap_or(destination));
        self.packets.push(packet);
    }
}

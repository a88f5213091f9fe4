//! A socket layer on its own, over a link that checks what it is given.

use std::collections::VecDeque;
use std::net::IpAddr;

use bareib_platform::{Arena, Instant};
use bareib_sockets::{Addresses, Checksums, Config, InterfaceAddress, Link, Pool, Route, Sockets};

use crate::packets::{mend_checksums, mend_lengths, v4, v6};

const MTU: usize = 2044;
const QUEUE_PACKETS: usize = 64;

#[derive(Default)]
pub(crate) struct Wire(pub(crate) VecDeque<Vec<u8>>);

impl Link for Wire {
    type Packet = Vec<u8>;

    fn route(&mut self, _: IpAddr) -> Route {
        match QUEUE_PACKETS.saturating_sub(self.0.len()) {
            0 => Route::Wait,
            room => Route::ready(MTU, room),
        }
    }

    fn allocate(&mut self, bytes: usize) -> Option<Vec<u8>> {
        Some(vec![0xee; bytes])
    }

    fn send(&mut self, _: IpAddr, packet: Vec<u8>) {
        assert!(packet.len() <= MTU, "a packet of {} bytes was sent", packet.len());
        let mut mended = packet.clone();
        mend_lengths(&mut mended);
        mend_checksums(&mut mended);
        assert_eq!(packet, mended, "a length or a checksum is wrong");
        self.0.push_back(packet);
    }
}

pub(crate) struct Stack {
    pub(crate) sockets: Sockets,
    pub(crate) wire: Wire,
}

impl Stack {
    pub(crate) fn new(arena: &mut Arena, host: u8) -> Self {
        let mut config = Config::default();
        config.small = Pool { connections: 6, buffer_bytes: 4 << 10 };
        config.bulk = Pool { connections: 20, buffer_bytes: 16 << 10 };
        config.wide = Pool { connections: usize::from(host == 1), buffer_bytes: 128 << 10 };
        config.large_datagrams = 2;
        let mut sockets = Sockets::new(arena, &config, host.into()).unwrap();
        let mut addresses = Addresses::default();
        addresses.v4 = InterfaceAddress::new(v4(host), 24);
        addresses.v6.push(v6(host)).unwrap();
        addresses.groups.push([224, 0, 0, 9].into()).unwrap();
        sockets.set_addresses(&addresses);
        Self { sockets, wire: Wire::default() }
    }

    pub(crate) fn receive(&mut self, now: Instant, packet: &[u8]) {
        self.sockets.receive_in_batch(
            now,
            &mut self.wire,
            &mut packet.to_vec(),
            Checksums::Unknown,
        );
    }

    pub(crate) fn transmit(&mut self, now: Instant) {
        self.sockets.transmit(now, &mut self.wire, 64 << 10);
    }
}

//! UDP of every size, one way: to a host, to a group, or to everyone.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use bareib_sockets::UdpSocket;

use super::{Member, PerBoot, Stage, Workload, some_size};
use crate::HostId;
use crate::fault_simulation::stage::GROUPS;
use crate::flow::pattern;

const NUMBER_BYTES: usize = size_of::<u32>();
const LARGEST: usize = 65507;

struct Datagrams {
    from: HostId,
    to: HostId,
    destination: SocketAddr,
    sender: PerBoot<UdpSocket>,
    receiver: PerBoot<UdpSocket>,
    offered: u32,
    /// The size of each that has not arrived, by its number.
    missing: BTreeMap<u32, usize>,
}

pub(super) fn make(stage: &mut Stage, from: &Member, to: &Member, port: u16) -> Box<dyn Workload> {
    let address = match stage.chance(0.6) {
        true => stage.some_address(to),
        false => stage.pick(&[GROUPS[0], GROUPS[1], [10, 0, 0, 255].into()]),
    };
    Box::new(Datagrams {
        from: from.host,
        to: to.host,
        destination: (address, port).into(),
        sender: PerBoot(None),
        receiver: PerBoot(None),
        offered: 0,
        missing: BTreeMap::new(),
    })
}

impl Datagrams {
    fn data(&self, number: u32, bytes: usize) -> Vec<u8> {
        let start = usize::from(self.destination.port()) << 40 | (number as usize) << 16;
        number.to_be_bytes().into_iter().chain((start..).map(pattern)).take(bytes).collect()
    }
}

impl Workload for Datagrams {
    fn offer(&mut self, stage: &mut Stage) {
        self.offered += 1;
        let bytes = some_size(stage, LARGEST).max(NUMBER_BYTES);
        let (now, port, data) =
            (stage.now(), self.destination.port(), self.data(self.offered, bytes));
        let host = &mut stage.world[self.from];
        let socket = self.sender.get(host, |host| host.sockets().bind_udp(port).unwrap());
        // A refusal, for want of an address or of room, is one more way to be lost.
        _ = host.sockets().send_datagram(now, socket, self.destination, &data);
        host.wake();
        self.missing.insert(self.offered, bytes);
    }

    fn serve(&mut self, stage: &mut Stage) {
        let (host, port) = (&mut stage.world[self.to], self.destination.port());
        let socket = self.receiver.get(host, |host| host.sockets().bind_udp(port).unwrap());
        if !host.sockets().has_datagram(socket) {
            return;
        }
        let mut data = vec![0; LARGEST];
        let datagram = host.sockets().receive_datagram(socket, &mut data).unwrap();
        let number = u32::from_be_bytes(*data.first_chunk().unwrap());
        let bytes = self.missing.remove(&number);
        let bytes = bytes.unwrap_or_else(|| panic!("{self}: {number} was not sent, or came twice"));
        assert_eq!(datagram.destination, self.destination);
        assert!(data[..datagram.bytes] == self.data(number, bytes), "{self}: {number} is wrong");
        stage.tally("udp_bytes_checked", bytes);
        self.serve(stage);
    }

    fn has_caught_up(&self) -> bool {
        !self.missing.contains_key(&self.offered)
    }
}

impl fmt::Display for Datagrams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UDP from {:?} to {:?} at {}", self.from, self.to, self.destination)
    }
}

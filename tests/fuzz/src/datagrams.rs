//! Valid management datagrams and IPoIB frames, for seeds.

use bareib_infiniband::wire::cm::{REQUEST, Request, ServiceId};
use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, Method};
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_infiniband::wire::smp::Smp;
use bareib_infiniband::{Gid, Guid, Lid, PKey, QKey, Qpn};
use bareib_ipoib::wire::HardwareAddress;
use bareib_ipoib::wire::discovery::{ALL_NODES, Discovery, Message, Prefix};

use crate::packets::{v4, v6};

/// A datagram between two queue pairs of the same number.
pub(crate) fn datagram(from: Lid, to: Lid, qpn: Qpn, qkey: QKey, payload: &[u8]) -> Vec<u8> {
    let virtual_lane = if qpn == Qpn::SUBNET_MANAGEMENT { MANAGEMENT_LANE } else { 0 };
    let (opcode, pkey) = (Opcode::UD_SEND_ONLY, PKey::DEFAULT);
    let packet = Packet {
        lrh: Lrh { virtual_lane, source: from, destination: to, ..Lrh::default() },
        bth: Bth { opcode, pkey, destination: qpn, ..Bth::default() },
        deth: Some(Deth { qkey, source: qpn }),
        payload,
        ..Packet::default()
    };
    let mut bytes = Vec::new();
    packet.emit(&mut bytes);
    bytes
}

/// A management datagram, on the queue pair that its class belongs to.
pub(crate) fn management(from: Lid, to: Lid, mut mad: Vec<u8>) -> Vec<u8> {
    mad.resize(Mad::BYTES, 0);
    let class = Class(mad[1]);
    let qpn =
        if class.is_subnet_management() { Qpn::SUBNET_MANAGEMENT } else { Qpn::GENERAL_SERVICES };
    let to = if class == Class::SUBNET_DIRECTED { Lid(0xffff) } else { to };
    datagram(from, to, qpn, QKey::GENERAL_SERVICES, &mad)
}

/// For each class of agent, a request for each of its attributes.
pub(crate) fn requests(method: Method) -> [Vec<Vec<u8>>; 4] {
    let smp = |class, attribute| {
        let mut bytes = Smp { class, ..Smp::new(method, AttributeId(attribute), 0) }.to_bytes();
        // One hop, by port 1.
        (bytes[7], bytes[129]) = (u8::from(class == Class::SUBNET_DIRECTED), 1);
        bytes.to_vec()
    };
    let mad = |class, attribute: u16| {
        let [high, low] = attribute.to_be_bytes();
        let mut bytes = vec![0; Mad::BYTES];
        bytes[..4].copy_from_slice(&[1, class, Class(class).version(), method.0]);
        bytes[16..18].copy_from_slice(&[high, low]);
        // The vendor of `ibping`, and the port whose counters are wanted.
        (bytes[38], bytes[39], bytes[65]) = (0x14, 0x05, 1);
        bytes
    };
    let subnet = || (0x10..0x1c).chain([2, 0x20]);
    let others = [(4, 1), (4, 0x12), (4, 0x1d), (3, 1), (3, 0x35), (3, 0x38), (0x32, 0)];
    [
        subnet().map(|attribute| smp(Class::SUBNET_LID_ROUTED, attribute)).collect(),
        subnet().map(|attribute| smp(Class::SUBNET_DIRECTED, attribute)).collect(),
        others.map(|(class, attribute)| mad(class, attribute)).into(),
        (0x10..0x17).map(|attribute| mad(7, attribute)).collect(),
    ]
}

/// Asks for a connection to `rping`, in the name of the other machine.
pub(crate) fn rdma_request(ip_version: u8) -> Vec<u8> {
    let mut request = Request { service: ServiceId(0x0106_0000 + 7174), ..Request::default() };
    let source = if ip_version == 4 { v4(2).to_ipv6_compatible() } else { v6(2) };
    request.private_data[1] = ip_version << 4;
    request.private_data[4..20].copy_from_slice(&source.octets());
    Mad::new(Class::COMMUNICATION, Method::SEND, REQUEST, request.to_bytes()).to_bytes().to_vec()
}

fn stranger() -> HardwareAddress {
    let gid = Gid::new(Gid::DEFAULT_PREFIX, Guid(0x21));
    HardwareAddress { connected: true, qpn: Qpn(0x48), gid }
}

/// Asks for the machine under test.
pub(crate) fn arp_request() -> Vec<u8> {
    let (start, sender) = ([0, 32, 8, 0, 20, 4, 0, 1], stranger().to_bytes());
    [&start[..], &sender, &v4(3).octets(), &[0; 20], &v4(1).octets()].concat()
}

/// One packet of each kind of neighbour discovery.
pub(crate) fn discoveries() -> [Vec<u8>; 4] {
    let prefix = Prefix {
        bits: 64,
        is_on_link: true,
        is_autonomous: true,
        valid_seconds: 20,
        preferred_seconds: 10,
        prefix: (0xfd01_u128 << 112).to_be_bytes(),
    };
    let prefixes = [prefix].into_iter().collect();
    let (target, is_solicited, overrides) = (v6(2), true, true);
    [
        (ALL_NODES, Message::RouterSolicitation),
        (ALL_NODES, Message::RouterAdvertisement { lifetime_seconds: 30, prefixes }),
        (v6(1), Message::NeighbourSolicitation { target: v6(1) }),
        (v6(1), Message::NeighbourAdvertisement { target, is_solicited, overrides }),
    ]
    .map(|(destination, message)| {
        let (source, hardware) = (stranger().link_local(), Some(stranger()));
        Discovery { source, destination, hardware, message }.to_bytes().to_vec()
    })
}

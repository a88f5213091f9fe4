//! IPoIB frames as a host's packet filter saw them.

use std::net::Ipv4Addr;

use bareib_infiniband::Qpn;
use bareib_ipoib::wire::{Arp, EtherType, HardwareAddress, Header};
use bareib_platform::{Arena, Instant};
use bareib_sockets::{BufferSize, Config, Counters, InterfaceAddress, Pool, Sockets};
use bareib_test_link::Wire;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, TcpControl, TcpPacket, TcpRepr,
};

use crate::{gid, records};

const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 168, 56, 10);
const SERVER: Ipv4Addr = Ipv4Addr::new(192, 168, 56, 24);
/// This link type puts room for a global route header before each frame.
const PREFIX_BYTES: usize = 40;

/// The bodies of all frames of one kind.
fn bodies(kind: EtherType) -> Option<Vec<Vec<u8>>> {
    let records = records("ipoib.pcap")?;
    assert_eq!(records.len(), 30);
    let frames = records.iter().map(|record| record[PREFIX_BYTES..].split_first_chunk().unwrap());
    let frames = frames.filter(|(header, _)| Header::from_bytes(header).kind == kind);
    let checked = frames.inspect(|(header, _)| assert_eq!(**header, Header { kind }.to_bytes()));
    Some(checked.map(|(_, body)| body.to_vec()).collect())
}

fn wire() -> Wire {
    let mut wire = Wire::new(65520, 8);
    wire.peer = Some(CLIENT.into());
    wire
}

fn server() -> Sockets {
    let mut config = Config::default();
    config.address = InterfaceAddress::new(SERVER, 24);
    config.bulk = Pool { connections: 1, buffer_bytes: 1 << 17 };
    Sockets::new(&mut Arena::without_devices(vec![0; 2 << 20].leak()), &config, 1).unwrap()
}

fn tcp<'a>(packet: &Ipv4Packet<&'a [u8]>) -> TcpRepr<'a> {
    let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
    let segment = TcpPacket::new_unchecked(packet.payload());
    TcpRepr::parse(&segment, &source, &destination, &ChecksumCapabilities::default()).unwrap()
}

#[test]
fn arp_is_read_and_written_again() {
    let Some(bodies) = bodies(EtherType::ARP) else { return };
    let address = |qpn, text| HardwareAddress { connected: true, qpn: Qpn(qpn), gid: gid(text) };
    let client = (CLIENT, address(0x4f, "fe80::10:e000:14a:d211"));
    let server = (SERVER, address(0x550, "fe80::10:e000:664a:b451"));
    assert_eq!(bodies.len(), 4);
    for (body, is_request) in bodies.iter().zip([true, false, true, false]) {
        let arp = Arp::parse(body).unwrap();
        let (sender, target) = if is_request { (client, server) } else { (server, client) };
        assert_eq!((arp.is_request, arp.target), (is_request, target.0));
        assert_eq!((arp.sender, arp.sender_hardware), sender);
        assert_eq!(arp.target_hardware.is_unicast(), !is_request);
        assert_eq!(arp.to_bytes()[..], body[..]);
    }
}

#[test]
fn every_ip_packet_passes_our_checksums_and_draws_the_right_answer() {
    let Some(bodies) = bodies(EtherType::IPV4) else { return };
    let mut answers = Vec::new();
    for body in &bodies {
        let (mut sockets, mut sent) = (server(), wire());
        sockets.listen(22, BufferSize::Bulk, 1).unwrap();
        sockets.receive(Instant::ZERO, &mut sent, &mut body.to_vec());
        sockets.transmit(Instant::ZERO, &mut sent, usize::MAX);
        assert_eq!((sockets.counters(), sent.packets.len()), (&Counters::default(), 1));
        let [asked, answer] =
            [body, &sent.packets[0]].map(|it| Ipv4Packet::new_checked(&it[..]).unwrap());
        assert!(answer.verify_checksum());
        if asked.next_header() == IpProtocol::Icmp {
            let reply = Icmpv4Packet::new_checked(answer.payload()).unwrap();
            assert!(reply.verify_checksum());
            assert_eq!((reply.msg_type(), reply.echo_ident()), (Icmpv4Message::EchoReply, 0x195f));
            assert_eq!(answer.payload()[4..], asked.payload()[4..]);
            answers.push('E');
            continue;
        }
        let (asked, answer) = (tcp(&asked), tcp(&answer));
        if asked.control == TcpControl::Syn {
            assert_eq!(answer.ack_number, Some(asked.seq_number + 1));
        }
        answers.push(match (answer.control, answer.max_seg_size) {
            (TcpControl::Syn, Some(65480)) => 'S',
            (TcpControl::Rst, None) => 'R',
            other => panic!("answered with {other:?}"),
        });
    }
    assert_eq!(String::from_iter(answers), format!("EEEEEES{}", "R".repeat(19)));
}

#[test]
fn one_flipped_bit_anywhere_in_an_ip_packet_is_caught() {
    let Some(bodies) = bodies(EtherType::IPV4) else { return };
    let (mut sockets, mut sent, mut flips) = (server(), wire(), 0);
    for body in bodies {
        for bit in 0..body.len() * 8 {
            let mut damaged = body.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            sockets.receive(Instant::ZERO, &mut sent, &mut damaged);
            flips += 1;
        }
    }
    assert_eq!(sockets.counters().named().map(|(_, count)| count).sum::<u64>(), flips);
    assert!(sent.packets.is_empty());
}

//! What a whole node says to a DHCP server. `netstack/dhcp` tests the rest of the dialogue.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::Receiver;

use bareib_simulation::{World, ip_packet, udp_frame};
use smoltcp::wire::{IpProtocol, UdpPacket};

use crate::{MOMENT, SECOND};

const SERVER_PORT: u16 = 67;
const CLIENT_ID_OPTION: u8 = 61;

fn watch_requests(world: &mut World) -> Receiver<Vec<u8>> {
    world.watch(|packet| {
        let ip = ip_packet(packet).filter(|ip| ip.next_header() == IpProtocol::Udp)?;
        let udp = UdpPacket::new_checked(ip.payload()).unwrap();
        (udp.dst_port() == SERVER_PORT).then(|| udp.payload().to_vec())
    })
}

#[test]
fn n7_the_client_id_is_printed_and_sent_and_outlasts_a_reboot_unless_it_is_set() {
    const FROM_GUID: &str = "ff:00:00:00:00:00:02:00:00:02:c9:00:02:02:c9:03:00:b0:00:01";
    let mut world = World::default();
    let requests = watch_requests(&mut world);
    let a = world.add("ip=dhcp");
    for (id, mentions, next_settings) in [
        (FROM_GUID, 1, "ip=dhcp"),
        (FROM_GUID, 2, "ip=dhcp dhcp-client-id=00:62:6f:78"),
        ("00:62:6f:78", 1, "ip=dhcp"),
    ] {
        world.run_for(10 * SECOND);
        assert_eq!(world[a].mentions(&format!("dhcp: asking as client {id}\n")), mentions);
        let bytes = Vec::from_iter(id.split(':').map(|it| u8::from_str_radix(it, 16).unwrap()));
        let option = [&[CLIENT_ID_OPTION, bytes.len() as u8][..], &bytes].concat();
        let request = requests.try_iter().last().unwrap();
        assert!(request.windows(option.len()).any(|it| it == option));
        // RFC 4390: hardware type 32, no hardware address, and the broadcast flag.
        assert_eq!(
            (&request[1..3], request[10], &request[28..44]),
            (&[32, 0][..], 0x80, &[0; 16][..])
        );
        world.reboot(a, next_settings);
    }
}

#[test]
fn n7_a_lease_is_declined_if_another_host_has_its_address_and_used_if_none_has() {
    const KIND: usize = 242;
    let (mut world, [server, owner]) = World::of([""; 2]);
    world.settle();
    let requests = watch_requests(&mut world);
    // The server is not among those whom the node serves.
    let a = world.add("ip=dhcp allow=10.0.0.99");
    let next_request = |world: &mut World| {
        let mut request = None;
        world.run_until(20 * SECOND, |_| (request = requests.try_recv().ok(), request.is_some()).1);
        request.unwrap()
    };
    let from = SocketAddrV4::new(world[server].address, SERVER_PORT);
    for (address, is_free) in [(world[owner].address, false), (Ipv4Addr::new(10, 0, 0, 50), true)] {
        for kind in [2, 5] {
            let terms = [53, 1, kind, 54, 4, 10, 0, 0, 1, 51, 4, 0, 0, 3, 232, 255];
            let mut reply = [&next_request(&mut world)[..240], &terms].concat();
            reply[0] = 2;
            reply[16..20].copy_from_slice(&address.octets());
            let to = SocketAddrV4::new(Ipv4Addr::BROADCAST, SERVER_PORT + 1);
            world.forge(server, a, &udp_frame(from, to, &reply));
        }
        let ready = format!("address {address} is ready");
        world.run_for(900 * MOMENT);
        assert_eq!(world[a].mentions(&ready), 0);
        world.run_for(200 * MOMENT);
        assert_eq!(world[a].mentions(&ready), usize::from(is_free));
        assert_eq!(requests.try_recv().ok().map(|it| it[KIND]), (!is_free).then_some(4));
    }
    assert_eq!(world[a].mentions("has 10.0.0.2, so it is not used here"), 1);
    assert_eq!(world[owner].count("address_conflicts"), 0);
    assert!(world.reaches(owner, [10, 0, 0, 50]));
}

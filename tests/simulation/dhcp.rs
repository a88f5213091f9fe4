//! What a whole node says to a DHCP server. `netstack/dhcp` tests the rest of the dialogue.

use bareib_tests::{World, ip_packet};
use smoltcp::wire::{IpProtocol, UdpPacket};

use crate::SECOND;

const SERVER_PORT: u16 = 67;
const CLIENT_ID_OPTION: u8 = 61;

#[test]
fn n7_the_client_id_is_printed_and_sent_and_outlasts_a_reboot_unless_it_is_set() {
    const FROM_GUID: &str = "ff:00:00:00:00:00:02:00:00:02:c9:00:02:02:c9:03:00:b0:00:01";
    let mut world = World::default();
    let requests = world.watch(|packet| {
        let ip = ip_packet(packet).filter(|ip| ip.next_header() == IpProtocol::Udp)?;
        let udp = UdpPacket::new_checked(ip.payload()).unwrap();
        (udp.dst_port() == SERVER_PORT).then(|| udp.payload().to_vec())
    });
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

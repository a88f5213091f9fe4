//! Port counters.

use bareib_fabric::{PortCounters, PortError};
use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, Method, Status};
use bareib_infiniband::{Lid, Qpn};
use bareib_test_rigs::fabric::{PORT, Subnet, datagram};

const BASIC: u16 = 0x12;
const EXTENDED: u16 = 0x1d;

fn request(method: Method, attribute: u16, port: u8, select: u16) -> Mad {
    let mut mad = Mad::new(Class::PERFORMANCE, method, AttributeId(attribute), []);
    mad.data[41] = port;
    mad.data[42..44].copy_from_slice(&select.to_be_bytes());
    mad
}

fn field(response: &Mad, offset: usize, bytes: usize) -> u64 {
    response.data[40 + offset..][..bytes].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[test]
fn the_switch_counts_each_port_s_traffic_until_a_reset() {
    let mut subnet = Subnet::managed(2);
    subnet.join_broadcast(1).unwrap();
    let ask = |subnet: &mut Subnet, request: Mad| {
        let packet = datagram(Lid(2), Lid(1), Qpn::GENERAL_SERVICES, &request.to_bytes());
        Mad::parse(&subnet.exchange(0, packet).unwrap()).unwrap()
    };
    ask(&mut subnet, request(Method::SET, EXTENDED, 2, 0xff));
    subnet.receivers(0, Lid(3), 100);
    subnet.receivers(0, Lid::FIRST_MULTICAST, 100);
    subnet.receivers(1, Lid(2), 8);
    subnet.fabric.pull(subnet.now, subnet.ids[1], PORT);
    let extended = ask(&mut subnet, request(Method::GET, EXTENDED, 2, 0xff));
    let values = [1, 2, 3, 4, 5, 6, 7, 8].map(|index| field(&extended, 8 * index, 8));
    assert_eq!(values, [66, 10, 2, 1, 1, 1, 1, 0]);
    let basic = ask(&mut subnet, request(Method::GET, BASIC, 2, 0));
    assert!(field(&basic, 32, 4) > 2, "the other attribute was not reset");
    assert_eq!(field(&basic, 7, 1), 1);
    assert_eq!(ask(&mut subnet, request(Method::GET, BASIC, 37, 0)).status, Status::INVALID_FIELD);
}

#[test]
fn narrow_counters_stop_at_their_top_and_are_reset_one_by_one() {
    let mut port = PortCounters::default();
    for _ in 0..300 {
        port.count_error(PortError::LinkDown);
        port.count_error(PortError::Discarded);
    }
    for (select, expected) in [(0, (255, 300)), (1 << 2, (0, 300))] {
        let response =
            PortCounters::answer(&request(Method::SET, BASIC, 1, select), |_| Some(&mut port));
        assert_eq!((field(&response, 7, 1), field(&response, 14, 2)), expected);
    }
}

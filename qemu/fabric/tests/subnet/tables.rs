//! The administrator's tables, which come in segments, and its reports of traps.

use std::time::Duration;

use bareib_fabric::Trap;
use bareib_infiniband::wire::mad::{AttributeId, Mad, Method, Status};
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::wire::sa::{self, PathComponents, PathRecord, SaData};
use bareib_infiniband::{Lid, Qpn};
use bareib_test_rigs::fabric::{PORT, Subnet, datagram, smp_packet};

const NODES: AttributeId = AttributeId(0x11);
const PORTS: AttributeId = AttributeId(0x12);
const LINKS: AttributeId = AttributeId(0x20);
const DEVICE_MANAGEMENT: u32 = 1 << 19;

fn send(subnet: &mut Subnet, mad: Mad) {
    let packet = datagram(Lid(2), Lid(1), Qpn::GENERAL_SERVICES, &mad.to_bytes());
    subnet.card(0).to_send.push_back(packet);
    subnet.settle();
}

fn arrivals(subnet: &mut Subnet) -> Vec<Mad> {
    let parse = |bytes: Vec<u8>| Mad::parse(Packet::parse(&bytes).unwrap().payload).unwrap();
    subnet.card(0).received.drain(..).map(parse).collect()
}

fn dword(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..][..4].try_into().unwrap())
}

fn acknowledge(subnet: &mut Subnet, mut request: Mad, segment: u32, window_end: u32) {
    let header = [0x0102_0100, segment, window_end].map(u32::to_be_bytes);
    request.data[..12].copy_from_slice(header.as_flattened());
    send(subnet, request);
}

/// Receives a whole table, two segments at a time.
fn records(subnet: &mut Subnet, request: Mad) -> Vec<Vec<u8>> {
    subnet.card(0).received.clear();
    send(subnet, request);
    let (mut table, mut count) = (Vec::new(), 0);
    loop {
        let segments = arrivals(subnet);
        assert!(matches!(segments.len(), 1 | 2));
        for segment in segments {
            let SaData { rmpp, record, record_stride_qwords, .. } =
                SaData::from_bytes(&segment.data);
            count += 1;
            assert_eq!((segment.status, dword(&rmpp, 4)), (Status::OK, count));
            let is_last = rmpp[2] & 4 != 0;
            table.extend(&record[..if is_last { dword(&rmpp, 8) as usize - 20 } else { 200 }]);
            if is_last {
                acknowledge(subnet, request, count, count);
                assert_eq!(subnet.fabric.poll_at(), None);
                let stride = usize::from(record_stride_qwords.max(1)) * 8;
                return table.chunks(stride).map(<[u8]>::to_vec).collect();
            }
        }
        acknowledge(subnet, request, count, count + 2);
    }
}

fn lids(subnet: &mut Subnet, request: Mad) -> Vec<u32> {
    records(subnet, request).iter().map(|record| dword(record, 0) >> 16).collect()
}

fn all(attribute: AttributeId) -> Mad {
    sa::request(Method::GET_TABLE, attribute, 0, [])
}

#[test]
fn a_table_has_every_record_that_matches() {
    let mut subnet = Subnet::managed(20);
    assert_eq!(lids(&mut subnet, all(NODES)), Vec::from_iter(1..=21));
    assert_eq!(lids(&mut subnet, all(LINKS)).len(), 40);
    let by_lid = |lid: u16| sa::request(Method::GET_TABLE, NODES, 1, lid.to_be_bytes());
    assert_eq!(lids(&mut subnet, by_lid(7)), [7]);
    assert_eq!(lids(&mut subnet, by_lid(99)), []);

    let from_here = PathRecord { source_lid: Lid(2), ..PathRecord::default() }.to_bytes();
    let by_source = PathComponents::SOURCE_LID.bits();
    let paths = sa::request(Method::GET_TABLE, sa::PATH_RECORD, by_source, from_here);
    let paths = records(&mut subnet, paths);
    let ends = paths.iter().map(|path| PathRecord::parse(path).unwrap().destination_lid.0);
    assert_eq!(Vec::from_iter(ends), Vec::from_iter(2..=21));
}

#[test]
fn a_segment_is_sent_again_a_few_times_and_then_given_up() {
    let mut subnet = Subnet::managed(20);
    send(&mut subnet, all(NODES));
    acknowledge(&mut subnet, all(NODES), 1, 2);
    subnet.run_for(Duration::from_secs(10));
    let numbers = arrivals(&mut subnet).into_iter().map(|segment| dword(&segment.data, 4));
    assert_eq!((Vec::from_iter(numbers), subnet.fabric.poll_at()), (vec![1, 2, 2, 2, 2], None));
}

#[test]
fn a_subscriber_hears_of_new_capabilities_and_of_ports_that_come_and_go() {
    let mut subnet = Subnet::managed(3);
    let mut subscription = [0; 36];
    subscription[22..28].copy_from_slice(&[1, 1, 0xff, 0xff, 0xff, 0xff]);
    let request = sa::request(Method::SET, AttributeId(0x03), 0, subscription);
    assert_eq!(subnet.ask_administrator(0, request).unwrap().status, Status::OK);

    let (now, mut trap) = (subnet.now, Trap::default());
    subnet.card(1).info.capabilities |= DEVICE_MANAGEMENT;
    trap.raise_local_change(now, &subnet.card(1).info, false);
    let answer = subnet.exchange(1, smp_packet(Lid(3), Lid(1), trap.take(now).unwrap()));
    assert_eq!(Mad::parse(&answer.unwrap()).unwrap().method, Method::TRAP_REPRESS);
    subnet.fabric.pull(now, subnet.ids[2], PORT);
    subnet.settle();
    subnet.fabric.plug(now, subnet.ids[2], PORT).unwrap();
    subnet.settle();
    let reports = arrivals(&mut subnet).into_iter().map(|it| SaData::from_bytes(&it.data).record);
    assert_eq!(Vec::from_iter(reports.map(|notice| dword(&notice, 4) >> 16)), [144, 65, 64]);

    let mut asked = [0; 28];
    asked[24..].copy_from_slice(&DEVICE_MANAGEMENT.to_be_bytes());
    let targets = Mad { modifier: 1 << 31, ..sa::request(Method::GET_TABLE, PORTS, 1 << 7, asked) };
    assert_eq!(lids(&mut subnet, targets), [3]);
}

//! Whole InfiniBand packets. Frames are numbered from 1, as tshark does.

use bareib_infiniband::wire::cm::{self, CommunicationId, Exchange, Reply, Request};
use bareib_infiniband::wire::mad::{Class, Mad, Method, Status, leading, padded};
use bareib_infiniband::wire::packet::{MANAGEMENT_LANE, Opcode, Packet, seal};
use bareib_infiniband::wire::sa::{self, PathComponents, PathRecord, Rate, SaData, Selector};
use bareib_infiniband::wire::smp::{self, SmInfo, Smp};
use bareib_infiniband::{Guid, Lid, Mtu, PKey, Psn, QKey, Qpn};
use bareib_ipoib::wire::{
    Arp, CONNECTED_FRAME_BYTES, EtherType, HardwareAddress, Header, PrivateData, broadcast_group,
};

use crate::{gid, records};

struct Capture(Vec<Vec<u8>>);

impl Capture {
    fn open() -> Option<Self> {
        let without_erf_header = |record: Vec<u8>| {
            let wire_bytes = u16::from_be_bytes([record[14], record[15]]);
            record[16..][..wire_bytes.into()].to_vec()
        };
        Some(Self(records("infiniband.pcap")?.into_iter().map(without_erf_header).collect()))
    }

    fn packet(&self, frame: usize) -> Packet<'_> {
        Packet::parse(&self.0[frame - 1]).unwrap()
    }

    fn mad(&self, frame: usize) -> Mad {
        Mad::parse(self.packet(frame).payload).unwrap()
    }
}

/// Reads a payload down to its innermost layout. Returns its kind, and the bytes written anew.
fn rebuild(packet: &Packet) -> (&'static str, Vec<u8>) {
    match packet.bth.destination {
        _ if packet.bth.opcode == Opcode::RC_ACKNOWLEDGE => ("ACK", Vec::new()),
        Qpn::SUBNET_MANAGEMENT => {
            let smp = Smp::parse(packet.payload).unwrap();
            assert_eq!((packet.lrh.virtual_lane, smp.attribute), (MANAGEMENT_LANE, smp::SM_INFO));
            let data = padded(SmInfo::parse(&smp.data).unwrap().to_bytes());
            ("SMInfo", Smp { data, ..smp }.to_bytes().to_vec())
        }
        Qpn::GENERAL_SERVICES => {
            let mad = Mad::parse(packet.payload).unwrap();
            assert_eq!(packet.deth.unwrap().qkey, QKey::GENERAL_SERVICES);
            assert_eq!(mad.class_version, mad.class.version());
            let (kind, data) = rebuild_mad(&mad);
            (kind, Mad { data, ..mad }.to_bytes().to_vec())
        }
        _ => {
            let header = Header::parse(packet.payload).unwrap();
            let body = &packet.payload[Header::BYTES..];
            let (kind, body) = match (header.kind, body[0] >> 4) {
                (EtherType::ARP, _) => ("ARP", &Arp::parse(body).unwrap().to_bytes()[..]),
                (EtherType::IPV4, 4) => ("IPv4", body),
                (EtherType::IPV6, 6) => ("IPv6", body),
                other => panic!("a frame of {other:?}"),
            };
            (kind, [&header.to_bytes(), body].concat())
        }
    }
}

fn rebuild_mad(mad: &Mad) -> (&'static str, [u8; 232]) {
    match (mad.class, mad.attribute) {
        (Class::COMMUNICATION, cm::REQUEST) => ("REQ", Request::from_bytes(&mad.data).to_bytes()),
        (Class::COMMUNICATION, cm::REPLY) => ("REP", Reply::from_bytes(&mad.data).to_bytes()),
        (Class::COMMUNICATION, cm::READY_TO_USE) => {
            ("RTU", padded(Exchange::parse(&mad.data).unwrap().to_bytes()))
        }
        (Class::SUBNET_ADMINISTRATION, sa::PATH_RECORD) => {
            let data = SaData::from_bytes(&mad.data);
            let record = padded(PathRecord::parse(&data.record).unwrap().to_bytes());
            ("Path", SaData { record, ..data }.to_bytes())
        }
        other => panic!("a datagram of {other:?}"),
    }
}

#[test]
fn every_packet_is_read_and_written_again_with_the_same_bytes_and_crcs() {
    let Some(capture) = Capture::open() else { return };
    let mut kinds = Vec::new();
    for (frame, bytes) in (1..).zip(&capture.0) {
        let packet = capture.packet(frame);
        let (kind, payload) = rebuild(&packet);
        let mut emitted = Vec::new();
        Packet { payload: &payload, ..packet }.emit(&mut emitted);
        seal(&mut emitted);
        assert_eq!(&emitted, bytes, "frame {frame}");
        kinds.push(kind);
    }
    let expected = "SMInfo SMInfo IPv4 IPv4 ARP ARP REQ REP RTU IPv4 ACK SMInfo SMInfo IPv4 ACK \
        IPv4 ACK IPv4 ACK IPv4 ACK IPv4 ACK IPv4 IPv4 IPv6 REQ REP RTU IPv6 ACK Path Path REQ REP \
        IPv6 RTU ACK IPv6 ACK SMInfo SMInfo IPv6";
    assert_eq!(kinds.join(" "), expected);
}

#[test]
fn one_manager_polls_another() {
    let Some(capture) = Capture::open() else { return };
    let [get, answer] = [1, 2].map(|frame| Smp::parse(capture.packet(frame).payload).unwrap());
    assert_eq!(
        (get.class, get.method, get.returning),
        (Class::SUBNET_DIRECTED, Method::GET, false)
    );
    assert_eq!((get.hop_pointer, get.hop_count, &get.initial_path[..3]), (1, 2, &[0, 2, 3][..]));
    assert_eq!((get.route_source, get.route_destination), (Lid::PERMISSIVE, Lid::PERMISSIVE));
    assert_eq!([get.transaction.0, answer.transaction.0], [0x0001_509c_0001_25c8; 2]);
    assert_eq!((answer.method, answer.returning), (get.method.response(), true));
    assert_eq!((answer.status, &answer.return_path[..3]), (Status::OK, &[0, 6, 1][..]));
    let info = SmInfo::parse(&answer.data).unwrap();
    assert_eq!((info.guid, info.activity_count), (Guid(0x0002_c902_0020_b4dd), 0x923a));
    assert_eq!((info.priority, info.state), (0, 3));
}

#[test]
fn a_path_is_looked_up() {
    let Some(capture) = Capture::open() else { return };
    let asked = PathRecord {
        destination_gid: gid("fe80::2:c903:0:1895"),
        source_gid: gid("fe80::2:c902:24:f636"),
        path_count: 1,
        pkey: PKey::DEFAULT,
        ..PathRecord::default()
    };
    let names = ["DESTINATION_GID", "SOURCE_GID", "TRAFFIC_CLASS", "PATH_COUNT", "PKEY"];
    let components = names.map(|name| PathComponents::from_name(name).unwrap().bits());
    let ours = sa::request(Method::GET, sa::PATH_RECORD, components.iter().sum(), asked.to_bytes());
    let answer = capture.mad(33);
    assert_eq!(capture.mad(32), Mad { transaction: answer.transaction, ..ours });
    let data = SaData::from_bytes(&answer.data);
    assert_eq!((answer.status, data.record_stride_qwords), (Status::OK, 8));
    let found = PathRecord {
        destination_lid: Lid(2),
        source_lid: Lid(4),
        reversible: true,
        path_count: 0,
        mtu_selector: Selector::EXACTLY,
        mtu: Mtu::BYTES_2048,
        rate_selector: Selector::EXACTLY,
        rate: Rate::GBITS_10,
        lifetime_selector: Selector::EXACTLY,
        lifetime: 18,
        ..asked
    };
    assert_eq!(PathRecord::parse(&data.record), Some(found));
}

#[test]
fn arp_leads_to_a_connection() {
    let Some(capture) = Capture::open() else { return };
    let [asked, told] =
        [5, 6].map(|frame| Arp::parse(&capture.packet(frame).payload[4..]).unwrap());
    let address = |qpn, text| HardwareAddress { connected: true, qpn: Qpn(qpn), gid: gid(text) };
    let active = address(0x405, "fe80::2:c902:24:f636");
    let passive = address(0x404, "fe80::2:c902:20:b4dd");
    assert_eq!((asked.is_request, asked.sender_hardware), (true, active));
    assert_eq!((asked.sender.octets(), asked.target.octets()), ([10, 0, 1, 34], [10, 0, 0, 58]));
    assert_eq!(
        (told.is_request, told.sender_hardware, told.target_hardware),
        (false, passive, active)
    );
    let broadcast = capture.packet(5);
    assert_eq!(broadcast.grh.unwrap().destination, broadcast_group(PKey::DEFAULT));
    assert_eq!(
        (broadcast.lrh.destination, broadcast.bth.destination),
        (Lid(0xc000), Qpn::MULTICAST)
    );
    assert_eq!(broadcast.deth.map(|it| (it.qkey, it.source)), Some((QKey(0xb1b), active.qpn)));

    let offer = |qpn| PrivateData { qpn, receive_bytes: CONNECTED_FRAME_BYTES as u32 }.to_bytes();
    let request = Request {
        local_id: CommunicationId(0xe948_8627),
        service: passive.service(),
        node_guid: Guid(0x0002_c902_0024_f634),
        qpn: Qpn(0x87_0408),
        responder_resources: 4,
        remote_response_timeout: 20,
        local_response_timeout: 20,
        pkey: PKey::DEFAULT,
        mtu: Mtu::BYTES_2048,
        max_retries: 15,
        shared_receive_queue: true,
        local_lid: Lid(4),
        remote_lid: Lid(1),
        local_gid: active.gid,
        remote_gid: passive.gid,
        // tshark shows 0. Linux's layout reads 3, as the path record in frame 33 has it.
        rate: Rate::GBITS_10,
        subnet_local: true,
        ack_timeout: 19,
        private_data: padded(offer(active.qpn)),
        ..Request::default()
    };
    assert_eq!(Request::from_bytes(&capture.mad(7).data), request);
    let reply = Reply {
        local_id: CommunicationId(0xf902_4539),
        remote_id: request.local_id,
        qpn: Qpn(0xfc_0407),
        starting_psn: Psn(0xd4_0a55),
        target_ack_delay: 15,
        shared_receive_queue: true,
        node_guid: Guid(0x0002_c902_0020_b4dc),
        private_data: padded(offer(passive.qpn)),
        ..Reply::default()
    };
    assert_eq!(Reply::from_bytes(&capture.mad(8).data), reply);
}

/// This also shows whose sequence number a reply carries: the one that its sender will receive.
#[test]
fn each_handshake_names_the_queue_pairs_that_then_carry_data() {
    let Some(capture) = Capture::open() else { return };
    for [request, reply, ready, data, ack] in
        [[7, 8, 9, 10, 11], [27, 28, 29, 30, 31], [34, 35, 37, 36, 38]]
    {
        let request = Request::from_bytes(&capture.mad(request).data);
        let reply = Reply::from_bytes(&capture.mad(reply).data);
        let ready = Exchange::parse(&capture.mad(ready).data).unwrap();
        assert_eq!((ready.local_id, ready.remote_id), (request.local_id, reply.local_id));
        let offers = [leading(&request.private_data), leading(&reply.private_data)];
        let [active, passive] = offers.map(|bytes| PrivateData::from_bytes(&bytes));
        assert_eq!([active.receive_bytes, passive.receive_bytes], [65524; 2]);
        let listener =
            HardwareAddress { connected: true, qpn: passive.qpn, gid: request.remote_gid };
        assert!(listener.offers(request.service));
        let (data, ack) = (capture.packet(data), capture.packet(ack));
        assert_eq!(
            (data.lrh.source, data.lrh.destination),
            (request.local_lid, request.remote_lid)
        );
        assert_eq!((data.bth.opcode, data.bth.destination), (Opcode::RC_SEND_ONLY, reply.qpn));
        assert_eq!([data.bth.psn, ack.bth.psn], [reply.starting_psn; 2]);
        assert_eq!(ack.bth.destination, request.qpn);
        assert_eq!(ack.aeth.map(|it| (it.syndrome, it.message_sequence)), Some((31, 1)));
    }
}

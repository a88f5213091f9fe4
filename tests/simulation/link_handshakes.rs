//! What the messages of a connection must hold, for peers and subnets other than the usual ones.

use std::sync::mpsc::Receiver;

use bareib_infiniband::wire::cm::{self, Reject, RejectReason, Reply, Request, ServiceId};
use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, Method, leading};
use bareib_infiniband::wire::sa::{PATH_RECORD, PathComponents, PathRecord, SaData};
use bareib_infiniband::wire::smp::{self, PhysicalState, PortInfo, PortState, Smp};
use bareib_infiniband::{Lid, PortNumber};
use bareib_simulation::{HostId, Treatment, World, management_datagram};

use crate::fabric_tools::ask_agent;
use crate::{CONNECTED, SECOND};

const PORT: PortNumber = PortNumber(1);

/// Lets `change` alter each message of one kind. Returns every datagram for QP1, as it was sent.
fn rewrite(
    world: &mut World,
    kind: AttributeId,
    change: impl Fn(&mut Mad) + Send + 'static,
) -> Receiver<(Lid, Mad)> {
    world.tap(move |packet, note| {
        let Some(mut mad) = management_datagram(packet) else { return Treatment::Pass };
        note((packet.lrh.source, mad));
        if (mad.class, mad.attribute) != (Class::COMMUNICATION, kind) {
            return Treatment::Pass;
        }
        change(&mut mad);
        Treatment::Replace(mad.to_bytes().into())
    })
}

fn rewrite_requests(world: &mut World, change: fn(Request) -> Request) -> Receiver<(Lid, Mad)> {
    rewrite(world, cm::REQUEST, move |mad| {
        mad.data = change(Request::from_bytes(&mad.data)).to_bytes();
    })
}

#[track_caller]
fn first(world: &World, seen: &[(Lid, Mad)], from: HostId, kind: AttributeId) -> [u8; 232] {
    let lid = world[from].link_info().lid;
    seen.iter().find(|(source, mad)| (*source, mad.attribute) == (lid, kind)).unwrap().1.data
}

#[test]
fn a_peer_that_knows_only_the_standard_service_is_reached_and_every_message_names_its_sender() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    let seen = rewrite_requests(&mut world, |request| match request.service.0 >> 56 {
        0x01 => request,
        _ => Request { service: ServiceId(1), ..request },
    });
    world.ping(a, b, 56);
    assert_eq!(["cm_connected", "datagram_fallbacks"].map(|it| world[a].count(it)), [1, 0]);

    let seen = Vec::from_iter(seen.try_iter());
    let [.., high, middle, low] = world[a].link_info().hardware.qpn.0.to_be_bytes();
    for (kind, offset) in
        [(cm::REQUEST, 140), (cm::REPLY, 36), (cm::READY_TO_USE, 8), (cm::REJECT, 84)]
    {
        let data = first(&world, &seen, a, kind);
        assert_eq!(data[offset..][..8], [0, high, middle, low, 0, 0, 0xff, 0xf4], "{kind:?}");
    }
    let reply = Reply::from_bytes(&first(&world, &seen, b, cm::REPLY));
    assert_eq!((reply.target_ack_delay, reply.failover), (15, 1));
}

#[test]
fn a_request_promises_no_global_route_header_whatever_the_path_says() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    let limits = world.tap(|packet, note| match management_datagram(packet) {
        Some(mad) if (mad.attribute, mad.method) == (PATH_RECORD, Method::GET_RESPONSE) => {
            let mut data = SaData::from_bytes(&mad.data);
            let path =
                PathRecord { hop_limit: 64, ..PathRecord::from_bytes(&leading(&data.record)) };
            data.record[..64].copy_from_slice(&path.to_bytes());
            note(path.hop_limit);
            Treatment::Replace(Mad { data: data.to_bytes(), ..mad }.to_bytes().into())
        }
        Some(mad) if mad.attribute == cm::REQUEST => {
            note(Request::from_bytes(&mad.data).hop_limit);
            Treatment::Pass
        }
        _ => Treatment::Pass,
    });
    world.ping(a, b, 56);
    let mut limits = Vec::from_iter(limits.try_iter());
    limits.sort();
    assert_eq!(limits, [0, 0, 64, 64]);
}

#[test]
fn a_request_of_another_version_is_not_read() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    rewrite(&mut world, cm::REQUEST, |mad| mad.class_version = 1);
    world.forge_pings(b, a, 1);
    world.run_for(SECOND);
    assert!(world[b].count("mad_unsupported") > 0 && world[b].count("rc_connections") == 0);
}

#[test]
fn a_request_to_disconnect_another_queue_pair_is_ignored() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    world.ping(a, b, 56);
    let seen = rewrite(&mut world, cm::DISCONNECT_REQUEST, |mad| mad.data[8] ^= 1);
    world.run_for(700 * SECOND);
    let kinds = Vec::from_iter(seen.try_iter().map(|(_, mad)| mad.attribute));
    assert!(kinds.contains(&cm::DISCONNECT_REQUEST) && !kinds.contains(&cm::DISCONNECT_REPLY));
}

#[test]
fn a_port_with_several_lids_uses_paths_and_connections_of_its_first_only() {
    let (mut world, [a, b]) = World::of([CONNECTED; 2]);
    let adapter = world[b].machine.adapter();
    world.subnet.fabric().set_lid(world.now(), adapter, PORT, Lid(64)).unwrap();
    world.settle();
    let info = PortInfo {
        lid_mask_bits: 2,
        state: PortState::UNCHANGED,
        physical_state: PhysicalState::UNCHANGED,
        ..world[b].machine.card().port_info(PORT).unwrap()
    };
    let set = Smp { data: info.to_bytes(), ..Smp::new(Method::SET, smp::PORT_INFO, 1) };
    ask_agent(&mut world, b, set).unwrap();

    let seen = rewrite_requests(&mut world, |request| match request.remote_lid {
        Lid(64) => Request { remote_lid: Lid(66), ..request },
        _ => request,
    });
    world.ping(a, b, 56);
    assert_eq!([a, b].map(|host| world[host].count("cm_connected")), [0, 1]);
    let seen = Vec::from_iter(seen.try_iter());
    let refusal = Reject::from_bytes(&leading(&first(&world, &seen, b, cm::REJECT)));
    assert_eq!(refusal.reason, RejectReason::INVALID_LID);
    let question = SaData::from_bytes(&first(&world, &seen, b, PATH_RECORD));
    assert_ne!(question.components & PathComponents::SOURCE_LID.bits(), 0);
    assert_eq!(PathRecord::from_bytes(&leading(&question.record)).source_lid, Lid(64));
}

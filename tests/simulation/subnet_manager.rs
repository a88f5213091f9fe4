//! A subnet manager that comes late, falls silent, restarts, or sets other terms.

use std::net::Ipv4Addr;

use bareib_infiniband::wire::mad::{Mad, leading, padded};
use bareib_infiniband::wire::sa::{
    JoinState, MEMBER_RECORD, MemberRecord, PATH_RECORD, Rate, SaData,
};
use bareib_infiniband::{Lid, Mtu, PKey, PortNumber, QKey, Qpn};
use bareib_ipoib::wire::broadcast_group;
use bareib_simulation::{
    Flow, HostId, Treatment, World, echo_frame, management_datagram, membership_packet,
};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const FRAMES_PER_NEIGHBOUR: u64 = 32;

fn start_manager(world: &World) {
    world.subnet.fabric().start_manager(world.now());
}

/// Loses the answers to the path look-ups of `host`.
fn silence_paths(world: &mut World, host: HostId) -> std::sync::mpsc::Receiver<()> {
    let lid = world[host].link_info().lid;
    world.tap(move |packet, note| match management_datagram(packet) {
        Some(mad) if mad.attribute == PATH_RECORD && packet.lrh.destination == lid => {
            note(());
            Treatment::Drop
        }
        _ => Treatment::Pass,
    })
}

#[test]
fn s1_the_link_comes_up_under_a_manager_that_starts_before_or_during_boot() {
    let mut world = World::default();
    world.run_for(5 * SECOND);
    world.add("");
    let boot = world.now();
    world.await_links();
    // The card's reset takes the first second. All else happens in the rest.
    let rest = world.now() - boot - SECOND;
    for delay in (0..10).map(|tenth| SECOND + rest * tenth / 10).chain([SECOND / 2]) {
        let mut world = World::unmanaged();
        let [a, b] = [CONNECTED, DATAGRAM].map(|mode| world.add(mode));
        world.run_for(delay);
        assert!(!world[a].is_up());
        start_manager(&world);
        world.run_until(2 * SECOND, |world| world[a].is_up() && world[b].is_up());
        world.ping(a, b, 56);
    }
}

#[test]
fn s1_a_missing_manager_is_named_once_and_the_link_comes_up_when_it_starts() {
    const CAUSE: &str = "no subnet manager has configured port 1";
    let mut world = World::unmanaged();
    let [a, b] = [CONNECTED; 2].map(|mode| world.add(mode));
    world.run_for(120 * SECOND);
    assert_eq!(world[a].transcript().matches(&format!("link down: {CAUSE}\n")).count(), 1);
    assert!(world.command(a, "status").1.contains(&format!("link: down ({CAUSE})")));
    start_manager(&world);
    world.run_until(SECOND, |world| world[a].is_up() && world[b].is_up());
    assert!(world[a].transcript().contains("link up: port 1"));
    world.ping(a, b, 56);
}

#[test]
fn s2_packets_that_wait_for_a_path_are_bounded_and_counted_and_known_peers_go_on() {
    const REPLIES: u64 = 500;
    let (mut world, [a, stranger, known]) = World::of([CONNECTED; 3]);
    let (near, far) = world.connect(a, known);
    let lost = silence_paths(&mut world, a);
    world.forge_pings(stranger, a, REPLIES);
    world.run_for(SECOND);
    assert!(lost.try_iter().count() > 1);
    let numbers = |world: &World| {
        ["send_buffers", "tx_queue_full", "tx_unreachable"].map(|it| world[a].count(it))
    };
    assert_eq!(numbers(&world), [FRAMES_PER_NEIGHBOUR, REPLIES - FRAMES_PER_NEIGHBOUR, 0]);
    world.transfer(&near, &far, 4 << 20, 100 * MOMENT);

    world.run_until(5 * SECOND, |world| world[a].count("path_failures") == 1);
    assert_eq!(numbers(&world), [0, REPLIES - FRAMES_PER_NEIGHBOUR, FRAMES_PER_NEIGHBOUR]);
    world.subnet.fabric().clear_filter();
    world.run_for(2 * SECOND);
    world.ping(a, stranger, 56);
}

#[test]
fn s2_many_waiting_neighbours_leave_most_buffers_to_known_peers() {
    let (mut world, [a, known]) = World::of([DATAGRAM; 2]);
    world.settle();
    let (near, far) = world.connect(a, known);
    world.run_for(MOMENT);
    for absent in 100..150 {
        let frame = echo_frame(Ipv4Addr::new(10, 0, 0, absent), world[a].address);
        (0..FRAMES_PER_NEIGHBOUR).for_each(|_| world.forge(known, a, &frame));
    }
    world.run_for(10 * MOMENT);
    assert_eq!(world[a].count("send_buffers"), 128);
    world.transfer(&near, &far, 4 << 20, 100 * MOMENT);
    world.run_for(10 * SECOND);
    let dropped = world[a].count("tx_queue_full") + world[a].count("tx_unreachable");
    assert_eq!((dropped, world[a].count("send_buffers")), (50 * FRAMES_PER_NEIGHBOUR, 0));
}

#[test]
fn s3_traffic_goes_on_while_the_manager_restarts_and_the_group_is_joined_again() {
    let (mut world, [a, b, c]) = World::of([CONNECTED, CONNECTED, DATAGRAM]);
    let (near, far) = world.connect(a, b);
    world.subnet.fabric().stop_manager();
    world.run_for(10 * SECOND);
    world.transfer(&near, &far, 1 << 20, 100 * MOMENT);
    let joins = world.watch(|packet| {
        let mad = management_datagram(packet)?;
        (mad.attribute == MEMBER_RECORD && mad.method.is_response()).then_some(())
    });
    start_manager(&world);
    for _ in 0..50 {
        world.transfer(&near, &far, 100_000, 100 * MOMENT);
        world.run_for(20 * MOMENT);
    }
    assert!(joins.try_iter().count() >= 3);
    assert_eq!(world[a].transcript().matches("link up").count(), 1);
    world.ping(a, c, 56);
}

#[test]
fn s3_a_transfer_survives_a_new_lid_for_the_manager_for_us_and_for_the_peer() {
    const STAGE_BYTES: usize = 5 << 20;
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, b]) = World::of([mode; 2]);
        let (near, far) = world.connect(a, b);
        for (mover, lid) in [(None, Lid(40)), (Some(a), Lid(41)), (Some(b), Lid(42))] {
            let mut flow = Flow::new(&near, &far, STAGE_BYTES);
            world.run_until(SECOND, |world| flow.pump(world) || flow.received() > 0);
            let (now, adapter) = (world.now(), mover.map(|host| world[host].machine.adapter()));
            match adapter {
                Some(adapter) => {
                    world.subnet.fabric().set_lid_silently(now, adapter, PortNumber(1), lid)
                }
                None => world.subnet.fabric().set_manager_lid(now, lid),
            }
            .unwrap();
            world.run_until(5 * SECOND, |world| flow.pump(world));
            world.run_for(SECOND);
        }
        assert_eq!([a, b].map(|host| world[host].link_info().lid), [Lid(41), Lid(42)]);
        // A newcomer is found only through the groups and the administrator as they are now.
        let c = world.add(mode);
        world.settle();
        assert!(world.reaches(c, world[a].link_local()) && world.reaches(b, world[c].address));
    }
}

#[test]
fn s3_no_group_is_created_on_the_terms_of_an_earlier_manager() {
    let (mut world, [a]) = World::of([CONNECTED]);
    world.settle();
    let asked = world.watch(|packet| {
        let (mad, record) = membership_packet(packet)?;
        let may_create = !mad.method.is_response() && record.join_state == JoinState::FULL_MEMBER;
        (may_create && record.group != broadcast_group(PKey::DEFAULT)).then_some(record.mtu)
    });
    let group = Some((Mtu::BYTES_4096, Rate::GBITS_10));
    world.subnet.fabric().set_broadcast_group(world.now(), PKey::DEFAULT, group).unwrap();
    world.run_for(SECOND);
    assert_eq!(Vec::from_iter(asked.try_iter()), [Mtu::BYTES_4096; 3]);
    let b = world.add(CONNECTED);
    world.settle();
    assert!(world.reaches(b, world[a].link_local()) && world[b].mentions("cannot join") == 0);
}

#[test]
fn s3_a_group_that_we_created_on_outdated_terms_is_left_and_made_anew() {
    let mut world = World::default();
    world.tap::<()>(|packet, _| match membership_packet(packet) {
        Some((mad, group)) if mad.method.is_response() => {
            let record = padded(MemberRecord { mtu: Mtu::BYTES_1024, ..group }.to_bytes());
            let data = SaData { record, ..SaData::from_bytes(&mad.data) }.to_bytes();
            Treatment::Replace(Mad { data, ..mad }.to_bytes().into())
        }
        _ => Treatment::Pass,
    });
    let a = world.add(CONNECTED);
    world.settle();
    world.subnet.fabric().clear_filter();
    // Moving the key within the table makes the node join again, under the same manager.
    let (adapter, keys) = (world[a].machine.adapter(), [PKey(0x8002), PKey::DEFAULT]);
    world.subnet.fabric().set_partitions(world.now(), adapter, PortNumber(1), &keys).unwrap();
    world.run_for(2 * SECOND);
    assert!(world[a].mentions("cannot join") > 0);
    let b = world.add(CONNECTED);
    world.settle();
    assert!(world.reaches(b, world[a].link_local()) && world[b].mentions("cannot join") == 0);
}

#[test]
fn the_q_key_and_the_mtu_are_those_of_the_broadcast_group() {
    const QKEY: QKey = QKey(0x1234_5678);
    let mut world = World::default();
    let keys = world.tap(|packet, note| {
        if packet.bth.destination > Qpn::GENERAL_SERVICES {
            packet.deth.iter().for_each(|deth| note(deth.qkey));
        }
        let is_join_answer = |mad: &Mad| mad.attribute == MEMBER_RECORD && mad.method.is_response();
        let Some(mad) = management_datagram(packet).filter(is_join_answer) else {
            return Treatment::Pass;
        };
        let data = SaData::from_bytes(&mad.data);
        let group = MemberRecord::from_bytes(&leading(&data.record));
        let record = padded(MemberRecord { qkey: QKEY, mtu: Mtu::BYTES_1024, ..group }.to_bytes());
        Treatment::Replace(
            Mad { data: SaData { record, ..data }.to_bytes(), ..mad }.to_bytes().into(),
        )
    });
    let [a, b] = [DATAGRAM; 2].map(|mode| world.add(mode));
    world.await_links();
    world.ping(a, b, 992);
    assert!(
        world
            .command(a, "ping -c 1 -M do -s 993 10.0.0.2")
            .1
            .contains("message too long, mtu=1020")
    );
    let keys: Vec<_> = keys.try_iter().collect();
    assert!(keys.len() >= 8 && keys.iter().all(|&key| key == QKEY), "{keys:?}");
}

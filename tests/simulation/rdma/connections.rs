//! Listening, connecting, joining and closing.

use std::net::IpAddr;

use bareib_infiniband::wire::cm::RejectReason;
use bareib_infiniband::wire::mad::padded;
use bareib_rdma::DeclareError;
use bareib_simulation::{Treatment, management_datagram};

use super::*;

#[test]
fn a_connection_carries_words_and_addresses_both_ways_over_ipv4_and_ipv6() {
    let (mut world, [mut a, mut b]) = sides(["ip6=fd00::1/64", "ip6=fd00::2/64"]);
    world.run_for(3 * SECOND);
    for addresses in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
        let [client, server] = addresses.map(|text| text.parse::<IpAddr>().unwrap());
        let (question, answer) = (padded(*b"question"), padded(*b"answer"));
        let near = a.rdma(&mut world).connect(a.pool, (server, PORT).into(), &question).unwrap();
        a.offer(&mut world, &near);
        let far = b.wait(&mut world, |rdma| rdma.next_request(b.pool));
        let mut rdma = b.rdma(&mut world);
        assert_eq!((rdma.peer(&far).ip(), rdma.private_data(&far)), (client, Some(&question)));
        rdma.accept(&far, &answer);
        assert_eq!(rdma.send_room(&far), 0);
        b.offer(&mut world, &far);

        a.await_established(&mut world, &near);
        assert_eq!(a.rdma(&mut world).private_data(&near), Some(&answer));
        assert_eq!(a.run(&mut world, &near, Operation::Send, 7), Ok(7));
        assert_eq!(b.finished(&mut world, &far).result, Ok(7));
        assert_eq!(b.rdma(&mut world).next_ready(b.pool), Some(far.index()));
        assert_eq!(b.rdma(&mut world).next_ready(b.pool), None);

        b.rdma(&mut world).close(&far);
        assert_eq!(a.finished(&mut world, &near).result, Err(WorkError::Flushed));
        assert_eq!(a.closure(&mut world, near), Closure::Disconnected);
        assert_eq!(b.closure(&mut world, far), Closure::Disconnected);
        assert_eq!([a.host, b.host].map(|host| world[host].count("rdma_in_use")), [0, 0]);
    }
}

#[test]
fn each_way_for_a_request_to_fail_has_its_reason() {
    let (mut world, [mut a, b, c]) = sides(["gateway=10.0.0.2", "", ""]);
    for (peer, expected) in [
        ("10.0.0.2:4001", Closure::Rejected(RejectReason::INVALID_SERVICE_ID)),
        ("10.0.0.99:4000", Closure::Unreachable),
        ("10.1.0.2:4000", Closure::Unreachable),
        ("224.0.0.1:4000", Closure::Unreachable),
    ] {
        let near = a.ask(&mut world, peer.parse().unwrap());
        a.offer(&mut world, &near);
        assert_eq!(a.finished(&mut world, &near).result, Err(WorkError::Flushed), "{peer}");
        assert_eq!(a.closure(&mut world, near), expected, "{peer}");
    }

    let server = b.address(&world);
    let near = a.ask(&mut world, server);
    let far = b.wait(&mut world, |rdma| rdma.next_request(b.pool));
    b.rdma(&mut world).close(&far);
    assert_eq!(a.closure(&mut world, near), Closure::Rejected(RejectReason::CONSUMER));
    b.closure(&mut world, far);

    let _all = [(); CONNECTIONS].map(|()| c.connect(&mut world, &b));
    assert_eq!(c.rdma(&mut world).connect(c.pool, server, NO_WORDS), None);
    let near = a.ask(&mut world, server);
    assert_eq!(a.closure(&mut world, near), Closure::Rejected(RejectReason::NO_QUEUE_PAIR));
    assert_eq!(["rdma_unserved", "rdma_refused"].map(|name| world[b.host].count(name)), [1, 1]);
}

#[test]
fn a_handshake_survives_the_loss_or_the_repetition_of_any_message() {
    for (attribute, is_lost) in
        [0x10, 0x13, 0x14].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let (mut world, [a, b]) = sides([crate::DATAGRAM; 2]);
        let mut is_first = true;
        let struck = world.tap(move |packet, note| {
            let is_meant =
                management_datagram(packet).is_some_and(|it| it.attribute.0 == attribute);
            if !(is_meant && std::mem::take(&mut is_first)) {
                return Treatment::Pass;
            }
            note(());
            if is_lost { Treatment::Drop } else { Treatment::Repeat }
        });
        let _ends = a.connect(&mut world, &b);
        assert_eq!((struck.try_iter().count(), world[b.host].count("rdma_in_use")), (1, 1));
    }
}

#[test]
fn programs_can_join_by_themselves_but_only_with_the_port_that_has_the_peers_address() {
    let (mut world, [a, mut b, c]) = sides([""; 3]);
    let reserve = |side: &Side, world: &mut World| {
        let connection = side.rdma(world).reserve(side.pool).unwrap();
        let end = side.wait(world, |rdma| rdma.own_end(&connection));
        (connection, end, side.address(world).ip())
    };
    let [(near, near_end, near_ip), (far, far_end, far_ip), (_other, other_end, _)] =
        [&a, &b, &c].map(|side| reserve(side, &mut world));
    let remote = b.open(&mut world, (0, &far), 100, Access::READ);
    b.offer(&mut world, &far);
    a.rdma(&mut world).join(&near, far_ip, far_end);
    b.rdma(&mut world).join(&far, near_ip, near_end);
    a.await_established(&mut world, &near);
    b.await_established(&mut world, &far);
    assert_eq!(a.run(&mut world, &near, Operation::Read(remote), 100), Ok(100));
    assert_eq!(a.run(&mut world, &near, Operation::Send, 5), Ok(5));

    let (misled, ..) = reserve(&b, &mut world);
    b.open(&mut world, (1, &misled), 100, Access::READ);
    b.rdma(&mut world).join(&misled, near_ip, other_end);
    assert_eq!(b.closure(&mut world, misled), Closure::WrongPort);
    assert_eq!(b.rdma(&mut world).region_state(b.regions[1]), RegionState::Closed);
}

#[test]
fn a_pool_beyond_the_limits_is_refused() {
    World::default().add_with("", MachineConfig::default(), |rdma, arena| {
        let mut config = PoolConfig::new(1, 1, 1);
        config.listen = Some(PORT);
        rdma.pool(arena, config).unwrap();
        assert_eq!(rdma.pool(arena, config), Err(DeclareError::PortInUse(PORT)));
        for (connections, depth) in [(0, 1), (1025, 1), (1, 0)] {
            let config = PoolConfig::new(connections, depth, 1);
            assert_eq!(rdma.pool(arena, config), Err(DeclareError::Size));
        }
        let endless = PoolConfig::new(1, usize::MAX, usize::MAX);
        assert!(matches!(rdma.pool(arena, endless), Err(DeclareError::Memory(_))));
    });
}

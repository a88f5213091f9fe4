//! Next hops, and peers that refuse connections or restart.

use bareib_infiniband::wire::cm::{self, Request, ServiceId};
use bareib_infiniband::wire::mad::{Class, Mad};
use bareib_simulation::{Treatment, World, ip_packet, management_datagram};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

#[test]
fn packets_for_another_subnet_go_to_the_gateway() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, neighbour, gateway]) =
            World::of([&format!("{mode} gateway=10.0.0.3"), mode, mode]);
        let seen =
            world.watch(|packet| Some((ip_packet(packet)?.dst_addr(), packet.lrh.destination)));
        for (address, next_hop) in [("10.9.8.7", gateway), ("10.0.0.2", neighbour)] {
            world.command(a, &format!("ping -c 1 -W 0.1 {address}"));
            assert_eq!(
                seen.try_recv(),
                Ok((address.parse().unwrap(), world[next_hop].link_info().lid))
            );
        }
        assert_eq!(world[gateway].count("ip_wrong_address"), 1);
    }
}

#[test]
fn without_a_gateway_another_subnet_is_unreachable_at_once() {
    let (mut world, [a]) = World::of([""]);
    world.settle();
    let (start, sent) = (world.now(), world[a].count("tx_bytes"));
    for (line, cause) in
        [("ping -c 1 10.9.8.7", "unreachable"), ("iperf -c 10.9.8.7", "no route to host")]
    {
        let (status, output) = world.command(a, line);
        assert!(status == 1 && output.contains(cause), "{output}");
    }
    assert!(world.now() - start < MOMENT);
    assert_eq!(world[a].count("tx_bytes"), sent);
}

#[test]
fn n5_datagrams_stand_in_while_a_peer_refuses_or_ignores_connections() {
    for is_silent in [false, true] {
        let (mut world, [a, b]) = World::of([CONNECTED; 2]);
        world.tap::<()>(move |packet, _| match management_datagram(packet) {
            Some(mad) if (mad.class, mad.attribute) == (Class::COMMUNICATION, cm::REQUEST) => {
                let request = Request { service: ServiceId(1), ..Request::from_bytes(&mad.data) };
                let astray = Mad { data: request.to_bytes(), ..mad };
                if is_silent {
                    Treatment::Drop
                } else {
                    Treatment::Replace(astray.to_bytes().into())
                }
            }
            _ => Treatment::Pass,
        });
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 1 << 20, 100 * MOMENT);
        assert_eq!(["datagram_fallbacks", "tx_connected"].map(|name| world[a].count(name)), [1, 0]);
        // Once for each name of the service.
        assert_eq!(world[b].count("cm_refused"), if is_silent { 0 } else { 2 });

        world.subnet.fabric().clear_filter();
        world.run_for(15 * SECOND);
        world.ping(a, b, 56);
        world.transfer(&near, &far, 1 << 20, 100 * MOMENT);
        assert!(world[a].count("tx_connected") > 0);
    }
}

#[test]
fn n2_a_peer_that_has_rebooted_answers_again_within_seconds() {
    for (before, after) in
        [(CONNECTED, CONNECTED), (CONNECTED, DATAGRAM), (DATAGRAM, CONNECTED), (DATAGRAM, DATAGRAM)]
    {
        let (mut world, [a, b]) = World::of([CONNECTED, before]);
        world.ping(a, b, 56);
        world.reboot(b, after);
        world.await_links();
        let start = world.now();
        while world.command(a, "ping -c 1 -W 0.1 10.0.0.2").0 != 0 {
            assert!(world.now() - start < 3 * SECOND, "{before}, then {after}");
        }
        world.ping(b, a, 56);
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 1 << 20, 100 * MOMENT);
    }
}

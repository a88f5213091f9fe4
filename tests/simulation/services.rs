//! The servers that settings turn on and off.

use std::task::Poll;

use bareib_simulation::{End, HostId, World};
use bareib_sockets::{BufferSize, StreamError};

use crate::SECOND;

const ECHO_PORT: u16 = 7;
const HTTP_PORT: u16 = 80;

pub(crate) fn dial(
    world: &mut World,
    host: HostId,
    to: HostId,
    port: u16,
) -> Result<End, StreamError> {
    let (now, peer) = (world.now(), (world[to].address, port).into());
    let connection = world[host].sockets().connect(now, peer, BufferSize::Bulk).unwrap();
    world[host].wake();
    let mut outcome = Poll::Pending;
    world.run_until(SECOND, |world| {
        outcome = world[host].sockets().handshake(&connection);
        outcome.is_ready()
    });
    if let Poll::Ready(Err(cause)) = outcome {
        world[host].sockets().abort(connection);
        return Err(cause);
    }
    Ok(End { host, connection })
}

#[test]
fn echo_is_off_and_http_is_on_until_settings_say_otherwise() {
    let (mut world, [usual, other]) = World::of(["", "echo=on http=off"]);
    assert_eq!(dial(&mut world, other, usual, ECHO_PORT).err(), Some(StreamError::Refused));
    assert!(dial(&mut world, other, usual, HTTP_PORT).is_ok());
    assert!(dial(&mut world, usual, other, ECHO_PORT).is_ok());
    assert_eq!(dial(&mut world, usual, other, HTTP_PORT).err(), Some(StreamError::Refused));
}

#[test]
fn tcp_echo_returns_every_byte_and_then_ends() {
    let (mut world, [client, server]) = World::of(["", "echo=on"]);
    let end = dial(&mut world, client, server, ECHO_PORT).unwrap();
    world.transfer(&end, &end, 20 << 20, SECOND);
    world[client].sockets().finish(&end.connection);
    world[client].wake();
    world.run_until(SECOND, |world| {
        let read = world[client].sockets().receive_slice(&end.connection, &mut [0]);
        read == Err(StreamError::Finished) && world[server].count("tcp_connections") == 0
    });
}

#[test]
fn the_console_lists_neighbours() {
    let (mut world, [a, b, c]) = World::of(["", "", "mode=datagram"]);
    world.ping(a, b, 56);
    world.ping(a, c, 56);
    let (status, output) = world.command(a, "neighbours");
    assert_eq!(status, 0);
    for (peer, way) in [(b, "65520 connected"), (c, "2044 datagram")] {
        let (address, link) = (world[peer].address, world[peer].link_info());
        let line =
            format!("{address} reachable lid {} mtu {way} lladdr {}\n", link.lid, link.hardware);
        assert!(output.contains(&line), "{output}");
    }
}

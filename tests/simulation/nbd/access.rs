//! Who is served, and how many.

use bareib_simulation::World;
use bareib_simulation::nbd::{Client, Error, NOT_PERMITTED, Replies, Request};
use bareib_sockets::StreamError;

use super::{STORE, gauges, open};
use crate::{MOMENT, SECOND};

const RESET: Option<Error> = Some(Error::Stream(StreamError::Reset));

#[test]
fn a_client_outside_allow_finds_the_port_closed() {
    let (mut world, [store, friend, outsider]) =
        World::of(["export.data=ram:1M allow=10.0.0.2", "", ""]);
    for _ in 0..30 {
        let outcome = Client::connect(&mut world, outsider, store, "data", Replies::Simple);
        assert_eq!(outcome.err(), Some(Error::Stream(StreamError::Refused)));
    }
    assert_eq!(world[store].count("tcp_denied"), 30);
    let line = "nbd: 10.0.0.3: refused at port 10809: the address is outside allow=";
    assert_eq!(world[store].transcript().matches(line).count(), 1);
    open(&mut world, friend, store).run(&mut world, &Request::flush()).unwrap();
}

#[test]
fn an_export_with_chap_is_served_only_if_via_says_so() {
    let locked = "export.locked=ram:1M allow=10.0.0.0/24 chap=user:a-long-secret";
    let (mut world, [closed, mixed, host]) =
        World::of([locked, &format!("{locked} export.data=ram:1M export.data.via=nbd"), ""]);
    let mut connect = |store, name| Client::connect(&mut world, host, store, name, Replies::Simple);
    assert_eq!(connect(closed, "locked").err(), RESET);
    assert_eq!(connect(mixed, "locked").err(), Some(Error::Refused(6, "no such export".into())));
    assert!(connect(mixed, "data").is_ok() && connect(mixed, "").is_ok());
    let line = "export \"locked\" refused: the export is not served over this transport";
    assert!(world[mixed].transcript().contains(line));
}

#[test]
fn a_read_only_export_refuses_every_change() {
    let (mut world, [store, host]) = World::of(["export.data=ram:1M,ro allow=10.0.0.0/24", ""]);
    let mut client = open(&mut world, host, store);
    assert_eq!(client.flags & 2, 2);
    let write = Request::write(0, &vec![1; 1 << 20]);
    for request in [write, Request::trim(0, 512), Request::write_zeroes(0, 512)] {
        assert_eq!(client.run(&mut world, &request), Err(NOT_PERMITTED));
    }
    assert!(client.run(&mut world, &Request::read(0, 1 << 20)) == Ok(vec![0; 1 << 20]));
}

#[test]
fn clients_beyond_the_places_are_refused_and_one_address_cannot_take_them_all() {
    let (mut world, [store, greedy, other]) = World::of([STORE, "", ""]);
    let mut clients: Vec<_> = (0..18).map(|_| open(&mut world, greedy, store)).collect();
    assert_eq!(Client::connect(&mut world, greedy, store, "", Replies::Simple).err(), RESET);
    assert!(world[store].transcript().contains("too many connections from this address"));
    clients.extend((0..6).map(|_| open(&mut world, other, store)));
    let outcome = Client::connect(&mut world, other, store, "", Replies::Simple);
    assert_eq!(outcome.err(), Some(Error::Refused(2, "too many clients".into())));
    assert_eq!(world[store].count("storage_clients_no_room"), 1);

    // Connections that say nothing are kept until their time is up.
    let address = world[store].address.into();
    let _silent = [(); 4].map(|()| Client::dial(&mut world, other, address));
    world.run_for(MOMENT);
    assert_eq!(world[store].count("nbd_no_room"), 1);
    world.run_for(10 * SECOND);
    assert_eq!((world[store].count("nbd_timeouts"), gauges(&world, store)), (4, [24, 0, 0, 24]));

    clients.pop().unwrap().disconnect(&mut world);
    clients.push(open(&mut world, other, store));
    for client in &mut clients {
        client.run(&mut world, &Request::read(0, 512)).unwrap();
    }
}

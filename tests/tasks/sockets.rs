//! TCP and UDP.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use bareib_app::tasks::edge_nal::{UdpReceive, UdpSend};
use bareib_app::tasks::embedded_io_async::Read;
use bareib_app::tasks::{Error, TcpStream};
use bareib_simulation::World;
use bareib_sockets::{BufferSize, OpenError, StreamError};

use crate::{SECOND, add, counted, run};

async fn echo(stream: &TcpStream) -> Result<(), Error> {
    let mut chunk = [0; 4096];
    while let bytes @ 1.. = stream.read(&mut chunk).await? {
        stream.write_all(&chunk[..bytes]).await?;
    }
    Ok(())
}

async fn round_trip(mut stream: &TcpStream, byte: u8) {
    let mut reply = [0];
    stream.write_all(&[byte]).await.unwrap();
    stream.read_exact(&mut reply).await.unwrap();
    assert_eq!(reply, [byte]);
}

fn echo_server(world: &mut World, clients: usize) -> SocketAddr {
    let server = add(world, "", move |tasks| {
        let listener = tasks.listen(7, BufferSize::Small, clients).unwrap();
        tasks.serve("echo", listener, echo).unwrap();
    });
    (world[server].address, 7).into()
}

#[test]
fn of_200_tasks_only_the_one_with_data_is_polled() {
    let (mut world, polls) = (World::default(), Rc::new(Cell::new(0)));
    let counter = polls.clone();
    let server = add(&mut world, "", move |tasks| {
        let listener = tasks.listen(7, BufferSize::Small, 200).unwrap();
        for polls in std::iter::repeat_n(counter, 200) {
            let session = async move { echo(&listener.accept().await).await.unwrap() };
            tasks.spawn("echo", async move { counted(&polls, session).await }).unwrap();
        }
    });
    let peer = (world[server].address, 7).into();
    run(&mut world, "", move |tasks| {
        let connector = tasks.connector(BufferSize::Small, 200).unwrap();
        async move {
            let mut streams = Vec::new();
            for _ in 0..200 {
                streams.push(connector.connect(peer).await.unwrap());
            }
            assert_eq!(connector.connect(peer).await.err(), Some(OpenError::Exhausted.into()));
            for (byte, stream) in (0..).zip(&streams) {
                round_trip(stream, byte).await;
            }
            assert!(polls.take() <= 3 * 200, "each is polled to start, to accept and to echo");
            for byte in 0..10 {
                round_trip(&streams[100], byte).await;
            }
            assert_eq!(polls.get(), 10);
        }
    });
}

#[test]
fn a_stream_is_written_and_read_at_once_through_full_buffers() {
    let mut world = World::default();
    let peer = echo_server(&mut world, 1);
    let data = Vec::from_iter((0..1 << 20).map(|it: u32| (it % 251) as u8));
    run(&mut world, "", move |tasks| {
        let (connector, handle) = (tasks.connector(BufferSize::Small, 1).unwrap(), tasks.handle());
        async move {
            let stream = connector.connect(peer).await.unwrap();
            let write = async {
                stream.write_all(&data).await.unwrap();
                stream.flush().await.unwrap();
                stream.finish();
            };
            let read = async {
                handle.sleep(SECOND).await;
                let mut reply = vec![0; data.len()];
                (&stream).read_exact(&mut reply).await.unwrap();
                assert!(reply == data);
                assert_eq!(stream.read(&mut reply).await, Ok(0));
            };
            embassy_futures::join::join(write, read).await;
        }
    });
}

#[test]
fn a_client_waits_for_a_slot_and_failures_are_reported() {
    let mut world = World::default();
    let peer = echo_server(&mut world, 1);
    run(&mut world, "", move |tasks| {
        let (connector, handle) = (tasks.connector(BufferSize::Small, 3).unwrap(), tasks.handle());
        async move {
            let refusal = connector.connect((peer.ip(), 8).into()).await.err();
            assert_eq!(refusal, Some(StreamError::Refused.into()));
            let first = connector.connect(peer).await.unwrap();
            round_trip(&first, 1).await;
            let second = connector.connect(peer).await.unwrap();
            assert!(handle.timeout(SECOND, round_trip(&second, 2)).await.is_err());
            first.abort();
            assert_eq!(first.write(b"x").await, Err(StreamError::Reset.into()));
            assert_eq!(second.read(&mut [0; 2]).await, Ok(1));
            drop(second);
            round_trip(&connector.connect(peer).await.unwrap(), 3).await;
        }
    });
}

#[test]
fn datagrams_are_echoed_and_a_sender_waits_for_room() {
    let mut world = World::default();
    let server = add(&mut world, "", |tasks| {
        let mut socket = tasks.bind_udp(7).unwrap();
        let echo = async move {
            let mut data = [0; 4];
            while let Ok((bytes, peer)) = UdpReceive::receive(&mut socket, &mut data).await {
                UdpSend::send(&mut socket, peer, &data[..bytes]).await.unwrap();
            }
        };
        tasks.spawn("echo", echo).unwrap();
    });
    let peer = (world[server].address, 7).into();
    run(&mut world, "", move |tasks| {
        let socket = tasks.bind_udp(0).unwrap();
        async move {
            let (mut reply, polls) = ([0; 8], Cell::new(0));
            socket.send(peer, b"too long").await.unwrap();
            let datagram = socket.receive(&mut reply).await;
            assert_eq!((datagram.peer, &reply[..datagram.bytes]), (peer, &b"too "[..]));
            let flood = async {
                for _ in 0..3000 {
                    socket.send(peer, b"more").await.unwrap();
                }
            };
            counted(&polls, flood).await;
            assert!(polls.get() > 1, "the queue never filled");
        }
    });
}

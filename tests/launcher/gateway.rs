//! Host sockets that reach nodes through `[host]`.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::support::{Sandbox, TIMEOUT, pattern, trials};

trials! {
    the_image_is_reached_and_failures_are_resets,
    streams_arrive_whole_however_they_are_used,
    linux_may_end_first_or_reset,
    a_port_in_use_is_named,
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

fn the_image_is_reached_and_failures_are_resets() {
    let scenario = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/24' }
        host = { ip = '10.0.0.254/24', forward = ['0=a:5001', '0=a:8', '0=10.0.0.9:8'] }";
    let sandbox = Sandbox::new();
    let mut running = sandbox.keep(scenario);

    // The iperf server ends its side once it has had all of ours.
    let mut iperf = connect(running.forwarded("a:5001"));
    iperf.write_all(&vec![0; 16 << 20]).unwrap();
    iperf.shutdown(Shutdown::Write).unwrap();
    iperf.read_to_end(&mut Vec::new()).unwrap();

    for target in ["a:8", "10.0.0.9:8"] {
        let outcome = connect(running.forwarded(target)).read(&mut [0]);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConnectionReset);
        running.wait_for(&format!("a connection to {target} failed: "));
    }
    running.wait_for("a:8 failed: connection refused");
    running.stop();
}

fn read_all(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// One boot for all of it, because a boot takes seconds.
fn streams_arrive_whole_however_they_are_used() {
    let scenario = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/24 echo=on' }
        host = { ip = '10.0.0.254/24', forward = '127.0.0.1:0=a:7' }";
    let sandbox = Sandbox::new();
    let mut running = sandbox.keep(scenario);
    let echo = running.forwarded("a:7");

    // More than all buffers on the way hold: the writer is held up until the reader starts.
    let (mut reader, sent) = (connect(echo), pattern(0, 64 << 20));
    let mut writer = reader.try_clone().unwrap();
    writer.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let mut written = 0;
    while let Ok(count) = writer.write(&sent[written..]) {
        written += count;
        assert!(written < sent.len(), "nothing held the writer up");
    }
    writer.set_write_timeout(None).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            writer.write_all(&sent[written..]).unwrap();
            writer.shutdown(Shutdown::Write).unwrap();
        });
        assert!(read_all(&mut reader) == sent);
    });

    // Clients that leave with data unread must not use up the gateway's connections.
    for _ in 0..30 {
        let mut client = connect(echo);
        client.write_all(b"gone").unwrap();
        client.read_exact(&mut [0]).unwrap();
    }

    // More clients at once than it has connections. Each ends its side before it reads.
    let clients = (0..120).map(|seed| {
        let mut client = connect(echo);
        client.write_all(&pattern(seed, 10_000)).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        (seed, client)
    });
    for (seed, mut client) in clients.collect::<Vec<_>>() {
        assert!(read_all(&mut client) == pattern(seed, 10_000), "client {seed}");
    }
    running.stop();
}

fn linux_may_end_first_or_reset() {
    let scenario = "node.a = { os = 'linux', args = 'ip=10.0.0.1/24 mode=datagram' }
        host = { ip = '10.0.0.254/24', forward = ['0=a:1', '0=a:2'] }
        step.run = '''
            busybox nc -l -p 1 -e seq 100000 &
            busybox nc -l -p 2 -e dd bs=1 count=1 status=none &
            until [ $(ss -Hltn | wc -l) = 2 ]; do sleep 0.1; done'''";
    let sandbox = Sandbox::new();
    let mut running = sandbox.keep(scenario);
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(read_all(&mut connect(running.forwarded("a:1"))) == numbers.as_bytes());

    // A server that exits with data unread resets its connection.
    let mut client = connect(running.forwarded("a:2"));
    client.write_all(b"unread").unwrap();
    assert_eq!(client.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    running.wait_for("a:2 failed: connection reset by peer");
    running.stop();
}

fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let host = format!("host = {{ ip = '10.0.0.2/8', forward = '{address}=10.0.0.1:1' }}");
    let ended = Sandbox::new().run(&format!("node.a.os = 'bareib'\n{host}"));
    ended.exited(2).blames(&format!("cannot listen on {address}"));
}

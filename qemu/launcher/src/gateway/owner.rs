//! Which user of the host is at the other end of a loopback connection.
//!
//! TCP has no `SO_PEERCRED`, but the kernel lists every socket with its owner.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, TcpStream};

/// An IPv6 socket can connect to an IPv4 address, so a client may be in either.
const TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];

/// A table that changes while it is read can leave out a socket.
const READINGS: usize = 3;

/// The ID of the user whose socket is connected to `stream`.
pub(super) fn of_peer(stream: &TcpStream) -> io::Result<u32> {
    let ends = [stream.peer_addr()?, stream.local_addr()?].map(|end| (end.ip(), end.port()));
    for path in TABLES.iter().cycle().take(READINGS * TABLES.len()) {
        let table = match File::open(path) {
            // The kernel has no IPv6.
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            table => BufReader::new(table?),
        };
        for line in table.lines() {
            if let Some(socket) = Socket::parse(&line?).filter(|socket| socket.ends == ends) {
                return socket.owner.ok_or_else(|| io::Error::other("it has closed its socket"));
            }
        }
    }
    Err(io::Error::other("the kernel does not list its socket"))
}

/// A row of a table.
struct Socket {
    /// Its own address and port, and its peer's.
    ends: [(IpAddr, u16); 2],
    owner: Option<u32>,
}

impl Socket {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let &[_, local, remote, _, _, _, _, user, _, inode, ..] = &fields[..] else { return None };
        // A socket that has been closed has no inode, and is listed as root's whoever had it.
        let owner = user.parse().ok().filter(|_| inode != "0");
        Some(Self { ends: [end(local)?, end(remote)?], owner })
    }
}

/// Reads `ADDRESS:PORT` in hexadecimal. Each 32 bits of the address are in the host's byte order.
fn end(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let word = |index: usize| u32::from_str_radix(address.get(8 * index..)?.get(..8)?, 16).ok();
    let ip = match address.len() {
        8 => IpAddr::from(word(0)?.to_ne_bytes()),
        _ => {
            let words = [word(0)?, word(1)?, word(2)?, word(3)?].map(u32::to_ne_bytes);
            IpAddr::from(<[u8; 16]>::try_from(words.as_flattened()).ok()?)
        }
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener};

    use super::*;

    #[test]
    fn a_client_has_an_owner_until_it_closes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(of_peer(&server).unwrap(), rustix::process::geteuid().as_raw());
        drop(client);
        // A child that another test is starting may hold a copy of the socket for a moment.
        let is_unknown = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            of_peer(&server).is_err()
        };
        assert!((0..1000).any(is_unknown));
    }

    #[test]
    fn rows_of_both_tables_are_read() {
        let rest = "01 00000000:00000000 00:00000000 00000000  1000        0 4711 1 0 20 0 0 10 -1";
        for (address, ip) in [
            ("0100007F", "127.0.0.1"),
            ("0000000000000000FFFF00000100007F", "127.0.0.1"),
            ("00000000000000000000000001000000", "::1"),
        ] {
            let socket = Socket::parse(&format!("  7: {address}:C000 {address}:2A39 {rest}"));
            let (socket, ip) = (socket.unwrap(), ip.parse().unwrap());
            assert_eq!((socket.ends, socket.owner), ([(ip, 49152), (ip, 10809)], Some(1000)));
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_row_with_a_short_address_is_no_socket(address in "[0-9A-Fé]{0,7}|[0-9A-F]{9,31}") {
            let row = format!("7: {address}:1 {address}:2 1 0:0 0:0 0 1000 0 4711");
            proptest::prop_assert!(Socket::parse(&row).is_none());
        }
    }
}

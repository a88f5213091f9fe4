//! Our wire code against packets from real hardware. The expected values are tshark's.
//!
//! The captures may not be redistributed, so these tests skip where they are absent.

mod infiniband;
mod ipoib;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::Ipv6Addr;
use std::path::Path;

use bareib_infiniband::Gid;
use pcap_file::pcap::PcapReader;

/// The records of a capture, or `None` after saying that the test is skipped.
fn records(name: &str) -> Option<Vec<Vec<u8>>> {
    let path = format!("../shared/captures/{name}");
    let file = match File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(&path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // The test harness hides what `eprintln!` prints, but not this.
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            let notice = format!("SKIPPED {test}: there is no {path}\n");
            std::io::stderr().write_all(notice.as_bytes()).unwrap();
            return None;
        }
        file => file.unwrap(),
    };
    let packets = PcapReader::new(file).unwrap().into_iter();
    Some(packets.map(|packet| packet.unwrap().data().to_vec()).collect())
}

fn gid(text: &str) -> Gid {
    Gid(text.parse::<Ipv6Addr>().unwrap().octets())
}

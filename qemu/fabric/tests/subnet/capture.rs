//! The capture file, read byte by byte.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use bareib_infiniband::Lid;
use bareib_infiniband::wire::packet::seal;
use bareib_test_rigs::fabric::Subnet;

struct Disk(mpsc::Sender<Vec<u8>>);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| io::Error::other("disk full"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_packet_is_on_disk_with_its_crcs_once_the_fabric_rests() {
    let mut subnet = Subnet::managed(2);
    let (disk, written) = mpsc::channel();
    let clock_start = SystemTime::UNIX_EPOCH + Duration::from_secs(7);
    subnet.fabric.start_capture(Disk(disk), clock_start).unwrap();
    subnet.run_for(Duration::from_millis(1500));
    assert_eq!(subnet.receivers(0, Lid(3), 8), [1]);

    let file: Vec<u8> = written.try_iter().flatten().collect();
    assert_eq!(file[20..24], 197u32.to_ne_bytes());
    let (erf, packet) = file[24 + 16..].split_at(16);
    assert_eq!(erf, [0, 0, 0, 0x80, 8, 0, 0, 0, 21, 4, 0, 58, 0, 0, 0, 42]);
    let mut sent = subnet.card(1).received.pop().unwrap();
    assert_ne!(packet, sent);
    seal(&mut sent);
    assert_eq!(packet, sent);
    subnet.fabric.finish_capture().unwrap();
}

#[test]
fn a_failed_write_is_reported_and_stops_no_traffic() {
    let mut subnet = Subnet::managed(2);
    let (disk, written) = mpsc::channel();
    subnet.fabric.start_capture(Disk(disk), SystemTime::UNIX_EPOCH).unwrap();
    drop(written);
    assert_eq!(subnet.receivers(0, Lid(3), 8), [1]);
    assert_eq!(subnet.receivers(1, Lid(2), 8), [0]);
    assert_eq!(subnet.fabric.finish_capture().unwrap_err().to_string(), "disk full");
}

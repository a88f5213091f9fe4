//! Writes packets as a pcap file of ERF records, the form that Wireshark dissects from the LRH up.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use bareib_infiniband::wire::packet::seal;
use bareib_platform::Instant;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};

const ERF_HEADER_BYTES: usize = 16;
const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_FLAG_VARYING_LENGTH: u8 = 0x04;
/// An ERF record's length has 16 bits. No valid packet comes near it.
const MAX_PACKET_BYTES: usize = u16::MAX as usize - ERF_HEADER_BYTES;
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Capture {
    writer: PcapWriter<BufWriter<Box<dyn Write + Send>>>,
    clock_start_since_epoch: Duration,
    record: Vec<u8>,
    /// The first failure. Nothing is written after it, so the file has no hole.
    outcome: io::Result<()>,
}

impl Capture {
    pub(crate) fn new(writer: Box<dyn Write + Send>, clock_start: SystemTime) -> io::Result<Self> {
        let header = PcapHeader {
            datalink: DataLink::ERF,
            ts_resolution: PcapTsResolution::NanoSecond,
            ..PcapHeader::default()
        };
        let writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
        let mut writer = PcapWriter::with_header(writer, header).map_err(cause)?;
        writer.flush().map_err(cause)?;
        let clock_start_since_epoch =
            clock_start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(Self { writer, clock_start_since_epoch, record: Vec::new(), outcome: Ok(()) })
    }

    pub(crate) fn record(&mut self, now: Instant, packet: &[u8]) {
        if self.outcome.is_ok() {
            self.outcome = self.write(now, &packet[..packet.len().min(MAX_PACKET_BYTES)]);
        }
    }

    pub(crate) fn flush(&mut self) {
        if self.outcome.is_ok() {
            self.outcome = self.writer.flush().map_err(cause);
        }
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.outcome
    }

    fn write(&mut self, now: Instant, packet: &[u8]) -> io::Result<()> {
        let time = self.clock_start_since_epoch.saturating_add(now - Instant::ZERO);
        let binary_fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
        let record_bytes = (ERF_HEADER_BYTES + packet.len()) as u16;
        let lost_packets = 0u16;

        self.record.clear();
        self.record.extend((time.as_secs() << 32 | binary_fraction).to_le_bytes());
        self.record.extend([ERF_TYPE_INFINIBAND, ERF_FLAG_VARYING_LENGTH]);
        for field in [record_bytes, lost_packets, packet.len() as u16] {
            self.record.extend(field.to_be_bytes());
        }
        self.record.extend(packet);
        seal(&mut self.record[ERF_HEADER_BYTES..]);

        let record = PcapPacket::new(time, record_bytes.into(), self.record.as_slice())
            .map_err(io::Error::other)?;
        self.writer.write_packet(&record).map(drop).map_err(cause)
    }
}

/// The crate's own message would hide the one that names the cause, such as a full disk.
fn cause(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(error) | PcapWriteError::FieldWriteFailed(_, error) => error,
        other => io::Error::other(other),
    }
}

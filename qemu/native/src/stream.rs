//! A TCP stream between two nodes, measured a slice at a time.

use std::net::Ipv4Addr;
use std::time::Duration;

use bareib_hosted::Subnet;
use bareib_platform::earliest;
use bareib_sockets::{BufferSize, Connection, Sockets};

use crate::floor::Floor;
use crate::host::Host;
use crate::{Error, cycles, sink};

const SENDER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const RECEIVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
pub(crate) const PORT: u16 = 7000;

/// A turn or two of the TCP buffers, and under a millisecond of a node's time.
const SLICE_BYTES: u64 = 4 << 20;
/// The start of the stream is written and compared, and not measured. It opens the window and
/// touches every buffer. From then on the same bytes are sent again, as iperf does.
const CHECKED_BYTES: u64 = 48 << 20;

/// Virtual time for each round: about what a real link would need for a pass's bytes.
const ROUND_TIME: Duration = Duration::from_micros(200);
/// Virtual time within which the links come up, and each slice arrives.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What a few megabytes of the stream have cost.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slice {
    /// The payload that was delivered.
    pub bytes: u64,
    /// The packets that carried it.
    pub packets: u64,
    /// The cycles of the sending node, which also takes in the acknowledgements.
    pub sender_cycles: u64,
    /// The cycles of the receiving node.
    pub receiver_cycles: u64,
    /// The same for as many bytes that its service also copies into a buffer of its own.
    pub copying_receiver_cycles: u64,
    /// All other cycles: both cards' models and the fabric.
    pub model_cycles: u64,
    /// How often both drivers touched a register. A real card makes each such access cost cycles.
    pub register_accesses: u64,
    /// Cycles for each byte to copy as many bytes and then sum them, and to do both at once.
    pub floors: [f64; 2],
}

/// Two nodes with a connection between them. Their memory is never freed, and they are built on the
/// stack, which needs a few megabytes.
pub struct Stream {
    subnet: Subnet,
    sender: Host,
    receiver: Host,
    source: Option<Source>,
    delivered: u64,
    floor: Floor,
}

impl Stream {
    /// Boots both nodes with each text of `settings` in turn, connects them and warms them up.
    pub fn start(settings: &[&str]) -> Result<Self, Error> {
        let subnet = Subnet::new();
        subnet.fabric().start_manager(subnet.now());
        let sender = Host::start(&subnet, SENDER, settings)?;
        let receiver = Host::start(&subnet, RECEIVER, settings)?;
        let mut stream =
            Self { subnet, sender, receiver, source: None, delivered: 0, floor: Floor::new(0) };
        stream.run_until("the links", |it| it.sender.has_link() && it.receiver.has_link())?;
        stream.connect()?;
        stream.run_until("the first bytes", |it| it.delivered >= CHECKED_BYTES)?;
        Ok(stream)
    }

    /// Moves the next slice.
    pub fn slice(&mut self) -> Result<Slice, Error> {
        let (copied, in_place) = (self.part(true)?, self.part(false)?);
        let copying_receiver_cycles = copied.receiver_cycles * in_place.bytes / copied.bytes;
        Ok(Slice { copying_receiver_cycles, ..in_place })
    }

    fn part(&mut self, copies: bool) -> Result<Slice, Error> {
        sink::COPIES.set(copies);
        let before = self.totals();
        let end = self.delivered + SLICE_BYTES;
        let (outcome, all_cycles) =
            cycles::count(|| self.run_until("more bytes", |it| it.delivered >= end));
        outcome?;
        let after = self.totals();
        let [bytes, packets, sender_cycles, receiver_cycles, register_accesses] =
            std::array::from_fn(|index| after[index] - before[index]);
        Ok(Slice {
            bytes,
            packets,
            sender_cycles,
            receiver_cycles,
            copying_receiver_cycles: 0,
            model_cycles: all_cycles.saturating_sub(sender_cycles + receiver_cycles),
            register_accesses,
            floors: self.floor.measure(SLICE_BYTES as usize),
        })
    }

    fn totals(&self) -> [u64; 5] {
        let Self { sender, receiver, .. } = self;
        let accesses = sender.register_accesses() + receiver.register_accesses();
        [self.delivered, receiver.received_packets(), sender.cycles, receiver.cycles, accesses]
    }

    fn connect(&mut self) -> Result<(), Error> {
        let refused = |cause: bareib_sockets::OpenError| Error::Stream(cause.to_string());

        let (now, peer) = (self.subnet.now(), (RECEIVER, PORT).into());
        let connection = self.sender.sockets().connect(now, peer, BufferSize::Bulk);
        let source = Source { connection: connection.map_err(refused)?, moved: 0, failure: None };
        self.floor = Floor::new(self.sender.sockets().send_capacity(&source.connection));
        self.source = Some(source);
        self.sender.wake();
        Ok(())
    }

    fn run_until(
        &mut self,
        awaited: &str,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Error> {
        let deadline = self.subnet.now() + TIMEOUT;
        while !is_done(self) {
            if self.subnet.now() >= deadline {
                let link = self.sender.last_words();
                return Err(Error::Stream(format!("gave up waiting for {awaited} ({link})")));
            }
            self.round()?;
        }
        Ok(())
    }

    /// The link is never the limit: all that a node has posted arrives before its peer's next pass.
    fn round(&mut self) -> Result<(), Error> {
        let Self { subnet, sender, receiver, source, .. } = self;
        let now = subnet.now();
        sender.run(now, |sockets| source.as_mut().is_some_and(|end| end.send(sockets)));
        while subnet.poll() {}
        receiver.run(now, |_| false);
        while subnet.poll() {}

        sender.take_interrupt();
        receiver.take_interrupt();
        let next = earliest([sender.wake_at, receiver.wake_at, subnet.poll_at()]);
        subnet.advance_to(next.unwrap_or(now + TIMEOUT).max(now + ROUND_TIME));

        sender.check_rules().and(receiver.check_rules())?;
        self.delivered = sink::delivered().map_err(Error::Stream)?;
        let failure = source.as_mut().and_then(|source| source.failure.take());
        failure.map_or(Ok(()), |cause| Err(Error::Stream(cause)))
    }
}

/// A sender that, like iperf, leaves the payload where TCP has it.
struct Source {
    connection: Connection,
    moved: u64,
    failure: Option<String>,
}

impl Source {
    /// Fills the send buffer, and returns whether there was room in it.
    fn send(&mut self, sockets: &mut Sockets) -> bool {
        let before = self.moved;
        loop {
            let write = |room: &mut [u8]| {
                room.iter_mut().zip(checked_bytes(self.moved)).for_each(|(byte, due)| *byte = due);
                room.len()
            };
            match sockets.send_with(&self.connection, write) {
                Ok(bytes @ 1..) => self.moved += bytes as u64,
                outcome => {
                    self.failure = outcome.err().map(|cause| cause.to_string());
                    return self.moved != before;
                }
            }
        }
    }
}

/// What the stream holds from `offset` to the end of its checked part.
pub(crate) fn checked_bytes(offset: u64) -> impl Iterator<Item = u8> {
    (offset..CHECKED_BYTES).map(|at| ((at as u32).wrapping_mul(0x9e37_79b1) >> 24) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_slice(settings: &'static str) -> Result<Slice, Error> {
        let thread = std::thread::Builder::new().stack_size(32 << 20);
        thread.spawn(move || Stream::start(&[settings])?.slice()).unwrap().join().unwrap()
    }

    #[test]
    fn a_slice_is_carried_in_packets_of_the_modes_size() {
        for (settings, sizes) in [("mode=connected", 32_000..65_520), ("mode=datagram", 1900..2044)]
        {
            let slice = first_slice(settings).unwrap();
            assert!(slice.bytes >= SLICE_BYTES, "{slice:?}");
            assert!(sizes.contains(&(slice.bytes / slice.packets)), "{slice:?}");
            let counts = [slice.sender_cycles, slice.receiver_cycles, slice.model_cycles];
            assert!(!counts.contains(&0) && slice.register_accesses > 0, "{slice:?}");
            assert!(slice.floors.iter().all(|floor| floor.is_normal()), "{slice:?}");
        }
    }

    #[test]
    fn a_bad_setting_and_a_missing_link_are_named() {
        assert!(first_slice("mode=fast").unwrap_err().to_string().contains("cannot be `fast`"));
        let error = first_slice("pkey=0x8123").unwrap_err().to_string();
        assert!(error.contains("waiting for the links") && error.contains("link down"), "{error}");
    }
}

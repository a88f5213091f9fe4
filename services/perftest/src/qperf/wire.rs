//! qperf's messages. Their numbers are little-endian, and each is padded as its C structure is.

use core::time::Duration;

use bareib_rdma::{
    Endpoint, Lid, Mtu, Psn, Qpn, ReadDepths, RemoteAddress, RemoteKey, RemoteMemory, Transport,
};

use crate::Error;
use crate::verbs::DATAGRAMS;

pub(super) const REQUEST_BYTES: usize = 200;
pub(super) const NODE_BYTES: usize = 40;
pub(super) const BEFORE: &[u8] = b"synchronization before test";
pub(super) const AFTER: &[u8] = b"synchronization after test";
/// Clients of any 0.4 agree on these messages.
const VERSION: [u16; 2] = [0, 4];

/// What the server does while a test runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// It counts what comes.
    Sink,
    /// It also sends as fast as it can.
    SinkAndSource,
    /// It answers each message with a send.
    Echo,
    /// It answers each with a write that has immediate data.
    WriteEcho,
    /// It watches its memory, and answers each write with a write.
    PollEcho,
    /// Its card answers reads and atomics.
    Bystander,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Configuration,
    /// Asks a stock server to exit.
    Quit,
    Tcp(Part),
    Udp(Part),
    Verbs(Transport, Part),
}

const RC: Transport = Transport::Reliable;
const UC: Transport = Transport::Unreliable;

/// By their numbers. Those of RDS, SCTP and SDP are not served, and those of XRC come after these.
const TESTS: [(&str, Option<Test>); 33] = [
    ("conf", Some(Test::Configuration)),
    ("quit", Some(Test::Quit)),
    ("rds_bw", None),
    ("rds_lat", None),
    ("sctp_bw", None),
    ("sctp_lat", None),
    ("sdp_bw", None),
    ("sdp_lat", None),
    ("tcp_bw", Some(Test::Tcp(Part::Sink))),
    ("tcp_lat", Some(Test::Tcp(Part::Echo))),
    ("udp_bw", Some(Test::Udp(Part::Sink))),
    ("udp_lat", Some(Test::Udp(Part::Echo))),
    ("rc_bi_bw", Some(Test::Verbs(RC, Part::SinkAndSource))),
    ("rc_bw", Some(Test::Verbs(RC, Part::Sink))),
    ("rc_compare_swap_mr", Some(Test::Verbs(RC, Part::Bystander))),
    ("rc_fetch_add_mr", Some(Test::Verbs(RC, Part::Bystander))),
    ("rc_lat", Some(Test::Verbs(RC, Part::Echo))),
    ("rc_rdma_read_bw", Some(Test::Verbs(RC, Part::Bystander))),
    ("rc_rdma_read_lat", Some(Test::Verbs(RC, Part::Bystander))),
    ("rc_rdma_write_bw", Some(Test::Verbs(RC, Part::Sink))),
    ("rc_rdma_write_lat", Some(Test::Verbs(RC, Part::WriteEcho))),
    ("rc_rdma_write_poll_lat", Some(Test::Verbs(RC, Part::PollEcho))),
    ("uc_bi_bw", Some(Test::Verbs(UC, Part::SinkAndSource))),
    ("uc_bw", Some(Test::Verbs(UC, Part::Sink))),
    ("uc_lat", Some(Test::Verbs(UC, Part::Echo))),
    ("uc_rdma_write_bw", Some(Test::Verbs(UC, Part::Sink))),
    ("uc_rdma_write_lat", Some(Test::Verbs(UC, Part::WriteEcho))),
    ("uc_rdma_write_poll_lat", Some(Test::Verbs(UC, Part::PollEcho))),
    ("ud_bi_bw", Some(Test::Verbs(DATAGRAMS, Part::SinkAndSource))),
    ("ud_bw", Some(Test::Verbs(DATAGRAMS, Part::Sink))),
    ("ud_lat", Some(Test::Verbs(DATAGRAMS, Part::Echo))),
    ("ver_rc_compare_swap", Some(Test::Verbs(RC, Part::Bystander))),
    ("ver_rc_fetch_add", Some(Test::Verbs(RC, Part::Bystander))),
];

fn number(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*bytes[offset..].first_chunk().expect("the field lies within its message"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) name: &'static str,
    pub(super) test: Test,
    pub(super) message_bytes: usize,
    pub(super) mtu: Option<Mtu>,
    /// After how many messages the test ends, if not after a time.
    pub(super) messages: Option<u64>,
    pub(super) time: Option<Duration>,
    /// The port for the data, if the client has a wish.
    pub(super) port: Option<u16>,
    pub(super) uses_manager: bool,
}

impl Request {
    pub(super) fn read(bytes: &[u8; REQUEST_BYTES]) -> Result<Self, Error> {
        let [major, minor, _, index] = core::array::from_fn(|at| number(bytes, 2 * at) as u16);
        if [major, minor] != VERSION {
            return Err(Error::Unsupported("a qperf other than 0.4"));
        }
        let &(name, test) = TESTS.get(usize::from(index)).ok_or(Error::Unsupported("XRC"))?;
        let field = |index: usize| number(bytes, 8 + 4 * index);
        let given = |index| Some(field(index)).filter(|&value| value != 0);
        Ok(Self {
            name,
            test: test.ok_or(Error::Unsupported(name))?,
            message_bytes: field(4) as usize,
            mtu: (1..=5).map(Mtu).find(|mtu| mtu.bytes() == Some(field(5) as usize)),
            messages: given(6).map(u64::from),
            port: given(8).map(u16::try_from).transpose().map_err(|_| Error::Protocol)?,
            time: given(13).map(|seconds| Duration::from_secs(seconds.into())),
            uses_manager: field(15) != 0,
        })
    }
}

/// One side's queue pair and buffer.
pub(super) fn node(end: &Endpoint, memory: RemoteMemory) -> [u8; NODE_BYTES] {
    let (low, high) = (memory.address.0 as u32, (memory.address.0 >> 32) as u32);
    let Endpoint { lid, qpn, psn, reads, .. } = *end;
    let words = [low, high, lid.0.into(), qpn.0, psn.0, 0, memory.key.0, 0, reads.served.into(), 0];
    words.map(u32::to_le_bytes).as_flattened().try_into().expect("ten words")
}

pub(super) fn read_node(bytes: &[u8; NODE_BYTES]) -> (Endpoint, RemoteMemory) {
    let [low, high, lid, qpn, psn, _, key, _, reads] =
        core::array::from_fn(|at| number(bytes, 4 * at));
    let mut end = Endpoint::default();
    (end.lid, end.qpn, end.psn) = (Lid(lid as u16), Qpn(qpn & 0xff_ffff), Psn(psn & 0xff_ffff));
    // It issues as many reads as we say that we answer.
    end.reads = ReadDepths { issued: u8::MAX, served: reads.min(u8::MAX.into()) as u8 };
    let address = RemoteAddress(u64::from(high) << 32 | u64::from(low));
    (end, RemoteMemory { address, key: RemoteKey(key) })
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub(super) bytes: u64,
    pub(super) messages: u64,
}

impl Count {
    #[inline]
    pub(super) fn add(&mut self, bytes: usize) {
        (self.bytes, self.messages) = (self.bytes + bytes as u64, self.messages + 1);
    }
}

/// What the server has moved.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) sent: Count,
    pub(super) received: Count,
}

/// The server's results. It has no times of a CPU to give, and a client leaves out those that are zero.
pub(super) fn results(Totals { sent, received }: Totals, time: Duration) -> [u8; 256] {
    const TICKS_PER_SECOND: u32 = 1_000_000;
    let mut bytes = [0; _];
    bytes[..8].copy_from_slice([1, TICKS_PER_SECOND].map(u32::to_le_bytes).as_flattened());
    // Nine clocks at the start, nine at the end, and then bytes, messages and errors each way.
    let numbers = [
        (9, time.as_micros() as u64),
        (18, sent.bytes),
        (19, sent.messages),
        (21, received.bytes),
        (22, received.messages),
    ];
    for (index, number) in numbers {
        bytes[12 + 8 * index..][..8].copy_from_slice(&number.to_le_bytes());
    }
    bytes
}

/// The names of the node, its CPU, its system and its qperf.
pub(super) fn configuration() -> [u8; 256] {
    let mut bytes = [0; _];
    let texts = ["bareib", "1 Core", concat!("bareib ", env!("CARGO_PKG_VERSION")), "0.4"];
    for (field, text) in bytes.as_chunks_mut::<64>().0.iter_mut().zip(texts) {
        field[..text.len()].copy_from_slice(text.as_bytes());
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(index: u8) -> [u8; REQUEST_BYTES] {
        let mut bytes = [0; _];
        (bytes[2], bytes[4], bytes[6], bytes[26], bytes[29], bytes[60]) = (4, 11, index, 1, 4, 2);
        bytes
    }

    #[test]
    fn a_request_is_read_as_the_stock_client_writes_it() {
        let read = Request::read(&request(13)).unwrap();
        assert_eq!((read.name, read.message_bytes, read.mtu), ("rc_bw", 65536, Some(Mtu(3))));
        assert_eq!(
            (read.time, read.messages, read.port),
            (Some(Duration::from_secs(2)), None, None)
        );
        assert_eq!(Request::read(&request(4)), Err(Error::Unsupported("sctp_bw")));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_request_is_read_or_refused(at in 0..REQUEST_BYTES, byte: u8, index in 0..40_u8) {
            let mut bytes = request(index);
            bytes[at] = byte;
            prop_assert!(Request::read(&bytes).map_or(true, |it| it.name == TESTS[usize::from(bytes[6])].0));
        }

        #[test]
        fn a_node_survives_being_written(words: [u8; NODE_BYTES]) {
            let (end, memory) = read_node(&words);
            prop_assert_eq!(read_node(&node(&end, memory)), (end, memory));
        }
    }
}

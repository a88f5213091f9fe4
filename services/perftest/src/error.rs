//! Why a test ends early.

use bareib_rdma::{Closure, ControlError, WorkError};
use bareib_sockets::{OpenError, StreamError};

/// Why a test failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A port could not be had, or a connection could not be started.
    #[error("{0}")]
    Open(#[from] OpenError),
    /// The TCP connection was not established.
    #[error("cannot connect: {0}")]
    Connect(StreamError),
    /// The server ended the TCP connection without a word.
    #[error("the server turned us away: it is busy, awaits another test, or allow= forbids it")]
    TurnedAway,
    /// The TCP connection ended in mid-test.
    #[error("the test was cut short: {0}")]
    Lost(#[from] StreamError),
    /// The same, with a stock client, which does not say what it runs.
    #[error(
        "the test was cut short: {0}; the client was stopped, or its messages are larger than rdma-bench.size"
    )]
    Abandoned(StreamError),
    /// The RDMA connection did not form, or ended in mid-test.
    #[error("RDMA: {0}")]
    Closed(Closure),
    /// The card could not carry out a request.
    #[error("RDMA: {0}")]
    Work(#[from] WorkError),
    /// The scratch region could not be opened.
    #[error("RDMA: {0}")]
    Region(#[from] ControlError),
    /// The peer kept us waiting beyond a deadline.
    #[error("the peer did not go on in time")]
    TimedOut,
    /// The peer broke the protocol.
    #[error("the peer does not speak this program's protocol")]
    Protocol,
    /// The peer's perftest has this major and minor version.
    #[error("perftest {0}.{1:02} is not supported, only 6.x")]
    Version(u8, u8),
    /// The peer was given this option.
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    /// The client runs this kind of test, which a server cannot work out by itself.
    #[error("{0} needs the same command, without an address, on this console first")]
    NeedsConsole(&'static str),
    /// The test's messages are larger than this many bytes.
    #[error("messages are limited to {0} bytes: rdma-bench.size raises that")]
    TooLarge(usize),
    /// The test has more queue pairs than this.
    #[error("at most {0} queue pairs: see rdma-bench.queue-pairs")]
    TooManyQueuePairs(usize),
    /// The test's datagrams are larger than this MTU.
    #[error("a datagram holds at most {0} bytes")]
    AboveMtu(u32),
    /// The client's request broke the connection.
    #[error("the card refused a request: its message may be larger than rdma-bench.size")]
    BadRequest,
    /// The client neither began its test, nor let the server begin.
    #[error("the client waits: --reversed, and reads or atomics with -o 1, need the console")]
    Passive,
    /// The figures in the client's report contradict each other, or are zero.
    #[error("the client reports no figures; --reversed needs the console")]
    NoFigures,
    /// The server has answered in MiB/s where the client counts in Gbit/s, or the reverse.
    #[error("the client's unit was misjudged, and is known now: run the test again")]
    MisjudgedUnit,
    /// The peer runs another test than the console's.
    #[error("the peer has another program or other options")]
    Mismatch,
    /// What `rping` got back is not what it offered.
    #[error("the data came back changed")]
    Corrupt,
    /// The peer is outside `allow=`.
    #[error("the address is outside allow=")]
    NotAllowed,
    /// A server would wait in vain.
    #[error("no client is served until allow= is set")]
    NobodyAllowed,
    /// There is one test at a time.
    #[error("another test is running")]
    Busy,
    /// The console's user said so.
    #[error("the test was interrupted")]
    Interrupted,
}

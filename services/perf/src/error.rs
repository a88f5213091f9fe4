//! Why a test ends early.

use bareib_sockets::{OpenError, StreamError};

use crate::{MAX_SECONDS, MAX_STREAMS};

/// Why a test failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A connection could not be started.
    #[error("cannot connect: {0}")]
    Open(OpenError),
    /// A connection was not established.
    #[error("cannot connect: {0}")]
    Connect(StreamError),
    /// A port could not be opened for the peer to connect to.
    #[error("cannot listen: {0}")]
    Listen(OpenError),
    /// The client is not one that the server on the usual port would take.
    #[error("the address is outside allow= and iperf.allow=")]
    NotAllowed,
    /// A datagram could not be sent.
    #[error("cannot send: {0}")]
    Send(OpenError),
    /// Nothing answered the end of an iperf2 UDP test.
    #[error("the server sent no report; does it run iperf -s -u?")]
    NoReport,
    /// A connection ended in mid-test.
    #[error("the test was cut short: {0}")]
    Lost(#[from] StreamError),
    /// The peer kept us waiting beyond a deadline.
    #[error("the peer did not go on in time")]
    TimedOut,
    /// The peer broke the protocol.
    #[error("the peer does not speak this version of iperf")]
    Protocol,
    /// The server runs one test at a time.
    #[error("the server is busy running a test")]
    Busy,
    /// The server refused the test, with one of iperf3's error numbers.
    #[error("the server refused the test with iperf3 error {0}")]
    Refused(u32),
    /// Either side was told to stop.
    #[error("the test was interrupted")]
    Interrupted,
    /// The client asked for a kind of test that is not offered.
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    /// The client asked for more than 128 streams.
    #[error("at most {MAX_STREAMS} streams are supported, in both directions together")]
    TooManyStreams,
    /// The server cannot take all of a client's streams.
    #[error("there is no room for all of the client's streams (-P)")]
    Crowded,
    /// An iperf2 client has connected, and no more.
    #[error("the client sends nothing, as when there is no room for all of its streams (-P)")]
    Silent,
    /// The client asked for a test of more than a day.
    #[error("a test may last at most {MAX_SECONDS} seconds")]
    TooLong,
}

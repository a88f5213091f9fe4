//! Why a task's operation failed.

use bareib_rdma::{Closure, ControlError, WorkError};
use bareib_sockets::{OpenError, StreamError};
use bareib_storage::IoError;
use embedded_io_async::ErrorKind;

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A TCP connection has ended.
    #[error(transparent)]
    Stream(#[from] StreamError),
    /// A connection or a datagram was refused on this machine.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// A disk has refused or failed.
    #[error(transparent)]
    Disk(#[from] IoError),
    /// A disk's offset or length is not in whole blocks.
    #[error("the range is not in whole blocks")]
    Misaligned,
    /// RDMA work has failed, which ends its connection.
    #[error(transparent)]
    Work(#[from] WorkError),
    /// A region cannot be opened.
    #[error(transparent)]
    Region(#[from] ControlError),
    /// An RDMA connection has ended.
    #[error("the RDMA connection has ended: {0}")]
    Closed(Closure),
    /// An RDMA connection has just broken, or it is a read and the peer serves none.
    #[error("the RDMA connection does not take this work")]
    NotPosted,
    /// An RDMA message or transfer does not fit its buffer.
    #[error("the data does not fit the buffer")]
    TooLarge,
    /// The limit given to [`Handle::timeout`](super::Handle::timeout) has passed.
    #[error("timed out")]
    TimedOut,
}

impl embedded_io_async::Error for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Stream(StreamError::Finished) => ErrorKind::BrokenPipe,
            Self::Stream(StreamError::Refused) => ErrorKind::ConnectionRefused,
            Self::Stream(StreamError::Reset) => ErrorKind::ConnectionReset,
            Self::Stream(StreamError::TimedOut) | Self::TimedOut => ErrorKind::TimedOut,
            Self::Stream(_) | Self::Closed(_) => ErrorKind::ConnectionAborted,
            Self::Open(OpenError::NoAddress) => ErrorKind::AddrNotAvailable,
            Self::Open(OpenError::Exhausted) => ErrorKind::OutOfMemory,
            Self::Open(_) | Self::Misaligned | Self::TooLarge => ErrorKind::InvalidInput,
            _ => ErrorKind::Other,
        }
    }
}

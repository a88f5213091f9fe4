//! What the owner of a connection is told about it.

use super::PRIVATE_DATA_BYTES;
use crate::verbs::QpId;
use crate::wire::cm::RejectReason;

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A peer asks for it, and has not been answered.
    Offered {
        /// What the peer said in its request.
        private_data: &'a [u8; PRIVATE_DATA_BYTES],
    },
    /// The handshake is under way.
    Connecting,
    /// It carries data.
    Established {
        /// Where to post sends.
        qp: QpId,
        /// What the peer said in its reply.
        private_data: &'a [u8; PRIVATE_DATA_BYTES],
    },
    /// It is over.
    Closed(Closure),
}

/// Why a connection is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Closure {
    /// The peer refused it.
    #[error("the peer refused the connection (reason {})", .0.0)]
    Rejected(RejectReason),
    /// The peer never answered.
    #[error("the peer does not answer")]
    NoAnswer,
    /// One side ended it.
    #[error("the connection was closed")]
    Disconnected,
    /// Its queue pair failed.
    #[error("the connection broke")]
    Broken,
    /// No path to the peer was found.
    #[error("the peer is not on this link")]
    Unreachable,
    /// The peer named a port that is not its own.
    #[error("the peer's LID does not belong to its IP address")]
    WrongPort,
}

//! Why a session ends.

use bareib_rdma::WorkError;

use crate::Counters;
use crate::login::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum End {
    #[error("logged out")]
    Logout,
    /// It hung up, but had no export to log out of.
    #[error("left")]
    Left,
    #[error("the connection ended without a logout")]
    Lost,
    #[error("login refused: {0}")]
    Refused(Failure),
    #[error("dropped: the same initiator port has logged in again")]
    Reinstated,
    #[error("dropped: the target was given a cold reset")]
    ColdReset,
    #[error("dropped: a new connection needed its slot")]
    Evicted,
    #[error("dropped: {0}")]
    Revoked(&'static str),
    #[error("dropped: too slow to {0}")]
    TooSlow(&'static str),
    #[error("dropped: it sent {0}")]
    Violation(&'static str),
    #[error("dropped: its Hello offers no version of iSER that we know")]
    Version,
    #[error("dropped: wrong {0} digest")]
    Digest(&'static str),
    #[error("dropped: {0}")]
    Rdma(WorkError),
}

impl End {
    pub(super) fn count(self, counters: &mut Counters) {
        match self {
            // Digests are counted where they are checked, as not every wrong one ends its session.
            Self::Logout | Self::Left | Self::Revoked(_) | Self::Digest(_) => {}
            Self::Lost => counters.iscsi_sessions_lost += 1,
            Self::Refused(failure) => failure.count(counters),
            Self::Reinstated | Self::ColdReset => counters.iscsi_sessions_replaced += 1,
            Self::Evicted => counters.iscsi_evictions += 1,
            Self::TooSlow(_) => counters.iscsi_timeouts += 1,
            Self::Rdma(_) => counters.iser_failures += 1,
            Self::Violation(_) | Self::Version => counters.iscsi_protocol_errors += 1,
        }
    }
}

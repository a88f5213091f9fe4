//! Why a login is refused.

use bareib_storage::Refusal;

use crate::Counters;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("it sent another request before it had logged in")]
    NotLogin,
    #[error("it needs a later version of iSCSI")]
    Version,
    #[error("it wants to join a session, and a session has one connection")]
    ExistingSession,
    #[error("its stages are out of order")]
    Stages,
    #[error("its keys are malformed")]
    Malformed,
    #[error("its keys, or the answers to them, take more than 8192 bytes")]
    TooLong,
    #[error("it gave no {0}")]
    Missing(&'static str),
    #[error("it gave {0} twice")]
    Repeated(&'static str),
    #[error("its {0} is not valid")]
    BadValue(&'static str),
    #[error("it changed its names in mid-login")]
    Renamed,
    #[error("its SessionType is neither Normal nor Discovery")]
    SessionType,
    #[error("it gave {0} out of turn")]
    OutOfTurn(&'static str),
    #[error("there is no such target")]
    NoTarget,
    #[error(transparent)]
    Storage(#[from] Refusal),
    #[error("the export needs CHAP, which it did not go through")]
    Unproven,
    #[error("it insists on authentication, and there is no chap= or it is not CHAP")]
    NoMethod,
    #[error("it offers none of MD5, SHA-1 and SHA-256 for CHAP")]
    NoAlgorithm,
    #[error("wrong CHAP name or secret")]
    WrongSecret,
    #[error("it sent our own CHAP challenge back")]
    Reflected,
    #[error("it asks for mutual CHAP, and there is no chap-mutual=")]
    NoMutualSecret,
    #[error("this machine has no working random source for a CHAP challenge")]
    NoEntropy,
}

impl Failure {
    /// The class and detail of RFC 7143, 11.13.5.
    pub(crate) fn status(self) -> u16 {
        match self {
            Self::Stages | Self::Malformed | Self::Repeated(_) | Self::BadValue(_) => 0x0200,
            Self::TooLong | Self::Renamed | Self::OutOfTurn(_) => 0x0200,
            Self::Unproven | Self::NoMethod | Self::NoAlgorithm => AUTHENTICATION_FAILED,
            Self::WrongSecret | Self::Reflected | Self::NoMutualSecret => AUTHENTICATION_FAILED,
            // A peer does not learn of an export that is not for it.
            Self::NoTarget | Self::Storage(Refusal::Address | Refusal::Transport) => 0x0203,
            Self::Storage(Refusal::Host) => 0x0202,
            Self::Version => 0x0205,
            Self::Missing(_) => 0x0207,
            Self::SessionType => 0x0209,
            Self::ExistingSession => 0x020a,
            Self::NotLogin => 0x020b,
            Self::NoEntropy => 0x0300,
            Self::Storage(Refusal::TooManyClients | Refusal::ShareUsed) => 0x0302,
            Self::Storage(_) => 0x0301,
        }
    }

    pub(crate) fn count(self, counters: &mut Counters) {
        match self.status() {
            AUTHENTICATION_FAILED => counters.iscsi_authentication_failures += 1,
            _ => counters.iscsi_logins_refused += 1,
        }
    }
}

const AUTHENTICATION_FAILED: u16 = 0x0201;

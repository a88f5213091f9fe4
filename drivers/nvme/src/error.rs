//! Why a drive cannot be used.

use crate::command::Status;

/// Why the driver cannot take a PCI function. That is for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("it has a bridge's PCI header")]
    Bridge,
    #[error("its BAR 0 is unassigned or too small")]
    Bar,
    #[error("it has no usable MSI-X table")]
    NoMsiX,
}

/// Why the drive has to be reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the drive does not answer: its registers read as all ones")]
    Unreachable,
    #[error("the drive reports a fatal error")]
    Fatal,
    #[error("the drive has reset itself")]
    ResetItself,
    #[error("the drive did not finish its reset")]
    NotStopping,
    #[error("the drive did not become ready")]
    NotStarting,
    #[error("the drive did not finish {0}")]
    Timeout(&'static str),
    #[error("the drive refused {0}: {1}")]
    Refused(&'static str, Status),
    #[error("the drive sent an impossible {0}")]
    Impossible(&'static str),
    #[error("the drive lacks {0}")]
    Lacks(&'static str),
}

impl Fault {
    /// Whether the drive may have been without power, or its firmware may have crashed.
    pub(crate) fn may_lose_cache(self) -> bool {
        matches!(self, Self::Unreachable | Self::ResetItself | Self::Fatal)
    }
}

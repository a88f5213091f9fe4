//! Why a command failed, and so which status it exits with.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A step failed, a guest panicked or the card model saw a violation.
    #[error("{0}")]
    Failed(String),
    /// The scenario or the host is at fault.
    #[error("{0}")]
    Setup(String),
    /// A signal asked the command to stop.
    #[error("interrupted")]
    Interrupted { signal: u8 },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn exit_status(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Setup(_) => 2,
            Self::Interrupted { signal } => 128 + signal,
        }
    }
}

/// Turns what the host refused into an [`Error::Setup`].
pub(crate) trait Cannot<T> {
    /// `action` completes "cannot ...".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Cannot<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Setup(format!("cannot {action}: {cause}")))
    }
}

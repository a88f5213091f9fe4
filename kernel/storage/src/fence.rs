//! What a disk's reservation and write protection forbid.

use core::fmt;

use bareib_platform::Report;

use crate::{IoError, Operation};

/// What clients have set on a disk. It binds every transport, and every export of that disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fence {
    /// The reservation, if there is one.
    pub reservation: Option<Reservation>,
    /// Whether a client has turned write protection on.
    pub is_write_protected: bool,
}

/// A reservation, as it concerns strangers. None lets them write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// Whether it keeps them from reading too.
    pub is_exclusive: bool,
    /// Its kind and holder, for people.
    pub description: Report,
}

impl Fence {
    /// Whether it forbids anything.
    pub fn is_up(&self) -> bool {
        self.reservation.is_some() || self.is_write_protected
    }

    /// Whether a client may do `operation`. It is a stranger unless the reservation admits it.
    #[inline]
    pub(crate) fn check(&self, operation: Operation, is_admitted: bool) -> Result<(), IoError> {
        match self.reservation.as_ref().filter(|_| !is_admitted) {
            // A flush changes nothing, and secures what the client wrote before it was shut out.
            _ if matches!(operation, Operation::Flush | Operation::Drain) => Ok(()),
            Some(it) if it.is_exclusive || operation.changes_disk() => Err(IoError::Reserved),
            _ if self.is_write_protected && operation.changes_disk() => Err(IoError::Protected),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_write_protected { "write-protected, " } else { "" })?;
        match &self.reservation {
            Some(it) => write!(f, "reserved: {}", it.description),
            None => f.write_str("not reserved"),
        }
    }
}

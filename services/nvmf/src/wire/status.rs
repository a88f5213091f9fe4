//! How a command has ended.

use bareib_platform::BlockError;
use bareib_storage::IoError;

/// The status field, without the phase tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub(crate) u16);

impl Status {
    /// With this, Linux fails a request at once, and stops trying to reconnect.
    const DO_NOT_RETRY: u16 = 1 << 14;
    /// Which of Identify's retry delays the host is to wait.
    const DELAY_SHIFT: u16 = 11;

    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const INVALID_OPCODE: Self = Self::lasting(0x01);
    pub(crate) const INVALID_FIELD: Self = Self::lasting(0x02);
    pub(crate) const INTERNAL_ERROR: Self = Self::lasting(0x06);
    pub(crate) const INVALID_NAMESPACE: Self = Self::lasting(0x0b);
    pub(crate) const SEQUENCE_ERROR: Self = Self::lasting(0x0c);
    pub(crate) const QUEUE_IN_USE: Self = Self(0x0c);
    pub(crate) const INVALID_SGL_LENGTH: Self = Self::lasting(0x0f);
    pub(crate) const HOST_IDENTIFIER_FORMAT: Self = Self::lasting(0x18);
    pub(crate) const WRITE_PROTECTED: Self = Self::lasting(0x20);
    pub(crate) const TRANSIENT_TRANSPORT_ERROR: Self = Self(0x22);
    pub(crate) const OUT_OF_RANGE: Self = Self::lasting(0x80);
    pub(crate) const CAPACITY_EXCEEDED: Self = Self::lasting(0x81);
    /// Namespace Not Ready, with the short delay and with the long one.
    pub(crate) const NOT_PROBED: Self = Self(1 << Self::DELAY_SHIFT | 0x82);
    pub(crate) const NOT_READY: Self = Self(2 << Self::DELAY_SHIFT | 0x82);
    pub(crate) const RESERVATION_CONFLICT: Self = Self::lasting(0x83);
    pub(crate) const TOO_MANY_EVENT_REQUESTS: Self = Self::lasting(0x105);
    pub(crate) const INVALID_LOG_PAGE: Self = Self::lasting(0x109);
    pub(crate) const NOT_SAVEABLE: Self = Self::lasting(0x10d);
    pub(crate) const NOT_CHANGEABLE: Self = Self::lasting(0x10e);
    pub(crate) const CONNECT_FORMAT: Self = Self::lasting(0x180);
    pub(crate) const CONNECT_BUSY: Self = Self(0x181);
    pub(crate) const CONNECT_PARAMETER: Self = Self::lasting(0x182);
    /// The same, for a controller that may have ended just now.
    pub(crate) const CONNECT_CONTROLLER: Self = Self(0x182);
    pub(crate) const CONNECT_HOST: Self = Self::lasting(0x184);
    pub(crate) const AUTHENTICATION_REQUIRED: Self = Self::lasting(0x191);
    pub(crate) const WRITE_FAULT: Self = Self::lasting(0x280);
    pub(crate) const READ_ERROR: Self = Self::lasting(0x281);

    const fn lasting(code: u16) -> Self {
        Self(Self::DO_NOT_RETRY | code)
    }

    #[cold]
    pub(crate) fn of_io(error: IoError, is_read: bool) -> Self {
        match error {
            IoError::ReadOnly | IoError::Protected => Self::WRITE_PROTECTED,
            IoError::Reserved => Self::RESERVATION_CONFLICT,
            IoError::OutOfRange => Self::OUT_OF_RANGE,
            IoError::Drive(BlockError::Medium) if is_read => Self::READ_ERROR,
            // A flush that was tried again would have nothing left to write, and succeed.
            IoError::Drive(BlockError::Medium) | IoError::WritesLost => Self::WRITE_FAULT,
            IoError::Drive(BlockError::NoSpace) => Self::CAPACITY_EXCEEDED,
            IoError::Drive(BlockError::NotReady) => Self::NOT_READY,
            _ => Self::INTERNAL_ERROR,
        }
    }

    /// For a host that has not asked for retry delays.
    pub(crate) fn without_delay(self) -> Self {
        Self(self.0 & !(3 << Self::DELAY_SHIFT))
    }

    /// Whether it blames the command itself.
    pub(crate) fn is_invalid(self) -> bool {
        [
            Self::INVALID_OPCODE,
            Self::INVALID_FIELD,
            Self::INVALID_NAMESPACE,
            Self::SEQUENCE_ERROR,
            Self::INVALID_SGL_LENGTH,
            Self::INVALID_LOG_PAGE,
        ]
        .contains(&self)
    }
}

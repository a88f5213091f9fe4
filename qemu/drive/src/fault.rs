//! What can be made to go wrong.

/// A status field, without its phase tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    const DO_NOT_RETRY: u16 = 0x4000;
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const INVALID_FIELD: Self = Self(Self::DO_NOT_RETRY | 0x002);
    pub(crate) const ABORT_REQUESTED: Self = Self(0x007);
    pub(crate) const INVALID_NAMESPACE: Self = Self(Self::DO_NOT_RETRY | 0x00b);
    pub(crate) const WRITE_PROTECTED: Self = Self(Self::DO_NOT_RETRY | 0x020);
    /// Internal Error, for good.
    pub const INTERNAL_ERROR: Self = Self(Self::DO_NOT_RETRY | 0x006);
    /// Capacity Exceeded.
    pub const CAPACITY_EXCEEDED: Self = Self(Self::DO_NOT_RETRY | 0x081);
    /// Namespace Not Ready, which may pass.
    pub const NOT_READY: Self = Self(0x082);
    /// Write Fault.
    pub const WRITE_FAULT: Self = Self(Self::DO_NOT_RETRY | 0x280);
    /// Access Denied.
    pub const ACCESS_DENIED: Self = Self(Self::DO_NOT_RETRY | 0x286);
    /// Unrecovered Read Error.
    pub const READ_ERROR: Self = Self(Self::DO_NOT_RETRY | 0x281);
}

/// A kind of command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opcode {
    /// One in the admin queue.
    Admin(u8),
    /// One in an I/O queue.
    Io(u8),
}

#[expect(missing_docs, reason = "they have the specification's names")]
impl Opcode {
    pub const DELETE_SUBMISSION_QUEUE: Self = Self::Admin(0x00);
    pub const CREATE_SUBMISSION_QUEUE: Self = Self::Admin(0x01);
    pub const GET_LOG_PAGE: Self = Self::Admin(0x02);
    pub const DELETE_COMPLETION_QUEUE: Self = Self::Admin(0x04);
    pub const CREATE_COMPLETION_QUEUE: Self = Self::Admin(0x05);
    pub const IDENTIFY: Self = Self::Admin(0x06);
    pub const ABORT: Self = Self::Admin(0x08);
    pub const SET_FEATURES: Self = Self::Admin(0x09);
    pub const ASYNCHRONOUS_EVENT_REQUEST: Self = Self::Admin(0x0c);
    pub const FLUSH: Self = Self::Io(0x00);
    pub const WRITE: Self = Self::Io(0x01);
    pub const READ: Self = Self::Io(0x02);
    pub const WRITE_ZEROES: Self = Self::Io(0x08);
    pub const DATASET_MANAGEMENT: Self = Self::Io(0x09);

    pub(crate) fn number(self) -> u8 {
        let (Self::Admin(number) | Self::Io(number)) = self;
        number
    }
}

/// Something that goes wrong with a drive. [`Drive::repair`](crate::Drive::repair) ends them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The next command of this kind fails with this status, and does nothing.
    Fail(Opcode, Status),
    /// The next command of this kind is never answered.
    Lose(Opcode),
    /// The next command of this kind is answered only if it is aborted.
    Stick(Opcode),
    /// The next I/O completion has these bits of its last two dwords inverted.
    Garble(u64),
    /// It does nothing more until a controller reset.
    Hang,
    /// It starts as often as it is reset, but never finishes an I/O command.
    Stall,
    /// It sets CSTS.CFS, loses some of its cache, and does nothing more until a controller reset.
    Fatal,
    /// It does nothing more, and stays ready through a controller reset, until a function level
    /// reset.
    Wedge,
    /// It never becomes ready again.
    NeverReady,
    /// It is pulled out, and so loses its power.
    Remove,
    /// Its SMART log has these bits of critical warning, and it reports that as an event.
    Warn(u8),
}

/// The faults that are in force.
#[derive(Default)]
pub(crate) struct Faults {
    /// `None` stands for no answer.
    pub(crate) outcomes: Vec<(Opcode, Option<Status>)>,
    pub(crate) sticking: Option<Opcode>,
    pub(crate) garble: u64,
    pub(crate) is_hung: bool,
    pub(crate) is_stalled: bool,
    pub(crate) is_wedged: bool,
    pub(crate) is_never_ready: bool,
    pub(crate) is_removed: bool,
    pub(crate) critical_warnings: u8,
}

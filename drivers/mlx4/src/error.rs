//! Why a card cannot be used.

use bareib_platform::OutOfMemory;

use crate::command::{Opcode, Status};

/// Why the driver does not take a PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProbeError {
    /// It is some other device.
    #[error("the device is not a ConnectX-2, ConnectX-3 or ConnectX-3 Pro")]
    Unsupported,
    /// It is a virtual function, which only its physical function's driver can serve.
    #[error("the card is an SR-IOV virtual function; the driver needs the physical function")]
    VirtualFunction,
    /// The BAR with this index cannot hold the card's registers.
    #[error("the card's BAR {0} is unassigned or smaller than 1 MiB")]
    Bar(u8),
    /// The card could not wake an idle machine.
    #[error("the card has no usable MSI-X table")]
    NoMsiX,
    /// Relaxed ordering was asked for, and the bit does not stay set.
    #[error("it does not offer relaxed ordering")]
    NoRelaxedOrdering,
    /// The driver has no room for another alternative.
    #[error("the machine has too many cards")]
    TooMany,
    /// The driver's own tables do not fit.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

/// Why the card has to be reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the card does not answer: its registers read as all ones")]
    Unreachable,
    #[error("the card stays marked as owned by another driver")]
    Owned,
    #[error("the card's reset semaphore stays taken, as it does during a firmware update")]
    SemaphoreTaken,
    #[error("the card did not come back from its reset")]
    ResetFailed,
    #[error("the firmware did not finish {0}")]
    Timeout(Opcode),
    #[error("the firmware refused {0}: {1}")]
    Refused(Opcode, Status),
    #[error("the firmware reports a fatal error ({0:#010x})")]
    Fatal(u32),
    #[error("the card reports that {0}")]
    Reported(&'static str),
    #[error("the card sent an impossible {0}")]
    Impossible(&'static str),
    #[error("the firmware has command interface {0}, and the driver needs 3: update the firmware")]
    Interface(u16),
    #[error("the firmware lacks {0}")]
    Lacks(&'static str),
    #[error("the card has room for {limit} {what}, and {needed} are needed")]
    TooSmall { what: &'static str, needed: u64, limit: u64 },
    #[error("{0}, for the card's {1}")]
    OutOfMemory(OutOfMemory, &'static str),
}

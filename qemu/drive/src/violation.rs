//! The rules that a driver can break.

/// Something that the specification forbids, or leaves undefined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant")]
pub enum Violation {
    #[error("the register at {0:#x} does not exist, or cannot be used that way")]
    Register(usize),
    #[error("the function was accessed too soon after its reset")]
    AccessDuringReset,
    #[error("the function was reset while {0}")]
    ResetTooSoon(&'static str),
    #[error("a register was read too soon after CC.EN was cleared")]
    ReadTooSoon,
    #[error("CC.EN was set before CSTS.RDY had cleared")]
    EnabledTooSoon,
    #[error("CC.EN was cleared while the controller was becoming ready")]
    DisabledTooSoon,
    #[error("the controller was enabled with a wrong {0}")]
    Configuration(&'static str),
    #[error("the register at {0:#x} was changed while the controller was enabled")]
    ChangedWhileEnabled(usize),
    #[error("a doorbell of queue {0} was written, which does not exist")]
    NoSuchQueue(u16),
    #[error("the value {value} overruns or lies outside queue {queue}")]
    Doorbell { queue: u16, value: u32 },
    #[error("command identifier {0:#06x} is in use or reserved")]
    CommandId(u16),
    #[error("opcode {0:#04x} is not offered")]
    Opcode(u8),
    #[error("opcode {opcode:#04x} has a wrong {field}")]
    Field { opcode: u8, field: &'static str },
    #[error("the PRP entry {0:#x} is misaligned")]
    PageAlignment(u64),
    #[error("there is no memory at {0:#x}")]
    NoMemory(u64),
}

//! Queues in the host's memory, and the commands that come out of them.

use std::collections::VecDeque;

use bareib_platform::Instant;

use crate::medium::Sequence;
use crate::{Opcode, Status, Violation};

pub(crate) const COMMAND_BYTES: usize = 64;
pub(crate) const COMPLETION_BYTES: usize = 16;

/// The positions in a queue of either kind.
pub(crate) struct Ring {
    pub(crate) base: u64,
    pub(crate) entries: u32,
    pub(crate) head: u32,
    pub(crate) tail: u32,
}

impl Ring {
    pub(crate) fn new(base: u64, entries: u32) -> Self {
        Self { base, entries, head: 0, tail: 0 }
    }

    /// How far `index` is past the head.
    pub(crate) fn distance(&self, index: u32) -> u32 {
        (index + self.entries - self.head) % self.entries
    }

    pub(crate) fn len(&self) -> u32 {
        self.distance(self.tail)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() == self.entries - 1
    }
}

pub(crate) struct SubmissionQueue {
    pub(crate) ring: Ring,
    pub(crate) completes_into: u16,
}

/// The end of a command.
pub(crate) struct Outcome {
    pub(crate) queue: u16,
    pub(crate) id: u16,
    pub(crate) status: Status,
}

pub(crate) struct CompletionQueue {
    pub(crate) ring: Ring,
    pub(crate) vector: Option<u16>,
    pub(crate) phase: bool,
    /// What does not fit yet.
    pub(crate) waiting: VecDeque<Outcome>,
    /// Whether an entry has been written since the last interrupt.
    pub(crate) needs_interrupt: bool,
    /// Whether an interrupt has been raised since the head was last written.
    pub(crate) has_raised: bool,
}

impl CompletionQueue {
    pub(crate) fn new(ring: Ring, vector: Option<u16>) -> Self {
        let waiting = VecDeque::new();
        Self { ring, vector, phase: true, waiting, needs_interrupt: false, has_raised: false }
    }
}

/// A command that has been fetched.
pub(crate) struct Command {
    pub(crate) queue: u16,
    pub(crate) dwords: [u32; COMMAND_BYTES / 4],
    /// The last change that had been made by then.
    pub(crate) after: Sequence,
    pub(crate) due: Instant,
}

impl Command {
    pub(crate) fn opcode(&self) -> Opcode {
        let number = self.dwords[0] as u8;
        if self.queue == 0 { Opcode::Admin(number) } else { Opcode::Io(number) }
    }

    pub(crate) fn id(&self) -> u16 {
        (self.dwords[0] >> 16) as u16
    }

    pub(crate) fn namespace(&self) -> u32 {
        self.dwords[1]
    }

    /// The 64 bits that start at a dword.
    pub(crate) fn pair(&self, index: usize) -> u64 {
        u64::from(self.dwords[index + 1]) << 32 | u64::from(self.dwords[index])
    }

    pub(crate) fn require(&self, is_right: bool, field: &'static str) -> Result<(), Violation> {
        if is_right { Ok(()) } else { Err(self.wrong(field)) }
    }

    pub(crate) fn wrong(&self, field: &'static str) -> Violation {
        Violation::Field { opcode: self.opcode().number(), field }
    }

    /// Insists that only these bits of dwords 10 to 12 are set, and no optional part is used.
    pub(crate) fn allow_only(&self, bits: [u32; 3]) -> Result<(), Violation> {
        self.require(self.dwords[0] & 0xff00 == 0, "FUSE or PSDT")?;
        let mut unused = self.dwords[2..6].iter().chain(&self.dwords[13..]);
        self.require(unused.all(|&dword| dword == 0), "reserved dword")?;
        let mut arguments = self.dwords[10..].iter().zip(bits);
        self.require(arguments.all(|(dword, bits)| dword & !bits == 0), "reserved bit")
    }
}

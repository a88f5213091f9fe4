//! Failures that a test can bring about.

/// Something that goes wrong with a card, through no fault of its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The firmware stops and fills its error buffer. Nothing works until the card is reset.
    FirmwareError,
    /// The card stops, and its BARs read as all ones. Only the reset register still works.
    RegistersAllOnes,
    /// The next command with this opcode does nothing, and ends with this status.
    FailCommand {
        /// The command's opcode.
        opcode: u16,
        /// The status that it reports.
        status: u8,
    },
    /// The next command with this opcode never ends. Traffic goes on.
    HangCommand {
        /// The command's opcode.
        opcode: u16,
    },
    /// The card takes no more work from its send queues, so they fill.
    StallSending,
    /// Ends [`StallSending`](Self::StallSending). So does a reset.
    ResumeSending,
    /// From now on a receive buffer holds junk until just before its completion is written, when
    /// the real bytes land, the last piece first.
    LatePayloads,
    /// The next send on a UD queue pair, other than QP0 and QP1, ends in an error.
    DatagramSendError,
    /// Until the next reset, the card raises no event about its ports.
    NoPortEvents,
}

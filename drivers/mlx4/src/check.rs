//! The driver's part in a self-test: a command that answers in memory, and one that interrupts.

use core::fmt::Display;
use core::task::Poll;

use bareib_platform::{PciFunction, Report};

use crate::Mlx4;
use crate::command::{Answer, Command, Mailboxes, Opcode};

/// Where the answer to `QUERY_ADAPTER` has the board's ID.
const BOARD_ID: usize = 0xf0;
const BOARD_ID_BYTES: usize = 16;
/// What the stock driver gives a NOP: that it is to end at once.
const AT_ONCE: u32 = 0x1f;

/// Something that [`Mlx4::begin_check`] can try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// The firmware takes a command, and writes its answer to memory.
    Command,
    /// The firmware writes an event. That raises an interrupt if the card has been armed.
    Event,
}

#[derive(Default)]
pub(crate) struct Checker {
    wanted: Option<Check>,
    posted: Option<Check>,
    /// What was found, or what went wrong.
    outcome: Option<Result<Report, Report>>,
}

impl Checker {
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.wanted.is_some()
    }

    pub(crate) fn next_command(&mut self) -> Option<Command> {
        self.posted = Some(self.wanted.take()?);
        Some(match self.posted? {
            Check::Command => Command::new(Opcode::QUERY_ADAPTER, 0),
            Check::Event => Command::new(Opcode::NOP, AT_ONCE),
        })
    }

    /// Of a command that ends in an event, the register tells only that it has been taken.
    pub(crate) fn finish(&mut self, answer: Answer, mailboxes: &Mailboxes) {
        if self.posted.take_if(|check| *check == Check::Command).is_some() {
            let board = board_id(mailboxes.output());
            let board = answer.required().map(|_| Report::new(format_args!("board ID {board}")));
            self.outcome = Some(board.map_err(Report::new));
        }
    }

    /// Returns whether the event of a command was expected.
    pub(crate) fn note_event(&mut self) -> bool {
        let is_expected = self.posted.take_if(|check| *check == Check::Event).is_some();
        if is_expected {
            self.outcome = Some(Ok(Report::new("NOP ended in an event")));
        }
        is_expected
    }
}

/// The firmware writes the text as numbers, so that each four bytes are the wrong way round.
fn board_id(answer: [u8; BOARD_ID + BOARD_ID_BYTES]) -> heapless::String<BOARD_ID_BYTES> {
    let bytes = (BOARD_ID..answer.len()).map(|at| answer[at ^ 3]);
    bytes.take_while(u8::is_ascii_graphic).map(char::from).collect()
}

impl<P: PciFunction> Mlx4<P> {
    /// Has the next polls try something, beside all other work, in place of any earlier check.
    pub fn begin_check(&mut self, check: Check) {
        self.check = Checker { wanted: Some(check), ..Checker::default() };
    }

    /// What the check has found, once. The caller decides how long to wait for that.
    pub fn poll_check(&mut self) -> Poll<Result<Report, Report>> {
        if !self.is_running() {
            self.check = Checker::default();
            return Poll::Ready(Err(Report::new("the card is not running")));
        }
        self.check.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }

    /// How many of the card's interrupts have arrived, wrapping, if the machine counts them.
    pub fn interrupts(&self) -> Option<u32> {
        self.pci.endpoint.interrupts()
    }

    /// The card's PCI IDs, and the speed and width of its PCI Express link.
    pub fn attachment(&self) -> impl Display + use<P> {
        self.pci.endpoint.attachment()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_board_id_is_put_in_order_and_ends_at_its_first_unprintable_byte() {
        let mut answer = [0; _];
        answer[0xf0..].copy_from_slice(b"1_TM10901002\0\0\x1b9");
        assert_eq!(board_id(answer), "MT_1090120019");
    }
}

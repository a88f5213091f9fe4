//! The driver's part in a self-test: a command that answers in memory, and one that interrupts.

use core::task::Poll;

use bareib_infiniband::Check;
use bareib_platform::{PciFunction, Report};

use crate::Mlx4;
use crate::command::{Answer, Command, Mailboxes, Opcode};

const LONGEST_BOARD_ID: usize = 64;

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
            Check::Event => Command::nop(),
        })
    }

    pub(crate) fn finish(&mut self, answer: Answer, mailboxes: &Mailboxes) {
        let Some(check) = self.posted.take() else { return };
        self.outcome = Some(match (answer.required(), check) {
            (Err(refusal), _) => Err(Report::new(refusal)),
            (_, Check::Command) => {
                Ok(Report::new(format_args!("board ID {}", board_id(&mailboxes.output()))))
            }
            (_, Check::Event) if answer.has_event => Ok(Report::new("NOP ended in an event")),
            (_, Check::Event) => Err(Report::new("the card wrote no event for a NOP")),
        });
    }
}

/// Topspin's cards sign their vendor data at both ends, and hold plain text. Other firmware writes
/// it as numbers, so that each four bytes are the wrong way round.
fn board_id(answer: &[u8; 0x100]) -> heapless::String<LONGEST_BOARD_ID> {
    let is_topspin = [0x20, 0xfe].iter().all(|&at| answer[at..][..2] == [0x05, 0xad]);
    let (place, swap) =
        if is_topspin { (0x40..0x40 + LONGEST_BOARD_ID, 0) } else { (0xf0..0x100, 3) };
    place.map(|at| answer[at ^ swap]).take_while(u8::is_ascii_graphic).map(char::from).collect()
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_board_id_is_put_in_order_and_ends_at_its_first_unprintable_byte() {
        let mut answer = [0; _];
        answer[0xf0..].copy_from_slice(b"1_TM10901002\0\0\x1b9");
        assert_eq!(board_id(&answer), "MT_1090120019");

        answer[0x40..][..7].copy_from_slice(b"Cheetah");
        answer[0x20..][..2].copy_from_slice(&[0x05, 0xad]);
        assert_eq!(board_id(&answer), "MT_1090120019");
        answer[0xfe..].copy_from_slice(&[0x05, 0xad]);
        assert_eq!(board_id(&answer), "Cheetah");
    }
}

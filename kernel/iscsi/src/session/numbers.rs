//! Command and status numbering (RFC 7143, 4.2.2).

use crate::pdu::{Field, Header};

#[derive(Default)]
pub(super) struct Numbers {
    next_status: u32,
    next_command: u32,
    /// How many commands from `next_command` on we have promised to take.
    window: usize,
}

impl Numbers {
    /// Logins are immediate, so each has the number of the first command to come.
    pub(super) fn begin(&mut self, login: &Header) {
        self.next_command = login.get(Field::CMD_SN);
    }

    pub(super) fn window(&self) -> usize {
        self.window
    }

    /// Whether a request is to be carried out. One connection keeps its order, so a number that is
    /// not the next is a duplicate, or follows a gap that nothing will fill.
    pub(super) fn admit(&mut self, request: &Header) -> bool {
        request.is_immediate() || self.consume(request.get(Field::CMD_SN))
    }

    /// Counts a command as received, if it is the next.
    pub(super) fn consume(&mut self, number: u32) -> bool {
        let is_next = number == self.next_command && self.window > 0;
        if is_next {
            (self.next_command, self.window) = (number.wrapping_add(1), self.window - 1);
        }
        is_next
    }

    /// Fills in the numbers. The window grows to `room`, and never shrinks.
    pub(super) fn stamp(&mut self, header: Header, is_status: bool, room: usize) -> Header {
        self.window = self.window.max(room);
        let last_command = self.next_command.wrapping_add(self.window as u32).wrapping_sub(1);
        let status = self.next_status;
        self.next_status = status.wrapping_add(is_status.into());
        header
            .with(Field::STAT_SN, status)
            .with(Field::EXP_CMD_SN, self.next_command)
            .with(Field::MAX_CMD_SN, last_command)
    }
}

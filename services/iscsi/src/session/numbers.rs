//! Command and status numbering (RFC 7143, 4.2.2).

use crate::pdu::{Field, Header, opcode};

#[derive(Default)]
pub(super) struct Numbers {
    next_status: u32,
    next_command: u32,
    /// How many commands from `next_command` on we have promised to take.
    window: usize,
    /// A bit for each number after `next_command` that has been [waived](Self::waive).
    waived: u128,
    is_resumed: bool,
}

impl Numbers {
    /// Takes the first request of a connection. StatSN goes on from the one that the initiator
    /// expects, so that a login which fails half-way leaves the next as telling as this one.
    ///
    /// On a new session's first login, open-iscsi sends CmdSN 0 and libiscsi ExpStatSN 1. When
    /// open-iscsi reconnects, both numbers go on from the old connection (RFC 7143, 11.12.9).
    pub(super) fn connect(&mut self, login: &Header) {
        self.next_status = login.get(Field::EXP_STAT_SN);
        self.is_resumed = self.next_status > 1 && login.get(Field::CMD_SN) != 0;
    }

    /// Whether the initiator has had a session with this target, and is carrying on with it.
    pub(super) fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Logins are immediate, so each has the number of the first command to come.
    pub(super) fn begin(&mut self, login: &Header) {
        self.next_command = login.get(Field::CMD_SN);
    }

    pub(super) fn window(&self) -> usize {
        self.window
    }

    /// Whether a request is to be carried out. One connection keeps its order, so a number that is
    /// not the next is a duplicate, or follows one that was rejected or never sent.
    pub(super) fn is_due(&self, request: &Header) -> bool {
        request.is_immediate()
            || (request.get(Field::CMD_SN) == self.next_command && self.window > 0)
    }

    /// Counts a request that [is due](Self::is_due) as received.
    pub(super) fn accept(&mut self, request: &Header) {
        if !request.is_immediate() {
            self.advance();
        }
    }

    /// Counts a number as received without its command. Returns whether it is within the window.
    pub(super) fn waive(&mut self, number: u32) -> bool {
        let distance = number.wrapping_sub(self.next_command) as usize;
        match distance {
            _ if distance >= self.window => return false,
            0 => self.advance(),
            _ => self.waived |= 1 << (distance - 1),
        }
        true
    }

    fn advance(&mut self) {
        let count = 1 + self.waived.trailing_ones();
        self.next_command = self.next_command.wrapping_add(count);
        (self.window, self.waived) = (self.window - count as usize, self.waived >> count);
    }

    /// Fills in the numbers. The window grows to `room`, and never shrinks.
    pub(super) fn stamp(&mut self, header: Header, is_status: bool, room: usize) -> Header {
        self.window = self.window.max(room);
        let last_command = self.next_command.wrapping_add(self.window as u32).wrapping_sub(1);
        let status = self.next_status;
        self.next_status = status.wrapping_add(is_status.into());
        let is_reserved = !is_status && header.opcode() == opcode::DATA_IN;
        header
            .with(Field::STAT_SN, if is_reserved { 0 } else { status })
            .with(Field::EXP_CMD_SN, self.next_command)
            .with(Field::MAX_CMD_SN, last_command)
    }
}

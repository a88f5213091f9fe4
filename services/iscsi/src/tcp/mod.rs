//! The data mover for TCP. Bulk data is copied once, between a packet and a storage buffer.

mod receiver;
mod sender;

use bareib_platform::{Instant, earliest};
use bareib_sockets::{Connection, Sockets, StreamError};

use self::receiver::Receiver;
use self::sender::Sender;
use crate::session::{Context, End, Others, Session, renew};

/// What one connection may move each way in a pass.
const BUDGET_BYTES: usize = 512 << 10;
/// What a PDU counts as, beyond its length.
const PDU_COST_BYTES: usize = 2 << 10;

/// What fills a data segment up to a whole word.
#[inline]
fn padding(data_bytes: usize) -> &'static [u8] {
    &[0; 3][..data_bytes.wrapping_neg() % 4]
}

/// How far a connection's PDUs have got.
pub(crate) struct Mover {
    /// Its slot among the sessions.
    pub(crate) session: usize,
    receiver: Receiver,
    sender: Sender,
    /// Each is for a whole PDU, so that a trickle does not extend it.
    receive_due: Option<Instant>,
    send_due: Option<Instant>,
    /// Whether the last turn left bytes unread.
    is_held_up: bool,
}

impl Mover {
    pub(crate) fn new(session: usize) -> Self {
        let (receiver, sender) = (Receiver::new(), Sender::default());
        Self { session, receiver, sender, receive_due: None, send_due: None, is_held_up: false }
    }

    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest([self.receive_due, self.send_due])
    }

    /// Whether all that has come has been read, and all that was begun has been sent.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_held_up && !self.sender.is_within_pdu()
    }

    /// Moves what can be moved. Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        sessions: &mut [Session],
    ) -> bool {
        let (session, mut others) = Others::beside(sessions, self.session);
        let Ok(has_more) = self.exchange(context, (sockets, connection), session, &mut others)
        else {
            session.hang_up(context);
            return false;
        };
        if session.has_export() {
            sockets.protect(connection);
        }
        let has_passed = |due: Option<Instant>| due.is_some_and(|due| due <= context.now);
        if has_passed(self.send_due) {
            session.end(context, End::TooSlow("take a PDU"));
        } else if has_passed(self.receive_due) {
            session.end(context, End::TooSlow("finish a PDU"));
        }
        has_more
    }

    #[inline]
    fn exchange(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        session: &mut Session,
        others: &mut Others<'_>,
    ) -> Result<bool, StreamError> {
        let (mut budget, mut is_held_up) = (BUDGET_BYTES, false);
        let received = loop {
            let taken = sockets.receive_with(connection, |bytes| {
                let taken = self.receiver.feed(context, (session, others), bytes, &mut budget);
                is_held_up = taken < bytes.len();
                taken
            });
            if is_held_up || !matches!(taken, Ok(1..)) {
                break taken;
            }
        };
        self.is_held_up = is_held_up;
        // An initiator can hold itself up with pings, or by using up its budget. That is no excuse.
        if is_held_up && budget > 0 && self.receiver.is_within_data() {
            session.excuse(context.now);
        }
        let has_advanced = core::mem::take(&mut self.receiver.has_advanced) || is_held_up;
        renew(&mut self.receive_due, context.now, self.receiver.is_within_pdu(), has_advanced);
        session.watch(context);

        // An initiator that has finished its direction still gets the answers that are ready.
        let (has_sent, has_more) = self.send(context, (sockets, connection), session)?;
        received?;
        // A connection that failed while we were not reading gives no other sign.
        if is_held_up {
            sockets.send_room(connection)?;
        }
        Ok(has_more || (is_held_up && (has_sent || budget == 0)))
    }

    /// Returns whether a PDU was sent, and whether the budget ran out.
    #[inline]
    fn send(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        session: &mut Session,
    ) -> Result<(bool, bool), StreamError> {
        let (mut budget, mut is_blocked) = (BUDGET_BYTES, false);
        while budget > 0
            && !session.is_over()
            && (self.sender.is_within_pdu() || session.has_output(context))
        {
            if self.sender.may_go_direct() {
                self.sender.send_direct(context, (sockets, connection), session, &mut budget)?;
                if !self.sender.is_within_pdu() {
                    continue;
                }
            }
            is_blocked = true;
            let written = sockets.send_with(connection, |room| {
                is_blocked = false;
                self.sender.fill(context, session, room, &mut budget)
            })?;
            if written == 0 && (is_blocked || !self.sender.may_go_direct()) {
                break;
            }
        }
        let has_sent = core::mem::take(&mut self.sender.has_advanced);
        renew(&mut self.send_due, context.now, is_blocked, has_sent);
        Ok((has_sent, budget == 0))
    }
}

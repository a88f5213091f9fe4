//! One connection's work: messages in both directions, and the data of its tasks.

use core::time::Duration;

use bareib_platform::{Arena, DmaBuffer, Fifo, Instant, OutOfMemory, earliest};
use bareib_rdma::{Connection, Finished, Operation, Rdma, State, Work, WorkError};
use bareib_scsi::{DeliveryFailure, Loan};

use super::buffers::{Buffers, RECEIVES, SENDS};
use super::hello::Reply;
use super::message::{self, Message};
use crate::session::{Context, Direct, End, Others, Session, renew};

/// Each response may follow a write of its data.
pub(super) const SEND_DEPTH: usize = 2 * SENDS;
/// In a discovery, `iscsiadm` misses an answer that arrives before its call to send has returned.
const DISCOVERY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Link {
    receives: Buffers,
    sends: Buffers,
    /// Messages that the session has yet to take, with their lengths.
    inbox: Fifo<(DmaBuffer, usize)>,
    /// The chunks that are with the card, in the order in which they will come back.
    loans: Fifo<Loan>,
    /// Whether a response closes the initiator's memory, which spares it a step of its own.
    invalidates: bool,
    /// Whether a message has come since the login to an export.
    is_opened: bool,
    /// How many RDMA reads are under way, and how many a Hello has allowed. The card keeps to the
    /// connection's own depth besides.
    reads: u16,
    max_reads: u16,
    /// What has gone wrong.
    failure: Option<WorkError>,
    /// Whether anything but a receive has come back since the last turn.
    has_advanced: bool,
    /// By when the next of those must have.
    send_due: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Link {
    pub(super) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            receives: Buffers::to_receive(arena)?,
            sends: Buffers::to_send(arena)?,
            inbox: Fifo::new(arena, RECEIVES)?,
            loans: Fifo::new(arena, SEND_DEPTH)?,
            invalidates: false,
            is_opened: false,
            reads: 0,
            max_reads: 0,
            failure: None,
            has_advanced: false,
            send_due: None,
            paused_until: None,
        })
    }

    /// Grants a request, and is ready for its login.
    pub(super) fn accept(&mut self, rdma: &mut Rdma<'_>, connection: &Connection) {
        while let Some((buffer, _)) = self.inbox.pop() {
            self.receives.put(buffer);
        }
        if let Some((reply, invalidates)) = rdma.private_data(connection).map(message::terms) {
            self.invalidates = invalidates;
            rdma.accept(connection, &reply);
        }
        (self.failure, self.send_due, self.paused_until) = (None, None, None);
        (self.is_opened, self.max_reads) = (false, SEND_DEPTH as u16);
        self.post_receives(rdma, connection, false);
    }

    /// Takes back all that the card has finished with, also once the session has ended.
    pub(super) fn collect(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        connection: &Connection,
    ) {
        while let Some(finished) = rdma.next_finished(connection) {
            let is_transfer =
                matches!(finished.work.operation, Operation::Read(_) | Operation::Write(_));
            let loan = if is_transfer { self.loans.pop() } else { None };
            self.take_back(context, finished, loan);
        }
    }

    /// Moves what can be moved. Whatever is left waits for the card or for a drive.
    pub(super) fn serve(
        &mut self,
        context: &mut Context<'_>,
        (rdma, connection): (&mut Rdma<'_>, &Connection),
        (session, others): (&mut Session, &mut Others<'_>),
    ) {
        session.watch(context);
        self.paused_until.take_if(|until| *until <= context.now);
        while self.failure.is_none() {
            while session.is_listening()
                && let Some((buffer, bytes)) = self.inbox.pop()
            {
                let message = &buffer[..bytes];
                if self.is_opened || !self.open(context, (rdma, connection), session, message) {
                    deliver(context, session, others, message);
                }
                self.receives.put(buffer);
                self.paused_until = session.is_discovery().then(|| context.now + DISCOVERY_PAUSE);
            }
            if session.is_over() {
                return;
            }
            self.post_receives(rdma, connection, session.has_export());
            while self.paused_until.is_none() && self.send_next(context, rdma, connection, session)
            {
            }
            if self.inbox.is_empty() || !session.is_listening() {
                break;
            }
        }
        let is_waiting = !self.loans.is_empty() || !self.has_sent_all();
        renew(&mut self.send_due, context.now, is_waiting, core::mem::take(&mut self.has_advanced));
        match (self.failure, rdma.state(connection)) {
            (Some(error), _) if error != WorkError::Flushed => {
                session.end(context, End::Rdma(error))
            }
            (Some(_), _) | (_, State::Closing | State::Closed(_)) => session.hang_up(context),
            _ if self.send_due.is_some_and(|due| due <= context.now) => {
                session.end(context, End::TooSlow("take a PDU"));
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn poll_at(&self) -> Option<Instant> {
        earliest([self.send_due, self.paused_until])
    }

    /// Whether the initiator's card has acknowledged every message.
    pub(super) fn has_sent_all(&self) -> bool {
        self.sends.short.lent() == 0 && self.sends.long.is_some()
    }

    /// Looks at a message that may be the first after the login. Returns whether it has dealt with it.
    #[cold]
    fn open(
        &mut self,
        context: &mut Context<'_>,
        (rdma, connection): (&mut Rdma<'_>, &Connection),
        session: &mut Session,
        message: &[u8],
    ) -> bool {
        if !session.has_export() {
            return false;
        }
        self.is_opened = true;
        match Reply::to(message, session.parameters().needs_hello, self.max_reads) {
            Ok(None) => return false,
            Ok(Some(reply)) => {
                self.max_reads = reply.reads;
                if let Some(mut buffer) = self.sends.short.take() {
                    let bytes = reply.write(&mut buffer);
                    self.send(
                        context,
                        rdma,
                        connection,
                        Work::new(Operation::Send, buffer, 0..bytes),
                    );
                }
                if !reply.is_accepted {
                    session.end(context, End::Version);
                }
            }
            Err(what) => session.end(context, End::Violation(what)),
        }
        true
    }

    /// The card fills receives in order, so the short ones wait until no login can come.
    fn post_receives(&mut self, rdma: &mut Rdma<'_>, connection: &Connection, has_export: bool) {
        let Buffers { short, long } = &mut self.receives;
        while let Some(buffer) = if has_export { short.take() } else { long.take() } {
            let whole = 0..buffer.capacity();
            if let Err(work) = rdma.post(connection, Work::new(Operation::Receive, buffer, whole)) {
                self.failure.get_or_insert(WorkError::Flushed);
                return self.receives.put(buffer_of(work));
            }
        }
    }

    /// Posts the session's next data, its next PDU, or both. Returns whether there was any.
    fn send_next(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        connection: &Connection,
        session: &mut Session,
    ) -> bool {
        let has_room = rdma.send_room(connection) >= 2
            && self.sends.short.idle() > 0
            && (self.sends.long.is_some() || !session.has_reply())
            && self.reads < self.max_reads.max(1)
            // The reply to a Hello goes before anything else.
            && (self.is_opened || session.parameters().needs_hello != Some(true));
        if !has_room || self.failure.is_some() || !session.has_output(context) {
            return false;
        }
        let (header, Direct { transfer, spent_key }) = session.next_direct(context);
        let has_any = header.is_some() || transfer.is_some();
        if let Some((loan, work)) = transfer {
            let is_read = matches!(work.operation, Operation::Read(_));
            self.reads += u16::from(is_read);
            if is_read && self.max_reads == 0 {
                self.take_back(context, unposted(work), Some(loan));
                session.end(context, End::Violation("a write, and its Hello allows no RDMA read"));
                return false;
            }
            match rdma.post(connection, work) {
                Ok(()) => assert!(self.loans.push(loan).is_ok(), "the send queue had room"),
                Err(work) => self.take_back(context, unposted(work), Some(loan)),
            }
        }
        // A status must not claim data that has not gone ahead of it.
        if let Some(header) = header.filter(|_| self.failure.is_none()) {
            let data = session.payload();
            let mut buffer = self.sends.take_for(data.len()).expect("only a reply can be long");
            let bytes = message::write(&mut buffer, &header, data);
            let key = spent_key.filter(|_| self.invalidates);
            let operation = key.map_or(Operation::Send, Operation::SendAndInvalidate);
            self.send(context, rdma, connection, Work::new(operation, buffer, 0..bytes));
            session.pdu_sent(context);
        }
        has_any
    }

    #[inline]
    fn send(
        &mut self,
        context: &mut Context<'_>,
        rdma: &mut Rdma<'_>,
        connection: &Connection,
        work: Work,
    ) {
        if let Err(work) = rdma.post(connection, work) {
            self.take_back(context, unposted(work), None);
        }
    }

    fn take_back(&mut self, context: &mut Context<'_>, finished: Finished, loan: Option<Loan>) {
        let Finished { work, result } = finished;
        self.reads -= u16::from(matches!(work.operation, Operation::Read(_)));
        let (is_receive, buffer) = (work.operation == Operation::Receive, buffer_of(work));
        // The flush of one queue can overtake the error of the other.
        if result.is_err() && matches!(self.failure, None | Some(WorkError::Flushed)) {
            self.failure = result.err();
        }
        self.has_advanced |= !is_receive;
        match (loan, result) {
            (Some(loan), _) => {
                let result = result.map(drop).map_err(|_| DeliveryFailure::Other);
                context.scsi.repay(context.now, context.storage, (loan, buffer), result);
            }
            (None, _) if !is_receive => self.sends.put(buffer),
            (None, Ok(bytes)) => {
                assert!(self.inbox.push((buffer, bytes)).is_ok(), "there is room for each receive");
            }
            (None, Err(_)) => self.receives.put(buffer),
        }
    }
}

fn deliver(
    context: &mut Context<'_>,
    session: &mut Session,
    others: &mut Others<'_>,
    bytes: &[u8],
) {
    match Message::parse(bytes) {
        Ok(Message { header, data, remote }) => {
            session.take_direct(context, others, (&header, data), remote);
        }
        Err(what) => session.end(context, End::Violation(what)),
    }
}

fn unposted(work: Work) -> Finished {
    Finished { work, result: Err(WorkError::Flushed) }
}

fn buffer_of(work: Work) -> DmaBuffer {
    work.memory.into_buffer().expect("no region is used")
}

//! The server's own data, for a client that has asked for some.

use core::task::Poll;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{Connection, Sockets, StreamError};

use super::header::{Amount, Order};
use crate::streams::write_zeros;

/// How often a sender with a rate limit writes.
const PACING_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Sender {
    pub(super) order: Order,
    started: Instant,
    written: u64,
    pub(super) acknowledged: u64,
    /// When the next write is due, or the end. `None` once all is written.
    pub(super) wake_at: Option<Instant>,
}

impl Sender {
    pub(super) fn new(now: Instant, order: Order) -> Self {
        Self { order, started: now, written: 0, acknowledged: 0, wake_at: Some(now) }
    }

    /// Sends, and then ends our direction. It is ready once all has been acknowledged.
    pub(super) fn poll(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        connection: &Connection,
    ) -> Poll<Result<(), StreamError>> {
        if self.wake_at.is_some() {
            self.write(now, sockets, connection)?;
        } else if let Err(failure) = sockets.send_room(connection)
            && failure != StreamError::Finished
            && sockets.unacknowledged(connection) > 0
        {
            return Poll::Ready(Err(failure));
        }
        let in_flight = sockets.unacknowledged(connection) as u64;
        self.acknowledged = self.written.saturating_sub(in_flight);
        if self.wake_at.is_none() && in_flight == 0 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn write(
        &mut self,
        now: Instant,
        sockets: &mut Sockets,
        connection: &Connection,
    ) -> Result<(), StreamError> {
        let (bytes, end) = match self.order.amount {
            Amount::Bytes(bytes) => (bytes.into(), self.started + Amount::LONGEST),
            Amount::Time(time) => (u64::MAX, self.started + time),
        };
        let (allowed, wake_at) = match u128::from(self.order.bits_per_second) {
            0 => (bytes, end),
            rate => {
                let due = rate * (now.min(end) - self.started).as_micros() / 8_000_000;
                (due.min(bytes.into()) as u64, end.min(now + PACING_INTERVAL))
            }
        };
        let most = usize::try_from(allowed - self.written).unwrap_or(usize::MAX);
        write_zeros(sockets, connection, &mut self.written, self.order.message_bytes, most)?;
        self.wake_at = Some(wake_at).filter(|_| now < end && self.written < bytes);
        if self.wake_at.is_none() {
            sockets.finish(connection);
        }
        Ok(())
    }
}

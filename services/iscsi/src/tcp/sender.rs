//! Writing PDUs into a stream of bytes.

use bareib_checksum::Crc32c;
use bareib_sockets::{Connection, MIN_DIRECT_BYTES, Sockets, StreamError};

use super::{PDU_COST_BYTES, padding};
use crate::pdu::HEADER_BYTES;
use crate::session::{Context, Session};

#[derive(Default)]
pub(super) struct Sender {
    /// The header and its digest. It is empty between PDUs.
    head: heapless::Vec<u8, { HEADER_BYTES + Crc32c::BYTES }>,
    /// The padding, and the digest of the data.
    tail: heapless::Vec<u8, { 3 + Crc32c::BYTES }>,
    sent_bytes: usize,
    may_go_direct: bool,
    /// Whether a PDU has ended since this was last cleared.
    pub(super) has_advanced: bool,
}

impl Sender {
    #[inline]
    pub(super) fn is_within_pdu(&self) -> bool {
        !self.head.is_empty()
    }

    /// Returns how many bytes of `room` it has filled, which are paid for from `budget`.
    pub(super) fn fill(
        &mut self,
        context: &mut Context<'_>,
        session: &mut Session,
        room: &mut [u8],
        budget: &mut usize,
    ) -> usize {
        let mut filled = 0;
        while filled < room.len() && *budget > 0 {
            if !self.is_within_pdu() && (!self.begin_pdu(context, session) || self.may_go_direct) {
                break;
            }
            self.may_go_direct = false;
            let (mut skip, mut unsent) = (self.sent_bytes, 0);
            for part in [&self.head[..], session.payload(), &self.tail[..]] {
                let rest = part.get(skip..).unwrap_or_default();
                let count = rest.len().min(room.len() - filled);
                if count > 0 {
                    room[filled..filled + count].copy_from_slice(&rest[..count]);
                }
                (filled, self.sent_bytes) = (filled + count, self.sent_bytes + count);
                (skip, unsent) = (skip.saturating_sub(part.len()), unsent + rest.len() - count);
            }
            if unsent == 0 {
                self.end_pdu(context, session, budget);
            }
        }
        filled
    }

    /// Whether a PDU has begun whose data TCP may take with its buffer.
    #[inline]
    pub(super) fn may_go_direct(&self) -> bool {
        self.may_go_direct
    }

    /// Offers TCP that PDU. If TCP declines, it is left to [`fill`](Self::fill).
    pub(super) fn send_direct(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        session: &mut Session,
        budget: &mut usize,
    ) -> Result<(), StreamError> {
        let Some((buffer, range)) = session.payload_buffer() else { return Ok(()) };
        let bytes = self.head.len() + range.len();
        if sockets.send_buffer(connection, &self.head, buffer, range)? {
            (self.sent_bytes, self.may_go_direct) = (bytes, false);
            if self.tail.is_empty() {
                self.end_pdu(context, session, budget);
            }
        }
        Ok(())
    }

    fn end_pdu(&mut self, context: &mut Context<'_>, session: &mut Session, budget: &mut usize) {
        *budget = budget.saturating_sub(self.sent_bytes + PDU_COST_BYTES);
        self.head.clear();
        self.has_advanced = true;
        session.pdu_sent(context);
    }

    fn begin_pdu(&mut self, context: &mut Context<'_>, session: &mut Session) -> bool {
        let Some(header) = session.next_pdu(context) else { return false };
        let (parameters, payload) = (session.parameters(), session.payload());
        self.sent_bytes = 0;
        self.tail.clear();
        // Both have room for all that is added.
        _ = self.head.extend_from_slice(&header.0);
        _ = self.tail.extend_from_slice(padding(payload.len()));
        if parameters.header_digest {
            _ = self.head.extend_from_slice(&Crc32c::of(&header.0));
        }
        if parameters.data_digest && !payload.is_empty() {
            let mut digest = Crc32c::default();
            digest.add(payload);
            digest.add(&self.tail);
            _ = self.tail.extend_from_slice(&digest.to_bytes());
        }
        self.may_go_direct =
            session.payload_buffer().is_some_and(|(_, range)| range.len() >= MIN_DIRECT_BYTES);
        true
    }
}

//! Writing PDUs into a stream of bytes.

use super::{PDU_COST_BYTES, padding};
use crate::digest::{DIGEST_BYTES, Digest};
use crate::pdu::HEADER_BYTES;
use crate::session::{Context, Session};

#[derive(Default)]
pub(super) struct Sender {
    /// The header and its digest. It is empty between PDUs.
    head: heapless::Vec<u8, { HEADER_BYTES + DIGEST_BYTES }>,
    /// The padding, and the digest of the data.
    tail: heapless::Vec<u8, { 3 + DIGEST_BYTES }>,
    sent_bytes: usize,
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
            if !self.is_within_pdu() && !self.begin_pdu(context, session) {
                break;
            }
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
                *budget = budget.saturating_sub(self.sent_bytes + PDU_COST_BYTES);
                self.head.clear();
                self.has_advanced = true;
                session.pdu_sent(context);
            }
        }
        filled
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
            _ = self.head.extend_from_slice(&Digest::of(&header.0));
        }
        if parameters.data_digest && !payload.is_empty() {
            let mut digest = Digest::default();
            digest.add(payload);
            digest.add(&self.tail);
            _ = self.tail.extend_from_slice(&digest.to_bytes());
        }
        true
    }
}

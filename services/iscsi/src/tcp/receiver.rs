//! Cutting a stream of bytes into PDUs.

use bareib_checksum::Crc32c;

use super::{PDU_COST_BYTES, padding};
use crate::pdu::{HEADER_BYTES, Header};
use crate::session::{Context, End, Others, Session};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Header,
    /// Skipped: no supported command has a long CDB or moves data both ways.
    AdditionalHeaders,
    HeaderDigest,
    Data,
    Padding,
    DataDigest,
}

pub(super) struct Receiver {
    header: Header,
    part: Part,
    left_bytes: usize,
    /// Of the headers or the data so far, if the session has such a digest.
    digest: Option<Crc32c>,
    stated_digest: [u8; Crc32c::BYTES],
    /// Whether a PDU has ended since this was last cleared.
    pub(super) has_advanced: bool,
}

impl Receiver {
    pub(super) fn new() -> Self {
        Self {
            header: Header([0; HEADER_BYTES]),
            part: Part::Header,
            left_bytes: HEADER_BYTES,
            digest: None,
            stated_digest: [0; Crc32c::BYTES],
            has_advanced: false,
        }
    }

    #[inline]
    pub(super) fn is_within_pdu(&self) -> bool {
        self.part != Part::Header || self.left_bytes != HEADER_BYTES
    }

    /// Whether bytes that [`feed`](Self::feed) has left are waiting for a storage buffer.
    pub(super) fn is_within_data(&self) -> bool {
        self.part == Part::Data
    }

    /// Returns how many bytes the session has taken, which are paid for from `budget`.
    pub(super) fn feed(
        &mut self,
        context: &mut Context<'_>,
        (session, others): (&mut Session, &mut Others<'_>),
        bytes: &[u8],
        budget: &mut usize,
    ) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() && *budget > 0 && session.is_listening() {
            let (piece, after) = rest.split_at(self.left_bytes.min(rest.len()));
            match self.part {
                Part::Header => copy_towards_end(&mut self.header.0, self.left_bytes, piece),
                Part::HeaderDigest | Part::DataDigest => {
                    copy_towards_end(&mut self.stated_digest, self.left_bytes, piece);
                }
                Part::Data if !session.take_data(context, piece) => break,
                _ => self.digest.iter_mut().for_each(|digest| digest.add(piece)),
            }
            (rest, self.left_bytes) = (after, self.left_bytes - piece.len());
            *budget = budget.saturating_sub(piece.len());
            while self.left_bytes == 0 {
                (self.part, self.left_bytes) = self.next_part(context, session, others);
            }
            if !self.is_within_pdu() {
                (self.has_advanced, *budget) = (true, budget.saturating_sub(PDU_COST_BYTES));
            }
        }
        bytes.len() - rest.len()
    }

    /// Acts on the part that has ended. Returns the next, and its length, which may be zero.
    #[inline]
    fn next_part(
        &mut self,
        context: &mut Context<'_>,
        session: &mut Session,
        others: &mut Others<'_>,
    ) -> (Part, usize) {
        const NEXT_PDU: (Part, usize) = (Part::Header, HEADER_BYTES);
        let digest_bytes = self.digest.map_or(0, |_| Crc32c::BYTES);
        let data_bytes = self.header.data_bytes();
        match self.part {
            Part::Header => {
                self.digest = session.parameters().header_digest.then(Crc32c::default);
                self.digest.iter_mut().for_each(|digest| digest.add(&self.header.0));
                (Part::AdditionalHeaders, self.header.additional_bytes())
            }
            Part::AdditionalHeaders => (Part::HeaderDigest, digest_bytes),
            // Not even the lengths can be believed, so the next PDU cannot be found.
            Part::HeaderDigest if !self.check_digest(context) => {
                session.end(context, End::Digest("header"));
                NEXT_PDU
            }
            Part::HeaderDigest if !session.begin_pdu(context, &self.header) => NEXT_PDU,
            Part::HeaderDigest if data_bytes == 0 => {
                session.end_pdu(context, others, true);
                NEXT_PDU
            }
            Part::HeaderDigest => {
                self.digest = session.parameters().data_digest.then(Crc32c::default);
                (Part::Data, data_bytes)
            }
            Part::Data => (Part::Padding, padding(data_bytes).len()),
            Part::Padding => (Part::DataDigest, digest_bytes),
            Part::DataDigest => {
                let is_intact = self.check_digest(context);
                session.end_pdu(context, others, is_intact);
                NEXT_PDU
            }
        }
    }

    fn check_digest(&self, context: &mut Context<'_>) -> bool {
        let is_right = self.digest.is_none_or(|digest| digest.to_bytes() == self.stated_digest);
        context.counters.iscsi_digest_errors += u64::from(!is_right);
        is_right
    }
}

/// Copies `piece` to the start of the last `left_bytes` of `field`.
#[inline]
fn copy_towards_end(field: &mut [u8], left_bytes: usize, piece: &[u8]) {
    let start = field.len() - left_bytes;
    field[start..start + piece.len()].copy_from_slice(piece);
}

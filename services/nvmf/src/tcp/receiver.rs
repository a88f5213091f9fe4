//! Cutting a stream of bytes into PDUs.

use bareib_checksum::Crc32c;

use super::pdu::{COMMON_BYTES, Fault, INITIALIZE_BYTES, Layout, Terms, kind};
use crate::context::Context;
use crate::queue::{End, Phase, Queue, RequestId, Sink};
use crate::wire::{Command, field, u16_at, u32_at};

/// What a PDU counts as in a pass's budget, beyond its length.
const PDU_COST_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Common,
    /// The rest of the header, and its digest.
    Header,
    Padding,
    /// The command has been started, so waiting for a buffer here never reads its header again.
    Data(RequestId),
    DataDigest(RequestId),
}

pub(super) struct Receiver {
    /// `None` until the ICReq has come.
    pub(super) terms: Option<Terms>,
    header: [u8; INITIALIZE_BYTES],
    layout: Layout,
    part: Part,
    left_bytes: usize,
    digest: Crc32c,
    stated_digest: [u8; Crc32c::BYTES],
    /// What has ended the connection, for the host to be told.
    pub(super) fault: Option<Fault>,
    /// Whether a PDU has ended since this was last cleared.
    pub(super) has_advanced: bool,
}

impl Receiver {
    pub(super) fn new() -> Self {
        Self {
            terms: None,
            header: [0; _],
            layout: Layout::default(),
            part: Part::Common,
            left_bytes: COMMON_BYTES,
            digest: Crc32c::default(),
            stated_digest: [0; _],
            fault: None,
            has_advanced: false,
        }
    }

    #[inline]
    pub(super) fn is_within_pdu(&self) -> bool {
        self.part != Part::Common || self.left_bytes != COMMON_BYTES
    }

    /// The common header of the latest PDU.
    pub(super) fn common(&self) -> &[u8] {
        &self.header[..COMMON_BYTES]
    }

    /// Returns how many bytes the queue has taken, which are paid for from `budget`.
    #[inline]
    pub(super) fn feed(
        &mut self,
        context: &mut Context<'_>,
        queue: &mut Queue,
        bytes: &[u8],
        budget: &mut usize,
    ) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() && *budget > 0 && queue.phase != Phase::Ended {
            let mut piece = &rest[..self.left_bytes.min(rest.len())];
            match self.part {
                Part::Common => fill(&mut self.header[..COMMON_BYTES], self.left_bytes, piece),
                Part::Header => fill(
                    &mut self.header[..self.layout.header + self.layout.header_digest],
                    self.left_bytes,
                    piece,
                ),
                Part::Padding => {}
                Part::Data(id) => {
                    match queue.sink(context, id) {
                        Sink::Room(room) => {
                            piece = &piece[..piece.len().min(room.len())];
                            room[..piece.len()].copy_from_slice(piece);
                        }
                        Sink::Wait => break,
                        Sink::Discard => {}
                    }
                    queue.filled(id, piece.len());
                    if self.layout.data_digest > 0 {
                        self.digest.add(piece);
                    }
                }
                Part::DataDigest(_) => fill(&mut self.stated_digest, self.left_bytes, piece),
            }
            (rest, self.left_bytes) = (&rest[piece.len()..], self.left_bytes - piece.len());
            *budget = budget.saturating_sub(piece.len());
            while self.left_bytes == 0 {
                (self.part, self.left_bytes) =
                    self.next_part(context, queue).unwrap_or_else(|fault| {
                        self.fault = Some(fault);
                        queue.end(
                            context,
                            if fault == Fault::DIGEST {
                                End::HeaderDigest
                            } else {
                                End::Violation(fault.what)
                            },
                        );
                        (Part::Common, COMMON_BYTES)
                    });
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
        queue: &mut Queue,
    ) -> Result<(Part, usize), Fault> {
        const NEXT_PDU: (Part, usize) = (Part::Common, COMMON_BYTES);
        let Layout { header, header_digest, padding, data, data_digest } = self.layout;
        Ok(match self.part {
            Part::Common => {
                self.layout = Layout::read(&self.header, self.terms)?;
                (Part::Header, self.layout.header + self.layout.header_digest - COMMON_BYTES)
            }
            Part::Header
                if header_digest > 0
                    && Crc32c::of(&self.header[..header]) != field(&self.header, header) =>
            {
                return Err(Fault::DIGEST);
            }
            Part::Header => (Part::Padding, padding),
            Part::Padding => {
                self.digest = Crc32c::default();
                self.begin_pdu(context, queue)?
                    .filter(|_| data > 0)
                    .map_or(NEXT_PDU, |id| (Part::Data(id), data))
            }
            Part::Data(id) => (Part::DataDigest(id), data_digest),
            Part::DataDigest(id) => {
                let is_intact = data_digest == 0 || self.digest.to_bytes() == self.stated_digest;
                if !is_intact {
                    context.target.counters.nvmf_digest_errors += 1;
                    context.log(&queue.origin, "a PDU's data digest is wrong");
                }
                queue.end_data(context, id, is_intact);
                NEXT_PDU
            }
        })
    }

    /// Acts on a whole header. Returns the request that any data is for.
    #[inline]
    fn begin_pdu(
        &mut self,
        context: &mut Context<'_>,
        queue: &mut Queue,
    ) -> Result<Option<RequestId>, Fault> {
        let (header, bytes) = (&self.header, self.layout.data);
        match header[0] {
            kind::COMMAND => {
                return Ok(queue.start(
                    context,
                    &Command(field(header, COMMON_BYTES)),
                    bytes,
                    None,
                ));
            }
            kind::HOST_DATA if u32_at(header, 16) as usize != bytes => {
                return Err(Fault::field("data of another length than its header says", 16));
            }
            kind::HOST_DATA => {
                let id = queue.solicited(
                    u16_at(header, 10),
                    u16_at(header, 8),
                    u32_at(header, 12),
                    bytes as u32,
                );
                return id.map(Some).ok_or(Fault::UNSOLICITED);
            }
            kind::INITIALIZE_REQUEST => self.terms = Some(Terms::read(header)?),
            _ => queue.end(context, End::Terminated(u16_at(header, 8))),
        }
        Ok(None)
    }
}

/// Copies `piece` to the start of the last `left_bytes` of `field`.
#[inline]
fn fill(field: &mut [u8], left_bytes: usize, piece: &[u8]) {
    let start = field.len() - left_bytes;
    field[start..start + piece.len()].copy_from_slice(piece);
}

//! Sends a table as a series of datagrams, by the reliable multi-packet protocol (IBA 13.6).

use std::time::Duration;

use bareib_infiniband::wire::mad::{Mad, Status};
use bareib_infiniband::wire::sa::SaData;
use bareib_infiniband::wire_struct;
use bareib_platform::{Instant, earliest};

use super::outbox::Outbox;
use crate::datagram::Datagram;

/// What a segment holds of the table, and the administration header that counts as its payload too.
const SEGMENT_BYTES: usize = 200;
const HEADER_BYTES: usize = 20;
const MAX_TRANSFERS: usize = 256;
/// The most segments that are unacknowledged, whatever the receiver allows.
const MAX_WINDOW: u32 = 64;
const ACK_TIMEOUT: Duration = Duration::from_millis(500);
const RETRIES: u8 = 3;

const DATA: u8 = 1;
const ACK: u8 = 2;
/// In place of a response time.
const NO_TIME: u8 = 0x1f;

wire_struct! {
    struct Header[12] {
        version: u8 = (0, 0, 8),
        kind: u8 = (1, 0, 8),
        response_time: u8 = (2, 0, 5),
        is_last: bool = (2, 5, 1),
        is_first: bool = (2, 6, 1),
        is_active: bool = (2, 7, 1),
        /// Counted from 1.
        segment: u32 = (4, 0, 32),
        /// In an acknowledgement, the last segment that may be sent. In data, a length.
        limit: u32 = (8, 0, 32),
    }
}

struct Transfer {
    request: Datagram,
    table: Vec<u8>,
    stride_qwords: u16,
    acknowledged: u32,
    sent: u32,
    window_end: u32,
    retries_left: u8,
    deadline: Instant,
}

impl Transfer {
    fn segments(&self) -> u32 {
        self.table.len().div_ceil(SEGMENT_BYTES).max(1) as u32
    }

    fn answers(&self, datagram: &Datagram) -> bool {
        self.request.sender() == datagram.sender()
            && self.request.mad().transaction == datagram.mad().transaction
    }

    fn send_window(&mut self, now: Instant, outbox: &mut Outbox) {
        let end = self.window_end.min(self.acknowledged + MAX_WINDOW).min(self.segments());
        (self.sent + 1..=end).for_each(|number| outbox.push(self.segment(number)));
        (self.sent, self.deadline) = (self.sent.max(end), now + ACK_TIMEOUT);
    }

    fn segment(&self, number: u32) -> Datagram {
        let piece = self.table.chunks(SEGMENT_BYTES).nth(number as usize - 1).unwrap_or_default();
        let (is_first, is_last) = (number == 1, number == self.segments());
        let length = match (is_first, is_last) {
            (true, _) => self.table.len() + self.segments() as usize * HEADER_BYTES,
            (false, true) => piece.len() + HEADER_BYTES,
            (false, false) => 0,
        };
        let header = Header {
            version: 1,
            kind: DATA,
            response_time: NO_TIME,
            is_last,
            is_first,
            is_active: true,
            segment: number,
            limit: length as u32,
        };
        let request = self.request.mad();
        let mut data = SaData {
            rmpp: header.to_bytes(),
            record_stride_qwords: self.stride_qwords,
            components: SaData::from_bytes(&request.data).components,
            ..SaData::default()
        };
        data.record[..piece.len()].copy_from_slice(piece);
        self.request.reply(Mad { data: data.to_bytes(), ..request.response(Status::OK) }.to_bytes())
    }
}

#[derive(Default)]
pub(super) struct Transfers(Vec<Transfer>);

impl Transfers {
    /// Begins to answer `request` with `records`, which are all of one size. Returns whether there
    /// was room.
    pub(super) fn begin(
        &mut self,
        now: Instant,
        request: &Datagram,
        records: &[Vec<u8>],
        outbox: &mut Outbox,
    ) -> bool {
        self.0.retain(|transfer| !transfer.answers(request));
        if self.0.len() == MAX_TRANSFERS {
            return false;
        }
        let stride_qwords = records.first().map_or(0, |record| record.len().div_ceil(8));
        let mut table = Vec::new();
        for record in records {
            table.extend(record);
            table.resize(table.len().next_multiple_of(8), 0);
        }
        let mut transfer = Transfer {
            request: *request,
            table,
            stride_qwords: stride_qwords as u16,
            acknowledged: 0,
            sent: 0,
            window_end: 1,
            retries_left: RETRIES,
            deadline: now,
        };
        transfer.send_window(now, outbox);
        self.0.push(transfer);
        true
    }

    /// Takes an acknowledgement, or a receiver's wish to stop. Returns false for any other datagram.
    pub(super) fn receive(
        &mut self,
        now: Instant,
        datagram: &Datagram,
        outbox: &mut Outbox,
    ) -> bool {
        let header = Header::from_bytes(&SaData::from_bytes(&datagram.mad().data).rmpp);
        if !header.is_active || header.kind <= DATA {
            return false;
        }
        let Some(index) = self.0.iter().position(|it| it.answers(datagram)) else { return true };
        let transfer = &mut self.0[index];
        if header.kind != ACK || header.segment >= transfer.segments() {
            self.0.remove(index);
        } else if header.segment >= transfer.acknowledged {
            if header.segment > transfer.acknowledged {
                transfer.retries_left = RETRIES;
            }
            (transfer.acknowledged, transfer.window_end) = (header.segment, header.limit);
            transfer.sent = transfer.sent.max(header.segment);
            transfer.send_window(now, outbox);
        }
        true
    }

    #[inline]
    pub(super) fn poll_at(&self) -> Option<Instant> {
        earliest(self.0.iter().map(|transfer| Some(transfer.deadline)))
    }

    /// Goes back to the first segment that has not been acknowledged in time, or gives up.
    #[inline]
    pub(super) fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        self.0.retain(|transfer| now < transfer.deadline || transfer.retries_left > 0);
        for transfer in self.0.iter_mut().filter(|transfer| transfer.deadline <= now) {
            transfer.retries_left -= 1;
            transfer.sent = transfer.acknowledged;
            transfer.send_window(now, outbox);
        }
    }
}

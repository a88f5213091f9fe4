//! Writing PDUs into a stream of bytes.

use bareib_checksum::Crc32c;
use bareib_platform::DmaBuffer;
use bareib_sockets::{Connection, MIN_DIRECT_BYTES, Sockets, StreamError};

use super::pdu::{
    COMMON_BYTES, DATA_DIGEST, Fault, HEADER_DIGEST, INITIALIZE_BYTES, LAST, MAX_DATA_BYTES,
    SHORT_BYTES, Terms, kind,
};
use crate::context::Context;
use crate::queue::{Output, Queue};
use crate::wire::Page;

/// A host can ask for its data at byte 128 at most, which is also the size of an ICResp.
const HEAD_BYTES: usize = 128;

pub(super) struct Sender {
    /// All that comes before the data.
    head: [u8; HEAD_BYTES],
    /// Zero between PDUs.
    head_bytes: usize,
    data: Option<(DmaBuffer, usize)>,
    digest: Option<[u8; Crc32c::BYTES]>,
    sent_bytes: usize,
    is_initialized: bool,
    /// Whether a PDU has ended since this was last cleared.
    pub(super) has_advanced: bool,
}

impl Sender {
    pub(super) fn new() -> Self {
        Self {
            head: [0; _],
            head_bytes: 0,
            data: None,
            digest: None,
            sent_bytes: 0,
            is_initialized: false,
            has_advanced: false,
        }
    }

    #[inline]
    pub(super) fn is_within_pdu(&self) -> bool {
        self.head_bytes > 0
    }

    /// Sends until the queue has nothing more, or the connection no room.
    #[inline]
    pub(super) fn send(
        &mut self,
        context: &mut Context<'_>,
        (sockets, connection): (&mut Sockets, &Connection),
        queue: &mut Queue,
        terms: Terms,
    ) -> Result<(), StreamError> {
        if !core::mem::replace(&mut self.is_initialized, true) {
            self.begin_initialize_response(terms);
        }
        loop {
            if !self.is_within_pdu() {
                let Some(output) = queue.next_output(context) else { return Ok(()) };
                self.begin(output, terms);
            }
            if !self.send_rest(sockets, connection)? {
                return Ok(());
            }
            self.abandon(context, queue);
            self.has_advanced = true;
        }
    }

    /// Lets go of the PDU, and gives its buffer back.
    #[inline]
    pub(super) fn abandon(&mut self, context: &mut Context<'_>, queue: &mut Queue) {
        self.data.take().into_iter().for_each(|(buffer, _)| queue.give_back(context, buffer));
        (self.head_bytes, self.sent_bytes, self.digest) = (0, 0, None);
    }

    /// Tells the host why its connection ends, if the stream has room and is between PDUs.
    #[cold]
    pub(super) fn terminate(
        &self,
        sockets: &mut Sockets,
        connection: &Connection,
        fault: Fault,
        common: &[u8],
    ) {
        let mut pdu = [0; SHORT_BYTES + COMMON_BYTES];
        Page::new(&mut pdu, 0)
            .put(
                0,
                &[
                    kind::CONTROLLER_TERMINATE,
                    0,
                    SHORT_BYTES as u8,
                    0,
                    (SHORT_BYTES + COMMON_BYTES) as u8,
                ],
            )
            .number(8, 2, fault.status.into())
            .number(10, 4, fault.offset.into())
            .put(SHORT_BYTES, common);
        if self.sent_bytes == 0 && sockets.send_room(connection).is_ok_and(|room| room >= pdu.len())
        {
            _ = sockets.send_slice(connection, &pdu);
        }
    }

    /// Returns whether all of the PDU has gone.
    #[inline]
    fn send_rest(
        &mut self,
        sockets: &mut Sockets,
        connection: &Connection,
    ) -> Result<bool, StreamError> {
        let head = &self.head[..self.head_bytes];
        if let (Some((buffer, bytes @ MIN_DIRECT_BYTES..)), 0) = (&mut self.data, self.sent_bytes)
            && sockets.send_buffer(connection, head, buffer, 0..*bytes)?
        {
            self.sent_bytes = head.len() + *bytes;
        }
        let data = self.data.as_ref().map_or(&[][..], |(buffer, bytes)| &buffer[..*bytes]);
        let mut start = 0;
        for part in [head, data, self.digest.as_ref().map_or(&[], |digest| &digest[..])] {
            if self.sent_bytes < start + part.len() {
                self.sent_bytes +=
                    sockets.send_slice(connection, &part[self.sent_bytes - start..])?;
            }
            start += part.len();
            if self.sent_bytes < start {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[cold]
    fn begin_initialize_response(&mut self, terms: Terms) {
        Page::new(&mut self.head, 0)
            .put(
                0,
                &[kind::INITIALIZE_RESPONSE, 0, INITIALIZE_BYTES as u8, 0, INITIALIZE_BYTES as u8],
            )
            .number(11, 1, terms.digests.into())
            .number(12, 4, MAX_DATA_BYTES as u64);
        self.head_bytes = INITIALIZE_BYTES;
    }

    #[inline]
    fn begin(&mut self, output: Output, terms: Terms) {
        // The fields of an R2T, and of data.
        let transfer = |command_id: u16, tag: u16, offset: u32, bytes: u32| {
            (u128::from(bytes) << 64
                | u128::from(offset) << 32
                | u128::from(tag) << 16
                | u128::from(command_id))
            .to_le_bytes()
        };
        self.head_bytes = SHORT_BYTES + terms.digest_bytes(HEADER_DIGEST);
        let (mut flags, mut data_offset, mut total_bytes) =
            (terms.digests & HEADER_DIGEST, 0, self.head_bytes);
        let (kind, fields) = match output {
            Output::Respond { response, .. } => (kind::RESPONSE, response),
            Output::Solicit { command_id, tag, bytes } => {
                (kind::READY_TO_TRANSFER, transfer(command_id, tag, 0, bytes))
            }
            Output::Send { piece, is_last } => {
                data_offset = self.head_bytes.next_multiple_of(terms.alignment);
                self.head[self.head_bytes..data_offset].fill(0);
                self.head_bytes = data_offset;
                total_bytes = data_offset + piece.bytes + terms.digest_bytes(DATA_DIGEST);
                flags = terms.digests | if is_last { LAST } else { 0 };
                self.digest = (terms.digests & DATA_DIGEST != 0)
                    .then(|| Crc32c::of(&piece.buffer[..piece.bytes]));
                self.data = Some((piece.buffer, piece.bytes));
                (
                    kind::CONTROLLER_DATA,
                    transfer(piece.command_id, 0, piece.offset, piece.bytes as u32),
                )
            }
            Output::Fetch { .. } => unreachable!("only RDMA fetches data"),
        };
        self.head[..4].copy_from_slice(&[kind, flags, SHORT_BYTES as u8, data_offset as u8]);
        self.head[4..COMMON_BYTES].copy_from_slice(&(total_bytes as u32).to_le_bytes());
        self.head[COMMON_BYTES..SHORT_BYTES].copy_from_slice(&fields);
        if flags & HEADER_DIGEST != 0 {
            let digest = Crc32c::of(&self.head[..SHORT_BYTES]);
            self.head[SHORT_BYTES..][..digest.len()].copy_from_slice(&digest);
        }
    }
}

//! For a data mover whose card reaches the initiator's memory. It sends no Data-In and no R2T.

use bareib_rdma::{Operation, RemoteKey, RemoteMemory, Work};
use bareib_scsi::{Chunk, Loan};

use super::{Context, Others, Session};
use crate::pdu::Header;

/// What goes with the next PDU, or in place of one.
#[derive(Default)]
pub(crate) struct Direct {
    /// Data to move before it. The data mover repays the loan, even after the session has ended.
    pub(crate) transfer: Option<(Loan, Work)>,
    /// The key to the memory of the task that it ends.
    pub(crate) spent_key: Option<RemoteKey>,
}

impl Session {
    /// Takes a whole PDU. A command that moves data comes with that data's remote address.
    pub(crate) fn take_direct(
        &mut self,
        context: &mut Context<'_>,
        others: &mut Others<'_>,
        (header, data): (&Header, &[u8]),
        remote: Option<RemoteMemory>,
    ) {
        self.remote = remote;
        if self.begin_pdu(context, header) {
            let is_taken = data.is_empty() || self.take_data(context, data);
            debug_assert!(is_taken, "only unsolicited data can wait, and that is never agreed");
            self.end_pdu(context, others, true);
        }
    }

    /// Whether the next PDU is the answer to the last request. No other has more than sense data.
    #[inline]
    pub(crate) fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// Whether its login has named no export, as far as that has got.
    #[inline]
    pub(crate) fn is_discovery(&self) -> bool {
        self.login.identity.as_ref().is_some_and(|identity| identity.export.is_none())
    }

    /// Takes the place of [`next_pdu`](Self::next_pdu).
    #[inline]
    pub(crate) fn next_direct(&mut self, context: &mut Context<'_>) -> (Option<Header>, Direct) {
        (self.next_pdu(context), core::mem::take(&mut self.outgoing.direct))
    }

    /// Makes a chunk the next transfer.
    pub(super) fn lend(&mut self, context: &mut Context<'_>, chunk: Chunk) {
        let nexus = self.nexus.as_ref().expect("chunks come from a nexus");
        let start = self.tasks.get(chunk.task()).remote.expect("the command moves data");
        let (remote, range) = (start.offset(chunk.offset() as usize), chunk.range());
        let operation = if chunk.is_to_fill() { Operation::Read } else { Operation::Write };
        let (loan, buffer) = context.scsi.lend(nexus, chunk);
        self.outgoing.direct.transfer = Some((loan, Work::new(operation(remote), buffer, range)));
    }
}

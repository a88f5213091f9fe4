//! Why a queue ends, and giving back all that it holds.

use bareib_rdma::WorkError;

use super::request::RequestId;
use super::{Phase, Queue};
use crate::context::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum End {
    /// The host has hung up, has been refused, or has lost its controller.
    #[error("closed")]
    Closed,
    #[error("it sent {0}")]
    Violation(&'static str),
    #[error("a command's SGL {0}")]
    BadSgl(&'static str),
    #[error("a PDU's header digest is wrong")]
    HeaderDigest,
    #[error("it has found fault with a PDU of ours (status {0})")]
    Terminated(u16),
    #[error("it was too slow to {0}")]
    TooSlow(&'static str),
    #[error("RDMA failed: {0}")]
    Rdma(WorkError),
}

impl Queue {
    /// Ends the queue, and with an admin queue its controller. Later calls do nothing.
    #[cold]
    pub(crate) fn end(&mut self, context: &mut Context<'_>, end: End) {
        if core::mem::replace(&mut self.phase, Phase::Ended) == Phase::Ended {
            return;
        }
        let counters = &mut context.target.counters;
        let counter = match end {
            End::Closed => None,
            End::Violation(_) | End::Terminated(_) => Some(&mut counters.nvmf_protocol_errors),
            End::BadSgl(_) => Some(&mut counters.nvmf_bad_sgls),
            End::HeaderDigest => Some(&mut counters.nvmf_digest_errors),
            End::TooSlow(_) => Some(&mut counters.nvmf_timeouts),
            End::Rdma(_) => Some(&mut counters.nvmf_rdma_failures),
        };
        if let Some(counter) = counter {
            *counter += 1;
            context.log(&self.origin, format_args!("dropped: {end}"));
        }
        for requests in [&mut self.wanting, &mut self.control, &mut self.outbox] {
            requests.clear();
        }
        self.event_requests.clear();
        (self.held_connect, self.wait_until, self.due, self.is_starved) = (None, None, None, false);
        for id in 0..self.requests.len() {
            self.requests[id].is_expecting = false;
            self.finish(context, RequestId(id as u8));
        }
        let Some(index) = self.controller else { return };
        context.target.controller(index).leave_line(context.storage, self.index);
        if self.id == 0 {
            context.end_controller(index);
        }
    }

    /// Frees a queue that has ended, if nothing of it is left with the card or the export. An admin
    /// queue is its controller's last. Returns whether it has.
    #[cold]
    pub(crate) fn try_free(&mut self, context: &mut Context<'_>) -> bool {
        if self.operations + self.loans + self.capsules.lent() > 0 {
            return false;
        }
        if let Some(index) = self.controller {
            let controller = context.target.controller(index);
            for request in &mut *self.requests {
                if core::mem::take(&mut request.has_slot) {
                    controller.release(context.storage, None);
                }
            }
            controller.queues[usize::from(self.id)] = None;
            if self.id == 0 {
                if controller.queues.iter().any(Option::is_some) {
                    return false;
                }
                context.remove_controller(index);
            }
        }
        (self.phase, self.controller) = (Phase::Free, None);
        context.target.doomed.remove(self.index);
        context.target.pending.remove(self.index);
        context.target.usage(self.origin.transport).in_use -= 1;
        true
    }
}

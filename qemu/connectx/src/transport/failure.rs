//! How a queue pair fails: its error completions, and the flush of what is still posted.

use std::time::Duration;

use super::context::{QpContext, Service, State};
use super::qp::Qp;
use super::responder::Responder;
use crate::device::Device;
use crate::queue::completion::Syndrome;
use crate::queue::event::{Event, kind};
use crate::{Bus, Violation};

/// Nothing tells a card of a receive buffer that is posted after an error, so it looks for them:
/// at first this soon, then ever more rarely, and no more once the pause would pass the last.
pub(super) const FIRST_FLUSH_PAUSE: Duration = Duration::from_millis(1);
const LAST_FLUSH_PAUSE: Duration = Duration::from_secs(5);

impl Qp {
    fn complete_send_in_error<B: Bus>(&mut self, device: &mut Device<B>, syndrome: Syndrome) {
        let wqe_index = self.send_queue.oldest as u16;
        self.send_queue.oldest = self.send_queue.oldest.wrapping_add(1);
        device.complete_in_error(self.context.send_cq, self.context.qpn, wqe_index, true, syndrome);
    }

    /// Ends the oldest send request in error. That stops a reliable connection, but only the send
    /// queue of any other queue pair.
    pub(super) fn fail_send<B: Bus>(&mut self, device: &mut Device<B>, syndrome: Syndrome) {
        self.complete_send_in_error(device, syndrome);
        if self.context.service == Service::RELIABLE {
            self.enter_error(device);
        } else {
            (self.context.state, self.failed_by_itself) = (State::SEND_ERROR, true);
            self.flush_sends(device);
        }
    }

    /// Stops the queue pair for a fault that no work request can report.
    pub(super) fn fail_fatally<B: Bus>(&mut self, device: &mut Device<B>, violation: Violation) {
        self.report(device, violation);
        device.raise(Event::about_qp(kind::QP_FATAL, self.context.qpn));
        self.enter_error(device);
    }

    /// Ends the receive request in `self.buffer` in error, and stops the queue pair.
    pub(super) fn fail_receive<B: Bus>(&mut self, device: &mut Device<B>, syndrome: Syndrome) {
        self.responder.is_in_message = false;
        self.complete_receive_in_error(device, self.buffer.wqe_index, syndrome);
        self.enter_error(device);
    }

    fn complete_receive_in_error<B: Bus>(
        &self,
        device: &mut Device<B>,
        wqe_index: u16,
        syndrome: Syndrome,
    ) {
        device.complete_in_error(
            self.context.receive_cq,
            self.context.qpn,
            wqe_index,
            false,
            syndrome,
        );
    }

    pub(crate) fn enter_error<B: Bus>(&mut self, device: &mut Device<B>) {
        let was_in_error = std::mem::replace(&mut self.context.state, State::ERROR) == State::ERROR;
        self.failed_by_itself = true;
        self.set_deadline(device, None);
        // A refusal must follow the replies to the requests before it.
        if !self.responder.owes_failure() {
            self.abandon_replies(device);
        }
        let Responder { is_in_message, has_spare_buffer, .. } = &mut self.responder;
        if std::mem::take(is_in_message) | std::mem::take(has_spare_buffer) {
            self.complete_receive_in_error(device, self.buffer.wqe_index, Syndrome::FLUSHED);
        }
        self.flush_sends(device);
        if self.context.uses_srq && !was_in_error {
            device.raise(Event::about_qp(kind::LAST_WQE, self.context.qpn));
        }
    }

    /// Flushes the send queue, and in the error state the receive queue too.
    pub(super) fn flush_sends<B: Bus>(&mut self, device: &mut Device<B>) {
        for _ in 0..self.send_queue.entries() {
            // A ring that cannot be read has been reported already.
            if self.send_queue.is_posted(&mut device.memory, self.send_queue.oldest) != Ok(true) {
                break;
            }
            self.complete_send_in_error(device, Syndrome::FLUSHED);
        }
        if self.context.state == State::ERROR {
            self.flush_pause = FIRST_FLUSH_PAUSE;
            self.flush_receives(device);
        }
    }

    pub(super) fn flush_receives<B: Bus>(&mut self, device: &mut Device<B>) {
        let Some(queue) = &mut self.receive_queue else { return };
        let Ok(posted) = queue.posted(&mut device.memory) else { return };
        let QpContext { receive_cq, qpn, .. } = self.context;
        for _ in 0..posted {
            device.complete_in_error(receive_cq, qpn, queue.skip(), false, Syndrome::FLUSHED);
        }
        let pause = if posted > 0 { FIRST_FLUSH_PAUSE } else { self.flush_pause };
        self.flush_pause = pause * 2;
        self.set_deadline(device, (pause <= LAST_FLUSH_PAUSE).then(|| device.now + pause));
    }
}

//! The driver as a block device.

use core::task::Poll;

use bareib_platform::{
    BlockCompletion, BlockDevice, BlockRequest, DiskInfo, DriveState, Health, Instant, PciFunction,
    Report, earliest,
};

use crate::Nvme;
use crate::bring_up::Event;
use crate::driver::{HEALTH_INTERVAL, Phase};

impl<P: PciFunction> BlockDevice for Nvme<P> {
    #[inline]
    fn poll(&mut self, now: Instant) {
        self.now = now;
        if self.phase != Phase::Running || (self.awaits_drive() && now >= self.check_at) {
            self.advance();
        }
    }

    #[inline]
    fn poll_at(&self) -> Option<Instant> {
        self.controller.as_ref()?;
        let is_idle = self.phase == Phase::Running && !self.awaits_drive();
        earliest([(!is_idle).then_some(self.check_at), self.next_start_limit()])
    }

    #[inline]
    fn next_notice(&mut self) -> Option<Report> {
        self.log.notices.pop()
    }

    fn state(&self) -> DriveState {
        self.state
    }

    fn starts(&self) -> u64 {
        self.starts
    }

    #[inline]
    fn cache_losses(&self) -> u64 {
        self.log.counters.nvme_cache_losses
    }

    fn disks(&self) -> &[DiskInfo] {
        &self.disks.infos
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.phase == Phase::Running && self.requests.has_room()
    }

    #[inline]
    fn submit(&mut self, now: Instant, request: BlockRequest) {
        assert!(self.has_room(), "the drive has no room");
        if self.requests.with_drive() == 0 {
            self.check_at = now + HEALTH_INTERVAL;
        }
        self.requests.submit(now, request, self.disks, &mut self.log);
    }

    #[inline]
    fn ring(&mut self) {
        let (Some(controller), Phase::Running) = (&self.controller, self.phase) else { return };
        let (with_drive, queue) = (self.requests.with_drive(), &mut self.requests.queue);
        // Only when the drive could otherwise find its completion queue full.
        if with_drive + queue.unacknowledged() >= queue.entries() {
            self.log.counters.nvme_head_doorbells +=
                u64::from(queue.ring_completion_doorbell(controller));
        }
        self.log.counters.nvme_tail_doorbells +=
            u64::from(queue.ring_submission_doorbell(controller));
    }

    #[inline]
    fn next_completion(&mut self) -> Option<BlockCompletion> {
        // An entry that ends no request uses up one of that request's attempts, so this ends.
        while self.phase == Phase::Running && !self.requests.has_ended_any() {
            match self.requests.reap(self.now, &mut self.log) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => self.fail(fault),
            }
        }
        self.requests.collect()
    }

    fn poll_health(&mut self) -> Poll<Option<Health>> {
        match (&self.controller, self.phase) {
            (Some(controller), Phase::Running) => {
                self.health.poll(self.now, &mut self.bring_up, controller)
            }
            _ => Poll::Ready(None),
        }
    }

    #[inline]
    fn has_health_event(&self) -> bool {
        let admin = &self.bring_up;
        let is_unexpected = !admin.is_outstanding() && admin.admin.has_completion();
        self.phase == Phase::Running
            && !self.health.is_asked()
            && (admin.event == Event::Reported || is_unexpected)
    }

    fn arm(&mut self) -> bool {
        let is_waiting = match (&self.controller, self.phase) {
            (Some(controller), Phase::Running) => {
                // Interrupts are always on, but a drive may hold back the next, or repeat the last,
                // until it has seen the head move.
                let mut has_health = false;
                if self.bring_up.is_outstanding() {
                    self.bring_up.take_answers(controller);
                    has_health = self.health.is_asked() && !self.bring_up.is_outstanding();
                }
                let queue = &mut self.requests.queue;
                self.log.counters.nvme_head_doorbells +=
                    u64::from(queue.ring_completion_doorbell(controller));
                queue.has_completion() || has_health
            }
            (_, Phase::Configuring) => self.bring_up.admin.has_completion(),
            _ => false,
        };
        is_waiting || self.has_health_event() || self.requests.has_ended_any()
    }
}

//! What the host reads and writes: configuration space, registers and doorbells.

use std::time::Duration;

use bareib_platform::Instant;

use crate::config::{BAR_BYTES, DEVICE_CONTROL, TABLE_OFFSET};
use crate::drive::{Controller, Stage};
use crate::queue::{CompletionQueue, Ring, SubmissionQueue};
use crate::{Drive, PAGE_BYTES, Violation};

const TRANSACTIONS_PENDING: u32 = 1 << 21;
const NORMAL_SHUTDOWN: u32 = 1 << 14;
const FIRST_DOORBELL: usize = 0x1000;
/// AQA and the two halves each of ASQ and ACQ.
const FIRST_ADMIN_REGISTER: usize = 0x24;

impl Drive {
    /// The size of BAR `index`, if there is one.
    pub fn bar_bytes(&self, index: u8) -> Option<usize> {
        (index == 0 || Some(index) == self.profile.table_bar).then_some(BAR_BYTES)
    }

    /// Reads a dword of configuration space.
    pub fn read_config(&mut self, now: Instant, offset: u16) -> u32 {
        let is_pending = usize::from(offset / 4) == DEVICE_CONTROL && now < self.pending_until;
        let status = if is_pending { TRANSACTIONS_PENDING } else { 0 };
        if self.answers(now) { self.config.read(offset) | status } else { u32::MAX }
    }

    /// Writes a dword of configuration space.
    pub fn write_config(&mut self, now: Instant, offset: u16, value: u32) {
        let was_bus_master = self.config.is_bus_master();
        if self.answers(now) && self.config.write(offset, value) {
            if now < self.pending_until {
                self.violations.push(Violation::ResetTooSoon("it had transactions pending"));
            }
            let is_enabled = self.controller.configuration & 1 != 0;
            if is_enabled && self.profile.must_stop_before_function_reset {
                self.violations.push(Violation::ResetTooSoon("its controller was enabled"));
            }
            self.reset_function();
            self.quiet_until = now + self.profile.function_reset_time;
            self.absent_until = self.quiet_until + self.profile.function_reset_absence;
            self.counters.function_resets += 1;
        } else if was_bus_master && !self.config.is_bus_master() {
            self.pending_until = now + self.profile.pending_time;
        }
    }

    /// Reads a dword of a BAR.
    pub fn read_register(&mut self, now: Instant, bar: u8, offset: usize) -> u32 {
        self.counters.register_reads += 1;
        if !self.answers(now) || !self.config.decodes(bar) {
            return u32::MAX;
        }
        if now < self.unreadable_until {
            self.violations.push(Violation::ReadTooSoon);
        }
        let (profile, controller) = (&self.profile, &self.controller);
        match (bar, offset) {
            // Queues must be contiguous.
            (0, 0x00) => {
                let last =
                    if profile.hides_queue_entries { 0 } else { profile.max_queue_entries - 1 };
                profile.timeout_units().min(0xff) << 24 | 1 << 16 | last
            }
            (0, 0x04) => {
                let pages = 0x11 * u32::from(profile.smallest_page_shift);
                let ready_modes = u32::from(profile.has_ready_timeouts());
                ready_modes << 27 | pages << 16 | 1 << 5 | u32::from(profile.doorbell_shift)
            }
            (0, 0x08) => profile.version_register(),
            (0, 0x14) => controller.configuration,
            (0, 0x68) if profile.has_ready_timeouts() => profile.timeout_units(),
            (0, 0x1c) => {
                let is_ready = matches!(controller.stage, Stage::Ready | Stage::Stopping { .. });
                let is_stuck = self.faults.is_hung || self.faults.is_wedged;
                let shutdown = (controller.shutdown_ends_at)
                    .map_or(0, |end| if now < end || is_stuck { 0b01 } else { 0b10 });
                shutdown << 2 | u32::from(controller.is_fatal) << 1 | u32::from(is_ready)
            }
            _ => {
                self.violations.push(Violation::Register(offset));
                0
            }
        }
    }

    /// Writes a dword of a BAR.
    pub fn write_register(&mut self, now: Instant, bar: u8, offset: usize, value: u32) {
        self.counters.register_writes += 1;
        if !self.answers(now) || !self.config.decodes(bar) {
            return;
        }
        let is_enabled = self.controller.configuration & 1 != 0;
        let outcome = match (bar, offset) {
            (_, TABLE_OFFSET..) if Some(bar) == self.profile.table_bar => {
                let dword = self.config.table_dword(offset);
                dword.map(|dword| *dword = value).ok_or(Violation::Register(offset))
            }
            (0, 0x14) => self.configure(now, value),
            (0, FIRST_ADMIN_REGISTER..0x38) if is_enabled => {
                Err(Violation::ChangedWhileEnabled(offset))
            }
            (0, FIRST_ADMIN_REGISTER..0x38) => {
                self.controller.admin_registers[(offset - FIRST_ADMIN_REGISTER) / 4] = value;
                Ok(())
            }
            (0, FIRST_DOORBELL..) => self.ring(offset, value),
            _ => Err(Violation::Register(offset)),
        };
        self.violations.extend(outcome.err());
    }

    fn answers(&mut self, now: Instant) -> bool {
        if now < self.quiet_until {
            self.violations.push(Violation::AccessDuringReset);
        }
        !self.faults.is_removed && now >= self.absent_until
    }

    fn configure(&mut self, now: Instant, value: u32) -> Result<(), Violation> {
        let controller = &mut self.controller;
        let old = std::mem::replace(&mut controller.configuration, value);
        if old & !value & 1 != 0 {
            self.unreadable_until = now + self.profile.reset_pause;
        }
        match (old & 1 != 0, value & 1 != 0, controller.stage) {
            (false, false, _) => Ok(()),
            (true, true, _) if old == value => Ok(()),
            (true, true, Stage::Ready) if value == old | NORMAL_SHUTDOWN => {
                controller.shutdown_ends_at = Some(now + self.profile.stop_time);
                self.counters.shutdowns += 1;
                Ok(())
            }
            (true, true, _) => Err(Violation::ChangedWhileEnabled(0x14)),
            (false, true, Stage::Off) => {
                controller.stage = Stage::Starting { since: now };
                self.counters.starts += 1;
                controller.create_admin_queues(self.profile.smallest_page_shift)
            }
            (false, true, _) => Err(Violation::EnabledTooSoon),
            (true, false, Stage::Starting { since }) => {
                let timeout = Duration::from_millis(500) * self.profile.timeout_units();
                let may_give_up = controller.is_fatal || now - since >= timeout;
                *controller = Controller { configuration: value, ..Controller::default() };
                if may_give_up { Ok(()) } else { Err(Violation::DisabledTooSoon) }
            }
            (true, false, _) => {
                controller.stage = Stage::Stopping { since: now };
                Ok(())
            }
        }
    }

    fn ring(&mut self, offset: usize, value: u32) -> Result<(), Violation> {
        let stride = 4 << self.profile.doorbell_shift;
        if !(offset - FIRST_DOORBELL).is_multiple_of(stride) {
            return Err(Violation::Register(offset));
        }
        let index = (offset - FIRST_DOORBELL) / stride;
        let (id, controller) = ((index / 2) as u16, &mut self.controller);
        let (missing, wrong) =
            (Violation::NoSuchQueue(id), Violation::Doorbell { queue: id, value });
        if controller.stage != Stage::Ready || controller.shutdown_ends_at.is_some() {
            return Err(missing);
        }
        if index.is_multiple_of(2) {
            let ring = &mut controller.submission_queues.get_mut(&id).ok_or(missing)?.ring;
            if value >= ring.entries || ring.distance(value) < ring.len() {
                return Err(wrong);
            }
            ring.tail = value;
        } else {
            let queue = controller.completion_queues.get_mut(&id).ok_or(missing)?;
            if value >= queue.ring.entries || queue.ring.distance(value) > queue.ring.len() {
                return Err(wrong);
            }
            (queue.ring.head, queue.has_raised) = (value, false);
            // An interrupt for an empty queue draws no head from any driver, so a drive that awaits
            // one would never raise the next.
            queue.needs_interrupt &= queue.ring.len() > 0 || !self.profile.awaits_head;
        }
        Ok(())
    }
}

impl Controller {
    fn create_admin_queues(&mut self, smallest_page_shift: u8) -> Result<(), Violation> {
        let [sizes, halves @ ..] = self.admin_registers;
        let base = |index: usize| u64::from(halves[index + 1]) << 32 | u64::from(halves[index]);
        let rings = [(base(0), sizes & 0xffff), (base(2), sizes >> 16)];
        let wrong = |what| Err(Violation::Configuration(what));
        if self.configuration & 0xff00_fffe != 0 || smallest_page_shift != 0 {
            return wrong("command set, page size, arbitration or shutdown");
        } else if rings.iter().any(|(_, last)| !(1..4096).contains(last)) {
            return wrong("AQA");
        } else if rings.iter().any(|&(base, _)| base == 0 || base % PAGE_BYTES as u64 != 0) {
            return wrong("ASQ or ACQ");
        }
        let [ring, completions] = rings.map(|(base, last)| Ring::new(base, last + 1));
        self.submission_queues.insert(0, SubmissionQueue { ring, completes_into: 0 });
        self.completion_queues.insert(0, CompletionQueue::new(completions, Some(0)));
        Ok(())
    }
}

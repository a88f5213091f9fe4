//! Completion queues and their arming.

use std::time::Duration;

use bareib_infiniband::{Lid, Qpn, ServiceLevel, wire_code, wire_struct};
use bareib_platform::{Instant, earliest};

use super::cq_eq::{CqEqContext, CqEqRing, ENTRY_BYTES};
use super::event::{Event, kind};
use crate::device::Device;
use crate::memory::Memory;
use crate::violation::{Checked, require, violation};
use crate::{Bus, Rule, Violation};

const ARM_SOLICITED: u32 = 1;
const ARM_ANY: u32 = 2;

wire_code! {
    /// Why a work request failed.
    pub(crate) struct Syndrome(u8) {
        LOCAL_LENGTH = 0x01,
        LOCAL_OPERATION = 0x02,
        LOCAL_PROTECTION = 0x04,
        FLUSHED = 0x05,
        MEMORY_MANAGEMENT = 0x06,
        BAD_RESPONSE = 0x10,
        LOCAL_ACCESS = 0x11,
        REMOTE_INVALID_REQUEST = 0x12,
        REMOTE_ACCESS = 0x13,
        REMOTE_OPERATION = 0x14,
        RETRIES_EXCEEDED = 0x15,
        RNR_RETRIES_EXCEEDED = 0x16,
    }
}

impl Syndrome {
    /// What a card reports for a work request that breaks a rule.
    pub(crate) fn of(violation: &Violation) -> Self {
        match violation.rule {
            Rule::WorkRequest
            | Rule::InlineBoundary
            | Rule::MlxHeader
            | Rule::ChecksumOffload
            | Rule::LargeSend
            | Rule::NotModelled => Self::LOCAL_OPERATION,
            Rule::Registration => Self::MEMORY_MANAGEMENT,
            _ => Self::LOCAL_PROTECTION,
        }
    }
}

wire_struct! {
    /// A successful completion.
    pub(crate) struct Cqe[ENTRY_BYTES] {
        qpn: Qpn = (1, 0, 24),
        /// Or the key that was invalidated.
        immediate_or_pkey_index: u32 = (4, 0, 32),
        has_grh: bool = (8, 0, 1),
        path_bits: u8 = (8, 1, 7),
        source_qpn: Qpn = (9, 0, 24),
        service_level: ServiceLevel = (12, 0, 4),
        source_lid: Lid = (14, 0, 16),
        ip_status: u16 = (16, 0, 16),
        has_good_checksums: bool = (19, 5, 1),
        bytes: u32 = (20, 0, 32),
        wqe_index: u16 = (24, 0, 16),
        segment_sum: u16 = (26, 0, 16),
        is_send: bool = (31, 1, 1),
        opcode: u8 = (31, 3, 5),
    }
}

impl Cqe {
    pub(crate) const WRITTEN_IMMEDIATE: u8 = 0x00;
    pub(crate) const RECEIVED: u8 = 0x01;
    pub(crate) const RECEIVED_IMMEDIATE: u8 = 0x02;
    pub(crate) const RECEIVED_INVALIDATE: u8 = 0x03;
    const RESIZED: u8 = 0x16;
    const ERROR: u8 = 0x1e;
    const SYNDROME_BYTE: usize = 27;
}

#[derive(Clone, Copy)]
struct Arming {
    sequence: u32,
    only_solicited: bool,
    /// Under moderation: how many completions wait for their event, and until when.
    delayed: Option<(u16, Instant)>,
}

pub(crate) struct Cq {
    pub(crate) ring: CqEqRing,
    arming: Option<Arming>,
    /// The sequence number of the last arming that fired. Drivers start at 1.
    fired_sequence: u32,
    /// The producer index just after the last solicited or failed completion.
    last_solicited: Option<u32>,
    has_failed: bool,
}

impl Cq {
    pub(crate) fn new(ring: CqEqRing) -> Self {
        let is_armed = ring.context.state == CqEqContext::STATE_ARMED;
        let arming =
            is_armed.then_some(Arming { sequence: 0, only_solicited: false, delayed: None });
        Self { ring, arming, fired_sequence: 0, last_solicited: None, has_failed: false }
    }

    #[inline]
    fn push<B: Bus>(&mut self, memory: &mut Memory<B>, entry: [u8; ENTRY_BYTES]) -> Checked {
        // The consumer index is read only when the last one seen leaves no room.
        if self.ring.is_full() {
            self.read_consumer(memory)?;
            let CqEqContext { producer, consumer, .. } = self.ring.context;
            require!(!self.ring.is_full(), CqOverrun, "full: {producer} written, {consumer} read");
        }
        self.ring.push(memory, entry)
    }

    fn read_consumer<B: Bus>(&mut self, memory: &mut Memory<B>) -> Checked {
        let record = memory.host.read_array(self.ring.context.doorbell_record)?;
        self.ring.context.consumer = u32::from_be_bytes(record) & 0xff_ffff;
        Ok(())
    }

    /// Goes on in the ring that `given` describes. A last entry in the old one says so, and the
    /// driver moves over what it has not read. Returns false if that would not fit.
    pub(crate) fn resize<B: Bus>(
        &mut self,
        memory: &mut Memory<B>,
        given: &CqEqContext,
        is_wide: bool,
    ) -> Checked<bool> {
        self.read_consumer(memory)?;
        let CqEqContext { log_entries, log_pages, mtt_offset, page_offset_entries, .. } = *given;
        let old = self.ring.context;
        if self.ring.is_full() || self.ring.written_since(old.consumer) >> log_entries != 0 {
            return Ok(false);
        }
        let producer = (old.producer + 1) & 0xff_ffff;
        let new = CqEqContext {
            log_entries,
            log_pages,
            mtt_offset,
            page_offset_entries,
            producer,
            ..old
        };
        let ring = CqEqRing::new(memory, new, is_wide)?;
        let last = Cqe { is_send: true, opcode: Cqe::RESIZED, ..Cqe::default() };
        self.ring.push(memory, last.to_bytes())?;
        self.ring = ring;
        memory.host.counters.cqs_resized += 1;
        Ok(true)
    }

    /// Takes note of a completion. Returns until when moderation holds back its event, if it does.
    fn delay(&mut self, now: Instant, is_solicited: bool) -> Option<Instant> {
        let CqEqContext { moderation_micros: micros @ 1.., moderation_count, .. } =
            self.ring.context
        else {
            return None;
        };
        let arming = self.arming.as_mut().filter(|it| is_solicited || !it.only_solicited)?;
        let (count, until) =
            arming.delayed.get_or_insert((0, now + Duration::from_micros(micros.into())));
        *count = count.saturating_add(1);
        (moderation_count == 0 || *count < moderation_count).then_some(*until)
    }

    /// Ends the arming if a completion of this kind satisfies it, and names the EQ to tell.
    fn fire(&mut self, is_solicited: bool) -> Option<u32> {
        let arming = self.arming.take_if(|arming| is_solicited || !arming.only_solicited)?;
        self.fired_sequence = arming.sequence;
        Some(self.ring.context.signal.into())
    }
}

impl<B: Bus> Device<B> {
    #[inline]
    pub(crate) fn complete(&mut self, cqn: u32, cqe: Cqe, is_solicited: bool) {
        self.post_completion(cqn, cqe.to_bytes(), is_solicited);
    }

    /// Only the fields that `cqe` is given here mean anything in an error, so the rest is junk.
    pub(crate) fn complete_in_error(
        &mut self,
        cqn: u32,
        qpn: Qpn,
        wqe_index: u16,
        is_send: bool,
        syndrome: Syndrome,
    ) {
        let cqe = Cqe { qpn, wqe_index, is_send, opcode: Cqe::ERROR, ..Cqe::default() };
        let mut entry = cqe.to_bytes();
        entry[4..24].copy_from_slice(&self.memory.host.junk::<20>());
        entry[Cqe::SYNDROME_BYTE] = syndrome.0;
        self.counters().error_completions += 1;
        self.post_completion(cqn, entry, true);
    }

    fn post_completion(&mut self, cqn: u32, entry: [u8; ENTRY_BYTES], is_solicited: bool) {
        self.memory.host.land_payloads();
        let Some(cq) = self.hca.cqs.get_mut(&cqn).filter(|cq| !cq.has_failed) else { return };
        if let Err(violation) = cq.push(&mut self.memory, entry) {
            cq.has_failed = true;
            let syndrome = if violation.rule == Rule::CqOverrun { 1 } else { 2 };
            self.memory.host.report(violation.during(format_args!("CQ {cqn:#x}")));
            return self.raise(Event::about(kind::CQ_ERROR, cqn).with(15, [syndrome]));
        }
        self.memory.host.counters.completions += 1;
        if is_solicited {
            cq.last_solicited = Some(cq.ring.context.producer);
        }
        if let Some(until) = cq.delay(self.now, is_solicited) {
            self.hca.moderated_until = earliest([self.hca.moderated_until, Some(until)]);
        } else if let Some(eqn) = cq.fire(is_solicited) {
            self.post_event(eqn, Event::about(kind::COMPLETION, cqn));
        }
    }

    /// Posts the events that moderation has held back for long enough.
    #[cold]
    pub(crate) fn end_moderation(&mut self) {
        let (mut due, mut next) = (Vec::new(), None);
        for (&cqn, cq) in &mut self.hca.cqs {
            match cq.arming.and_then(|it| it.delayed) {
                Some((_, until)) if until <= self.now => due.extend(cq.fire(true).zip(Some(cqn))),
                delayed => next = earliest([next, delayed.map(|(_, until)| until)]),
            }
        }
        self.hca.moderated_until = next;
        for (eqn, cqn) in due {
            self.post_event(eqn, Event::about(kind::COMPLETION, cqn));
        }
    }

    /// The two dwords of the arming doorbell were written on UAR page `page`.
    pub(crate) fn arm_cq(&mut self, page: u32, request: u32, consumer: u32) -> Checked {
        let (sequence, command, cqn) = (request >> 28 & 3, request >> 24 & 7, request & 0xff_ffff);
        self.counters().cq_arms += 1;
        let cq = self.hca.cqs.get_mut(&cqn);
        let cq = cq.ok_or_else(|| {
            violation!(DoorbellPage, "a doorbell for CQ {cqn:#x}, which does not exist")
        })?;
        let own_page = cq.ring.context.doorbell_page;
        require!(
            page == own_page,
            DoorbellPage,
            "CQ {cqn:#x} of page {own_page} was armed on page {page}"
        );
        require!(
            matches!(command, ARM_SOLICITED | ARM_ANY),
            CqArming,
            "CQ {cqn:#x} got command {command}"
        );
        // The driver has not yet seen the event that answered this number, and will arm again then.
        if sequence == cq.fired_sequence {
            self.counters().stale_cq_arms += 1;
            return Ok(());
        }
        let expected = (cq.fired_sequence + 1) & 3;
        require!(
            sequence == expected,
            CqArming,
            "CQ {cqn:#x} was armed with number {sequence}, not {expected}"
        );
        let only_solicited =
            command == ARM_SOLICITED && cq.arming.is_none_or(|arming| arming.only_solicited);
        cq.arming =
            Some(Arming { sequence, only_solicited, delayed: cq.arming.and_then(|it| it.delayed) });

        let unread = cq.ring.written_since(consumer);
        let is_solicited =
            cq.last_solicited.is_some_and(|last| cq.ring.written_since(last) < unread);
        if unread > 0
            && let Some(eqn) = cq.fire(is_solicited)
        {
            self.post_event(eqn, Event::about(kind::COMPLETION, cqn));
        }
        Ok(())
    }
}

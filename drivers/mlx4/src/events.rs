//! The card's events, and the ones that the driver owes its caller.

use core::{fmt, mem};

use bareib_infiniband::verbs::Event;
use bareib_infiniband::{PortNumber, Qpn};
use bareib_platform::{PciFunction, Report};

use crate::error::Fault;
use crate::layout::{Eqe, EventKind, Features, Limits};
use crate::ports::{self, MAX_PORTS};
use crate::ring::CqEq;
use crate::{Counters, Mlx4};

const MAX_NOTICES: usize = 4;

/// The events that the firmware is asked for. Completions and its gravest errors come unasked.
pub(crate) fn event_mask(limits: &Limits) -> u64 {
    let managed =
        limits.has(Features::PORT_MANAGEMENT_EVENTS).then_some(EventKind::PORT_MANAGEMENT);
    [
        EventKind::COMMAND,
        EventKind::CQ_ERROR,
        EventKind::QP_FATAL,
        EventKind::PORT_STATE,
        EventKind::QP_INVALID_REQUEST,
        EventKind::QP_ACCESS_ERROR,
        EventKind::SRQ_FATAL,
        EventKind::LAST_WQE,
        EventKind::WARNING,
    ]
    .into_iter()
    .chain(managed)
    .fold(0, |mask, kind| mask | 1 << kind.0)
}

/// Events about the card and its ports that have not been collected. Only notices can be lost.
#[derive(Default)]
pub(crate) struct Outbox {
    failed: Option<Report>,
    started: bool,
    port_changed: [bool; MAX_PORTS],
    reregister: [bool; MAX_PORTS],
    notices: heapless::Deque<Report, MAX_NOTICES>,
}

impl Outbox {
    /// Replaces the events of the card that ran. Of several failures, the first is the cause.
    pub(crate) fn failed(&mut self, fault: Fault) {
        let failed = self.failed.take().or_else(|| Some(Report::new(fault)));
        *self = Self { failed, notices: mem::take(&mut self.notices), ..Self::default() };
    }

    pub(crate) fn started(&mut self) {
        self.started = true;
    }

    pub(crate) fn notice(&mut self, message: impl fmt::Display, counters: &mut Counters) {
        if self.notices.push_back(Report::new(message)).is_err() {
            counters.notices_dropped += 1;
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.failed.is_none()
            && !self.started
            && [self.port_changed, self.reregister] == [[false; MAX_PORTS]; 2]
            && self.notices.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        let port = |flags: &mut [bool]| {
            flags.iter_mut().position(mem::take).map(|index| PortNumber(index as u8 + 1))
        };
        (self.failed.take().map(Event::Failed))
            .or_else(|| mem::take(&mut self.started).then_some(Event::Started))
            .or_else(|| port(&mut self.port_changed).map(Event::PortChanged))
            .or_else(|| port(&mut self.reregister).map(Event::Reregister))
            .or_else(|| self.notices.pop_front().map(Event::Notice))
    }
}

impl<P: PciFunction> Mlx4<P> {
    /// Handles the events that the card has written, for one lap of their ring at most.
    #[inline]
    pub(crate) fn read_events(&mut self) -> Result<(), Fault> {
        for _ in 0..CqEq::of(&mut self.cq_eq).events.entries() {
            match CqEq::of(&mut self.cq_eq).events.pop(&self.pci.doorbells) {
                Some(event) => self.handle_event(event)?,
                None => break,
            }
        }
        Ok(())
    }

    fn handle_event(&mut self, event: Eqe) -> Result<(), Fault> {
        self.counters.events += 1;
        let understood = match event.kind {
            EventKind::COMPLETION if event.subject == self.queues.numbers().cqn => {
                CqEq::of(&mut self.cq_eq).completions.notified();
                true
            }
            EventKind::PORT_STATE | EventKind::PORT_MANAGEMENT => {
                let port = ports::index(event.port()).filter(|_| self.ports.changed(event.port()));
                port.inspect(|&index| {
                    self.outbox.port_changed[index] = true;
                    self.outbox.reregister[index] |= event.asks_to_reregister();
                })
                .is_some()
            }
            EventKind::QP_FATAL
            | EventKind::QP_INVALID_REQUEST
            | EventKind::QP_ACCESS_ERROR
            | EventKind::LAST_WQE => {
                self.queues.entered_error(Qpn(event.subject), event.kind == EventKind::LAST_WQE)
            }
            EventKind::COMMAND => self.hcr.note_event(event.detail as u8),
            EventKind::WARNING => {
                let cause = if event.subtype == 0 { "it is too hot" } else { "it may fail" };
                self.outbox.notice(format_args!("the card warns that {cause}"), &mut self.counters);
                true
            }
            EventKind::CQ_ERROR => return Err(Fault::Reported("its completion queue has failed")),
            EventKind::SRQ_FATAL => {
                return Err(Fault::Reported("a shared receive queue has failed"));
            }
            EventKind::EQ_OVERFLOW => return Err(Fault::Reported("it has lost events")),
            EventKind::CARD_FATAL => return Err(Fault::Reported("it has failed")),
            _ => false,
        };
        self.counters.unknown_events += u64::from(!understood);
        Ok(())
    }
}

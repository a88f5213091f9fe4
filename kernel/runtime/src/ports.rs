//! How each of the card's ports is, and the log's lines when that changes.

use core::fmt;
use core::task::Poll;
use core::time::Duration;

use bareib_infiniband::PortNumber;
use bareib_infiniband::administration::{Query, QueryError};
use bareib_infiniband::management::{LinkRate, Port};
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::wire::pma::PortErrors;
use bareib_infiniband::wire::sa::PathRecord;
use bareib_infiniband::wire::smp::PortState;
use bareib_ipoib::Ipoib;

use crate::Console;

/// How often traffic is looked at, at most. Reading the ports wakes the node a little less often.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(4);

/// What a port is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortCondition {
    /// It is set to Ethernet, and is not used.
    Ethernet,
    /// It has no physical link.
    Down,
    /// It has one, but no subnet manager has configured it.
    Initializing,
    /// It carries data.
    Active,
    /// It is active, but nothing arrives, and the subnet manager does not answer either.
    Silent,
}

impl PortCondition {
    /// A lower-case word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ethernet => "ethernet",
            Self::Down => "down",
            Self::Initializing => "initializing",
            Self::Active => "active",
            Self::Silent => "silent",
        }
    }
}

/// One of the card's ports. It displays as its condition and rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStatus {
    /// Which one.
    pub number: PortNumber,
    /// What it is good for.
    pub condition: PortCondition,
    /// Its rate, while it has a link.
    pub rate: Option<LinkRate>,
    /// Its error counters, once they have been read.
    pub errors: Option<PortErrors>,
    /// Whether it has been active at any time since boot. One that has not may simply have no cable.
    pub has_been_active: bool,
}

impl PortStatus {
    /// A port of which nothing else is known.
    pub fn new(number: PortNumber, condition: PortCondition) -> Self {
        Self {
            number,
            condition,
            rate: None,
            errors: None,
            has_been_active: condition == PortCondition::Active,
        }
    }

    /// Each error counter's name and value.
    pub fn named_errors(&self) -> impl Iterator<Item = (&'static str, u16)> + Clone + use<> {
        self.errors.map(|errors| errors.named()).into_iter().flatten()
    }
}

impl fmt::Display for PortStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.condition {
            PortCondition::Ethernet => "set to Ethernet",
            PortCondition::Initializing => "waiting for a subnet manager",
            PortCondition::Silent => {
                "silent (nothing arrives, and the subnet manager does not answer)"
            }
            other => other.name(),
        })?;
        self.rate.map_or(Ok(()), |rate| write!(f, ", {rate}"))
    }
}

#[derive(Default)]
pub(crate) struct PortWatch {
    /// `None` until the card has said, and for a port that it lacks.
    pub(crate) status: Option<PortStatus>,
    /// What its interface had received and sent at the last check.
    traffic: (u64, u64),
    /// Whether anything had arrived in the interval before that.
    was_receiving: bool,
    is_silent: bool,
    /// A question to the subnet manager, whose only use is that it must be answered.
    probe: Query<PathRecord>,
}

impl PortWatch {
    /// Probes the port if its traffic has stopped, or if what it sends draws nothing. So an idle
    /// port stays idle. `link` is the interface that is up on it.
    pub(crate) fn check(&mut self, port: &mut Port, link: Option<&Ipoib>) {
        let Some((info, counters)) =
            link.and_then(|it| Some((it.state().info().ok()?, it.counters())))
        else {
            self.is_silent = false;
            return self.probe.cancel(port);
        };
        let (received, sent) =
            core::mem::replace(&mut self.traffic, (counters.rx_bytes, counters.tx_bytes));
        let is_receiving = counters.rx_bytes != received;
        let was_receiving = core::mem::replace(&mut self.was_receiving, is_receiving);
        if is_receiving {
            self.is_silent = false;
            self.probe.cancel(port);
        } else if !self.probe.is_open()
            && (was_receiving || self.is_silent || counters.tx_bytes != sent)
        {
            self.probe.find_path(port, info.hardware.gid, info.pkey);
        }
    }

    /// Brings the status up to date, and logs what has changed.
    pub(crate) fn review(
        &mut self,
        console: &mut Console<'_>,
        port: &mut Port,
        layer: Option<LinkLayer>,
    ) {
        if let Poll::Ready(answer) = self.probe.answer(port) {
            self.is_silent = answer == Err(QueryError::NoAnswer);
        }
        let condition = match (layer, port.attributes().map(|it| it.port.state)) {
            (Some(LinkLayer::Ethernet), _) => PortCondition::Ethernet,
            (_, Some(PortState::ACTIVE)) if self.is_silent => PortCondition::Silent,
            (_, Some(PortState::ACTIVE)) => PortCondition::Active,
            (_, Some(PortState::INIT | PortState::ARMED)) => PortCondition::Initializing,
            (_, Some(_)) => PortCondition::Down,
            // The card is being reset.
            (_, None) if self.status.is_some() => PortCondition::Down,
            (_, None) => return,
        };
        let (number, rate) = (port.number(), port.attributes().and_then(|it| it.rate()));
        let has_been_active =
            condition == PortCondition::Active || self.status.is_some_and(|it| it.has_been_active);
        let status = PortStatus { number, condition, rate, errors: port.errors(), has_been_active };
        let old = self.status.replace(status);
        if old.is_none_or(|old| (old.condition, old.rate) != (condition, rate)) {
            console.log(format_args!("port {number}: {status}"));
        }
        let before = old.and_then(|old| old.errors).unwrap_or_default().named();
        for ((name, count), (_, before)) in status.named_errors().zip(before) {
            if count > before {
                console.log(format_args!("port {number}: {name} has risen to {count}"));
            }
        }
    }
}

//! Everything in the card that its queue pairs share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bareib_infiniband::{Guid, PortNumber};
use bareib_platform::Instant;

use crate::command::firmware::{Firmware, Stage};
use crate::flow::FlowCounters;
use crate::host::Host;
use crate::icm::Icm;
use crate::memory::Memory;
use crate::port::Port;
use crate::queue::completion::Cq;
use crate::queue::cq_eq::CqEqRing;
use crate::queue::receive::Srq;
use crate::transport::schedule::Schedule;
use crate::violation::{Checked, violation};
use crate::{Bus, Counters, Profile};

/// How a card has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Reported,
    AllOnes,
}

/// What exists from INIT_HCA to CLOSE_HCA, apart from queue pairs and regions.
#[derive(Default)]
pub(crate) struct Hca {
    pub(crate) eqs: BTreeMap<u32, CqEqRing>,
    /// The EQ for each type of event.
    pub(crate) event_map: BTreeMap<u8, u32>,
    pub(crate) cqs: BTreeMap<u32, Cq>,
    pub(crate) srqs: BTreeMap<u32, Srq>,
    pub(crate) first_special_qp: Option<u32>,
    pub(crate) doorbell_pages: u32,
    pub(crate) log_multicast_buckets: u8,
    pub(crate) has_wide_eqes: bool,
    pub(crate) has_wide_cqes: bool,
    pub(crate) handles_checksums: bool,
    pub(crate) has_windows: bool,
    /// MPT entries that HW2SW_MPT has left in ICM, from where a driver may hand them back.
    pub(crate) released_mpts: BTreeSet<u32>,
    pub(crate) flows: FlowCounters,
    pub(crate) schedule: Schedule,
    /// No CQ holds back an event for less long than this.
    pub(crate) moderated_until: Option<Instant>,
    /// Packets with which the firmware answers the subnet manager.
    pub(crate) replies: VecDeque<(PortNumber, Vec<u8>)>,
    pub(crate) is_stalled: bool,
    pub(crate) withholds_port_events: bool,
    pub(crate) fails_next_datagram: bool,
}

pub(crate) struct Device<B> {
    pub(crate) profile: Profile,
    pub(crate) guid: Guid,
    pub(crate) now: Instant,
    pub(crate) memory: Memory<B>,
    pub(crate) firmware: Firmware,
    pub(crate) hca: Hca,
    pub(crate) ports: Vec<Port>,
    pub(crate) failure: Option<Failure>,
}

impl<B: Bus> Device<B> {
    pub(crate) fn new(bus: B, profile: Profile, guid: Guid, seed: u64) -> Self {
        let mut host = Host::new(bus, &profile, seed);
        Self {
            guid,
            now: Instant::ZERO,
            firmware: Firmware::new(&mut host),
            memory: Memory {
                host,
                icm: Icm::default(),
                regions: BTreeMap::new(),
                windows: BTreeMap::new(),
                reserved_key: profile.reserved_lkey,
            },
            hca: Hca::default(),
            ports: profile.ports().map(|(number, layer)| Port::new(number, layer, guid)).collect(),
            failure: None,
            profile,
        }
    }

    /// Forgets all that INIT_HCA and later commands set up.
    pub(crate) fn close(&mut self) {
        self.hca = Hca::default();
        self.memory.regions.clear();
        self.memory.windows.clear();
        self.memory.icm.close();
        self.ports.iter_mut().for_each(|port| port.reset(self.guid));
    }

    pub(crate) fn reset(&mut self) {
        self.memory.icm = Icm::default();
        self.close();
        self.memory.host.reset(self.profile.device_id);
        self.firmware = Firmware::new(&mut self.memory.host);
        self.failure = None;
    }

    /// Whether the card can move packets. Without bus mastering it falls silent, which is how a
    /// driver stops a card that no longer takes commands.
    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.firmware.stage == Stage::Open
            && self.failure.is_none()
            && self.memory.host.config.is_bus_master()
    }

    pub(crate) fn counters(&mut self) -> &mut Counters {
        &mut self.memory.host.counters
    }

    /// The index in `ports` of the port with this number.
    #[inline]
    pub(crate) fn port_index(&self, number: u32) -> Option<usize> {
        (number as usize).checked_sub(1).filter(|&index| index < self.ports.len())
    }

    pub(crate) fn named_port(&self, number: u32) -> Checked<usize> {
        self.port_index(number)
            .ok_or_else(|| violation!(CommandParameter, "the card has no port {number}"))
    }

    pub(crate) fn port(&self, number: PortNumber) -> Option<&Port> {
        self.port_index(number.0.into()).map(|index| &self.ports[index])
    }
}

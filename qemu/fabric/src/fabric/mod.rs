//! Holds the adapters and the switches, and gives each its turn.

mod cabling;
mod controls;
mod forwarding;

use std::io::{self, Write};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use bareib_infiniband::PortNumber;
use bareib_platform::{Instant, earliest};

pub use self::cabling::SwitchFull;
use crate::capture::Capture;
use crate::impairment::{Impairments, Leg};
use crate::manager::{Manager, Policy};
use crate::switch::{Port, Switch};
use crate::tap::{Origin, Tap};
use crate::topology::{Layout, MAX_SWITCH_PORTS, SwitchId, SwitchPort};
use crate::{Adapter, AdapterId, Counters, Sender, Verdict};

/// As on the common switches of the ConnectX-3's time. A manager reads every port at each sweep.
const DEFAULT_SWITCH_PORTS: u8 = 36;
/// Enough to spread the cost of a turn, and few enough that no adapter waits long.
const PACKETS_PER_TURN: usize = 64;

/// Once laid, a cable keeps its switch port, even while it is pulled.
struct Cable {
    adapter: AdapterId,
    adapter_port: PortNumber,
    switch_port: SwitchPort,
    plugged: bool,
    /// What the adapter was last told.
    live: bool,
}

struct Slot<A> {
    adapter: A,
    /// Each cabled port of the adapter, and the switch port at the other end.
    cabled: Vec<(PortNumber, SwitchPort)>,
    /// A link that is slowed has no room for its packets before this.
    held_back_until: Instant,
}

impl<A> Slot<A> {
    fn switch_port(&self, port: PortNumber) -> Option<SwitchPort> {
        self.cabled.iter().find(|(own, _)| *own == port).map(|&(_, switch_port)| switch_port)
    }
}

/// A subnet: adapters, cabled to one switch or to several.
///
/// A method that takes an [`AdapterId`] panics on one that this fabric has not issued.
pub struct Fabric<A> {
    slots: Vec<Slot<A>>,
    /// By switch, in the order of its ports.
    cables: Vec<Vec<Cable>>,
    layout: Arc<Layout>,
    /// By trunk.
    is_trunk_plugged: Vec<bool>,
    /// How many more trunks the packet in hand may cross, its copies included.
    crossings_left: u32,
    switches: Vec<Switch>,
    manager: Option<Manager>,
    policy: Policy,
    impairments: Impairments,
    tap: Tap,
    counters: Counters,
    /// Every adapter's packets are built and delivered in this one buffer.
    adapter_packet: Vec<u8>,
    switch_packet: Vec<u8>,
}

impl<A: Adapter> Default for Fabric<A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A: Adapter> Fabric<A> {
    /// A switch of 36 ports, with no adapter and no manager.
    pub fn new() -> Self {
        Self::with_switch_ports(DEFAULT_SWITCH_PORTS)
    }

    /// Like [`new`](Self::new), with room for `count` cables: from 1 to [`MAX_SWITCH_PORTS`], or
    /// else the nearer of the two.
    pub fn with_switch_ports(count: u8) -> Self {
        Self::with_cables(count.min(MAX_SWITCH_PORTS).into())
    }

    /// Like [`new`](Self::new), with room for `count` cables, up to [`MAX_CABLES`](crate::MAX_CABLES).
    /// Beyond [`MAX_SWITCH_PORTS`] there are two tiers of switches.
    pub fn with_cables(count: usize) -> Self {
        Self::with_layout(Layout::holding(count))
    }

    /// Like [`new`](Self::new), with these switches and every trunk plugged in.
    ///
    /// # Panics
    ///
    /// If the layout has no switch.
    pub fn with_layout(layout: Layout) -> Self {
        let layout = Arc::new(layout);
        let switches: Vec<_> = layout.switches().map(|id| Switch::new(id, &layout)).collect();
        assert!(!switches.is_empty(), "a fabric needs a switch");
        Self {
            slots: Vec::new(),
            cables: switches.iter().map(|_| Vec::new()).collect(),
            layout: layout.clone(),
            is_trunk_plugged: vec![true; layout.trunks().len()],
            crossings_left: 0,
            switches,
            manager: None,
            policy: Policy::new(layout),
            impairments: Impairments::default(),
            tap: Tap::default(),
            counters: Counters::default(),
            adapter_packet: Vec::new(),
            switch_packet: Vec::new(),
        }
    }

    /// Adds an adapter, and plugs a cable into each of the ports `cabled`.
    pub fn add(
        &mut self,
        now: Instant,
        adapter: A,
        cabled: &[PortNumber],
    ) -> Result<AdapterId, SwitchFull> {
        self.check_room(cabled.len())?;
        let id = AdapterId(self.slots.len());
        self.slots.push(Slot { adapter, cabled: Vec::new(), held_back_until: Instant::ZERO });
        cabled.iter().try_for_each(|&port| self.plug(now, id, port))?;
        Ok(id)
    }

    /// One adapter.
    pub fn adapter(&self, id: AdapterId) -> &A {
        &self.slots[id.0].adapter
    }

    /// One adapter, to change. That may give it work, so [`poll`](Self::poll) afterwards.
    pub fn adapter_mut(&mut self, id: AdapterId) -> &mut A {
        &mut self.slots[id.0].adapter
    }

    /// Every adapter, in the order in which they were added.
    pub fn adapters(&self) -> impl Iterator<Item = (AdapterId, &A)> {
        self.slots.iter().enumerate().map(|(index, slot)| (AdapterId(index), &slot.adapter))
    }

    /// Starts the built-in subnet manager and administrator, or restarts them if they are running.
    ///
    /// A new manager knows no group but the broadcast groups, and asks every port to join again.
    pub fn start_manager(&mut self, now: Instant) {
        self.manager = Some(Manager::new(now, self.policy.clone()));
        self.switches[SwitchId::ROOT.index()].set_manager_present(true);
    }

    /// Stops the built-in manager. Ports and forwarding tables stay as it left them.
    pub fn stop_manager(&mut self) {
        self.manager = None;
        self.switches[SwitchId::ROOT.index()].set_manager_present(false);
    }

    /// Records every packet from now on as a pcap file, after finishing any earlier capture.
    ///
    /// `clock_start` is the time of day that [`Instant::ZERO`] stands for. Writes are buffered,
    /// and flushed whenever the fabric has nothing due.
    pub fn start_capture(
        &mut self,
        writer: impl Write + Send + 'static,
        clock_start: SystemTime,
    ) -> io::Result<()> {
        self.finish_capture()?;
        self.tap.capture = Some(Capture::new(Box::new(writer), clock_start)?);
        Ok(())
    }

    /// Ends the capture, if there is one, and reports the first write that failed.
    pub fn finish_capture(&mut self) -> io::Result<()> {
        self.tap.capture.take().map_or(Ok(()), Capture::finish)
    }

    /// Shows `filter` each packet once, as it is put on its first cable, and obeys its verdict.
    pub fn set_filter(
        &mut self,
        filter: impl FnMut(Instant, Sender, &[u8]) -> Verdict + Send + 'static,
    ) {
        self.tap.filter = Some(Box::new(filter));
    }

    /// Lets every packet pass again.
    pub fn clear_filter(&mut self) {
        self.tap.filter = None;
    }

    /// What was carried and dropped.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Gives each adapter one turn of at most 64 packets. Returns whether more is due already.
    pub fn poll(&mut self, now: Instant) -> bool {
        self.update_trunks(now);
        let mut packet = mem::take(&mut self.adapter_packet);
        for id in (0..self.slots.len()).map(AdapterId) {
            self.update_links(now, id);
            self.adapter_turn(now, id, &mut packet);
            self.update_links(now, id);
        }
        self.adapter_packet = packet;
        self.release_held(now);
        self.own_ports_turn(now);

        let more_is_due = self.poll_at().is_some_and(|at| at <= now);
        if let (false, Some(capture)) = (more_is_due, &mut self.tap.capture) {
            capture.flush();
        }
        more_is_due
    }

    /// When [`poll`](Self::poll) next has work to do, which may be in the past. `None` if idle.
    pub fn poll_at(&self) -> Option<Instant> {
        if self.has_link_change() {
            return Some(Instant::ZERO);
        }
        let manager = self.manager.as_ref().and_then(Manager::poll_at);
        let own =
            self.switches.iter().map(Switch::poll_at).chain([manager, self.impairments.poll_at()]);
        let due = |slot: &Slot<A>| slot.adapter.poll_at().map(|at| at.max(slot.held_back_until));
        earliest(self.slots.iter().map(due).chain(own))
    }

    fn adapter_turn(&mut self, now: Instant, id: AdapterId, packet: &mut Vec<u8>) {
        for _ in 0..PACKETS_PER_TURN {
            if now < self.slots[id.0].held_back_until {
                return;
            }
            packet.clear();
            let Some(port) = self.slots[id.0].adapter.transmit(now, packet) else { return };
            let ingress = self.linked_switch_port(id, port).or_else(|| {
                // The adapter may have opened the port within this turn.
                self.update_links(now, id);
                self.linked_switch_port(id, port)
            });
            let Some(ingress) = ingress else {
                self.counters.dropped_link_down += 1;
                continue;
            };
            self.begin_journey(Some(id));
            if self.tap.passes(now, Sender::Adapter(id, port), packet, &mut self.counters)
                && self.crosses(now, Leg::ToSwitch(ingress, Origin::Adapter), true, packet)
            {
                self.forward(now, ingress, Origin::Adapter, packet);
            }
        }
    }

    fn linked_switch_port(&self, id: AdapterId, port: PortNumber) -> Option<SwitchPort> {
        self.slots[id.0].switch_port(port).filter(|&port| self.port(port).is_up())
    }

    #[inline]
    fn cable(&self, end: SwitchPort) -> Option<&Cable> {
        self.cables[end.switch.index()].get(usize::from(end.port.0).wrapping_sub(1))
    }

    #[inline]
    fn port(&self, end: SwitchPort) -> &Port {
        self.switches[end.switch.index()].port(end.port)
    }
}

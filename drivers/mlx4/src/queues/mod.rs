//! The declared queue pairs, shared receive queues and regions.

mod context;
mod data_path;
mod lifecycle;
mod outstanding;
mod pair;
mod rdma;
mod regions;
mod sends;
mod tables;
#[cfg(test)]
mod tests;

use bareib_infiniband::verbs::{QpConfig, QpId, QpKind, QpState, SrqId};
use bareib_infiniband::{CardTuning, Qpn};
use bareib_platform::{Arena, OutOfMemory};
use data_path::FinishedSends;
pub(crate) use lifecycle::Action;
use pair::Qp;
use regions::Region;
use tables::{Line, Table};

use crate::blueflame::BlueFlame;
use crate::layout::{MttOffset, SrqContext};
use crate::plan::{Domain, Needs, Numbers};
use crate::ports::{self, MAX_PORTS};
use crate::ring::{Shared, SharedRing, log2};

pub(crate) struct Queues {
    qps: Table<Qp>,
    srqs: Table<SharedRing>,
    regions: Table<Region>,
    /// Whether a region may need a command.
    has_unsettled_regions: bool,
    /// QP0 of each port and then QP1 of each, as the card numbers them.
    special: [Option<QpId>; 2 * MAX_PORTS],
    needs: Needs,
    numbers: Numbers,
    /// The source of the bits of each queue pair's number that lie above its index in the card.
    pub(crate) qpn_seed: u32,
    pub(crate) tuning: CardTuning,
    pub(crate) blueflame: Option<BlueFlame>,
    /// Those with posts that the card has not been told of.
    unflushed: Line,
    /// Those that may need a command.
    unsettled: Line,
    /// Those that the card has let go of, and whose buffers are on their way back.
    retiring: Line,
    /// Those whose new state the caller has not been told of.
    changed: Line,
    finished_sends: Option<FinishedSends>,
    may_be_draining: bool,
    /// Whether the shared receive queues are giving their buffers back.
    emptying_srqs: bool,
}

impl Queues {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self {
            qps: Table::new(),
            srqs: Table::new(),
            regions: Table::new(),
            has_unsettled_regions: false,
            special: [None; _],
            needs: Needs::default(),
            numbers: Numbers::default(),
            qpn_seed: 0,
            tuning: CardTuning::default(),
            blueflame: None,
            unflushed: Line::new(arena, 0)?,
            unsettled: Line::new(arena, 0)?,
            retiring: Line::new(arena, 0)?,
            changed: Line::new(arena, 0)?,
            finished_sends: None,
            may_be_draining: false,
            emptying_srqs: false,
        })
    }

    pub(crate) fn declare_srq(
        &mut self,
        arena: &mut Arena,
        depth: usize,
    ) -> Result<SrqId, OutOfMemory> {
        let id = SrqId(self.srqs.len() as u16);
        let ring = SharedRing::new(arena, depth)?;
        let mut needs = self.needs;
        needs.srqs += 1;
        needs.requests += depth;
        needs.largest_srq_ring = needs.largest_srq_ring.max(ring.entries());
        needs.add_ring(ring.memory());
        self.srqs.push(arena, ring)?;
        self.needs = needs;
        Ok(id)
    }

    pub(crate) fn declare_qp(
        &mut self,
        arena: &mut Arena,
        config: QpConfig,
    ) -> Result<QpId, OutOfMemory> {
        let id = QpId(self.qps.len() as u16);
        let mut needs = self.needs;
        let partner = config.shares_domain_with.and_then(|it| self.qps.get(it.0));
        let domain = match partner.filter(|it| it.kind == QpKind::Rdma) {
            _ if config.kind != QpKind::Rdma => Domain::SHARED,
            Some(partner) => partner.domain,
            None => {
                needs.domains += 1;
                Domain(needs.domains)
            }
        };
        let qp = Qp::new(arena, config, domain)?;
        needs.qps += 1;
        needs.requests +=
            config.send_depth + qp.receive.as_ref().map_or(0, |_| config.receive_depth);
        for (entries, memory) in qp.rings() {
            needs.largest_qp_ring = needs.largest_qp_ring.max(entries);
            needs.add_ring(memory);
        }
        for line in
            [&mut self.unflushed, &mut self.unsettled, &mut self.retiring, &mut self.changed]
        {
            line.reserve(arena, needs.qps)?;
        }
        self.qps.push(arena, qp)?;
        self.needs = needs;
        if let Some(slot) = special_slot(config.kind) {
            self.special[slot].get_or_insert(id);
        }
        Ok(id)
    }

    pub(crate) fn needs(&self) -> Needs {
        self.needs
    }

    #[inline]
    pub(crate) fn numbers(&self) -> &Numbers {
        &self.numbers
    }

    /// Holds until the card's next start.
    pub(crate) fn forbid_large_sends(&mut self) {
        self.numbers.ip_offloads.large_send_bytes = None;
    }

    /// Numbers the queue pairs, and has `enter` put their rings and the regions in the translation table.
    pub(crate) fn translate(
        &mut self,
        numbers: Numbers,
        mut enter: impl FnMut(&Shared) -> MttOffset,
    ) {
        let numbers = numbers.with_high_qpn_bits(self.qpn_seed);
        self.numbers = numbers;
        for (index, qp) in self.qps.iter_mut() {
            qp.number = Qpn(match special_slot(qp.kind) {
                Some(slot) => numbers.first_special_qpn.0 + slot as u32,
                None => numbers.first_qpn.0 + u32::from(index),
            });
            let offsets = qp.rings().map(|(_, memory)| enter(memory));
            qp.mtt = offsets.min().unwrap_or_default();
            qp.has_key = qp.domain == Domain::SHARED;
        }
        self.regions.iter_mut().for_each(|(_, region)| region.mtt = enter(&region.memory));
    }

    /// Readies the shared receive queue at `index`, if there is one, and describes it.
    pub(crate) fn restart_srq(
        &mut self,
        index: usize,
        enter: impl FnOnce(&Shared) -> MttOffset,
    ) -> Option<SrqContext> {
        let ring = self.srqs.get_mut(index.try_into().ok()?)?;
        ring.restart();
        Some(SrqContext {
            log_entries: log2(ring.entries()),
            srqn: self.numbers.first_srqn + index as u32,
            log_stride_16_bytes: log2(SharedRing::STRIDE / 16),
            mtt: enter(ring.memory()),
            pd: self.numbers.pd,
            record_address: ring.record_address().0,
        })
    }

    /// The number by which peers know a queue pair.
    pub(crate) fn qpn(&self, id: QpId) -> Qpn {
        self.qps.get(id.0).map_or(Qpn(0), Qp::public_number)
    }

    #[inline]
    pub(crate) fn state(&self, id: QpId) -> QpState {
        self.qps.get(id.0).map_or(QpState::Stopped, |qp| qp.state)
    }

    pub(crate) fn can_join_groups(&self, id: QpId) -> bool {
        self.qps.get(id.0).is_some_and(|qp| qp.kind == QpKind::Datagram && qp.is_wanted())
    }

    #[inline]
    pub(crate) fn next_changed(&mut self) -> Option<QpId> {
        self.changed.pop()
    }

    /// Whether buffers of stopped queues wait to be collected.
    pub(crate) fn is_returning(&self) -> bool {
        !self.retiring.is_empty() || self.emptying_srqs
    }

    /// Whether the caller has anything to collect that no ring shows.
    pub(crate) fn has_pending(&self) -> bool {
        self.is_returning() || self.finished_sends.is_some() || !self.changed.is_empty()
    }

    /// The queue pair that the card knows by `qpn`.
    #[inline]
    fn find(&self, qpn: Qpn) -> Option<QpId> {
        let id = match qpn.0.checked_sub(self.numbers.first_qpn.0) {
            Some(index) => QpId(index.try_into().ok()?),
            None => {
                let slot = qpn.0.checked_sub(self.numbers.first_special_qpn.0)?;
                (*self.special.get(slot as usize)?)?
            }
        };
        (self.qps.get(id.0)?.number == qpn).then_some(id)
    }
}

fn special_slot(kind: QpKind) -> Option<usize> {
    match kind {
        QpKind::SubnetManagement(port) => ports::index(port),
        QpKind::GeneralServices(port) => Some(MAX_PORTS + ports::index(port)?),
        _ => None,
    }
}

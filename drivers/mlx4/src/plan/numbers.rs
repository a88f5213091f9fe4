//! The numbers of the driver's objects in the card, and the limits that its queues work within.

use bareib_infiniband::Qpn;
use bareib_infiniband::verbs::{IpOffloads, ReadDepths};
use bareib_infiniband::wire::sa::Rate;

use super::{CACHE_LINE_BYTES, MTT_ENTRY_BYTES, Needs, fit, power};
use crate::PAGE_BYTES;
use crate::error::Fault;
use crate::layout::{Features, Limits, LocalKey};
use crate::ring::EventQueue;

/// QP0 and QP1 of both ports lie in an aligned block of this many numbers.
const SPECIAL_QPS: u64 = 8;
/// Linux's numbers stay below this, which also keeps clear of the multicast number.
const QPN_LIMIT: u32 = 1 << 23;
/// The doorbell pages below this one are for event queues.
const FIRST_QUEUE_UAR: u64 = 128;
/// The most RDMA reads under way on a connection, as Linux has it.
const LOG_READS: u8 = 4;

/// One of the driver's protection domains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Domain(pub(crate) u32);

impl Domain {
    /// That of every queue but those for RDMA. No region in it has remote access.
    pub(crate) const SHARED: Self = Self(0);
}

/// The driver's objects, each numbered just past the range that the firmware keeps for itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Numbers {
    pub(crate) first_special_qpn: Qpn,
    pub(crate) first_qpn: Qpn,
    /// The size of the card's table of queue pairs, which is a power of two.
    pub(super) qp_entries: u32,
    pub(crate) first_srqn: u32,
    pub(crate) first_mtt: usize,
    pub(crate) cqn: u32,
    pub(crate) eqn: u8,
    pub(crate) pd: u32,
    pub(crate) uar: u32,
    pub(crate) mpt: u32,
    pub(crate) first_region_mpt: u32,
    pub(crate) reads: ReadDepths,
    pub(crate) log_message_bytes: u8,
    pub(crate) ip_offloads: IpOffloads,
    pub(crate) has_atomics: bool,
    pub(crate) has_unreliable_connections: bool,
    rates: u16,
}

impl Numbers {
    pub(super) fn new(limits: &Limits, needs: &Needs) -> Result<Self, Fault> {
        let special = power(limits.log_reserved_qps).next_multiple_of(SPECIAL_QPS);
        // Firmware states its event queues in two ways, and also keeps those on its own doorbell pages.
        let eqn = power(limits.log_reserved_eqs)
            .max(limits.reserved_eqs.into())
            .max(u64::from(limits.reserved_uars) * EventQueue::PER_PAGE as u64);
        fit("event queues", eqn + 1, 1 << u8::BITS)?;
        // The firmware writes its own entries, so the driver's start on another cache line.
        let mtt_line = CACHE_LINE_BYTES as u64 / MTT_ENTRY_BYTES as u64;
        // The key of region 1 marks the end of a scatter list.
        let mpt = power(limits.log_reserved_mpts).max(2) as u32;
        // Every queue pair has room in context memory for the reads that one may serve.
        let reads =
            |log_limit: u8| if needs.domains > 0 { 1 << log_limit.min(LOG_READS) } else { 1 };
        Ok(Self {
            first_special_qpn: Qpn(special as u32),
            first_qpn: Qpn((special + SPECIAL_QPS) as u32),
            qp_entries: QPN_LIMIT,
            first_srqn: power(limits.log_reserved_srqs) as u32,
            first_mtt: power(limits.log_reserved_mtts).next_multiple_of(mtt_line) as usize,
            cqn: power(limits.log_reserved_cqs) as u32,
            eqn: eqn as u8,
            pd: limits.reserved_pds.into(),
            uar: FIRST_QUEUE_UAR as u32,
            mpt,
            first_region_mpt: mpt + 1 + needs.domains,
            reads: ReadDepths {
                issued: reads(limits.log_reads_issued),
                served: reads(limits.log_reads_served),
            },
            log_message_bytes: limits.log_message_bytes,
            ip_offloads: limits.ip_offloads(),
            has_atomics: limits.has(Features::ATOMICS),
            has_unreliable_connections: limits.has(Features::UNRELIABLE_CONNECTIONS),
            rates: limits.rates,
        })
    }

    /// The card finds a context by a number's low bits alone. Linux and iPXE vary the others too.
    pub(crate) fn with_high_qpn_bits(self, seed: u32) -> Self {
        let high = seed & (QPN_LIMIT - 1) & self.qp_entries.wrapping_neg();
        Self { first_qpn: Qpn(self.first_qpn.0 | high), ..self }
    }

    /// The key of the region that covers all memory, for local access only.
    #[inline]
    pub(crate) fn key(&self) -> LocalKey {
        self.key_in(Domain::SHARED)
    }

    /// The same within `domain`.
    #[inline]
    pub(crate) fn key_in(&self, domain: Domain) -> LocalKey {
        LocalKey(self.mpt_of(domain).rotate_left(8))
    }

    #[inline]
    pub(crate) fn mpt_of(&self, domain: Domain) -> u32 {
        self.mpt + domain.0
    }

    pub(crate) fn pd_of(&self, domain: Domain) -> u32 {
        self.pd + domain.0
    }

    #[inline]
    pub(crate) fn uar_offset(&self) -> usize {
        self.uar as usize * PAGE_BYTES
    }

    /// The card's code for `rate`, or zero for the port's own rate if it cannot pace to that one.
    ///
    /// Linux takes the next lower code. The codes are not in order, so that can be far too slow.
    #[inline]
    pub(crate) fn rate_code(&self, rate: Rate) -> u8 {
        let code = rate.0.saturating_add(5);
        let supported = self.rates.unbounded_shr(code.into()) & 1 != 0;
        if rate.0 != 0 && supported { code } else { 0 }
    }
}

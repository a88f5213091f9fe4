//! Fits the declared queues to the firmware's limits: their numbers, and the tables behind them.

mod numbers;

pub(crate) use numbers::{Domain, Numbers};

use crate::error::Fault;
use crate::layout::{Features, HcaSetup, Limits};
use crate::ring::{MAX_REQUEST_BYTES, Shared};
use crate::{CACHE_LINE_BYTES, PAGE_BYTES, groups};

pub(crate) const MTT_ENTRY_BYTES: usize = 8;
/// Each of the four tables of control regions (cMPT) has room for this many, used or not.
const CMPT_ENTRIES: u64 = 1 << 24;
/// A context has four bits for the logarithm of a work ring's size.
const LOG_RING_ENTRIES: u8 = 15;
const PAGE: u64 = PAGE_BYTES as u64;

/// What the declared queues add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub(crate) qps: usize,
    pub(crate) srqs: usize,
    /// Protection domains beside the first. Each has a key for all memory.
    pub(crate) domains: u32,
    pub(crate) regions: usize,
    /// The most requests that can be outstanding, each of which may yield a completion.
    pub(crate) requests: usize,
    pub(crate) ring_pages: usize,
    pub(crate) largest_qp_ring: usize,
    pub(crate) largest_srq_ring: usize,
    pub(crate) cq_entries: usize,
}

impl Needs {
    pub(crate) fn add_ring(&mut self, ring: &Shared) {
        self.ring_pages += ring.size_bytes() / PAGE_BYTES;
    }
}

/// A range of context memory that needs host memory behind it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IcmRange {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

/// Where everything goes. Each table is the smallest power of two that holds what it must.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    pub(crate) numbers: Numbers,
    pub(crate) setup: HcaSetup,
    /// The size of the card's address space for contexts, nearly all of which stays unmapped.
    pub(crate) icm_bytes: u64,
    /// The tables of contexts, and then the start of each table of control regions. Host memory
    /// holds them in this order.
    pub(crate) ranges: [IcmRange; 5],
}

impl Plan {
    pub(crate) fn new(limits: &Limits, needs: &Needs, bar_bytes: usize) -> Result<Self, Fault> {
        check_abilities(limits, needs)?;
        let uar_bytes = power(limits.log_uar_mebibytes + 20);
        fit("bytes of doorbell pages", uar_bytes, bar_bytes as u64)?;
        let mut numbers = Numbers::new(limits, needs)?;

        let count = |what, first: u32, used: usize, log_limit| {
            let needed = u64::from(first) + used as u64;
            fit(what, needed, power(log_limit)).map(|()| needed.next_power_of_two())
        };
        let qps = count("queue pairs", numbers.first_qpn.0, needs.qps, limits.log_qps)?;
        numbers.qp_entries = qps as u32;
        let srqs = count("shared receive queues", numbers.first_srqn, needs.srqs, limits.log_srqs)?;
        let cqs = count("completion queues", numbers.cqn, 1, limits.log_cqs)?;
        let eqs = count("event queues", numbers.eqn.into(), 1, limits.log_eqs)?;
        let mpts =
            count("memory regions", numbers.first_region_mpt, needs.regions, limits.log_mpts)?;
        if needs.domains > 0 {
            count("protection domains", numbers.pd + 1, needs.domains as usize, limits.log_pds)?;
        }
        let reads = u64::from(numbers.reads.served);
        let mcgs = count("multicast entries", 0, groups::ENTRIES, limits.log_groups)?;
        let mtts = (numbers.first_mtt + needs.ring_pages) as u64;

        let cmpt_span = CMPT_ENTRIES * u64::from(limits.cmpt_bytes);
        let (addresses, tables) = pack(
            4 * cmpt_span,
            [
                (qps, limits.qpc_bytes),
                (qps, limits.altc_bytes),
                (qps, limits.auxc_bytes),
                (qps * reads, limits.rdmarc_bytes),
                (srqs, limits.srqc_bytes),
                (cqs, limits.cqc_bytes),
                (eqs, limits.eqc_bytes),
                (mpts, limits.dmpt_bytes),
                (mtts, limits.mtt_bytes),
                (mcgs, groups::ENTRY_BYTES),
            ],
        );
        let [qpc, altc, auxc, rdmarc, srqc, cqc, eqc, dmpt, mtt, mcg] = addresses;
        let icm_bytes = tables.address + tables.bytes as u64;
        fit("bytes of context memory", icm_bytes, limits.icm_bytes)?;
        let cmpt = |table: u64, entries| IcmRange {
            address: table * cmpt_span,
            bytes: table_bytes((entries, limits.cmpt_bytes)) as usize,
        };

        let log = |count: u64| count.ilog2() as u8;
        let setup = HcaSetup {
            version: 2,
            log_cache_line_16_bytes: log(CACHE_LINE_BYTES as u64 / 16),
            cache_line_is_given: true,
            ipoib_checksums: numbers.ip_offloads.checksums,
            check_datagram_port: true,
            qpc: qpc | u64::from(log(qps)),
            srqc: srqc | u64::from(log(srqs)),
            cqc: cqc | u64::from(log(cqs)),
            altc_address: altc,
            auxc_address: auxc,
            eqc: eqc | u64::from(log(eqs)),
            rdmarc: rdmarc | u64::from(log(reads)),
            mcg_address: mcg,
            log_mcg_entry_bytes: log(groups::ENTRY_BYTES.into()),
            log_mcg_buckets: log(groups::BUCKETS as u64),
            steering_b0: limits.has(Features::STEERING_B0),
            log_mcg_entries: log(mcgs),
            dmpt_address: dmpt,
            log_mpts: log(mpts),
            mtt_address: mtt,
            cmpt_address: 0,
            log_uars: log(uar_bytes / PAGE),
        };
        let ranges = [tables, cmpt(0, qps), cmpt(1, srqs), cmpt(2, cqs), cmpt(3, eqs)];
        Ok(Self { numbers, setup, icm_bytes, ranges })
    }

    /// How much host memory the ranges take.
    pub(crate) fn mapped_bytes(&self) -> usize {
        self.ranges.iter().map(|range| range.bytes).sum()
    }

    /// Where the translation table starts in that memory.
    pub(crate) fn mtt_offset(&self) -> usize {
        (self.setup.mtt_address - self.ranges[0].address) as usize
    }
}

fn check_abilities(limits: &Limits, needs: &Needs) -> Result<(), Fault> {
    let connections = Features::RELIABLE_CONNECTIONS | Features::SHARED_RECEIVE_QUEUES;
    let abilities = [
        ("multicast datagrams", limits.has(Features::DATAGRAMS | Features::MULTICAST)),
        ("connections with shared receive queues", needs.srqs == 0 || limits.has(connections)),
        ("reliable connections", needs.domains == 0 || limits.has(Features::RELIABLE_CONNECTIONS)),
        ("control regions", limits.cmpt_bytes > 0),
        ("pages of 4 KiB", power(limits.log_smallest_page_bytes) <= PAGE),
        ("translation entries of 8 bytes", usize::from(limits.mtt_bytes) == MTT_ENTRY_BYTES),
    ];
    if let Some((what, _)) = abilities.into_iter().find(|(_, present)| !present) {
        return Err(Fault::Lacks(what));
    }
    let ring = |log_entries: u8| power(log_entries.min(LOG_RING_ENTRIES));
    [
        ("entries in a work ring", needs.largest_qp_ring, ring(limits.log_qp_entries)),
        ("entries in a shared receive queue", needs.largest_srq_ring, ring(limits.log_srq_entries)),
        ("entries in a completion queue", needs.cq_entries, power(limits.log_cq_entries)),
        ("bytes in a send request", MAX_REQUEST_BYTES, limits.send_wqe_bytes.into()),
        ("declared queue pairs", needs.qps, 1 << u16::BITS),
    ]
    .into_iter()
    .try_for_each(|(what, needed, limit)| fit(what, needed as u64, limit))
}

/// Places tables from `start`, the largest first, which aligns each to its size without gaps.
fn pack<const N: usize>(start: u64, tables: [(u64, u16); N]) -> ([u64; N], IcmRange) {
    let sizes = tables.map(table_bytes);
    let mut order: [usize; N] = core::array::from_fn(|index| index);
    order.sort_unstable_by_key(|&index| (u64::MAX - sizes[index], index));
    let start = start.next_multiple_of(sizes[order[0]]);
    let (mut addresses, mut end) = ([0; N], start);
    for index in order {
        addresses[index] = end;
        end += sizes[index];
    }
    (addresses, IcmRange { address: start, bytes: (end - start) as usize })
}

fn table_bytes((entries, entry_bytes): (u64, u16)) -> u64 {
    (entries * u64::from(entry_bytes)).next_power_of_two().max(PAGE)
}

fn power(log: u8) -> u64 {
    1 << log.min(63)
}

fn fit(what: &'static str, needed: u64, limit: u64) -> Result<(), Fault> {
    if needed <= limit { Ok(()) } else { Err(Fault::TooSmall { what, needed, limit }) }
}

#[cfg(test)]
mod tests {
    use bareib_infiniband::Qpn;
    use bareib_infiniband::wire::sa::Rate;

    use super::*;
    use crate::layout::LocalKey;
    use crate::layout::fixtures::{connectx3_limits, dwords};

    const BAR_BYTES: usize = 8 << 20;
    const NEEDS: Needs = Needs {
        qps: 605,
        srqs: 1,
        domains: 0,
        regions: 0,
        requests: 0,
        ring_pages: 1900,
        largest_qp_ring: 2048,
        largest_srq_ring: 512,
        cq_entries: 1 << 16,
    };

    #[test]
    fn a_large_declaration_on_a_connectx3() {
        let plan = Plan::new(&connectx3_limits(), &NEEDS, BAR_BYTES).unwrap();
        let Numbers { first_special_qpn, first_qpn, cqn, eqn, first_mtt, .. } = plan.numbers;
        assert_eq!((first_special_qpn, first_qpn), (Qpn(64), Qpn(72)));
        assert_eq!((cqn, eqn, first_mtt, plan.numbers.key()), (128, 8, 32, LocalKey(0x1_0000)));
        let tables = [
            (0x30, 10),
            (0x60, 0x4_0000),
            (0x90, 0x5_0000),
            (0x50, 0x5_8000 | 8),
            (0xf0, 0x6_0000),
            (0xc0, 0x6_8000),
            (0x48, 0x7_0000 | 7),
            (0x100, 0x7_4000),
            (0x70, 0x7_8000),
            (0x80, 0x7_9000 | 4),
        ];
        let mut expected = vec![(0, 2 << 24), (0xc, 0x5000), (0x14, 1), (0xd0, 7), (0xd4, 7)];
        expected.extend([(0xd8, 0x0800_0008), (0xf8, 9), (0x128, 11 << 8)]);
        expected.extend(tables.iter().flat_map(|&(offset, low)| [(offset, 1), (offset + 4, low)]));
        assert_eq!(plan.setup.to_bytes(), dwords(&expected));
        assert_eq!(plan.ranges[3], IcmRange { address: 2 << 30, bytes: 16 << 10 });
        assert_eq!(plan.mapped_bytes(), 580 << 10);
    }

    #[test]
    fn a_refusal_names_what_does_not_fit() {
        let refusal =
            |limits, bar_bytes| Plan::new(&limits, &NEEDS, bar_bytes).unwrap_err().to_string();
        let card = connectx3_limits();
        assert_eq!(
            refusal(Limits { log_qps: 9, ..card }, BAR_BYTES),
            "the card has room for 512 queue pairs, and 677 are needed"
        );
        assert_eq!(
            refusal(Limits { reserved_uars: 8, log_eqs: 5, ..card }, BAR_BYTES),
            "the card has room for 32 event queues, and 33 are needed"
        );
        assert!(refusal(card, 1 << 20).contains("doorbell pages"));
        assert!(refusal(Limits { features: 0, ..card }, BAR_BYTES).contains("lacks multicast"));
    }

    #[test]
    fn damaged_limits_are_refused_or_give_tables_that_lie_apart() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut bytes = connectx3_limits().to_bytes();
            for _ in 0..random.usize(1..30) {
                bytes[random.usize(..Limits::BYTES)] = random.u8(..);
            }
            if let Ok(plan) = Plan::new(&Limits::from_bytes(&bytes), &NEEDS, BAR_BYTES) {
                let mut ranges = plan.ranges;
                ranges.rotate_left(1);
                let end = |range: IcmRange| range.address + range.bytes as u64;
                assert!(ranges.is_sorted_by(|&a, b| end(a) <= b.address), "{ranges:x?}");
                let mtt_end = plan.mtt_offset() + (plan.numbers.first_mtt + NEEDS.ring_pages) * 8;
                assert!(mtt_end <= plan.ranges[0].bytes);
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn a_rate_that_the_card_cannot_pace_to_becomes_the_ports_own() {
        let numbers = Numbers::new(&connectx3_limits(), &NEEDS).unwrap();
        assert_eq!([0, 3, 7, 12, 255].map(|code| numbers.rate_code(Rate(code))), [0, 8, 12, 0, 0]);
    }
}

//! The ways in which drives differ.

use std::ops::RangeInclusive;
use std::time::Duration;

/// One of a drive's active namespaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Namespace {
    /// Its NSID.
    pub id: u32,
    /// Its size.
    pub blocks: u64,
    /// The size of a block, a power of two.
    pub block_bytes: usize,
    /// Metadata with each block. The model serves no I/O on a namespace that has any.
    pub metadata_bytes: u16,
    /// Whether it refuses writes.
    pub is_write_protected: bool,
}

impl Namespace {
    /// A plain namespace of `bytes`.
    pub fn new(id: u32, bytes: u64, block_bytes: usize) -> Self {
        let blocks = bytes / block_bytes as u64;
        Self { id, blocks, block_bytes, metadata_bytes: 0, is_write_protected: false }
    }
}

/// The NVM command set's limits. Zero stands for none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// WZSL: the largest Write Zeroes, as a power of two in pages.
    pub zeroes_shift: u8,
    /// DMRSL: the most blocks in one range of Dataset Management.
    pub range_blocks: u32,
}

/// A kind of drive. The default is a plain NVMe 1.4 drive of 1 GiB with a volatile cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Its PCI vendor and device.
    pub pci_id: (u16, u16),
    /// Its serial number, of up to 20 bytes.
    pub serial: String,
    /// Major and minor.
    pub version: (u16, u8),
    /// In the order of their numbers.
    pub namespaces: Vec<Namespace>,
    /// NN, if it is greater than the last namespace's number.
    pub namespace_numbers: u32,
    /// Whether Identify fails for an inactive namespace, rather than give zeroes.
    pub refuses_inactive: bool,
    /// CAP.MQES plus one.
    pub max_queue_entries: u32,
    /// Whether CAP.MQES reads as zero all the same.
    pub hides_queue_entries: bool,
    /// CAP.DSTRD.
    pub doorbell_shift: u8,
    /// CAP.MPSMIN. The model serves only a host that chooses 4 KiB pages.
    pub smallest_page_shift: u8,
    /// MDTS: the largest transfer as a power of two in pages, or zero.
    pub transfer_shift: u8,
    /// Whether completed writes can be lost.
    pub has_volatile_cache: bool,
    /// Whether it has Dataset Management.
    pub has_deallocate: bool,
    /// Whether it has Write Zeroes.
    pub has_write_zeroes: bool,
    /// Set if it answers Identify with CNS 06h.
    pub limits: Option<Limits>,
    /// The BAR of its MSI-X table, 0 or 4, if it has one.
    pub table_bar: Option<u8>,
    /// Whether it has a function level reset.
    pub has_function_reset: bool,
    /// Whether a queue that has raised an interrupt raises no other until its head is written.
    pub awaits_head: bool,
    /// How long it takes to become ready. CAP.TO is the longer of this and the next, rounded up.
    /// From NVMe 2.0 on, so is CRTO, which can say more.
    pub start_time: Duration,
    /// How long a controller reset takes. Commands go on meanwhile.
    pub stop_time: Duration,
    /// How long no register may be read after CC.EN has been cleared.
    pub reset_pause: Duration,
    /// How long it must be left alone after a function level reset.
    pub function_reset_time: Duration,
    /// How long after that its configuration space still reads as all ones.
    pub function_reset_absence: Duration,
    /// How long it has transactions pending after it has ceased to be a bus master.
    pub pending_time: Duration,
    /// Whether it must be disabled before a function level reset.
    pub must_stop_before_function_reset: bool,
    /// Whether it acts on all 256 ranges of a deallocation, whatever the command's count says.
    pub reads_all_ranges: bool,
    /// Whether it runs one command at a time, in order.
    pub is_sequential: bool,
    /// How long a command takes. Each draws its own time, so they overtake each other.
    pub latency: RangeInclusive<Duration>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            // No known drive has it, so no quirk applies.
            pci_id: (0x1b36, 0x00ff),
            serial: "MODEL0001".into(),
            version: (1, 4),
            namespaces: vec![Namespace::new(1, 1 << 30, 512)],
            namespace_numbers: 0,
            refuses_inactive: false,
            max_queue_entries: 1024,
            hides_queue_entries: false,
            doorbell_shift: 0,
            smallest_page_shift: 0,
            transfer_shift: 5,
            has_volatile_cache: true,
            has_deallocate: true,
            has_write_zeroes: true,
            limits: None,
            table_bar: Some(0),
            has_function_reset: true,
            awaits_head: false,
            start_time: Duration::from_millis(200),
            stop_time: Duration::from_millis(30),
            reset_pause: Duration::ZERO,
            function_reset_time: Duration::from_millis(100),
            function_reset_absence: Duration::ZERO,
            pending_time: Duration::ZERO,
            must_stop_before_function_reset: false,
            reads_all_ranges: false,
            is_sequential: false,
            latency: Duration::from_micros(10)..=Duration::from_micros(200),
        }
    }
}

impl Profile {
    /// A drive whose every property is drawn from `random`, with one namespace of `bytes`.
    pub fn random(random: &mut fastrand::Rng, bytes: u64) -> Self {
        let version = [(1, 0), (1, 2), (1, 4), (2, 0)][random.usize(..4)];
        let limits = Limits { zeroes_shift: random.u8(..6), range_blocks: 8 * random.u32(..8) };
        Self {
            version,
            namespaces: vec![Namespace::new(random.u32(1..4), bytes, 512 << (3 * random.u8(..2)))],
            refuses_inactive: random.bool(),
            max_queue_entries: [2, 5, 64, 1024, 65536][random.usize(..5)],
            doorbell_shift: random.u8(..5),
            transfer_shift: random.u8(..7),
            has_volatile_cache: random.u8(..8) > 0,
            has_deallocate: random.bool(),
            has_write_zeroes: version > (1, 0) && random.bool(),
            limits: (version >= (1, 4) && random.bool()).then_some(limits),
            table_bar: Some(4 * random.u8(..2)),
            has_function_reset: random.bool(),
            awaits_head: random.bool(),
            reads_all_ranges: random.bool(),
            latency: Duration::ZERO..=Duration::from_micros(1 << random.u8(..12)),
            ..Self::default()
        }
    }

    pub(crate) fn namespace(&self, id: u32) -> Option<&Namespace> {
        self.namespaces.iter().find(|namespace| namespace.id == id)
    }

    pub(crate) fn last_namespace(&self) -> u32 {
        self.namespaces.last().map_or(0, |last| last.id).max(self.namespace_numbers)
    }

    /// Whether it has CRTO.
    pub(crate) fn has_ready_timeouts(&self) -> bool {
        self.version >= (2, 0)
    }

    /// The time that it asks for, in units of 500 ms.
    pub(crate) fn timeout_units(&self) -> u32 {
        let most = if self.has_ready_timeouts() { 0xffff } else { 0xff };
        (self.start_time.max(self.stop_time).as_millis() / 500 + 1).min(most) as u32
    }

    pub(crate) fn version_register(&self) -> u32 {
        u32::from(self.version.0) << 16 | u32::from(self.version.1) << 8
    }
}

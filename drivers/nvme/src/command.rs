//! The entries of submission and completion queues.

use core::fmt;

use bareib_pci::VECTOR;
use bareib_platform::{BlockError, BusAddress, Extent, Health, NamespaceId};

const FORCE_UNIT_ACCESS: u32 = 1 << 30;
const ZEROES_MAY_DEALLOCATE: u32 = 1 << 25;
const ATTRIBUTE_DEALLOCATE: u32 = 1 << 2;
const PHYSICALLY_CONTIGUOUS: u32 = 1 << 0;
const INTERRUPTS_ENABLED: u32 = 1 << 1;
/// Priorities are off, but some drives heed this field all the same.
const MEDIUM_PRIORITY: u32 = 2 << 1;
const FEATURE_NUMBER_OF_QUEUES: u32 = 0x07;

/// What Identify is to describe: its CNS field.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Namespace = 0x00,
    Controller = 0x01,
    ActiveNamespaces = 0x02,
    CommandSetLimits = 0x06,
}

/// A command, without its identifier.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Command {
    opcode: u8,
    namespace: u32,
    /// PRP1 and PRP2.
    pages: [u64; 2],
    /// Dwords 10 to 12.
    arguments: [u32; 3],
}

impl Command {
    pub(crate) const WORDS: usize = 8;

    pub(crate) fn identify(subject: Subject, namespace: u32, into: BusAddress) -> Self {
        Self { opcode: 0x06, namespace, pages: [into.0, 0], arguments: [subject as u32, 0, 0] }
    }

    /// Get Log Page, for the SMART log of the whole drive.
    pub(crate) fn health_log(into: BusAddress) -> Self {
        const SMART: u32 = 0x02;
        let dwords = (Health::LOG_BYTES / 4 - 1) as u32;
        let arguments = [dwords << 16 | SMART, 0, 0];
        Self { opcode: 0x02, namespace: u32::MAX, pages: [into.0, 0], arguments }
    }

    /// Set Features, for an event at each of the five critical warnings that every version has.
    pub(crate) fn enable_health_events() -> Self {
        const EVENT_CONFIGURATION: u32 = 0x0b;
        Self { opcode: 0x09, arguments: [EVENT_CONFIGURATION, 0x1f, 0], ..Self::default() }
    }

    /// Asynchronous Event Request.
    pub(crate) fn request_event() -> Self {
        Self { opcode: 0x0c, ..Self::default() }
    }

    /// Asks for one queue of each kind.
    pub(crate) fn set_number_of_queues() -> Self {
        Self { opcode: 0x09, arguments: [FEATURE_NUMBER_OF_QUEUES, 0, 0], ..Self::default() }
    }

    pub(crate) fn create_completion_queue(id: u16, entries: usize, at: BusAddress) -> Self {
        let flags = u32::from(VECTOR) << 16 | INTERRUPTS_ENABLED | PHYSICALLY_CONTIGUOUS;
        Self::create_queue(0x05, id, entries, at, flags)
    }

    /// It completes into the queue with the same number.
    pub(crate) fn create_submission_queue(id: u16, entries: usize, at: BusAddress) -> Self {
        let flags = u32::from(id) << 16 | MEDIUM_PRIORITY | PHYSICALLY_CONTIGUOUS;
        Self::create_queue(0x01, id, entries, at, flags)
    }

    pub(crate) fn abort(queue: u16, id: u16) -> Self {
        let victim = u32::from(id) << 16 | u32::from(queue);
        Self { opcode: 0x08, arguments: [victim, 0, 0], ..Self::default() }
    }

    pub(crate) fn delete_submission_queue(id: u16) -> Self {
        Self { opcode: 0x00, arguments: [id.into(), 0, 0], ..Self::default() }
    }

    pub(crate) fn delete_completion_queue(id: u16) -> Self {
        Self { opcode: 0x04, ..Self::delete_submission_queue(id) }
    }

    fn create_queue(opcode: u8, id: u16, entries: usize, at: BusAddress, flags: u32) -> Self {
        let size = (entries as u32 - 1) << 16 | u32::from(id);
        Self { opcode, namespace: 0, pages: [at.0, 0], arguments: [size, flags, 0] }
    }

    pub(crate) fn flush(namespace: NamespaceId) -> Self {
        Self { opcode: 0x00, namespace: namespace.0, ..Self::default() }
    }

    #[inline]
    pub(crate) fn write(namespace: NamespaceId, extent: Extent, pages: [u64; 2]) -> Self {
        Self::on_blocks(0x01, namespace, extent, pages)
    }

    #[inline]
    pub(crate) fn read(namespace: NamespaceId, extent: Extent, pages: [u64; 2]) -> Self {
        Self::on_blocks(0x02, namespace, extent, pages)
    }

    pub(crate) fn write_zeroes(namespace: NamespaceId, extent: Extent, deallocate: bool) -> Self {
        Self::on_blocks(0x08, namespace, extent, [0; 2]).with(ZEROES_MAY_DEALLOCATE, deallocate)
    }

    /// Dataset Management, for the one [`range`](Self::range) at `range`.
    pub(crate) fn deallocate(namespace: NamespaceId, range: BusAddress) -> Self {
        let arguments = [0, ATTRIBUTE_DEALLOCATE, 0];
        Self { opcode: 0x09, namespace: namespace.0, pages: [range.0, 0], arguments }
    }

    pub(crate) fn range(extent: Extent) -> [u64; 2] {
        [extent.blocks << 32, extent.start.0]
    }

    #[inline]
    pub(crate) fn with_fua(self, has_fua: bool) -> Self {
        self.with(FORCE_UNIT_ACCESS, has_fua)
    }

    #[inline]
    fn on_blocks(opcode: u8, namespace: NamespaceId, extent: Extent, pages: [u64; 2]) -> Self {
        let start = extent.start.0;
        let arguments = [start as u32, (start >> 32) as u32, extent.blocks as u32 - 1];
        Self { opcode, namespace: namespace.0, pages, arguments }
    }

    #[inline]
    fn with(mut self, flag: u32, is_set: bool) -> Self {
        self.arguments[2] |= if is_set { flag } else { 0 };
        self
    }

    #[inline]
    pub(crate) fn words(&self, id: u16) -> [u64; Self::WORDS] {
        let head = u64::from(self.namespace) << 32 | u64::from(id) << 16 | u64::from(self.opcode);
        let [tenth, eleventh, twelfth] = self.arguments.map(u64::from);
        [head, 0, 0, self.pages[0], self.pages[1], eleventh << 32 | tenth, twelfth, 0]
    }
}

/// The second half of a completion entry. No command in use has a result in the first.
#[derive(Clone, Copy)]
pub(crate) struct Completion(pub(crate) u64);

impl Completion {
    pub(crate) const WORDS: usize = 2;

    pub(crate) fn submission_head(self) -> usize {
        usize::from(self.0 as u16)
    }

    pub(crate) fn queue(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub(crate) fn id(self) -> u16 {
        (self.0 >> 32) as u16
    }

    pub(crate) fn phase(self) -> bool {
        self.0 >> 48 & 1 != 0
    }

    pub(crate) fn result(self) -> Result<(), Status> {
        let status = Status((self.0 >> 49) as u16);
        if status.code() == (0, 0) { Ok(()) } else { Err(status) }
    }
}

/// The status field of a command that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(u16);

impl Status {
    const DO_NOT_RETRY: u16 = 1 << 14;
    const MEDIA_ERRORS: u8 = 2;
    const ABORT_REQUESTED: (u8, u8) = (0, 0x07);
    const CAPACITY_EXCEEDED: (u8, u8) = (0, 0x81);
    /// What a self-encrypting drive says while it is locked. Its blocks are sound.
    const ACCESS_DENIED: (u8, u8) = (Self::MEDIA_ERRORS, 0x86);

    /// The type, and the code within it.
    fn code(self) -> (u8, u8) {
        ((self.0 >> 8) as u8 & 7, self.0 as u8)
    }

    pub(crate) fn may_retry(self) -> bool {
        self.0 & Self::DO_NOT_RETRY == 0 || self.was_aborted()
    }

    pub(crate) fn was_aborted(self) -> bool {
        self.code() == Self::ABORT_REQUESTED
    }

    /// Whether it is Invalid Field in Command, or Invalid Namespace or Format.
    pub(crate) fn is_about_a_field(self) -> bool {
        matches!(self.code(), (0, 0x02 | 0x0b))
    }

    pub(crate) fn error(self) -> BlockError {
        match self.code() {
            Self::ACCESS_DENIED => BlockError::Device,
            (Self::MEDIA_ERRORS, _) => BlockError::Medium,
            Self::ABORT_REQUESTED => BlockError::Unavailable,
            Self::CAPACITY_EXCEEDED => BlockError::NoSpace,
            _ => BlockError::Device,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, code) = self.code();
        write!(f, "status type {kind}, code {code:#04x}")
    }
}

//! What the card says when a driver does what real hardware would refuse or silently corrupt.

use std::fmt;

macro_rules! rules {
    ($($(#[$doc:meta])* $rule:ident = ($number:literal, $name:literal),)+) => {
        /// A check that the model makes. `docs/card-model.md` groups them into numbered rules.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $($(#[$doc])* $rule,)+
        }

        impl Rule {
            /// The number of the rule that the check belongs to.
            pub fn number(self) -> u8 {
                match self {
                    $(Self::$rule => $number,)+
                }
            }

            /// The name of the check in reports.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$rule => $name,)+
                }
            }
        }
    };
}

rules! {
    /// The card was touched too soon after its reset.
    ResetWait = (1, "reset-wait"),
    /// Configuration dword 0x58 or 0x5c was touched.
    ConfigGateway = (1, "config-gateway"),
    /// A BAR was used while it was unassigned, or memory decoding was off.
    BarDecoding = (1, "bar-decoding"),
    /// A command needed DMA while bus mastering was off.
    BusMaster = (1, "bus-master"),
    /// The card was sent to an address where there is no memory.
    DmaAddress = (1, "dma-address"),
    /// There is no such register, or it is not that wide.
    RegisterAccess = (2, "register-access"),
    /// A command repeated the toggle bit of the one before.
    CommandToggle = (2, "command-toggle"),
    /// The command register was written while a command was running.
    CommandBusy = (2, "command-busy"),
    /// A command came at the wrong stage of start-up or teardown.
    CommandOrder = (2, "command-order"),
    /// The card does not have this command.
    CommandOpcode = (2, "command-opcode"),
    /// A command's parameter is out of range, or asks for something that was not advertised.
    CommandParameter = (2, "command-parameter"),
    /// A list of pages is too long, or an entry is misaligned or already mapped.
    MapEntry = (3, "map-entry"),
    /// The firmware was not given all the pages that it asked for.
    FirmwarePages = (3, "firmware-pages"),
    /// The host wrote to a page that it had given to the firmware.
    FirmwareMemory = (3, "firmware-memory"),
    /// A context in use has no ICM page behind it.
    IcmBacking = (4, "icm-backing"),
    /// The ICM tables overlap, are misaligned or are too large.
    IcmLayout = (4, "icm-layout"),
    /// An index is reserved for the firmware, or lies beyond its table.
    ReservedIndex = (5, "reserved-index"),
    /// An object already exists, does not exist, or is still used by another.
    ResourceState = (5, "resource-state"),
    /// An MTT offset or entry is invalid.
    MttEntry = (6, "mtt-entry"),
    /// A key names no region, or the queue pair may not use it.
    MemoryKey = (7, "memory-key"),
    /// A region or an address vector belongs to another protection domain.
    ProtectionDomain = (7, "protection-domain"),
    /// A buffer does not lie within its region.
    MemoryBounds = (7, "memory-bounds"),
    /// A buffer lies in a region that does not allow the access.
    MemoryAccess = (7, "memory-access"),
    /// A queue's doorbell page is reserved, or a doorbell was rung on another page.
    DoorbellPage = (8, "doorbell-page"),
    /// A CQ was armed with an unknown command or a sequence number from the future.
    CqArming = (8, "cq-arming"),
    /// A completion had no room.
    CqOverrun = (10, "cq-overrun"),
    /// An event had no room.
    EqOverrun = (10, "eq-overrun"),
    /// A doorbell record counts more receive buffers than the ring holds.
    ReceiveOverrun = (10, "receive-overrun"),
    /// A new send queue has an entry that looks posted.
    SendOwnership = (11, "send-ownership"),
    /// A send queue has no unused entries for the card to prefetch.
    SendHeadroom = (11, "send-headroom"),
    /// A free send entry lacked its stamp, so the card sent what it had prefetched.
    SendStamp = (11, "send-stamp"),
    /// A BlueFlame write differs from its entry in the ring.
    BlueFlame = (11, "blueflame"),
    /// A work request is malformed, too long, or asks for something that was not advertised.
    WorkRequest = (12, "work-request"),
    /// Inline data crosses a 64-byte boundary.
    InlineBoundary = (12, "inline-boundary"),
    /// The headers that software built for QP0 or QP1 are wrong.
    MlxHeader = (12, "mlx-header"),
    /// A queue pair is not in the state from which a transition starts.
    QpTransition = (13, "qp-transition"),
    /// A field of a queue pair's context is invalid.
    QpContext = (13, "qp-context"),
    /// A multicast table entry has too many members, or its chain leaves the table or loops.
    MulticastEntry = (15, "multicast-entry"),
    /// Checksums were asked for where the card cannot fill them in.
    ChecksumOffload = (18, "checksum-offload"),
    /// The LSO segment of a work request is wrong, or the queue pair cannot cut a send up.
    LargeSend = (18, "large-send"),
    /// A fast registration, a bind or a local invalidation does not fit its key or its queue pair.
    Registration = (20, "registration"),
    /// A real card would have done it, but the model cannot. Only a strict card counts this as a
    /// violation: see [`Card::take_gaps`](crate::Card::take_gaps).
    NotModelled = (21, "not-modelled"),
}

/// One breach of a rule. Any violation should fail the run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rule {} ({}): {detail}", rule.number(), rule.name())]
#[non_exhaustive]
pub struct Violation {
    /// The check that failed.
    pub rule: Rule,
    /// What the driver did, with the numbers involved.
    pub detail: String,
}

impl Violation {
    #[cold]
    pub(crate) fn new(rule: Rule, detail: fmt::Arguments<'_>) -> Self {
        Self { rule, detail: detail.to_string() }
    }

    /// Puts what the card was doing in front of the detail.
    #[cold]
    pub(crate) fn during(self, activity: impl fmt::Display) -> Self {
        Self::new(self.rule, format_args!("{activity}: {}", self.detail))
    }
}

/// The outcome of something that a driver asked for.
pub(crate) type Checked<T = ()> = Result<T, Violation>;

/// Makes a [`Violation`] of the named rule.
macro_rules! violation {
    ($rule:ident, $($detail:tt)+) => {
        $crate::Violation::new($crate::Rule::$rule, format_args!($($detail)+))
    };
}

/// Returns a [`Violation`] of the named rule unless the condition holds.
macro_rules! require {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::violation::violation!($rule, $($detail)+).into());
        }
    };
}

pub(crate) use {require, violation};

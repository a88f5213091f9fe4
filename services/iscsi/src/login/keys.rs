//! The operational keys (RFC 7143, 13).

use core::ops::RangeInclusive;

use super::{IDENTITY_KEYS, SECURITY_KEYS, rdma};
use crate::text::{self, TEXT_BYTES};

/// The longest data segment that we take, once we have said so.
pub(super) const MAX_SEGMENT_BYTES: u32 = 256 << 10;
const MAX_BURST_BYTES: u32 = 1 << 20;
/// Unsolicited data goes into one buffer.
const MAX_FIRST_BURST_BYTES: u32 = bareib_storage::BUFFER_BYTES as u32;
/// For each command.
pub(crate) const MAX_OUTSTANDING_R2T: usize = bareib_scsi::TASK_WINDOW;

pub(super) const LENGTHS: RangeInclusive<u32> = 512..=0x00ff_ffff;
const COUNTS: RangeInclusive<u32> = 1..=0xffff;
const SECONDS: RangeInclusive<u32> = 0..=3600;

/// What a login has settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameters {
    pub(crate) header_digest: bool,
    pub(crate) data_digest: bool,
    pub(crate) initial_r2t: bool,
    pub(crate) immediate_data: bool,
    /// The longest data segment that the initiator takes.
    pub(crate) send_segment_bytes: u32,
    /// The longest that we do.
    pub(crate) receive_segment_bytes: u32,
    pub(crate) burst_bytes: u32,
    pub(crate) first_burst_bytes: u32,
    pub(crate) outstanding_r2t: u32,
    pub(super) rdma_extensions: bool,
    /// Whether iSER's Hello must come or must not, if the initiator has said.
    pub(crate) needs_hello: Option<bool>,
}

impl Parameters {
    /// What holds for a key that nobody mentions, and for all of them during the login.
    pub(crate) const DEFAULT: Self = Self {
        header_digest: false,
        data_digest: false,
        initial_r2t: true,
        immediate_data: true,
        send_segment_bytes: TEXT_BYTES as u32,
        receive_segment_bytes: TEXT_BYTES as u32,
        burst_bytes: 256 << 10,
        first_burst_bytes: 64 << 10,
        outstanding_r2t: 1,
        rdma_extensions: false,
        needs_hello: None,
    };
}

pub(super) enum Answer {
    Word(&'static str),
    Number(u32),
    /// The key only declares something.
    Silence,
}

pub(crate) struct Key {
    pub(super) name: &'static str,
    pub(super) matters_to_discovery: bool,
    /// Takes the initiator's value. `None` rejects it.
    pub(super) settle: Settle,
}

type Settle = fn(&mut Parameters, &str) -> Option<Answer>;

pub(super) const fn always(name: &'static str, settle: Settle) -> Key {
    Key { name, matters_to_discovery: true, settle }
}

pub(super) const fn for_disks(name: &'static str, settle: Settle) -> Key {
    Key { name, matters_to_discovery: false, settle }
}

pub(crate) const SEGMENT_KEY: &str = "MaxRecvDataSegmentLength";
pub(super) const BURST_KEY: &str = "MaxBurstLength";

const KEYS: &[Key] = &[
    always("HeaderDigest", |all, value| digest(&mut all.header_digest, value)),
    always("DataDigest", |all, value| digest(&mut all.data_digest, value)),
    always(SEGMENT_KEY, |all, value| {
        all.send_segment_bytes = segment_bytes(value)?;
        Some(Answer::Silence)
    }),
    for_disks("MaxConnections", |_, value| least(&mut 0, value, COUNTS, 1)),
    for_disks("InitialR2T", |all, value| as_offered(&mut all.initial_r2t, value)),
    for_disks("ImmediateData", |all, value| as_offered(&mut all.immediate_data, value)),
    for_disks(BURST_KEY, settle_burst),
    for_disks("FirstBurstLength", |all, value| {
        let ours = MAX_FIRST_BURST_BYTES.min(all.burst_bytes);
        least(&mut all.first_burst_bytes, value, LENGTHS, ours)
    }),
    for_disks("MaxOutstandingR2T", |all, value| {
        least(&mut all.outstanding_r2t, value, COUNTS, MAX_OUTSTANDING_R2T as u32)
    }),
    for_disks("DataPDUInOrder", |_, value| boolean(value).and(Some(Answer::Word("Yes")))),
    for_disks("DataSequenceInOrder", |_, value| boolean(value).and(Some(Answer::Word("Yes")))),
    for_disks("TaskReporting", |_, value| first_of(value, &["RFC3720"]).map(Answer::Word)),
    for_disks("iSCSIProtocolLevel", |_, value| least(&mut 0, value, 0..=31, 1)),
    // The greater of the two counts, and we need no wait.
    always("DefaultTime2Wait", |_, value| least(&mut 0, value, SECONDS, u32::MAX)),
    always("DefaultTime2Retain", |_, value| least(&mut 0, value, SECONDS, 0)),
    always("ErrorRecoveryLevel", |_, value| least(&mut 0, value, 0..=2, 0)),
    for_disks("RDMAExtensions", decline),
    // Markers are obsolete, but must not be answered with NotUnderstood.
    always("IFMarker", decline),
    always("OFMarker", decline),
    always("IFMarkInt", |_, _| None),
    always("OFMarkInt", |_, _| None),
    always("InitiatorAlias", |_, _| Some(Answer::Silence)),
    always("X#NodeArchitecture", |_, _| Some(Answer::Silence)),
    // These are not for an initiator to send in a login.
    always("SendTargets", |_, _| None),
    always("TargetAddress", |_, _| None),
    always("TargetAlias", |_, _| None),
    always("TargetPortalGroupTag", |_, _| None),
];

const _: () = assert!(
    rdma::KEYS.len() + KEYS.len() + IDENTITY_KEYS.len() + SECURITY_KEYS.len() <= u64::BITS as usize
);

/// A bit that stands for a standard key, and how that is settled unless the login itself reads it.
pub(crate) fn find(name: &str, is_rdma: bool) -> Option<(u64, Option<&'static Key>)> {
    let own = if is_rdma { rdma::KEYS } else { &[] };
    let operational = own.iter().chain(KEYS).map(|key| (key.name, Some(key)));
    let others = IDENTITY_KEYS.iter().chain(&SECURITY_KEYS).map(|&name| (name, None));
    let (index, (_, key)) = operational.chain(others).enumerate().find(|(_, it)| it.0 == name)?;
    Some((1 << index, key))
}

pub(crate) fn segment_bytes(value: &str) -> Option<u32> {
    text::number(value).filter(|bytes| LENGTHS.contains(bytes))
}

/// The initiator's first choice among `ours`.
pub(super) fn first_of(offer: &str, ours: &[&'static str]) -> Option<&'static str> {
    offer.split(',').find_map(|choice| ours.iter().copied().find(|&it| it == choice))
}

pub(super) fn settle_burst(all: &mut Parameters, value: &str) -> Option<Answer> {
    least(&mut all.burst_bytes, value, LENGTHS, MAX_BURST_BYTES)
}

fn digest(setting: &mut bool, offer: &str) -> Option<Answer> {
    let choice = first_of(offer, &["CRC32C", "None"])?;
    *setting = choice != "None";
    Some(Answer::Word(choice))
}

pub(super) fn boolean(value: &str) -> Option<bool> {
    matches!(value, "Yes" | "No").then(|| value == "Yes")
}

fn as_offered(setting: &mut bool, value: &str) -> Option<Answer> {
    *setting = boolean(value)?;
    Some(Answer::Word(if *setting { "Yes" } else { "No" }))
}

fn decline(_: &mut Parameters, value: &str) -> Option<Answer> {
    boolean(value).and(Some(Answer::Word("No")))
}

pub(super) fn least(
    setting: &mut u32,
    value: &str,
    legal: RangeInclusive<u32>,
    ours: u32,
) -> Option<Answer> {
    *setting = text::number(value).filter(|it| legal.contains(it))?.min(ours);
    Some(Answer::Number(*setting))
}

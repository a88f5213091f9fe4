//! The operational keys (RFC 7143, 13).

use core::ops::RangeInclusive;

use super::{Failure, rdma};
use crate::text::{self, Pairs, TEXT_BYTES, Text};

/// The longest data segment that we take, once we have said so.
pub(crate) const MAX_SEGMENT_BYTES: u32 = 256 << 10;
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
    };
}

pub(super) enum Answer {
    Word(&'static str),
    Number(u32),
    /// The key only declares something.
    Silence,
}

pub(crate) struct Key {
    pub(crate) name: &'static str,
    matters_to_discovery: bool,
    /// Takes the initiator's value. `None` rejects it.
    settle: Settle,
}

type Settle = fn(&mut Parameters, &str) -> Option<Answer>;

pub(super) const fn always(name: &'static str, settle: Settle) -> Key {
    Key { name, matters_to_discovery: true, settle }
}

pub(super) const fn for_disks(name: &'static str, settle: Settle) -> Key {
    Key { name, matters_to_discovery: false, settle }
}

pub(crate) const SEGMENT_KEY: &str = "MaxRecvDataSegmentLength";
const BURST_KEY: &str = "MaxBurstLength";

pub(crate) const KEYS: &[Key] = &[
    always("HeaderDigest", |all, value| digest(&mut all.header_digest, value)),
    always("DataDigest", |all, value| digest(&mut all.data_digest, value)),
    always(SEGMENT_KEY, |all, value| {
        all.send_segment_bytes = segment_bytes(value)?;
        Some(Answer::Silence)
    }),
    for_disks("MaxConnections", |_, value| least(&mut 0, value, COUNTS, 1)),
    for_disks("InitialR2T", |all, value| as_offered(&mut all.initial_r2t, value)),
    for_disks("ImmediateData", |all, value| as_offered(&mut all.immediate_data, value)),
    for_disks(BURST_KEY, |all, value| least(&mut all.burst_bytes, value, LENGTHS, MAX_BURST_BYTES)),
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
    always("RDMAExtensions", decline),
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

pub(super) struct Negotiation {
    pub(super) parameters: Parameters,
    is_rdma: bool,
    /// A bit for each of the keys that it can [`find`](Self::find).
    offered: u64,
}

const _: () = assert!(rdma::KEYS.len() + KEYS.len() <= u64::BITS as usize);

impl Negotiation {
    pub(super) const fn new(is_rdma: bool) -> Self {
        Self { parameters: Parameters::DEFAULT, is_rdma, offered: 0 }
    }

    /// Answers every key but those that `is_taken` claims.
    pub(super) fn answer(
        &mut self,
        pairs: Pairs<'_>,
        is_taken: impl Fn(&str) -> bool,
        is_discovery: bool,
        reply: &mut Text,
    ) -> Result<(), Failure> {
        if self.is_rdma && pairs.get(rdma::HELLO_KEY) == Some("Yes") {
            return Err(Failure::Hello);
        }
        // The first burst is limited by this, which may come after it.
        if let Some(value) = pairs.get(BURST_KEY) {
            least(&mut self.parameters.burst_bytes, value, LENGTHS, MAX_BURST_BYTES);
        }
        for (name, value) in pairs.iter().filter(|(name, _)| !is_taken(name)) {
            let Some((index, key)) = self.find(name) else {
                reply.add(name, "NotUnderstood");
                continue;
            };
            if self.offered & 1 << index != 0 {
                return Err(Failure::Repeated(key.name));
            }
            self.offered |= 1 << index;
            if is_discovery && !key.matters_to_discovery {
                reply.add(name, "Irrelevant");
                continue;
            }
            match (key.settle)(&mut self.parameters, value) {
                Some(Answer::Word(word)) => reply.add(name, word),
                Some(Answer::Number(number)) => reply.add(name, number),
                Some(Answer::Silence) => {}
                // Our own declaration has the same key, so a Reject would be mistaken for it.
                None if name == SEGMENT_KEY => return Err(Failure::BadValue(SEGMENT_KEY)),
                None => reply.add(name, "Reject"),
            }
        }
        Ok(())
    }

    /// Says, once, how long a data segment may be.
    pub(super) fn declare(&mut self, reply: &mut Text) {
        if !self.is_rdma && self.parameters.receive_segment_bytes != MAX_SEGMENT_BYTES {
            self.parameters.receive_segment_bytes = MAX_SEGMENT_BYTES;
            reply.add(SEGMENT_KEY, MAX_SEGMENT_BYTES);
        }
    }

    /// Settles what an iSER session with an export cannot leave to the defaults.
    pub(super) fn conclude(&mut self, reply: &mut Text) -> Result<(), Failure> {
        if !self.is_rdma {
            return Ok(());
        }
        // This offer decides the result, so it needs no answer (RFC 7143, 6.2.2).
        if self.find(rdma::IMMEDIATE_KEY).is_some_and(|(index, _)| self.offered & 1 << index == 0) {
            reply.add(rdma::IMMEDIATE_KEY, "No");
        }
        self.parameters.immediate_data = false;
        self.parameters.rdma_extensions.then_some(()).ok_or(Failure::Missing("RDMAExtensions=Yes"))
    }

    fn find(&self, name: &str) -> Option<(usize, &'static Key)> {
        let own = if self.is_rdma { rdma::KEYS } else { &[] };
        own.iter().chain(KEYS).enumerate().find(|(_, key)| key.name == name)
    }
}

pub(crate) fn segment_bytes(value: &str) -> Option<u32> {
    text::number(value).filter(|bytes| LENGTHS.contains(bytes))
}

/// The initiator's first choice among `ours`.
pub(super) fn first_of(offer: &str, ours: &[&'static str]) -> Option<&'static str> {
    offer.split(',').find_map(|choice| ours.iter().copied().find(|&it| it == choice))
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

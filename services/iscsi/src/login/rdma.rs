//! The keys that differ over iSER (RFC 7145, 6).

use super::keys::{Answer, Key, LENGTHS, always, boolean, first_of, for_disks, least};

/// The longest data segment that we take in a session with an export. It is the least that can be
/// agreed, as only pings and text have one, and each receive buffer needs room for it.
pub(crate) const SEGMENT_BYTES: u32 = 512;
/// How many immediate PDUs have a receive buffer at any time: one for each management function,
/// and four for pings and a logout.
pub(crate) const UNEXPECTED_PDUS: usize = bareib_scsi::MAX_FUNCTIONS + 4;

pub(super) const IMMEDIATE_KEY: &str = "ImmediateData";
pub(super) const SEGMENT_KEY: &str = "TargetRecvDataSegmentLength";

/// They take the place of any others of the same name.
pub(super) const KEYS: &[Key] = &[
    for_disks("RDMAExtensions", |all, value| {
        all.rdma_extensions = boolean(value)?;
        Some(Answer::Word(if all.rdma_extensions { "Yes" } else { "No" }))
    }),
    // The fabric has checksums of its own.
    always("HeaderDigest", |_, value| first_of(value, &["None"]).map(Answer::Word)),
    always("DataDigest", |_, value| first_of(value, &["None"]).map(Answer::Word)),
    // Data that came unasked would land in a receive buffer, and have to be copied from there.
    for_disks("InitialR2T", |_, value| boolean(value).and(Some(Answer::Word("Yes")))),
    for_disks(IMMEDIATE_KEY, |_, value| boolean(value).and(Some(Answer::Word("No")))),
    for_disks(SEGMENT_KEY, |all, value| {
        least(&mut all.receive_segment_bytes, value, LENGTHS, SEGMENT_BYTES)
    }),
    always("InitiatorRecvDataSegmentLength", |all, value| {
        least(&mut all.send_segment_bytes, value, LENGTHS, crate::text::TEXT_BYTES as u32)
    }),
    // We declare ours only to an initiator that knows the key. open-iscsi would give up its login.
    for_disks("MaxOutstandingUnexpectedPDUs", |_, _| Some(Answer::Number(UNEXPECTED_PDUS as u32))),
    always("MaxAHSLength", |_, _| Some(Answer::Silence)),
    always("TaggedBufferForSolicitedDataOnly", |_, _| Some(Answer::Silence)),
    for_disks("iSERHelloRequired", |all, value| {
        all.needs_hello = Some(boolean(value)?);
        Some(Answer::Silence)
    }),
];

//! Answering the operational keys of one login (RFC 7143, 6.2).

use super::keys::{self, Answer, BURST_KEY, MAX_SEGMENT_BYTES, Parameters, SEGMENT_KEY};
use super::{Failure, rdma};
use crate::text::{Pairs, Text};

pub(super) struct Negotiation {
    pub(super) parameters: Parameters,
    is_rdma: bool,
    /// The [bit](keys::find) of each key that the initiator has sent.
    offered: u64,
    /// Whether we have offered [`rdma::SEGMENT_KEY`], so that the initiator's is the answer.
    has_proposed: bool,
}

impl Negotiation {
    pub(super) const fn new(is_rdma: bool) -> Self {
        Self { parameters: Parameters::DEFAULT, is_rdma, offered: 0, has_proposed: false }
    }

    /// Answers every key but the names and those of security.
    pub(super) fn answer(
        &mut self,
        pairs: Pairs<'_>,
        is_discovery: bool,
        reply: &mut Text,
    ) -> Result<(), Failure> {
        // The first burst is limited by this, which may come after it.
        if let Some(value) = pairs.get(BURST_KEY) {
            keys::settle_burst(&mut self.parameters, value);
        }
        for (name, value) in pairs.iter() {
            let Some((bit, key)) = keys::find(name, self.is_rdma) else {
                reply.add(name, "NotUnderstood");
                continue;
            };
            let Some(key) = key else { continue };
            // libiscsi repeats its alias, as it does its names.
            if self.offered & bit != 0 && name != "InitiatorAlias" {
                return Err(Failure::Repeated(key.name));
            }
            self.offered |= bit;
            if is_discovery && !key.matters_to_discovery {
                reply.add(name, "Irrelevant");
                continue;
            }
            // iSER has its own keys for that (RFC 7145, 6.2).
            if self.is_rdma && !is_discovery && name == SEGMENT_KEY {
                continue;
            }
            match (key.settle)(&mut self.parameters, value) {
                _ if self.has_proposed && name == rdma::SEGMENT_KEY => {}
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

    /// Settles what an iSER session with an export cannot leave to the defaults. Returns whether
    /// the login may end, rather than wait for an answer.
    pub(super) fn conclude(&mut self, reply: &mut Text) -> Result<bool, Failure> {
        if !self.is_rdma {
            return Ok(true);
        }
        if !self.parameters.rdma_extensions {
            return Err(Failure::Missing("RDMAExtensions=Yes"));
        }
        if self.parameters.receive_segment_bytes != rdma::SEGMENT_BYTES {
            if self.has_proposed || self.was_offered(rdma::SEGMENT_KEY) {
                return Err(Failure::BadValue(rdma::SEGMENT_KEY));
            }
            reply.add(rdma::SEGMENT_KEY, rdma::SEGMENT_BYTES);
            self.has_proposed = true;
            return Ok(false);
        }
        // This offer decides the result, so it needs no answer (RFC 7143, 6.2.2).
        if !self.was_offered(rdma::IMMEDIATE_KEY) {
            reply.add(rdma::IMMEDIATE_KEY, "No");
        }
        self.parameters.immediate_data = false;
        Ok(true)
    }

    fn was_offered(&self, name: &str) -> bool {
        keys::find(name, self.is_rdma).is_some_and(|(bit, _)| self.offered & bit != 0)
    }
}

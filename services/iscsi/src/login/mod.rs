//! The login phase (RFC 7143, 6.3).

mod chap;
mod failure;
pub(crate) mod keys;
mod negotiation;
pub(crate) mod rdma;

use core::fmt;
use core::net::IpAddr;

use bareib_storage::{Export, ExportId, Refusal, Storage, Transports};

use self::chap::Challenge;
pub(crate) use self::failure::Failure;
pub(crate) use self::keys::Parameters;
use self::negotiation::Negotiation;
use crate::name::{MAX_NAME_BYTES, is_spelling_of};
use crate::pdu::{Header, flag};
use crate::text::{Pairs, TEXT_BYTES, Text};
use crate::{Entropy, target_name};

/// All addresses of a machine are one portal group.
pub(crate) const PORTAL_GROUP: u16 = 1;

const SECURITY: u8 = 0;
const OPERATIONAL: u8 = 1;
const FULL_FEATURE: u8 = 3;

const IDENTITY_KEYS: [&str; 3] = ["InitiatorName", "SessionType", "TargetName"];
/// In the order of the steps that have them.
const SECURITY_KEYS: [&str; 6] = ["AuthMethod", "CHAP_A", "CHAP_N", "CHAP_R", "CHAP_I", "CHAP_C"];

/// What tells one session from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// In lower case, and free of control characters.
    pub(crate) initiator: heapless::String<MAX_NAME_BYTES>,
    pub(crate) isid: [u8; 6],
    /// `None` for discovery.
    pub(crate) export: Option<ExportId>,
}

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) peer: IpAddr,
    pub(crate) transport: Transports,
}

impl Origin {
    #[inline]
    pub(crate) fn is_rdma(self) -> bool {
        self.transport == Transports::ISER
    }

    /// The transports whose exports it may learn of. An initiator may discover over TCP, and then
    /// log in over iSER.
    pub(crate) fn visible(self) -> Transports {
        self.transport | Transports::ISER
    }

    /// The exports that the peer may learn of.
    pub(crate) fn exports<'a>(
        self,
        storage: &'a Storage,
        initiator: &'a str,
    ) -> impl Iterator<Item = &'a Export> + Clone {
        storage.exports().iter().filter(move |it| {
            it.admits(self.visible(), self.peer).and(it.admits_host(initiator)).is_ok()
        })
    }
}

/// The start of a line in the log.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.transport, self.peer)
    }
}

enum Proof {
    NotBegun,
    AwaitingAlgorithm,
    Challenged(Challenge),
    Done,
}

pub(crate) struct Login {
    /// Known once the first request is whole.
    pub(crate) identity: Option<Identity>,
    /// `None` until the first PDU.
    stage: Option<u8>,
    /// That of its export when it began. The rules by which it has been judged must still hold.
    rules_version: u64,
    proof: Proof,
    negotiation: Negotiation,
}

impl Login {
    pub(crate) const fn new(is_rdma: bool) -> Self {
        let negotiation = Negotiation::new(is_rdma);
        Self { identity: None, stage: None, rules_version: 0, proof: Proof::NotBegun, negotiation }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.stage.is_some()
    }

    /// What has been settled, once the last response has been made.
    pub(crate) fn outcome(&self) -> Option<Parameters> {
        (self.stage == Some(FULL_FEATURE)).then_some(self.negotiation.parameters)
    }

    /// Takes a request, with the text of it and of those that it continues. Returns the flags of
    /// the response.
    pub(crate) fn answer(
        &mut self,
        request: &Header,
        text: &Text,
        reply: &mut Text,
        (origin, storage, entropy): (Origin, &Storage, Entropy),
    ) -> Result<u8, Failure> {
        let (stage, next) = self.check(request)?;
        if text.has_overflowed() {
            return Err(Failure::TooLong);
        }
        if request.has(flag::CONTINUE) {
            return Ok(stage << 2);
        }
        let pairs = Pairs::parse(text.bytes()).ok_or(Failure::Malformed)?;
        self.check_turn(pairs, stage)?;
        let export = self.identify(request, pairs, origin, storage, reply)?;
        let needs_proof = export.is_some_and(|id| storage.export(id).chap().is_some());
        if stage == SECURITY {
            let is_meant = |it: &&Export| export.is_none_or(|id| id == it.id());
            let initiator =
                self.identity.as_ref().map(|it| it.initiator.clone()).unwrap_or_default();
            let exports = origin.exports(storage, &initiator).filter(is_meant);
            self.authenticate(pairs, needs_proof, exports, entropy, reply)?;
        }
        let is_cleared = match self.proof {
            Proof::NotBegun if needs_proof && (stage != SECURITY || next.is_some()) => {
                return Err(Failure::Unproven);
            }
            Proof::NotBegun | Proof::Done => true,
            Proof::AwaitingAlgorithm | Proof::Challenged(_) => false,
        };

        self.negotiation.answer(pairs, export.is_none(), reply)?;
        if stage == OPERATIONAL {
            self.negotiation.declare(reply);
        }
        let mut granted = next.filter(|_| is_cleared);
        if granted == Some(FULL_FEATURE) && export.is_some() && !self.negotiation.conclude(reply)? {
            granted = None;
        }
        if reply.has_overflowed() || reply.bytes().len() > TEXT_BYTES {
            return Err(Failure::TooLong);
        }
        self.stage = granted.or(self.stage);
        Ok(stage << 2 | granted.map_or(0, |next| flag::FINAL | next))
    }

    /// Returns the request's stage, and the one that it asks to go on to.
    fn check(&mut self, request: &Header) -> Result<(u8, Option<u8>), Failure> {
        let [_, flags, _, least_version, ..] = request.0;
        if least_version > 0 {
            return Err(Failure::Version);
        }
        if request.tsih() != 0 {
            return Err(Failure::ExistingSession);
        }
        let (stage, next) = (flags >> 2 & 3, request.has(flag::FINAL).then_some(flags & 3));
        let is_step = matches!(
            (stage, next),
            (SECURITY, Some(OPERATIONAL)) | (SECURITY | OPERATIONAL, None | Some(FULL_FEATURE))
        );
        let leaves_midway = next.is_some() && request.has(flag::CONTINUE);
        if !is_step || leaves_midway || *self.stage.get_or_insert(stage) != stage {
            return Err(Failure::Stages);
        }
        Ok((stage, next))
    }

    /// No name comes twice in one request, and no security key outside its step (RFC 7143, 9.2).
    fn check_turn(&self, pairs: Pairs<'_>, stage: u8) -> Result<(), Failure> {
        let due = match (stage, &self.proof) {
            (SECURITY, Proof::NotBegun) => &SECURITY_KEYS[..1],
            (SECURITY, Proof::AwaitingAlgorithm) => &SECURITY_KEYS[1..2],
            (SECURITY, Proof::Challenged(_)) => &SECURITY_KEYS[2..],
            _ => &[],
        };
        for key in IDENTITY_KEYS.iter().chain(&SECURITY_KEYS) {
            match pairs.iter().filter(|(name, _)| name == key).count() {
                0 => {}
                1 if IDENTITY_KEYS.contains(key) || due.contains(key) => {}
                1 => return Err(Failure::OutOfTurn(key)),
                _ => return Err(Failure::Repeated(key)),
            }
        }
        Ok(())
    }

    /// Returns the export that is wanted. Later requests may repeat the names, but not change them.
    fn identify(
        &mut self,
        request: &Header,
        pairs: Pairs<'_>,
        origin: Origin,
        storage: &Storage,
        reply: &mut Text,
    ) -> Result<Option<ExportId>, Failure> {
        let [initiator, kind, target] = IDENTITY_KEYS.map(|key| pairs.get(key));
        let find = |asked| {
            let node = storage.node_name()?;
            let mut exports = storage.exports().iter();
            exports.find(|export| is_spelling_of(asked, &target_name(node, export.name())))
        };
        if let Some(known) = &self.identity {
            if known
                .export
                .is_some_and(|id| storage.export(id).rules_version() != self.rules_version)
            {
                return Err(Refusal::Unavailable.into());
            }
            let is_discovery = known.export.is_none();
            let is_same = request.isid() == known.isid
                && initiator.is_none_or(|name| name.eq_ignore_ascii_case(&known.initiator))
                && kind.is_none_or(|kind| (kind == "Discovery") == is_discovery)
                && target.is_none_or(|it| is_discovery || find(it).map(Export::id) == known.export);
            return is_same.then_some(known.export).ok_or(Failure::Renamed);
        }

        let name = initiator.ok_or(Failure::Missing("InitiatorName"))?;
        let mut initiator = (heapless::String::try_from(name).ok())
            .filter(|name| !name.is_empty() && !name.contains(char::is_control))
            .ok_or(Failure::BadValue("InitiatorName"))?;
        initiator.make_ascii_lowercase();
        let identity = Identity { initiator, isid: request.isid(), export: None };
        let identity = self.identity.insert(identity);
        match kind {
            Some("Discovery") => {}
            Some("Normal") | None => {
                let export = find(target.ok_or(Failure::Missing("TargetName"))?);
                let export = export.ok_or(Failure::NoTarget)?;
                (identity.export, self.rules_version) = (Some(export.id()), export.rules_version());
                export.admits(origin.transport, origin.peer)?;
                export.admits_host(name)?;
            }
            Some(_) => return Err(Failure::SessionType),
        }
        reply.add("TargetPortalGroupTag", PORTAL_GROUP);
        Ok(identity.export)
    }

    /// Takes one step of the proof. The secret of any of `exports` will do.
    fn authenticate<'a>(
        &mut self,
        pairs: Pairs<'_>,
        needs_proof: bool,
        mut exports: impl Iterator<Item = &'a Export> + Clone,
        entropy: Entropy,
        reply: &mut Text,
    ) -> Result<(), Failure> {
        self.proof = match (&self.proof, pairs.get("AuthMethod")) {
            (Proof::NotBegun, None) | (Proof::Done, _) => return Ok(()),
            (Proof::NotBegun, Some(offer)) => {
                let offers = |method| keys::first_of(offer, &[method]).is_some();
                // An initiator that wants our proof may still offer None, and then gives up.
                let may_want_ours = keys::first_of(offer, &["CHAP", "None"]) == Some("CHAP")
                    && exports.clone().any(|export| export.chap_mutual().is_some());
                if !needs_proof && !may_want_ours && offers("None") {
                    reply.add("AuthMethod", "None");
                    Proof::Done
                } else if offers("CHAP") && exports.any(|export| export.chap().is_some()) {
                    reply.add("AuthMethod", "CHAP");
                    Proof::AwaitingAlgorithm
                } else {
                    return Err(if needs_proof { Failure::Unproven } else { Failure::NoMethod });
                }
            }
            (Proof::AwaitingAlgorithm, _) => {
                let offer = pairs.get("CHAP_A").ok_or(Failure::Missing("CHAP_A"))?;
                Proof::Challenged(Challenge::issue(offer, entropy, reply)?)
            }
            (Proof::Challenged(challenge), _) => {
                challenge.verify(pairs, exports, reply)?;
                Proof::Done
            }
        };
        Ok(())
    }
}

//! DH-HMAC-CHAP (NVMe base specification 2.0, 8.13.5), which each queue goes through.

mod group;
mod messages;
mod proof;

use core::task::{Poll, ready};

use bareib_storage::{DhchapKey, Export};
use subtle::ConstantTimeEq;

use self::group::{Exponent, Power, VALUE_BYTES};
use self::messages::{HEADER_BYTES, Reply};
use self::proof::{Challenge, Exchange, Hash};
use crate::context::Context;
use crate::controller::Names;
use crate::wire::{Command, Page, Status};

/// Why a host has not proved itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("wrong DH-HMAC-CHAP key")]
    WrongKey,
    #[error("it wants to authenticate, and there is no dhchap=")]
    NoKey,
    #[error("it asks for our proof, and there is no dhchap-mutual=")]
    NoMutualKey,
    #[error("it has refused our proof, or our terms")]
    Declined,
    #[error("it sent our own challenge back")]
    Reflected,
    #[error("it does not offer DH-HMAC-CHAP")]
    NoProtocol,
    #[error("it wants TLS to follow, which is not supported")]
    SecureChannel,
    #[error("it offers none of SHA-256, SHA-384 and SHA-512")]
    NoHash,
    #[error("it does not offer the DH group ffdhe2048")]
    NoGroup,
    #[error("its authentication message is malformed")]
    Malformed,
    #[error("its authentication message is out of turn")]
    OutOfTurn,
    #[error("this machine has no working random source for a challenge")]
    NoEntropy,
}

impl Failure {
    /// The reason code explanation of a Failure1 message.
    fn explanation(self) -> u8 {
        match self {
            Self::NoProtocol | Self::NoKey => 2,
            Self::SecureChannel => 3,
            Self::NoHash => 4,
            Self::NoGroup => 5,
            Self::Malformed => 6,
            Self::OutOfTurn => 7,
            _ => 1,
        }
    }
}

/// Where a message has left the host.
#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Undecided,
    Proven,
    Failed(Failure),
}

#[derive(Default)]
enum Step {
    #[default]
    Idle,
    /// Our public value is being worked out, for the challenge.
    Challenging(Power),
    AwaitingReply,
    /// The shared value is being worked out.
    Verifying(Power, Reply),
    /// The host is checking our proof.
    AwaitingSuccess,
    /// The host has yet to hear of it.
    Failed(Failure),
}

#[derive(Default)]
pub(crate) struct Authentication {
    step: Step,
    transaction: u16,
    hash: Hash,
    exponent: Exponent,
    challenge: Challenge,
}

/// How much data an Authentication Send or Receive has.
pub(crate) fn data_bytes(command: &Command) -> Result<usize, Status> {
    /// Its two protocol-specific bytes, and the security protocol.
    const PROTOCOL: [u8; 3] = [1, 1, 0xe9];
    let is_valid = command.0[41..44] == PROTOCOL && command.dword(11) > 0;
    is_valid.then(|| command.dword(11) as usize).ok_or(Status::INVALID_FIELD)
}

/// The names and the export of the controller at `index`, and the key that its host must have.
fn parties<'a>(
    context: &'a Context<'_>,
    index: usize,
) -> Result<(&'a Names, &'a Export, &'a DhchapKey), Failure> {
    let controller = context.target.controllers[index].as_ref().expect("its queue is connected");
    let export = context.storage.export(controller.export.ok_or(Failure::NoKey)?);
    Ok((&controller.names, export, export.dhchap().ok_or(Failure::NoKey)?))
}

impl Authentication {
    /// Takes the data of an Authentication Send. A host can begin again at any time.
    pub(crate) fn take_message(
        &mut self,
        context: &mut Context<'_>,
        index: usize,
        message: &[u8],
    ) -> Verdict {
        self.read(context, index, message).unwrap_or_else(|failure| {
            self.step = Step::Failed(failure);
            Verdict::Undecided
        })
    }

    /// Writes the data of an Authentication Receive. While it is pending, it wants the next pass.
    pub(crate) fn write_message(
        &mut self,
        context: &mut Context<'_>,
        index: usize,
        page: &mut Page<'_>,
    ) -> Poll<Result<Verdict, Status>> {
        let value = match &mut self.step {
            Step::Challenging(power) | Step::Verifying(power, _) => {
                if core::mem::replace(&mut context.target.has_exponentiated, true) {
                    return Poll::Pending;
                }
                ready!(power.step(&self.exponent))
            }
            Step::Failed(_) => [0; VALUE_BYTES],
            _ => return Poll::Ready(Err(Status::SEQUENCE_ERROR)),
        };
        page.number(4, 2, self.transaction.into());
        let outcome = match core::mem::take(&mut self.step) {
            Step::Verifying(_, reply) => self.verify(context, index, &reply, &value, page),
            Step::Failed(failure) => Err(failure),
            _ => Ok(self.write_challenge(&value, page)),
        };
        Poll::Ready(Ok(outcome.unwrap_or_else(|failure| {
            page.put(0, &messages::FAILURE1).put(6, &[1, failure.explanation()]);
            Verdict::Failed(failure)
        })))
    }

    fn read(
        &mut self,
        context: &mut Context<'_>,
        index: usize,
        message: &[u8],
    ) -> Result<Verdict, Failure> {
        let (kind, transaction) = messages::read_header(message)?;
        match (kind, core::mem::take(&mut self.step)) {
            (messages::NEGOTIATE, _) => {
                self.transaction = transaction;
                parties(context, index)?;
                self.hash = messages::read_negotiate(message)?;
                self.draw_secrets(context).ok_or(Failure::NoEntropy)?;
                self.step = Step::Challenging(Power::of_generator());
            }
            (messages::FAILURE2, _) => return Ok(Verdict::Failed(Failure::Declined)),
            _ if transaction != self.transaction => return Err(Failure::OutOfTurn),
            (messages::REPLY, Step::AwaitingReply) => {
                let (reply, public) = messages::read_reply(message, self.hash)?;
                self.step =
                    Step::Verifying(Power::of_public(public).ok_or(Failure::Malformed)?, reply);
            }
            (messages::SUCCESS2, Step::AwaitingSuccess) => return Ok(Verdict::Proven),
            _ => return Err(Failure::OutOfTurn),
        }
        Ok(Verdict::Undecided)
    }

    fn draw_secrets(&mut self, context: &Context<'_>) -> Option<()> {
        self.challenge.value.resize_default(self.hash.bytes()).ok()?;
        for word in self.exponent.chunks_mut(8).chain(self.challenge.value.chunks_mut(8)) {
            word.copy_from_slice(&(context.entropy)()?.to_le_bytes());
        }
        // Zero would say that no answer is wanted.
        self.challenge.sequence = ((context.entropy)()? as u32).max(1);
        Some(())
    }

    fn write_challenge(&mut self, public: &[u8; VALUE_BYTES], page: &mut Page<'_>) -> Verdict {
        page.put(0, &messages::CHALLENGE)
            .put(6, &[self.hash.bytes() as u8, 0, self.hash as u8, messages::FFDHE2048])
            .number(10, 2, VALUE_BYTES as u64)
            .number(12, 4, self.challenge.sequence.into())
            .put(HEADER_BYTES, &self.challenge.value)
            .put(HEADER_BYTES + self.hash.bytes(), public);
        self.step = Step::AwaitingReply;
        Verdict::Undecided
    }

    /// Checks the host's proof, and only then writes ours.
    fn verify(
        &mut self,
        context: &Context<'_>,
        index: usize,
        reply: &Reply,
        shared: &[u8; VALUE_BYTES],
        page: &mut Page<'_>,
    ) -> Result<Verdict, Failure> {
        self.exponent = Exponent::default();
        let (Names { host, subsystem, .. }, export, key) = parties(context, index)?;
        let exchange = Exchange {
            hash: self.hash,
            transaction: self.transaction,
            session_key: &self.hash.digest(shared),
        };
        let expected = exchange.proof(&self.challenge, "HostHost", key, [host, subsystem]);
        if !bool::from(expected.as_slice().ct_eq(&reply.proof)) {
            return Err(Failure::WrongKey);
        }
        let verdict = match &reply.challenge {
            None => Verdict::Proven,
            Some(challenge) if challenge.value == self.challenge.value => {
                return Err(Failure::Reflected);
            }
            Some(challenge) => {
                let key = export.dhchap_mutual().ok_or(Failure::NoMutualKey)?;
                let proof = exchange.proof(challenge, "Controller", key, [subsystem, host]);
                page.number(8, 1, 1).put(HEADER_BYTES, &proof);
                self.step = Step::AwaitingSuccess;
                Verdict::Undecided
            }
        };
        // Linux checks the length even where no proof follows.
        page.put(0, &messages::SUCCESS1).number(6, 1, self.hash.bytes() as u64);
        Ok(verdict)
    }
}

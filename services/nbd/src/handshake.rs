//! The handshake's bytes: the greeting, and then options and their replies in turn.

use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::StreamError;
use bareib_storage::{BUFFER_BYTES, Client, Storage};

use crate::options::{Negotiation, Outcome};
use crate::session::Context;
use crate::stream::{drain, fill, skip};
use crate::transmission::Terms;
use crate::wire::{CLIENT_FIXED_NEWSTYLE, CLIENT_NO_ZEROES, OptionHeader};
use crate::{CloseReason, Stream};

/// For the whole handshake, so that neither a trickle of bytes nor endless options extend it.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// The protocol's longest name, and the rest of an option that asks for 61 kinds of information.
const MAX_OPTION_BYTES: usize = 4096 + 128;

pub(crate) struct Handshake {
    deadline: Instant,
    expected: Expected,
    input: [u8; MAX_OPTION_BYTES],
    received_bytes: usize,
    negotiation: Negotiation,
    sent_bytes: usize,
    /// What follows once the reply has been sent.
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy)]
enum Expected {
    Flags,
    Header,
    Data(OptionHeader),
}

impl Handshake {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            deadline: now + HANDSHAKE_LIMIT,
            expected: Expected::Flags,
            input: [0; MAX_OPTION_BYTES],
            received_bytes: 0,
            negotiation: Negotiation::new(),
            sent_bytes: 0,
            outcome: None,
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Takes in at most one message. Returns whether there is more to do at once.
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<bool, CloseReason> {
        if context.now >= self.deadline {
            return Err(CloseReason::TimedOut("in the handshake"));
        }
        if !self.send(context, stream)? || self.outcome.is_some() {
            return Ok(false);
        }
        match self.receive(context, stream) {
            // Port checks, and clients that did not like a reply, leave without a word.
            Err(CloseReason::Broken(StreamError::Finished)) => Err(CloseReason::Done),
            has_more => has_more.and_then(|has_more| Ok(self.send(context, stream)? && has_more)),
        }
    }

    /// The terms of the transmission phase, once the client has been told them.
    pub(crate) fn take_agreement(&mut self) -> Option<(Client, Terms)> {
        match self.outcome.take_if(|_| self.negotiation.reply.is_empty())? {
            Outcome::Transmit(client) => {
                let terms = self.negotiation.terms(&client);
                Some((client, terms))
            }
            Outcome::Leave => None,
        }
    }

    pub(crate) fn release(self, storage: &mut Storage) {
        if let Some(Outcome::Transmit(client)) = self.outcome {
            storage.detach(client);
        }
    }

    /// Returns whether nothing is left to send.
    fn send(
        &mut self,
        context: &Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<bool, CloseReason> {
        match (drain(stream, &self.negotiation.reply, &mut self.sent_bytes), &self.outcome) {
            (Ok(false), _) => Ok(false),
            // A client need not wait for the acknowledgement of its leaving.
            (_, Some(Outcome::Leave)) => Err(CloseReason::Done),
            (Err(cause), _) => Err(cause.into()),
            (Ok(true), _) => {
                self.negotiation.reply.clear();
                self.negotiation.continue_list(context);
                self.sent_bytes = 0;
                if self.negotiation.reply.is_empty() {
                    Ok(true)
                } else {
                    self.send(context, stream)
                }
            }
        }
    }

    /// Returns whether it stopped before the stream ran dry.
    fn receive(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Result<bool, CloseReason> {
        let bytes = match self.expected {
            Expected::Flags => size_of::<u32>(),
            Expected::Header => OptionHeader::BYTES,
            Expected::Data(header) => header.data_bytes,
        };
        let has_more = match self.input.get_mut(..bytes) {
            Some(message) => fill(stream, message, &mut self.received_bytes)?,
            None => {
                let budget = bytes.min(self.received_bytes + BUFFER_BYTES);
                skip(stream, budget, &mut self.received_bytes)?
            }
        };
        if self.received_bytes == bytes {
            self.received_bytes = 0;
            self.expected = self.interpret(context)?;
        }
        Ok(has_more)
    }

    /// Acts on the message in `input`, and returns what follows it.
    fn interpret(&mut self, context: &mut Context<'_>) -> Result<Expected, CloseReason> {
        const FITS: &str = "the buffer is longer than any header";
        match self.expected {
            Expected::Flags => {
                let flags = u32::from_be_bytes(*self.input.first_chunk().expect(FITS));
                if flags & !(CLIENT_FIXED_NEWSTYLE | CLIENT_NO_ZEROES) != 0 {
                    return Err(CloseReason::Protocol("unknown handshake flags"));
                }
                self.negotiation.wants_padding = flags & CLIENT_NO_ZEROES == 0;
                Ok(Expected::Header)
            }
            Expected::Header => OptionHeader::parse(self.input.first_chunk().expect(FITS))
                .map(Expected::Data)
                .ok_or(CloseReason::Protocol("an option has the wrong magic number")),
            Expected::Data(OptionHeader { code, data_bytes }) => {
                self.outcome =
                    self.negotiation.answer(context, code, self.input.get(..data_bytes))?;
                Ok(Expected::Header)
            }
        }
    }
}

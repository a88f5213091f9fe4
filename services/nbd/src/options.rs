//! What each option of the handshake means, and its reply.

use core::fmt::Display;

use bareib_storage::{Client, Export, ExportId, MAX_EXPORTS, Refusal, Transports, Unavailable};

use crate::session::Context;
use crate::transmission::{Framing, Terms};
use crate::wire::{
    self, ALLOCATION_CONTEXT, ALLOCATION_CONTEXT_ID, GREETING, MAX_PAYLOAD_BYTES, OptionCode,
    OptionReply, feature, info,
};
use crate::{CloseReason, meta_context};

/// The longest description or error message.
const TEXT_BYTES: usize = 160;
/// The longest reply is a part of a list: for each export a header, a name and a description.
const REPLY_BYTES: usize = (MAX_EXPORTS + 1) * (64 + TEXT_BYTES);
/// How much of a name that the client sent appears in the log.
const LOGGED_NAME_BYTES: usize = 32;
const PREFERRED_BLOCK_BYTES: u32 = 4096;
/// What follows the reply to `EXPORT_NAME`, unless the client has declined it.
const PADDING: [u8; 124] = [0; 124];

/// How the handshake ends.
pub(crate) enum Outcome {
    Transmit(Client),
    Leave,
}

/// Why a client cannot have the export that it named.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Denial {
    #[error("no such export")]
    Unknown,
    #[error("there are several exports, so one must be named")]
    Ambiguous,
    #[error("the export is not served: {0}")]
    Unserved(Unavailable),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// What has been agreed so far, and the reply to the last option.
pub(crate) struct Negotiation {
    pub(crate) reply: heapless::Vec<u8, REPLY_BYTES>,
    framing: Framing,
    /// The export for which `base:allocation` has been selected.
    allocation_of: Option<ExportId>,
    /// Where a list goes on once the reply has been sent.
    list_from: Option<usize>,
    pub(crate) wants_padding: bool,
}

impl Negotiation {
    pub(crate) fn new() -> Self {
        let reply = GREETING.try_into().expect("the greeting is short");
        Self {
            reply,
            framing: Framing::Simple,
            allocation_of: None,
            list_from: None,
            wants_padding: true,
        }
    }

    pub(crate) fn terms(&self, client: &Client) -> Terms {
        Terms { framing: self.framing, has_allocation: self.allocation_of == Some(client.export()) }
    }

    /// `data` is `None` if it was too long to keep.
    pub(crate) fn answer(
        &mut self,
        context: &mut Context<'_>,
        code: OptionCode,
        data: Option<&[u8]>,
    ) -> Result<Option<Outcome>, CloseReason> {
        match (code, data) {
            (OptionCode::EXPORT_NAME, Some(name)) => return self.export_name(context, name),
            (OptionCode::EXPORT_NAME, None) => {
                return Err(CloseReason::Protocol("the export's name is too long"));
            }
            (OptionCode::ABORT, _) => {
                self.put(code, OptionReply::Ack, &[]);
                return Ok(Some(Outcome::Leave));
            }
            (OptionCode::LIST, Some([])) => self.list(context, 0),
            (OptionCode::STRUCTURED_REPLY, Some([])) => {
                self.framing = Framing::Structured;
                self.put(code, OptionReply::Ack, &[]);
            }
            (OptionCode::LIST | OptionCode::STRUCTURED_REPLY, _) => {
                self.refuse(context, code, OptionReply::Invalid, "the option takes no data");
            }
            (OptionCode::INFO | OptionCode::GO, Some(data)) => {
                return Ok(self.info(context, code, data).map(Outcome::Transmit));
            }
            (OptionCode::LIST_META_CONTEXT | OptionCode::SET_META_CONTEXT, _) => {
                self.meta_context(context, code, data);
            }
            (OptionCode::INFO | OptionCode::GO, None) => {
                self.refuse(context, code, OptionReply::TooBig, "the option is too long");
            }
            // Clients try these as a matter of course, so they are neither counted nor logged.
            (OptionCode::START_TLS, _) => {
                self.put(code, OptionReply::Unsupported, &[b"this server has no TLS"]);
            }
            _ => self.put(code, OptionReply::Unsupported, &[b"the option is not supported"]),
        }
        Ok(None)
    }

    fn export_name(
        &mut self,
        context: &mut Context<'_>,
        name: &[u8],
    ) -> Result<Option<Outcome>, CloseReason> {
        let client = attach(context, name).map_err(|denial| {
            note_denial(context, name, denial);
            CloseReason::Refused
        })?;
        let (size, features) = size_and_features(context.storage.export(client.export()));
        let padding: &[u8] = if self.wants_padding { &PADDING } else { &[] };
        wire::append(&mut self.reply, &[&size, &features, padding]);
        Ok(Some(Outcome::Transmit(client)))
    }

    /// Makes the next part of a list that is too long for one reply, if there is one.
    pub(crate) fn continue_list(&mut self, context: &Context<'_>) {
        self.list_from.take().into_iter().for_each(|from| self.list(context, from));
    }

    fn list(&mut self, context: &Context<'_>, from: usize) {
        for (count, export) in visible(context).filter(|it| it.id().index() >= from).enumerate() {
            if count == MAX_EXPORTS {
                self.list_from = Some(export.id().index());
                return;
            }
            let (name, about) = (export.name().as_bytes(), description(export));
            let data = [&(name.len() as u32).to_be_bytes(), name, about.as_bytes()];
            self.put(OptionCode::LIST, OptionReply::Server, &data);
        }
        self.put(OptionCode::LIST, OptionReply::Ack, &[]);
    }

    /// Answers `INFO` or `GO`. The second also attaches the client.
    fn info(&mut self, context: &mut Context<'_>, code: OptionCode, data: &[u8]) -> Option<Client> {
        let Some((name, wishes)) = parse_info(data) else {
            self.refuse(context, code, OptionReply::Invalid, "the option's lengths do not add up");
            return None;
        };
        let found = match code {
            OptionCode::GO => attach(context, name).map(|client| (client.export(), Some(client))),
            _ => inspect(context, name).map(|id| (id, None)),
        };
        let (id, client) = found.inspect_err(|&why| self.deny(context, code, name, why)).ok()?;
        let export = context.storage.export(id);
        let (size, features) = size_and_features(export);
        self.put(code, OptionReply::Info, &[&info::EXPORT, &size, &features]);
        // A client that is not told takes 512 bytes for the least, so the sizes are sent unasked.
        let sizes = [1, PREFERRED_BLOCK_BYTES, MAX_PAYLOAD_BYTES].map(u32::to_be_bytes);
        self.put(code, OptionReply::Info, &[&info::BLOCK_SIZE, sizes.as_flattened()]);
        for (kind, text) in [(info::NAME, export.name()), (info::DESCRIPTION, &description(export))]
        {
            if wishes.contains(&kind) {
                self.put(code, OptionReply::Info, &[&kind, text.as_bytes()]);
            }
        }
        self.put(code, OptionReply::Ack, &[]);
        client
    }

    fn meta_context(&mut self, context: &mut Context<'_>, code: OptionCode, data: Option<&[u8]>) {
        let is_list = code == OptionCode::LIST_META_CONTEXT;
        // A selection replaces the last one, even if it fails.
        self.allocation_of.take_if(|_| !is_list);
        let (reply, why) = match data.map(|data| meta_context::parse(data, is_list)) {
            None => (OptionReply::TooBig, "the option is too long"),
            Some(None) => (OptionReply::Invalid, "the option's lengths do not add up"),
            Some(_) if !is_list && self.framing != Framing::Structured => {
                (OptionReply::Invalid, "metadata needs structured replies")
            }
            Some(Some((name, is_wanted))) => {
                // The `GO` that follows is refused for the same reason, and logged.
                let Ok(export) = find_visible(context, name) else {
                    return self.put(code, OptionReply::Unknown, &[b"no such export"]);
                };
                if is_wanted {
                    let id = if is_list { [0; 4] } else { ALLOCATION_CONTEXT_ID };
                    self.put(code, OptionReply::MetaContext, &[&id, ALLOCATION_CONTEXT]);
                    self.allocation_of = if is_list { self.allocation_of } else { Some(export) };
                }
                return self.put(code, OptionReply::Ack, &[]);
            }
        };
        self.refuse(context, code, reply, why);
    }

    fn deny(&mut self, context: &mut Context<'_>, code: OptionCode, name: &[u8], denial: Denial) {
        note_denial(context, name, denial);
        let (reply, told) = match denial {
            // A client must not learn that an export exists which it may not see.
            Denial::Refused(Refusal::Address | Refusal::Transport) => {
                (OptionReply::Unknown, Denial::Unknown)
            }
            Denial::Refused(Refusal::TooManyClients | Refusal::ShareUsed) => {
                (OptionReply::Policy, denial)
            }
            _ => (OptionReply::Unknown, denial),
        };
        self.put(code, reply, &[wire::text::<TEXT_BYTES>(told).as_bytes()]);
    }

    fn refuse(
        &mut self,
        context: &mut Context<'_>,
        code: OptionCode,
        reply: OptionReply,
        why: &str,
    ) {
        context.journal.counters.nbd_options_refused += 1;
        context.log(format_args!("option refused: {why}"));
        self.put(code, reply, &[why.as_bytes()]);
    }

    fn put(&mut self, code: OptionCode, reply: OptionReply, data: &[&[u8]]) {
        wire::option_reply(&mut self.reply, code, reply, data);
    }
}

/// The export's name, and the kinds of information that are wanted.
fn parse_info(data: &[u8]) -> Option<(&[u8], &[[u8; 2]])> {
    let (name, rest) = meta_context::split_string(data)?;
    let (count, rest) = rest.split_first_chunk()?;
    let (wishes, []) = rest.as_chunks() else { return None };
    (wishes.len() == usize::from(u16::from_be_bytes(*count))).then_some((name, wishes))
}

fn visible<'a>(context: &'a Context<'_>) -> impl Iterator<Item = &'a Export> {
    let exports = context.storage.exports().iter();
    exports.filter(|export| export.admits(Transports::NBD, context.peer).is_ok())
}

/// The export of that name, whoever may use it. No name means the only one that the client sees.
fn find(context: &Context<'_>, name: &[u8]) -> Result<ExportId, Denial> {
    let found = if name.is_empty() {
        if visible(context).count() > 1 {
            return Err(Denial::Ambiguous);
        }
        visible(context).next()
    } else {
        let mut exports = context.storage.exports().iter();
        exports.find(|export| export.name().as_bytes().eq_ignore_ascii_case(name))
    };
    found.map(Export::id).ok_or(Denial::Unknown)
}

fn find_visible(context: &Context<'_>, name: &[u8]) -> Result<ExportId, Denial> {
    let id = find(context, name)?;
    Ok(context.storage.export(id).admits(Transports::NBD, context.peer).map(|()| id)?)
}

/// It refuses what [`attach`] would, since `INFO` promises the same answer to a `GO` that follows.
fn inspect(context: &Context<'_>, name: &[u8]) -> Result<ExportId, Denial> {
    let export = context.storage.export(find_visible(context, name)?);
    export.obstacle().map_or(Ok(()), |obstacle| Err(Denial::Unserved(obstacle)))?;
    context.storage.check_slot(context.peer)?;
    Ok(export.id())
}

fn attach(context: &mut Context<'_>, name: &[u8]) -> Result<Client, Denial> {
    let id = find(context, name)?;
    context.storage.attach(id, Transports::NBD, context.peer).map_err(|refusal| {
        match (refusal, context.storage.export(id).obstacle()) {
            (Refusal::Unavailable, Some(obstacle)) => Denial::Unserved(obstacle),
            _ => refusal.into(),
        }
    })
}

fn note_denial(context: &mut Context<'_>, name: &[u8], denial: impl Display) {
    context.journal.counters.nbd_exports_refused += 1;
    let printable = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '?' };
    let name: heapless::String<LOGGED_NAME_BYTES> =
        name.iter().take(LOGGED_NAME_BYTES).map(printable).collect();
    context.log(format_args!("export \"{name}\" refused: {denial}"));
}

fn description(export: &Export) -> heapless::String<TEXT_BYTES> {
    wire::text(export.summary())
}

fn size_and_features(export: &Export) -> ([u8; 8], [u8; 2]) {
    // A flush covers the whole export, whoever wrote to it, which is what MULTI_CONN promises.
    let common = feature::HAS_FLAGS | feature::FLUSH | feature::FUA | feature::MULTI_CONN;
    let features = match export.is_read_only() {
        true => common | feature::READ_ONLY,
        false => common | feature::TRIM | feature::WRITE_ZEROES | feature::FAST_ZERO,
    };
    (export.disk().map_or(0, |disk| disk.bytes()).to_be_bytes(), features.to_be_bytes())
}

//! One session, from its login to its end, free of any wire.
//!
//! | The data mover has | and calls |
//! |---|---|
//! | A PDU coming | [`Session::is_listening`], [`Session::begin_pdu`], [`Session::take_data`], [`Session::end_pdu`] |
//! | Room to send | [`Session::next_pdu`], [`Session::payload`], [`Session::pdu_sent`] |
//! | A whole PDU, over RDMA | [`Session::is_listening`], [`Session::take_direct`] |
//! | Room to send, over RDMA | [`Session::next_direct`], and the rest as above |
//!
//! A session keeps every storage buffer itself or lends it, so it can be ended at any moment.

mod control;
mod direct;
mod discovery;
mod end;
mod input;
mod management;
mod numbers;
mod output;
mod shared;
mod tasks;
mod writes;

use core::fmt;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory, earliest};
use bareib_rdma::RemoteMemory;
use bareib_scsi::Nexus;
use bareib_storage::Transports;

pub(crate) use self::direct::Direct;
use self::discovery::Exchange;
pub(crate) use self::end::End;
use self::input::Intake;
use self::management::Management;
use self::numbers::Numbers;
use self::output::{Outgoing, Payload};
use self::shared::STALL_LIMIT;
pub(crate) use self::shared::{Context, Others, renew};
use self::tasks::Tasks;
use crate::login::{Login, Origin, Parameters};
use crate::pdu::Header;
use crate::text::{TEXT_BYTES, Text};

/// For the whole login, so that a trickle does not extend it.
const LOGIN_LIMIT: Duration = Duration::from_secs(15);
/// What discovery says about one target: its name, and two addresses.
const TARGET_TEXT_BYTES: usize = 272;
/// After this much silence a session is pinged, or ended if it is for discovery.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Free,
    Login,
    FullFeature,
    /// Only its last reply is still to be sent.
    Leaving,
    /// Its data mover has still to hang up.
    Over {
        is_orderly: bool,
    },
}

pub(crate) struct Session {
    phase: Phase,
    origin: Origin,
    local: SocketAddr,
    /// The address that the node's other port has in place of that.
    pub(crate) other_address: Option<IpAddr>,
    login: Login,
    handle: u16,
    connection_id: u16,
    parameters: Parameters,
    numbers: Numbers,
    /// `None` unless it has logged in to an export.
    nexus: Option<Nexus>,
    tasks: Tasks,
    management: Management,
    exchange: Exchange,
    /// The PDU that is arriving, and where its data goes.
    request: Header,
    intake: Intake,
    /// Over RDMA, where the data of that command lies.
    remote: Option<RemoteMemory>,
    request_text: Text,
    reply_text: Text,
    /// The data of a ping, or a rejected header.
    echo: Text,
    /// The answer to the last request. No other is read until this has been sent.
    reply: Option<(Header, Payload)>,
    outgoing: Outgoing,
    opened_at: Instant,
    heard_at: Instant,
    is_pinged: bool,
}

impl Session {
    /// `handle` is its TSIH: one more than its slot in the table, and so not zero.
    pub(crate) fn new(arena: &mut Arena, handle: u16, exports: usize) -> Result<Self, OutOfMemory> {
        let nowhere = SocketAddr::from(([0; 4], 0));
        Ok(Self {
            phase: Phase::Free,
            origin: Origin { peer: nowhere.ip(), transport: Transports::empty() },
            local: nowhere,
            other_address: None,
            login: Login::new(false),
            handle,
            connection_id: 0,
            parameters: Parameters::DEFAULT,
            numbers: Numbers::default(),
            nexus: None,
            tasks: Tasks::new(arena)?,
            management: Management::default(),
            exchange: Exchange::default(),
            request: Header::new(0, 0, 0),
            intake: Intake::Ignored,
            remote: None,
            request_text: Text::new(arena.bytes(TEXT_BYTES)?),
            reply_text: Text::new(arena.bytes(TEXT_BYTES.max(exports * TARGET_TEXT_BYTES))?),
            echo: Text::new(arena.bytes(TEXT_BYTES)?),
            reply: None,
            outgoing: Outgoing::default(),
            opened_at: Instant::ZERO,
            heard_at: Instant::ZERO,
            is_pinged: false,
        })
    }

    /// Gives a free session to a connection that has reached us at `local`.
    pub(crate) fn open(&mut self, now: Instant, origin: Origin, local: SocketAddr) {
        (self.phase, self.origin, self.local) = (Phase::Login, origin, local);
        (self.login, self.parameters) = (Login::new(origin.is_rdma()), Parameters::DEFAULT);
        (self.numbers, self.management, self.exchange, self.outgoing) = Default::default();
        (self.opened_at, self.heard_at, self.is_pinged) = (now, now, false);
        (self.reply, self.remote) = (None, None);
        self.request_text.clear();
    }

    pub(crate) fn is_free(&self) -> bool {
        self.phase == Phase::Free
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over { .. })
    }

    /// Whether only its initiator, a deadline or its end can give it work.
    #[inline]
    pub(crate) fn is_idle(&self, context: &Context<'_>) -> bool {
        !self.has_output(context) && self.nexus.as_ref().is_none_or(|it| context.scsi.is_idle(it))
    }

    pub(crate) fn has_export(&self) -> bool {
        self.nexus.is_some()
    }

    pub(crate) fn peer(&self) -> IpAddr {
        self.origin.peer
    }

    pub(crate) fn opened_at(&self) -> Instant {
        self.opened_at
    }

    pub(crate) fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// Ends it now, and gives back all that it holds.
    pub(crate) fn end(&mut self, context: &mut Context<'_>, cause: End) {
        if matches!(self.phase, Phase::Login | Phase::FullFeature) {
            self.record(context, cause);
        }
        self.finish(context, matches!(cause, End::Left | End::Lost | End::Version));
    }

    /// Ends it if its export no longer has it.
    pub(crate) fn check_revocation(&mut self, context: &mut Context<'_>) {
        let nexus = self.nexus.as_ref();
        if let Some(why) = nexus.and_then(|it| context.scsi.revocation(context.storage, it)) {
            self.end(context, End::Revoked(why));
        }
    }

    /// The initiator has closed or reset its connection.
    pub(crate) fn hang_up(&mut self, context: &mut Context<'_>) {
        self.end(context, if self.has_export() { End::Lost } else { End::Left });
    }

    /// Frees a session that is over. Returns whether what it has sent should still be delivered.
    pub(crate) fn release(&mut self) -> Option<bool> {
        let Phase::Over { is_orderly } = self.phase else { return None };
        self.phase = Phase::Free;
        Some(is_orderly)
    }

    /// Says that the initiator cannot be heard because we are not reading.
    pub(crate) fn excuse(&mut self, now: Instant) {
        self.heard_at = now;
        self.tasks.excuse(now);
    }

    /// When [`watch`](Self::watch) or [`release`](Self::release) has something to do.
    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match self.phase {
            Phase::Free | Phase::Leaving => None,
            Phase::Login => Some(self.opened_at + LOGIN_LIMIT),
            Phase::FullFeature => earliest([Some(self.silence_limit()), self.tasks.data_due()]),
            Phase::Over { .. } => Some(Instant::ZERO),
        }
    }

    /// Acts on a deadline that has passed.
    #[inline]
    pub(crate) fn watch(&mut self, context: &mut Context<'_>) {
        if self.poll_at().is_none_or(|at| context.now < at) {
            return;
        }
        let duty = match self.phase {
            Phase::Login => "log in",
            Phase::FullFeature if !self.has_export() => "finish its discovery",
            Phase::FullFeature if context.now < self.silence_limit() => "send a command's data",
            Phase::FullFeature if self.is_pinged => "answer a ping",
            Phase::FullFeature => {
                (self.is_pinged, self.outgoing.owes_ping) = (true, true);
                self.heard_at = context.now;
                return;
            }
            _ => return,
        };
        self.end(context, End::TooSlow(duty));
    }

    fn silence_limit(&self) -> Instant {
        self.heard_at + if self.is_pinged { STALL_LIMIT } else { IDLE_LIMIT }
    }

    /// Ends it once its reply has been sent.
    fn leave(&mut self, context: &mut Context<'_>, cause: End) {
        self.record(context, cause);
        self.phase = Phase::Leaving;
    }

    fn finish(&mut self, context: &mut Context<'_>, is_orderly: bool) {
        if let Some(nexus) = self.nexus.take() {
            self.tasks.recall_all(context, &nexus);
            self.outgoing.abandon(context, &nexus);
            context.scsi.close(context.storage, nexus);
        }
        if !self.is_over() {
            self.phase = Phase::Over { is_orderly };
            context.ended.insert(self.handle.into());
        }
    }

    #[cold]
    fn record(&self, context: &mut Context<'_>, cause: End) {
        cause.count(context.counters);
        if matches!(cause, End::Logout | End::Left) {
            return;
        }
        let Some((log, storage)) = context.log() else { return };
        let identity = self.login.identity.as_ref();
        let export = identity.and_then(|it| it.export).map(|id| storage.export(id).name());
        let names = fmt::from_fn(|f| {
            identity.map_or(Ok(()), |it| write!(f, " ({})", it.initiator.escape_default()))?;
            export.map_or(Ok(()), |export| write!(f, ", export {export}"))
        });
        _ = writeln!(log, "{}{names}: {cause}", self.origin);
    }
}

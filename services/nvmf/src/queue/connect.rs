//! Connect: making a controller, or adding a queue to one.

use core::ffi::CStr;
use core::fmt;
use core::time::Duration;

use bareib_storage::{ExportId, QualifiedName, Refusal, Registrant, is_spelling_of};

use super::request::RequestId;
use super::{Phase, Queue};
use crate::authentication::{self, Verdict};
use crate::context::Context;
use crate::controller::{Attributes, Controller, Names};
use crate::wire::{Command, DISCOVERY_NAME, Status, field, u16_at};
use crate::{DISCOVERY_PORT, subsystem_name};

pub(super) const DATA_BYTES: usize = 1024;
/// Where the fields of its data are.
const CONTROLLER_FIELD: usize = 16;
const SUBSYSTEM_FIELD: usize = 256;
const HOST_FIELD: usize = 512;
/// And those of the command.
const QUEUE_FIELD: usize = 42;
const SIZE_FIELD: usize = 44;

const ANY_CONTROLLER: u16 = 0xffff;
const LAST_CONTROLLER_ID: u16 = 0xffef;
const NO_FLOW_CONTROL: u8 = 1 << 2;
const AUTHENTICATION_REQUIRED: u64 = 1 << 17;
/// How long a Connect waits for the queue that had its ID to end and to drain.
const REUSE_WAIT: Duration = Duration::from_secs(2);
/// How long a host that has been refused has to take the answer.
const LINGER: Duration = Duration::from_secs(1);

/// Why a queue is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Failure {
    #[error("its Connect has an unknown format")]
    Format,
    #[error("its {0} is not valid")]
    Command(&'static str, usize),
    #[error("its {0} is not valid")]
    Data(&'static str, usize),
    #[error("there is no such subsystem")]
    NoSubsystem,
    #[error("port 8009 is for discovery alone")]
    OnlyDiscovery,
    #[error("it has no such controller, or that is not enabled")]
    NoController,
    #[error("its queue ID is in use")]
    QueueInUse,
    #[error(transparent)]
    Storage(#[from] Refusal),
    #[error(transparent)]
    Authentication(authentication::Failure),
}

impl Failure {
    /// The status, and the result that says which parameter is meant. A failure that may pass has
    /// no DNR bit, so that the host goes on trying.
    fn answer(self) -> (Status, u64) {
        let in_data = |offset: usize| 1 << 16 | offset as u64;
        match self {
            Self::Format => (Status::CONNECT_FORMAT, 0),
            Self::Command(_, offset) => (Status::CONNECT_PARAMETER, offset as u64),
            Self::Data(_, offset) => (Status::CONNECT_PARAMETER, in_data(offset)),
            // A peer does not learn of an export that is not for it.
            Self::NoSubsystem
            | Self::OnlyDiscovery
            | Self::Storage(Refusal::Address | Refusal::Transport) => {
                (Status::CONNECT_PARAMETER, in_data(SUBSYSTEM_FIELD))
            }
            Self::NoController => (Status::CONNECT_CONTROLLER, in_data(CONTROLLER_FIELD)),
            Self::QueueInUse => (Status::QUEUE_IN_USE, 0),
            Self::Storage(Refusal::Host) | Self::Authentication(_) => (Status::CONNECT_HOST, 0),
            Self::Storage(_) => (Status::CONNECT_BUSY, 0),
        }
    }
}

fn read_names(data: &[u8]) -> Result<Names, Failure> {
    let name = |what, offset: usize| {
        let text =
            CStr::from_bytes_until_nul(&data[offset..][..256]).ok().and_then(|it| it.to_str().ok());
        let text = text.filter(|it| !it.is_empty() && !it.contains(char::is_control));
        text.and_then(|it| QualifiedName::try_from(it).ok()).ok_or(Failure::Data(what, offset))
    };
    Ok(Names {
        host_id: field(data, 0),
        host: name("host NQN", HOST_FIELD)?,
        subsystem: name("subsystem NQN", SUBSYSTEM_FIELD)?,
    })
}

impl Queue {
    /// Carries out a Connect whose data has come, or holds it.
    #[cold]
    pub(super) fn connect(&mut self, context: &mut Context<'_>, id: RequestId) {
        if self.phase != Phase::Unconnected || self.held_connect.is_some() {
            return self.fail(context, id, Status::SEQUENCE_ERROR);
        }
        let request = &self.requests[id.index()];
        let (command, controller_id) = (request.command, u16_at(request.data(), CONTROLLER_FIELD));
        let names = read_names(request.data());
        let outcome =
            names.clone().and_then(|names| self.bind(context, &command, controller_id, names));
        // A host can close a queue and connect it again faster than we hear of the first.
        if outcome == Err(Failure::QueueInUse)
            && context.now < *self.wait_until.get_or_insert(context.now + REUSE_WAIT)
        {
            self.held_connect = Some(id);
            return context.target.pending.insert(self.index);
        }
        self.wait_until = None;
        match outcome {
            Ok(result) => {
                self.requests[id.index()].result = result;
                self.finish(context, id);
            }
            Err(failure) => {
                let (status, result) = failure.answer();
                self.requests[id.index()].result = result;
                self.fail(context, id, status);
                self.refuse(context, failure, names.ok());
            }
        }
    }

    /// Acts on how far the host has got with its proof.
    pub(super) fn heed(&mut self, context: &mut Context<'_>, verdict: Verdict) {
        let outcome = match (verdict, self.phase) {
            (Verdict::Proven, Phase::Unproven) => self.admit(context),
            (Verdict::Failed(failure), Phase::Unproven | Phase::Ready) => {
                Err(Failure::Authentication(failure))
            }
            _ => Ok(()),
        };
        if let Err(failure) = outcome {
            let names = context.target.controller(self.controller_index()).names.clone();
            self.refuse(context, failure, Some(names));
        }
    }

    /// Returns the result of the Connect.
    fn bind(
        &mut self,
        context: &mut Context<'_>,
        command: &Command,
        controller_id: u16,
        names: Names,
    ) -> Result<u64, Failure> {
        let [format, id, size] =
            [40, QUEUE_FIELD, SIZE_FIELD].map(|offset| u16_at(&command.0, offset));
        if format != 0 {
            return Err(Failure::Format);
        } else if !(1..self.requests.len()).contains(&size.into()) {
            return Err(Failure::Command("queue size", SIZE_FIELD));
        }
        let export = self.find_export(context, &names)?;
        let index = match id {
            0 if controller_id != ANY_CONTROLLER => {
                return Err(Failure::Data("controller ID", CONTROLLER_FIELD));
            }
            0 => self.make_controller(context, names, export, command.dword(12))?,
            _ => self.find_controller(context, controller_id, &names, id)?,
        };
        let controller = context.target.controller(index);
        controller.queues[usize::from(id)] = Some(self.index);
        let result = u64::from(controller.id);
        (self.controller, self.id, self.entries, self.phase) =
            (Some(index), id, size + 1, Phase::Unproven);
        self.head = (command.0[46] & NO_FLOW_CONTROL == 0).then_some(1);
        let export = export.map(|id| context.storage.export(id));
        self.block_shift =
            export.and_then(|it| it.disk()).map_or(0, |disk| disk.block_bytes.ilog2());
        if export.is_some_and(|it| it.dhchap().is_some()) {
            return Ok(result | AUTHENTICATION_REQUIRED);
        }
        self.admit(context).map(|()| result)
    }

    /// `None` for discovery.
    fn find_export(
        &self,
        context: &Context<'_>,
        names: &Names,
    ) -> Result<Option<ExportId>, Failure> {
        if names.subsystem == DISCOVERY_NAME {
            return Ok(None);
        } else if self.origin.local.port() == DISCOVERY_PORT {
            return Err(Failure::OnlyDiscovery);
        }
        let node = context.storage.node_name().ok_or(Refusal::Unavailable)?;
        let mut exports = context.storage.exports().iter();
        let export =
            exports.find(|it| is_spelling_of(&names.subsystem, &subsystem_name(node, it.name())));
        let export = export.ok_or(Failure::NoSubsystem)?;
        export.admits(self.origin.transport, self.origin.peer)?;
        export.admits_host(&names.host)?;
        export.obstacle().map_or(Ok(Some(export.id())), |_| Err(Refusal::Unavailable.into()))
    }

    fn make_controller(
        &self,
        context: &mut Context<'_>,
        names: Names,
        export: Option<ExportId>,
        keep_alive_ms: u32,
    ) -> Result<usize, Failure> {
        if export.is_some() {
            context.storage.check_slot(self.origin.peer)?;
            // It will need an I/O queue too.
            if context.queues_promised_to(&self.origin) + 2
                > context.target.usage(self.origin.transport).share()
            {
                return Err(Refusal::ShareUsed.into());
            }
        }
        let target = &mut *context.target;
        // There are far more IDs than controllers.
        let id = loop {
            target.last_controller_id = target.last_controller_id % LAST_CONTROLLER_ID + 1;
            if target.controllers.iter().flatten().all(|it| it.id != target.last_controller_id) {
                break target.last_controller_id;
            }
        };
        let mut controller = Controller::new(context.now, id, self.origin, names, export);
        if let Some(export) = export.map(|id| context.storage.export(id)) {
            (controller.events.namespace, controller.rules_version) =
                (Attributes::of(export), export.rules_version());
        }
        target.controllers[self.index] = Some(controller);
        target.counters.nvmf_controllers += 1;
        context.set_keep_alive(self.index, keep_alive_ms);
        Ok(self.index)
    }

    fn find_controller(
        &self,
        context: &mut Context<'_>,
        controller_id: u16,
        names: &Names,
        id: u16,
    ) -> Result<usize, Failure> {
        let is_meant = |it: &Controller| {
            (it.id, &it.names, it.origin.transport) == (controller_id, names, self.origin.transport)
                && it.client.is_some()
                && it.is_enabled()
                && !it.has_ended
        };
        let index =
            context.target.controllers.iter().position(|it| it.as_ref().is_some_and(is_meant));
        let index = index.ok_or(Failure::NoController)?;
        let controller = context.target.controller(index);
        // A host that has not asked for a number of queues has one.
        if usize::from(id) > controller.io_queues.max(1) {
            return Err(Failure::Command("queue ID", QUEUE_FIELD));
        }
        controller.queues[usize::from(id)].map_or(Ok(index), |_| Err(Failure::QueueInUse))
    }

    /// Lets in a host that has proved all that it must. Only now does it take a slot of the export's.
    fn admit(&mut self, context: &mut Context<'_>) -> Result<(), Failure> {
        let controller = context.target.controller(self.controller_index());
        if let (Some(export), 0) = (controller.export, self.id) {
            let client = context.storage.attach(export, self.origin.transport, self.origin.peer)?;
            context.storage.set_local_address(&client, self.origin.local.ip());
            context.storage.identify(&client, &controller.names.host);
            // Hosts without an identifier would all pass for one registrant.
            if controller.names.host_id != [0; 16] {
                context.storage.set_registrant(&client, Registrant::nvme(controller.names.host_id));
            }
            controller.client = Some(client);
            context.review_fences();
        }
        (self.phase, self.due) = (Phase::Ready, None);
        Ok(())
    }

    fn refuse(&mut self, context: &mut Context<'_>, failure: Failure, names: Option<Names>) {
        (self.phase, self.due) = (Phase::Refused, Some(context.now + LINGER));
        let counters = &mut context.target.counters;
        *match failure {
            Failure::Authentication(_) => &mut counters.nvmf_authentication_failures,
            Failure::Storage(Refusal::TooManyClients | Refusal::ShareUsed) => {
                &mut counters.nvmf_no_room
            }
            _ => &mut counters.nvmf_connects_refused,
        } += 1;
        let who = fmt::from_fn(|f| {
            names.iter().try_for_each(|it| {
                write!(f, " ({} to {})", it.host.escape_default(), it.subsystem.escape_default())
            })
        });
        context.log(&self.origin, format_args!("refused: {failure}{who}"));
    }
}

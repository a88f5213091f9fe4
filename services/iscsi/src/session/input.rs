//! Sorting the PDUs that arrive.

use bareib_scsi::{DeliveryFailure, TaskId};

use super::output::Payload;
use super::{Context, End, Others, Phase, Session};
use crate::login::Failure;
use crate::pdu::{Field, HEADER_BYTES, Header, NO_TAG, flag, opcode};

/// Why a PDU is rejected (RFC 7143, 11.17.1).
#[derive(Clone, Copy)]
pub(super) enum Reason {
    DataDigest = 0x02,
    Snack = 0x03,
    ProtocolError = 0x04,
    NotSupported = 0x05,
    TooManyImmediate = 0x06,
    InvalidField = 0x09,
    OutOfResources = 0x0a,
}

/// What is done with the PDU that is arriving.
#[derive(Clone, Copy)]
pub(super) enum Intake {
    Ignored,
    Rejected(Reason),
    Login,
    Text,
    Ping,
    Management,
    Logout,
    /// A command, or a Data-Out.
    Data(TaskId),
}

impl Session {
    /// Whether it takes another PDU now.
    #[inline]
    pub(crate) fn is_listening(&self) -> bool {
        matches!(self.phase, Phase::Login | Phase::FullFeature)
            && self.reply.is_none()
            && self.management.has_room()
    }

    /// Takes a header whose digest is right. Returns whether the rest of the PDU is wanted.
    pub(crate) fn begin_pdu(&mut self, context: &mut Context<'_>, request: &Header) -> bool {
        self.request = *request;
        let is_too_long = request.data_bytes() > self.parameters.receive_segment_bytes as usize;
        let sorted = match (self.phase, request.opcode()) {
            (Phase::Login, opcode::LOGIN) if !is_too_long => Ok(Intake::Login),
            (Phase::Login, kind) => {
                let is_login = kind == opcode::LOGIN;
                let failure = if is_login { Failure::TooLong } else { Failure::NotLogin };
                if is_login || self.login.has_begun() {
                    self.refuse_login(context, failure);
                } else {
                    self.end(context, End::Refused(failure));
                }
                return false;
            }
            _ if is_too_long => Err("a PDU longer than MaxRecvDataSegmentLength"),
            _ => self.sort(context, request),
        };
        match sorted {
            Ok(intake) => self.intake = intake,
            Err(what) => {
                self.reject(context, Reason::ProtocolError);
                self.leave(context, End::Violation(what));
            }
        }
        sorted.is_ok()
    }

    /// Takes the next piece of the PDU's data. Returns `false` if that must be offered again later.
    #[inline]
    pub(crate) fn take_data(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> bool {
        match (self.intake, &self.nexus) {
            (Intake::Data(task), Some(nexus)) => {
                return self.tasks.fill(context, nexus, task, bytes);
            }
            (Intake::Login | Intake::Text, _) => self.request_text.extend(bytes),
            (Intake::Ping, _) => self.echo.extend(bytes),
            _ => {}
        }
        true
    }

    /// Acts on the PDU. `is_intact` says whether its data digest, if it has one, is right.
    pub(crate) fn end_pdu(
        &mut self,
        context: &mut Context<'_>,
        others: &mut Others<'_>,
        is_intact: bool,
    ) {
        (self.heard_at, self.is_pinged) = (context.now, false);
        if !is_intact {
            self.reject(context, Reason::DataDigest);
            // Any other request would have to be sent again, which needs a higher recovery level.
            if self.request.opcode() != opcode::DATA_OUT {
                return self.leave(context, End::Digest("data"));
            }
        }
        match (self.intake, &self.nexus) {
            (Intake::Data(task), Some(nexus)) => {
                let failure = (!is_intact).then_some(DeliveryFailure::Checksum);
                self.tasks.end_pdu(context, nexus, task, self.request.has(flag::FINAL), failure);
            }
            (Intake::Ignored | Intake::Data(_), _) => {}
            (Intake::Login, _) => self.answer_login(context, others),
            // A request that is rejected does not use up its number (RFC 7143, 7.3).
            _ => match self.answer_request(context, others) {
                Ok(()) => self.numbers.accept(&self.request),
                Err(reason) => self.reject(context, reason),
            },
        }
    }

    fn answer_request(
        &mut self,
        context: &mut Context<'_>,
        others: &mut Others<'_>,
    ) -> Result<(), Reason> {
        match self.intake {
            Intake::Rejected(reason) => return Err(reason),
            Intake::Text => return self.answer_text(context),
            Intake::Logout => return self.answer_logout(context),
            Intake::Ping => self.answer_ping(),
            Intake::Management => self.manage(context, others),
            Intake::Ignored | Intake::Login | Intake::Data(_) => {}
        }
        Ok(())
    }

    fn reject(&mut self, context: &mut Context<'_>, reason: Reason) {
        context.counters.iscsi_rejects += 1;
        self.echo.clear();
        self.echo.extend(&self.request.0);
        let header = Header::new(opcode::REJECT, flag::FINAL, NO_TAG).with_code(reason as u8);
        self.reply = Some((header, Payload::Echo(HEADER_BYTES)));
    }

    /// An error names what was sent, and ends the session.
    fn sort(
        &mut self,
        context: &mut Context<'_>,
        request: &Header,
    ) -> Result<Intake, &'static str> {
        let has_tag = request.task_tag() != NO_TAG;
        let intake = match (request.opcode(), &self.nexus) {
            (opcode::DATA_OUT, Some(_)) => {
                let task = self.tasks.begin_data_out(request);
                context.counters.iscsi_stray_data += u64::from(task.is_none());
                return Ok(task.map_or(Intake::Ignored, Intake::Data));
            }
            (opcode::LOGIN, _) => return Err("a login within its session"),
            (opcode::SNACK, _) if self.origin.is_rdma() => Intake::Rejected(Reason::ProtocolError),
            (opcode::SNACK, _) => Intake::Rejected(Reason::Snack),
            // The answer to our ping, or an update of ExpStatSN.
            (opcode::NOP_OUT, _) if !has_tag => return Ok(Intake::Ignored),
            (opcode::COMMAND..=opcode::LOGOUT, _) if !has_tag => {
                Intake::Rejected(Reason::InvalidField)
            }
            (opcode::COMMAND, Some(nexus))
                if request.is_immediate() && context.scsi.room(nexus) <= self.numbers.window() =>
            {
                Intake::Rejected(Reason::TooManyImmediate)
            }
            (opcode::COMMAND, Some(nexus)) => {
                if self.numbers.is_due(request) {
                    self.numbers.accept(request);
                    let task = self.tasks.start(
                        context,
                        nexus,
                        (request, self.remote),
                        &self.parameters,
                    )?;
                    return Ok(task.map_or(Intake::Ignored, Intake::Data));
                }
                context.counters.iscsi_out_of_sequence += 1;
                return Ok(Intake::Ignored);
            }
            (opcode::MANAGEMENT, Some(_)) => Intake::Management,
            (opcode::NOP_OUT, Some(_)) => Intake::Ping,
            (opcode::TEXT, _) => Intake::Text,
            (opcode::LOGOUT, _) => Intake::Logout,
            // A discovery session takes only text and its logout (RFC 7143, 4.3).
            (opcode::NOP_OUT..=opcode::DATA_OUT, None) => Intake::Rejected(Reason::ProtocolError),
            _ => Intake::Rejected(Reason::NotSupported),
        };
        if !matches!(intake, Intake::Rejected(_)) && !self.numbers.is_due(request) {
            context.counters.iscsi_out_of_sequence += 1;
            return Ok(Intake::Ignored);
        }
        match intake {
            Intake::Ping => self.echo.clear(),
            Intake::Text if request.get(Field::TRANSFER_TAG) == NO_TAG => self.request_text.clear(),
            _ => {}
        }
        Ok(intake)
    }
}

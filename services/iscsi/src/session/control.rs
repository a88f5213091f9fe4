//! Answering logins, pings and logouts.

use bareib_scsi::{InitiatorPort, TASK_WINDOW};

use super::input::Reason;
use super::output::Payload;
use super::{Context, End, Others, Session};
use crate::login::Failure;
use crate::pdu::{Field, Header, NO_TAG, flag, opcode};

impl Session {
    pub(super) fn answer_login(&mut self, context: &mut Context<'_>, others: &mut Others<'_>) {
        match self.advance_login(context, others) {
            Ok(flags) => {
                let handle = self.login.outcome().map_or(0, |_| self.handle);
                let text = Payload::Text { start: 0, end: self.reply_text.bytes().len() };
                self.reply = Some((self.login_response(flags, handle), text));
            }
            Err(failure) => self.refuse_login(context, failure),
        }
    }

    pub(super) fn refuse_login(&mut self, context: &mut Context<'_>, failure: Failure) {
        let header = self.login_response(0, 0).with_login_status(failure.status());
        self.reply = Some((header, Payload::None));
        self.leave(context, End::Refused(failure));
    }

    pub(super) fn answer_ping(&mut self) {
        let header = Header::new(opcode::NOP_IN, flag::FINAL, self.request.task_tag())
            .with_lun(self.request.lun())
            .with(Field::TRANSFER_TAG, NO_TAG);
        let bytes = self.echo.bytes().len().min(self.parameters.send_segment_bytes as usize);
        self.reply = Some((header, Payload::Echo(bytes)));
    }

    /// RFC 7143, 11.14 and 11.15.
    pub(super) fn answer_logout(&mut self, context: &mut Context<'_>) -> Result<(), Reason> {
        const CLOSE_SESSION: u8 = 0;
        const CLOSE_CONNECTION: u8 = 1;
        const RECOVER_CONNECTION: u8 = 2;
        const CLOSED: u8 = 0;
        const NO_SUCH_CONNECTION: u8 = 1;
        const NO_RECOVERY: u8 = 2;

        let code = match self.request.function() {
            CLOSE_SESSION => CLOSED,
            _ if !self.has_export() => return Err(Reason::ProtocolError),
            CLOSE_CONNECTION if self.request.connection_id() == self.connection_id => CLOSED,
            CLOSE_CONNECTION => NO_SUCH_CONNECTION,
            RECOVER_CONNECTION => NO_RECOVERY,
            _ => return Err(Reason::InvalidField),
        };
        let header = Header::new(opcode::LOGOUT_RESPONSE, flag::FINAL, self.request.task_tag());
        self.reply = Some((header.with_code(code), Payload::None));
        if code == CLOSED {
            self.nexus.iter().for_each(|nexus| context.scsi.log_out(nexus));
            self.leave(context, End::Logout);
        }
        Ok(())
    }

    fn advance_login(
        &mut self,
        context: &mut Context<'_>,
        others: &mut Others<'_>,
    ) -> Result<u8, Failure> {
        self.numbers.begin(&self.request);
        if !self.login.has_begun() {
            self.connection_id = self.request.connection_id();
            self.numbers.connect(&self.request);
        }
        self.reply_text.clear();
        let machine = (self.origin, &*context.storage, context.entropy);
        let flags =
            self.login.answer(&self.request, &self.request_text, &mut self.reply_text, machine)?;
        if !self.request.has(flag::CONTINUE) {
            self.request_text.clear();
        }
        if self.login.outcome().is_some() {
            self.attach(context, others)?;
            context.counters.iscsi_logins += 1;
            context.counters.iser_logins += u64::from(self.origin.is_rdma());
        }
        Ok(flags)
    }

    /// Takes the export, in place of any earlier session of the same port. The initiator has proved
    /// itself by now, so a stranger cannot end another's session.
    fn attach(
        &mut self,
        context: &mut Context<'_>,
        others: &mut Others<'_>,
    ) -> Result<(), Failure> {
        let identity = self.login.identity.as_ref().ok_or(Failure::Missing("InitiatorName"))?;
        // Discovery needs no proof, so it replaces only one between the same addresses.
        let is_twin = |it: &&mut Session| {
            let is_same_path = it.origin == self.origin && it.local == self.local;
            it.login.identity == self.login.identity && (it.has_export() || is_same_path)
        };
        others.logged_in().filter(is_twin).for_each(|it| it.end(context, End::Reinstated));
        let Some(export) = identity.export else { return Ok(()) };
        let port = InitiatorPort::iscsi(&identity.initiator, identity.isid);
        let port = port.ok_or(Failure::BadValue("InitiatorName"))?;
        let client = context.storage.attach(export, self.origin.transport, self.origin.peer)?;
        context.storage.set_local_address(&client, self.local.ip());
        let nexus =
            self.nexus.insert(context.scsi.open(context.storage, client, port, TASK_WINDOW));
        if self.numbers.is_resumed() {
            context.scsi.resume(context.now, context.storage, nexus);
        }
        Ok(())
    }

    fn login_response(&self, flags: u8, handle: u16) -> Header {
        Header::new(opcode::LOGIN_RESPONSE, flags, self.request.task_tag())
            .with_session(self.request.isid(), handle)
    }
}

//! Task management (RFC 7143, 11.5 and 11.6).

use bareib_scsi::{Function, FunctionResponse, Lun, MAX_FUNCTIONS};

use super::{Context, End, Others, Session};
use crate::pdu::{Field, Header, flag, opcode};

const ABORT_TASK: u8 = 1;
const ABORT_TASK_SET: u8 = 2;
const CLEAR_TASK_SET: u8 = 4;
const LOGICAL_UNIT_RESET: u8 = 5;
const WARM_RESET: u8 = 6;
const COLD_RESET: u8 = 7;
const TASK_REASSIGN: u8 = 8;

#[derive(Clone, Copy)]
enum Answer {
    Complete = 0,
    NoSuchTask = 1,
    NoSuchUnit = 2,
    NoReassignment = 4,
    NotSupported = 5,
    Rejected = 255,
}

impl From<FunctionResponse> for Answer {
    fn from(response: FunctionResponse) -> Self {
        match response {
            FunctionResponse::Complete => Self::Complete,
            FunctionResponse::NoSuchTask => Self::NoSuchTask,
            FunctionResponse::NoSuchUnit => Self::NoSuchUnit,
            _ => Self::Rejected,
        }
    }
}

#[derive(Default)]
pub(super) struct Management {
    /// Unlike other replies, these must not overtake the end of a task that is being sent.
    answers: heapless::Deque<(u32, Answer), MAX_FUNCTIONS>,
    /// The request whose answer is the session's last PDU.
    cold_reset_tag: Option<u32>,
}

impl Management {
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        !self.answers.is_full()
    }

    #[inline]
    pub(super) fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }
}

impl Session {
    pub(super) fn manage(&mut self, context: &mut Context<'_>, others: &mut Others<'_>) {
        if let Some(answer) = self.begin_function(context, others) {
            let pushed = self.management.answers.push_back((self.request.task_tag(), answer));
            debug_assert!(pushed.is_ok(), "a request is read only while there is room");
        }
    }

    /// The next answer that was known at once.
    pub(super) fn next_answer(&mut self, context: &mut Context<'_>) -> Option<Header> {
        let (tag, answer) = self.management.answers.pop_front()?;
        Some(self.answer(context, tag, answer))
    }

    /// An answer that had to wait for the drive.
    pub(super) fn late_answer(
        &mut self,
        context: &mut Context<'_>,
        tag: u32,
        response: FunctionResponse,
    ) -> Header {
        self.answer(context, tag, response.into())
    }

    fn answer(&mut self, context: &mut Context<'_>, tag: u32, answer: Answer) -> Header {
        if self.management.cold_reset_tag == Some(tag) {
            self.leave(context, End::ColdReset);
        }
        Header::new(opcode::MANAGEMENT_RESPONSE, flag::FINAL, tag).with_code(answer as u8)
    }

    fn begin_function(
        &mut self,
        context: &mut Context<'_>,
        others: &mut Others<'_>,
    ) -> Option<Answer> {
        let (request, nexus) = (&self.request, self.nexus.as_ref()?);
        let function = match request.function() {
            ABORT_TASK => Function::AbortTask(request.get(Field::REFERENCED_TAG)),
            ABORT_TASK_SET => Function::AbortTaskSet,
            CLEAR_TASK_SET => Function::ClearTaskSet,
            LOGICAL_UNIT_RESET => Function::LogicalUnitReset,
            WARM_RESET | COLD_RESET => Function::TargetReset,
            TASK_REASSIGN => return Some(Answer::NoReassignment),
            _ => return Some(Answer::NotSupported),
        };
        let (tag, lun) = (request.task_tag(), Lun(u64::from_be_bytes(request.lun())));
        let response = context.scsi.manage(context.storage, nexus, tag, lun, function);
        if request.function() == COLD_RESET && response != Some(FunctionResponse::Rejected) {
            self.management.cold_reset_tag = Some(tag);
            for other in others.logged_in() {
                if other.nexus.as_ref().is_some_and(|it| it.export() == nexus.export()) {
                    other.end(context, End::ColdReset);
                }
            }
        }
        // An initiator may abort a command that it has numbered, but never sent.
        let aborted = request.get(Field::REF_CMD_SN);
        let is_earlier = (request.get(Field::CMD_SN).wrapping_sub(aborted) as i32) > 0;
        match response? {
            FunctionResponse::NoSuchTask if is_earlier && self.numbers.waive(aborted) => {
                Some(Answer::Complete)
            }
            response => Some(response.into()),
        }
    }
}

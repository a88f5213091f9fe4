//! One console's command, from when it has been entered until it has ended.

use super::editor::Line;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Idle,
    /// It starts once its service has no other command pending.
    Entered,
    /// It is pending with the service that has this tag.
    Running(u32),
    /// The same, but it is to be interrupted.
    Abandoned(u32),
    /// Only a remote console keeps an exit status, until its user has it.
    Ended(u8),
}

#[derive(Default)]
pub(crate) struct Job {
    pub(crate) stage: Stage,
    /// `None` if it was too long, or if bytes of it were lost.
    pub(crate) line: Option<Line>,
}

impl Job {
    pub(super) fn enter(&mut self, line: Option<&[u8]>) {
        (self.stage, self.line) = (Stage::Entered, line.and_then(|it| it.try_into().ok()));
    }

    /// Whether it is pending with the service that has this tag.
    pub(crate) fn is_with(&self, service: u32) -> bool {
        matches!(self.stage, Stage::Running(tag) | Stage::Abandoned(tag) if tag == service)
    }
}

//! Progress on standard error: a bar on a terminal, and one line in a log.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::stdio::note;

pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn start(activity: &str, total: usize) -> Self {
        let style = ProgressStyle::with_template("{msg} [{bar:24}] {percent}%")
            .expect("the template is well formed")
            .progress_chars("=> ");
        let bar = ProgressBar::new(total as u64)
            .with_style(style)
            .with_message(activity.to_owned())
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            note(activity);
        }
        bar.tick();
        Self(bar)
    }

    pub(crate) fn set(&self, done: usize) {
        self.0.set_position(done as u64);
    }

    pub(crate) fn advance(&self) {
        self.0.inc(1);
    }
}

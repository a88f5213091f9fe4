//! Applies one text line by line, and finds the line that is to blame for an error.

use super::mistakes::{check_key, is_known, is_repeatable, is_utf16};
use super::words::{Words, lines};
use super::{MAX_KEYS, MAX_TEXT_BYTES, Problem, SettingsError, Target, exports};

pub(super) struct Reader<'a> {
    text: &'a [u8],
    /// The keys so far, each with its line.
    seen: heapless::Vec<(&'a str, u32), MAX_KEYS>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, seen: heapless::Vec::new() }
    }

    pub(super) fn read(&mut self, settings: &mut dyn Target) -> Result<(), SettingsError> {
        if self.text.len() > MAX_TEXT_BYTES {
            return Err(self.error(None, Problem::TooLong));
        }
        lines(self.text).zip(1..).try_for_each(|(line, number)| {
            self.read_line(settings, line, number).map_err(|problem| {
                self.error(Some(number), if is_utf16(line) { Problem::Utf16 } else { problem })
            })
        })
    }

    /// For a problem of the settings as a whole. It has no line if its keys are in an earlier text.
    pub(super) fn blame(&self, problem: Problem) -> SettingsError {
        let (export, culprits) = problem.culprits();
        let own = self.seen.iter().filter_map(|&(key, line)| {
            let mut parts = key.split('.').skip(1);
            let is_own = parts.next()?.eq_ignore_ascii_case(export?.as_str());
            is_own.then(|| (parts.next().unwrap_or(""), line))
        });
        let line_of = |culprit: &&str| {
            let mut keys = own.clone().chain(self.seen.iter().copied());
            keys.find(|(key, _)| key.eq_ignore_ascii_case(culprit))
        };
        let line = culprits.iter().find_map(line_of).or_else(|| own.clone().next());
        self.error(line.map(|(_, line)| line), problem.clone())
    }

    fn error(&self, line: Option<u32>, problem: Problem) -> SettingsError {
        SettingsError { line: line.filter(|_| lines(self.text).nth(1).is_some()), problem }
    }

    fn read_line(
        &mut self,
        settings: &mut dyn Target,
        line: &'a [u8],
        number: u32,
    ) -> Result<(), Problem> {
        let mut words = Words::new(line)?;
        while let Some(key) = words.next_key() {
            let (value, last) = (words.value(key), self.seen.last().copied());
            // A secret with a space in it falls into two words, and so does one that an editor has
            // wrapped. The second must not be shown.
            let may_be_secret = last.is_some_and(|(last, its_line)| {
                exports::is_secret(last) && (its_line == number || value == Ok(None))
            });
            let outcome = check_key(settings, key).and(value).and_then(|value| match value {
                None if is_known(settings, key) && !words.is_at_end() => {
                    Err(Problem::NoEquals(key.into()))
                }
                value => settings.set(key, value),
            });
            outcome.map_err(|it| {
                if may_be_secret && !is_known(settings, key) { it.concealed() } else { it }
            })?;
            if !is_repeatable(key) && self.seen.iter().any(|(it, _)| it.eq_ignore_ascii_case(key)) {
                return Err(Problem::Repeated(key.into()));
            }
            self.seen.push((key, number)).map_err(|_| Problem::TooMany)?;
        }
        Ok(())
    }
}

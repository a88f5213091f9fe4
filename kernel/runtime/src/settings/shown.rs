//! The settings as the `settings` command shows them.

use super::mistakes::is_repeatable;

/// Far more than any appliance's settings, without their comments.
const MAX_BYTES: usize = 32 << 10;
const CUT_SHORT: &str = "# the rest is too long to show\n";

/// A `key=value` line for each setting, in the order in which they were last set.
#[derive(Clone, Default)]
pub(crate) struct Shown(heapless::String<{ MAX_BYTES + CUT_SHORT.len() }>);

/// Whether the value of `key` must not be shown. An application's keys are judged by their names.
pub(super) fn is_confidential(key: &str) -> bool {
    let has = |word: &str| {
        key.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    let last = key.rsplit('.').next().unwrap_or(key);
    let is_public = last.eq_ignore_ascii_case("pkey") || is_repeatable(key);
    !is_public && ["chap", "key", "pass", "secret", "token"].into_iter().any(has)
}

impl Shown {
    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    pub(super) fn note(&mut self, key: &str, value: &str) {
        let is_same =
            |line: &&str| line.split('=').next().is_some_and(|it| it.eq_ignore_ascii_case(key));
        let lines = || self.0.split_inclusive('\n');
        if let Some(old) = lines().find(is_same).filter(|_| !is_repeatable(key)) {
            let start: usize = lines().take_while(|line| !is_same(line)).map(str::len).sum();
            self.0.drain(start..start + old.len());
        }
        // An export's or a pool's own name is no sign of a secret.
        let own = match key.split_once('.') {
            Some((kind, rest))
                if ["export", "pool"].iter().any(|it| it.eq_ignore_ascii_case(kind)) =>
            {
                rest.split_once('.').map_or("", |(_, rule)| rule)
            }
            _ => key,
        };
        let value = if is_confidential(own) { "(secret)" } else { value };
        let quote = match value.contains(char::is_whitespace) {
            true if value.contains('"') => "'",
            true => "\"",
            false => "",
        };
        let line = [key, "=", quote, value, quote, "\n"];
        if self.0.len() + line.map(str::len).iter().sum::<usize>() <= MAX_BYTES {
            line.into_iter().for_each(|part| _ = self.0.push_str(part));
        } else if !self.0.contains(CUT_SHORT) {
            _ = self.0.push_str(CUT_SHORT);
        }
    }
}

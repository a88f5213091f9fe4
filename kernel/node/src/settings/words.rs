//! Splits settings text into keys and values.

use super::Problem;

/// The `key=value` pairs of a text, each with its line.
pub(super) struct Words<'a> {
    rest: &'a str,
    pub(super) line: u32,
}

impl<'a> Words<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1 }
    }

    /// The next key, and its value if an `=` follows it.
    pub(super) fn next_pair(&mut self) -> Result<Option<(&'a str, Option<&'a str>)>, Problem> {
        loop {
            self.skip_blanks();
            match self.rest.chars().next() {
                None => return Ok(None),
                Some('#') => _ = self.take_until(is_line_end),
                Some(end) if is_line_end(end) => {
                    self.line += u32::from(!self.rest.starts_with("\r\n"));
                    self.rest = &self.rest[1..];
                }
                Some(_) => break,
            }
        }
        let key = self.take_until(|it| is_space(it) || it == '=');
        self.skip_blanks();
        let Some(rest) = self.rest.strip_prefix('=') else { return Ok(Some((key, None))) };
        self.rest = rest;
        Ok(Some((key, Some(self.value(key)?))))
    }

    fn value(&mut self, key: &str) -> Result<&'a str, Problem> {
        let is_spaced = !self.skip_blanks().is_empty();
        if let Some(quote) = self.rest.chars().next().filter(|it| matches!(it, '"' | '\'')) {
            self.rest = &self.rest[1..];
            let value = self.take_until(|it| it == quote || is_line_end(it));
            self.rest =
                self.rest.strip_prefix(quote).ok_or_else(|| Problem::OpenQuote(key.into()))?;
            return Ok(value);
        }
        let value = self.take_until(is_space);
        // In `name= ip=...`, the second word is the next setting and not the first one's value.
        Ok(if is_spaced && (value.contains('=') || value.starts_with('#')) { "" } else { value })
    }

    fn skip_blanks(&mut self) -> &'a str {
        self.take_until(|it| !is_space(it) || is_line_end(it))
    }

    fn take_until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

fn is_line_end(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

/// A byte order mark counts, wherever joining two files has left it, and so does a boot loader's
/// padding.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\0')
}

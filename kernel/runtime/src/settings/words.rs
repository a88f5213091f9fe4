//! Splits settings text into lines, and those into keys and values.

use super::Problem;
use super::exports::is_secret;
use super::mistakes::{check_secret, is_free_text, is_repeatable, is_typographic_quote};

/// The lines of `text`, whichever way they end.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unix = text.split(|&byte| byte == b'\n');
    unix.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
}

/// The `key=value` pairs of one line.
#[derive(Clone)]
pub(super) struct Words<'a> {
    rest: &'a str,
}

impl<'a> Words<'a> {
    /// Only a comment may hold bytes that are not UTF-8, or the character that a decoder has put in
    /// their place.
    pub(super) fn new(line: &'a [u8]) -> Result<Self, Problem> {
        let valid = line.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let words = Self { rest: valid.split(char::REPLACEMENT_CHARACTER).next().unwrap_or("") };
        match words.rest.len() == line.len() || words.clone().ends_in_comment() {
            true => Ok(words),
            false => Err(Problem::NotText),
        }
    }

    pub(super) fn next_key(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        (!self.is_at_end()).then(|| self.take_key())
    }

    /// The value of the key just taken, if an `=` follows that.
    pub(super) fn value(&mut self, key: &str) -> Result<Option<&'a str>, Problem> {
        let Some(rest) = self.rest.strip_prefix('=') else { return Ok(None) };
        self.rest = rest;
        let is_spaced = !self.skip_blanks().is_empty();
        // In `name= ip=...`, the second word is the next setting and not the first one's value. No
        // key has a colon, so `chap = user:c2VjcmV0==` is one setting.
        let word = self.clone().take_until(is_space);
        let is_setting = word.split_once('=').is_some_and(|(start, _)| !start.contains(':'));
        match self.rest.chars().next() {
            Some(quote @ ('"' | '\'')) => self.quoted(key, quote).map(Some),
            _ if is_spaced && (is_setting || self.is_at_end()) => Ok(Some("")),
            _ => self.unquoted(key).map(Some),
        }
    }

    /// Whether nothing but a comment is left.
    pub(super) fn is_at_end(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with('#')
    }

    fn ends_in_comment(mut self) -> bool {
        while let Some(key) = self.next_key() {
            // A mistake here is reported when the line is read.
            _ = self.value(key);
        }
        self.rest.starts_with('#')
    }

    fn quoted(&mut self, key: &str, quote: char) -> Result<&'a str, Problem> {
        self.rest = &self.rest[1..];
        let value = self.take_until(|it| it == quote);
        match self.rest.strip_prefix(quote) {
            Some(rest) => self.rest = rest,
            None if value.contains(is_typographic_quote) => {
                return Err(Problem::TypographicQuote(key.into()));
            }
            None => return Err(Problem::OpenQuote(key.into())),
        }
        check_secret(key, value, true).map(|()| value)
    }

    fn unquoted(&mut self, key: &str) -> Result<&'a str, Problem> {
        let value = match () {
            () if is_free_text(key) => self.take_until(is_space),
            () if is_repeatable(key) => self.phrase(Self::continues_public_key),
            () => self.phrase(Self::continues),
        };
        self.skip_blanks();
        if value.starts_with(is_typographic_quote) {
            Err(Problem::TypographicQuote(key.into()))
        } else if value.ends_with(',') && !is_free_text(key) {
            Err(Problem::TrailingComma(key.into()))
        } else if value.ends_with([',', ';']) && is_secret(key) && !self.is_at_end() {
            Err(Problem::SeparatorAfterSecret(key.into()))
        } else {
            check_secret(key, value, false).map(|()| value)
        }
    }

    /// A word, with those after it that belong to it, as in `nvme0, ro` and `ram: 64 MiB`.
    fn phrase(&mut self, continues: fn(&Self, &str) -> bool) -> &'a str {
        let start = self.rest;
        loop {
            self.take_until(is_space);
            let phrase = &start[..start.len() - self.rest.len()];
            let mut ahead = self.clone();
            ahead.skip_blanks();
            if !continues(&ahead, phrase) {
                return phrase;
            }
            *self = ahead;
        }
    }

    /// Whether the next word is a part of the value that starts with `phrase`.
    fn continues(&self, phrase: &str) -> bool {
        let mut ahead = self.clone();
        let word = ahead.take_key();
        if self.is_at_end() || ahead.rest.starts_with('=') {
            return false;
        }
        let (kind, number) = phrase.split_once(':').unwrap_or(("ram", phrase));
        let is_kind = |name: &str| kind.eq_ignore_ascii_case(name);
        let is_number = number.trim_start().chars().all(|it| it.is_ascii_digit() || it == '.');
        let is_unit = word.chars().take_while(|&it| it != ',').all(char::is_alphabetic);
        phrase.ends_with(',')
            || word.starts_with(',')
            || (number.is_empty() && (is_kind("ram") || is_kind("serial")))
            || (is_kind("ram") && is_number && is_unit)
    }

    /// Whether the next word is a public key's data or a part of its comment, and no setting.
    fn continues_public_key(&self, _: &str) -> bool {
        let mut ahead = self.clone();
        !self.is_at_end() && (ahead.take_key().starts_with("AAAA") || !ahead.rest.starts_with('='))
    }

    fn take_key(&mut self) -> &'a str {
        let key = self.take_until(|it| is_space(it) || it == '=');
        self.skip_blanks();
        key
    }

    fn skip_blanks(&mut self) -> &'a str {
        self.take_until(|it| !is_space(it))
    }

    fn take_until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

/// A byte order mark counts, wherever joining two files has left it, and so does a boot loader's
/// padding.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\0')
}

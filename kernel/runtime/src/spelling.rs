//! What a user typed, in error messages.

use core::fmt::{self, Write};

const MAX_EXCERPT_BYTES: usize = 44;
/// A longer word is never suggested.
const MAX_KNOWN_BYTES: usize = 31;

/// The start of a user's text, made safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    text: heapless::String<MAX_EXCERPT_BYTES, u8>,
    is_cut: bool,
}

impl From<&str> for Excerpt {
    fn from(whole: &str) -> Self {
        let start = &whole[..whole.floor_char_boundary(MAX_EXCERPT_BYTES)];
        Self { text: start.try_into().unwrap_or_default(), is_cut: start.len() < whole.len() }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('`')?;
        for character in self.text.chars() {
            f.write_char(if is_invisible(character) { '?' } else { character })?;
        }
        f.write_str(if self.is_cut { "...`" } else { "`" })
    }
}

/// Whether it shows as nothing: a control character, or a hint for line breaks or for direction
/// that came along with text pasted from a web page.
pub(crate) fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// The known word that a typed one was probably meant to be, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Suggestion(Option<&'static str>);

impl Suggestion {
    pub(crate) fn among(typed: &str, known: impl IntoIterator<Item = &'static str>) -> Self {
        let scored = known
            .into_iter()
            .filter(|word| word.len() <= MAX_KNOWN_BYTES)
            .map(|word| (distance(typed, word), word));
        let close = scored.filter(|&(edits, word)| edits <= word.len().div_ceil(2).min(3));
        Self(close.min().map(|(_, word)| word))
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |word| write!(f, " (did you mean `{word}`?)"))
    }
}

/// How many insertions, deletions and substitutions turn `typed` into the short word `known`.
fn distance(typed: &str, known: &str) -> usize {
    let mut row: heapless::Vec<usize, { MAX_KNOWN_BYTES + 1 }> = (0..=known.len()).collect();
    for typed_byte in typed.bytes() {
        let mut diagonal = row[0];
        row[0] += 1;
        for (column, known_byte) in known.bytes().enumerate() {
            let substituted = diagonal + usize::from(!typed_byte.eq_ignore_ascii_case(&known_byte));
            diagonal = row[column + 1];
            row[column + 1] = substituted.min(diagonal + 1).min(row[column] + 1);
        }
    }
    row[known.len()]
}

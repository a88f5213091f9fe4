//! Recognises the habits of other file formats, and what editors do to text.

use super::{Problem, Target, exports};
use crate::spelling::is_invisible;

/// Whether the value of `key` is taken just as it is typed, with any commas.
pub(super) fn is_free_text(key: &str) -> bool {
    exports::is_secret(key) || key.eq_ignore_ascii_case("name")
}

/// Whether `key` takes a line of an `authorized_keys` file, and so may be given once for each.
pub(super) fn is_repeatable(key: &str) -> bool {
    key.eq_ignore_ascii_case("ssh-key")
}

/// Whether `key` is a setting's, or at least has the form of an export's.
pub(super) fn is_known(settings: &dyn Target, key: &str) -> bool {
    let is_exports = |(start, _): (&str, &str)| {
        ["export", "pool"].iter().any(|it| it.eq_ignore_ascii_case(start))
    };
    settings.has_key(key) || (key.split_once('.').is_some_and(is_exports) && !key.contains(':'))
}

/// What word processors and chat programs put in the place of `"` and `'`, in any language.
pub(super) fn is_typographic_quote(character: char) -> bool {
    matches!(character, '\u{2018}'..='\u{201f}' | '«' | '»' | '‹' | '›' | '′' | '″' | '＂' | '＇')
}

/// Whether every other byte is zero, as for ASCII in UTF-16. It need not have a byte order mark:
/// PowerShell's `>>` appends it to a file in any encoding.
pub(super) fn is_utf16(line: &[u8]) -> bool {
    matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
        || line.windows(4).any(|bytes| matches!(bytes, [1..=0x7f, 0, 1..=0x7f, 0]))
}

/// Refuses a word that cannot be a key. It may be anything, so the problem shows no unknown text.
pub(super) fn check_key(settings: &dyn Target, key: &str) -> Result<(), Problem> {
    let before_colon = key.split_once(':').map(|(start, _)| start);
    Err(match key.chars().next() {
        None => Problem::NoKey,
        Some(',') => Problem::StrayComma,
        Some(';') => Problem::ForeignComment,
        Some('/') if key.starts_with("//") || key.starts_with("/*") => Problem::ForeignComment,
        Some('[') => Problem::Section,
        Some('-') => Problem::Dashes,
        Some('"' | '\'') => Problem::QuotedKey,
        _ => match (before_colon, key.chars().find(|it| !it.is_ascii())) {
            (Some(start), _) if is_known(settings, start) && start.is_ascii() => {
                Problem::Colon(start.into())
            }
            (Some(start), _) if start.is_ascii() => Problem::StrayColon,
            (_, Some(character)) => Problem::ForeignCharacter(character),
            _ => return Ok(()),
        },
    })
}

/// Refuses a secret that is probably not the one that was meant. Since no message shows a secret,
/// nothing else would tell its owner why logins fail.
pub(super) fn check_secret(key: &str, value: &str, is_quoted: bool) -> Result<(), Problem> {
    if !exports::is_secret(key) {
        return Ok(());
    }
    let (user, secret) = value.split_once(':').unwrap_or(("", value));
    let is_wrapped = |part: &str, is_quote: fn(char) -> bool| {
        part.strip_prefix(is_quote).is_some_and(|rest| rest.ends_with(is_quote))
    };
    let is_straight = |it| matches!(it, '"' | '\'');
    // Straight quotes around the whole say that what is within them is meant.
    if [value, user, secret].iter().any(|part| is_wrapped(part, is_typographic_quote))
        || (!is_quoted && value.contains(is_typographic_quote))
    {
        Err(Problem::TypographicQuote(key.into()))
    } else if !is_quoted && is_wrapped(secret, is_straight) {
        Err(Problem::QuotedPart(key.into()))
    } else if value.contains(is_invisible) {
        Err(Problem::Invisible(key.into()))
    } else {
        Ok(())
    }
}

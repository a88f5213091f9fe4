//! Helpers for text and messages.

use std::fmt::Display;

use bareib_node::Settings;

/// The text of a file that a person has saved: UTF-8, or what its byte order mark says. Bytes that
/// are no text become U+FFFD, which may stand in a comment, and which parsers refuse in a value.
pub(crate) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Says that `word` is not one of `known`, and which of them it may have been meant for.
pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let typed = word.to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|_| !typed.is_empty())
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, name)| {
            *distance <= name.len().div_ceil(2)
                || typed.starts_with(*name)
                || name.starts_with(&typed)
        });
    let hint = nearest.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default();
    format!("unknown {what} `{}`{hint} (known: {})", word.escape_debug(), known.join(", "))
}

/// A mistake in the setting `key`, with its line in `settings` as the image would give it.
pub(crate) fn at_setting(settings: &str, key: &str, cause: impl Display) -> String {
    match Settings::line_of(settings, key).filter(|_| settings.contains(['\n', '\r'])) {
        Some(line) => format!("line {line}: {cause}"),
        None => cause.to_string(),
    }
}

/// The last `count` lines of `text` that hold something, indented, each after a line break.
pub(crate) fn last_lines(text: &[u8], count: usize) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    // Firmware and guests send terminal resets, which would wipe the report off the screen.
    let printable = |line: &str| line.replace(|c: char| c.is_control() && c != '\t', "");
    let last = &lines[lines.len().saturating_sub(count)..];
    last.iter().map(|line| format!("\n  | {}", printable(line))).collect()
}

/// `text` as one word of a shell command.
pub(crate) fn shell_word(text: &str) -> String {
    shlex::try_quote(text).expect("neither a path nor a scenario's text holds a NUL").into_owned()
}

/// FNV-1a. Unlike the standard hasher it is the same in every release, as GUIDs must be.
pub(crate) fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_word_is_suggested() {
        let known = ["timeout", "expect"];
        assert!(unknown("key", "Expcet", &known).contains("did you mean `expect`?"));
        assert_eq!(unknown("key", "zzz", &known), "unknown key `zzz` (known: timeout, expect)");
        assert_eq!(unknown("key", "", &known), "unknown key `` (known: timeout, expect)");
    }

    #[test]
    fn last_lines_are_safe_to_print() {
        assert_eq!(last_lines(b"a\n\x1bcb\n\nc", 2), "\n  | cb\n  | c");
    }

    #[test]
    fn the_hash_is_fnv_1a() {
        assert_eq!(stable_hash("a"), 0xaf63_dc4c_8601_ec8c);
    }
}

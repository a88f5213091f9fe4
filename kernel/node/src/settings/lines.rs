//! Where in a settings text a key is, for a tool that finds a mistake which the image cannot see.

use super::Settings;
use super::words::Words;

impl Settings {
    /// The line, counted from 1, on which `text` sets `key`.
    pub fn line_of(text: &str, key: &str) -> Option<u32> {
        let mut words = Words::new(text);
        while !words.next_pair().ok()??.0.eq_ignore_ascii_case(key) {}
        Some(words.line)
    }
}

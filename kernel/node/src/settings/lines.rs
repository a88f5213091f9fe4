//! Where in a settings text a key is, for a tool that finds a mistake which the image cannot see.

use super::Settings;
use super::words::{Words, lines};

impl Settings {
    /// The line, counted from 1, on which `text` sets `key`.
    pub fn line_of(text: &str, key: &str) -> Option<u32> {
        lines(text.as_bytes()).zip(1..).find_map(|(line, number)| {
            let mut words = Words::new(line).ok()?;
            loop {
                match words.next_key()? {
                    found if found.eq_ignore_ascii_case(key) => return Some(number),
                    other => words.value(other).ok()?,
                };
            }
        })
    }
}

//! A driver's words for the log.

use core::fmt;

/// A line of text from a driver, for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report(heapless::String<160>);

impl Report {
    /// The text of `message`, cut short if it is too long.
    pub fn new(message: impl fmt::Display) -> Self {
        let mut text = heapless::String::new();
        // Only a full string fails, and its start is still worth having.
        let _ = fmt::write(&mut text, format_args!("{message}"));
        Self(text)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

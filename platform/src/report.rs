//! A driver's words for the log.

use core::fmt;

/// A line of text from a driver, for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report(heapless::String<160>);

impl Report {
    /// The text of `message`, cut short if it is too long.
    pub fn new(message: impl fmt::Display) -> Self {
        let mut clipper = Clipper(Self::default());
        // Only a full string fails, and its start is still worth having.
        _ = fmt::write(&mut clipper, format_args!("{message}"));
        clipper.0
    }
}

/// Keeps the start of a piece that does not fit, where a string would refuse all of it.
struct Clipper(Report);

impl fmt::Write for Clipper {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Self(Report(line)) = self;
        text.chars().try_for_each(|character| line.push(character)).map_err(|_| fmt::Error)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_piece_is_cut_between_characters() {
        let cause = "é".repeat(100);
        assert_eq!(Report::new(&cause).to_string(), "é".repeat(80));
        let report = Report::new(format_args!("card: !{cause}"));
        assert_eq!(report.to_string(), format!("card: !{}", "é".repeat(76)));
    }
}

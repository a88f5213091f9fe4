//! Bounded buffers for what a guest prints.

use regex_lite::Regex;

/// The latest part of a stream.
pub(crate) struct Transcript {
    bytes: Vec<u8>,
    kept_bytes: usize,
}

impl Transcript {
    /// How much output an `expect` is sure to see.
    pub(crate) const EXPECT_BYTES: usize = 1 << 20;

    /// A transcript that keeps at least the last `kept_bytes`, and twice that at most.
    pub(crate) fn new(kept_bytes: usize) -> Self {
        Self { bytes: Vec::new(), kept_bytes }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * self.kept_bytes {
            self.bytes.drain(..self.bytes.len() - self.kept_bytes);
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes out all up to the end of the first match, and returns the lines that the match is on.
    /// An unfinished last line is searched only `with_unfinished`.
    pub(super) fn take_match(&mut self, pattern: &Regex, with_unfinished: bool) -> Option<String> {
        let text = String::from_utf8_lossy(&self.bytes).into_owned();
        let end = if with_unfinished { text.len() } else { text.rfind('\n')? + 1 };
        let found = pattern.find(&text[..end])?;
        let start = text[..found.start()].rfind('\n').map_or(0, |at| at + 1);
        let (matched, rest) = (&text[start..found.end()], &text[found.end()..]);
        let line_end = if matched.ends_with('\n') { "" } else { rest.lines().next().unwrap_or("") };
        self.bytes = rest.into();
        Some(format!("{}{line_end}\n", matched.trim_end_matches('\n')))
    }
}

/// Cuts a stream into lines.
#[derive(Default)]
pub(super) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// A longer line is handed on in pieces.
    const MAX_BYTES: usize = 64 << 10;

    /// How much of such a line is held back, so that a mark at its end stays in one piece.
    const HELD_BYTES: usize = 256;

    /// The lines that `bytes` completes, each with its line feed.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                lines.push(std::mem::take(&mut self.unfinished));
            } else if self.unfinished.len() > Self::MAX_BYTES {
                let count = self.unfinished.len() - Self::HELD_BYTES;
                lines.push(self.unfinished.drain(..count).collect());
            }
        }
        lines
    }

    pub(super) fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_taken_once() {
        let mut transcript = Transcript::new(100);
        transcript.push(b"boot\nlink up: a\nlink up: b\n");
        let pattern = Regex::new("up").unwrap();
        assert_eq!(transcript.take_match(&pattern, true).as_deref(), Some("link up: a\n"));
        assert_eq!(transcript.take_match(&pattern, true).as_deref(), Some("link up: b\n"));
        assert_eq!(transcript.take_match(&pattern, true), None);
    }

    #[test]
    fn a_flood_fills_neither_buffer() {
        let (mut transcript, mut lines, mut handed_on) =
            (Transcript::new(1000), Lines::default(), 0);
        for _ in 0..1000 {
            transcript.push(&[b'x'; 999]);
            handed_on += lines.feed(&[b'x'; 999]).concat().len();
        }
        assert!((1000..=2000).contains(&transcript.bytes().len()));
        assert!(lines.unfinished().len() <= Lines::MAX_BYTES);
        assert_eq!(handed_on + lines.unfinished().len(), 999_000);
    }
}

//! Turns what firmware prints on a serial port into plain lines.

/// What the BIOS has sent of its last line when a kernel takes over. The rest would follow at a
/// timer's tick, which a kernel that is quick to mask interrupts never lets come.
const BIOS_LAST_WORDS: &[u8] = b"Booting from ROM..";

/// Takes out a terminal's control sequences, and ends the BIOS's last line. Either would stand in
/// front of the kernel's first line.
#[derive(Default)]
pub(super) struct FirmwareFilter {
    state: State,
    /// How much of [`BIOS_LAST_WORDS`] has just passed.
    matched: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    InText,
    AfterEscape,
    InSequence,
    /// What is left of the line that the filter has ended.
    AfterLastWords,
}

impl FirmwareFilter {
    pub(super) fn apply(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            let is_text;
            (self.state, is_text) = match (self.state, byte) {
                (_, 0x1b) => (State::AfterEscape, false),
                (State::AfterEscape, b'[') | (State::InSequence, b' '..=b'?') => {
                    (State::InSequence, false)
                }
                (State::AfterEscape | State::InSequence, _) => (State::InText, byte == b'\n'),
                (State::AfterLastWords, b'.') => (State::AfterLastWords, false),
                (State::AfterLastWords, _) => (State::InText, byte != b'\n'),
                (State::InText, _) => (State::InText, true),
            };
            if is_text {
                text.push(byte);
                self.matched =
                    if BIOS_LAST_WORDS[self.matched] == byte { self.matched + 1 } else { 0 };
            }
            if self.matched == BIOS_LAST_WORDS.len() {
                text.push(b'\n');
                (self.state, self.matched) = (State::AfterLastWords, 0);
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_of_text_pass_however_the_bytes_are_cut() {
        for (raw, text) in [
            (&b"\x1bc\x1b[2J\x1b[=3h\x1b[01;01H[0.1] a\x1b[\nfatal: b"[..], "[0.1] a\nfatal: b"),
            (b"Booting from ROM..panic: c\n", "Booting from ROM..\npanic: c\n"),
            (b"Booting from ROM...\niPXE", "Booting from ROM..\niPXE"),
        ] {
            for size in 1..raw.len() {
                let mut filter = FirmwareFilter::default();
                let pieces: Vec<_> = raw.chunks(size).map(|piece| filter.apply(piece)).collect();
                assert_eq!(pieces.concat(), text.as_bytes());
            }
        }
    }
}

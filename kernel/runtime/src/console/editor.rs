//! Editing one line of input.

/// The longest command. It has room for all of a volume's settings.
pub const MAX_LINE_BYTES: usize = 8192;

const BACKSPACE: u8 = 0x08;
const KILL_LINE: u8 = 0x15;
const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;

pub(crate) type Line = heapless::Vec<u8, MAX_LINE_BYTES>;

/// What a byte did to the line.
pub(super) enum Edit {
    Nothing,
    Echo,
    /// So many characters are gone.
    Erase(usize),
    /// The line is complete, and is to be cleared.
    Entered,
}

#[derive(Default)]
pub(super) struct Editor {
    line: Line,
    is_too_long: bool,
    previous: u8,
    /// Whether the bytes of a cursor or function key are arriving.
    is_in_escape: bool,
}

impl Editor {
    pub(super) fn text(&self) -> &[u8] {
        &self.line
    }

    /// That, unless it was too long.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        Some(self.text()).filter(|_| !self.is_too_long)
    }

    pub(super) fn clear(&mut self) {
        self.line.clear();
        (self.is_too_long, self.is_in_escape) = (false, false);
    }

    pub(super) fn feed(&mut self, byte: u8) -> Edit {
        let previous = core::mem::replace(&mut self.previous, byte);
        match byte {
            b'\n' if previous == b'\r' => Edit::Nothing,
            b'\r' | b'\n' => Edit::Entered,
            ESCAPE => {
                self.is_in_escape = true;
                Edit::Nothing
            }
            _ if self.is_in_escape => {
                let introduces = previous == ESCAPE && matches!(byte, b'[' | b'O');
                self.is_in_escape = introduces || matches!(byte, b'0'..=b'?');
                Edit::Nothing
            }
            BACKSPACE | DELETE => {
                let start = self.line.iter().rposition(|&byte| starts_character(byte));
                self.line.truncate(start.unwrap_or_default());
                Edit::Erase(start.is_some().into())
            }
            KILL_LINE => {
                let count = self.line.iter().filter(|&&byte| starts_character(byte)).count();
                self.clear();
                Edit::Erase(count)
            }
            _ if byte < b' ' && byte != b'\t' => Edit::Nothing,
            _ => {
                self.is_too_long |= self.line.push(byte).is_err();
                if self.is_too_long { Edit::Nothing } else { Edit::Echo }
            }
        }
    }
}

/// Whether `byte` is not one of the later bytes of a UTF-8 character.
fn starts_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

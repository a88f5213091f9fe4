//! Editing one line of input.

pub(crate) const MAX_LINE_BYTES: usize = 255;

const BACKSPACE: u8 = 0x08;
const KILL_LINE: u8 = 0x15;
const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;

pub(crate) type Line = heapless::Vec<u8, MAX_LINE_BYTES>;

/// What a byte did to the line.
#[expect(clippy::large_enum_variant, reason = "there is no heap, and one is made for each key")]
pub(super) enum Edit {
    Nothing,
    Echo,
    /// So many characters are gone.
    Erase(usize),
    /// The line is complete. `None` if it was too long.
    Entered(Option<Line>),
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

    pub(super) fn feed(&mut self, byte: u8) -> Edit {
        let previous = core::mem::replace(&mut self.previous, byte);
        match byte {
            b'\n' if previous == b'\r' => Edit::Nothing,
            b'\r' | b'\n' => {
                let old = core::mem::replace(self, Self { previous: byte, ..Self::default() });
                Edit::Entered((!old.is_too_long).then_some(old.line))
            }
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
                let old = core::mem::take(self);
                Edit::Erase(old.line.iter().filter(|&&byte| starts_character(byte)).count())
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

//! Writing text into a fixed buffer, and escaping it for where it goes.

use core::fmt::{self, Display, Formatter, Write};
use core::time::Duration;

/// Fills a buffer from its start, and fails at its end.
pub(crate) struct Cursor<'a> {
    buffer: &'a mut [u8],
    pub(crate) written_bytes: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, written_bytes: 0 }
    }
}

impl Write for Cursor<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.written_bytes + text.len();
        let room = self.buffer.get_mut(self.written_bytes..end).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.written_bytes = end;
        Ok(())
    }
}

/// Writes one character as a format needs it.
pub(crate) type Escape = fn(char, &mut Formatter<'_>) -> fmt::Result;

/// `text`, with each character passed through `escape`.
pub(crate) fn escaped(text: impl Display, escape: Escape) -> impl Display {
    struct Escaper<'a, 'b>(&'a mut Formatter<'b>, Escape);

    impl Write for Escaper<'_, '_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.chars().try_for_each(|character| self.1(character, self.0))
        }
    }

    fmt::from_fn(move |f| write!(Escaper(f, escape), "{text}"))
}

/// `items`, with `separator` between them.
pub(crate) fn write_joined(
    out: &mut impl Write,
    separator: char,
    items: impl Iterator<Item: Display>,
) -> fmt::Result {
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.write_char(separator)?;
        }
        write!(out, "{item}")?;
    }
    Ok(())
}

/// A time in seconds, to the microsecond.
pub(crate) fn seconds(time: Duration) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}.{:06}", time.as_secs(), time.subsec_micros()))
}

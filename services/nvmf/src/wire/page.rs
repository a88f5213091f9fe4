//! Writing one part of a data structure that may be far larger.

/// A window on a structure, which starts as zeroes. What is put outside it is left out, so no offset
/// that a host asks for can reach other memory.
pub(crate) struct Page<'a> {
    window: &'a mut [u8],
    start: u64,
}

impl<'a> Page<'a> {
    /// `window` holds the structure's bytes from `start` on.
    pub(crate) fn new(window: &'a mut [u8], start: u64) -> Self {
        window.fill(0);
        Self { window, start }
    }

    pub(crate) fn put(&mut self, offset: usize, bytes: &[u8]) -> &mut Self {
        for (at, &byte) in (offset as u64..).zip(bytes) {
            let index = at.checked_sub(self.start).and_then(|it| usize::try_from(it).ok());
            if let Some(place) = index.and_then(|index| self.window.get_mut(index)) {
                *place = byte;
            }
        }
        self
    }

    /// The low `bytes` of a number.
    pub(crate) fn number(&mut self, offset: usize, bytes: usize, value: u64) -> &mut Self {
        self.put(offset, &value.to_le_bytes()[..bytes])
    }

    /// ASCII text, which spaces fill up to `bytes`.
    pub(crate) fn text(&mut self, offset: usize, bytes: usize, text: &str) -> &mut Self {
        (text.len()..bytes).for_each(|at| _ = self.put(offset + at, b" "));
        self.put(offset, &text.as_bytes()[..text.len().min(bytes)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_window_shows_its_part_of_the_whole_and_zeroes_beyond() {
        let written = |start, bytes| {
            let mut window = vec![0xee; bytes];
            Page::new(&mut window, start).number(3, 2, 0x1234).text(10, 6, "abc").put(30, b"end");
            window
        };
        let whole = written(0, 80);
        assert_eq!(whole[..16], *b"\0\0\0\x34\x12\0\0\0\0\0abc   ");
        for (start, bytes) in (0..40).flat_map(|start| (0..40).map(move |bytes| (start, bytes))) {
            assert_eq!(written(start as u64, bytes), whole[start..][..bytes]);
        }
        assert_eq!(written(u64::MAX - 3, 8), [0; 8]);
    }
}

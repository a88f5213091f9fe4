//! Big-endian fields, and replies that are cut to an allocation length.

/// The number in up to eight bytes.
#[inline]
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Builds a reply. What does not fit is dropped, but still counts in length fields.
pub(crate) struct Reply<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Reply<'a> {
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// The length of all of it, cut or not.
    pub(crate) fn length(&self) -> usize {
        self.length
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.place(self.length, bytes);
        self.length += bytes.len();
        self
    }

    pub(crate) fn number(&mut self, width: usize, value: u64) -> &mut Self {
        self.bytes(&value.to_be_bytes()[8 - width..])
    }

    /// Adds zeroes until the reply has this length.
    pub(crate) fn pad_to(&mut self, length: usize) -> &mut Self {
        while self.length < length {
            self.bytes(&[0]);
        }
        self
    }

    /// A left-aligned field, filled with spaces.
    pub(crate) fn text(&mut self, width: usize, text: &str) -> &mut Self {
        for byte in text.bytes().chain(core::iter::repeat(b' ')).take(width) {
            self.bytes(&[byte]);
        }
        self
    }

    /// A length field, and then what it measures.
    pub(crate) fn counted<T>(&mut self, width: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        let field = self.length;
        let result = body(self.number(width, 0));
        let length = (self.length - field - width) as u64;
        self.place(field, &length.to_be_bytes()[8 - width..]);
        result
    }

    fn place(&mut self, offset: usize, bytes: &[u8]) {
        self.buffer.iter_mut().skip(offset).zip(bytes).for_each(|(to, from)| *to = *from);
    }
}

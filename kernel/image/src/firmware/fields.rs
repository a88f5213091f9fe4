//! Reading ACPI structures, whose lengths cannot be trusted.

use crate::register::{Register, Space};

/// The bytes of a table, or of an entry in one.
///
/// Each revision of a table adds fields at its end, and zero means that a field is not given. So
/// whatever lies beyond the end reads as zero.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    /// A little-endian number of up to eight bytes.
    #[inline(never)]
    pub(crate) fn number(self, offset: usize, bytes: usize) -> u64 {
        let field = self.0.get(offset..offset + bytes).unwrap_or_default();
        field.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub(crate) fn byte(self, offset: usize) -> u8 {
        self.number(offset, 1) as u8
    }

    pub(crate) fn after(self, offset: usize) -> &'a [u8] {
        self.0.get(offset..).unwrap_or_default()
    }

    /// The entries from `offset` on, which all have one size.
    pub(crate) fn array(self, offset: usize, bytes: usize) -> impl Iterator<Item = Self> {
        self.after(offset).chunks_exact(bytes).map(Self)
    }

    /// The entries from `offset` on, up to the first whose length is impossible. The length
    /// follows the entry's kind, and both have `width` bytes.
    pub(crate) fn list(self, offset: usize, width: usize) -> impl Iterator<Item = Self> {
        let mut rest = self.after(offset);
        core::iter::from_fn(move || {
            let length = Self(rest).number(width, width) as usize;
            let entry;
            (entry, rest) = rest.split_at_checked(length).filter(|_| length >= 2 * width)?;
            Some(Self(entry))
        })
    }

    /// The register in a generic address structure (ACPI 6.5, 5.2.3.2).
    pub(crate) fn register(self, offset: usize) -> Option<Register> {
        let address = Some(self.number(offset + 4, 8)).filter(|&address| address != 0)?;
        let bytes = match (self.byte(offset + 3), self.byte(offset + 1)) {
            (1, _) | (0, ..=8) => 1,
            (2, _) | (0, ..=16) => 2,
            _ => 4,
        };
        match self.byte(offset) {
            0 => Register::new(Space::Memory, address, bytes),
            1 => Register::new(Space::Port, address, bytes),
            // A device, a function and an offset, on bus 0.
            2 => {
                let [device, function, at] = [8, 6, 4].map(|part| self.number(offset + part, 2));
                let is_reachable = device < 32 && function < 8 && at < 256;
                Register::new(Space::Config, device << 11 | function << 8 | at, bytes)
                    .filter(|_| is_reachable)
            }
            _ => None,
        }
    }
}

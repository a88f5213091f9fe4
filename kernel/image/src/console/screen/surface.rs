//! Video memory, which is only ever written.

use core::arch::x86_64::_mm_sfence;
use core::{fmt, ptr};

use bareib_boot::Screen;
use font8x8::legacy::BASIC_LEGACY;

use crate::paging::{self, Access};
use crate::register::OpenRegister;

const GLYPH_WIDTH: usize = 8;
/// Each of the font's eight lines is drawn twice.
const GLYPH_HEIGHT: usize = 16;
const GREY_ON_BLACK: u8 = 0x07;

// SAFETY: these select and set a register of a VGA device's display controller, or are nothing's.
const VGA_INDEX: OpenRegister = unsafe { OpenRegister::port(0x3d4) };
// SAFETY: likewise.
const VGA_DATA: OpenRegister = unsafe { OpenRegister::port(0x3d5) };
const CURSOR_START: u32 = 0x0a;
const CURSOR_HIDDEN: u32 = 1 << 5;

/// A framebuffer's rows need not start on any boundary.
#[repr(C, packed)]
struct Unaligned<T>(T);

#[derive(Clone, Copy)]
pub(super) struct Surface {
    address: usize,
    pitch_bytes: usize,
    /// Zero for VGA text.
    pixel_bytes: usize,
    pub(super) columns: usize,
    pub(super) rows: usize,
}

impl Surface {
    /// # Safety
    ///
    /// The screen must be as described.
    pub(super) unsafe fn open(screen: Screen) -> Option<Self> {
        let (surface, lines) = match screen {
            Screen::Text { address, columns, rows } => {
                VGA_INDEX.write(CURSOR_START);
                VGA_DATA.write(CURSOR_HIDDEN);
                let (address, columns, rows) = (address as usize, columns.into(), rows.into());
                (Self { address, pitch_bytes: 2 * columns, pixel_bytes: 0, columns, rows }, rows)
            }
            Screen::Framebuffer { address, pitch_bytes, width, height, pixel_bytes } => {
                let surface = Self {
                    address: address as usize,
                    pitch_bytes: pitch_bytes as usize,
                    pixel_bytes: pixel_bytes.into(),
                    columns: usize::from(width) / GLYPH_WIDTH,
                    rows: usize::from(height) / GLYPH_HEIGHT,
                };
                (surface, height.into())
            }
            _ => return None,
        };
        let end = surface.address.checked_add(lines * surface.pitch_bytes)?;
        paging::map(surface.address as u64..end as u64, Access::Combining).ok()?;
        (surface.columns > 0 && surface.rows > 0).then_some(surface)
    }

    pub(super) fn paint(&self, row: usize, column: usize, character: u8) {
        assert!(row < self.rows && column < self.columns);
        match self.pixel_bytes {
            0 => {
                let cell = u16::from_le_bytes([character, GREY_ON_BLACK]);
                self.store(row * self.pitch_bytes + 2 * column, cell);
            }
            _ => self.paint_glyph(row, column, BASIC_LEGACY[usize::from(character & 0x7f)]),
        }
        // SAFETY: every x86_64 CPU has the instruction. It sends what write combining holds back.
        unsafe { _mm_sfence() };
    }

    fn paint_glyph(&self, row: usize, column: usize, glyph: [u8; 8]) {
        let left = column * GLYPH_WIDTH * self.pixel_bytes;
        for line in 0..GLYPH_HEIGHT {
            let start = (row * GLYPH_HEIGHT + line) * self.pitch_bytes + left;
            // Eight pixels are as many words as one pixel has bytes.
            for word in 0..self.pixel_bytes {
                let bits = (8 * word..8 * word + 8).rfold(0_u64, |bits, byte| {
                    let is_lit = glyph[line / 2] >> (byte as u8 / self.pixel_bytes as u8) & 1;
                    bits << 8 | u64::from(is_lit * u8::MAX)
                });
                self.store(start + 8 * word, bits);
            }
        }
    }

    fn store<T>(&self, offset: usize, value: T) {
        let target = ptr::with_exposed_provenance_mut::<Unaligned<T>>(self.address + offset);
        // SAFETY: `paint` has checked that the cell is on the screen, which is mapped for ever.
        unsafe { target.write_volatile(Unaligned(value)) };
    }
}

impl fmt::Display for Surface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.pixel_bytes == 0 { "VGA text" } else { "framebuffer" };
        write!(f, "{kind} ({:#x}, {}x{})", self.address, self.columns, self.rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glyph_fills_its_cell_and_no_other_at_every_depth() {
        for pixel_bytes in 2..=4 {
            let pitch_bytes = 3 * GLYPH_WIDTH * pixel_bytes + 1;
            let mut memory = vec![0x55_u8; 2 * GLYPH_HEIGHT * pitch_bytes];
            let address = memory.as_mut_ptr().expose_provenance();
            Surface { address, pitch_bytes, pixel_bytes, columns: 3, rows: 2 }.paint(1, 1, b'F');

            for (offset, &byte) in memory.iter().enumerate() {
                let (y, x) = (offset / pitch_bytes, offset % pitch_bytes / pixel_bytes);
                let expected = match (y, x) {
                    (16.., 8..16) => (BASIC_LEGACY[0x46][(y - 16) / 2] >> (x - 8) & 1) * 0xff,
                    _ => 0x55,
                };
                assert_eq!(byte, expected, "at {x}, {y} with {pixel_bytes} bytes");
            }
        }
    }
}

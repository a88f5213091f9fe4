//! The screen that the boot loader left on.

/// A screen that can be written to as it is. Its memory is a device's, and is not yet mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Screen {
    /// VGA text: rows with no gap between them, of a character and an attribute byte to a cell.
    Text {
        /// The physical address of the top left cell.
        address: u64,
        /// Cells in a row, at least 1.
        columns: u16,
        /// At least 1.
        rows: u16,
    },
    /// A linear framebuffer in direct colour: a pixel of all zeros is black, and of all ones white.
    Framebuffer {
        /// The physical address of the top left pixel. The last row's end fits in a `u64`.
        address: u64,
        /// From the start of one row to that of the next: at least `width * pixel_bytes`.
        pitch_bytes: u32,
        /// Pixels in a row, at least 1.
        width: u16,
        /// Rows, at least 1.
        height: u16,
        /// 2, 3 or 4.
        pixel_bytes: u8,
    },
}

//! Where the linker script put each part of the image.

use core::ops::Range;

unsafe extern "C" {
    static image_code: u8;
    static image_constants: u8;
    static image_data: u8;
    static image_stack_guard: u8;
    static image_stack: u8;
    static image_end: u8;
}

/// The parts of the running image, in address order. Each is a whole number of pages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layout {
    /// Instructions.
    pub code: Range<u64>,
    /// Data that is never written.
    pub constants: Range<u64>,
    /// Static variables.
    pub data: Range<u64>,
    /// A page to leave unmapped, so that an overflow of the stack faults.
    pub stack_guard: Range<u64>,
    /// The main stack.
    pub stack: Range<u64>,
}

impl Layout {
    /// Reads the linker script's symbols, so it links only into a bare-metal binary.
    #[inline]
    pub fn of_image() -> Self {
        let between = |start: *const u8, end: *const u8| start.addr() as u64..end.addr() as u64;
        Self {
            code: between(&raw const image_code, &raw const image_constants),
            constants: between(&raw const image_constants, &raw const image_data),
            data: between(&raw const image_data, &raw const image_stack_guard),
            stack_guard: between(&raw const image_stack_guard, &raw const image_stack),
            stack: between(&raw const image_stack, &raw const image_end),
        }
    }

    /// All the parts together.
    pub fn whole(&self) -> Range<u64> {
        self.code.start..self.stack.end
    }
}

//! The console on a screen.
//!
//! Video memory is slow to write and far slower to read. So the text lives in RAM, and each pass of
//! the main loop paints a few of the cells that have changed.

mod grid;
mod surface;

use core::fmt;

use bareib_boot::Screen;
use spin::Mutex;

use self::grid::Grid;
use self::surface::Surface;

/// What a BIOS leaves on a VGA device.
pub(crate) const VGA_TEXT: Screen = Screen::Text { address: 0xb_8000, columns: 80, rows: 25 };
/// At most 8 KiB of a framebuffer.
const CELLS_PER_PASS: usize = 16;

static SURFACE: Mutex<Option<Surface>> = Mutex::new(None);
/// Apart from [`SURFACE`], so that it starts as zeroes and takes no room in the file.
static GRID: Mutex<Grid> = Mutex::new(Grid::new());

/// Starts to use `screen`, if it can be mapped and holds any text.
///
/// # Safety
///
/// It must be as described.
pub(crate) unsafe fn open(screen: Screen) {
    // SAFETY: the caller vouches for it.
    if let Some(surface) = unsafe { Surface::open(screen) } {
        GRID.lock().start(surface.columns, surface.rows);
        *SURFACE.lock() = Some(surface);
    }
}

pub(super) fn is_open() -> bool {
    SURFACE.lock().is_some()
}

pub(super) fn close() {
    *SURFACE.lock() = None;
}

pub(super) fn describe(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    // Copied out, because writing to `f` takes the lock.
    let Some(surface) = *SURFACE.lock() else { return f.write_str("no screen, ") };
    write!(f, "{surface}, ")
}

pub(super) fn queue(bytes: &[u8]) {
    if is_open() {
        GRID.lock().write(bytes);
    }
}

/// Returns whether more is left to draw.
pub(super) fn draw_some() -> bool {
    let Some(surface) = &*SURFACE.lock() else { return false };
    GRID.lock().draw(CELLS_PER_PASS, |row, column, byte| surface.paint(row, column, byte))
}

/// # Safety
///
/// Whoever holds the locks must never run again.
pub(super) unsafe fn unlock() {
    // SAFETY: the caller vouches for it.
    unsafe {
        SURFACE.force_unlock();
        GRID.force_unlock();
    }
}

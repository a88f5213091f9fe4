//! The console: every serial port, and the screen with its keyboard.
//!
//! Output goes to each at its own pace, and input comes from any. Their registers are slow, so they
//! are touched only after an interrupt or when there is output.

mod input;
mod keyboard;
mod output;
mod screen;
mod serial;

use core::fmt;
use core::time::Duration;

use bareib_platform::{Instant, earliest};
use heapless::Vec;
use x86_64::instructions::interrupts::without_interrupts;

pub(crate) use self::input::receive;
use self::output::Pacer;
pub(crate) use self::screen::{VGA_TEXT, open as open_screen};
pub(crate) use self::serial::{add_firmware_port, open_customary_ports};
use crate::Options;

/// For a port that has no interrupt. Its FIFO holds more than anyone types in this time.
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// The main loop's end of the console. Nothing here blocks.
#[derive(Debug, Default)]
pub struct Console {
    /// When `serve` next has something to do.
    due: Option<Instant>,
    pacers: [Pacer; serial::PORTS],
    must_poll: bool,
}

impl Console {
    /// The next byte typed.
    #[inline]
    pub fn read(&mut self) -> Option<u8> {
        input::take()
    }

    /// Queues output. What does not fit is dropped, and a later line says how much that was.
    pub fn write(&mut self, bytes: &[u8]) {
        queue(bytes);
        self.pacers.iter_mut().for_each(Pacer::wake);
        self.due = Some(Instant::ZERO);
    }

    /// Keeps the consoles that `options` choose, or all if the machine has none of those. Returns
    /// the ISA interrupts by which input comes. Interrupts must be off.
    pub(crate) fn choose(&mut self, options: &Options<'_>) -> Vec<u8, { serial::PORTS + 1 }> {
        let wants_screen = (options.uses_console)("screen");
        let can_obey = serial::has_any(options.uses_console) || wants_screen && screen::is_open();
        serial::keep(if can_obey { options.uses_console } else { &|_| true }, options.baud);
        if can_obey && !wants_screen {
            screen::close();
        }
        let mut irqs = Vec::new();
        serial::each_irq(&mut |irq| match irq {
            Some(irq) => irqs.extend([irq]),
            None => self.must_poll = true,
        });
        if screen::is_open() && keyboard::open() {
            irqs.extend([keyboard::IRQ]);
        }
        irqs
    }

    /// Moves a little output along, if any is due: a FIFO's worth, and a few cells of the screen.
    #[inline]
    pub(crate) fn transmit(&mut self, now: Instant) {
        if self.due.is_some_and(|due| due <= now) {
            self.serve(now);
        }
    }

    #[inline(never)]
    fn serve(&mut self, now: Instant) {
        self.due = screen::draw_some().then_some(now);
        for (port, pacer) in self.pacers.iter_mut().enumerate() {
            if pacer.due().is_some_and(|due| due <= now) {
                let (sent_bytes, is_finished) = serial::send_some(port, now);
                pacer.record(now, sent_bytes, is_finished);
            }
            self.due = earliest([self.due, pacer.due()]);
        }
        if self.must_poll {
            without_interrupts(receive);
            self.due = earliest([self.due, Some(now + POLL_PERIOD)]);
        }
    }

    /// When `transmit` next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.due
    }
}

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

/// Lists the consoles in use. Interrupts must be off.
pub(crate) fn describe(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    serial::describe(f)?;
    screen::describe(f)?;
    f.write_str(if keyboard::is_open() { "PS/2 keyboard" } else { "no keyboard" })
}

/// Adds to what waits for each console.
pub(crate) fn queue(bytes: &[u8]) {
    serial::queue(bytes);
    screen::queue(bytes);
}

/// Waits until all that is queued has been shown and sent. Interrupts must be off.
pub(crate) fn flush() {
    while screen::draw_some() {}
    serial::flush();
}

/// Takes the console from whatever was using it, for an image that is about to stop.
///
/// # Safety
///
/// Interrupts must be off, and no code that was using the console may ever run again.
pub(crate) unsafe fn seize() {
    // SAFETY: whoever holds the locks has been abandoned.
    unsafe {
        serial::unlock();
        screen::unlock();
    }
}

//! The console: every serial port, and the screen with its keyboard.
//!
//! Output goes to each at its own pace, and input comes from any. Their registers are slow, so they
//! are touched only after an interrupt, when there is output, and about as often as the watchdog
//! beats: firmware can name the wrong interrupt for a port.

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
/// For the others. It wakes no CPU, and is short enough for the pass after each beat to be due.
const LAZY_POLL_PERIOD: Duration = Duration::from_millis(500);
/// After input that no interrupt announced, the ports are treated for so long as having none.
const DISTRUST_PERIOD: Duration = Duration::from_secs(60);

/// The main loop's end of the console. Nothing here blocks.
#[derive(Debug, Default)]
pub struct Console {
    /// When `serve` next has something to do.
    due: Option<Instant>,
    pacers: [Pacer; serial::PORTS],
    lacks_interrupt: bool,
    distrusted_until: Option<Instant>,
    poll_at: Instant,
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
            None => self.lacks_interrupt = true,
        });
        if screen::is_open() && keyboard::open() {
            irqs.extend([keyboard::IRQ]);
        }
        irqs
    }

    /// Moves a little output along, if any is due: a FIFO's worth, and a few cells of the screen.
    /// Looks for input, if that is due.
    #[inline]
    pub(crate) fn advance(&mut self, now: Instant) {
        if self.due.is_some_and(|due| due <= now) {
            self.serve(now);
        }
        if self.poll_at <= now {
            self.poll(now);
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
    }

    #[cold]
    fn poll(&mut self, now: Instant) {
        self.distrusted_until = match without_interrupts(receive) {
            true => Some(now + DISTRUST_PERIOD),
            false => self.distrusted_until.filter(|&until| now < until),
        };
        self.poll_at = now + if self.must_poll() { POLL_PERIOD } else { LAZY_POLL_PERIOD };
    }

    fn must_poll(&self) -> bool {
        self.lacks_interrupt || self.distrusted_until.is_some()
    }

    /// When the CPU must wake for `advance`.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        earliest([self.due, self.must_poll().then_some(self.poll_at)])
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

//! The 16550 UARTs: COM1, COM2, and the one that the firmware names if that is another.

use core::fmt;

use bareib_platform::Instant;
use spin::Mutex;
use uart_16550::backend::PioBackend;
use uart_16550::spec::calc_frequency;
use uart_16550::spec::registers::{FifoTriggerLevel, IER, LSR};
use uart_16550::{BaudRate, Config, Uart16550};
use x86_64::instructions::interrupts::without_interrupts;

use super::output::Output;
use crate::firmware::SerialPort;
use crate::{clock, watchdog};

pub(super) const PORTS: usize = NAMES.len();
const NAMES: [&str; 3] = ["COM1", "COM2", "SPCR"];
const FIRMWARE_PORT: usize = 2;
/// The rate at a divisor of one, and the usual rate.
const BASE_BAUD: u32 = 115_200;
const CUSTOMARY: [SerialPort; 2] = [
    SerialPort { base: 0x3f8, irq: Some(4), baud: Some(BASE_BAUD) },
    SerialPort { base: 0x2f8, irq: Some(3), baud: Some(BASE_BAUD) },
];
/// A flush gives up on a UART that takes nothing for this long.
const STUCK_MILLIS: u32 = 2000;

/// Shared with the interrupt handler, so locked only with interrupts off.
static UARTS: Mutex<[Option<Uart>; PORTS]> = Mutex::new([const { None }; _]);
/// One for each port, so that a stuck one does not hold up the others.
static OUTPUTS: Mutex<[Output; PORTS]> = Mutex::new([const { Output::new() }; _]);

struct Uart {
    registers: Uart16550<PioBackend>,
    port: SerialPort,
    name: &'static str,
    is_firmwares: bool,
    /// What the firmware had left in the divisor latch.
    first_divisor: u16,
}

impl Uart {
    /// Returns `None` if nothing answers.
    fn open(port: SerialPort, name: &'static str) -> Option<Self> {
        // SAFETY: these ports are a UART's or nothing's, and only this module uses them.
        let mut registers = unsafe { Uart16550::new_port(port.base) }.ok()?;
        let (low, high) = registers.check_present().then(|| registers.dll_dlm())?;
        let first_divisor = u16::from_le_bytes([low, high]);
        Self { registers, port, name, is_firmwares: false, first_divisor }.set_up(port)
    }

    #[inline(never)]
    fn set_up(mut self, port: SerialPort) -> Option<Self> {
        // A latch that was never set gives the usual rate.
        let divisor = port.baud.map_or(self.first_divisor.into(), |baud| BASE_BAUD / baud).max(1);
        let baud = BASE_BAUD / divisor;
        let config = Config {
            baud_rate: BaudRate::from_integer(baud),
            // So that this very divisor results, even if it gives no whole rate on the usual clock.
            frequency: calc_frequency(baud, divisor, None),
            interrupts: IER::DATA_READY,
            fifo_trigger_level: Some(FifoTriggerLevel::Eight),
            ..Config::DEFAULT
        };
        self.registers.init(config).ok()?;
        Some(Self { port, ..self })
    }

    fn is_chosen(&self, uses: &dyn Fn(&str) -> bool) -> bool {
        uses(self.name) || self.is_firmwares && uses(NAMES[FIRMWARE_PORT])
    }
}

/// Sets up COM1 and COM2, as far as they exist. Interrupts must be off.
pub(crate) fn open_customary_ports() {
    for (index, port) in CUSTOMARY.into_iter().enumerate() {
        UARTS.lock()[index] = Uart::open(port, NAMES[index]);
    }
}

/// Sets up the port that the firmware names, which may be a customary one. Interrupts must be off.
pub(crate) fn add_firmware_port(mut port: SerialPort) {
    let index = CUSTOMARY.iter().position(|it| it.base == port.base).unwrap_or(FIRMWARE_PORT);
    port.irq = port.irq.or(CUSTOMARY.get(index).and_then(|it| it.irq));
    let slot = &mut UARTS.lock()[index];
    let uart = match slot.take() {
        Some(customary) => customary.set_up(port),
        None => Uart::open(port, NAMES[index]),
    };
    *slot = uart.map(|uart| Uart { is_firmwares: true, ..uart });
}

pub(super) fn has_any(uses: &dyn Fn(&str) -> bool) -> bool {
    UARTS.lock().iter().flatten().any(|uart| uart.is_chosen(uses))
}

/// Lets go of the ports that are not chosen, and sets the others to `baud`.
pub(super) fn keep(uses: &dyn Fn(&str) -> bool, baud: Option<u32>) {
    for slot in &mut *UARTS.lock() {
        if let Some(mut unwanted) = slot.take_if(|uart| !uart.is_chosen(uses)) {
            unwanted.registers.disable_interrupts(IER::DATA_READY);
        }
        if let Some(uart) = slot.take_if(|_| baud.is_some()) {
            let port = SerialPort { baud, ..uart.port };
            *slot = uart.set_up(port);
        }
    }
}

pub(super) fn each_irq(visit: &mut dyn FnMut(Option<u8>)) {
    UARTS.lock().iter().flatten().for_each(|uart| visit(uart.port.irq));
}

pub(super) fn describe(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    // Copied out, because writing to `f` takes the lock.
    let summary = |uart: &Uart| (uart.port.base, uart.registers.config().baud_rate.to_integer());
    let ports = UARTS.lock().each_ref().map(|slot| slot.as_ref().map(summary));
    for (name, port) in NAMES.iter().zip(ports) {
        if let Some((base, baud)) = port {
            write!(f, "{name} ({base:#x}, {baud} baud), ")?;
        }
    }
    Ok(())
}

/// A byte from any port. `None` means that all were empty, so even a shared interrupt line is low.
pub(super) fn receive() -> Option<u8> {
    UARTS.lock().iter_mut().flatten().find_map(|uart| uart.registers.try_receive_byte().ok())
}

pub(super) fn set_interrupts(is_on: bool) {
    for uart in UARTS.lock().iter_mut().flatten() {
        match is_on {
            true => uart.registers.enable_interrupts(IER::DATA_READY),
            false => uart.registers.disable_interrupts(IER::DATA_READY),
        }
    }
}

pub(super) fn queue(bytes: &[u8]) {
    for (index, output) in OUTPUTS.lock().iter_mut().enumerate() {
        if without_interrupts(|| UARTS.lock()[index].is_some()) {
            output.push(bytes);
        }
    }
}

/// Fills a port's FIFO if that is empty. Returns how many bytes it took, and whether that was all.
pub(super) fn send_some(index: usize, now: Instant) -> (usize, bool) {
    let output = &mut OUTPUTS.lock()[index];
    let sent_bytes = output.send(now, |bytes| {
        without_interrupts(|| match &mut UARTS.lock()[index] {
            Some(uart) => uart.registers.send_bytes(bytes),
            None => bytes.len(),
        })
    });
    (sent_bytes, output.is_empty())
}

/// Waits until all that is queued has left the UARTs. Interrupts must be off.
pub(super) fn flush() {
    for (uart, output) in UARTS.lock().iter_mut().zip(&mut *OUTPUTS.lock()) {
        let Some(Uart { registers, .. }) = uart else { continue };
        let mut is_moving = true;
        output.drain(|bytes| {
            watchdog::feed();
            is_moving = is_moving
                && clock::wait_for(STUCK_MILLIS, &mut || registers.send_bytes(bytes) != 0);
        });
        let is_empty = &mut || !is_moving || registers.lsr().contains(LSR::TRANSMITTER_EMPTY);
        clock::wait_for(STUCK_MILLIS, is_empty);
    }
}

/// # Safety
///
/// Whoever holds the locks must never run again.
pub(super) unsafe fn unlock() {
    // SAFETY: the caller vouches for it.
    unsafe {
        UARTS.force_unlock();
        OUTPUTS.force_unlock();
    }
}

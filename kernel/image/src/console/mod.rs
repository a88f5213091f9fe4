//! The serial console: COM1 at 115200 baud, 8N1.
//!
//! Port I/O is slow, so the UART is touched only when it has interrupted or there is output to
//! send. The interrupt handler empties the receive FIFO, which would overflow within a long pass
//! of the main loop. Without a UART, output is discarded and no input comes.

mod output;

use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bareib_platform::Instant;
use heapless::Deque;
use spin::{Mutex, MutexGuard};
use uart_16550::backend::PioBackend;
use uart_16550::spec::registers::{FifoTriggerLevel, IER, LSR};
use uart_16550::{BaudRate, Config, Uart16550};
use x86_64::instructions::interrupts::without_interrupts;

use self::output::{Output, Pacer};

const COM1_PORT: u16 = 0x3f8;
pub(crate) const COM1_IRQ: u8 = 4;
const INPUT_BYTES: usize = 4096;
/// A read of a port takes about a microsecond, and a last report may have no clock to go by.
const MAX_POLLS_WITHOUT_PROGRESS: u32 = 2_000_000;

type Uart = Uart16550<PioBackend>;

/// Shared with the interrupt handler, so locked only with interrupts off.
static UART: Mutex<Option<Uart>> = Mutex::new(None);
/// Locked as [`UART`] is.
static INPUT: Mutex<Deque<u8, INPUT_BYTES>> = Mutex::new(Deque::new());
/// Spares the main loop the locking while nobody types.
static HAS_INPUT: AtomicBool = AtomicBool::new(false);
/// Static so that a last report can send what was written before it.
static OUTPUT: Mutex<Output> = Mutex::new(Output::new());

/// The main loop's end of the serial port. Nothing here blocks.
#[derive(Debug)]
pub struct Console {
    pacer: Pacer,
}

impl Console {
    /// Sets up the UART, if there is one. Interrupts must still be off.
    pub(crate) fn open() -> Self {
        let config = Config {
            baud_rate: BaudRate::Baud115200,
            interrupts: IER::DATA_READY,
            fifo_trigger_level: Some(FifoTriggerLevel::Eight),
            ..Config::DEFAULT
        };
        // SAFETY: these ports are COM1's or nothing's, and only this module uses them.
        let uart = unsafe { Uart::new_port(COM1_PORT) }.ok();
        *UART.lock() = uart.and_then(|mut uart| uart.init(config).is_ok().then_some(uart));
        Self { pacer: Pacer::default() }
    }

    /// The next byte typed.
    #[inline]
    pub fn read(&mut self) -> Option<u8> {
        HAS_INPUT.load(SeqCst).then(|| without_interrupts(take_input))?
    }

    /// Queues output. What does not fit is dropped, and a later line says how much that was.
    pub fn write(&mut self, bytes: &[u8]) {
        OUTPUT.lock().push(bytes);
        self.pacer.wake();
    }

    /// Sends one FIFO's worth of output, if any is due.
    #[inline]
    pub(crate) fn transmit(&mut self, now: Instant) {
        if self.pacer.due().is_some_and(|due| due <= now) {
            let mut output = OUTPUT.lock();
            let sent = without_interrupts(|| match &mut *UART.lock() {
                Some(uart) => output.send(now, |bytes| uart.send_bytes(bytes)),
                None => output.send(now, <[u8]>::len),
            });
            self.pacer.record(now, sent, output.is_empty());
        }
    }

    /// When `transmit` next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.pacer.due()
    }
}

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

/// Moves received bytes from the UART to the input queue. Interrupts must be off.
pub(crate) fn receive() {
    let (Some(uart), input) = (&mut *UART.lock(), &mut *INPUT.lock()) else { return };
    while !input.is_full() {
        let Ok(byte) = uart.try_receive_byte() else { return };
        input.push_back(byte).expect("the queue has room");
        HAS_INPUT.store(true, SeqCst);
    }
    // The rest waits in the UART, which holds back a sender that can be held back.
    uart.disable_interrupts(IER::DATA_READY);
}

fn take_input() -> Option<u8> {
    let mut input = INPUT.lock();
    if let (true, Some(uart)) = (input.is_full(), &mut *UART.lock()) {
        uart.enable_interrupts(IER::DATA_READY);
    }
    let byte = input.pop_front();
    HAS_INPUT.store(!input.is_empty(), SeqCst);
    byte
}

/// The UART, written to directly and waited for, by an image that is about to stop.
pub(crate) struct LastWords(MutexGuard<'static, Option<Uart>>);

impl LastWords {
    /// Sends the queued output, and starts a new line.
    ///
    /// # Safety
    ///
    /// Interrupts must be off, and no code that was using the console may ever run again.
    pub(crate) unsafe fn begin() -> Self {
        // SAFETY: whoever holds the locks has been abandoned.
        unsafe {
            UART.force_unlock();
            OUTPUT.force_unlock();
        }
        let mut port = Self(UART.lock());
        OUTPUT.lock().drain(|bytes| port.write(bytes));
        port.write(b"\r\n");
        port
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.wait_for(|uart| uart.try_send_byte(byte).is_ok());
        }
    }

    /// Ends the line, and waits until it has left the UART.
    pub(crate) fn end(mut self) {
        self.write(b"\r\n");
        self.wait_for(|uart| uart.lsr().contains(LSR::TRANSMITTER_EMPTY));
    }

    /// Gives the UART up for good if it is stuck, so that the failure is still signalled.
    fn wait_for(&mut self, mut is_done: impl FnMut(&mut Uart) -> bool) {
        self.0.take_if(|uart| !(0..MAX_POLLS_WITHOUT_PROGRESS).any(|_| is_done(uart)));
    }
}

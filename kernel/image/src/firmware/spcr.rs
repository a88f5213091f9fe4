//! The serial port to which the firmware redirects its own console.

use super::Fields;

/// A 16550, its predecessor, and a 16550 that its address structure describes.
const UART_KINDS: [u8; 3] = [0x00, 0x01, 0x12];
const PORT_SPACE: u8 = 1;
const HAS_IRQ: u8 = 1 << 0;
const HAS_GLOBAL_INTERRUPT: u8 = 1 << 1;

/// A UART at an I/O port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SerialPort {
    pub(crate) base: u16,
    /// An ISA interrupt.
    pub(crate) irq: Option<u8>,
    /// `None` leaves the rate as the firmware has set it.
    pub(crate) baud: Option<u32>,
}

impl SerialPort {
    /// Reads the table with the signature `SPCR`.
    pub(super) fn named_by(spcr: Fields<'_>) -> Option<Self> {
        let base = u16::try_from(spcr.number(44, 8)).ok().filter(|&base| base != 0)?;
        let irq = match spcr.byte(52) {
            kinds if kinds & HAS_IRQ != 0 => spcr.number(53, 1),
            kinds if kinds & HAS_GLOBAL_INTERRUPT != 0 => spcr.number(54, 4),
            _ => 0,
        };
        let baud = match spcr.byte(58) {
            3 => Some(9600),
            4 => Some(19_200),
            6 => Some(57_600),
            7 => Some(115_200),
            // Zero asks for this, and no other code has a meaning.
            _ => None,
        };
        let irq = (3..16).contains(&irq).then_some(irq as u8);
        let is_usable = UART_KINDS.contains(&spcr.byte(36)) && spcr.byte(40) == PORT_SPACE;
        is_usable.then_some(Self { base, irq, baud })
    }
}

//! Non-maskable interrupts.
//!
//! A BMC's diagnostic button and some firmware raise one without any fault, so only a hardware error
//! that the chipset names ends the image.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use super::Frame;
use crate::register::OpenRegister;
use crate::report;

// SAFETY: this is the chipset's NMI status on a PC that has one, and it is only read.
const STATUS: OpenRegister = unsafe { OpenRegister::port(0x61) };
const NO_REGISTER: u32 = 0xff;
const SYSTEM_ERROR: u32 = 1 << 7;
const CHANNEL_CHECK: u32 = 1 << 6;

static IS_NEW: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU32 = AtomicU32::new(0);
static LAST_RIP: AtomicU64 = AtomicU64::new(0);

/// It may have interrupted the holder of any lock, so it takes none unless it ends the image.
pub(super) fn handle(frame @ &Frame { rip, rsp, .. }: &Frame) {
    if let Some(error) = hardware_error(STATUS.read()) {
        report::panic(frame.origin(), format_args!("NMI for {error}: RIP {rip:#x}, RSP {rsp:#x}"));
    }
    LAST_RIP.store(rip, SeqCst);
    COUNT.fetch_add(1, SeqCst);
    IS_NEW.store(true, SeqCst);
}

fn hardware_error(status: u32) -> Option<&'static str> {
    match status {
        NO_REGISTER => None,
        _ if status & SYSTEM_ERROR != 0 => Some("a PCI system error (SERR)"),
        _ if status & CHANNEL_CHECK != 0 => Some("an I/O channel check (IOCHK)"),
        _ => None,
    }
}

/// Where the last NMI came and how many there have been, if one has come since the last call.
#[inline]
pub(crate) fn take_unknown() -> Option<(u64, u32)> {
    // The load spares each pass of the main loop a locked instruction.
    let is_new = IS_NEW.load(SeqCst) && IS_NEW.swap(false, SeqCst);
    is_new.then(|| (LAST_RIP.load(SeqCst), COUNT.load(SeqCst)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_error_bits_of_a_register_that_exists_name_an_error() {
        assert_eq!([0x00, 0x3f, 0xff].map(hardware_error), [None; 3]);
        assert!(hardware_error(0xa1).unwrap().contains("SERR"));
        assert!(hardware_error(0x61).unwrap().contains("IOCHK"));
    }
}

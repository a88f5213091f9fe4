//! What has been typed. The interrupt handler collects it, because a UART's FIFO would overflow
//! within a long pass of the main loop.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use heapless::Deque;
use spin::Mutex;
use x86_64::instructions::interrupts::without_interrupts;

use super::{keyboard, serial};

const CAPACITY_BYTES: usize = 4096;

/// Shared with the interrupt handler, so locked only with interrupts off.
static INPUT: Mutex<Deque<u8, CAPACITY_BYTES>> = Mutex::new(Deque::new());
/// Spares the main loop the locking while nobody types.
static HAS_INPUT: AtomicBool = AtomicBool::new(false);

/// Moves received bytes from the devices to the queue, and returns whether there were any.
/// Interrupts must be off.
pub(crate) fn receive() -> bool {
    let mut input = INPUT.lock();
    let queued_before = input.len();
    // A keyboard cannot be held back, so a key that finds no room is lost.
    keyboard::receive(&mut |byte| _ = input.push_back(byte));
    while !input.is_full()
        && let Some(byte) = serial::receive()
    {
        input.push_back(byte).expect("the queue has room");
    }
    if input.is_full() {
        // The rest waits in the UARTs, which hold back a sender that can be held back.
        serial::set_interrupts(false);
    }
    HAS_INPUT.store(!input.is_empty(), SeqCst);
    input.len() > queued_before
}

#[inline]
pub(super) fn take() -> Option<u8> {
    HAS_INPUT.load(SeqCst).then(|| without_interrupts(take_locked))?
}

fn take_locked() -> Option<u8> {
    let mut input = INPUT.lock();
    if input.is_full() {
        serial::set_interrupts(true);
    }
    let byte = input.pop_front();
    HAS_INPUT.store(!input.is_empty(), SeqCst);
    byte
}

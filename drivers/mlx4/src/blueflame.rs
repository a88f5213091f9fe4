//! BlueFlame: writing a whole request to the card in place of a doorbell, which saves its fetch.

use bareib_platform::Registers;

use crate::PAGE_BYTES;
use crate::layout::Limits;
use crate::pci::Bar;
use crate::ring::{MAX_REQUEST_BYTES, SendRing};

/// The first register on the BlueFlame page of the driver's UAR.
#[derive(Clone, Copy)]
pub(crate) struct BlueFlame {
    /// That of the half which is used next.
    offset: usize,
    half_bytes: usize,
}

impl BlueFlame {
    /// `None` unless the card has it, and the machine can combine writes to it. Without that, a
    /// request would take eight writes or more where a doorbell takes one.
    pub(crate) fn open(limits: &Limits, uar: u32, Bar(bar): &Bar<impl Registers>) -> Option<Self> {
        // The pages follow all the doorbell pages.
        let start = 1_usize.checked_shl(u32::from(limits.log_uar_mebibytes) + 20)?;
        let (offset, bytes) = (start + uar as usize * PAGE_BYTES, 1 << limits.log_blueflame_bytes);
        let is_usable = limits.has_blueflame
            && bytes <= PAGE_BYTES
            && offset + PAGE_BYTES <= bar.size_bytes()
            && bar.combine_writes(start..bar.size_bytes());
        is_usable.then_some(Self { offset, half_bytes: bytes / 2 })
    }

    #[inline]
    pub(crate) fn takes(&self, bytes: usize) -> bool {
        bytes <= self.half_bytes
    }

    /// Copies the first `bytes` of the ring's newest request to the card.
    #[inline]
    pub(crate) fn send(&mut self, Bar(bar): &Bar<impl Registers>, ring: &SendRing, bytes: usize) {
        let mut words = [0; MAX_REQUEST_BYTES / 8];
        let words = &mut words[..bytes / 8];
        ring.read_newest(words);
        bar.write_combined(self.offset, words);
        self.offset ^= self.half_bytes;
    }
}

//! The image's search for functions and BARs, on buses whose headers hold anything.

use std::cell::RefCell;

use bareib_pci::topology;
use pci_types::{ConfigRegionAccess, MAX_BARS, PciAddress};

const WORDS: usize = 10;
const BUSES: u8 = 2;

/// For two functions on each bus: the first words of the header, and then their writable bits.
struct Headers(RefCell<Vec<u32>>);

fn place(address: PciAddress, offset: u16) -> Option<usize> {
    let (function, word) = (usize::from(address.bus() * 2 + address.function()), offset / 4);
    let exists = address.device() == 0 && address.function() < 2 && usize::from(word) < WORDS;
    exists.then_some(function * 2 * WORDS + usize::from(word))
}

impl ConfigRegionAccess for Headers {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        place(address, offset).map_or(u32::MAX, |at| self.0.borrow()[at])
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        let at = place(address, offset).expect("only a header is written");
        let mut words = self.0.borrow_mut();
        words[at] = words[at] & !words[at + WORDS] | value & words[at + WORDS];
    }
}

pub(super) fn run(bytes: &[u8]) -> bool {
    let mut words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    words.resize(usize::from(BUSES) * 4 * WORDS, 0);
    let headers = Headers(RefCell::new(words));
    let mut has_claimed = false;
    for function in topology::Scan::new(&headers, 0, 0..BUSES.into()) {
        for index in 0..=MAX_BARS as u8 {
            if let Some((_, size)) = topology::claim_bar(&headers, function, index) {
                assert!(size.is_power_of_two(), "a BAR has {size} bytes");
                has_claimed = true;
            }
        }
    }
    has_claimed
}

/// A bridge, and behind it a card whose second BAR has 2 GiB.
pub(super) fn seed() -> Vec<u8> {
    let words: [[u32; WORDS]; 6] = [
        [0x0001_8086, 0, 0, 1 << 16, 0, 0, 0x01_01_00, 0, 0, 0],
        [0, 7, 0, 0, 0, 0, 0, 0, 0, 0],
        [0; WORDS],
        [0; WORDS],
        [0x1003_15b3, 0, 0, 0, 0xfe00_0004, 0, 0xc, 0x3800, 0xe000_0000, 0xc001],
        [0, 7, 0, 0, 0xfff0_0000, !0, 0x8000_0000, !0, 0xffff_f000, 0xff00],
    ];
    words.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
}

//! A fuzzer's bytes, or seeded ones, read as numbers, pieces and edits. Any bytes make sense.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

/// What is left of an input.
pub struct Input(std::vec::IntoIter<u8>);

macro_rules! numbers {
    ($($type:ident),+) => {$(
        /// A number in `range`, from as few bytes as cover it. The highest once the input has ended.
        pub fn $type(&mut self, range: impl RangeBounds<$type>) -> $type {
            let low = match range.start_bound() {
                Bound::Included(&low) => low,
                _ => 0,
            };
            let high = match range.end_bound() {
                Bound::Included(&high) => high,
                Bound::Excluded(&end) => end - 1,
                Bound::Unbounded => $type::MAX,
            };
            low + self.up_to((high - low) as u64) as $type
        }
    )+};
}

impl Input {
    numbers!(u8, u16, u32, u64, usize);

    pub fn new(bytes: &[u8]) -> Self {
        Self(Vec::from(bytes).into_iter())
    }

    /// So many bytes, which depend only on `seed`.
    pub fn seeded(seed: u64, bytes: usize) -> Self {
        Self(bareib_test_drive::noise(seed, bytes).into_iter())
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    /// The next of `kinds` kinds of step, unless the input has ended.
    pub fn step(&mut self, kinds: u8) -> Option<u8> {
        self.0.next().map(|byte| byte % kinds)
    }

    pub fn bool(&mut self) -> bool {
        self.u8(..2) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())]
    }

    /// A power of two of milliseconds, up to about a minute.
    pub fn pause(&mut self) -> Duration {
        Duration::from_millis(1 << self.u8(..=16))
    }

    /// Bytes that [`piece`] wrote.
    pub fn piece(&mut self) -> Vec<u8> {
        let length = self.usize(..1 << 13);
        self.0.by_ref().take(length).collect()
    }

    /// Overwrites up to three short stretches of `bytes`.
    pub fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..self.u8(..4) {
            let at = usize::from(self.u16(..)) % bytes.len().max(1);
            for index in at..at + self.usize(1..=8) {
                let value = self.u8(..);
                bytes.get_mut(index).into_iter().for_each(|byte| *byte = value);
            }
        }
    }

    /// A piece, and up to 255 variants of it. For targets whose start costs more than many steps.
    pub fn burst(&mut self) -> Vec<Vec<u8>> {
        let (count, mut random) = (self.u8(..), fastrand::Rng::with_seed(self.u8(..).into()));
        let original = self.piece();
        let variant = |_| {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..5).min(bytes.len()) {
                let (at, any) = (random.usize(..bytes.len()), random.u8(..));
                bytes[at] = [0, 1, 0xff, any, bytes[at] ^ 1 << (any % 8)][random.usize(..5)];
            }
            bytes
        };
        [original.clone()].into_iter().chain((0..count).map(variant)).collect()
    }

    fn up_to(&mut self, high: u64) -> u64 {
        let count = (u64::BITS - high.leading_zeros()).div_ceil(8) as usize;
        if self.0.len() < count {
            self.0.by_ref().for_each(drop);
            return high;
        }
        let number = self.0.by_ref().take(count).fold(0, |sum, byte| sum << 8 | u128::from(byte));
        (number % (u128::from(high) + 1)) as u64
    }
}

/// For a seed: `start`, and then `bytes` as [`Input::piece`] reads them.
pub fn piece(start: &[u8], bytes: &[u8]) -> Vec<u8> {
    [start, &(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// For a seed: has [`Input::damage`] set one byte.
pub fn one_edit(at: u16, value: u8) -> [u8; 5] {
    let [high, low] = at.to_be_bytes();
    [1, high, low, 0, value]
}

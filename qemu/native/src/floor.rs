//! The least that a stack which copies once and checks every byte can cost.

use std::hint::black_box;

use bareib_checksum::{copy_and_sum, sum};

use crate::cycles;

/// Long and aligned whatever the MTU: what short or unaligned packets cost is the stack's to hide.
/// A piece that has just been copied is summed from the nearest caches.
const PIECE_BYTES: usize = 64 << 10;
const ALIGNMENT: usize = 64;

/// Each way has buffers of its own, or the first would fetch them into the cache for the second.
pub(crate) struct Floor {
    apart: Buffers,
    fused: Buffers,
}

impl Floor {
    /// With buffers as large as a stream's, its bytes come from the same level of cache.
    pub(crate) fn new(buffer_bytes: usize) -> Self {
        Self { apart: Buffers::new(buffer_bytes), fused: Buffers::new(buffer_bytes) }
    }

    /// Cycles for each of `bytes`: copied and then summed, and both at once.
    pub(crate) fn measure(&mut self, bytes: usize) -> [f64; 2] {
        let apart = self.apart.pass(bytes, |target, source| {
            target.copy_from_slice(source);
            _ = black_box(sum(target));
        });
        let fused = self.fused.pass(bytes, |target, source| {
            _ = black_box(copy_and_sum(target, source));
        });
        [apart, fused]
    }
}

struct Buffers {
    source: Vec<u8>,
    target: Vec<u8>,
}

impl Buffers {
    /// Both are written, or the host would back them with one page of zeroes.
    fn new(buffer_bytes: usize) -> Self {
        let bytes = buffer_bytes + ALIGNMENT;
        Self { source: vec![0x5a; bytes], target: vec![0xa5; bytes] }
    }

    fn pass(&mut self, bytes: usize, work: impl Fn(&mut [u8], &[u8])) -> f64 {
        let (target, source) = (aligned(&mut self.target), aligned(&mut self.source));
        let turns = bytes.div_ceil(source.len());
        let ((), cycles) = cycles::count(|| {
            for _ in 0..turns {
                let pieces = target.chunks_mut(PIECE_BYTES).zip(source.chunks(PIECE_BYTES));
                pieces.for_each(|(target, source)| work(black_box(target), black_box(source)));
            }
        });
        cycles as f64 / (turns * source.len()) as f64
    }
}

fn aligned(buffer: &mut [u8]) -> &mut [u8] {
    let start = buffer.as_ptr().align_offset(ALIGNMENT);
    let bytes = buffer.len() - ALIGNMENT;
    &mut buffer[start..][..bytes]
}

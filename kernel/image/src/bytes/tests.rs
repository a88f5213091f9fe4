use super::*;
use crate::cpu::Features;

/// Two turns of the main loop, and every remainder.
const LONGEST: usize = 3 * STRIDE_BYTES + WORD_BYTES;

/// With loads in halves, with whole ones, and with string instructions.
fn tunings() -> [Tuning; 3] {
    [Features::empty(), Features::FAST_UNALIGNED_VECTORS, Features::all()].map(|features| {
        let tuning = Tuning::new();
        tuning.suit(features);
        tuning
    })
}

fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..len).map(|_| random.u8(..)).collect()
}

/// Compares the whole buffer, so that a stray write shows too.
fn check_move(original: &[u8], from: usize, to: usize, len: usize) {
    let mut expected = original.to_vec();
    expected.copy_within(from..from + len, to);
    for tuning in &tunings() {
        let mut actual = original.to_vec();
        let base = actual.as_mut_ptr();
        // SAFETY: `copy_within` has checked both ranges against a buffer of this size.
        unsafe { copy_overlapping(base.add(to), base.add(from), len, tuning) };
        assert!(actual == expected, "{len} bytes from {from} to {to}, {tuning:?}");
    }
}

#[test]
fn copies_every_length_at_every_alignment() {
    let original = noise(2 * LONGEST + 64);
    for len in 0..=LONGEST {
        for (from, to) in (0..16).flat_map(|from| (16..32).map(move |to| (from, to))) {
            check_move(&original, from, LONGEST + to, len);
        }
    }
}

#[test]
fn copies_every_overlap_in_both_directions() {
    let original = noise(2 * LONGEST + 16);
    for len in 0..=LONGEST {
        for distance in 0..=len {
            let low = (len + distance / 8) % 8;
            check_move(&original, low, low + distance, len);
            check_move(&original, low + distance, low, len);
        }
    }
}

#[test]
fn copies_a_whole_frame() {
    let original = noise(140_000);
    for (from, to) in [(3, 70_000), (70_001, 4), (5, 6), (6, 5)] {
        check_move(&original, from, to, 65_520);
    }
}

#[test]
fn copies_padding_and_pointers() {
    fn copied<T: Copy>(value: T) -> T {
        let (source, mut target) = ((&raw const value).cast(), MaybeUninit::<T>::uninit());
        // SAFETY: both are a `T`, and the copy initialises all of the target but its padding.
        unsafe {
            let _: MaybeUninit<u8> = load::<u8>(source, size_of::<T>() - 1);
            copy(target.as_mut_ptr().cast(), source, size_of::<T>(), &Tuning::new());
            target.assume_init()
        }
    }
    assert_eq!(copied((1_u16, 2_u8)), (1, 2));
    assert_eq!(copied((&3_u32, 4_u8)), (&3, 4));
    assert_eq!(copied([(&5_u32, 6_u8); 3]), [(&5, 6); 3]);
}

#[test]
fn fills_every_length_at_every_alignment() {
    let original = noise(LONGEST + 32);
    for tuning in &tunings() {
        for (start, len) in (0..16).flat_map(|at| (0..=LONGEST).map(move |len| (at, len))) {
            let (mut actual, mut expected) = (original.clone(), original.clone());
            expected[start..start + len].fill(0xa5);
            // SAFETY: the range was just checked against a buffer of this size.
            unsafe { fill(actual.as_mut_ptr().add(start), 0xa5, len, tuning) };
            assert!(actual == expected, "{len} bytes at {start}, {tuning:?}");
        }
    }
}

#[test]
fn the_first_difference_within_the_length_decides_the_order() {
    let left = noise(90);
    for first in 0..left.len() {
        let mut right = left.clone();
        right[first..].iter_mut().for_each(|byte| *byte ^= 0x80);
        for (start, end) in (0..8).flat_map(|start| (start..=90).map(move |end| (start, end))) {
            let (left, right) = (&left[start..end], &right[start..end]);
            // SAFETY: both slices are this long.
            let order = unsafe { compare(left.as_ptr(), right.as_ptr(), left.len()) };
            assert_eq!(order, left.cmp(right));
        }
    }
}

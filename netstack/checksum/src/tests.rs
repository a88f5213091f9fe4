use super::*;

struct Routine {
    name: &'static str,
    sum: fn(&[u8]) -> Sum,
    copy_and_sum: fn(&mut [u8], &[u8]) -> Sum,
}

/// The chosen one is AVX2 on a CPU that suits it.
const ROUTINES: &[Routine] = &[
    Routine { name: "chosen", sum, copy_and_sum },
    Routine { name: "words", sum: words::sum, copy_and_sum: words::copy_and_sum },
    #[cfg(target_arch = "x86_64")]
    Routine { name: "SSE2", sum: x86::sse2::sum, copy_and_sum: x86::sse2::copy_and_sum },
];
const ALIGNMENTS: usize = 32;
/// Two turns of the widest loop, and every remainder.
const LONGEST: usize = 800;

fn reference(bytes: &[u8]) -> u16 {
    bytes.chunks(2).fold(0, |total: u16, pair| {
        let word = u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
        let (total, carry) = total.overflowing_add(word);
        total + u16::from(carry)
    })
}

/// Noise, the most carries, none, and runs that bring a total to the brink of one.
fn patterns(len: usize) -> [Vec<u8>; 4] {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = (0..len).map(|_| random.u8(..)).collect();
    let brink = (0..len).map(|_| if random.u8(..16) == 0 { random.u8(..2) } else { 0xff });
    [noise, vec![0xff; len], vec![0; len], brink.collect()]
}

/// Checks every routine, and that nothing is written around the target.
fn check(source: &[u8], target_offset: usize) {
    let (expected, len) = (reference(source), source.len());
    let mut copied = vec![0x5a; len + 2 * ALIGNMENTS];
    let blank = copied.clone();
    copied[target_offset..][..len].copy_from_slice(source);
    for routine in ROUTINES {
        let case = (routine.name, len, source.as_ptr().addr() % ALIGNMENTS, target_offset);
        assert_eq!((routine.sum)(source).fold(), expected, "{case:?}");
        let mut buffer = blank.clone();
        let total = (routine.copy_and_sum)(&mut buffer[target_offset..][..len], source);
        assert_eq!(total.fold(), expected, "{case:?}");
        assert!(buffer == copied, "{case:?}");
    }
}

#[test]
fn every_routine_agrees_with_the_reference_at_every_length_and_alignment() {
    for (turn, bytes) in patterns(LONGEST + ALIGNMENTS).iter().enumerate() {
        for (len, start) in (0..=LONGEST).flat_map(|len| (0..ALIGNMENTS).map(move |at| (len, at))) {
            // Each length meets every alignment of the target too, in a pairing that moves on.
            check(&bytes[start..][..len], (start + len / 3 + turn) % ALIGNMENTS);
        }
    }
}

#[test]
fn long_inputs_lose_no_carry() {
    let mut random = fastrand::Rng::with_seed(2);
    for bytes in patterns((1 << 21) + ALIGNMENTS) {
        for len in [2004, 4096, 65_480, 65_535, 1 << 21, random.usize(LONGEST..1 << 17)] {
            check(&bytes[random.usize(..ALIGNMENTS)..][..len], random.usize(..ALIGNMENTS));
        }
    }
}

#[test]
fn inputs_long_enough_to_be_aligned_may_start_anywhere() {
    let [noise, ..] = patterns(5000 + 2 * ALIGNMENTS);
    for (from, to) in (0..ALIGNMENTS).flat_map(|from| (0..ALIGNMENTS).map(move |to| (from, to))) {
        check(&noise[from..][..5000 + (from ^ to)], to);
    }
}

#[test]
fn pieces_add_up_to_the_whole_wherever_it_is_cut() {
    for bytes in patterns(300) {
        for cut in 0..=bytes.len() {
            let (mut total, second) = (sum(&bytes[..cut]), sum(&bytes[cut..]));
            total += if cut % 2 == 0 { second } else { second.swapped() };
            assert_eq!(total.fold(), reference(&bytes), "cut at {cut}");
        }
    }
}

#[test]
fn a_word_is_its_big_endian_bytes() {
    for word in 0..=u16::MAX {
        assert_eq!(Sum::of_word(word).fold(), word);
        assert_eq!((Sum::of_word(!word) + sum(&word.to_be_bytes())).fold(), 0xffff);
    }
    assert_eq!(Sum::default().fold(), 0);
}

#[test]
#[should_panic(expected = "differ in length")]
fn a_target_of_another_length_is_refused() {
    let _ = copy_and_sum(&mut [0; 200], &[0; 201]);
}

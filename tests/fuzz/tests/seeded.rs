//! Every target on its seeds and on seeded mutations of them, with no fuzzer.

use std::panic::catch_unwind;

use bareib_fuzz::TARGETS;
use fastrand::Rng;

fn mutate(random: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = random.choice(seeds).unwrap().clone();
    for _ in 0..1 << random.u8(..4) {
        let at = random.usize(..=bytes.len());
        let end = (at + random.usize(1..5)).min(bytes.len());
        match random.u8(..8) {
            0 => drop(bytes.drain(at..end)),
            1 => bytes.extend(random.choice(seeds).unwrap()),
            2 => bytes.insert(at, random.u8(..)),
            3 => bytes[at..end].fill(random.choice([0, 0x7f, 0xff]).unwrap()),
            4 => bytes[at..end].iter_mut().for_each(|byte| *byte ^= 1 << random.u8(..8)),
            _ => random.fill(&mut bytes[at..end]),
        }
    }
    bytes
}

#[test]
fn every_seed_gets_deep() {
    let mut shallow = Vec::new();
    for target in TARGETS {
        let seeds = (target.seeds)().into_iter().enumerate();
        shallow.extend(seeds.filter(|(_, it)| !(target.run)(it)).map(|(at, _)| (target.name, at)));
    }
    assert_eq!(shallow, []);
}

#[test]
fn mutated_seeds_break_nothing() {
    for target in TARGETS {
        let (mut random, seeds, mut deep) = (Rng::with_seed(1), (target.seeds)(), 0);
        for case in 0..target.quick_cases {
            let bytes = mutate(&mut random, &seeds);
            let outcome = catch_unwind(|| (target.run)(&bytes));
            let name = target.name;
            deep += usize::from(outcome.unwrap_or_else(|_| panic!("{name} {case}: {bytes:02x?}")));
        }
        assert!(deep > target.quick_cases / 20, "{}: only {deep} cases got deep", target.name);
    }
}

//! Whatever a guest does, the card does not panic.

use std::collections::HashSet;

use bareib_connectx::{Counters, Rule};
use bareib_test_rigs::card::*;
use bareib_test_rigs::guest::Guest;
use bareib_test_rigs::input::Input;

const STEPS: usize = 1500;
/// More than that many steps take.
const INPUT_BYTES: usize = 64 * STEPS;

fn play(seed: u64, rules: &mut HashSet<Rule>) -> (Counters, Bytes) {
    println!("seed {seed}");
    let mut guest = Guest::new(Input::seeded(seed, INPUT_BYTES));
    for _ in 0..STEPS {
        guest.step();
        rules.extend(guest.host.card.take_violations().iter().map(|violation| violation.rule));
    }
    assert!(!guest.random.is_empty());
    let Guest { mut host, memory, .. } = guest;
    (host.card.counters().clone(), host.load(memory.start, (memory.end - memory.start) as usize))
}

#[test]
fn a_random_guest_never_makes_the_card_panic() {
    let seeds = std::env::var("BAREIB_SEEDS").map_or(100, |count| count.parse().unwrap());
    let mut rules = HashSet::new();
    let games: Vec<_> = (0..seeds).map(|seed| play(seed, &mut rules).0).collect();
    let total = |count: fn(&Counters) -> u64| games.iter().map(count).sum::<u64>();
    let completions = total(|it| it.completions);
    let rdma = [
        total(|it| it.writes_served),
        total(|it| it.reads_served),
        total(|it| it.atomics_served),
        total(|it| it.replies_repeated),
        total(|it| it.response_gaps),
        total(|it| it.fast_registrations),
        total(|it| it.local_invalidations),
        total(|it| it.remote_invalidations),
        total(|it| it.access_naks_sent),
    ];
    assert!(!rdma.contains(&0), "too shallow: {rdma:?}");
    assert!(
        completions > 100 * seeds && rules.len() >= 25,
        "too shallow: {completions} completions, {rules:?}"
    );
}

#[test]
fn random_tables_never_make_the_card_panic() {
    let mut guest = Guest::new(Input::seeded(0, INPUT_BYTES));
    let mut accepted = 0;
    for _ in 0..500 {
        guest.host.command(0x08, 0, 0, 0);
        let settings = guest.spoil(init_hca());
        accepted += u32::from(guest.host.submit(0x07, 0, &settings) == 0);
    }
    assert!((100..500).contains(&accepted), "{accepted}");
}

#[test]
fn the_same_guest_sees_the_same_card() {
    assert!(play(1, &mut HashSet::new()) == play(1, &mut HashSet::new()));
}

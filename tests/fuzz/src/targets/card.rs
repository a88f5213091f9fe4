//! The card model's guest side: registers, commands, contexts, rings and arriving packets.
//!
//! The guest is that of the model's own tests, driven by the fuzzer's input.

use std::time::Duration;

use bareib_test_rigs::card::{LID, PORT, QP, RC, init_hca, reliable};
use bareib_test_rigs::guest::Guest;

use crate::Target;
use crate::input::Input;

pub(super) const TARGET: Target = Target { name: "card", run, seeds, quick_cases: 30 };

const INIT_HCA: u16 = 0x07;
const CLOSE_HCA: u16 = 0x08;

fn run(bytes: &[u8]) -> bool {
    let mut guest = Guest::new(Input::new(bytes));
    if guest.random.u8(..8) == 7 {
        let mut tables = init_hca();
        guest.random.damage(&mut tables.0);
        guest.host.command(CLOSE_HCA, 0, 0, 0);
        guest.host.submit(INIT_HCA, 0, &tables);
    }
    while !guest.random.is_empty() {
        guest.step();
    }
    let mut host = guest.host;
    let is_deep = host.card.counters().completions > 0;

    // After a reset, nothing of all that is left. A start takes longer than most inputs do.
    if !bytes.len().is_multiple_of(4) {
        return is_deep;
    }
    host.card.reset();
    host.card.take_violations();
    host.now += Duration::from_secs(2);
    host.enable();
    host.start();
    host.activate(PORT, LID);
    let (mut qp, data) = (host.qp(QP, RC), host.data(b"alive"));
    assert_eq!(host.send(&mut qp, &reliable(&data)).len(), 1);
    host.expect_clean();
    is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let noise = |profile| {
        let mut bytes = vec![0; 3000 + usize::from(profile)];
        fastrand::Rng::with_seed(u64::from(profile)).fill(&mut bytes);
        [&[profile, 0][..], &bytes].concat()
    };
    (0..8).map(noise).collect()
}

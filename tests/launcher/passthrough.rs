//! What is said of real cards before anything boots. `tests/nested` goes further.

use crate::support::{Sandbox, trials};

trials! {
    a_card_is_needed_to_run_but_not_to_check,
}

fn a_card_is_needed_to_run_but_not_to_check() {
    let sandbox = Sandbox::new();
    let run = |options: &[&str]| {
        // No host has this domain.
        let text = "node.a = { os = 'bareib', passthrough = 'FFFFFFFF:FF:1F.7' }";
        sandbox.start(sandbox.scenario(text).args(options)).finish()
    };
    run(&["--check"]).passed().prints("the host's card ffffffff:ff:1f.7");
    run(&[]).exited(2).blames("node a cannot have its card: this host has no device ffffffff:");
    run(&["--capture=f.pcap"]).exited(2).blames("--capture works on the emulated fabric");
}

//! Fault steps, under the built-in subnet manager.

use crate::support::{Sandbox, trials};

trials! {
    each_fault_takes_effect_and_is_survived,
    a_node_comes_back_from_a_reboot_and_a_power_cut,
    a_link_step_can_time_out,
}

const PAIR: &str = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/24', card = 'two-ports' }
    node.b = { os = 'bareib', args = 'ip=10.0.0.2/24 mode=datagram' }\n";

/// Passes on any reply, so the way may take some seconds to find.
const PING: &str = "{ on = 'b', run = 'ping -c 5 -i 0.3 -W 5 10.0.0.1' }";

fn each_fault_takes_effect_and_is_survived() {
    let steps = format!(
        r"step = [
            {{ fault = 'link-down a:2' }}, {PING},
            {{ fault = 'link-down a' }}, {{ on = 'a', link = 'down' }},
            {{ fault = 'sm-stop' }}, {{ fault = 'link-up a:1' }},
            {{ on = 'a', expect = 'link down: no subnet manager' }},
            {{ fault = 'sm-start' }}, {{ on = 'a', link = 'up' }}, {PING},
            {{ fault = 'card-fatal a' }}, {{ on = 'a', link = 'down' }}, {{ on = 'a', link = 'up' }},
            {{ fault = 'sm-lid-change 77' }},
            {{ fault = 'lid-change b 0x2a' }}, {{ on = 'b', expect = 'link up: .*LID (42|0x0*2a)\b' }},
            {{ fault = 'impair class=rc loss=100%' }}, {{ fault = 'impair b class=ud delay=500ms' }},
            {{ on = 'b', run = 'ping -c 2 -W 10 10.0.0.1', expect = 'time=[0-9]{{4}}' }},
            {{ fault = 'impair-end' }}, {PING},
            {{ fault = 'impair a:1 loss=100%' }},
            {{ on = 'b', run = 'ping -c 1 -W 1 10.0.0.1' }},
        ]"
    );
    let ended = Sandbox::new().run(&format!("{PAIR}{steps}")).exited(1);
    ended.blames("exit status 1").blames("| b$ ping -c 1 -W 1").prints("100% packet loss");
}

fn a_node_comes_back_from_a_reboot_and_a_power_cut() {
    let steps = format!(
        "step = [
            {PING}, {{ fault = 'reboot a' }}, {{ on = 'a', link = 'up' }}, {PING},
            {{ fault = 'power-cut a' }}, {{ on = 'a', link = 'up' }}, {PING},
        ]"
    );
    let sandbox = Sandbox::new();
    sandbox
        .start(sandbox.scenario(&format!("{PAIR}{steps}")).args(["--logs", "."]))
        .finish()
        .passed();
    let log = std::fs::read_to_string(sandbox.path("a.log")).unwrap();
    assert_eq!(log.matches("link up").count(), 3, "{log}");
}

fn a_link_step_can_time_out() {
    let step = "step = { on = 'a', link = 'down', timeout = '200ms' }";
    let ended = Sandbox::new().run(&format!("{PAIR}{step}")).exited(1);
    ended.blames("failed on a: timed out after 200ms waiting for the link to be down");
}

//! The image's `selftest`, `reboot` and `poweroff`, under QEMU.

use std::io::Write;

use crate::support::{Sandbox, trials, wait_until};

trials! {
    a_node_tests_itself_reboots_and_powers_off,
    the_console_outlives_a_reboot_and_ends_with_the_power,
}

fn a_node_tests_itself_reboots_and_powers_off() {
    let scenario = r"
        node.b = { os = 'bareib', args = 'ip=10.0.0.2/24' }
        step = [
            { on = 'a', run = 'selftest', expect = '^selftest: 4 of 4 passed$' },
            { on = 'a', run = 'reboot', expect = '(?s)nvme0: shut down.*card: stopped.*rebooting.*machine: ' },
            { on = 'a', link = 'up' },
            { on = 'a', run = 'ping -c 3 -W 10 10.0.0.2' },
            { on = 'a', run = 'poweroff', expect = '(?s)nvme0: shut down.*powering off' },
            { on = 'b', run = 'selftest', expect = '^pci: 15b3:1003$' },
            { fault = 'power-cut a' },
            { on = 'a', run = 'poweroff' },
            { on = 'a', run = 'status' },
        ]
        [node.a]
        os = 'bareib'
        args = 'ip=10.0.0.1/24 export.data=nvme0 allow=10.0.0.2'
        disks = [{ size = '16M' }]";
    Sandbox::new()
        .run(scenario)
        .exited(1)
        .blames("failed on a: the node has been powered off")
        .blames("a$ status");
}

fn the_console_outlives_a_reboot_and_ends_with_the_power() {
    let sandbox = Sandbox::new();
    let (running, mut keys) =
        sandbox.start_typing(sandbox.scenario("node.a.os = 'bareib'").args(["--console", "a"]));
    keys.write_all(b"reboot\n").unwrap();
    let is_back =
        |shown: String| shown.split_once("rebooting").is_some_and(|it| it.1.contains("bareib> "));
    wait_until("the image is back", || is_back(running.read("stdout")));
    keys.write_all(b"poweroff\n").unwrap();
    running.finish().passed().prints("powering off");
}

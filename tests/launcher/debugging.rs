//! `bareib run --gdb`, and the backtraces of failures.

use regex_lite::Regex;

use crate::support::{Sandbox, trials};

trials! {
    gdb_attaches_and_a_fault_is_shown_with_functions_and_lines,
}

/// The stock image has no known bug, so the debugger gives it one.
fn gdb_attaches_and_a_fault_is_shown_with_functions_and_lines() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario("node.a.os = 'bareib'\nstep.run = 'status'");
    // Starting the debugger takes longer than this.
    let mut running =
        sandbox.start(command.args(["--gdb", "A"]).env("BAREIB_READY_TIMEOUT", "1ms"));
    running.wait_for("'\n");
    let said = running.read("stderr");
    let printed = Regex::new(r"node a waits for: gdb (\S+) -ex '(.*)'").unwrap();
    let (_, [symbols, attach]) = printed.captures(&said).expect(&said).extract();

    let mut words = vec!["gdb", "-batch", "-nx", symbols];
    // From its first interrupt on, the image reports exceptions.
    let stop = "hbreak bareib_image::interrupts::handle";
    let spoil = ["set language c", "set $rdi = 0", "set $pc = memset", "set $rdx = 8", "detach"];
    for line in [attach, stop, "continue"].into_iter().chain(spoil) {
        words.extend(["-ex", line]);
    }
    sandbox.tool("gdb-minimal", &words).prints("Breakpoint 1, ").prints("interrupts/mod.rs:");
    running
        .finish()
        .exited(1)
        .blames("node a stopped: panic: page fault")
        .blames("\n  in memset at kernel/image/src/runtime.rs:");
}

//! `custom` nodes, which also stand in for guests that misbehave.

use crate::support::{Ended, Sandbox, trials};

trials! {
    a_custom_node_boots,
    a_panic_line_fails_the_run,
    pvpanic_fails_the_run,
    a_violation_fails_the_run,
    a_violation_may_be_only_a_warning,
    a_console_line_that_never_comes_times_out,
    a_node_that_has_stopped_is_not_waited_for,
    a_file_that_is_no_kernel_is_the_scenarios_fault,
}

std::arch::global_asm!(include_str!("kernel.s"));

// SAFETY: kernel.s defines these, and they are used for their addresses only.
unsafe extern "C" {
    safe static test_kernel: [u8; 0];
    safe static test_kernel_halt: [u8; 0];
    safe static test_kernel_reset: [u8; 0];
    safe static test_kernel_panic: [u8; 0];
    safe static test_kernel_trespass: [u8; 0];
    safe static test_kernel_end: [u8; 0];
}

/// Boots the test kernel, which prints `module` and runs `ending`.
fn boot(ending: &[u8; 0], module: &str, steps: &str) -> Ended {
    boot_in(&Sandbox::new(), ending, module, steps)
}

/// The same, and `report.xml` is left in the sandbox.
fn boot_in(sandbox: &Sandbox, ending: &[u8; 0], module: &str, steps: &str) -> Ended {
    let start = test_kernel.as_ptr();
    let offset = |label: &[u8; 0]| label.as_ptr().addr() - start.addr();
    // SAFETY: the labels enclose read-only bytes of this program.
    let mut kernel =
        unsafe { std::slice::from_raw_parts(start, offset(&test_kernel_end)) }.to_vec();
    kernel[32..36].copy_from_slice(&(offset(ending) as u32).to_le_bytes());
    // QEMU looks for the header only in a file that is larger than it.
    kernel.resize(8192, 0);

    let node = "[node.other]\nos = 'custom'\nkernel = 'kernel'\ninitrd = 'module'\nargs = 'x=1'\n\
                memory = '16M'\nfiles = ['module=extra']";
    sandbox.write("kernel", kernel).write("module", module);
    let mut command = sandbox.scenario(&format!("{node}\n{steps}"));
    sandbox.start(command.args(["--junit", "report.xml"])).finish()
}

fn a_custom_node_boots() {
    let steps = "[[step]]\nexpect = '^SeaBIOS'\n[[step]]\nexpect = '^/proc/self/fd/\\d+ x=1$'\n[[step]]\nexpect = '^from the module$'";
    boot(&test_kernel_halt, "from the module\r\n", steps).passed().prints("\nfrom the module\n");
}

fn a_panic_line_fails_the_run() {
    let ended = boot(&test_kernel_halt, "panic: out of luck\n  at the end\n", "").exited(1);
    ended.blames("node other stopped: panic: out of luck").blames("|   at the end");
}

fn pvpanic_fails_the_run() {
    let ended = boot(&test_kernel_panic, "goodbye\n", "").exited(1);
    ended.blames("node other stopped: it signalled a panic").blames("| goodbye");
}

fn a_violation_fails_the_run() {
    let ended = boot(&test_kernel_trespass, "\n", "").exited(1);
    ended.blames("node other: the card model saw a violation").blames("register-access");
}

fn a_violation_may_be_only_a_warning() {
    let (sandbox, rest) =
        (Sandbox::new(), "violations = 'warn'\n[[step]]\nexpect = 'never'\ntimeout = 3");
    let ended = boot_in(&sandbox, &test_kernel_trespass, "\n", rest).exited(1).blames("timed out");
    let warning = "warning: node other: the card model saw a violation: rule 2 (register-access)";
    assert!(ended.stderr.contains(warning), "{}", ended.stderr);
    assert!(sandbox.read("report.xml").contains(&format!("<system-err>{warning}")));
}

fn a_console_line_that_never_comes_times_out() {
    let steps = "[[step]]\nexpect = 'once'\n[[step]]\nexpect = 'once'\ntimeout = '300ms'";
    boot(&test_kernel_halt, "once\n", steps)
        .exited(1)
        .blames("line 10")
        .blames("timed out after 300ms");
}

fn a_node_that_has_stopped_is_not_waited_for() {
    let steps = "[[step]]\nexpect = 'done'\n[[step]]\nexpect = 'more'\ntimeout = '1h'";
    let ended = boot(&test_kernel_reset, "done\n", steps).exited(1);
    ended.blames("the node stopped while the step waited for `more`");
}

fn a_file_that_is_no_kernel_is_the_scenarios_fault() {
    let ended = Sandbox::new().run("node.a = { os = 'custom', kernel = 'test.toml' }");
    ended.exited(2).blames("QEMU cannot start node a").blames("kernel");
}

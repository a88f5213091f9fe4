//! Reports of faults and hangs, and the reset that follows.

use std::process::Command;

use super::Guest;
use crate::support::{Sandbox, trials};

trials! {
    a_panic_is_one_line_after_the_queued_output,
    a_panic_within_a_report_is_reported_too,
    each_exception_is_named_with_its_registers,
    a_device_cannot_get_two_drivers,
    a_build_whose_handlers_could_use_avx_is_refused,
    an_unknown_nmi_is_logged_and_survived,
    a_failure_is_signalled_without_a_uart,
    a_reset_follows_a_panic_but_not_a_fatal_report,
    a_hang_is_reported_or_ended_by_hardware_and_a_sleep_is_not,
    the_settings_choose_the_watchdog_and_what_follows_a_fault,
}

fn a_panic_is_one_line_after_the_queued_output() {
    Guest::probe("panic", "")
        .reports(r"^an unfinished line\npanic: first line second line at \S+main.rs:\d+:\d+\nbacktrace:( 0x1\w{5}){3,}\n");
}

fn a_panic_within_a_report_is_reported_too() {
    Guest::probe("panic-in-report", "").reports("^panic: while reporting at ");
}

fn each_exception_is_named_with_its_registers() {
    for (exercise, cause, cr2) in [
        ("write-null", "page fault: vector 14, error code 0x2", "0x0"),
        ("write-code", "page fault: vector 14, error code 0x3", "0x100000"),
        ("write-non-canonical", "general protection fault: vector 13, error code 0x0", "0x0"),
        ("invalid-opcode", "invalid opcode: vector 6, error code 0x0", "0x0"),
        ("overflow", "stack overflow: vector 14, error code 0x2", r"0x\w{6}"),
    ] {
        Guest::probe(exercise, "")
            .reports(&format!(r"^panic: {cause}, RIP 0x1\w{{5}}, RSP 0x\w{{6}}, CR2 {cr2}$"));
    }
}

fn a_device_cannot_get_two_drivers() {
    Guest::probe("pci-twice", "").reports("^panic: the PCI functions have been taken already at ");
}

fn a_build_whose_handlers_could_use_avx_is_refused() {
    let compile = |cpu: &str| {
        let mut rustc = Command::new("rustc");
        rustc.args(["--crate-type=lib", "--emit=metadata", &format!("-Ctarget-cpu={cpu}")]);
        rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernel/image/src/baseline.rs"));
        Sandbox::new().start(&mut rustc).finish()
    };
    compile("x86-64-v2").passed();
    assert!(compile("x86-64-v3").exited(1).stderr.contains("do not save AVX registers"));
}

fn an_unknown_nmi_is_logged_and_survived() {
    // Ctrl-A c switches between the serial port and the monitor.
    Guest::probe("echo", "")
        .shows("listening$")
        .types("\x01cnmi\n")
        .shows(r"an NMI of unknown cause is ignored: RIP 0x1\w{5}, 1 since boot$")
        .types("nmi\n")
        .shows("2 since boot$")
        .types("\x01calive.")
        .reports("alive\nfatal: end of input$");
}

fn a_failure_is_signalled_without_a_uart() {
    // A triple fault would end QEMU with status 0.
    Guest::probe("sleep", "-serial none").reports(r"\A\z");
}

fn a_reset_follows_a_panic_but_not_a_fatal_report() {
    Guest::probe("restarting write-null", "-action panic=none,reboot=reset")
        .shows(r"^panic: page fault.*\nthe machine restarts in 1 s\n(?s:.*)^panic: page fault");
    Guest::probe("restarting memory", "").reports(r"^fatal: .*\n\z");
}

fn a_hang_is_reported_or_ended_by_hardware_and_a_sleep_is_not() {
    // All at once, since they only wait.
    let guests = [("", "Intel TCO"), ("-device i6300esb", "i6300ESB")].map(|(options, device)| {
        let boot = |exercise| Guest::probe(&format!("watched {exercise}"), options);
        (["hang", "hang-deaf", "sleep-long"].map(boot), device)
    });
    let mut unaided = Guest::probe("watched hang", "-machine pc");
    let options = "-device i6300esb -action reboot=reset";
    let mut restarted = Guest::probe("watched hang-deaf", options);

    let report = r"^panic: hang: stuck for \d s, RIP 0x1\w{5}, ";
    for ([mut hung, deaf, mut asleep], device) in guests {
        hung.reports(report);
        deaf.ends_with(&format!("watchdog of 3 s by the timer and {device}"));
        asleep.reports("^fatal: woke after ");
    }
    unaided.reports(&format!("by the timer and no hardware$(?s:.*){report}"));
    restarted.shows("the hardware watchdog caused the last reset$");
}

fn the_settings_choose_the_watchdog_and_what_follows_a_fault() {
    for (settings, line) in [
        ("", "reset 10 s after a fault, watchdog of 30 s "),
        ("watchdog=5s on-fault=halt", "halt after a fault, watchdog of 5 s "),
        ("watchdog=off", "reset 10 s after a fault, watchdog off"),
    ] {
        Guest::image(settings, "").reports(&format!("machine: {line}"));
    }
}

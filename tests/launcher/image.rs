//! The image's platform code on machines of several shapes, by way of its probe binary.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex_lite::Regex;

use crate::support::{Sandbox, bareib, trials, wait_until};

trials! {
    a_panic_is_one_line_after_the_queued_output,
    a_panic_within_a_report_is_reported_too,
    each_exception_is_named_with_its_registers,
    an_nmi_is_reported,
    a_failure_is_signalled_without_a_uart,
    the_arena_is_the_largest_range_and_spares_the_boot_module,
    seeds_differ_with_and_without_rdrand,
    a_sleep_is_long_enough_and_has_no_tick,
    a_machine_with_no_clock_is_refused,
    input_wakes_the_cpu_and_no_burst_is_lost,
    a_device_behind_bridges_wakes_the_cpu_every_time,
    a_bar_above_4_gib_is_mapped,
    copies_and_sums_are_right_whatever_the_cpu_offers,
    avx_is_enabled_and_survives_an_interrupt,
}

const TARGET: &str = "x86_64-unknown-linux-gnu";

static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe");
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package", "bareib-image", "--features", "probe"])
        .args(["--profile", "image", "--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Crelocation-model=static")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status();
    assert!(built.unwrap().success(), "the probe does not build");
    folder.join(TARGET).join("image/bareib-probe")
});

/// The probe under QEMU, whose serial port and monitor share standard input and output.
struct Probe {
    qemu: Child,
    folder: Sandbox,
}

impl Probe {
    /// `options` are QEMU's, and override the usual ones.
    fn boot(exercise: &str, options: &str) -> Self {
        let folder = Sandbox::new();
        folder.write("module", "name=probe");
        let serial = if options.contains("-serial") { "" } else { "-serial mon:stdio" };
        let usual = "qemu -nodefaults -display none -no-reboot -machine q35 -cpu max -m 128M \
                     -device pvpanic-pci -action panic=exit-failure -initrd module";
        let qemu = bareib()
            .args([usual, serial, options].into_iter().flat_map(str::split_whitespace))
            .args(["-append", exercise, "-kernel"])
            .arg(&*PROBE)
            .current_dir(folder.path(""))
            .stdin(Stdio::piped())
            .stdout(File::create(folder.path("console")).unwrap())
            .stderr(File::create(folder.path("errors")).unwrap())
            .spawn();
        Self { qemu: qemu.unwrap(), folder }
    }

    fn read(&self, log: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path(log)).unwrap()).replace('\r', "")
    }

    fn has_ended(&mut self) -> bool {
        self.qemu.try_wait().unwrap().is_some()
    }

    fn type_when_listening(mut self, input: &str) -> Self {
        wait_until("the probe listens", || {
            self.has_ended() || self.read("console").contains("listening\n")
        });
        self.qemu.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        self
    }

    /// Checks that the probe signals a failure with `pattern` on its console. Returns the match.
    #[track_caller]
    fn reports(mut self, pattern: &str) -> String {
        wait_until("the probe stops", || self.has_ended());
        let (console, errors) = (self.read("console"), self.read("errors"));
        // QEMU has the same status for its own errors, but it explains those.
        assert!(!errors.contains("qemu-system"), "{errors}");
        assert_eq!(self.qemu.wait().unwrap().code(), Some(1), "{console}{errors}");
        let found = Regex::new(&format!("(?m){pattern}")).unwrap().find(&console);
        found.unwrap_or_else(|| panic!("no match for {pattern:?} in:\n{console}")).as_str().into()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn a_panic_is_one_line_after_the_queued_output() {
    Probe::boot("panic", "")
        .reports(r"^an unfinished line\npanic: first line second line at \S+main.rs:\d+:\d+\n");
}

fn a_panic_within_a_report_is_reported_too() {
    Probe::boot("panic-in-report", "").reports("^panic: while reporting at ");
}

fn each_exception_is_named_with_its_registers() {
    for (exercise, cause, cr2) in [
        ("write-null", "page fault: vector 14, error code 0x2", "0x0"),
        ("write-code", "page fault: vector 14, error code 0x3", "0x100000"),
        ("write-non-canonical", "general protection fault: vector 13, error code 0x0", "0x0"),
        ("invalid-opcode", "invalid opcode: vector 6, error code 0x0", "0x0"),
        ("overflow", "stack overflow: vector 14, error code 0x2", r"0x\w{6}"),
    ] {
        Probe::boot(exercise, "")
            .reports(&format!(r"^panic: {cause}, RIP 0x1\w{{5}}, RSP 0x\w{{6}}, CR2 {cr2}$"));
    }
}

fn an_nmi_is_reported() {
    // Ctrl-A c switches between the serial port and the monitor.
    Probe::boot("echo", "")
        .type_when_listening("\x01cnmi\n")
        .reports("panic: non-maskable interrupt: vector 2, ");
}

fn a_failure_is_signalled_without_a_uart() {
    // A triple fault would end QEMU with status 0.
    Probe::boot("sleep", "-serial none").reports(r"\A\z");
}

fn the_arena_is_the_largest_range_and_spares_the_boot_module() {
    for (options, arena) in [
        ("", r"12\d MiB at 0x\w{6}"),
        ("-m 6G", "4096 MiB at 0x100000000"),
        // This CPU has no 1 GiB pages, no fast strings and no no-execute bit.
        ("-m 6G -cpu qemu64,-nx", "4096 MiB at 0x100000000"),
    ] {
        Probe::boot("memory", options).reports(&format!("^fatal: {arena}, module name=probe, "));
    }
}

fn seeds_differ_with_and_without_rdrand() {
    for options in ["", "-cpu max,-rdrand"] {
        let seed = || Probe::boot("memory", options).reports(r"seed \d+$");
        assert_ne!(seed(), seed());
    }
}

fn a_sleep_is_long_enough_and_has_no_tick() {
    for (exercise, options, reference) in [
        ("sleep", "-machine pit=off", "the PM timer"),
        ("x2apic sleep", "", "the PM timer"),
        ("sleep", "-machine pc,acpi=off", "the PIT"),
    ] {
        LazyLock::force(&PROBE);
        let start = Instant::now();
        Probe::boot(exercise, options)
            .reports(&format!(r"kHz by {reference}\n\nfatal: woke after \d passes$"));
        // Only a lower bound, which a busy host cannot break.
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
}

fn a_machine_with_no_clock_is_refused() {
    Probe::boot("sleep", "-machine pc,acpi=off,pit=off").reports("^fatal: no clock: ");
}

fn input_wakes_the_cpu_and_no_burst_is_lost() {
    // Longer than the image's input queue.
    let burst: String = (0..2000).map(|number| format!("{number} ")).collect();
    for options in ["-serial stdio", "-serial stdio -machine pc,acpi=off"] {
        let probe = Probe::boot("echo", options).type_when_listening(&burst);
        // By now the probe has halted with no timer set.
        wait_until("the burst is echoed", || probe.read("console").ends_with(" 1999 "));
        let echo = probe.type_when_listening(".").reports(r"^[\d ]+\nfatal: end of input$");
        assert_eq!(echo.lines().next(), Some(&*burst));
    }
}

fn a_device_behind_bridges_wakes_the_cpu_every_time() {
    let topology = "-device pxb-pcie,id=socket,bus_nr=128 \
                    -device pcie-root-port,id=root,bus=socket,chassis=1 \
                    -device pcie-pci-bridge,id=bridge,bus=root \
                    -device pci-testdev,bus=bridge,addr=3.0,multifunction=on \
                    -device edu,bus=bridge,addr=3.5";
    for exercise in ["interrupt", "x2apic interrupt"] {
        Probe::boot(exercise, topology).reports("^fatal: woken 1000 times$");
    }
}

fn a_bar_above_4_gib_is_mapped() {
    let device = "-object memory-backend-ram,id=bar,size=4G,reserve=off \
                  -device ivshmem-plain,memdev=bar";
    Probe::boot("high-bar", device).reports("^fatal: a BAR of 4096 MiB ends in 0x1234567$");
}

fn copies_and_sums_are_right_whatever_the_cpu_offers() {
    for cpu in ["max", "max,-erms,-fsrm", "qemu64"] {
        Probe::boot("bytes", &format!("-cpu {cpu}")).reports("fatal: every copy and sum is right");
    }
}

fn avx_is_enabled_and_survives_an_interrupt() {
    Probe::boot("interrupt-avx", "").reports("fatal: the upper half holds 0xf{16}");
}

//! Memory, clocks, buses and CPUs of several shapes.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::{Guest, PROBE};
use crate::support::{Sandbox, bareib, trials, wait_until};

trials! {
    the_arena_is_the_largest_range_and_spares_the_boot_module,
    seeds_differ_with_and_without_rdrand,
    a_sleep_is_long_enough_and_has_no_tick,
    a_machine_with_no_clock_is_refused,
    a_device_behind_bridges_wakes_the_cpu_every_time,
    a_bar_above_4_gib_is_mapped,
    memory_on_the_cards_numa_node_comes_first,
    ecam_reaches_what_the_ports_do_not,
    an_iommu_that_was_left_on_is_turned_off,
    machines_reset_and_switch_off_with_and_without_acpi,
    the_power_button_is_taken_where_acpi_has_one,
    the_power_button_shuts_a_node_down_in_order,
    the_power_button_switches_a_halted_machine_off,
    copies_and_sums_are_right_whatever_the_cpu_offers,
    avx_is_enabled_and_survives_an_interrupt,
}

fn the_arena_is_the_largest_range_and_spares_the_boot_module() {
    for (options, arena) in [
        ("", r"12\d MiB at 0x\w{6}"),
        ("-m 6G", "4096 MiB at 0x100000000"),
        // This CPU has no 1 GiB pages, no fast strings and no no-execute bit.
        ("-m 6G -cpu qemu64,-nx", "4096 MiB at 0x100000000"),
    ] {
        Guest::probe("memory", options).reports(&format!("^fatal: {arena}, module name=probe, "));
    }
}

fn seeds_differ_with_and_without_rdrand() {
    for options in ["", "-cpu max,-rdrand"] {
        let seed = || Guest::probe("memory", options).reports(r"seed \d+$");
        assert_ne!(seed(), seed());
    }
}

fn a_sleep_is_long_enough_and_has_no_tick() {
    for (exercise, options, reference) in [
        ("sleep", "-machine pit=off", "the PM timer"),
        ("x2apic sleep", "", "the PM timer"),
        ("x2apic locked sleep", "", "the PM timer"),
        ("sleep", "-machine pc,acpi=off", "the PIT"),
        ("sleep", "-machine pc,acpi=off,pit=off", "the HPET"),
    ] {
        LazyLock::force(&PROBE);
        let start = Instant::now();
        Guest::probe(exercise, options)
            .reports(&format!(r"kHz by {reference}\n(?s:.*)^fatal: woke after \d passes$"));
        // Only a lower bound, which a busy host cannot break.
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
}

fn a_machine_with_no_clock_is_refused() {
    Guest::probe("sleep", "-machine pc,acpi=off,pit=off,hpet=off").reports("^fatal: no clock: ");
}

fn a_device_behind_bridges_wakes_the_cpu_every_time() {
    let topology = "-device pxb-pcie,id=socket,bus_nr=128 \
                    -device pcie-root-port,id=root,bus=socket,chassis=1 \
                    -device pcie-pci-bridge,id=bridge,bus=root \
                    -device pci-testdev,bus=bridge,addr=3.0,multifunction=on \
                    -device edu,bus=bridge,addr=3.5";
    for (firmware, mode) in [("", "xAPIC"), ("x2apic", "xAPIC"), ("x2apic locked", "x2APIC")] {
        Guest::probe(&format!("{firmware} interrupt"), topology)
            .reports(&format!("machine: {mode} 0, (?s:.*)^fatal: woken 1000 times$"));
    }
}

fn a_bar_above_4_gib_is_mapped() {
    let device = "-object memory-backend-ram,id=bar,size=4G,reserve=off \
                  -device ivshmem-plain,memdev=bar";
    Guest::probe("high-bar", device).reports("^fatal: a BAR of 4096 MiB ends in 0x1234567$");
}

fn ecam_reaches_what_the_ports_do_not() {
    // Advanced error reporting.
    Guest::probe("extended-config", "-device pcie-root-port,chassis=1")
        .reports(r"1 of 1 ECAM windows(?s:.*)^fatal: the first extended capability is 0x1$");
}

fn an_iommu_that_was_left_on_is_turned_off() {
    for (exercise, state) in [("iommu dma", "turned off"), ("dma", "off")] {
        Guest::probe(exercise, "-device intel-iommu -device edu")
            .reports(&format!("IOMMU {state}$(?s:.*)^fatal: the memory holds wordword$"));
    }
}

fn machines_reset_and_switch_off_with_and_without_acpi() {
    for machine in ["q35", "pc", "pc,acpi=off"] {
        Guest::probe("reboot", &format!("-machine {machine} -action reboot=reset"))
            .shows("watchdog off(?s:.*)watchdog off");
    }
    for machine in ["q35", "pc"] {
        // Only switching off ends this QEMU.
        Guest::probe("power-off", &format!("-machine {machine} -action reboot=reset"))
            .ends_with("watchdog off");
    }
    Guest::probe("power-off", "-machine pc,acpi=off")
        .reports("^fatal: cannot power off: ACPI has no _S5 object$");
}

fn the_power_button_is_taken_where_acpi_has_one() {
    for machine in ["q35", "pc"] {
        let mut probe = Guest::probe("button", &format!("-machine {machine} -action reboot=reset"));
        // Ctrl-A c switches between the serial port and the monitor.
        probe.shows("orderly poweroff$(?s:.*)listening$").types("\x01csystem_powerdown\n");
        probe.exits_with(0);
        probe.expect("the power button was pressed$");
    }
    Guest::probe("button", "-machine pc,acpi=off")
        .shows("the power button is left to the firmware: ACPI describes no fixed one$");
}

fn the_power_button_switches_a_halted_machine_off() {
    let mut probe = Guest::probe("button", "-action reboot=reset,panic=none");
    probe.shows("listening$").types(".");
    probe.shows("^fatal: end of input$").types("\x01csystem_powerdown\n");
    probe.exits_with(0);
}

fn the_power_button_shuts_a_node_down_in_order() {
    // The launcher's usual QEMU, with a monitor.
    let folder = Sandbox::new();
    let script = "#!/bin/sh\nunset BAREIB_QEMU\ncd \"$(dirname \"$0\")\"\n\
                  exec \"$LAUNCHER\" qemu \"$@\" -monitor unix:monitor,server,nowait\n";
    let qemu = folder.write("qemu", script).path("qemu");
    fs::set_permissions(&qemu, Permissions::from_mode(0o755)).unwrap();
    let mut command = folder.scenario("node.a = { os = 'bareib', disks = [{ size = '16M' }] }");
    command.args(["--keep", "--verbose"]);
    let mut run =
        folder.start(command.env("BAREIB_QEMU", qemu).env("LAUNCHER", bareib().get_program()));
    run.wait_for("staying up");
    let mut monitor = UnixStream::connect(folder.path("monitor")).unwrap();
    monitor.write_all(b"system_powerdown\n").unwrap();
    run.wait_for("powering off");
    let log = run.read("stderr");
    let (_, ending) = log.split_once("machine: the power button was pressed").expect(&log);
    assert!(ending.contains("nvme0: shut down") && ending.contains("card: stopped"), "{log}");
    wait_until("the machine is off", || run.children().is_empty());
}

fn copies_and_sums_are_right_whatever_the_cpu_offers() {
    for cpu in ["max", "max,-erms,-fsrm", "qemu64"] {
        Guest::probe("bytes", &format!("-cpu {cpu}")).reports("fatal: every copy and sum is right");
    }
}

fn avx_is_enabled_and_survives_an_interrupt() {
    Guest::probe("interrupt-avx", "").reports("fatal: the upper half holds 0xf{16}");
}

fn memory_on_the_cards_numa_node_comes_first() {
    let machine = "-m 512M -object memory-backend-ram,id=a,size=256M -numa node,memdev=a \
        -object memory-backend-ram,id=b,size=256M -numa node,memdev=b \
        -device pxb-pcie,bus=pcie.0,bus_nr=64,numa_node=0 \
        -device pxb-pcie,bus=pcie.0,bus_nr=128,numa_node=1";
    for (settings, sign) in [
        ("card=41:00.0", r"41:00.0 is on NUMA node 0, whose 2\d\d MiB at 0x\w{6} come first"),
        ("card=81:00.0", r"81:00.0 is on NUMA node 1, whose 25\d MiB at 0x10000000 come first"),
    ] {
        Guest::image(settings, machine).shows(sign);
    }
    for settings in ["card=01:00.0", "card=81:00.0 numa=off"] {
        assert_eq!(Guest::image(settings, machine).shows("fatal: ").find("NUMA"), None);
    }
}

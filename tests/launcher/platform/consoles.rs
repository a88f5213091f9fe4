//! Serial ports, the screen and the keyboard.

use std::fs;

use font8x8::legacy::BASIC_LEGACY;

use super::Guest;
use crate::support::{Sandbox, bareib, run, trials, wait_until};

trials! {
    input_wakes_the_cpu_and_no_burst_is_lost,
    com2_serves_alone_or_beside_com1,
    the_port_that_the_firmware_names_is_used,
    the_firmware_may_ask_for_its_rate_to_be_left,
    a_port_whose_interrupt_is_wired_elsewhere_is_read_on_the_beat,
    the_settings_choose_the_consoles,
    a_screen_and_a_keyboard_are_console_enough,
    the_iso_reports_on_the_screen_under_bios_and_uefi,
}

/// Standard input and output are QEMU's monitor.
const NO_SERIAL_PORT: &str = "-serial none -monitor stdio -device VGA -action panic=none";

fn input_wakes_the_cpu_and_no_burst_is_lost() {
    // Longer than the image's input queue.
    let burst: String = (0..2000).map(|number| format!("{number} ")).collect();
    for options in ["-serial stdio", "-serial stdio -machine pc,acpi=off"] {
        let mut probe = Guest::probe("echo", options);
        probe.shows("listening$").types(&burst);
        // By now the probe has halted with no timer set.
        wait_until("the burst is echoed", || probe.read("console").ends_with(" 1999 "));
        let echo = probe.types(".").reports(r"^[\d ]+\nfatal: end of input$");
        assert_eq!(echo.lines().next(), Some(&*burst));
    }
}

fn com2_serves_alone_or_beside_com1() {
    for options in [
        "-chardev stdio,id=line -device isa-serial,index=1,chardev=line",
        "-serial null -serial stdio",
    ] {
        Guest::probe("echo", options)
            .shows(r"COM2 \(0x2f8, 115200 baud\)(?s:.*)listening$")
            .types("second.")
            .reports("^second\nfatal: end of input$");
    }
}

/// A folder whose file `spcr` is that table, but for its header.
fn with_spcr(port: u16, interrupt: [u8; 2], baud_code: u8) -> Sandbox {
    let mut table = [0; 80];
    table[40..44].copy_from_slice(&[1, 8, 0, 1]);
    table[44..46].copy_from_slice(&port.to_le_bytes());
    table[52..54].copy_from_slice(&interrupt);
    table[58] = baud_code;
    let folder = Sandbox::new();
    folder.write("spcr", &table[36..]);
    folder
}

fn the_port_that_the_firmware_names_is_used() {
    // With its interrupt, and with none, which leaves the port to be polled.
    for interrupt in [[1, 5], [0, 0]] {
        let options = "-acpitable sig=SPCR,data=spcr -chardev stdio,id=line \
                       -device isa-serial,iobase=0x3e8,irq=5,chardev=line";
        Guest::probe_in(with_spcr(0x3e8, interrupt, 6), "echo", options)
            .shows(r"SPCR \(0x3e8, 57600 baud\)(?s:.*)listening$")
            .types("named.")
            .reports("^named\nfatal: end of input$");
    }
}

fn the_firmware_may_ask_for_its_rate_to_be_left() {
    for (baud_code, baud) in [(0, 9600), (7, 115_200)] {
        let folder = with_spcr(0x3f8, [1, 4], baud_code);
        Guest::probe_in(folder, "9600-baud memory", "-acpitable sig=SPCR,data=spcr")
            .reports(&format!(r"COM1 \(0x3f8, {baud} baud\)"));
    }
}

fn a_port_whose_interrupt_is_wired_elsewhere_is_read_on_the_beat() {
    // Far more than the FIFO holds.
    let line = "unannounced ".repeat(50);
    Guest::probe("watched echo", "-chardev stdio,id=line -device isa-serial,irq=5,chardev=line")
        .shows("listening$")
        .types(&format!("{line}."))
        .reports(&format!("^{line}\nfatal: end of input$"));
}

fn the_settings_choose_the_consoles() {
    let options = "-serial file:com1 -serial stdio -device VGA";
    let mut image = Guest::image("console=COM2 baud=9600", options);
    image.reports(
        r"machine: COM2 \(0x2f8, 9600 baud\), no screen, no keyboard$(?s:.*)^fatal: no ConnectX",
    );
    assert_eq!(image.read("com1"), "");
    // A choice that the machine cannot honour must not leave it dumb.
    Guest::image("console=com2", "").shows("machine: COM1 ");
}

fn a_screen_and_a_keyboard_are_console_enough() {
    let mut probe = Guest::probe("echo", NO_SERIAL_PORT);
    VGA_TEXT.await_text(&mut probe, "\nlistening ");
    for key in ["shift-h", "i", "spc", "1", "dot"] {
        probe.types(&format!("sendkey {key}\n"));
    }
    VGA_TEXT.await_text(&mut probe, "\nHi 1 ");
    VGA_TEXT.await_text(&mut probe, "\nfatal: end of input ");
}

fn the_iso_reports_on_the_screen_under_bios_and_uefi() {
    for (firmware, screen) in [("", VGA_TEXT), ("-bios ovmf", FRAMEBUFFER)] {
        let mut image = boot_iso(&format!("{NO_SERIAL_PORT} {firmware}"));
        screen.await_text(&mut image, "\nfatal: no ConnectX-2 or ConnectX-3 card was found");
    }
}

/// An ISO without settings, on a machine without a card. `options` may name the firmware `ovmf`.
fn boot_iso(options: &str) -> Guest {
    let folder = Sandbox::new();
    folder.start(bareib().arg("image")).finish().passed();
    std::os::unix::fs::symlink(ovmf(&folder), folder.path("ovmf")).unwrap();
    Guest::start(folder, &[], &format!("{options} -m 256M -cdrom bareib.iso"))
}

/// `doctor` says where the firmware is, once a node has had it fetched.
fn ovmf(folder: &Sandbox) -> String {
    let node = "node.a = { os = 'custom', iso = 'bareib.iso', firmware = 'uefi', card = 'none' }";
    folder.keep(node).stop();
    let findings = run(&["doctor"]).passed().stdout;
    let file = findings.lines().find_map(|line| line.strip_prefix("ok     OVMF"));
    file.expect(&findings).trim().to_owned()
}

struct Screen {
    /// Has the monitor write the file `screen`.
    dump: &'static str,
    lines_in: fn(&[u8]) -> String,
}

const VGA_TEXT: Screen = Screen { dump: "pmemsave 0xb8000 4000 screen\n", lines_in: text_in_cells };
const FRAMEBUFFER: Screen = Screen { dump: "screendump screen\n", lines_in: text_in_picture };

impl Screen {
    fn await_text(&self, guest: &mut Guest, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            assert!(!guest.has_ended(), "{}", guest.read("errors"));
            guest.types(self.dump);
            std::thread::sleep(std::time::Duration::from_millis(200));
            let dump = fs::read(guest.folder.path("screen")).unwrap_or_default();
            (self.lines_in)(&dump).contains(text)
        });
    }
}

fn text_in_cells(cells: &[u8]) -> String {
    let characters: Vec<_> = cells.iter().step_by(2).copied().collect();
    characters.chunks(80).map(|row| String::from_utf8_lossy(row) + "\n").collect()
}

/// Reads the text in a PPM picture whose cells are 8 by 16 pixels.
fn text_in_picture(picture: &[u8]) -> String {
    let parts: Vec<_> = picture.splitn(5, u8::is_ascii_whitespace).collect();
    let [_, width, _, _, pixels] = parts[..] else { return String::new() };
    let width: usize = str::from_utf8(width).unwrap().parse().unwrap();
    let character = |row: &[u8], column: usize| {
        let is_lit = |x: usize, y: usize| row[3 * (2 * y * width + 8 * column + x)] != 0;
        let line = |y| (0..8).fold(0, |bits, x| bits | u8::from(is_lit(x, y)) << x);
        let glyph: [u8; 8] = std::array::from_fn(line);
        (' '..='~').find(|it| BASIC_LEGACY[*it as usize] == glyph).unwrap_or('?')
    };
    let rows = pixels.chunks_exact(3 * 16 * width);
    rows.flat_map(|row| (0..width / 8).map(|column| character(row, column)).chain(['\n'])).collect()
}

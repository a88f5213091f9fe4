//! The image's platform code under QEMU alone, mostly by way of its probe binary.

pub(crate) mod consoles;
pub(crate) mod faults;
pub(crate) mod machines;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::support::{Sandbox, bareib, wait_until};

const TARGET: &str = "x86_64-unknown-linux-gnu";

static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe");
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package", "bareib-image", "--features", "probe"])
        .args(["--profile", "image", "--target", TARGET, "--target-dir"])
        .arg(&folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Crelocation-model=static\x1f-Cforce-frame-pointers=yes")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status();
    assert!(built.unwrap().success(), "the probe does not build");
    folder.join(TARGET).join("image/bareib-probe")
});

/// A QEMU whose serial port and monitor share standard input and output, unless its options, which
/// override the usual ones, have serial ports of their own.
struct Guest {
    qemu: Child,
    folder: Sandbox,
}

impl Guest {
    fn probe(words: &str, options: &str) -> Self {
        Self::probe_in(Sandbox::new(), words, options)
    }

    fn probe_in(folder: Sandbox, words: &str, options: &str) -> Self {
        folder.write("module", "name=probe");
        let kernel = ["-kernel", PROBE.to_str().unwrap(), "-initrd", "module", "-append", words];
        Self::start(folder, &kernel, options)
    }

    /// The image itself, which stops when it finds no card.
    fn image(settings: &str, options: &str) -> Self {
        let folder = Sandbox::new();
        folder.start(bareib().args(["image", "--no-iso"])).finish().passed();
        Self::start(folder, &["-kernel", "bareib.elf", "-append", settings], options)
    }

    fn start(folder: Sandbox, kernel: &[&str], options: &str) -> Self {
        let serial = if options.contains("-serial") { "" } else { "-serial mon:stdio" };
        let usual = "qemu -nodefaults -display none -machine q35 -cpu max -m 128M \
                     -device pvpanic-pci -action panic=exit-failure,reboot=shutdown";
        let qemu = bareib()
            .args([usual, serial, options].into_iter().flat_map(str::split_whitespace))
            .args(kernel)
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

    fn types(&mut self, input: &str) -> &mut Self {
        self.qemu.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        self
    }

    fn find(&self, pattern: &str) -> Option<String> {
        let pattern = Regex::new(&format!("(?m){pattern}")).unwrap();
        pattern.find(&self.read("console")).map(|found| found.as_str().into())
    }

    #[track_caller]
    fn expect(&self, pattern: &str) -> String {
        let Some(found) = self.find(pattern) else {
            panic!("no match for {pattern:?} in:\n{}{}", self.read("console"), self.read("errors"))
        };
        found
    }

    /// Waits for `pattern` on the console.
    #[track_caller]
    fn shows(&mut self, pattern: &str) -> &mut Self {
        wait_until(pattern, || self.has_ended() || self.find(pattern).is_some());
        self.expect(pattern);
        self
    }

    #[track_caller]
    fn exits_with(&mut self, status: i32) {
        wait_until("the guest stops", || self.has_ended());
        let (console, errors) = (self.read("console"), self.read("errors"));
        // QEMU has status 1 for its own errors too, but it explains those.
        assert!(!errors.contains("qemu-system"), "{errors}");
        assert_eq!(self.qemu.wait().unwrap().code(), Some(status), "{console}{errors}");
    }

    /// Checks that the guest signals a failure with `pattern` on its console. Returns the match.
    #[track_caller]
    fn reports(&mut self, pattern: &str) -> String {
        self.exits_with(1);
        self.expect(pattern)
    }

    /// Checks that the machine resets or switches off, with `line` as its last words.
    #[track_caller]
    fn ends_with(mut self, line: &str) {
        self.exits_with(0);
        self.expect(&format!(r"{line}\n\z"));
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

//! Starts `bareib` in a folder of its own, and checks how it ends.

use std::fs::{self, File};
use std::io::PipeWriter;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Only a hang takes this long, even with an empty cache.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(600);

/// Makes a trial of each function, named after it and its module.
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().split_once("::").unwrap().1;
            vec![$(libtest_mimic::Trial::test(format!("guests::{module}::{}", stringify!($test)), || {
                $test();
                Ok(())
            })),+]
        }
    };
}
pub(crate) use trials;

pub(crate) fn bareib() -> Command {
    Command::new(env!("CARGO_BIN_EXE_bareib"))
}

/// Runs `bareib` to its end, in an empty folder.
pub(crate) fn run(arguments: &[&str]) -> Ended {
    Sandbox::new().start(bareib().args(arguments)).finish()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| (index / 251 + index + seed) as u8).collect()
}

/// A working folder, which also holds the command's temporary folder.
pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        // A space and a comma, which QEMU's and apt's options give meanings to.
        let folder = tempfile::Builder::new().prefix("bareib, test").tempdir().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        Self(folder)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    /// Copies files of a folder in `examples`.
    pub(crate) fn copy_example(&self, folder: &str, names: &[&str]) -> &Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(folder);
        names.iter().fold(self, |it, name| it.write(name, fs::read(folder.join(name)).unwrap()))
    }

    /// Runs `bareib` to its end.
    pub(crate) fn bareib(&self, words: &[&str]) -> Ended {
        self.start(bareib().args(words)).finish()
    }

    /// The command that runs `text` as a scenario.
    pub(crate) fn scenario(&self, text: &str) -> Command {
        let mut command = bareib();
        command.arg("run").arg(self.write("test.toml", text).path("test.toml"));
        command
    }

    pub(crate) fn run(&self, scenario: &str) -> Ended {
        self.start(&mut self.scenario(scenario)).finish()
    }

    /// Starts a scenario, and waits until it stays up after its steps.
    pub(crate) fn keep(&self, scenario: &str) -> Running {
        let mut running = self.start(self.scenario(scenario).arg("--keep"));
        running.wait_for("staying up");
        running
    }

    /// Runs a program of a Debian package on the host.
    pub(crate) fn tool(&self, package: &str, words: &[&str]) -> Ended {
        self.start(bareib().args(["tool", "--package", package]).args(words)).finish()
    }

    pub(crate) fn start(&self, command: &mut Command) -> Running {
        self.spawn(command.stdin(Stdio::null()))
    }

    /// The same, with a way to write to its standard input.
    pub(crate) fn start_typing(&self, command: &mut Command) -> (Running, PipeWriter) {
        let (reader, writer) = std::io::pipe().unwrap();
        (self.spawn(command.stdin(reader)), writer)
    }

    fn spawn(&self, command: &mut Command) -> Running {
        let logs = tempfile::tempdir().unwrap();
        let log = |name| File::create(logs.path().join(name)).unwrap();
        command.current_dir(self.0.path()).env("TMPDIR", self.path("tmp"));
        command.stdout(log("stdout")).stderr(log("stderr"));
        Running { child: command.spawn().unwrap(), logs }
    }
}

pub(crate) struct Running {
    child: Child,
    logs: TempDir,
}

impl Running {
    /// What is in `"stdout"` or `"stderr"` so far.
    pub(crate) fn read(&self, log: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(log)).unwrap()).into_owned()
    }

    /// Waits for `text` on standard error.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, text: &str) {
        wait_until(text, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let said = self.read("stderr");
            assert!(said.contains(text) || !ended, "it ended without saying {text:?}:\n{said}");
            said.contains(text)
        });
    }

    /// The address on the host that leads to `target`, as the scenario names it in lower case.
    #[track_caller]
    pub(crate) fn forwarded(&mut self, target: &str) -> SocketAddr {
        let ending = format!(" to {target}\n");
        self.wait_for(&ending);
        let said = self.read("stderr");
        said.split_once(&ending).unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The process IDs of the command's children.
    pub(crate) fn children(&self) -> Vec<u32> {
        let names = Path::new("/proc").read_dir().unwrap().flatten().map(|entry| entry.file_name());
        let processes = names.filter_map(|name| name.to_str()?.parse().ok());
        processes.filter(|process| living_parent_of(*process) == Some(self.child.id())).collect()
    }

    /// Ends a run that is staying up, as Ctrl-C does.
    #[track_caller]
    pub(crate) fn stop(self) -> Ended {
        self.signal(Signal::INT);
        self.finish().passed()
    }

    pub(crate) fn finish(mut self) -> Ended {
        wait_until("bareib ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code();
        Ended { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The parent of a process, unless the process has ended.
pub(crate) fn living_parent_of(process: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.next())?.parse().ok()
}

pub(crate) struct Ended {
    status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    fn check(self, holds: bool, claim: String) -> Self {
        let Self { status, stdout, stderr } = &self;
        assert!(holds, "{claim}\nstatus: {status:?}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        self
    }

    #[track_caller]
    pub(crate) fn exited(self, status: i32) -> Self {
        let holds = self.status == Some(status);
        self.check(holds, format!("the exit status should be {status}"))
    }

    #[track_caller]
    pub(crate) fn passed(self) -> Self {
        self.exited(0)
    }

    /// Standard output has `text`.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        let holds = self.stdout.contains(text);
        self.check(holds, format!("standard output should have {text:?}"))
    }

    /// The error message has `text`.
    #[track_caller]
    pub(crate) fn blames(self, text: &str) -> Self {
        let holds = self.stderr.split_once("bareib: ").is_some_and(|(_, why)| why.contains(text));
        self.check(holds, format!("the error should have {text:?}"))
    }
}

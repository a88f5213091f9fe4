//! Child processes that cannot outlive the launcher, and the descriptors that they are lent.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Resource, Rlimit, Signal};

use crate::error::{Cannot, Error, Result};
use crate::text::last_lines;

/// The CPU time of those present threads of the process `id` whose names start with `prefix`, in user
/// and in kernel mode. The total in `stat` counts in ticks of 10 ms, which is too coarse for a guest at rest.
pub(crate) fn cpu_time(id: u32, prefix: &str) -> Result<Duration> {
    let threads = std::fs::read_dir(format!("/proc/{id}/task")).cannot("read a CPU time")?;
    let nanoseconds = threads.filter_map(|thread| {
        let read = |name| std::fs::read_to_string(thread.as_ref().ok()?.path().join(name)).ok();
        read("comm").filter(|name| name.starts_with(prefix))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    });
    let total = nanoseconds.reduce(u64::saturating_add).ok_or("the kernel has no schedstat");
    total.map(Duration::from_nanos).cannot("read a CPU time")
}

/// A child that is killed when this is dropped, or when the thread that started it ends.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    /// Starts `command`, which inherits `lent` under their present numbers.
    pub(crate) fn spawn(mut command: Command, lent: Vec<OwnedFd>) -> Result<Self> {
        let launcher = process::getpid();
        let prepare = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // The signal is not sent for a parent that had died already.
            if process::getppid() != Some(launcher) {
                return Err(Errno::SRCH.into());
            }
            // QEMU aborts if it sees a killed launcher's socket close before the signal arrives.
            process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
            lent.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?;
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        let child = command.spawn();
        child.map(Self).cannot(format_args!("start {}", command.get_program().display()))
    }

    /// The exit status, if the process ends within `timeout`.
    pub(crate) fn status_within(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.0.try_wait() {
                Ok(None) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if the process has already been reaped.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A helper program whose complaints are kept for the error message.
pub(crate) struct Job {
    process: Process,
    complaints: File,
}

impl Job {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        let complaints = memory_file(&[])?;
        command.env("LC_ALL", "C").stderr(complaints.try_clone().cannot("copy a descriptor")?);
        Ok(Self { process: Process::spawn(command, Vec::new())?, complaints })
    }

    /// Starts `command`, and gives its standard output to read from.
    pub(crate) fn start_piped(mut command: Command) -> Result<(Self, std::io::PipeReader)> {
        let (reader, writer) = std::io::pipe().cannot("make a pipe")?;
        command.stdin(Stdio::null()).stdout(writer);
        Ok((Self::start(command)?, reader))
    }

    /// Waits for the program, which is called `name` if it fails.
    pub(crate) fn finish(mut self, name: &str) -> Result<()> {
        let status = self.process.0.wait().cannot(format_args!("wait for {name}"))?;
        if status.success() {
            return Ok(());
        }
        let complaints = std::fs::read(path_of(&self.complaints)).unwrap_or_default();
        Err(Error::Setup(format!("{name} failed ({status}){}", last_lines(&complaints, 12))))
    }
}

/// Runs `command` to its end, and returns its standard output.
pub(crate) fn output(name: &str, command: Command) -> Result<Vec<u8>> {
    let (job, mut stdout) = Job::start_piped(command)?;
    let mut bytes = Vec::new();
    std::io::copy(&mut stdout, &mut bytes).cannot(format_args!("read from {name}"))?;
    job.finish(name).map(|()| bytes)
}

/// As [`output`], for text.
pub(crate) fn text_output(name: &str, command: Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output(name, command)?).into_owned())
}

/// A file without a name, which therefore cannot be left behind.
pub(crate) fn memory_file(content: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("bareib", MemfdFlags::CLOEXEC).cannot("make a memfd")?);
    file.write_all(content).cannot("fill a memfd")?;
    Ok(file)
}

/// A listening socket, and the descriptor whose [`path_of`] is its address. It leaves no file behind,
/// and no other user can reach it.
pub(crate) fn unnamed_listener() -> std::io::Result<(UnixListener, OwnedFd)> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("bareib").permissions(private).tempdir()?;
    // Through `/proc` the address is short, however long the temporary folder's path is.
    let handle = File::open(folder.path())?;
    let path = format!("{}/socket", path_of(&handle));
    let listener = UnixListener::bind(&path)?;
    Ok((listener, rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
}

/// The path by which this process, or a child that is lent `fd`, opens it again.
pub(crate) fn path_of(fd: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

/// Where `program` is on the `PATH`.
pub(crate) fn find_program(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_carries_the_complaint() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo no such thing >&2; exit 3"]);
        let message = output("the helper", command).unwrap_err().to_string();
        assert_eq!(message, "the helper failed (exit status: 3)\n  | no such thing");
    }
}

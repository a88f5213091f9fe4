//! One running node: its QEMU process, its console and its commands.

mod console;
mod debugger;
mod drives;
mod equipment;
mod firmware;
mod iso;
mod linux;
mod machine;
mod monitor;
mod output;
mod reply;
mod transcript;

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

pub(crate) use console::{Console, Dialect, Farewell, Link};
pub(crate) use debugger::Debugger;
pub(crate) use drives::Media;
pub(crate) use equipment::Equipment;
use firmware::FirmwareFilter;
pub(crate) use linux::Duties;
pub(crate) use machine::external_arguments;
use monitor::Monitor;
pub(crate) use output::Output;
use output::{Stream, forward};
use reply::Reply;
pub(crate) use transcript::Transcript;

use crate::error::{Cannot, Error, Result};
use crate::host::process::Process;
use crate::image::Image;
use crate::scenario::Node;
use crate::stdio::try_note;
use crate::text::last_lines;

/// A command fits in the socket's buffer, so this passes only if QEMU has stopped reading.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long QEMU has to exit once it has closed everything.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

const QEMU_OUTPUT_BYTES: usize = 4096;

/// A way to run one command at a time.
struct Channel {
    requests: UnixStream,
    reply: Option<Reply>,
}

pub(crate) struct Guest {
    pub(crate) name: String,
    pub(crate) console: Console,
    dialect: Dialect,
    /// What it runs, if the launcher has that.
    image: Option<Image>,
    process: Process,
    serial: UnixStream,
    /// Only a linux node has more than [`Self::MAIN`].
    channels: Vec<Channel>,
    /// Where a linux node sends the files that are collected.
    pub(crate) files: Option<UnixStream>,
    /// Only a node with drives has one.
    pub(crate) monitor: Option<Monitor>,
    /// Only where firmware has a say on the serial port.
    firmware: Option<FirmwareFilter>,
    qemu_output: Transcript,
    /// Why the host has last failed a read or a write of a disk.
    disk_error: String,
    open_streams: usize,
}

impl Guest {
    /// The channel for ordinary steps.
    pub(crate) const MAIN: usize = 0;
    /// One that is still free when a step hangs. Those after it are for background steps.
    pub(crate) const SPARE: usize = 1;

    /// Boots `node`. All that it prints goes to `outputs` under `index`, to be fed back to it.
    pub(crate) fn start(
        node: &Node,
        mut equipment: Equipment,
        index: usize,
        outputs: &SyncSender<Output>,
    ) -> Result<Self> {
        let (log, image, duties) = (equipment.log.take(), equipment.image, equipment.duties);
        let mut machine = equipment.assemble(node)?;
        let serial = machine.serial_port()?;
        let copy = |stream: &UnixStream| stream.try_clone().cannot("copy a descriptor");
        let mut ports = vec![(Stream::Serial, copy(&serial)?)];
        let dialect = Dialect::from(&node.os);
        let mut requests = Vec::new();
        if dialect == Dialect::Linux {
            ports.push((Stream::AgentLog, machine.virtio_port("log")?));
            for number in 0..duties.channels {
                requests.push(machine.virtio_port(&format!("commands{number}"))?);
                ports.push((Stream::AgentReplies(number), copy(&requests[number])?));
            }
        } else {
            requests.push(copy(&serial)?);
        }
        for port in &requests {
            port.set_write_timeout(Some(WRITE_TIMEOUT)).cannot("set up a socket")?;
        }
        let files = node.collected().first().map(|_| machine.virtio_port("files")).transpose()?;
        let monitor = node.drives.first().map(|_| machine.monitor()).transpose()?;

        let (process, qemu_output) = machine.start()?;
        let open_streams = ports.len() + 1;
        forward(qemu_output, index, Stream::Qemu, outputs.clone());
        for (stream, port) in ports {
            forward(port, index, stream, outputs.clone());
        }
        Ok(Self {
            name: node.name.clone(),
            console: Console::new(dialect, log),
            dialect,
            image,
            process,
            serial,
            channels: requests
                .into_iter()
                .map(|it| Channel { requests: it, reply: None })
                .collect(),
            files,
            monitor: monitor.map(Monitor::new),
            firmware: (node.iso.is_some() || dialect == Dialect::Custom).then(Default::default),
            qemu_output: Transcript::new(QEMU_OUTPUT_BYTES),
            disk_error: String::new(),
            open_streams,
        })
    }

    /// Takes in the guest's own output, and returns the console lines that it completes.
    pub(crate) fn feed(&mut self, output: Output) -> Vec<Vec<u8>> {
        let Output { stream, mut bytes, .. } = output;
        self.open_streams -= usize::from(bytes.is_empty());
        if matches!(stream, Stream::Serial) {
            bytes.retain(|byte| *byte != b'\r');
            if let Some(filter) = &mut self.firmware {
                bytes = filter.apply(&bytes);
            }
        }
        let channel = match (stream, self.dialect) {
            (Stream::AgentReplies(number), _) => Some(number),
            (Stream::Serial, Dialect::Bareib) => Some(Self::MAIN),
            _ => None,
        };
        if let Some(reply) = channel.and_then(|number| self.channels[number].reply.as_mut()) {
            reply.feed(&bytes);
        }
        match stream {
            Stream::Serial => return self.console.feed_serial(&bytes),
            Stream::AgentLog => return self.console.feed_agent_log(&bytes),
            Stream::Qemu => {
                self.qemu_output.push(&bytes);
                self.note_disk_error();
            }
            Stream::AgentReplies(_) => {}
        }
        Vec::new()
    }

    /// QEMU's NVMe tells the guest only that a command has failed. The reason is in its own output.
    fn note_disk_error(&mut self) {
        let text = String::from_utf8_lossy(self.qemu_output.bytes());
        let last_line = text.rsplit('\n').nth(1).unwrap_or_default();
        if let Some((_, cause)) = last_line.split_once("aio failed: ")
            && cause != self.disk_error
        {
            try_note(format_args!(
                "node {}: the host cannot read or write a disk: {cause}",
                self.name
            ));
            self.disk_error = cause.to_owned();
        }
    }

    /// The script with which a linux node does one of the things in `duties.sh`.
    pub(crate) fn duty(call: &str) -> String {
        format!(". /run/bareib/duties; {call}")
    }

    /// The node's serial port, to type at.
    pub(crate) fn serial_port(&self) -> Result<UnixStream> {
        self.serial.try_clone().cannot("copy a descriptor")
    }

    /// Ends QEMU at once. What it printed last is still to be fed.
    pub(crate) fn kill(&mut self) {
        // These fail only if the process has already been reaped.
        let _ = self.process.0.kill();
        // Until it is gone, it holds the locks on its disks.
        let _ = self.process.0.wait();
    }

    /// The channels on which steps may run in the background.
    pub(crate) fn background_channels(&self) -> Range<usize> {
        let first = if self.dialect == Dialect::Linux { Self::SPARE + 1 } else { Self::MAIN };
        first..self.channels.len()
    }

    pub(crate) fn start_command(&mut self, channel: usize, command: &str) {
        let (request, reply) = if self.dialect == Dialect::Linux {
            let mark = format!("step-{:016x}", RandomState::new().hash_one(command));
            (linux::request(&mark, command), Reply::from_agent(&mark))
        } else {
            (format!("{command}\r"), Reply::from_image(command, self.console.unfinished_line()))
        };
        let channel = &mut self.channels[channel];
        channel.reply = Some(reply);
        // If QEMU has gone or hangs, its exit or the step's timeout is the better report.
        let _ = channel.requests.write_all(request.as_bytes());
    }

    /// The command's output since the last call, and its status once it has ended.
    pub(crate) fn take_reply(&mut self, channel: usize) -> (Vec<u8>, Option<u32>) {
        let reply = self.channels[channel].reply.as_mut();
        let (output, status) = reply.map(Reply::take).unwrap_or_default();
        (output, status.or((self.farewell() == Some(Farewell::PowerOff)).then_some(0)))
    }

    /// Carries on with the command that has rebooted `earlier`, which the first prompt ends.
    pub(crate) fn succeed(&mut self, earlier: &mut Self) {
        self.channels[Self::MAIN].reply = earlier.channels[Self::MAIN].reply.take();
    }

    /// How the image has ended its machine, once it has.
    pub(crate) fn farewell(&self) -> Option<Farewell> {
        self.console.farewell.filter(|_| self.has_stopped() && self.console.last_words.is_none())
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.process.0.id()
    }

    /// Whether QEMU has ended, and all its output has been fed.
    pub(crate) fn has_stopped(&self) -> bool {
        self.open_streams == 0
    }

    /// Whether it has come far enough to take commands, and still can.
    pub(crate) fn is_running(&self) -> bool {
        self.console.answers && self.console.last_words.is_none() && !self.has_stopped()
    }

    /// Why the run cannot go on with this guest.
    pub(crate) fn fault(&mut self) -> Option<Error> {
        let name = self.name.clone();
        if let Some(words) = &self.console.last_words {
            let image = self.image.filter(|_| !self.console.backtrace.is_empty());
            let calls = image.map(|it| it.explain(&self.console.backtrace)).unwrap_or_default();
            return Some(Error::Failed(format!("node {name} stopped: {words}{calls}")));
        }
        if !self.has_stopped() {
            return None;
        }
        let status = self.process.status_within(EXIT_TIMEOUT);
        let complaints = self.qemu_complaints();
        let cause = match status.and_then(|status| status.code()) {
            Some(0) if self.dialect == Dialect::Custom || self.farewell().is_some() => return None,
            Some(0) => "it reset itself or powered off".to_owned(),
            Some(1) if complaints.is_empty() => "it signalled a panic".to_owned(),
            Some(1) if self.console.is_silent() => {
                return Some(Error::Setup(format!("QEMU cannot start node {name}{complaints}")));
            }
            _ => {
                let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
                format!("QEMU ended{status}{complaints}")
            }
        };
        Some(Error::Failed(format!("node {name} stopped: {cause}")))
    }

    fn qemu_complaints(&self) -> String {
        let text = String::from_utf8_lossy(self.qemu_output.bytes());
        let errors: Vec<_> = text.lines().filter(|line| !line.contains("warning: ")).collect();
        last_lines(errors.join("\n").as_bytes(), 8)
    }
}

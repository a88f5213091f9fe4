//! The gateway: the image's own node, run in a thread, which relays loopback ports to the fabric.

mod forwarder;
mod owner;
mod pool;
mod relay;

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use bareib_hosted::Function;
use bareib_node::{Activity, Node, Terminal};
use bareib_platform::earliest;
use forwarder::Forwarder;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use self::pool::Settings;
use crate::error::{Cannot, Result};
use crate::guest::{Console, Dialect};
use crate::host::process::memory_file;
use crate::scenario;
use crate::stdio::{show_lines, try_note};
use crate::subnet::{LocalCard, Subnet};
use crate::text::stable_hash;

/// The host provides only the pages that are touched.
const MEMORY_BYTES: usize = 256 << 20;

/// A running gateway. It stops when this is dropped.
pub(crate) struct Gateway {
    /// Where each of the plan's forwards listens, with the ports that the host has picked.
    pub(crate) addresses: Vec<SocketAddr>,
    console: Arc<Mutex<Console>>,
    /// The thread watches the other end, and ends when this closes.
    _lifeline: UnixStream,
}

impl Gateway {
    /// Opens the ports, says which they are, and starts the node. If `is_private`, the ports let in
    /// only this process's user and root.
    pub(crate) fn start(
        plan: &scenario::Gateway,
        is_private: bool,
        subnet: &Subnet,
        log: Option<File>,
        verbose: bool,
    ) -> Result<Self> {
        let user = is_private.then(|| rustix::process::geteuid().as_raw());
        let forwarder = Forwarder::listen(&plan.forwards, user)?;
        let addresses = forwarder.addresses();
        let mut settings = pool::settings();
        settings.apply(plan.settings().as_bytes()).cannot("set up the gateway")?;
        let (lifeline, watched) = UnixStream::pair().cannot("make a socket pair")?;
        let console = Arc::new(Mutex::new(Console::new(Dialect::Bareib, log)));
        let machine = Machine {
            card: subnet.add_local_card(scenario::Gateway::NAME)?,
            interrupt: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .cannot("make an eventfd")?
                .into(),
            lifeline: watched,
            screen: Screen { console: console.clone(), verbose },
        };
        let memory = memory_file(&[])?;
        subnet.spawn(Some(scenario::Gateway::NAME), move || {
            let outcome = machine.run(&settings, memory, forwarder);
            outcome.map_err(|cause| format!("the gateway failed: {cause}"))
        })?;
        Ok(Self { addresses, console, _lifeline: lifeline })
    }

    pub(crate) fn console(&self) -> MutexGuard<'_, Console> {
        self.console.lock()
    }
}

struct Machine {
    card: LocalCard,
    interrupt: File,
    lifeline: UnixStream,
    screen: Screen,
}

impl Machine {
    fn run(mut self, settings: &Settings, memory: File, mut relays: Forwarder) -> io::Result<()> {
        let arena = self.card.install_memory(memory, MEMORY_BYTES)?;
        self.card.route_interrupts(&self.interrupt)?;
        let function = Function::plug_in(self.card.clone(), false);
        let seed = stable_hash(&format!("{:?}", std::time::SystemTime::now()));
        let mut node = Node::start(settings, [function], arena, seed)
            .map_err(|cause| io::Error::other(cause.to_string()))?;
        loop {
            let now = self.card.now();
            let activity = node.poll(now, &mut self.screen);
            let has_moved = relays.poll(now, node.sockets());
            let until = match activity {
                Activity::Idle { until } if !has_moved => earliest([until, relays.poll_at()]),
                _ => Some(now),
            };
            let timeout = until.and_then(|at| Timespec::try_from(at - self.card.now()).ok());

            let mut watched = vec![
                PollFd::new(&self.lifeline, PollFlags::IN),
                PollFd::new(&self.interrupt, PollFlags::IN),
            ];
            relays.watch(&mut watched);
            match poll(&mut watched, timeout.as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
            if !watched[0].revents().is_empty() {
                return Ok(());
            }
            if !watched[1].revents().is_empty() {
                (&self.interrupt).read_exact(&mut [0; 8])?;
            }
        }
    }
}

/// A terminal with no keyboard.
struct Screen {
    console: Arc<Mutex<Console>>,
    verbose: bool,
}

impl Terminal for Screen {
    fn read(&mut self) -> Option<u8> {
        None
    }

    fn write(&mut self, bytes: &[u8]) {
        let bytes: Vec<_> = bytes.iter().copied().filter(|byte| *byte != b'\r').collect();
        let lines = self.console.lock().feed_serial(&bytes);
        if self.verbose {
            show_lines(scenario::Gateway::NAME, &lines, try_note);
        }
    }
}

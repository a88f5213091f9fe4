//! What all queues share.

use core::fmt::{self, Display};
use core::net::{IpAddr, SocketAddr};

use bareib_platform::{Arena, IndexSet, Instant, LogLimit, OutOfMemory, Timers};
use bareib_runtime::{Entropy, Portal};
use bareib_storage::{Storage, Transports};

use crate::Counters;
use crate::controller::{Controller, KnownHosts};

/// Where a connection comes from, and where it has arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) transport: Transports,
    pub(crate) peer: IpAddr,
    pub(crate) local: SocketAddr,
    /// The address that the node's other port has in place of that.
    pub(crate) other_address: Option<IpAddr>,
}

impl Origin {
    #[inline]
    pub(crate) fn is_rdma(&self) -> bool {
        self.transport == Transports::NVME_RDMA
    }
}

/// How many queues one transport has, and can have.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) in_use: usize,
    /// TCP shares its connections with other services, so this is as of the latest to arrive.
    pub(crate) capacity: usize,
}

impl Usage {
    /// What one address may have. Idle hosts stay for ever, so it leaves a quarter to the others.
    pub(crate) fn share(self) -> usize {
        self.capacity - self.capacity / 4
    }
}

/// All of the target but its queues and their connections. Sets and tables are by queue index, and a
/// controller has that of its admin queue.
pub(crate) struct Target {
    pub(crate) controllers: &'static mut [Option<Controller>],
    /// Controllers that have operations with an export, or queues that wait for buffers.
    pub(crate) busy: IndexSet,
    /// When each controller's keep-alive timer is next looked at.
    pub(crate) keep_alives: Timers,
    /// Queues that are owed a turn.
    pub(crate) woken: IndexSet,
    /// Queues that get one whenever an export has made progress, or a queue has been freed.
    pub(crate) pending: IndexSet,
    /// Queues that their controller has ended.
    pub(crate) doomed: IndexSet,
    /// Those of TCP, and of RDMA.
    usage: [Usage; 2],
    pub(crate) known_hosts: KnownHosts,
    pub(crate) portal: Portal,
    /// Differs from boot to boot.
    pub(crate) boot_id: u64,
    pub(crate) last_controller_id: u16,
    /// Counts the changes of the discovery log.
    pub(crate) generation: u64,
    /// Whether this pass has done its share of Diffie-Hellman.
    pub(crate) has_exponentiated: bool,
    pub(crate) counters: Counters,
    log_limit: LogLimit,
}

impl Target {
    pub(crate) fn new(
        arena: &mut Arena,
        queues: usize,
        portal: Portal,
        boot_id: u64,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            controllers: arena.defaults(queues)?,
            busy: IndexSet::default(),
            keep_alives: Timers::new(arena, queues)?,
            woken: IndexSet::default(),
            pending: IndexSet::default(),
            doomed: IndexSet::default(),
            usage: Default::default(),
            known_hosts: KnownHosts::default(),
            portal,
            boot_id,
            // A host may still know a controller from before the restart by its ID.
            last_controller_id: boot_id as u16,
            generation: 0,
            has_exponentiated: false,
            counters: Counters::default(),
            log_limit: LogLimit::default(),
        })
    }

    pub(crate) fn usage(&mut self, transport: Transports) -> &mut Usage {
        &mut self.usage[usize::from(transport == Transports::NVME_RDMA)]
    }

    pub(crate) fn queues_in_use(&self) -> usize {
        self.usage.iter().map(|it| it.in_use).sum()
    }

    /// A controller that has a queue.
    #[inline]
    pub(crate) fn controller(&mut self, index: usize) -> &mut Controller {
        self.controllers[index].as_mut().expect("a controller outlives its queues")
    }
}

/// What queues use during one pass.
pub(crate) struct Context<'a> {
    pub(crate) now: Instant,
    pub(crate) target: &'a mut Target,
    pub(crate) storage: &'a mut Storage,
    pub(crate) entropy: Entropy,
    pub(crate) log: &'a mut dyn fmt::Write,
}

impl Context<'_> {
    /// Logs a line about a connection, unless hosts have filled the log too fast.
    #[cold]
    pub(crate) fn log(&mut self, origin: &Origin, message: impl Display) {
        if self.target.log_limit.admits(self.now) {
            _ = writeln!(self.log, "{}: {}: {message}", origin.transport, origin.peer);
        } else {
            self.target.counters.nvmf_log_withheld += 1;
        }
    }
}

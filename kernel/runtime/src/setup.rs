//! What a service is lent while it starts.

use bareib_infiniband::verbs::RdmaVerbs;
use bareib_platform::{Arena, OutOfMemory};
use bareib_rdma::{Declarations, Endpoints};
use bareib_sockets::{AllowList, BufferSize, ConnectionTable, Sockets};
use bareib_storage::{Config, Storage};

use crate::admission::Admissions;
use crate::console::Consoles;
use crate::scheduler::Scheduler;
use crate::{Admission, NodeSettings, RemoteConsole, Service, StartError};

/// A node that is starting. What a service opens here wakes that service later.
pub struct Setup<'a> {
    /// The node's memory, which cannot be had later.
    pub arena: &'a mut Arena,
    /// Its TCP and UDP.
    pub sockets: &'a mut Sockets,
    /// Its exports, if any service [uses disks](Service::USES_DISKS). Their drives start later.
    pub storage: Option<&'a Storage>,
    /// The settings that belong to no service.
    pub node: &'a NodeSettings,
    /// A number that differs from boot to boot. It is no secret.
    pub seed: u64,
    pub(crate) reserved_bytes: usize,
    pub(crate) exports: &'a Config,
    pub(crate) endpoints: &'a mut Endpoints,
    pub(crate) verbs: &'a mut dyn RdmaVerbs,
    pub(crate) admissions: &'a mut Admissions,
    pub(crate) scheduler: &'a mut Scheduler,
    pub(crate) consoles: &'a mut Consoles,
}

impl Setup<'_> {
    /// Listens on a TCP port, and serves up to `clients` of it at once. Their connections come from
    /// the pool of that `size`, which [`Service::needs`] can enlarge.
    pub fn listen<T: Default>(
        &mut self,
        port: u16,
        size: BufferSize,
        clients: usize,
    ) -> Result<ConnectionTable<T>, StartError> {
        let pool = self.sockets.max_connections(size);
        if clients > pool {
            return Err(StartError::SmallPool { port, clients, pool });
        }
        let listener = self.sockets.listen(port, size, clients)?;
        Ok(ConnectionTable::new(self.arena, listener, clients)?)
    }

    /// The memory that neither the card nor any service has [announced](crate::Needs::memory) a need
    /// for. A service that can use more than it must have may take a part of it.
    pub fn spare_bytes(&self) -> usize {
        self.arena.free_bytes().saturating_sub(self.reserved_bytes)
    }

    /// Where RDMA pools and regions are reserved, together with the memory that they take.
    pub fn rdma(&mut self) -> (Declarations<'_>, &mut Arena) {
        let (rdma, arena, _) = self.transports();
        (rdma, arena)
    }

    /// The same, and the sockets too.
    pub fn transports(&mut self) -> (Declarations<'_>, &mut Arena, &mut Sockets) {
        (self.endpoints.declare(self.verbs), self.arena, self.sockets)
    }

    /// Names a service's ports for the log of refusals, and opens them to `peers` as well as to
    /// those in `allow=`. A port that has such a list is closed to others even without `allow=`.
    pub fn admit(
        &mut self,
        admission: &'static Admission,
        peers: impl IntoIterator<Item = AllowList>,
    ) -> Result<(), StartError> {
        Ok(self.admissions.add(admission, peers)?)
    }

    /// The same for a service that offers exports, whose peers are those of each export and volume.
    pub fn admit_export_clients(
        &mut self,
        admission: &'static Admission,
    ) -> Result<(), StartError> {
        let ports = &mut self.sockets.changing_rules().ports;
        ports.push(admission.ports).map_err(|_| bareib_sockets::OpenError::Exhausted)?;
        let exports = self.exports.exports().iter();
        self.admit(admission, exports.filter_map(|export| export.access.allow.clone()))
    }

    /// Has the service polled whenever a line has been added to [the log](crate::LogBook).
    pub fn follow_log(&mut self) -> Result<(), StartError> {
        self.consoles.log_readers |= self.scheduler.next_tag()?;
        Ok(())
    }

    /// Gives the service so many [remote consoles](crate::Console::remote), of half a MiB each. It
    /// is polled when one has output, or its command has ended. Only one service can have any.
    pub fn remote_consoles(&mut self, count: usize) -> Result<(), StartError> {
        if self.consoles.remote_owner != 0 {
            return Err(StartError::other("only one service can have remote consoles"));
        }
        self.consoles.remote_owner = self.scheduler.next_tag()?;
        self.consoles.remotes = self.arena.table(count, |arena, _| RemoteConsole::new(arena))?;
        Ok(())
    }

    /// Not inlined, so that only one service at a time is on the stack.
    #[inline(never)]
    pub(crate) fn start<S: Service>(&mut self, settings: &S::Settings) -> Result<(), StartError> {
        self.sockets.set_tag(self.scheduler.next_tag()?);
        let mut service = Some(S::start(settings, self)?);
        self.sockets.set_tag(0);
        let home =
            self.arena.table(1, |_, _| Ok::<_, OutOfMemory>(service.take().expect("once")))?;
        self.scheduler.add(&mut home[0], S::USES_DISKS, self.endpoints.pools());
        Ok(())
    }
}

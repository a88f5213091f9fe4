//! What transports do with exports.

use core::net::{IpAddr, Ipv4Addr};

use bareib_platform::{Arena, DmaBuffer, Extent, Fifo, IndexSet, Instant, OutOfMemory};

use crate::buffers::{Buffers, Held};
use crate::client::Slot;
use crate::job::Job;
use crate::journal::Journal;
use crate::pool::{Change, Pool};
use crate::reservations::Notices;
use crate::unflushed::HostId;
use crate::{
    Access, BUFFER_BYTES, CLIENT_DEPTH, Cache, Capacities, Client, Completion, Config, Counters,
    DriveReport, Export, ExportConfig, ExportId, ExportName, Exports, Fence, IoError, Load,
    MAX_DRIVES, MAX_VOLUMES, Operation, Refusal, Shortages, Source, Transports, Usage,
};

/// The most data of an operation that counts as small in the [`Load`].
const SMALL_BYTES: u64 = 16 << 10;

/// All exports of one machine.
///
/// Transports only touch queues here. The owner of the drives moves the requests, with
/// [`collect`](Self::collect) and [`dispatch`](Self::dispatch).
pub struct Storage {
    /// Those of the settings, the namespaces of the pools, and then a place for each volume.
    pub(crate) exports: &'static mut [Export],
    /// Where those places start.
    pub(crate) fixed_exports: usize,
    /// Every export that has jobs to start is among these.
    pub(crate) busy: IndexSet,
    /// Whether any export may have something for the log.
    pub(crate) has_changed_export: bool,
    /// The last ones are the pools' own.
    pub(crate) slots: &'static mut [Slot],
    last_session: u64,
    pub(crate) pools: &'static mut [Pool],
    /// Whether a pool or the change may get further.
    pub(crate) has_pool_work: bool,
    pub(crate) volume_changes: u64,
    /// How many writes the drives have that go to two places.
    pub(crate) mirrored_pieces: usize,
    pub(crate) change: Option<Change>,
    /// The rules that a volume has unless it has its own.
    pub(crate) common: Access,
    pub(crate) drives: heapless::Vec<DriveReport, MAX_DRIVES>,
    pub(crate) health_due: Option<Instant>,
    /// As of the last [`collect`](Self::collect).
    pub(crate) now: Instant,
    pub(crate) jobs: &'static mut [Option<Job>],
    free_jobs: Fifo<u32>,
    buffers: Buffers,
    /// Changes whenever any drive's state or disks do. `None` asks for a new look.
    pub(crate) drives_seen: Option<u64>,
    /// The sum of the drives' cache losses at the last look.
    pub(crate) cache_losses_seen: u64,
    pub(crate) node: Option<heapless::String<64>>,
    /// Until when exports wait for all drives to start. It is set in the first pass.
    pub(crate) awaits_drives: Option<Instant>,
    /// When jobs that wait for a drive's reset are next looked at.
    pub(crate) sweep_at: Option<Instant>,
    pub(crate) changes: u64,
    pub(crate) journal: Journal,
    pub(crate) reservation_notices: Notices,
    /// Whether any drive is being asked for its health.
    pub(crate) wants_health: bool,
    /// How often a client has found every slot taken.
    slot_shortages: u64,
    /// Which export goes first in the next pass.
    pub(crate) turn: usize,
    /// Whether a transport may find something that it did not at its last look.
    pub(crate) has_progress: bool,
    load: Load,
    pub(crate) counters: Counters,
}

/// The settings of a pool's namespace, or without one those of a vacancy for a volume.
fn unlisted(pool: Option<&(ExportName, Source)>) -> ExportConfig {
    let (name, source) = pool.cloned().unwrap_or_else(|| {
        let name = ExportName::parse("-").expect("it is a name");
        (name.clone(), Source::Pool(name))
    });
    let access = Access { cache: Some(Cache::WriteThrough), ..Access::default() };
    ExportConfig {
        name,
        source: Some(source),
        is_read_only: false,
        access,
        via: Some(Transports::empty()),
    }
}

impl Storage {
    /// Takes all buffers and RAM disks from `arena`.
    ///
    /// # Panics
    ///
    /// If `config` fails its [`check`](Config::check).
    pub fn new(
        arena: &mut Arena,
        config: &Config,
        capacities: Capacities,
    ) -> Result<Self, OutOfMemory> {
        let (raw, pools) = (config.exports().len(), config.pools().len());
        let max_jobs = (capacities.clients + pools) * CLIENT_DEPTH;
        let mut free_jobs = Fifo::new(arena, max_jobs)?;
        (0..max_jobs as u32).for_each(|job| free_jobs.push(job).expect("there is room for each"));
        let volumes = if pools > 0 { MAX_VOLUMES } else { 0 };
        let exports = arena.table(raw + pools + volumes, |arena, index| {
            let unlisted = || unlisted(config.pools().get(index - raw));
            let own = config.exports().get(index).cloned().unwrap_or_else(unlisted);
            Export::new(arena, ExportId(index), &own, &config.access, max_jobs)
        })?;
        let slots = arena.table(capacities.clients + pools, |arena, _| Slot::new(arena))?;
        Ok(Self {
            pools: arena.table(pools, |arena, index| {
                let (slot, export) = (capacities.clients + index, ExportId(raw + index));
                (slots[slot].export, slots[slot].peer) =
                    (Some(export), Some(Ipv4Addr::LOCALHOST.into()));
                Pool::new(arena, Client { slot, export })
            })?,
            exports,
            fixed_exports: raw + pools,
            busy: IndexSet::default(),
            has_changed_export: false,
            slots,
            last_session: 0,
            has_pool_work: false,
            volume_changes: 0,
            mirrored_pieces: 0,
            change: None,
            common: config.access.clone(),
            drives: heapless::Vec::new(),
            health_due: None,
            now: Instant::ZERO,
            jobs: arena.defaults(max_jobs)?,
            free_jobs,
            buffers: Buffers::new(arena, capacities)?,
            drives_seen: None,
            cache_losses_seen: 0,
            node: None,
            awaits_drives: None,
            sweep_at: None,
            changes: 0,
            journal: Journal::default(),
            reservation_notices: Notices::new(arena, config.has_disks())?,
            wants_health: false,
            slot_shortages: 0,
            turn: 0,
            has_progress: false,
            load: Load::default(),
            counters: Counters::default(),
        })
    }

    /// Gives the machine's name, of up to 64 bytes. RAM disks wait for it, as their identity
    /// depends on it. Only the first call counts.
    pub fn set_node_name(&mut self, name: &str) {
        if self.node.is_none() {
            (self.node, self.drives_seen) = (name.try_into().ok(), None);
        }
    }

    /// The machine's name, once it is known.
    pub fn node_name(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// Every export and volume, served or not.
    pub fn exports(&self) -> Exports<'_> {
        Exports(self.exports)
    }

    /// How many entries a table needs to have one for each [`ExportId`].
    pub fn max_exports(&self) -> usize {
        self.exports.len()
    }

    /// Whether any export is served over one of `transports`, or a volume might come to be.
    pub fn may_serve(&self, transports: Transports) -> bool {
        !self.pools.is_empty() || self.exports().iter().any(|it| it.via.intersects(transports))
    }

    /// One export.
    #[inline]
    pub fn export(&self, id: ExportId) -> &Export {
        &self.exports[id.0]
    }

    /// The export with this name, in any case.
    pub fn find(&self, name: &str) -> Option<ExportId> {
        self.exports()
            .iter()
            .find(|export| export.name().eq_ignore_ascii_case(name))
            .map(Export::id)
    }

    /// The most clients that can be attached.
    pub fn max_clients(&self) -> usize {
        self.slots.len() - self.pools.len()
    }

    /// How many of those can have one address, over all transports. Idle clients may stay for ever,
    /// so it leaves a quarter to the others.
    pub fn max_clients_per_address(&self) -> usize {
        self.max_clients() - self.max_clients() / 4
    }

    /// Whether any export admits `peer`. If none does, that is counted, and the transport should
    /// hang up before it reads a byte.
    pub fn greet(&mut self, transports: Transports, peer: IpAddr) -> bool {
        let is_welcome =
            self.exports().iter().any(|export| export.admits(transports, peer).is_ok());
        self.counters.storage_clients_denied += u64::from(!is_welcome);
        is_welcome
    }

    /// Whether there is a slot for another client from `peer`.
    pub fn check_slot(&self, peer: IpAddr) -> Result<(), Refusal> {
        self.free_slot(peer).map(drop)
    }

    /// Lets `peer` use an export, if its rules say so. The transport checks its name and its secret.
    pub fn attach(
        &mut self,
        id: ExportId,
        transport: Transports,
        peer: IpAddr,
    ) -> Result<Client, Refusal> {
        let admitted = self.exports[id.0].admits(transport, peer);
        admitted.inspect_err(|_| self.counters.storage_clients_denied += 1)?;
        self.add_client(id, peer, transport)
    }

    /// Lets a service keep data of its own on an export. The rules for peers do not apply to it.
    ///
    /// The export is [unavailable](Refusal::Unavailable) until its drive has started.
    pub fn attach_local(&mut self, id: ExportId) -> Result<Client, Refusal> {
        // Waiting for the drive is no fault, so it is not counted.
        self.exports[id.0].obstacle.map_or(Ok(()), |_| Err(Refusal::Unavailable))?;
        self.add_client(id, Ipv4Addr::LOCALHOST.into(), Transports::empty())
    }

    fn add_client(
        &mut self,
        id: ExportId,
        peer: IpAddr,
        transport: Transports,
    ) -> Result<Client, Refusal> {
        let slot = self.free_slot(peer);
        let (export, counters) = (&mut self.exports[id.0], &mut self.counters);
        if export.obstacle.is_some() {
            counters.storage_clients_unserved += 1;
            return Err(Refusal::Unavailable);
        }
        self.slot_shortages += u64::from(slot == Err(Refusal::TooManyClients));
        let index = slot.inspect_err(|_| counters.storage_clients_no_room += 1)?;
        let slot = &mut self.slots[index];
        (slot.export, slot.peer, slot.knows_of_loss) = (Some(id), Some(peer), false);
        (slot.transport, slot.registrant, slot.is_admitted) = (transport, None, false);
        slot.judges_itself = transport.intersects(Transports::SCSI) && export.twin_of.is_none();
        self.last_session += 1;
        (slot.id, slot.since, slot.cache) = (self.last_session, self.now, export.cache());
        (slot.is_cancelled, slot.revocation, slot.local, slot.host, slot.traffic) =
            Default::default();
        slot.writer = export.unflushed.join(HostId::of(peer));
        export.clients += 1;
        Ok(Client { slot: index, export: id })
    }

    /// Turns the write protection of an export's disk on or off, for every transport.
    pub fn set_write_protection(&mut self, id: ExportId, is_write_protected: bool) {
        self.set_fence(id, &Fence { is_write_protected, ..self.exports[id.0].fence.clone() });
    }

    /// Sets the fence of an export's disk, and so of its twins. For a twin's own ID it does nothing.
    pub(crate) fn set_fence(&mut self, id: ExportId, fence: &Fence) {
        for export in self.exports.iter_mut().filter(|it| it.twin_of.unwrap_or(it.id()) == id) {
            if export.fence != *fence {
                (export.fence, export.has_fence_changed) = (fence.clone(), true);
                self.changes += 1;
                self.journal.fences_due.get_or_insert(Instant::ZERO);
                self.has_progress = true;
            }
        }
    }

    /// A count that rises whenever an export may have gained or lost its disk, its size, rules
    /// or fence have changed, or a session must end. A transport that tells its clients of such things need look only then.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// A moment, for [`starves_others`](Self::starves_others).
    pub fn shortages(&self) -> Shortages {
        Shortages { slots: self.slot_shortages, buffers: self.buffers.shortages }
    }

    /// Whether, since that moment, another client has lacked what this one holds.
    pub fn starves_others(&self, client: &Client, since: Shortages) -> bool {
        let now = self.shortages();
        now.slots != since.slots
            || (now.buffers != since.buffers && self.slots[client.slot].held.has_shared())
    }

    /// Ends a client, which must have given back every buffer that is not in an operation.
    ///
    /// Its operations that have not reached the drive never will. The others end unseen.
    pub fn detach(&mut self, client: Client) {
        self.exports[client.export.0].clients -= 1;
        self.cancel(&client);
        self.slots[client.slot].peer = None;
        self.discard_finished(client.slot);
    }

    /// Keeps a client's operations from the drive from now on. Those that have not reached it end
    /// in an error.
    pub fn cancel(&mut self, client: &Client) {
        self.slots[client.slot].is_cancelled = true;
    }

    /// The address that a client came from.
    pub fn peer(&self, client: &Client) -> IpAddr {
        self.slots[client.slot].peer.expect("it has not been detached")
    }

    /// A page-aligned buffer of at least `bytes`, which may hold another client's data.
    ///
    /// A client that holds fewer than two always gets one.
    ///
    /// # Panics
    ///
    /// If `bytes` is more than [`BUFFER_BYTES`].
    #[inline]
    pub fn take_buffer(&mut self, client: &Client, bytes: usize) -> Option<DmaBuffer> {
        assert!(bytes <= BUFFER_BYTES, "no buffer has {bytes} bytes");
        self.buffers.take(&mut self.slots[client.slot].held, bytes)
    }

    /// How many buffers of any size the client is sure to get now, one after the other.
    pub fn buffer_room(&self, client: &Client) -> usize {
        self.buffers.large_room(self.slots[client.slot].held)
    }

    /// Gives back a buffer that this client took.
    #[inline]
    pub fn return_buffer(&mut self, client: &Client, buffer: DmaBuffer) {
        self.buffers.put(&mut self.slots[client.slot].held, buffer);
        self.has_progress = true;
    }

    /// Asks for another pass at once, for a transport that may now get further than it did.
    #[inline]
    pub fn wake(&mut self) {
        self.has_progress = true;
    }

    /// Whether, since the last [`dispatch`](Self::dispatch), an operation has ended, a buffer has
    /// become free or an export has changed.
    #[inline]
    pub fn has_progress(&self) -> bool {
        self.has_progress
    }

    /// Whether no operation is under way, and no transport has anything to look at.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.has_progress && self.free_jobs.len() == self.jobs.len()
    }

    /// How many more operations the client can submit now.
    #[inline]
    pub fn room(&self, client: &Client) -> usize {
        CLIENT_DEPTH - self.slots[client.slot].jobs
    }

    /// Whether `operation` keeps to the export's size, to `ro` and to its fence, whatever its length. A refusal is
    /// counted.
    ///
    /// A transport asks this of a whole request before it submits any part, so that one which is
    /// refused changes nothing.
    pub fn check(&mut self, client: &Client, operation: Operation) -> Result<(), IoError> {
        let export = &mut self.exports[client.export.0];
        export
            .check(operation, &self.slots[client.slot])
            .inspect_err(|_| export.statistics.refused += 1)
    }

    /// Counts a request that the transport has refused for its size or alignment.
    pub fn count_refusal(&mut self, client: &Client) {
        self.exports[client.export.0].statistics.refused += 1;
    }

    /// Starts an operation, which ends in exactly one [`Completion`] and in bounded time.
    /// Operations that are outstanding together run in any order.
    ///
    /// # Panics
    ///
    /// If the client has no [`room`](Self::room).
    #[inline]
    pub fn submit(
        &mut self,
        now: Instant,
        client: &Client,
        tag: u32,
        operation: Operation,
        buffer: Option<DmaBuffer>,
    ) {
        self.start(now, client, tag, operation, buffer, 0);
    }

    /// Starts a write from a buffer of the transport's own, such as the one that a message arrived
    /// in. The data starts at `offset`, whose bus address is a multiple of 512.
    ///
    /// The client must collect the completion before it is [detached](Self::detach).
    ///
    /// # Panics
    ///
    /// As [`submit`](Self::submit) does.
    #[inline]
    pub fn submit_in_place(
        &mut self,
        now: Instant,
        client: &Client,
        tag: u32,
        (extent, fua): (Extent, bool),
        (buffer, offset): (DmaBuffer, usize),
    ) {
        self.start(now, client, tag, Operation::Write { extent, fua }, Some(buffer), offset);
    }

    fn start(
        &mut self,
        now: Instant,
        client: &Client,
        tag: u32,
        operation: Operation,
        buffer: Option<DmaBuffer>,
        buffer_offset: usize,
    ) {
        assert!(self.room(client) > 0, "the client has too many operations");
        let index = self.free_jobs.pop_newest().expect("there are jobs for every client's depth");
        let slot = &mut self.slots[client.slot];
        slot.jobs += 1;
        let export = &mut self.exports[client.export.0];
        // A host from before a restart may have been told that there is no cache, and never flush.
        let may_cache = slot.cache == Cache::WriteBack
            && export.cache() == Cache::WriteBack
            && slot.writer.is_some_and(|it| !export.unflushed.has_lost_writes(it));
        let operation = if may_cache { operation } else { operation.with_fua() };
        let disk = export.disk().expect("an export with a client has a disk");
        let buffer_bytes = buffer.as_ref().map_or(0, DmaBuffer::capacity);
        let buffer_blocks = buffer_bytes.saturating_sub(buffer_offset) >> disk.block_bytes.ilog2();
        let is_large =
            buffer.is_some() && operation.extent().blocks > SMALL_BYTES >> disk.block_bytes.ilog2();
        let is_small = !is_large && !slot.transport.intersects(Transports::RDMA);
        *(if is_small { &mut self.load.small } else { &mut self.load.others }) += 1;
        let checked = export.check(operation, slot).and_then(|()| {
            let fits =
                operation.extent().blocks * operation.copies_in_buffer() <= buffer_blocks as u64;
            fits.then_some(()).ok_or(IoError::TooLarge)
        });
        let job =
            self.jobs[index as usize].insert(Job::new(now, client.slot, tag, operation, buffer));
        job.buffer_offset = buffer_offset;
        job.ends_with_flush =
            export.access.flushes_for_fua.unwrap_or(disk.ignores_fua) && operation.has_fua();
        // Through a twin, a flush that failed would go unnoticed by those who wrote.
        let is_needless = job.is_empty(disk)
            || (operation == Operation::Flush && export.is_read_only && export.volume.is_none());
        if checked.is_ok() && !is_needless {
            self.busy.insert(client.export.0);
            return export.waiting.push(index).expect("the queue has room for every job");
        }
        export.statistics.refused += u64::from(checked.is_err());
        job.result = Some(checked);
        self.hand_over(index);
    }

    /// The client's next operation to end.
    #[inline]
    pub fn next_completion(&mut self, client: &Client) -> Option<Completion> {
        self.take_finished(client.slot)
    }

    /// What has been refused.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How much is in use.
    pub fn usage(&self) -> Usage {
        Usage {
            clients: self.slots[..self.max_clients()]
                .iter()
                .filter(|slot| slot.export.is_some())
                .count(),
            buffers: self.buffers.lent(),
            operations: self.jobs.len() - self.free_jobs.len(),
        }
    }

    /// How much work there has been, and is.
    #[inline]
    pub fn load(&self) -> Load {
        Load { under_way: self.jobs.len() - self.free_jobs.len(), ..self.load }
    }

    /// Passes a job that has its result to its client.
    pub(crate) fn hand_over(&mut self, index: u32) {
        let slot = self.jobs[index as usize].as_ref().expect("the job exists").client;
        self.slots[slot].finished.push(index).expect("the queue has room for the client's depth");
        self.has_progress = true;
        if self.slots[slot].is_detached() {
            self.discard_finished(slot);
        }
    }

    fn free_slot(&self, peer: IpAddr) -> Result<usize, Refusal> {
        let free = self.slots.iter().position(|slot| slot.export.is_none());
        let free = free.ok_or(Refusal::TooManyClients)?;
        let taken =
            self.slots[..self.max_clients()].iter().filter(|slot| slot.peer == Some(peer)).count();
        (taken < self.max_clients_per_address()).then_some(free).ok_or(Refusal::ShareUsed)
    }

    pub(crate) fn take_finished(&mut self, slot: usize) -> Option<Completion> {
        let index = self.slots[slot].finished.pop()?;
        self.slots[slot].jobs -= 1;
        self.free_jobs.push(index).expect("there is room for each");
        let Job { tag, buffer, result, .. } = self.jobs[index as usize].take()?;
        Some(Completion { tag, buffer, result: result? })
    }

    fn discard_finished(&mut self, index: usize) {
        while let Some(Completion { buffer, .. }) = self.take_finished(index) {
            buffer.into_iter().for_each(|it| self.buffers.put(&mut self.slots[index].held, it));
        }
        let slot = &mut self.slots[index];
        if slot.jobs == 0 {
            assert_eq!(slot.held, Held::default(), "a client has left with buffers");
            if let (Some(export), Some(writer)) = (slot.export, slot.writer.take()) {
                self.exports[export.0].unflushed.leave(writer);
            }
            (slot.export, self.has_progress) = (None, true);
        }
    }
}

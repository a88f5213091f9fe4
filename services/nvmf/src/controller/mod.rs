//! One host's association with a subsystem: what its queues share.

mod events;
mod restarts;

use core::time::Duration;

use bareib_platform::{DmaBuffer, Instant};
use bareib_storage::{CLIENT_DEPTH, Client, ExportId, QualifiedName, Storage};

pub(crate) use self::events::{Attributes, Events, Notices};
use self::restarts::Probe;
pub(crate) use self::restarts::{KnownHosts, is_lost_at_restart};
use crate::context::{Context, Origin};

/// One core serves them all, so more would gain a host nothing.
pub(crate) const MAX_IO_QUEUES: usize = 8;

/// Who a host has said that it is, and what it wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Names {
    pub(crate) host_id: [u8; 16],
    pub(crate) host: QualifiedName,
    /// As the host has spelt it, which is what its proof covers.
    pub(crate) subsystem: QualifiedName,
}

pub(crate) struct Controller {
    pub(crate) id: u16,
    pub(crate) origin: Origin,
    pub(crate) names: Names,
    /// `None` for discovery.
    pub(crate) export: Option<ExportId>,
    /// That of the export when the host connected.
    pub(crate) rules_version: u64,
    /// From when the host has proved itself.
    pub(crate) client: Option<Client>,
    /// The CC property.
    pub(crate) configuration: u32,
    /// How many I/O queues it has been granted.
    pub(crate) io_queues: usize,
    /// The index of the queue with each ID, until the export has finished with its commands.
    pub(crate) queues: [Option<usize>; 1 + MAX_IO_QUEUES],
    /// Zero for none.
    pub(crate) keep_alive: Duration,
    pub(crate) heard_at: Instant,
    /// Whether the host takes a delay with a status.
    pub(crate) has_retry_delays: bool,
    pub(crate) events: Events,
    pub(crate) probe: Probe,
    pub(crate) has_ended: bool,
    /// Whether its I/O waits for the drive to finish with that of an ended controller of its host.
    /// The host has sent those commands again, and may then overwrite what they wrote.
    pub(crate) is_fenced: bool,
    /// What it has submitted to the export, and not collected.
    pub(crate) operations: usize,
    /// How much of the client's depth is spoken for: one for each buffer, and for each command that
    /// needs none.
    slots: usize,
    /// Queues that wait for a slot or a buffer. They get one each in turn.
    line: heapless::Deque<usize, { 1 + MAX_IO_QUEUES }>,
}

impl Controller {
    pub(crate) fn new(
        now: Instant,
        id: u16,
        origin: Origin,
        names: Names,
        export: Option<ExportId>,
    ) -> Self {
        Self {
            id,
            origin,
            names,
            export,
            rules_version: 0,
            client: None,
            configuration: 0,
            io_queues: 0,
            queues: [None; _],
            keep_alive: Duration::ZERO,
            heard_at: now,
            has_retry_delays: false,
            events: Events::default(),
            probe: Probe::default(),
            has_ended: false,
            is_fenced: false,
            operations: 0,
            slots: 0,
            line: heapless::Deque::new(),
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.configuration & 1 != 0
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.configuration >> 14 & 3 != 0
    }

    #[inline]
    pub(crate) fn client(&self) -> &Client {
        self.client.as_ref().expect("only an attached controller does I/O")
    }

    /// Gives `queue` a slot, and a buffer unless `bytes` is zero. If there is none, or it is not that
    /// queue's turn, the queue joins the line.
    #[inline]
    pub(crate) fn grant(
        &mut self,
        storage: &mut Storage,
        queue: usize,
        bytes: usize,
    ) -> Option<Option<DmaBuffer>> {
        let may_ask = self.slots < CLIENT_DEPTH
            && !self.is_fenced
            && self.line.front().is_none_or(|&first| first == queue);
        let granted = match bytes {
            _ if !may_ask => None,
            0 => Some(None),
            _ => storage.take_buffer(self.client(), bytes).map(Some),
        };
        if granted.is_some() {
            self.slots += 1;
            if self.line.pop_front().is_some() && !self.line.is_empty() {
                storage.wake();
            }
        } else if !self.line.iter().any(|&waiting| waiting == queue) {
            self.line.push_back(queue).expect("there is room for each of its queues");
        }
        granted
    }

    /// Takes back a slot, with the buffer that it was granted with.
    #[inline]
    pub(crate) fn release(&mut self, storage: &mut Storage, buffer: Option<DmaBuffer>) {
        self.slots -= 1;
        match buffer {
            Some(buffer) => storage.return_buffer(self.client(), buffer),
            None => storage.wake(),
        }
    }

    /// The queue whose turn it is.
    #[inline]
    pub(crate) fn first_in_line(&self) -> Option<usize> {
        self.line.front().copied()
    }

    /// For a queue that wants nothing any more.
    pub(crate) fn leave_line(&mut self, storage: &mut Storage, queue: usize) {
        self.line.retain(|&waiting| waiting != queue);
        storage.wake();
    }

    /// Whether `other` is its host's too, for the same export.
    fn is_sibling_of(&self, other: &Self) -> bool {
        self.export == other.export && self.names.host == other.names.host
    }
}

impl Context<'_> {
    /// How many queues the controllers of an address have or may yet connect, over its transport.
    pub(crate) fn queues_promised_to(&self, origin: &Origin) -> usize {
        let is_its = |it: &&Controller| {
            (it.origin.peer, it.origin.transport) == (origin.peer, origin.transport)
        };
        let controllers = self.target.controllers.iter().flatten().filter(|it| !it.has_ended);
        controllers.filter(is_its).map(|it| 1 + it.io_queues).sum()
    }

    /// Ends a controller's I/O queues, as a reset does.
    pub(crate) fn doom_io_queues(&mut self, index: usize) {
        for queue in self.target.controller(index).queues.into_iter().skip(1).flatten() {
            self.target.doomed.insert(queue);
            self.target.woken.insert(queue);
        }
    }

    /// Ends a controller. Whatever of its I/O has not reached the drive never will.
    #[cold]
    pub(crate) fn end_controller(&mut self, index: usize) {
        let controller = self.target.controller(index);
        if core::mem::replace(&mut controller.has_ended, true) {
            return;
        }
        controller.client.iter().for_each(|client| self.storage.cancel(client));
        self.doom_io_queues(index);
        self.target.doomed.insert(index);
        self.target.woken.insert(index);
        self.target.keep_alives.set(index, None);
        self.review_fences();
    }

    /// Ends those that their export no longer has, and those that have been judged by former rules.
    fn end_revoked_controllers(&mut self) {
        for index in 0..self.target.controllers.len() {
            let Some(controller) = &self.target.controllers[index] else { continue };
            let why = match (&controller.client, controller.export) {
                (Some(client), _) => self.storage.revocation(client),
                (None, id) => id
                    .filter(|&id| {
                        self.storage.export(id).rules_version() != controller.rules_version
                    })
                    .map(|_| "the volume has changed during its authentication"),
            };
            if let Some(why) = why.filter(|_| !controller.has_ended) {
                let (origin, host) = (controller.origin, controller.names.host.clone());
                self.log(&origin, format_args!("dropped: {why} ({})", host.escape_default()));
                self.end_controller(index);
            }
        }
    }

    /// Removes a controller that has ended, and whose queues have all drained.
    #[cold]
    pub(crate) fn remove_controller(&mut self, index: usize) {
        let Some(mut controller) = self.target.controllers[index].take() else { return };
        self.target.busy.remove(index);
        if let Some(client) = controller.client.take() {
            if controller.is_shut_down() {
                self.storage.part_in_order(&client);
            }
            self.storage.detach(client);
        }
    }

    /// Call it when a controller has begun, has ended, or has drained after its end.
    #[cold]
    pub(crate) fn review_fences(&mut self) {
        let controllers = &mut *self.target.controllers;
        let is_draining = |it: &&Controller| it.has_ended && it.operations > 0;
        let is_any_draining = controllers.iter().flatten().any(|it| is_draining(&it));
        for index in 0..controllers.len() {
            let is_fenced = controllers[index].as_ref().is_some_and(|own| {
                is_any_draining
                    && controllers
                        .iter()
                        .flatten()
                        .filter(is_draining)
                        .any(|it| it.is_sibling_of(own))
            });
            controllers[index].iter_mut().for_each(|own| own.is_fenced = is_fenced);
        }
        self.storage.wake();
    }

    /// Sets a controller's keep-alive timeout, and starts its timer.
    pub(crate) fn set_keep_alive(&mut self, index: usize, milliseconds: u32) {
        /// Without a keep-alive, a discovery controller lasts this long after its last command.
        const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(120);
        let controller = self.target.controller(index);
        controller.keep_alive = match (milliseconds, controller.export) {
            (0, None) => DISCOVERY_TIMEOUT,
            _ => Duration::from_millis(milliseconds.into()),
        };
        let due = (!controller.keep_alive.is_zero()).then(|| self.now + controller.keep_alive);
        self.target.keep_alives.set(index, due);
    }

    /// Ends the controllers whose hosts have fallen silent. There is no grace: by now such a host may
    /// be sending its commands down another path.
    #[inline]
    pub(crate) fn check_keep_alives(&mut self) {
        while let Some(index) = self.target.keep_alives.pop_due(self.now) {
            let Controller { heard_at, keep_alive, origin, ref names, .. } =
                *self.target.controller(index);
            if self.now < heard_at + keep_alive {
                self.target.keep_alives.set(index, Some(heard_at + keep_alive));
                continue;
            }
            let (host, milliseconds) = (names.host.clone(), keep_alive.as_millis());
            self.target.counters.nvmf_keep_alive_timeouts += 1;
            self.log(
                &origin,
                format_args!(
                    "dropped: no keep-alive for {milliseconds} ms ({})",
                    host.escape_default()
                ),
            );
            self.end_controller(index);
        }
    }
}

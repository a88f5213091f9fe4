//! Shares the fabric between the [server](super::server) and the launcher's other threads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use bareib_connectx::Card;
use bareib_fabric::AdapterId;
use bareib_platform::Instant;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, eventfd};

use super::Fabric;
use super::bus::GuestBus;
use super::findings::Watch;
use super::server::Client;

/// How long a node in this process does the work that its access has started.
const TURN: Duration = Duration::from_micros(500);

pub(super) struct Hub {
    state: Mutex<State>,
    /// An eventfd that wakes the server.
    bell: OwnedFd,
    clock_start: std::time::Instant,
}

pub(super) struct State {
    pub(super) fabric: Fabric,
    pub(super) cards: Vec<(AdapterId, Watch)>,
    /// Those that have not been shown.
    pub(super) warnings: Vec<String>,
    /// The first thing that went wrong, and the node that it concerns.
    fault: Option<(Option<String>, String)>,
    /// When the server will wake by itself. `None` is never.
    pub(super) alarm: Option<Instant>,
    /// For the server to take over.
    pub(super) new_clients: Vec<Client>,
    pub(super) is_stopped: bool,
}

impl State {
    /// Ends the run for a fault of our own. The fabric is left alone, as it may be broken.
    pub(super) fn fail(&mut self, node: Option<String>, fault: String) {
        self.fault.get_or_insert((node, fault));
    }

    /// Lets every card's interrupts out. Those of `sender` go last, as its peer's are more urgent.
    pub(super) fn raise_interrupts(&mut self, sender: Option<AdapterId>) {
        let others = self.cards.iter().map(|&(card, _)| card).filter(|&card| Some(card) != sender);
        for card in others.chain(sender) {
            self.fabric.adapter_mut(card).bus_mut().raise_interrupts();
        }
    }

    fn collect_violations(&mut self) {
        for (id, watch) in &mut self.cards {
            if let Some(report) = watch.look(self.fabric.adapter_mut(*id), &mut self.warnings) {
                self.fault.get_or_insert((Some(watch.node.clone()), report));
            }
        }
    }
}

impl Hub {
    pub(super) fn new(fabric: Fabric) -> io::Result<Self> {
        let state = State {
            fabric,
            cards: Vec::new(),
            warnings: Vec::new(),
            fault: None,
            alarm: None,
            new_clients: Vec::new(),
            is_stopped: false,
        };
        Ok(Self {
            state: Mutex::new(state),
            bell: eventfd(0, EventfdFlags::CLOEXEC)?,
            clock_start: std::time::Instant::now(),
        })
    }

    pub(super) fn now(&self) -> Instant {
        Instant::ZERO + self.clock_start.elapsed()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    fn ring(&self) {
        // An eventfd refuses only when its count is full, and then the server wakes anyway.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// Does something to the fabric, and leaves any work that follows to the server.
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.lock();
        let value = action(&mut state, self.now());
        state.raise_interrupts(None);
        self.release(state);
        value
    }

    /// The same, for one card.
    pub(super) fn inspect<T>(
        &self,
        card: AdapterId,
        access: impl FnOnce(&mut Card<GuestBus>, Instant) -> T,
    ) -> T {
        self.with(|state, now| access(state.fabric.adapter_mut(card), now))
    }

    /// An access that may start work, which is then done on this thread for one turn.
    pub(super) fn change(
        &self,
        card: AdapterId,
        access: impl FnOnce(&mut Card<GuestBus>, Instant),
    ) {
        let mut state = self.lock();
        let mut now = self.now();
        access(state.fabric.adapter_mut(card), now);
        let turn_end = now + TURN;
        loop {
            let is_busy = state.fabric.poll(now);
            state.raise_interrupts(Some(card));
            if !is_busy || now >= turn_end {
                return self.release(state);
            }
            MutexGuard::bump(&mut state);
            now = self.now();
        }
    }

    /// Wakes the server if there is now work before its alarm.
    fn release(&self, mut state: MutexGuard<'_, State>) {
        let Some(due) = state.fabric.poll_at() else { return };
        if state.alarm.is_none_or(|alarm| due < alarm) {
            state.alarm = Some(due);
            drop(state);
            self.ring();
        }
    }

    pub(super) fn admit(&self, client: Client) {
        self.lock().new_clients.push(client);
        self.ring();
    }

    pub(super) fn stop(&self) {
        self.lock().is_stopped = true;
        self.ring();
    }

    pub(super) fn fault(&self) -> Option<(Option<String>, String)> {
        let mut state = self.lock();
        state.collect_violations();
        state.fault.clone()
    }
}

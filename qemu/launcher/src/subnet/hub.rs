//! Shares the fabric between the threads that serve QEMU and the one that keeps its time.
//!
//! The thread that takes a doorbell carries the packets and raises the receiver's interrupt itself,
//! so a send passes through no second thread. The timekeeper runs only for timers, and for what is
//! left when that thread has had its turn.

use std::time::Duration;

use bareib_connectx::Card;
use bareib_fabric::{AdapterId, Fabric};
use bareib_platform::Instant;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::bus::GuestBus;

/// How long a guest's next access may wait behind the work that its last one started.
const TURN: Duration = Duration::from_micros(500);

pub(super) struct Hub {
    state: Mutex<State>,
    timekeeper: Condvar,
    clock_start: std::time::Instant,
}

pub(super) struct State {
    pub(super) fabric: Fabric<Card<GuestBus>>,
    /// The node that each card is in.
    pub(super) owners: Vec<(AdapterId, String)>,
    /// The first thing that went wrong, and the node that it concerns.
    fault: Option<(Option<String>, String)>,
    /// When the timekeeper will wake by itself. `None` is never.
    alarm: Option<Instant>,
    stopped: bool,
}

impl State {
    fn collect_violations(&mut self) {
        for (id, node) in &self.owners {
            if let Some(violation) = self.fabric.adapter_mut(*id).take_violations().first() {
                let report = || format!("the card model saw a violation: {violation}");
                self.fault.get_or_insert_with(|| (Some(node.clone()), report()));
            }
        }
    }
}

impl Hub {
    pub(super) fn new(fabric: Fabric<Card<GuestBus>>) -> Self {
        let state = State { fabric, owners: Vec::new(), fault: None, alarm: None, stopped: false };
        Self {
            state: Mutex::new(state),
            timekeeper: Condvar::new(),
            clock_start: std::time::Instant::now(),
        }
    }

    pub(super) fn now(&self) -> Instant {
        Instant::ZERO + self.clock_start.elapsed()
    }

    /// Does something to the fabric, and leaves any work that follows to the timekeeper.
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let value = action(&mut state, self.now());
        self.set_alarm(&mut state);
        value
    }

    /// An access that QEMU waits for the answer to.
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
        let mut state = self.state.lock();
        let mut now = self.now();
        access(state.fabric.adapter_mut(card), now);
        let turn_end = now + TURN;
        while state.fabric.poll(now) && now < turn_end {
            MutexGuard::bump(&mut state);
            now = self.now();
        }
        self.set_alarm(&mut state);
    }

    fn set_alarm(&self, state: &mut State) {
        let Some(due) = state.fabric.poll_at() else { return };
        if state.alarm.is_none_or(|alarm| due < alarm) {
            state.alarm = Some(due);
            self.timekeeper.notify_one();
        }
    }

    /// Does the fabric's work as it falls due, until [`Self::stop`].
    pub(super) fn keep_time(&self) {
        let mut state = self.state.lock();
        while !state.stopped {
            if state.fabric.poll(self.now()) {
                state.alarm = Some(Instant::ZERO);
                // Lets a waiting register access in.
                MutexGuard::bump(&mut state);
                continue;
            }
            state.alarm = state.fabric.poll_at();
            match state.alarm {
                Some(due) => _ = self.timekeeper.wait_for(&mut state, due - self.now()),
                None => self.timekeeper.wait(&mut state),
            }
        }
    }

    pub(super) fn stop(&self) {
        self.state.lock().stopped = true;
        self.timekeeper.notify_one();
    }

    /// Ends the run for a fault of our own. The fabric is left alone, as it may be broken.
    pub(super) fn fail(&self, node: Option<String>, fault: String) {
        self.state.lock().fault.get_or_insert((node, fault));
    }

    pub(super) fn fault(&self) -> Option<(Option<String>, String)> {
        let mut state = self.state.lock();
        state.collect_violations();
        state.fault.clone()
    }
}

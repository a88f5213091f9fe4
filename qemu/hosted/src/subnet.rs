//! The fabric and the clock that machines share.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use bareib_connectx::Card;
use bareib_fabric::Fabric;
use bareib_platform::Instant;

use crate::MachineBus;

/// A fabric of modelled cards, and its clock. Clones refer to the same subnet.
#[derive(Clone)]
pub struct Subnet(Rc<State>);

struct State {
    fabric: RefCell<Fabric<Card<MachineBus>>>,
    now: Cell<Instant>,
}

impl Subnet {
    /// An empty subnet at [`Instant::ZERO`]. Its subnet manager is not running.
    pub fn new() -> Self {
        Self::with_fabric(Fabric::new())
    }

    /// The same, on a fabric that the caller has set up.
    pub fn with_fabric(fabric: Fabric<Card<MachineBus>>) -> Self {
        Self(Rc::new(State { fabric: RefCell::new(fabric), now: Cell::default() }))
    }

    /// The time on the shared clock.
    pub fn now(&self) -> Instant {
        self.0.now.get()
    }

    /// Moves the clock on to `time`, unless that has passed.
    pub fn advance_to(&self, time: Instant) {
        self.0.now.set(self.now().max(time));
    }

    /// Lets the cards and the switch do what is due. Returns whether more is due now.
    ///
    /// Commands finish and doorbells send only here, never during a driver's register write.
    pub fn poll(&self) -> bool {
        self.fabric().poll(self.now())
    }

    /// When [`poll`](Self::poll) next has something to do, which may be in the past.
    pub fn poll_at(&self) -> Option<Instant> {
        self.fabric().poll_at()
    }

    /// The fabric, for its manager, cables and filter.
    ///
    /// # Panics
    ///
    /// Any use of the subnet or of its machines panics while the result is held.
    pub fn fabric(&self) -> RefMut<'_, Fabric<Card<MachineBus>>> {
        self.0.fabric.borrow_mut()
    }
}

impl Default for Subnet {
    fn default() -> Self {
        Self::new()
    }
}

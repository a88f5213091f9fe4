//! What crates with a global interface, such as `log`, need to find the node that is running.
//!
//! A process can simulate many nodes on many threads, so there it is kept for each thread.

use core::cell::{Cell, RefCell};

use bareib_platform::Instant;

use crate::logger::Backlog;
use crate::tasks::Handle;

pub(crate) struct Local {
    /// The executor that is being polled.
    pub(crate) executor: Cell<Option<Handle>>,
    /// When an executor was last polled.
    pub(crate) now: Cell<Instant>,
    pub(crate) backlog: RefCell<Backlog>,
}

impl Local {
    const fn new() -> Self {
        Self {
            executor: Cell::new(None),
            now: Cell::new(Instant::ZERO),
            backlog: RefCell::new(Backlog::new()),
        }
    }

    #[cfg(feature = "bare-metal")]
    #[inline]
    pub(crate) fn with<R>(visit: impl FnOnce(&Self) -> R) -> R {
        static LOCAL: OneCpu<Local> = OneCpu(Local::new());
        visit(&LOCAL.0)
    }

    #[cfg(not(feature = "bare-metal"))]
    pub(crate) fn with<R>(visit: impl FnOnce(&Self) -> R) -> R {
        extern crate std;
        std::thread_local!(static LOCAL: Local = const { Local::new() });
        LOCAL.with(visit)
    }
}

/// A static that only the main loop uses.
#[cfg(feature = "bare-metal")]
pub(crate) struct OneCpu<T>(pub(crate) T);

#[cfg(feature = "bare-metal")]
#[allow(unsafe_code)]
// SAFETY: the image starts one CPU, and its interrupt handlers run no code of this crate or of an
// application.
unsafe impl<T> Sync for OneCpu<T> {}

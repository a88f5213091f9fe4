//! Which task has the CPU, for the report of a hang.

use core::fmt;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

static NAME: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

/// Says which task runs from now on, so that the watchdog can name one that never yields.
#[inline]
pub fn name_task(name: Option<&'static &'static str>) {
    NAME.store(name.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
}

/// Says in which task the CPU is, or nothing if it is in none.
pub(crate) fn in_task() -> impl fmt::Display {
    // SAFETY: it is null, or came from a `'static` reference.
    let name = unsafe { NAME.load(Acquire).as_ref() };
    fmt::from_fn(move |f| name.map_or(Ok(()), |name| write!(f, " in the task `{name}`")))
}

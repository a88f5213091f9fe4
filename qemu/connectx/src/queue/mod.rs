//! The rings that the card shares with its driver.

pub(crate) mod completion;
pub(crate) mod cq_eq;
pub(crate) mod event;
pub(crate) mod operation;
mod prefetch;
pub(crate) mod receive;
pub(crate) mod send;

//! The rings that the card shares with its driver.

pub(crate) mod completion;
pub(crate) mod event;
pub(crate) mod operation;
pub(crate) mod receive;
pub(crate) mod report;
pub(crate) mod send;

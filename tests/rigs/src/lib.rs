//! The stand-ins that drive a part of bareib, shared by its tests and by its fuzz target.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "most items are named after a field or a command of a protocol")]

pub mod card;
pub mod fabric;
pub mod guest;
pub mod input;
pub mod scsi;

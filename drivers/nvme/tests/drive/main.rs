//! The driver against the drive model, on virtual time.

mod bring_up;
mod lab;
mod quirks;
mod recovery;
mod rules;
mod shutdown;
mod transfers;

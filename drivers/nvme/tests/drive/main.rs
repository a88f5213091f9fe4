//! The driver against the drive model, on virtual time.

mod bring_up;
mod lab;
mod recovery;
mod rules;
mod transfers;

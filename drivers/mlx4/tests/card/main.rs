//! The real driver against the card model, on virtual time.

mod bring_up;
mod connections;
mod datagrams;
mod fast_path;
mod host;
mod lab;
mod management;
mod recovery;

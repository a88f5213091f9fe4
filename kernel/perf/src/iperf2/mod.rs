//! iperf2: each connection is a test of its own, and the client ends it by closing.

mod client;
mod header;
mod server;

pub(crate) use client::Client;
pub(crate) use server::Server;

pub(crate) const PORT: u16 = 5001;

//! iperf3: a control connection sets a test up, ends it, and carries both sides' results.

mod client;
mod control;
mod data;
mod greeting;
mod json;
mod messages;
mod server;
mod session;

pub(crate) use client::Client;
pub(crate) use server::Server;

pub(crate) const PORT: u16 = 5201;

/// The first bytes on every connection of a test: its name, as text that ends in a zero.
type Cookie = [u8; 37];

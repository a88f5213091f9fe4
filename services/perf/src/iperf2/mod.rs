//! iperf2: each connection or flow of datagrams is a test of its own, which the client ends.

mod bounceback;
mod client;
mod header;
mod returns;
mod sender;
mod server;
mod session;
mod udp_client;
mod udp_report;
mod udp_server;

pub(crate) use bounceback::{REQUEST_SIZES, Requester};
pub(crate) use client::Client;
pub(crate) use server::Server;
pub(crate) use udp_client::UdpClient;
pub(crate) use udp_server::UdpServer;

pub(crate) const PORT: u16 = 5001;
/// Where a client listens for `-d` and `-r`. The usual port is this machine's own server's.
pub(crate) const BACK_PORT: u16 = 5002;
/// The most connections that the server has at once, and the most flows of datagrams.
pub(crate) const MAX_SESSIONS: usize = 64;

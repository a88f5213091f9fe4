//! How settings name a server.

use core::net::{IpAddr, SocketAddr};

/// Reads `ADDRESS`, `ADDRESS:PORT` or `[ADDRESS]:PORT`, which must be one host's. There is no resolver.
pub fn parse_server(text: &str, usual_port: u16) -> Option<SocketAddr> {
    let bare =
        text.trim().trim_matches(['[', ']']).parse::<IpAddr>().map(|it| (it, usual_port).into());
    let server: SocketAddr = text.trim().parse().or(bare).ok()?;
    let is_host = !server.ip().is_unspecified() && !server.ip().is_multicast();
    (is_host && server.port() != 0).then_some(server)
}

//! The `[host]` table: a gateway node, and the loopback ports that lead through it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use bareib_sockets::InterfaceAddress;

use super::document::{Field, Parsed};
use super::linux::address_and_prefix;
use super::node::{self, Node};
use super::passthrough::{require_fabric, require_model};

pub(crate) const ISCSI_PORT: u16 = 3260;
pub(crate) const NVME_PORT: u16 = 4420;

const MAX_FORWARDS: usize = 64;

#[derive(Debug)]
pub(crate) struct Gateway {
    pub(crate) address: InterfaceAddress,
    pub(crate) forwards: Vec<Forward>,
}

#[derive(Clone, Debug)]
pub(crate) struct Forward {
    /// A loopback address. Port 0 asks the host for a free one.
    pub(crate) listen: SocketAddr,
    pub(crate) target: SocketAddrV4,
    /// The target, as the scenario names it.
    pub(crate) label: String,
}

impl Gateway {
    /// What the gateway is called in reports, and what its GUID follows from.
    pub(crate) const NAME: &str = "host";

    pub(super) fn parse(table: &Field, nodes: &[Node]) -> Parsed<Self> {
        let [ip, forward] = table.fields(["ip", "forward"])?;
        if nodes.iter().any(|node| node.name.eq_ignore_ascii_case(Self::NAME)) {
            return Err(table.mistake("with [host], no node can be called `host`"));
        }
        require_fabric(nodes, "[host]").map_err(|cause| table.mistake(cause))?;
        let ip = ip.ok_or_else(|| table.mistake("[host] needs `ip`: its address on the fabric"))?;
        let address = ip.read(|text| own_address(text, nodes))?;

        let mut forwards = Vec::<Forward>::new();
        for item in forward.iter().flat_map(Field::items) {
            let new = item.read(|text| Forward::parse(text, address, nodes))?;
            if new.listen.port() != 0 && forwards.iter().any(|old| old.listen == new.listen) {
                return Err(item.mistake(format!("{} is forwarded twice", new.listen)));
            }
            if forwards.len() == MAX_FORWARDS {
                return Err(item.mistake(format!("[host] has {MAX_FORWARDS} forwards at most")));
            }
            forwards.push(new);
        }
        Ok(Self { address, forwards })
    }

    /// The gateway's settings, as the image would be given them.
    pub(crate) fn settings(&self) -> String {
        let (ip, bits) = (self.address.address(), self.address.prefix_bits());
        format!("name={} ip={ip}/{bits}", Self::NAME)
    }
}

fn own_address(text: &str, nodes: &[Node]) -> Result<InterfaceAddress, String> {
    let address = address_and_prefix(text).and_then(|(ip, bits)| InterfaceAddress::new(ip, bits));
    let address = address.ok_or_else(|| {
        format!("{text:?} is not a host's address with a prefix length, such as 192.168.77.254/24")
    })?;
    match nodes.iter().find(|node| node.ip() == Some(address.address())) {
        Some(node) => Err(format!("node {} has the same address", node.name)),
        None => Ok(address),
    }
}

impl Forward {
    fn parse(text: &str, own: InterfaceAddress, nodes: &[Node]) -> Result<Self, String> {
        let text: String = text.split_whitespace().collect();
        let malformed = || format!("{text:?} is not of the form \"127.0.0.1:8080=NODE:80\"");
        let (listen, label) = text.split_once('=').ok_or_else(malformed)?;
        let (name, port) = label.rsplit_once(':').ok_or_else(malformed)?;
        let port = port.parse().ok().filter(|port| *port != 0);
        let port = port.ok_or_else(|| format!("{label:?} has no port from 1 to 65535"))?;
        let ip = name.parse::<Ipv4Addr>().or_else(|_| {
            let node = &nodes[node::find(nodes, name)?];
            require_model(node, "a forward")?;
            node.ip().ok_or_else(|| {
                format!(
                    "node {name} has no fixed `ip=`: give its IPv4 address in place of its name"
                )
            })
        })?;
        if !own.contains(ip) || !own.is_host(ip) || ip == own.address() {
            return Err(format!("{ip} is not another host on the subnet of [host]'s `ip`"));
        }
        let owners = || nodes.iter().filter(|node| node.ip() == Some(ip));
        if owners().all(|node| node.card.is_none()) {
            owners().try_for_each(|node| require_model(node, "a forward"))?;
        }
        let target = SocketAddrV4::new(ip, port);
        Ok(Self { listen: listen_address(listen)?, target, label: label.to_owned() })
    }
}

/// Whoever can connect reaches the node with no check, so only this host may.
fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.strip_prefix("localhost:").unwrap_or(text).parse() {
        Ok(port) => SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port),
        Err(_) => text.parse().map_err(|_| {
            format!("{text:?} is not an address and a port, such as 127.0.0.1:8080")
        })?,
    };
    match address.ip().is_loopback() {
        true => Ok(address),
        false => Err(format!("{} is not a loopback address, such as 127.0.0.1", address.ip())),
    }
}

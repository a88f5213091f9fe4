//! The address that discovery announces.

use core::fmt::Write;
use core::net::{IpAddr, SocketAddr};

use bareib_storage::AllowList;

use crate::PORT;

/// A host name of 64 bytes, and a port.
type Address = heapless::String<70>;

/// What discovery announces. By default that is the address at which a connection arrived, which
/// means nothing to an initiator behind a forwarded port or NAT.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Portal(Option<Exception>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Exception {
    address: Option<Address>,
    /// `None` for all.
    peers: Option<AllowList>,
}

impl Portal {
    /// Reads `HOST[:PORT]` or `none`, and then perhaps a comma and the subnets that it is for.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, peers) = match text.split_once(',') {
            Some((address, peers)) => (address.trim(), Some(AllowList::parse(peers)?)),
            None => (text, None),
        };
        let is_none = address.eq_ignore_ascii_case("none");
        let address = if is_none { None } else { Some(parse_address(address)?) };
        Some(Self(Some(Exception { address, peers })))
    }

    /// What to tell `peer`, which has reached us at `local`. No address means the one that it used.
    pub(crate) fn for_peer(&self, peer: IpAddr, local: SocketAddr) -> Option<Address> {
        match (&self.0, local) {
            (Some(it), _) if it.peers.as_ref().is_none_or(|peers| peers.contains(peer)) => {
                it.address.clone()
            }
            // Only the initiator knows the zone that such an address needs.
            (_, SocketAddr::V6(local)) if local.ip().is_unicast_link_local() => None,
            _ => heapless::format!("{local}").ok(),
        }
    }
}

fn parse_address(text: &str) -> Option<Address> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)?),
        None => (text, PORT),
    };
    let is_valid = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse::<core::net::Ipv6Addr>().is_ok(),
        None => host.bytes().all(|it| it.is_ascii_alphanumeric() || matches!(it, b'.' | b'-')),
    };
    let mut address = Address::new();
    write!(address, "{host}:{port}").ok()?;
    (is_valid && (1..=64).contains(&host.len())).then_some(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn announced(portal: &Portal, peer: &str, local: &str) -> Option<String> {
        portal.for_peer(peer.parse().unwrap(), local.parse().unwrap()).map(|it| it.to_string())
    }

    #[test]
    fn by_default_it_is_the_address_that_was_reached() {
        let portal = Portal::default();
        assert_eq!(announced(&portal, "10.0.0.2", "10.0.0.1:3260").unwrap(), "10.0.0.1:3260");
        assert_eq!(announced(&portal, "fd00::2", "[fd00::1]:3260").unwrap(), "[fd00::1]:3260");
        assert_eq!(announced(&portal, "fe80::2", "[fe80::1]:3260"), None);
    }

    #[test]
    fn a_setting_replaces_it_for_its_peers() {
        let cases = [
            ("127.0.0.1:13260, 10.0.0.2", Some("127.0.0.1:13260")),
            ("127.0.0.1:13260,10.0.0.254", Some("10.0.0.1:3260")),
            ("store.example", Some("store.example:3260")),
            ("[::1]", Some("[::1]:3260")),
            ("[::1]:7", Some("[::1]:7")),
            ("None", None),
        ];
        for (text, right) in cases {
            let portal = Portal::parse(text).unwrap();
            assert_eq!(announced(&portal, "10.0.0.2", "10.0.0.1:3260").as_deref(), right);
        }
        for bad in ["", ":1", "a:0", "a:65536", "::1", "[x]", "a b", "a,", "a,b"] {
            assert_eq!(Portal::parse(bad), None, "{bad}");
        }
    }
}

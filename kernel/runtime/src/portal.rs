//! The address that a storage service's discovery announces.

use core::net::{IpAddr, Ipv6Addr};

use bareib_sockets::AllowList;

/// What discovery announces. By default that is the address at which a connection arrived, which
/// means nothing to a client behind a forwarded port or NAT.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Portal(Option<Exception>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Exception {
    /// A host, with an IPv6 address in brackets, and a port. `None` for no address at all.
    address: Option<(heapless::String<64>, u16)>,
    /// `None` for all.
    peers: Option<AllowList>,
}

impl Portal {
    /// Reads `HOST[:PORT]` or `none`, and then perhaps a comma and the subnets that it is for.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (address, peers) = match text.split_once(',') {
            Some((address, peers)) => (address.trim(), Some(AllowList::parse(peers)?)),
            None => (text, None),
        };
        let is_none = address.eq_ignore_ascii_case("none");
        let address = if is_none { None } else { Some(parse_address(address, default_port)?) };
        Some(Self(Some(Exception { address, peers })))
    }

    /// Whether it changes what `peer` is told.
    pub fn is_for(&self, peer: IpAddr) -> bool {
        self.0.as_ref().is_some_and(|it| it.peers.as_ref().is_none_or(|peers| peers.contains(peer)))
    }

    /// The host and port to tell those peers, unless it is `none`.
    pub fn address(&self) -> Option<(&str, u16)> {
        let (host, port) = self.0.as_ref()?.address.as_ref()?;
        Some((host, *port))
    }
}

fn parse_address(text: &str, default_port: u16) -> Option<(heapless::String<64>, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)?),
        None => (text, default_port),
    };
    let is_valid = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse::<Ipv6Addr>().is_ok(),
        None => host.bytes().all(|it| it.is_ascii_alphanumeric() || matches!(it, b'.' | b'-')),
    };
    (is_valid && !host.is_empty()).then_some((host.try_into().ok()?, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_replaces_the_address_for_its_peers() {
        let peer = [10, 0, 0, 2].into();
        assert!(!Portal::default().is_for(peer));
        let cases = [
            ("127.0.0.1:13260, 10.0.0.2", true, Some(("127.0.0.1", 13260))),
            ("127.0.0.1:13260,10.0.0.254", false, Some(("127.0.0.1", 13260))),
            ("store.example", true, Some(("store.example", 3260))),
            ("[::1]", true, Some(("[::1]", 3260))),
            ("[::1]:7", true, Some(("[::1]", 7))),
            ("None", true, None),
        ];
        for (text, is_for_peer, address) in cases {
            let portal = Portal::parse(text, 3260).unwrap();
            assert_eq!((portal.is_for(peer), portal.address()), (is_for_peer, address));
        }
        for bad in ["", ":1", "a:0", "a:65536", "::1", "[x]", "a b", "a,", "a,b"] {
            assert_eq!(Portal::parse(bad, 3260), None, "{bad}");
        }
    }
}

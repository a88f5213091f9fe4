//! The settings of the link, and the same after `port1.` or `port2.`, which make that port an
//! interface of its own.

use bareib_dhcp::ClientId;
use bareib_infiniband::management::PORTS;
use bareib_infiniband::{PKey, PortNumber};
use bareib_ipoib::wire::CONNECTED_MTU;
use bareib_ipoib::{Config, GroupList, InterfaceAddress6, Mode};
use bareib_sockets::InterfaceAddress;

use super::Problem;
use super::keys::{Key, choose, parse_switch};
use super::tuning::number;
use crate::spelling::Suggestion;

/// IPv6 is always on, and needs this much (RFC 8200).
const SMALLEST_MTU: usize = 1280;
const PREFIXES: [&str; PORTS.len()] = ["port1", "port2"];

/// What one interface is made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LinkSettings {
    pub(crate) config: Config,
    pub(crate) dhcp: bool,
    pub(crate) dhcp_client_id: Option<ClientId>,
    /// As it was typed. Unset, it follows the checksum offload.
    lso: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Links {
    /// What has been set without a prefix.
    common: LinkSettings,
    /// For each port that has any settings, those, and a bit for each key that is its own.
    ports: [Option<(LinkSettings, u32)>; PORTS.len()],
}

/// One of [`LINK_KEYS`], perhaps for one port.
pub(super) struct LinkKey {
    port: Option<usize>,
    index: usize,
}

impl LinkKey {
    pub(super) fn find(typed: &str) -> Option<Self> {
        let (port, name) = split_prefix(typed);
        let index = LINK_KEYS.iter().position(|key| key.is_called(name))?;
        // A port's own interface is on that port.
        (port.is_none() || LINK_KEYS[index].name != "port").then_some(Self { port, index })
    }

    /// What may have been meant by an unknown key with a port's prefix.
    pub(super) fn suggest(typed: &str) -> Option<Suggestion> {
        let (port, name) = split_prefix(typed);
        let names = LINK_KEYS.iter().map(|key| key.name).filter(|&name| name != "port");
        port.map(|_| Suggestion::among(name, names))
    }
}

fn split_prefix(typed: &str) -> (Option<usize>, &str) {
    let port = |prefix: &str| PREFIXES.iter().position(|it| it.eq_ignore_ascii_case(prefix));
    let prefixed =
        typed.split_once('.').and_then(|(prefix, name)| Some((Some(port(prefix)?), name)));
    prefixed.unwrap_or((None, typed))
}

impl Links {
    /// A key without a prefix holds for each port that has no such key of its own.
    pub(super) fn set(
        &mut self,
        key: LinkKey,
        typed: &str,
        value: Option<&str>,
    ) -> Result<(), Problem> {
        let (known, bit) = (&LINK_KEYS[key.index], 1 << key.index);
        if let Some(port) = key.port {
            let (link, own_keys) = self.ports[port].get_or_insert((self.common, 0));
            *own_keys |= bit;
            return known.apply(link, typed, value);
        }
        let heirs = self.ports.iter_mut().flatten().filter(|(_, own_keys)| own_keys & bit == 0);
        let mut links = heirs.map(|(link, _)| link).chain([&mut self.common]);
        links.try_for_each(|link| known.apply(link, typed, value))
    }

    /// One or two, in the order of their ports.
    pub(crate) fn interfaces(&self) -> impl Iterator<Item = LinkSettings> + Clone + '_ {
        let own = self.ports.iter().zip(PORTS).filter_map(|(port, number)| {
            let (mut link, _) = (*port)?;
            link.config.port = Some(number);
            // A gateway that the ports share is for the one that is on its subnet.
            if link.config.gateway == self.common.config.gateway && link.check_gateway().is_err() {
                link.config.gateway = None;
            }
            Some(link)
        });
        own.chain((!self.has_ports()).then_some(self.common)).map(LinkSettings::settled)
    }

    /// Finds the settings that contradict each other.
    pub(super) fn check(&self) -> Result<(), Problem> {
        let LinkSettings { config, dhcp, dhcp_client_id, .. } = self.common;
        let single = [
            ("ip", dhcp || config.address.is_some()),
            ("ip6", config.address6.is_some()),
            ("dhcp-client-id", dhcp_client_id.is_some()),
            ("port", config.port.is_some()),
        ];
        if let Some((key, _)) = single.into_iter().find(|&(_, is_set)| is_set && self.has_ports()) {
            return Err(Problem::PortsAndPlain(key));
        }
        if let [Some((first, _)), Some((second, _))] = self.ports {
            let [first, second] = [first, second].map(|it| {
                (
                    it.config.address.map(|own| own.address()),
                    it.config.address6.map(|own| own.address()),
                )
            });
            if (first.0.is_some() && first.0 == second.0)
                || (first.1.is_some() && first.1 == second.1)
            {
                return Err(Problem::SharedAddress);
            }
        }
        if config.gateway.is_some() && self.interfaces().all(|it| it.config.gateway.is_none()) {
            self.ports.iter().flatten().try_for_each(|(link, _)| link.check_gateway())?;
        }
        self.interfaces().try_for_each(|link| match link.lso {
            Some(true) if !link.config.checksum_offload => Err(Problem::LsoWithoutChecksums),
            _ => link.check_gateway(),
        })
    }

    fn has_ports(&self) -> bool {
        self.ports.iter().any(Option::is_some)
    }
}

impl LinkSettings {
    fn settled(mut self) -> Self {
        self.config.segmentation_offload = self.lso.unwrap_or(self.config.checksum_offload);
        self.config.fit_send_buffers();
        self
    }

    fn check_gateway(&self) -> Result<(), Problem> {
        let (Some(own), Some(gateway)) = (self.config.address, self.config.gateway) else {
            return Ok(());
        };
        let is_neighbour =
            own.contains(gateway) && own.is_host(gateway) && gateway != own.address();
        if is_neighbour { Ok(()) } else { Err(Problem::ForeignGateway(gateway, own)) }
    }
}

pub(super) const LINK_KEYS: [Key<LinkSettings>; 16] = [
    Key {
        name: "ip",
        expected: "dhcp, or a host's IPv4 address and its prefix length, such as 192.168.77.1/24",
        set: |link, value| {
            (link.dhcp, link.config.address) = (value.eq_ignore_ascii_case("dhcp"), None);
            if link.dhcp {
                return Some(());
            }
            let (address, prefix_bits) = value.split_once('/')?;
            let address = InterfaceAddress::new(address.parse().ok()?, prefix_bits.parse().ok()?)?;
            link.config.address = Some(address);
            Some(())
        },
    },
    Key {
        name: "gateway",
        expected: "an IPv4 address",
        set: |link, value| value.parse().ok().map(|it| link.config.gateway = Some(it)),
    },
    Key {
        name: "dhcp-client-id",
        expected: "bytes in hexadecimal, parted by colons, such as 00:62:6f:78",
        set: |link, value| value.parse().ok().map(|it| link.dhcp_client_id = Some(it)),
    },
    Key {
        name: "ip6",
        expected: "a host's IPv6 address and its prefix length, such as fd00::1/64",
        set: |link, value| {
            let (address, prefix_bits) = value.split_once('/')?;
            let address = InterfaceAddress6::new(address.parse().ok()?, prefix_bits.parse().ok()?)?;
            link.config.address6 = Some(address);
            Some(())
        },
    },
    Key {
        name: "gateway6",
        expected: "a host's IPv6 address",
        set: |link, value| {
            let gateway = value.parse().ok().filter(|&it| InterfaceAddress6::is_host(it));
            gateway.map(|it| link.config.gateway6 = Some(it))
        },
    },
    Key {
        name: "join",
        expected: "up to 8 multicast addresses, parted by commas",
        set: |link, value| {
            link.config.groups = GroupList::default();
            let mut groups = value.split(',').map(|group| group.trim().parse().ok());
            groups.try_for_each(|group| link.config.groups.add(group?).ok())
        },
    },
    Key {
        name: "mode",
        expected: "connected or datagram",
        set: |link, value| {
            let modes = [("connected", Mode::Connected), ("datagram", Mode::Datagram)];
            choose(value, &modes).map(|it| link.config.mode = it)
        },
    },
    Key {
        name: "pkey",
        expected: "a partition key in hexadecimal, such as 0x8001",
        set: |link, value| {
            let digits = value.strip_prefix("0x").or(value.strip_prefix("0X"))?;
            let pkey = PKey(u16::from_str_radix(digits, 16).ok()?);
            pkey.is_valid().then(|| link.config.pkey = pkey.full())
        },
    },
    Key {
        name: "port",
        expected: "1, 2 or auto",
        set: |link, value| {
            let [first, second]: [PortNumber; 2] = PORTS;
            let ports = [("1", Some(first)), ("2", Some(second)), ("auto", None)];
            choose(value, &ports).map(|it| link.config.port = it)
        },
    },
    Key {
        name: "mtu",
        expected: "a number from 1280 to 65520",
        set: |link, value| {
            number(value, SMALLEST_MTU..=CONNECTED_MTU).map(|it| link.config.mtu = it)
        },
    },
    Key {
        name: "checksum-offload",
        expected: "on or off",
        set: |link, value| parse_switch(value).map(|it| link.config.checksum_offload = it),
    },
    Key {
        name: "lso",
        expected: "on or off",
        set: |link, value| parse_switch(value).map(|it| link.lso = Some(it)),
    },
    Key {
        name: "datagram-send-ring",
        expected: "a number from 16 to 4096",
        set: |link, value| number(value, 16..=4096).map(|it| link.config.datagram_sends = it),
    },
    Key {
        name: "datagram-receive-ring",
        expected: "a number from 16 to 8192",
        set: |link, value| number(value, 16..=8192).map(|it| link.config.datagram_receives = it),
    },
    Key {
        name: "connected-send-ring",
        expected: "a number from 8 to 512",
        set: |link, value| number(value, 8..=512).map(|it| link.config.connected_sends = it),
    },
    Key {
        name: "connected-receive-ring",
        expected: "a number from 8 to 4096",
        set: |link, value| number(value, 8..=4096).map(|it| link.config.connected_receives = it),
    },
];

//! The monitor as a service of a node.

use core::fmt::Display;
use core::net::IpAddr;

use bareib_ipoib::{DownReason, Ipoib};
use bareib_platform::Counter;
use bareib_runtime::{
    Admission, Context, Key, Metrics, Next, NodeSettings, PortStatus, Service, Setup, StartError,
    Status, parse_switch,
};
use bareib_sockets::{AllowList, Port, Sockets};

use crate::{Gauge, LinkUp, Monitor, Neighbour, PORT, Source};

const ADMISSION: Admission =
    Admission { service: "http", ports: &[Port::Tcp(PORT)], key: "http.allow" };

/// Serves a node's status and metrics over HTTP, unless the settings say `http=off`.
pub struct Http(Monitor);

/// The settings `http` and `http.allow`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpSettings {
    is_off: bool,
    allow: Option<AllowList>,
}

impl Service for Http {
    type Settings = HttpSettings;

    const KEYS: &'static [Key<HttpSettings>] = &[
        Key::switch("http", |settings, value| parse_switch(value).map(|it| settings.is_off = !it)),
        Key::subnets(ADMISSION.key, |settings, value| {
            AllowList::parse(value).map(|it| settings.allow = Some(it))
        }),
    ];

    fn is_enabled(settings: &HttpSettings, _: &NodeSettings) -> bool {
        !settings.is_off
    }

    fn start(settings: &HttpSettings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.admit(&ADMISSION, settings.allow.clone())?;
        let exports = setup.storage.map_or(0, |it| it.max_exports() + it.max_clients() / 4);
        Monitor::for_exports(setup.sockets, setup.arena, exports).map(Self).map_err(|error| {
            match error {
                crate::StartError::Memory(error) => error.into(),
                crate::StartError::Listen(error) => error.into(),
            }
        })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (status, sockets, _) = context.status();
        self.0.poll(status.now, sockets, &status);
        self.0.poll_at().into()
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counters(self.0.counters().described());
    }
}

impl Source for Status<'_> {
    fn name(&self) -> Option<&str> {
        self.settings.name()
    }

    fn version(&self) -> &str {
        Status::version(self)
    }

    fn card(&self) -> Option<impl Display> {
        self.interface.card()
    }

    fn mode(&self) -> impl Display {
        self.interface.ipoib().config().mode
    }

    fn link(&self) -> Result<LinkUp, impl Display> {
        link_of(self.interface.ipoib())
    }

    fn ports(&self) -> impl Iterator<Item = (PortStatus, Option<Result<LinkUp, impl Display>>)> {
        Status::ports(self).map(|port| {
            let own =
                self.interface.links().iter().find(|it| it.config().port == Some(port.number));
            (port, own.map(link_of))
        })
    }

    fn addresses(&self) -> impl Iterator<Item = (IpAddr, u8)> {
        self.interface.links().iter().flat_map(Status::addresses)
    }

    fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.interface.links().iter().flat_map(|link| link.neighbours(self.now)).map(|info| {
            let mut neighbour = Neighbour::new(info.address, info.state.name());
            neighbour.link_address = info.hardware.map(|hardware| hardware.to_bytes());
            (neighbour.lid, neighbour.connected, neighbour.mtu) =
                (info.lid, info.is_connected, info.mtu);
            neighbour
        })
    }

    fn status(&self) -> Option<Status<'_>> {
        Some(*self)
    }

    fn gauges(&self, sockets: &Sockets) -> impl Iterator<Item = Gauge> {
        Status::gauges(*self, sockets)
    }

    fn counters(&self, sockets: &Sockets) -> impl Iterator<Item = Counter> {
        Status::counters(*self, sockets)
    }
}

fn link_of(link: &Ipoib) -> Result<LinkUp, DownReason> {
    let info = link.state().info()?;
    Ok(LinkUp::new(info.port, info.lid, info.pkey, info.hardware.to_bytes(), info.datagram_mtu))
}

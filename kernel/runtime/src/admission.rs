//! Turns the `allow` settings into the socket layer's firewall, and logs whom that turns away.

use bareib_sockets::Port::{Tcp, Udp};
use bareib_sockets::{AllowList, Denial, Firewall, OpenError, Port, Sockets};

use crate::scheduler::MAX_SERVICES;
use crate::{Console, NodeSettings};

/// Where a DHCP server's answers come (RFC 2131).
const DHCP_CLIENT: &[Port] = &[Udp(68)];

/// A service's ports, which a setting of its own opens to peers beside those in `allow=`.
#[derive(Debug)]
pub struct Admission {
    /// What the log calls the service.
    pub service: &'static str,
    /// Its ports.
    pub ports: &'static [Port],
    /// The setting's key, such as `http.allow`.
    pub key: &'static str,
}

/// `allow=` admits to every port. Each other list admits to the ports of its own service, so an
/// export's clients do not get the page, which shows all exports.
pub(crate) struct Admissions {
    /// Until it is installed.
    firewall: Firewall,
    services: heapless::Vec<&'static Admission, MAX_SERVICES>,
}

impl Admissions {
    pub(crate) fn new(settings: &NodeSettings) -> Result<Self, OpenError> {
        let mut firewall = Firewall::new(settings.served_peers());
        if settings.links.interfaces().any(|link| link.dhcp) {
            firewall.admit(DHCP_CLIENT, AllowList::everyone())?;
        }
        Ok(Self { firewall, services: heapless::Vec::new() })
    }

    pub(crate) fn add(
        &mut self,
        admission: &'static Admission,
        peers: impl IntoIterator<Item = AllowList>,
    ) -> Result<(), OpenError> {
        self.services.push(admission).map_err(|_| OpenError::Exhausted)?;
        peers.into_iter().try_for_each(|peers| self.firewall.admit(admission.ports, peers))
    }

    pub(crate) fn install(&mut self, sockets: &mut Sockets) {
        sockets.set_firewall(core::mem::take(&mut self.firewall));
    }

    #[cold]
    pub(crate) fn log(&self, console: &mut Console<'_>, Denial { peer, port, .. }: Denial) {
        let (protocol, number) = match port {
            Tcp(number) => ("tcp", number),
            Udp(number) => ("udp", number),
        };
        let refusal =
            format_args!("{peer}: refused at port {number}: the address is outside allow=");
        match self.services.iter().find(|it| it.ports.contains(&port)) {
            Some(it) => console.log(format_args!("{}: {refusal} and {}=", it.service, it.key)),
            None => console.log(format_args!("{protocol}: {refusal}")),
        }
    }
}

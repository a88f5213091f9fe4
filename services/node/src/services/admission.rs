//! Turns the `allow` settings into the socket layer's firewall, and logs whom that turns away.

use bareib_sockets::Port::{Tcp, Udp};
use bareib_sockets::{AllowList, Denial, Firewall, OpenError, Port};

use crate::Settings;
use crate::console::Screen;

const HTTP: &[Port] = &[Tcp(bareib_monitor::PORT)];
/// Those of iperf2 and of iperf3.
const IPERF: &[Port] = &[Tcp(5001), Udp(5001), Tcp(5201), Udp(5201)];
const STORAGE: &[Port] = &[Tcp(bareib_nbd::PORT), Tcp(bareib_iscsi::PORT)];
/// Where a DHCP server's answers come (RFC 2131).
const DHCP_CLIENT: &[Port] = &[Udp(68)];

/// `allow=` admits to every port. Each other list admits to the ports of its own service, so an
/// export's clients do not get the page, which shows all exports.
pub(super) fn firewall(settings: &Settings) -> Result<Firewall, OpenError> {
    let exports = settings.storage.exports();
    let nobody = (!exports.is_empty()).then(AllowList::default);
    let mut firewall = Firewall::new(settings.storage.access.allow.clone().or(nobody));
    let services = [
        (HTTP, settings.http_allow.clone().filter(|_| settings.http)),
        (IPERF, settings.iperf_allow.clone().filter(|_| settings.iperf)),
        (DHCP_CLIENT, settings.dhcp.then(AllowList::everyone)),
    ];
    let exports = exports.iter().map(|export| (STORAGE, export.access.allow.clone()));
    for (ports, peers) in services.into_iter().chain(exports) {
        peers.map_or(Ok(()), |peers| firewall.admit(ports, peers))?;
    }
    Ok(firewall)
}

#[cold]
pub(super) fn log(screen: &mut Screen<'_>, Denial { peer, port, .. }: Denial) {
    let (protocol, number) = match port {
        Tcp(number) => ("tcp", number),
        Udp(number) => ("udp", number),
    };
    let (service, others) = match port {
        Tcp(bareib_nbd::PORT) => ("nbd", " and export.NAME.allow="),
        Tcp(bareib_iscsi::PORT) => ("iscsi", " and export.NAME.allow="),
        _ if HTTP.contains(&port) => ("http", " and http.allow="),
        _ if IPERF.contains(&port) => ("iperf", " and iperf.allow="),
        _ => (protocol, ""),
    };
    screen.log(format_args!(
        "{service}: {peer}: refused at port {number}: the address is outside allow={others}"
    ));
}

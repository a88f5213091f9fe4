//! Joins the DHCP client to the link.

use core::net::Ipv4Addr;

use bareib_dhcp::{ClientId, Dhcp};
use bareib_ipoib::{Ipoib, LinkState};
use bareib_sockets::{OpenError, Sockets};

use crate::NodeSettings;
use crate::console::Console;
use crate::settings::LinkSettings;

/// Keeps the interface's IPv4 address what a DHCP server says it is.
pub(crate) struct LeaseKeeper {
    pub(crate) client: Dhcp,
    /// Unless it is set, that of the first port to come up, so that a failover keeps the lease.
    pub(crate) id: Option<ClientId>,
    /// From the settings, in place of the server's.
    gateway: Option<Ipv4Addr>,
}

impl LeaseKeeper {
    pub(crate) fn new(
        settings: &NodeSettings,
        (interface, link): (usize, &LinkSettings),
        sockets: &mut Sockets,
        seed: u64,
    ) -> Result<Self, OpenError> {
        let mut client = Dhcp::on_interface(sockets, interface, seed)?;
        settings.name().into_iter().for_each(|name| client.set_host_name(name));
        Ok(Self { client, id: link.dhcp_client_id, gateway: link.config.gateway })
    }

    pub(crate) fn link_changed(&mut self, console: &mut Console<'_>, state: LinkState) {
        let LinkState::Up(link) = state else { return self.client.link_down() };
        let id = *self.id.get_or_insert(ClientId::from_port_guid(link.hardware.gid.guid().0));
        console.log(format_args!("dhcp: asking as client {id}"));
        self.client.link_up(console.now, id);
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        console: &mut Console<'_>,
        sockets: &mut Sockets,
        ipoib: &mut Ipoib,
    ) {
        if ipoib.take_ipv4_refusal() {
            self.client.decline(console.now, sockets);
        }
        while let Some(event) = self.client.poll(console.now, sockets) {
            console.log(format_args!("dhcp: {event}"));
            match self.client.lease() {
                Some(lease) => {
                    let gateway = self.gateway.filter(|&it| lease.address.contains(it));
                    ipoib.propose_ipv4(lease.address, gateway.or(lease.gateway));
                }
                None => ipoib.set_ipv4(None, None),
            }
        }
    }
}

//! From an IP address to a path, for those who connect to a neighbour by other means than IP.

use core::net::IpAddr;
use core::task::Poll;

use bareib_infiniband::PortNumber;
use bareib_infiniband::verbs::Verbs;
use bareib_infiniband::wire::sa::PathRecord;

use crate::Attached;

/// Where a host of this link is on the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// Our port.
    pub port: PortNumber,
    /// Our address that suits the host's.
    pub source: IpAddr,
    /// The subnet administrator's path to the GID that answers for the host's address.
    pub path: PathRecord,
}

impl<V: Verbs> Attached<'_, V> {
    /// Finds `address` as for a packet. Ask again after each poll, for as long as it is pending.
    ///
    /// `None` if it does not answer, is not on this link, or the link is down.
    pub fn locate(&mut self, address: IpAddr) -> Poll<Option<Location>> {
        let mut start = || {
            let port = self.ipoib.bringup.link.as_ref().ok()?.info.port;
            let source = self.ipoib.own.source_for(address, &self.ipoib.config)?;
            let address = self.ipoib.next_hop(address).filter(|&hop| hop == address)?;
            Some((port, source, self.use_neighbour(address)?))
        };
        let Some((port, source, index)) = start() else { return Poll::Ready(None) };
        match self.ipoib.neighbours[index].current_path() {
            Some(path) => Poll::Ready(Some(Location { port, source, path })),
            None => Poll::Pending,
        }
    }
}

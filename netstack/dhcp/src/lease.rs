//! What a server has granted, and for how long.

use core::fmt;
use core::net::Ipv4Addr;
use core::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::InterfaceAddress;

use crate::wire::Reply;

/// Shorter leases are stretched to this, so that no server can make the client spin.
const MIN_LEASE_SECONDS: u32 = 10;
const FOR_EVER: u32 = u32::MAX;

/// An address on loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// The address and its subnet.
    pub address: InterfaceAddress,
    /// The first router that is on that subnet.
    pub gateway: Option<Ipv4Addr>,
    /// Who granted it.
    pub server: Ipv4Addr,
    /// When it ends, unless it is renewed. `None` if never.
    pub expires_at: Option<Instant>,
    pub(crate) renew_at: Option<Instant>,
    pub(crate) rebind_at: Option<Instant>,
}

impl Lease {
    /// What `reply` offers or grants, if that is usable. Time counts from when we asked.
    pub(crate) fn from_reply(reply: &Reply, asked_at: Instant) -> Option<Self> {
        let address = InterfaceAddress::new(reply.your_address, prefix_bits(reply)?)?;
        let is_other_host =
            |other: &Ipv4Addr| address.is_host(*other) && *other != address.address();
        let seconds = reply.lease_seconds?.max(MIN_LEASE_SECONDS);
        // RFC 2131, 4.4.5 has the defaults. Times that are out of order are not believed.
        let rebind = reply.rebind_seconds.filter(|it| (2..seconds).contains(it));
        let rebind = rebind.unwrap_or(seconds - seconds / 8);
        let renew = reply.renew_seconds.filter(|it| (1..=rebind).contains(it));
        let renew = renew.unwrap_or(rebind.min(seconds / 2));
        let after =
            |wait: u32| (seconds != FOR_EVER).then(|| asked_at + Duration::from_secs(wait.into()));
        Some(Self {
            address,
            gateway: reply.routers().filter(is_other_host).find(|&it| address.contains(it)),
            server: reply.server.filter(is_other_host)?,
            expires_at: after(seconds),
            renew_at: after(renew),
            rebind_at: after(rebind),
        })
    }
}

/// Without a mask, the address's class decides. A mask with gaps is unusable.
fn prefix_bits(reply: &Reply) -> Option<u8> {
    let Some(mask) = reply.mask else {
        return Some(8 * (1 + reply.your_address.to_bits().leading_ones().min(2) as u8));
    };
    (mask.leading_ones() == mask.count_ones()).then_some(mask.count_ones() as u8)
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}", self.address, self.server)?;
        self.gateway.map_or(Ok(()), |gateway| write!(f, ", gateway {gateway}"))
    }
}

/// An event for the log. After any, [`Dhcp::lease`](crate::Dhcp::lease) may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// We have a new address, or a new gateway.
    Leased(Lease),
    /// The lease goes on.
    Renewed(Lease),
    /// The lease ran out.
    Expired(Lease),
    /// A server refused the address that we had or asked for.
    Refused(Ipv4Addr),
    /// No server has made a usable offer to this client so far. The search goes on.
    NoOffer(crate::ClientId),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leased(lease) => write!(f, "leased {lease}"),
            Self::Renewed(lease) => write!(f, "renewed {lease}"),
            Self::Expired(lease) => write!(f, "the lease of {} expired", lease.address),
            Self::Refused(address) => write!(f, "the server refused {address}"),
            Self::NoOffer(id) => write!(f, "no offer yet for client ID {id}"),
        }
    }
}

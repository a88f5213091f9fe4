//! What the client shows of itself.

use core::fmt;

use bareib_platform::counters;

counters! {
    /// What the DHCP client has done and dropped.
    pub struct Counters {
        /// DHCP leases granted or extended.
        dhcp_leases: routine,
        /// DHCP replies to other clients, or to an exchange that is over.
        dhcp_replies_ignored: routine,
        /// DHCP replies that were malformed, or held no usable lease.
        dhcp_replies_unusable,
        /// DHCP requests that a server refused.
        dhcp_refusals,
        /// DHCP leases that were declined, as another host had the address.
        dhcp_declines,
        /// DHCP leases that ran out.
        dhcp_expiries,
        /// DHCP messages that could not be queued for sending.
        dhcp_unsent,
    }
}

/// What the client is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Waiting for the link. A lease is kept until it runs out.
    LinkDown,
    /// Looking for a server.
    Selecting,
    /// Asking for the address that was offered.
    Requesting,
    /// Asking whether the lease still holds, as the link may now lead elsewhere.
    Confirming,
    /// Holding a lease.
    Bound,
    /// Asking the lease's server for more time.
    Renewing,
    /// Asking any server for more time.
    Rebinding,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::LinkDown => "waiting for the link",
            Self::Selecting => "looking for a server",
            Self::Requesting => "requesting",
            Self::Confirming => "confirming",
            Self::Bound => "bound",
            Self::Renewing => "renewing",
            Self::Rebinding => "rebinding",
        })
    }
}

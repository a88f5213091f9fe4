//! Whether the link is up, and if not, why.

use core::fmt;

use bareib_infiniband::administration::QueryError;
use bareib_infiniband::{Lid, PKey, PortNumber};

use crate::wire::HardwareAddress;

/// Whether IP packets can flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// They can.
    Up(LinkInfo),
    /// They cannot.
    Down(DownReason),
}

impl LinkState {
    /// The link if it is up, or else why it is not.
    pub fn info(self) -> Result<LinkInfo, DownReason> {
        match self {
            Self::Up(info) => Ok(info),
            Self::Down(reason) => Err(reason),
        }
    }
}

/// A link that is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The port in use.
    pub port: PortNumber,
    /// Its address on the subnet.
    pub lid: Lid,
    /// Our key for the partition.
    pub pkey: PKey,
    /// Our link address.
    pub hardware: HardwareAddress,
    /// The largest IP packet that fits a datagram.
    pub datagram_mtu: usize,
}

/// What the link is waiting for. The order is that of bring-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DownReason {
    /// The card has not finished starting.
    #[error("the card is starting")]
    CardStarting,
    /// The card has failed.
    #[error("the card has failed, and is being reset")]
    CardFailed,
    /// The port that the settings name is missing.
    #[error("the card has no port {0}")]
    NoSuchPort(PortNumber),
    /// The port does not speak InfiniBand.
    #[error("port {0} is set to Ethernet")]
    Ethernet(PortNumber),
    /// There is no physical link.
    #[error("port {0} has no physical link")]
    NoCable(PortNumber),
    /// The link is trained, but not active.
    #[error("no subnet manager has configured port {0}")]
    NoManager(PortNumber),
    /// The subnet manager has not given the port our partition's key.
    #[error("port {0} is not a member of partition {1}")]
    NoPartition(PortNumber, PKey),
    /// The broadcast group is being joined.
    #[error("joining the broadcast group")]
    Joining,
    /// The last attempt to join it failed.
    #[error("cannot join the broadcast group of partition {pkey}: {cause}{hint}", hint = hint(.cause))]
    JoinFailed {
        /// The partition.
        pkey: PKey,
        /// What the subnet administrator said.
        cause: QueryError,
    },
}

fn hint(cause: &QueryError) -> &'static str {
    use bareib_infiniband::wire::sa::{INSUFFICIENT_COMPONENTS, REQUEST_INVALID};
    match cause {
        QueryError::Refused(INSUFFICIENT_COMPONENTS) => " (the group does not exist)",
        QueryError::Refused(REQUEST_INVALID) => " (the port may be below the group's rate or MTU)",
        _ => "",
    }
}

impl fmt::Display for LinkInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, lid, pkey, datagram_mtu, .. } = self;
        write!(f, "port {port}, LID {lid}, P_Key {pkey}, datagram MTU {datagram_mtu}")
    }
}

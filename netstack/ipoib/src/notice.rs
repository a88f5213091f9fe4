//! What an interface has to tell its operator.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};

use bareib_infiniband::administration::QueryError;
use bareib_infiniband::{Gid, Lid};

const MAX_NOTICES: usize = 16;

/// Something that has happened to an interface, and is worth a line in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The address is now ours.
    AddressGained(IpAddr),
    /// It is ours no longer.
    AddressLost(IpAddr),
    /// Another interface claims an address that we use, and go on using.
    AddressConflict {
        /// The address.
        address: IpAddr,
        /// The other interface's port, if the claim came in a datagram.
        lid: Option<Lid>,
    },
    /// Another interface has an address that we were about to take. One of IPv6 is tried again later.
    AddressTaken {
        /// The address.
        address: IpAddr,
        /// The other interface's port, if the claim came in a datagram.
        lid: Option<Lid>,
    },
    /// A router offers to forward our IPv6 packets.
    RouterGained(Ipv6Addr),
    /// Its offer has ended.
    RouterLost(Ipv6Addr),
    /// A group that we want to listen to cannot be joined. We keep trying.
    JoinFailed {
        /// The group.
        group: Gid,
        /// What the subnet administrator said.
        cause: QueryError,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AddressGained(address) => write!(f, "address {address} is ready"),
            Self::AddressLost(address) => write!(f, "address {address} is no longer ours"),
            Self::AddressConflict { address, lid } => {
                write!(f, "address conflict: {} also uses {address}", Rival(lid))
            }
            Self::AddressTaken { address, lid } => {
                write!(f, "address conflict: {} has {address}, so it is not used here", Rival(lid))
            }
            Self::RouterGained(router) => write!(f, "IPv6 router {router} found"),
            Self::RouterLost(router) => write!(f, "IPv6 router {router} lost"),
            Self::JoinFailed { group, cause } => {
                write!(f, "cannot join the multicast group {group}: {cause}")
            }
        }
    }
}

struct Rival(Option<Lid>);

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(lid) => write!(f, "the port with LID {lid}"),
            None => f.write_str("another port"),
        }
    }
}

/// The notices that have yet to be read.
#[derive(Default)]
pub(crate) struct Notices(heapless::Deque<Notice, MAX_NOTICES>);

impl Notices {
    pub(crate) fn push(&mut self, notice: Notice, counters: &mut crate::Counters) {
        counters.link_notices_dropped += u64::from(self.0.push_back(notice).is_err());
    }

    pub(crate) fn pop(&mut self) -> Option<Notice> {
        self.0.pop_front()
    }
}

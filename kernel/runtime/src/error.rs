//! Why a node cannot start.

use core::fmt::{self, Display, Write};

use bareib_platform::{IndexSet, OutOfMemory, PciAddress};
use bareib_rdma::DeclareError;
use bareib_sockets::OpenError;

use crate::scheduler::MAX_SERVICES;

/// With this a result stays small enough to pass around.
const MAX_CAUSE_BYTES: usize = 112;

/// Why a node cannot run on this machine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// No PCI function is a card that the driver knows.
    #[error("no {family} card was found on the PCI bus")]
    #[non_exhaustive]
    NoCard {
        /// The cards that it knows.
        family: &'static str,
    },
    /// There are cards, but none where `card=` says.
    #[error("card={wanted} names no {family} card; the first is at {first}")]
    #[non_exhaustive]
    NoSuchCard {
        /// The cards that the driver knows.
        family: &'static str,
        /// What the setting says.
        wanted: PciAddress,
        /// The lowest address that has a card.
        first: PciAddress,
    },
    /// The card cannot be used.
    #[error("the card cannot be used: {0}")]
    Card(Cause),
    /// The machine is too small.
    #[error("{0}; the machine needs 128 MiB beside its RAM disks")]
    Memory(#[from] OutOfMemory),
    /// The machine is too small for the rings and buffers that the settings ask for.
    #[error(
        "out of memory: with these settings the rings take {rings_mib} MiB and the socket buffers \
         {sockets_mib} MiB, so the machine needs {needed_mib} MiB beside its RAM disks; it has \
         {free_mib} MiB free"
    )]
    #[non_exhaustive]
    SettingsTooLarge {
        /// What the card's rings and their buffers take.
        rings_mib: usize,
        /// What the buffers of TCP connections take.
        sockets_mib: usize,
        /// A size of machine that is enough.
        needed_mib: usize,
        /// What there was to share out.
        free_mib: usize,
    },
    /// A service cannot have its port.
    #[error("a service cannot listen: {0}")]
    Service(#[from] OpenError),
    /// A service wants more clients than its pool has connections.
    #[error(
        "the service on port {port} wants {clients} clients, but its pool has {pool} connections; \
         ask for more in `Service::needs`"
    )]
    #[non_exhaustive]
    SmallPool {
        /// Where it listens.
        port: u16,
        /// How many it wants.
        clients: usize,
        /// How many there are.
        pool: usize,
    },
    /// The services' needs and the defaults together pass the limit.
    #[error("the services need more than {} TCP connections in all", IndexSet::CAPACITY)]
    TooManyConnections,
    /// The list of services is too long.
    #[error("there can be at most {MAX_SERVICES} services")]
    TooManyServices,
    /// A service's setting or command has the name of another.
    #[error("two settings or two commands are called `{0}`")]
    NameTaken(&'static str),
    /// A service has a reason of its own.
    #[error("{0}")]
    Other(Cause),
    /// A service cannot have its RDMA connections.
    #[error(transparent)]
    Rdma(DeclareError),
}

/// The text of an error, cut to 112 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause(heapless::String<MAX_CAUSE_BYTES, u8>);

impl Cause {
    fn new(cause: impl Display) -> Self {
        let mut text = Self(heapless::String::new());
        // Only a full string fails, and its start is still worth having.
        _ = write!(text, "{cause}");
        text
    }
}

impl Write for Cause {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|it| self.0.write_char(it))
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl StartError {
    /// For a service that cannot start, for a reason of its own.
    pub fn other(cause: impl Display) -> Self {
        Self::Other(Cause::new(cause))
    }

    pub(crate) fn card(cause: impl Display) -> Self {
        Self::Card(Cause::new(cause))
    }
}

impl From<DeclareError> for StartError {
    fn from(error: DeclareError) -> Self {
        match error {
            DeclareError::Memory(error) => Self::Memory(error),
            error => Self::Rdma(error),
        }
    }
}

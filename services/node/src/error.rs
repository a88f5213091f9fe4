//! Why a node cannot start.

use bareib_mlx4::ProbeError;
use bareib_platform::{OutOfMemory, PciAddress};
use bareib_rdma::DeclareError;
use bareib_sockets::OpenError;

/// Why a node cannot run on this machine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// No PCI function is a card that the driver knows.
    #[error("no ConnectX-2 or ConnectX-3 card was found on the PCI bus")]
    NoCard,
    /// There are cards, but none where `card=` says.
    #[error("card={wanted} names no ConnectX-2 or ConnectX-3 card; the first is at {first}")]
    #[non_exhaustive]
    NoSuchCard {
        /// What the setting says.
        wanted: PciAddress,
        /// The lowest address that has a card.
        first: PciAddress,
    },
    /// The card cannot be used.
    #[error("the card cannot be used: {0}")]
    Card(ProbeError),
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
        /// What the buffers of bulk connections take.
        sockets_mib: usize,
        /// A size of machine that is enough.
        needed_mib: usize,
        /// What there was to share out.
        free_mib: usize,
    },
    /// A service cannot have its port.
    #[error("a service cannot listen: {0}")]
    Service(#[from] OpenError),
    /// The HTTP service cannot start.
    #[error(transparent)]
    Monitor(bareib_monitor::StartError),
    /// A service cannot have its RDMA connections.
    #[error(transparent)]
    Rdma(DeclareError),
}

impl From<DeclareError> for StartError {
    fn from(error: DeclareError) -> Self {
        match error {
            DeclareError::Memory(error) => Self::Memory(error),
            error => Self::Rdma(error),
        }
    }
}

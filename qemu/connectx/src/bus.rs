//! What the card needs from the machine that it is plugged into.

use bareib_platform::BusAddress;

/// No memory answers at an address, or it does not allow the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no memory answers at that address")]
pub struct DmaError;

/// The host side of the PCI bus.
///
/// The host's CPU may run meanwhile, so accesses must take effect in the order of the calls, and a
/// read of an aligned dword must not tear.
pub trait Bus {
    /// Reads host memory. The address is the guest's choice, and may be anything.
    fn read(&mut self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError>;

    /// Writes host memory.
    fn write(&mut self, address: BusAddress, bytes: &[u8]) -> Result<(), DmaError>;

    /// Raises an MSI-X vector.
    fn interrupt(&mut self, vector: u16);

    /// Whether accesses to the MSI-X table stop at the bus, which then masks vectors by itself.
    ///
    /// Hypervisors do this. The card then heeds only the enable bit in its configuration space.
    fn intercepts_msix_table(&self) -> bool {
        false
    }
}

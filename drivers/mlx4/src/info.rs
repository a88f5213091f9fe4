//! What the driver tells of the card and of its own work.

use core::fmt;

use bareib_platform::{PciFunction, counters};

use crate::Mlx4;
use crate::pci::Model;

counters! {
    /// What the driver has done and met.
    pub struct Counters {
        /// Firmware commands posted.
        commands: routine,
        /// Commands that the firmware refused.
        commands_refused,
        /// Register writes that announced sends.
        send_doorbells: routine,
        /// Sends that were written to the card, in place of such a write.
        blueflame_sends: routine,
        /// Register writes that asked for an interrupt.
        arm_doorbells: routine,
        /// Completion entries read.
        completions: routine,
        /// Sends that ended in an error other than a flush.
        send_errors,
        /// Receives that ended in an error other than a flush.
        receive_errors,
        /// Event entries read.
        events: routine,
        /// Events of an unknown kind, or about an unknown object.
        unknown_events,
        /// Notices lost because earlier ones had not been collected.
        notices_dropped,
        /// Connections that were reset without the card reporting their last receive.
        drain_timeouts,
        /// Faults after which the card was to be reset.
        failures,
    }
}

/// A card's model and firmware version. It displays as `ConnectX-3, firmware 2.42.5000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardInfo {
    model: Model,
    version: [u16; 3],
}

impl fmt::Display for CardInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.version;
        write!(f, "{}, firmware {major}.{minor}.{patch}", self.model.name())
    }
}

impl<P: PciFunction> Mlx4<P> {
    /// How many of the card's interrupts have arrived, wrapping, if the machine counts them.
    pub fn interrupts(&self) -> Option<u32> {
        self.pci.endpoint.interrupts()
    }

    /// The card's PCI IDs, and the speed and width of its PCI Express link.
    pub fn attachment(&self) -> impl fmt::Display + use<P> {
        self.pci.endpoint.attachment()
    }

    /// What the card is, once its firmware has said so.
    pub fn info(&self) -> Option<CardInfo> {
        let firmware = self.setup.firmware?;
        let version = [firmware.major, firmware.minor, firmware.patch];
        Some(CardInfo { model: self.pci.model, version })
    }

    /// What the driver has done and met.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}

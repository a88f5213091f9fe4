//! The names of initiator ports.

use core::fmt::Write;

/// An iSCSI name of 223 bytes, `,i,0x`, and twelve digits.
const MAX_NAME_BYTES: usize = 240;
/// Format 01b, which names a port, and protocol 5h (SPC-4, 7.6.4.6).
const ISCSI_PORT: u8 = 0x45;

/// What tells one initiator port from all others. Registrations belong to it, and outlive sessions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InitiatorPort {
    format: u8,
    name: heapless::String<MAX_NAME_BYTES>,
}

impl InitiatorPort {
    /// The port of an iSCSI or iSER session, or `None` if the name has more than 223 bytes. The
    /// case of ASCII letters does not matter.
    pub fn iscsi(initiator_name: &str, isid: [u8; 6]) -> Option<Self> {
        let mut name = heapless::String::new();
        write!(name, "{initiator_name},i,0x").ok()?;
        isid.iter().try_for_each(|byte| write!(name, "{byte:02x}")).ok()?;
        name.make_ascii_lowercase();
        Some(Self { format: ISCSI_PORT, name })
    }
}

//! The names of initiator ports.

use core::fmt::{self, Write};

use bareib_storage::digest;

use crate::bytes::{Reply, number};

/// An iSCSI name of 223 bytes, `,i,0x`, and twelve digits.
const MAX_NAME_BYTES: usize = 240;
/// Format 01b, which names a port, and protocol 5h (SPC-4, 7.6.4.6).
const ISCSI_PORT: u8 = 0x45;

/// What tells one initiator port from all others. Registrations belong to it, and outlive sessions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InitiatorPort {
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
        Some(Self { name })
    }

    /// The name of its initiator, without the ISID.
    pub(crate) fn initiator(&self) -> &str {
        self.name.rsplit_once(",i,0x").map_or(&self.name, |(initiator, _)| initiator)
    }

    pub(crate) fn digest(&self) -> u64 {
        digest([self.name.as_str()])
    }

    pub(crate) fn initiator_digest(&self) -> u64 {
        digest([self.initiator()])
    }

    /// Reads a TransportID that fills `bytes` and names one port.
    pub(crate) fn from_transport_id(bytes: &[u8]) -> Option<Self> {
        let (header, padded) = bytes.split_at_checked(4)?;
        if header[0] != ISCSI_PORT || number(&header[2..]) != padded.len() as u64 {
            return None;
        }
        let text = core::ffi::CStr::from_bytes_until_nul(padded).ok()?.to_str().ok()?;
        let (name, digits) = text.rsplit_once(",i,0x")?;
        if digits.len() != 12 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let [_, _, isid @ ..] = u64::from_str_radix(digits, 16).ok()?.to_be_bytes();
        Self::iscsi(name, isid)
    }

    pub(crate) fn write_transport_id(&self, reply: &mut Reply<'_>) {
        reply.bytes(&[ISCSI_PORT, 0]).counted(2, |reply| {
            let end = reply.length() + (self.name.len() + 1).next_multiple_of(4).max(20);
            reply.bytes(self.name.as_bytes()).pad_to(end);
        });
    }
}

/// A peer has chosen the name, so only printable ASCII is shown as it is.
impl fmt::Display for InitiatorPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.escape_default().fmt(f)
    }
}

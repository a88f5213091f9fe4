//! The names of initiator ports.

use core::fmt::{self, Write};

use bareib_storage::{Registrant, digest};

use crate::bytes::{Reply, number};

/// Format 01b, which names a port, and protocol 5h (SPC-4, 7.6.4.6).
const ISCSI_PORT: u8 = 0x45;
/// Protocol Fh, for a registrant that has come by another way than SCSI.
const NO_SPECIFIC_PROTOCOL: u8 = 0x0f;

/// What tells one initiator port from all others. Registrations belong to it, and outlive sessions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InitiatorPort(Registrant);

impl InitiatorPort {
    /// The port of an iSCSI or iSER session, or `None` if the name has more than 223 bytes. The
    /// case of ASCII letters does not matter.
    pub fn iscsi(initiator_name: &str, isid: [u8; 6]) -> Option<Self> {
        let mut name = heapless::String::new();
        write!(name, "{initiator_name},i,0x").ok()?;
        isid.iter().try_for_each(|byte| write!(name, "{byte:02x}")).ok()?;
        name.make_ascii_lowercase();
        Some(Self(Registrant::iscsi(name)))
    }

    #[inline]
    pub(crate) fn registrant(&self) -> &Registrant {
        &self.0
    }

    /// The name of its initiator, without the ISID.
    pub(crate) fn initiator(&self) -> &str {
        self.0.name().rsplit_once(",i,0x").map_or(self.0.name(), |(initiator, _)| initiator)
    }

    pub(crate) fn digest(&self) -> u64 {
        digest([self.0.name()])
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
}

pub(crate) fn write_transport_id(registrant: &Registrant, reply: &mut Reply<'_>) {
    if let Some(host_id) = registrant.host_id() {
        reply.bytes(&[NO_SPECIFIC_PROTOCOL]).number(7, 0).bytes(&host_id);
        return;
    }
    reply.bytes(&[ISCSI_PORT, 0]).counted(2, |reply| {
        let end = reply.length() + (registrant.name().len() + 1).next_multiple_of(4).max(20);
        reply.bytes(registrant.name().as_bytes()).pad_to(end);
    });
}

impl fmt::Display for InitiatorPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

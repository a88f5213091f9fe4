//! Who may reach an export, and how.

use core::fmt;

pub use bareib_sockets::AllowList;

bitflags::bitflags! {
    /// Ways to reach an export.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Transports: u8 {
        /// The network block device protocol, which has no login.
        const NBD = 1 << 0;
        /// iSCSI over TCP.
        const ISCSI = 1 << 1;
        /// iSCSI over RDMA.
        const ISER = 1 << 2;
    }
}

impl Transports {
    /// Reads a list such as `nbd,iscsi`.
    pub fn parse(text: &str) -> Option<Self> {
        let named = |word: &str| {
            let mut known = Self::all().iter_names();
            known.find(|(name, _)| name.eq_ignore_ascii_case(word.trim())).map(|(_, flag)| flag)
        };
        text.split(',').map(named).collect()
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, _)) in self.iter_names().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            name.chars().try_for_each(|letter| write!(f, "{}", letter.to_ascii_lowercase()))?;
        }
        Ok(())
    }
}

/// Why a client may not have an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Its address is outside `allow=`.
    #[error("the client's address is not allowed")]
    Address,
    /// The export is not served this way.
    #[error("the export is not served over this transport")]
    Transport,
    /// The export has no disk behind it now.
    #[error("the export is not available")]
    Unavailable,
    /// Every client's slot is taken.
    #[error("too many clients")]
    TooManyClients,
    /// Its address has as many slots as one may have.
    #[error("too many clients from this address")]
    ShareUsed,
}

/// A CHAP name and its secret. Nothing prints the secret, not even `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    user: heapless::String<128>,
    secret: heapless::String<128>,
}

impl Credentials {
    /// Reads `USER:SECRET`. The user ends at the first colon, so the secret may have more.
    pub fn parse(text: &str) -> Option<Self> {
        let (user, secret) = text.split_once(':')?;
        if user.is_empty() || secret.is_empty() || text.contains(char::is_control) {
            return None;
        }
        Some(Self { user: user.try_into().ok()?, secret: secret.try_into().ok()? })
    }

    /// The name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The secret, for a digest.
    pub fn secret(&self) -> &[u8] {
        self.secret.as_bytes()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

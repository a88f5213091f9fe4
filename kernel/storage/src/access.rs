//! Who may reach an export, and how.

use core::fmt;
use core::net::IpAddr;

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
    /// Every client's place is taken.
    #[error("too many clients")]
    TooManyClients,
    /// Its address has as many places as one may have.
    #[error("too many clients from this address")]
    ShareUsed,
}

/// The subnets from which clients may come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(heapless::Vec<(IpAddr, u32), 8>);

impl AllowList {
    /// Reads up to eight subnets or single addresses, parted by commas.
    pub fn parse(text: &str) -> Option<Self> {
        let mut list = Self::default();
        for item in text.split(',').map(str::trim) {
            let (address, prefix) =
                item.split_once('/').map_or((item, None), |it| (it.0, Some(it.1)));
            let address: IpAddr = address.parse().ok()?;
            let width = if address.is_ipv4() { 32 } else { 128 };
            let bits =
                prefix.map_or(Some(width), |bits| bits.parse().ok().filter(|&it| it <= width));
            list.0.push((address, bits?)).ok()?;
        }
        Some(list)
    }

    /// Whether `peer` is in one of the subnets. The two families never match each other.
    pub fn contains(&self, peer: IpAddr) -> bool {
        self.0.iter().any(|&(subnet, bits)| match (subnet, peer) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
            _ => false,
        })
    }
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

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
        /// NVMe over Fabrics, on RDMA.
        const NVME_RDMA = 1 << 3;
        /// NVMe over Fabrics, on TCP.
        const NVME_TCP = 1 << 4;
    }
}

/// A letter of a flag's name, as settings have it.
fn spelt(letter: char) -> char {
    if letter == '_' { '-' } else { letter.to_ascii_lowercase() }
}

impl Transports {
    /// Those that carry SCSI, and check CHAP.
    pub const SCSI: Self = Self::ISCSI.union(Self::ISER);
    /// Those that carry NVMe, and check DH-HMAC-CHAP.
    pub const NVME: Self = Self::NVME_RDMA.union(Self::NVME_TCP);

    /// Those whose data the card moves by itself.
    pub const RDMA: Self = Self::ISER.union(Self::NVME_RDMA);

    /// Reads a list such as `nbd,iscsi`.
    pub fn parse(text: &str) -> Option<Self> {
        let named = |word: &str| {
            let mut known = Self::all().iter_names();
            let typed = word.trim().chars().map(spelt);
            known.find(|(name, _)| name.chars().map(spelt).eq(typed.clone())).map(|(_, flag)| flag)
        };
        text.split(',').map(named).collect()
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, _)) in self.iter_names().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            name.chars().try_for_each(|letter| write!(f, "{}", spelt(letter)))?;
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
    /// Its NQN or IQN is not in `hosts=`.
    #[error("the host's name is not in hosts=")]
    Host,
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

/// The NQNs and IQNs that may log in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostList(heapless::String<{ Self::MAX_BYTES }>);

impl HostList {
    /// Room for 64 names of the form that `nvme gen-hostnqn` prints.
    pub const MAX_BYTES: usize = 4608;

    /// Reads names that are parted by commas. Each starts with `nqn.`, `iqn.`, `eui.` or `naa.`.
    pub fn parse(text: &str) -> Option<Self> {
        let is_name = |name: &str| {
            let kind = name.get(..4).unwrap_or_default();
            ["nqn.", "iqn.", "eui.", "naa."].iter().any(|it| it.eq_ignore_ascii_case(kind))
                && (5..=crate::MAX_QUALIFIED_NAME_BYTES).contains(&name.len())
                && !name.contains(|it: char| it.is_control() || it.is_whitespace())
        };
        text.split(',').map(str::trim).all(is_name).then_some(Self(text.try_into().ok()?))
    }

    /// Whether `name` is among them. The case of ASCII letters does not matter.
    pub fn contains(&self, name: &str) -> bool {
        self.0.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(name))
    }
}

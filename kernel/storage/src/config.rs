//! What is exported, to whom, and with how much memory.

use core::borrow::Borrow;
use core::fmt;

use crate::{AllowList, Credentials, DhchapKey, HostList, Source, Transports};

/// The most exports in the settings of one machine.
pub const MAX_EXPORTS: usize = 16;
/// The most pools of one machine: one for each drive.
pub const MAX_POOLS: usize = crate::MAX_DRIVES;

/// An export's name: 1 to 32 ASCII letters, digits, `-` and `_`. Case does not tell two apart.
#[derive(Clone, Debug, Eq)]
pub struct ExportName(heapless::String<32>);

impl ExportName {
    /// `None` unless `text` is such a name.
    pub fn parse(text: &str) -> Option<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        (!text.is_empty() && text.bytes().all(is_allowed)).then_some(Self(text.try_into().ok()?))
    }

    /// The name as it was typed.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn resembles(&self, other: &Self) -> bool {
        let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        self.0.bytes().map(plain).eq(other.0.bytes().map(plain))
    }
}

impl PartialEq for ExportName {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl fmt::Display for ExportName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// When a write is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    /// Once it would survive a power cut.
    #[default]
    WriteThrough,
    /// Once the drive has it. Clients must flush.
    WriteBack,
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::WriteBack { "writeback" } else { "writethrough" })
    }
}

/// Rules, for all exports or for one. What one export leaves unset, it takes from those for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// Without it nobody is served.
    pub allow: Option<AllowList>,
    /// What an initiator must prove.
    pub chap: Option<Credentials>,
    /// What the target proves to an initiator that asks.
    pub chap_mutual: Option<Credentials>,
    /// What an NVMe host must prove.
    pub dhchap: Option<DhchapKey>,
    /// What the controller proves to a host that asks.
    pub dhchap_mutual: Option<DhchapKey>,
    /// The names that may log in. Without it, any may.
    pub hosts: Option<HostList>,
    /// When a write is acknowledged.
    pub cache: Option<Cache>,
    /// Whether a write with FUA is followed by a flush, for a drive that ignores that bit. By
    /// default it is, if the drive is known to.
    pub flushes_for_fua: Option<bool>,
    /// Whether a write that fails as a medium error is reported as a lack of space, for a virtual
    /// drive that has no other way to say that it is full.
    pub write_fault_is_no_space: Option<bool>,
}

impl Access {
    pub(crate) fn over(&self, common: &Self) -> Self {
        Self {
            allow: self.allow.clone().or_else(|| common.allow.clone()),
            chap: self.chap.clone().or_else(|| common.chap.clone()),
            chap_mutual: self.chap_mutual.clone().or_else(|| common.chap_mutual.clone()),
            dhchap: self.dhchap.clone().or_else(|| common.dhchap.clone()),
            dhchap_mutual: self.dhchap_mutual.clone().or_else(|| common.dhchap_mutual.clone()),
            hosts: self.hosts.clone().or_else(|| common.hosts.clone()),
            cache: self.cache.or(common.cache),
            flushes_for_fua: self.flushes_for_fua.or(common.flushes_for_fua),
            write_fault_is_no_space: self
                .write_fault_is_no_space
                .or(common.write_fault_is_no_space),
        }
    }

    /// The transports that cannot be used to get round these rules. One that is added later stays
    /// shut until it is listed here.
    pub(crate) fn safe_transports(&self) -> Transports {
        match (&self.chap, &self.dhchap, &self.hosts) {
            (None, None, None) => Transports::all(),
            (Some(_), None, _) => Transports::SCSI,
            (None, Some(_), _) => Transports::NVME,
            _ => Transports::SCSI | Transports::NVME,
        }
    }
}

/// One export's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportConfig {
    /// What clients ask for.
    pub name: ExportName,
    /// `None` until it is set, which it must be.
    pub source: Option<Source>,
    /// Whether writes are refused.
    pub is_read_only: bool,
    /// Its own rules.
    pub access: Access,
    /// By default all, or with a secret or `hosts` only those that check them.
    pub via: Option<Transports>,
}

/// Settings that contradict each other, or go past a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The table of exports is full.
    #[error("there can be at most {MAX_EXPORTS} exports")]
    TooManyExports,
    /// The table of pools is full.
    #[error("there can be at most {MAX_POOLS} pools")]
    TooManyPools,
    /// A client of the export could read the pool's secrets, or forge its records.
    #[error("the export `{1}` is on the namespace of the pool `{0}`; make it a volume instead")]
    ExportOnPool(ExportName, ExportName),
    /// Each would overwrite the other's volumes.
    #[error("the pools `{0}` and `{1}` have the same namespace")]
    TwoPools(ExportName, ExportName),
    /// An export has rules, but no blocks.
    #[error("there are rules for the export `{0}`, but no `export.{0}=`")]
    NoSource(ExportName),
    /// Two clients could each believe that they alone write.
    #[error("the exports `{0}` and `{1}` could both write to one namespace; add `,ro` to one")]
    TwoWriters(ExportName, ExportName),
    /// An iSCSI name cannot have `_`, so both would be one target.
    #[error("the exports `{0}` and `{1}` differ only in `_` and `-`, as iSCSI names cannot")]
    SimilarNames(ExportName, ExportName),
    /// A target proves itself only to an initiator that has done so.
    #[error("the export `{0}` has `chap-mutual=` but no `chap=`")]
    MutualAlone(ExportName),
    /// With one secret, a challenge could be reflected back (RFC 7143, 9.2.1).
    #[error(
        "the export `{0}` accepts the secret of a `chap-mutual=` as its `chap=`; they must differ"
    )]
    SharedSecret(ExportName),
    /// A controller proves itself only to a host that has done so.
    #[error("the export `{0}` has `dhchap-mutual=` but no `dhchap=`")]
    MutualKeyAlone(ExportName),
    /// Whoever had that key could pass for the controller.
    #[error(
        "the export `{0}` accepts the key of a `dhchap-mutual=` as its `dhchap=`; they must differ"
    )]
    SharedKey(ExportName),
    /// NVMe would be a way round the CHAP secret.
    #[error(
        "the export `{0}` has `chap=`, which NVMe cannot check; add `dhchap=`, or change `via=`"
    )]
    NvmeUnguarded(ExportName),
    /// iSCSI would be a way round the DH-HMAC-CHAP key.
    #[error(
        "the export `{0}` has `dhchap=`, which iSCSI cannot check; add `chap=`, or change `via=`"
    )]
    IscsiUnguarded(ExportName),
}

/// All exports, and the rules that they share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The rules for all exports.
    pub access: Access,
    exports: heapless::Vec<ExportConfig, MAX_EXPORTS>,
    pools: heapless::Vec<(ExportName, Source), MAX_POOLS>,
}

impl Config {
    /// The exports, in the order in which they were first named.
    pub fn exports(&self) -> &[ExportConfig] {
        &self.exports
    }

    /// The export called `name`, which is added if it is new.
    pub fn export(&mut self, name: ExportName) -> Result<&mut ExportConfig, ConfigError> {
        let index =
            self.exports.iter().position(|it| it.name == name).unwrap_or(self.exports.len());
        if index == self.exports.len() {
            let access = Access::default();
            let export =
                ExportConfig { name, source: None, is_read_only: false, access, via: None };
            self.exports.push(export).map_err(|_| ConfigError::TooManyExports)?;
        }
        Ok(&mut self.exports[index])
    }

    /// Each pool's name and namespace.
    pub fn pools(&self) -> &[(ExportName, Source)] {
        &self.pools
    }

    /// Gives the pool called `name`, which is added if it is new, a namespace.
    pub fn set_pool(&mut self, name: ExportName, source: Source) -> Result<(), ConfigError> {
        self.pools.retain(|pool| pool.0 != name);
        self.pools.push((name, source)).map_err(|_| ConfigError::TooManyPools)
    }

    /// Whether there is any export or pool.
    pub fn has_disks(&self) -> bool {
        !self.exports.is_empty() || !self.pools.is_empty()
    }

    /// The memory that RAM disks and pools take together.
    pub fn ram_bytes(&self) -> u64 {
        let sizes = self.exports.iter().map(|export| match export.source {
            Some(Source::Ram { bytes }) => bytes,
            _ => 0,
        });
        sizes.fold(crate::pool::memory_bytes(self.pools.len()), u64::saturating_add)
    }

    /// Finds what is wrong before any drive is known.
    pub fn check(&self) -> Result<(), ConfigError> {
        let rules = || self.exports.iter().map(|export| export.access.over(&self.access));
        for (index, (export, access)) in self.exports.iter().zip(rules()).enumerate() {
            let name = || export.name.clone();
            let source = export.source.as_ref().ok_or_else(|| ConfigError::NoSource(name()))?;
            if let Some(first) = self.exports[..index].iter().find(|it| it.name.resembles(&name()))
            {
                return Err(ConfigError::SimilarNames(first.name.clone(), name()));
            }
            let writes =
                |it: &&ExportConfig| !it.is_read_only && it.source.as_ref() == Some(source);
            if let Some(first) = self.exports[..index].iter().find(writes)
                && !export.is_read_only
                && !matches!(source, Source::Ram { .. })
            {
                return Err(ConfigError::TwoWriters(first.name.clone(), name()));
            }
            if let Some((pool, _)) = self.pools.iter().find(|pool| pool.1 == *source) {
                return Err(ConfigError::ExportOnPool(pool.clone(), name()));
            }
            check_rules(&export.name, &access, export.via, rules())?;
        }
        for (index, (name, source)) in self.pools.iter().enumerate() {
            if let Some((first, _)) = self.pools[..index].iter().find(|it| it.1 == *source) {
                return Err(ConfigError::TwoPools(first.clone(), name.clone()));
            }
        }
        Ok(())
    }
}

/// Finds what is wrong with one export's rules, among those of `all` exports.
pub(crate) fn check_rules(
    name: &ExportName,
    access: &Access,
    via: Option<Transports>,
    mut all: impl Iterator<Item = impl Borrow<Access>> + Clone,
) -> Result<(), ConfigError> {
    let unguarded = via.unwrap_or(Transports::empty()) - access.safe_transports();
    let is_own_key = |it: &DhchapKey| access.dhchap.iter().any(|own| own.secret() == it.secret());
    let is_own_secret =
        |it: &Credentials| access.chap.iter().any(|own| own.secret() == it.secret());
    let error = if unguarded.intersects(Transports::NVME) {
        ConfigError::NvmeUnguarded
    } else if unguarded.intersects(Transports::SCSI) {
        ConfigError::IscsiUnguarded
    } else if access.dhchap.is_none() && access.dhchap_mutual.is_some() {
        ConfigError::MutualKeyAlone
    } else if all.clone().any(|it| it.borrow().dhchap_mutual.iter().any(is_own_key)) {
        ConfigError::SharedKey
    } else if access.chap.is_none() && access.chap_mutual.is_some() {
        ConfigError::MutualAlone
    } else if all.any(|it| it.borrow().chap_mutual.iter().any(is_own_secret)) {
        ConfigError::SharedSecret
    } else {
        return Ok(());
    };
    Err(error(name.clone()))
}

/// How many clients there can be, and how many buffers they share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capacities {
    /// Each has two large buffers of its own.
    pub clients: usize,
    /// Further buffers of [`BUFFER_BYTES`](crate::BUFFER_BYTES).
    pub large_buffers: usize,
    /// Buffers for requests of up to 8 KiB.
    pub small_buffers: usize,
}

impl Capacities {
    /// Capacities with these fields.
    pub const fn new(clients: usize, large_buffers: usize, small_buffers: usize) -> Self {
        Self { clients, large_buffers, small_buffers }
    }
}

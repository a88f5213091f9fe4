//! How a node is set up: `key=value` words, from a command line or a file.

mod exports;
mod keys;
mod lines;
mod machine;
#[cfg(test)]
mod tests;
mod tuning;
mod words;

use core::fmt;
use core::net::Ipv4Addr;

use bareib_dhcp::ClientId;
use bareib_sockets::InterfaceAddress;
use bareib_storage::{ConfigError, ExportName};

use self::exports::ACCESS_KEYS;
use self::keys::{KEYS, Key};
use self::machine::MACHINE_KEYS;
pub use self::machine::MachineSettings;
pub(crate) use self::tuning::Budget;
use self::tuning::{DEFAULT_SPIN, TUNING_KEYS, Tuning};
use self::words::Words;
use crate::spelling::{Excerpt, Suggestion};

const MAX_TEXT_BYTES: usize = 64 << 10;
/// The size of a node's description on the subnet.
const MAX_NAME_BYTES: usize = 64;
/// Each export has its source, `via` and the access rules.
const MAX_KEYS: usize = KEYS.len()
    + TUNING_KEYS.len()
    + MACHINE_KEYS.len()
    + ACCESS_KEYS.len()
    + bareib_storage::MAX_EXPORTS * (2 + ACCESS_KEYS.len());

/// What a node does when it has no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idle {
    Halt,
    Poll,
}

/// A node's settings: the defaults, and what has been applied over them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub(crate) name: heapless::String<MAX_NAME_BYTES>,
    pub(crate) link: bareib_ipoib::Config,
    pub(crate) dhcp: bool,
    pub(crate) dhcp_client_id: Option<ClientId>,
    pub(crate) nodelay: bool,
    pub(crate) idle: Idle,
    pub(crate) tuning: Tuning,
    machine: MachineSettings,
    pub(crate) http: bool,
    pub(crate) echo: bool,
    pub(crate) discard: bool,
    pub(crate) rdma_bench: bool,
    pub(crate) is_relay: bool,
    pub(crate) storage: bareib_storage::Config,
    pub(crate) iscsi_portal: bareib_iscsi::Portal,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: heapless::String::new(),
            link: bareib_ipoib::Config::default(),
            dhcp: false,
            dhcp_client_id: None,
            nodelay: true,
            idle: Idle::Halt,
            tuning: Tuning::default(),
            machine: MachineSettings::default(),
            http: true,
            echo: false,
            discard: true,
            rdma_bench: false,
            is_relay: false,
            storage: bareib_storage::Config::default(),
            iscsi_portal: bareib_iscsi::Portal::default(),
        }
    }
}

/// What is wrong with a settings text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError {
    /// Left out for a text of one line.
    line: Option<u32>,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("the settings are longer than {} KiB", MAX_TEXT_BYTES >> 10)]
    TooLong,
    #[error("the settings are in UTF-16; save them as UTF-8")]
    Utf16,
    #[error("the settings are not UTF-8 text")]
    NotText,
    #[error("the value of {0} has no closing quote")]
    OpenQuote(Excerpt),
    #[error("unknown setting {0}{1}")]
    UnknownKey(Excerpt, Suggestion),
    #[error(
        "a word that may be part of a secret is no setting; put a secret with spaces in quotes"
    )]
    UnknownSecret,
    #[error("{0} has no value: expected {1}")]
    NoValue(Excerpt, &'static str),
    #[error("{0} cannot be {1}: expected {2}")]
    BadValue(Excerpt, Excerpt, &'static str),
    #[error("{0} has a bad value: expected {1}")]
    BadSecret(Excerpt, &'static str),
    #[error("{0} is set twice")]
    Repeated(Excerpt),
    #[error("an export cannot be called {0}: expected 1 to 32 ASCII letters, digits, `-` and `_`")]
    BadExportName(Excerpt),
    #[error(transparent)]
    Exports(#[from] ConfigError),
    #[error("the gateway {0} is not another host on the subnet of ip={1}")]
    ForeignGateway(Ipv4Addr, InterfaceAddress),
    #[error(
        "`lso=on` needs `checksum-offload=on`: the card must checksum the segments that it cuts"
    )]
    LsoWithoutChecksums,
    #[error(
        "`relaxed-ordering=on` is refused beside the writable drive export `{0}`: a completion \
         could overtake its data, and stale bytes reach the drive; add `,ro` to the export"
    )]
    RelaxedOrdering(ExportName),
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        self.problem.fmt(f)
    }
}

impl core::error::Error for SettingsError {}

impl Settings {
    /// The defaults for a node that has a CPU to itself, on which it may spin while that pays. A
    /// node in a host process shares its thread with the very things that it waits for.
    pub fn for_bare_metal() -> Self {
        let mut settings = Self::default();
        settings.tuning.spin = DEFAULT_SPIN;
        settings
    }

    /// The defaults for a node whose caller opens many connections through its
    /// [`sockets`](crate::Node::sockets). It needs 256 MiB.
    pub fn for_relay() -> Self {
        Self { is_relay: true, ..Self::default() }
    }

    /// Applies the settings in `text` over those so far. On an error, nothing changes.
    pub fn apply(&mut self, text: &[u8]) -> Result<(), SettingsError> {
        let whole = |problem| SettingsError { line: None, problem };
        let text = decode(text).map_err(whole)?;
        let mut draft = self.clone();
        let mut words = Words::new(text);
        draft.read(&mut words).map_err(|problem| {
            let line = text.trim_end().contains(['\n', '\r']).then_some(words.line);
            SettingsError { line, problem }
        })?;
        draft.check().and_then(|()| draft.settle_tuning()).map_err(whole)?;
        *self = draft;
        Ok(())
    }

    /// The value of `name=`, if it has been set.
    pub fn name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The address in `ip=`, if that is a fixed one.
    pub fn ip(&self) -> Option<Ipv4Addr> {
        self.link.address.map(|own| own.address())
    }

    /// What concerns the machine below the node.
    pub fn machine(&self) -> &MachineSettings {
        &self.machine
    }

    /// The exports and their rules.
    pub fn storage(&self) -> &bareib_storage::Config {
        &self.storage
    }

    fn read(&mut self, words: &mut Words<'_>) -> Result<(), Problem> {
        let mut seen = heapless::Vec::<&str, MAX_KEYS>::new();
        let mut secret_line = None;
        // A secret with a space in it falls into two words, and the second must not be shown.
        let hide = |problem, may_be_secret| match problem {
            Problem::UnknownKey(..) | Problem::OpenQuote(_) if may_be_secret => {
                Problem::UnknownSecret
            }
            problem => problem,
        };
        loop {
            let pair = words.next_pair();
            let follows_secret = secret_line == Some(words.line);
            let Some((key, value)) = pair.map_err(|it| hide(it, follows_secret))? else {
                return Ok(());
            };
            self.set(key, value).map_err(|it| hide(it, follows_secret || key.contains(':')))?;
            if seen.iter().any(|earlier| earlier.eq_ignore_ascii_case(key)) {
                return Err(Problem::Repeated(key.into()));
            }
            seen.push(key).expect("there are no more different keys");
            secret_line = exports::is_secret(key).then_some(words.line);
        }
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        if let Some(known) = plain_keys().find(|known| known.is_called(key)) {
            return known.apply(self, key, value);
        }
        if let Some(known) = ACCESS_KEYS.iter().find(|known| known.is_called(key)) {
            return known.apply(&mut self.storage.access, key, value);
        }
        exports::apply(&mut self.storage, key, value).unwrap_or_else(|| {
            let names = plain_keys().map(|it| it.name).chain(ACCESS_KEYS.map(|it| it.name));
            let stem = key.split('.').next().unwrap_or(key);
            Err(match stem.eq_ignore_ascii_case("export") {
                true => Problem::NoValue(key.into(), "a name, as in export.data=nvme0"),
                false => Problem::UnknownKey(
                    key.into(),
                    Suggestion::among(stem, names.chain(["export"])),
                ),
            })
        })
    }

    fn check(&self) -> Result<(), Problem> {
        self.storage.check()?;
        let (Some(own), Some(gateway)) = (self.link.address, self.link.gateway) else {
            return Ok(());
        };
        let is_neighbour =
            own.contains(gateway) && own.is_host(gateway) && gateway != own.address();
        if is_neighbour { Ok(()) } else { Err(Problem::ForeignGateway(gateway, own)) }
    }
}

fn plain_keys() -> impl Iterator<Item = &'static Key<Settings>> + Clone {
    const GROUPS: &[&[Key<Settings>]] = &[&KEYS, &TUNING_KEYS, &MACHINE_KEYS];
    GROUPS.iter().copied().flatten()
}

fn decode(text: &[u8]) -> Result<&str, Problem> {
    match text {
        _ if text.len() > MAX_TEXT_BYTES => Err(Problem::TooLong),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(Problem::Utf16),
        _ => str::from_utf8(text).map_err(|_| Problem::NotText),
    }
}

//! How a node is set up: `key=value` words, from a command line or a file.

mod exports;
mod keys;
mod machine;
mod mistakes;
mod problem;
mod reader;
mod review;
#[cfg(test)]
mod tests;
mod tuning;
mod words;

use core::net::Ipv4Addr;

use bareib_dhcp::ClientId;
use bareib_sockets::AllowList;

use self::exports::ACCESS_KEYS;
use self::keys::{KEYS, Key};
use self::machine::MACHINE_KEYS;
pub use self::machine::MachineSettings;
use self::problem::Problem;
pub use self::problem::SettingsError;
use self::reader::Reader;
pub(crate) use self::tuning::Budget;
use self::tuning::{DEFAULT_SPIN, TUNING_KEYS, Tuning};
use crate::spelling::Suggestion;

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
    /// Who may read the page, beside those in `allow=`.
    pub(crate) http_allow: Option<AllowList>,
    pub(crate) iperf: bool,
    /// The same for iperf.
    pub(crate) iperf_allow: Option<AllowList>,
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
            http_allow: None,
            iperf: true,
            iperf_allow: None,
            echo: false,
            discard: true,
            rdma_bench: false,
            is_relay: false,
            storage: bareib_storage::Config::default(),
            iscsi_portal: bareib_iscsi::Portal::default(),
        }
    }
}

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
        let (mut draft, mut reader) = (self.clone(), Reader::new(text));
        reader.read(&mut draft)?;
        draft.check().and_then(|()| draft.settle_tuning()).map_err(|it| reader.blame(it))?;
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

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        if let Some(known) = plain_keys().find(|known| known.is_called(key)) {
            return known.apply(self, key, value);
        }
        if let Some(known) = ACCESS_KEYS.iter().find(|known| known.is_called(key)) {
            return known.apply(&mut self.storage.access, key, value);
        }
        exports::apply(&mut self.storage, key, value).unwrap_or_else(|| {
            let stem = key.split('.').next().unwrap_or(key);
            Err(match stem.eq_ignore_ascii_case("export") {
                true => Problem::NoValue(key.into(), "a name, as in export.data=nvme0"),
                false => {
                    let typed = if key_names().any(|it| it == stem) { key } else { stem };
                    let suggestion = Suggestion::among(typed, key_names().chain(["export"]));
                    Problem::UnknownKey(key.into(), suggestion)
                }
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

/// Every key but those of one export.
fn key_names() -> impl Iterator<Item = &'static str> {
    plain_keys().map(|it| it.name).chain(ACCESS_KEYS.map(|it| it.name))
}

//! How a node is set up: `key=value` words, from a command line or a file.

mod exports;
mod keys;
mod links;
mod machine;
mod mistakes;
mod problem;
mod reader;
mod review;
mod shown;
#[cfg(test)]
mod tests;
mod tuning;
mod volume;
mod words;

use core::fmt;
use core::net::Ipv4Addr;

use bareib_sockets::AllowList;

use self::exports::ACCESS_KEYS;
use self::keys::KEYS;
pub use self::keys::{Key, parse_switch};
pub(crate) use self::links::LinkSettings;
use self::links::{LINK_KEYS, LinkKey, Links};
use self::machine::MACHINE_KEYS;
pub use self::machine::MachineSettings;
use self::problem::Problem;
pub use self::problem::SettingsError;
use self::reader::Reader;
pub(crate) use self::tuning::Budget;
use self::tuning::{DEFAULT_NAP, DEFAULT_SPIN, TUNING_KEYS, Tuning};
pub use self::volume::apply_to_volume;
use crate::Services;
use crate::spelling::Suggestion;

const MAX_TEXT_BYTES: usize = 64 << 10;
/// The size of a node's description on the subnet.
const MAX_NAME_BYTES: usize = 64;
/// Each export has its source, `via` and the access rules. The rest is for the services' own.
const MAX_KEYS: usize = 256 + bareib_storage::MAX_EXPORTS * (2 + ACCESS_KEYS.len());

/// What a node does when it has no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idle {
    Halt,
    Poll,
}

/// The settings that belong to no service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSettings {
    name: heapless::String<MAX_NAME_BYTES>,
    pub(crate) links: Links,
    pub(crate) nodelay: bool,
    pub(crate) idle: Idle,
    pub(crate) tuning: Tuning,
    pub(crate) machine: MachineSettings,
    allow: Option<AllowList>,
    has_exports: bool,
}

impl NodeSettings {
    /// The value of `name=`, if it has been set.
    pub fn name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The value of `allow=`, if it has been set.
    pub fn allow(&self) -> Option<&AllowList> {
        self.allow.as_ref()
    }

    /// The addresses that every service serves, or `None` if the node is open to all. An export
    /// closes the node even without `allow=`. The runtime applies this to TCP and UDP.
    pub fn served_peers(&self) -> Option<AllowList> {
        self.allow.clone().or_else(|| self.has_exports.then(AllowList::default))
    }

    /// Whether there is any `export.NAME=` or `pool.NAME=`.
    pub fn has_exports(&self) -> bool {
        self.has_exports
    }
}

/// The settings of a node that runs the services `L`: the defaults, and what has been applied over
/// them.
pub struct Settings<L: Services> {
    pub(crate) node: NodeSettings,
    /// It is touched only if a service uses disks, so that no other image has the code for it.
    pub(crate) storage: bareib_storage::Config,
    pub(crate) services: L::Values,
    pub(crate) shown: shown::Shown,
}

/// What a text is read into.
trait Target {
    /// Whether `key` is any but those of one export.
    fn has_key(&self, key: &str) -> bool;
    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem>;
}

/// A target that takes any key.
struct Lenient<'a>(&'a mut dyn Target);

impl Target for Lenient<'_> {
    fn has_key(&self, key: &str) -> bool {
        self.0.has_key(key)
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        match self.0.set(key, value) {
            Err(Problem::UnknownKey(..)) if value.is_some() && !mistakes::is_known(self, key) => {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl<S: crate::Service> Settings<S> {
    /// The service's own settings.
    pub fn of_service(&self) -> &S::Settings {
        &self.services
    }
}

impl<L: Services> Settings<L> {
    /// The defaults for a node that has a CPU to itself, on which it may spin or nap while that pays. A
    /// node in a host process shares its thread with the very things that it waits for.
    pub fn for_bare_metal() -> Self {
        let mut settings = Self::default();
        (settings.node.tuning.spin, settings.node.tuning.nap) = (DEFAULT_SPIN, DEFAULT_NAP);
        settings
    }

    /// Applies the settings in `text` over those so far. On an error, nothing changes.
    pub fn apply(&mut self, text: &[u8]) -> Result<(), SettingsError> {
        self.apply_by(text, |reader, draft| reader.read(draft))
    }

    /// The same, but unknown keys are skipped. It is for a tool that checks the settings of an
    /// image with other services than `L`.
    pub fn apply_known(&mut self, text: &[u8]) -> Result<(), SettingsError> {
        self.apply_by(text, |reader, draft| reader.read(&mut Lenient(draft)))
    }

    fn apply_by(
        &mut self,
        text: &[u8],
        read: fn(&mut Reader<'_>, &mut Self) -> Result<(), SettingsError>,
    ) -> Result<(), SettingsError> {
        let (mut draft, mut reader) = (self.clone(), Reader::new(text));
        read(&mut reader, &mut draft)?;
        draft.settle().map_err(|it| reader.blame(it))?;
        *self = draft;
        Ok(())
    }

    /// The value of `name=`, if it has been set.
    pub fn name(&self) -> Option<&str> {
        self.node.name()
    }

    /// The address in `ip=`, or in the first `portN.ip=`, if that is a fixed one.
    pub fn ip(&self) -> Option<Ipv4Addr> {
        self.node.links.interfaces().find_map(|link| Some(link.config.address?.address()))
    }

    /// What concerns the machine below the node.
    pub fn machine(&self) -> &MachineSettings {
        &self.node.machine
    }

    /// How many interfaces the node has: one, or with `port1.` and `port2.` settings two.
    pub fn interfaces(&self) -> usize {
        self.node.links.interfaces().count()
    }

    /// The exports and their rules.
    pub fn storage(&self) -> &bareib_storage::Config {
        &self.storage
    }

    /// Every key but those of one export.
    pub(crate) fn key_names() -> impl Iterator<Item = &'static str> + Clone {
        let access = Self::access_keys().iter().map(|it| it.name);
        let theirs = (0..).map_while(|index| L::key(index).ok()).map(|(name, _)| name);
        let link = LINK_KEYS.iter().map(|it| it.name);
        link.chain(plain_keys().map(|it| it.name)).chain(access).chain(theirs)
    }

    /// The rules for all exports but `allow`, which every node has.
    fn access_keys() -> &'static [Key<bareib_storage::Access>] {
        const { if L::ANY_USES_DISKS { ACCESS_KEYS.split_at(1).1 } else { &[] } }
    }

    /// Works out what follows from the settings, or finds that they contradict each other.
    fn settle(&mut self) -> Result<(), Problem> {
        if L::ANY_USES_DISKS {
            self.storage.access.allow.clone_from(&self.node.allow);
            self.node.has_exports = self.storage.has_disks();
            self.storage.check()?;
        }
        self.node.links.check()?;
        if L::ANY_USES_DISKS
            && self.node.tuning.relaxed_ordering
            && !self.storage.pools().is_empty()
        {
            return Err(Problem::RelaxedOrderingOnPool);
        }
        self.node.check_tuning(if L::ANY_USES_DISKS { self.storage.exports() } else { &[] })
    }
}

impl<L: Services> Target for Settings<L> {
    fn has_key(&self, key: &str) -> bool {
        LinkKey::find(key).is_some() || Self::key_names().any(|name| name.eq_ignore_ascii_case(key))
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        self.set_value(key, value).map(|()| self.shown.note(key, value.unwrap_or_default()))
    }
}

impl<L: Services> Settings<L> {
    fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        if let Some(known) = LinkKey::find(key) {
            return self.node.links.set(known, key, value);
        }
        if let Some(known) = plain_keys().find(|known| known.is_called(key)) {
            return known.apply(&mut self.node, key, value);
        }
        if let Some(known) = Self::access_keys().iter().find(|known| known.is_called(key)) {
            return known.apply(&mut self.storage.access, key, value);
        }
        let mut theirs = (0..).map_while(|index| Some((index, L::key(index).ok()?)));
        if let Some((index, (_, expected))) = theirs.find(|(_, it)| it.0.eq_ignore_ascii_case(key))
        {
            return keys::apply(key, value, expected, &mut |it| {
                L::set(&mut self.services, index, it)
            });
        }
        if L::ANY_USES_DISKS
            && let Some(outcome) = exports::apply(&mut self.storage, key, value)
                .or_else(|| exports::apply_pool(&mut self.storage, key, value))
        {
            return outcome;
        }
        if let Some(suggestion) = LinkKey::suggest(key) {
            return Err(Problem::NotOfPort(key.into(), suggestion));
        }
        let stem = key.split('.').next().unwrap_or(key);
        let is_pool = stem.eq_ignore_ascii_case("pool");
        Err(match is_pool || stem.eq_ignore_ascii_case("export") {
            true if L::ANY_USES_DISKS && is_pool => {
                Problem::NoValue(key.into(), "a name, as in pool.tank=serial:SERIAL")
            }
            true if L::ANY_USES_DISKS => {
                Problem::NoValue(key.into(), "a name, as in export.data=nvme0")
            }
            true => Problem::NoDisks(key.into()),
            false => {
                let typed = if Self::key_names().any(|it| it == stem) { key } else { stem };
                let known = Self::key_names().chain(L::ANY_USES_DISKS.then_some("export"));
                Problem::UnknownKey(key.into(), Suggestion::among(typed, known))
            }
        })
    }
}

impl<L: Services> Default for Settings<L> {
    fn default() -> Self {
        let node = NodeSettings {
            name: heapless::String::new(),
            links: Links::default(),
            nodelay: true,
            idle: Idle::Halt,
            tuning: Tuning::default(),
            machine: MachineSettings::default(),
            allow: None,
            has_exports: false,
        };
        Self {
            node,
            storage: Default::default(),
            services: Default::default(),
            shown: Default::default(),
        }
    }
}

// Derived, these three would ask the same of the services themselves.
impl<L: Services> Clone for Settings<L> {
    fn clone(&self) -> Self {
        let storage = if L::ANY_USES_DISKS { self.storage.clone() } else { Default::default() };
        Self {
            node: self.node.clone(),
            storage,
            services: self.services.clone(),
            shown: self.shown.clone(),
        }
    }
}

impl<L: Services> PartialEq for Settings<L> {
    fn eq(&self, other: &Self) -> bool {
        (&self.node, &self.storage, &self.services)
            == (&other.node, &other.storage, &other.services)
    }
}

impl<L: Services> fmt::Debug for Settings<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Settings")
            .field(&self.node)
            .field(&self.storage)
            .field(&self.services)
            .finish()
    }
}

fn plain_keys() -> impl Iterator<Item = &'static Key<NodeSettings>> + Clone {
    const GROUPS: &[&[Key<NodeSettings>]] = &[&KEYS, &TUNING_KEYS, &MACHINE_KEYS];
    GROUPS.iter().copied().flatten()
}

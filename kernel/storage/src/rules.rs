//! The keys with which settings and volumes give their rules.

use crate::{Access, AllowList, Cache, Credentials, DhchapKey, HostList, Transports};

const CREDENTIALS: &str = "USER:SECRET, each of 1 to 128 bytes";
const DHCHAP_KEY: &str = "a whole key from `nvme gen-dhchap-key`, which starts with DHHC-1";

/// One key of an [`Access`].
#[derive(Clone, Copy)]
pub struct Rule {
    /// What stands before the `=`.
    pub name: &'static str,
    /// Completes the sentence "expected ...".
    pub expected: &'static str,
    /// Takes a value, or gives `None` to refuse it.
    pub set: fn(&mut Access, &str) -> Option<()>,
}

fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|&(_, choice)| choice)
}

impl Rule {
    /// All of them, with `allow` first.
    pub const ALL: [Self; 9] = [
        Self {
            name: "allow",
            expected: AllowList::EXPECTED,
            set: |access, value| AllowList::parse(value).map(|it| access.allow = Some(it)),
        },
        Self {
            name: "chap",
            expected: CREDENTIALS,
            set: |access, value| Credentials::parse(value).map(|it| access.chap = Some(it)),
        },
        Self {
            name: "chap-mutual",
            expected: CREDENTIALS,
            set: |access, value| Credentials::parse(value).map(|it| access.chap_mutual = Some(it)),
        },
        Self {
            name: "dhchap",
            expected: DHCHAP_KEY,
            set: |access, value| DhchapKey::parse(value).map(|it| access.dhchap = Some(it)),
        },
        Self {
            name: "dhchap-mutual",
            expected: DHCHAP_KEY,
            set: |access, value| DhchapKey::parse(value).map(|it| access.dhchap_mutual = Some(it)),
        },
        Self {
            name: "hosts",
            expected: "NQNs and IQNs, parted by commas, of up to 4608 bytes in all",
            set: |access, value| HostList::parse(value).map(|it| access.hosts = Some(it)),
        },
        Self {
            name: "cache",
            expected: "writethrough or writeback",
            set: |access, value| {
                let modes = [
                    ("writethrough", Cache::WriteThrough),
                    ("write-through", Cache::WriteThrough),
                    ("writeback", Cache::WriteBack),
                    ("write-back", Cache::WriteBack),
                ];
                choose(value, &modes).map(|it| access.cache = Some(it))
            },
        },
        Self {
            name: "fua",
            expected: "native or flush",
            set: |access, value| {
                choose(value, &[("native", false), ("flush", true)])
                    .map(|it| access.flushes_for_fua = Some(it))
            },
        },
        Self {
            name: "write-fault",
            expected: "medium-error or no-space",
            set: |access, value| {
                choose(value, &[("medium-error", false), ("no-space", true)])
                    .map(|it| access.write_fault_is_no_space = Some(it))
            },
        },
    ];
}

/// A volume's own settings. Two are equal if they mean the same.
#[derive(Clone, Default)]
pub struct VolumeSettings(heapless::String<{ Self::MAX_BYTES }>);

/// What those come to.
#[derive(Default, PartialEq)]
pub(crate) struct VolumeRules {
    pub(crate) access: Access,
    pub(crate) via: Option<Transports>,
    pub(crate) is_read_only: bool,
}

impl VolumeRules {
    fn set(&mut self, key: &str, value: &str) -> Option<()> {
        match key {
            _ if value.contains(char::is_control) => None,
            "via" => Transports::parse(value).map(|it| self.via = Some(it)),
            "ro" => (value == "on").then(|| self.is_read_only = true),
            _ => (Rule::ALL.iter().find(|rule| rule.name == key)?.set)(&mut self.access, value),
        }
    }
}

impl VolumeSettings {
    /// The most that all of them take as `KEY=VALUE` lines.
    pub const MAX_BYTES: usize = 8192;

    /// Gives `key` a value, or with `None` leaves it to the node. The keys are those of
    /// [`Rule::ALL`], `via`, and `ro`, whose one value is `on`. It refuses any other, a bad value,
    /// and more than [`MAX_BYTES`](Self::MAX_BYTES) in all, and then nothing changes.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Option<()> {
        value.map_or(Some(()), |value| VolumeRules::default().set(key, value))?;
        let mut text = heapless::String::new();
        for (key, value) in self.pairs().filter(|it| it.0 != key).chain(value.map(|it| (key, it))) {
            [key, "=", value, "\n"].into_iter().try_for_each(|part| text.push_str(part)).ok()?;
        }
        self.0 = text;
        Some(())
    }

    /// Each key that is set, with its value unless that is a secret.
    pub fn shown(&self) -> impl Iterator<Item = (&str, Option<&str>)> + Clone {
        self.pairs().map(|(key, value)| (key, Some(value).filter(|_| !key.contains("chap"))))
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
        let mut rules = VolumeRules::default();
        for line in text.split_terminator('\n') {
            line.split_once('=').and_then(|(key, value)| rules.set(key, value))?;
        }
        text.try_into().ok().map(Self)
    }

    pub(crate) fn rules(&self) -> VolumeRules {
        let mut rules = VolumeRules::default();
        self.pairs().for_each(|(key, value)| rules.set(key, value).expect("it has been checked"));
        rules
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.0.split_terminator('\n').filter_map(|line| line.split_once('='))
    }
}

impl PartialEq for VolumeSettings {
    fn eq(&self, other: &Self) -> bool {
        self.rules() == other.rules()
    }
}

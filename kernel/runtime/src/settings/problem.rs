//! Why settings are refused.

use core::fmt;
use core::net::Ipv4Addr;

use bareib_sockets::InterfaceAddress;
use bareib_storage::{ConfigError, ExportName};

use super::{MAX_KEYS, MAX_TEXT_BYTES};
use crate::spelling::{Excerpt, Suggestion};

/// What is wrong with a settings text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError {
    /// Left out for a text without a line end, such as a command line.
    pub(super) line: Option<u32>,
    pub(super) problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("the settings are longer than {} KiB", MAX_TEXT_BYTES >> 10)]
    TooLong,
    #[error("there are more than {MAX_KEYS} settings")]
    TooMany,
    #[error("the settings are in UTF-16; save them as UTF-8")]
    Utf16,
    #[error("a character outside a comment is not UTF-8; save the settings as UTF-8")]
    NotText,
    #[error(
        "the value of {0} has a typographic quote; type a straight one, `\"` or `'`, in its place"
    )]
    TypographicQuote(Excerpt),
    #[error("in {0}, quotes go around the whole of USER:SECRET, and not around a part")]
    QuotedPart(Excerpt),
    #[error("the value of {0} has an invisible character; type it again instead of pasting it")]
    Invisible(Excerpt),
    #[error(
        "the value of {0} ends in a comma: expected a list on one line, and only spaces between \
         settings"
    )]
    TrailingComma(Excerpt),
    #[error(
        "the value of {0} ends in `,` or `;`: drop that, since spaces part settings, or put \
         USER:SECRET in quotes if it belongs to the secret"
    )]
    SeparatorAfterSecret(Excerpt),
    #[error("a comma stands where a key should; settings are parted by spaces or line ends")]
    StrayComma,
    #[error("only `#` starts a comment, and settings are parted by spaces or line ends")]
    ForeignComment,
    #[error("there are no `[sections]`; write each key in full, as in export.data.allow=10.0.0.2")]
    Section,
    #[error("a key has no dashes in front; write `key=value`")]
    Dashes,
    #[error("quotes go around a value, and never around a key")]
    QuotedKey,
    #[error("an `=` has no key before it")]
    NoKey,
    #[error("a key has the character U+{:04X}, but keys are plain ASCII", u32::from(*.0))]
    ForeignCharacter(char),
    #[error("{0} needs `=` before its value, and not `:`")]
    Colon(Excerpt),
    #[error(
        "a word with `:` is no setting; write `key=value`, and put a secret with spaces in quotes"
    )]
    StrayColon,
    #[error("{0} needs `=` before its value")]
    NoEquals(Excerpt),
    #[error("the value of {0} has no closing quote")]
    OpenQuote(Excerpt),
    #[error("{0} cannot be set: no service of this image uses disks")]
    NoDisks(Excerpt),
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
    #[error("a pool cannot be called {0}: expected 1 to 32 ASCII letters, digits, `-` and `_`")]
    BadPoolName(Excerpt),
    #[error("a volume's settings can take at most 8192 bytes together, and have no tabs")]
    VolumeTooLong,
    #[error("`relaxed-ordering=on` is refused beside a pool: stale bytes could reach the drive")]
    RelaxedOrderingOnPool,
    #[error(transparent)]
    Exports(#[from] ConfigError),
    #[error("{0} is no setting of a port{1}")]
    NotOfPort(Excerpt, Suggestion),
    #[error(
        "`{0}=` is for one interface that moves between the ports, so it cannot stand beside \
         `port1.` and `port2.` settings"
    )]
    PortsAndPlain(&'static str),
    #[error("the two ports cannot have the same address; for failover, use plain `ip=`")]
    SharedAddress,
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

impl Problem {
    /// The same, for a word that may be the rest of a secret and so must not be shown.
    pub(super) fn concealed(self) -> Self {
        match self {
            Self::UnknownKey(..)
            | Self::NotOfPort(..)
            | Self::OpenQuote(_)
            | Self::TypographicQuote(_)
            | Self::TrailingComma(_)
            | Self::SeparatorAfterSecret(_)
            | Self::QuotedPart(_)
            | Self::Invisible(_)
            | Self::ForeignCharacter(_) => Self::UnknownSecret,
            shows_no_word => shows_no_word,
        }
    }

    /// For settings that contradict each other: the export that is at fault, if any, and the keys
    /// that may be, the likeliest first. An empty one is the export's source.
    pub(super) fn culprits(&self) -> (Option<&ExportName>, &'static [&'static str]) {
        match self {
            Self::ForeignGateway(..) => {
                (None, &["gateway", "port1.gateway", "port2.gateway", "ip"])
            }
            Self::PortsAndPlain(_) => (None, &["ip", "ip6", "dhcp-client-id", "port"]),
            Self::SharedAddress => (None, &["port2.ip", "port2.ip6"]),
            Self::LsoWithoutChecksums => {
                (None, &["lso", "port1.lso", "port2.lso", "checksum-offload"])
            }
            Self::RelaxedOrdering(name) => (Some(name), &["relaxed-ordering", ""]),
            Self::RelaxedOrderingOnPool => (None, &["relaxed-ordering"]),
            Self::Exports(error) => match error {
                ConfigError::NoSource(name)
                | ConfigError::TwoWriters(_, name)
                | ConfigError::ExportOnPool(_, name)
                | ConfigError::SimilarNames(_, name) => (Some(name), &[""]),
                ConfigError::MutualAlone(name) => (Some(name), &["chap-mutual"]),
                ConfigError::SharedSecret(name) => (Some(name), &["chap", "chap-mutual"]),
                ConfigError::MutualKeyAlone(name) => (Some(name), &["dhchap-mutual"]),
                ConfigError::SharedKey(name) => (Some(name), &["dhchap", "dhchap-mutual"]),
                ConfigError::NvmeUnguarded(name) | ConfigError::IscsiUnguarded(name) => {
                    (Some(name), &["via"])
                }
                _ => (None, &[]),
            },
            _ => (None, &[]),
        }
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        self.problem.fmt(f)
    }
}

impl core::error::Error for SettingsError {}

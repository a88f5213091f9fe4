//! How a node is set up: `key=value` words, from a command line or a file.

mod keys;
#[cfg(test)]
mod tests;
mod words;

use core::fmt;
use core::net::Ipv4Addr;

use bareib_dhcp::ClientId;
use bareib_sockets::InterfaceAddress;

use self::keys::KEYS;
use self::words::Words;
use crate::spelling::{Excerpt, Suggestion};

const MAX_TEXT_BYTES: usize = 64 << 10;
/// The size of a node's description on the subnet.
const MAX_NAME_BYTES: usize = 64;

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
    pub(crate) http: bool,
    pub(crate) echo: bool,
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
            http: true,
            echo: false,
        }
    }
}

/// What is wrong with a settings text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError {
    /// Left out for a text of one line.
    line: Option<usize>,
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
    #[error("`{0}` has no value: expected {1}")]
    NoValue(&'static str, &'static str),
    #[error("`{0}` cannot be {1}: expected {2}")]
    BadValue(&'static str, Excerpt, &'static str),
    #[error("`{0}` is set twice")]
    Repeated(&'static str),
    #[error("the gateway {0} is not another host on the subnet of ip={1}")]
    ForeignGateway(Ipv4Addr, InterfaceAddress),
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        self.problem.fmt(f)
    }
}

impl core::error::Error for SettingsError {}

impl Settings {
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
        draft.check().map_err(whole)?;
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

    fn read(&mut self, words: &mut Words<'_>) -> Result<(), Problem> {
        let mut is_set = [false; KEYS.len()];
        while let Some((name, value)) = words.next_pair()? {
            let Some(index) = KEYS.iter().position(|key| key.name.eq_ignore_ascii_case(name))
            else {
                let suggestion = Suggestion::among(name, KEYS.map(|key| key.name));
                return Err(Problem::UnknownKey(name.into(), suggestion));
            };
            let key = &KEYS[index];
            let value = value
                .filter(|it| !it.is_empty())
                .ok_or(Problem::NoValue(key.name, key.expected))?;
            (key.set)(self, value)
                .ok_or_else(|| Problem::BadValue(key.name, value.into(), key.expected))?;
            if core::mem::replace(&mut is_set[index], true) {
                return Err(Problem::Repeated(key.name));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Problem> {
        let (Some(own), Some(gateway)) = (self.link.address, self.link.gateway) else {
            return Ok(());
        };
        let is_neighbour =
            own.contains(gateway) && own.is_host(gateway) && gateway != own.address();
        if is_neighbour { Ok(()) } else { Err(Problem::ForeignGateway(gateway, own)) }
    }
}

fn decode(text: &[u8]) -> Result<&str, Problem> {
    match text {
        _ if text.len() > MAX_TEXT_BYTES => Err(Problem::TooLong),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(Problem::Utf16),
        _ => str::from_utf8(text).map_err(|_| Problem::NotText),
    }
}

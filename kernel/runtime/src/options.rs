//! The options of a console command, spelt as for `getopt_long`.

use core::net::IpAddr;
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::Excerpt;

/// An option's usual name, its long one, and whether it takes a value.
pub type Known = (&'static str, &'static str, bool);

/// Stands among the known options for a word that is no option.
pub const OPERAND: Known = ("ADDR", "", true);

/// As many options as any program has.
const MAX_OPTIONS: usize = 32;

/// What is wrong with a command's arguments.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct UsageError(#[from] Mistake);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Mistake {
    #[error("{0}")]
    Other(&'static str),
    #[error("{0} is not supported; `help` lists the options")]
    Unknown(Excerpt),
    #[error("{0} needs a value")]
    NoValue(&'static str),
    #[error("{0} is not an IP address")]
    NotAnAddress(Excerpt),
    #[error("{0} takes a whole number from {min} to {max}, not {2}", min = .1.start(), max = .1.end())]
    OutOfRange(&'static str, RangeInclusive<u64>, Excerpt),
    #[error("{0} takes {min} to {max} seconds, not {2}", min = .1.start(), max = .1.end())]
    NotSeconds(&'static str, RangeInclusive<f64>, Excerpt),
    #[error("expected one address")]
    AddressCount,
    #[error("{0} cannot be used with {1}")]
    Conflict(&'static str, &'static str),
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),
}

impl From<&'static str> for UsageError {
    fn from(cause: &'static str) -> Self {
        Self(Mistake::Other(cause))
    }
}

/// The last value of each option that was given, under its usual name.
pub struct Given<'a>(heapless::LinearMap<&'static str, &'a str, MAX_OPTIONS>);

impl<'a> Given<'a> {
    /// Reads `-t 5`, `-t5`, `--time 5`, `--time=5`, and flags that share a word, as in `-vV`.
    pub fn read(
        known: &[&[Known]],
        words: &mut dyn Iterator<Item = &'a str>,
    ) -> Result<Self, UsageError> {
        let mut given = Self(heapless::LinearMap::new());
        let find = |is_it: &dyn Fn(&Known) -> bool| {
            known.iter().flat_map(|options| options.iter().copied()).find(is_it)
        };
        while let Some(word) = words.next() {
            let unknown = || Mistake::Unknown(word.into());
            let Some(mut rest) = word.strip_prefix('-') else {
                let (name, ..) = find(&|it| *it == OPERAND).ok_or_else(unknown)?;
                if let Ok(Some(_)) = given.0.insert(name, word) {
                    return Err(Mistake::AddressCount.into());
                }
                continue;
            };
            let (name, takes_value, attached) = loop {
                if word.starts_with("--") {
                    let (long, value) =
                        word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
                    let found = find(&|it| it.1 == long).filter(|it| it.2 || value.is_none());
                    let (name, _, takes_value) = found.ok_or_else(unknown)?;
                    break (name, takes_value, value);
                }
                let (letter, after) = rest.split_at_checked(1).ok_or_else(unknown)?;
                let found = find(&|it| it.0.strip_prefix('-') == Some(letter));
                let (name, _, takes_value) = found.ok_or_else(unknown)?;
                if takes_value || after.is_empty() {
                    break (name, takes_value, Some(after).filter(|it| !it.is_empty()));
                }
                _ = given.0.insert(name, "");
                rest = after;
            };
            let value = if takes_value { attached.or_else(|| words.next()) } else { Some("") };
            _ = given.0.insert(name, value.ok_or(Mistake::NoValue(name))?);
        }
        Ok(given)
    }

    /// Whether the option was given.
    pub fn has(&self, name: &'static str) -> bool {
        self.0.contains_key(&name)
    }

    /// The value as it was typed.
    pub fn text(&self, name: &'static str) -> Option<&'a str> {
        self.0.get(&name).copied()
    }

    /// Refuses both options of a pair in `conflicts`, and the first of one in `needs` by itself.
    pub fn check(
        &self,
        conflicts: &[(&'static str, &'static str)],
        needs: &[(&'static str, &'static str)],
    ) -> Result<(), UsageError> {
        if let Some(&(one, other)) = conflicts.iter().find(|it| self.has(it.0) && self.has(it.1)) {
            return Err(Mistake::Conflict(one, other).into());
        }
        match needs.iter().find(|it| self.has(it.0) && !self.has(it.1)) {
            Some(&(one, other)) => Err(Mistake::Needs(one, other).into()),
            None => Ok(()),
        }
    }

    /// With a `kilo`, the value may end in K, M or G, and then have decimals.
    pub fn number(
        &self,
        name: &'static str,
        range: RangeInclusive<u64>,
        kilo: Option<u64>,
    ) -> Result<Option<u64>, UsageError> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let value = text.parse().ok().or_else(|| scaled(text, kilo?));
        let value = value.filter(|value| range.contains(value));
        value.map(Some).ok_or_else(|| Mistake::OutOfRange(name, range, text.into()).into())
    }

    /// A number of bytes, in which K is 1024.
    pub fn size(
        &self,
        name: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, UsageError> {
        let range = *range.start() as u64..=*range.end() as u64;
        Ok(self.number(name, range, Some(1024))?.map(|bytes| bytes as usize))
    }

    /// A number of seconds, which may have decimals. `range` must not be negative.
    pub fn seconds(
        &self,
        name: &'static str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<Duration>, UsageError> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let seconds = text.parse().ok().filter(|seconds| range.contains(seconds));
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        time.map(Some).ok_or_else(|| Mistake::NotSeconds(name, range, text.into()).into())
    }

    /// The value of `-p`, or else `usual`.
    pub fn port(&self, usual: u16) -> Result<u16, UsageError> {
        Ok(self.number("-p", 1..=u16::MAX.into(), None)?.map_or(usual, |port| port as u16))
    }

    /// An address of either family.
    pub fn address(&self, name: &'static str) -> Result<Option<IpAddr>, UsageError> {
        let parse = |text: &str| text.parse().map_err(|_| Mistake::NotAnAddress(text.into()));
        Ok(self.text(name).map(parse).transpose()?)
    }
}

/// The value of such text as `64K` or `2.5g`.
fn scaled(text: &str, kilo: u64) -> Option<u64> {
    let (digits, suffix) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let power = ["k", "m", "g"].iter().position(|it| it.eq_ignore_ascii_case(suffix))?;
    let unit = kilo.pow(power as u32 + 1);
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, "0"));
    let scale = 10_u64.checked_pow(decimals.len() as u32)?;
    let fraction = decimals.parse::<u64>().ok()?.checked_mul(unit)? / scale;
    whole.parse::<u64>().ok()?.checked_mul(unit)?.checked_add(fraction)
}

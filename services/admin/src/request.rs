//! The arguments of `pool`, `volume` and `session`.

use bareib_runtime::Arguments;
use bareib_storage::{ExportName, parse_size};

use crate::listings::Listing;

#[derive(Debug, PartialEq)]
pub(crate) enum Request<'a> {
    List { listing: Listing, is_json: bool },
    Format { pool: &'a str, force: bool },
    Create { pool: &'a str, name: ExportName, bytes: u64, settings: &'a str },
    Set { volume: &'a str, settings: &'a str },
    Grow { volume: &'a str, bytes: u64 },
    Delete { volume: &'a str, force: bool },
    EndSession(u64),
}

/// None of these repeats a word, since a misplaced one may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Misuse {
    #[error("expected `{0}`")]
    Usage(&'static str),
    #[error("a volume's name is 1 to 32 ASCII letters, digits, `-` and `_`")]
    Name,
    #[error("a size is a number with K, M, G or T, such as 500G or 1.5T")]
    Size,
}

impl<'a> Request<'a> {
    pub(crate) fn parse(command: &str, mut words: Arguments<'a>) -> Result<Self, Misuse> {
        let verb = words.next().unwrap_or_default();
        let is = |wanted: &str, own: &str| command == wanted && verb.eq_ignore_ascii_case(own);
        let (usage, request) = if is("pool", "list") {
            ("pool list [--json]", list(Listing::Pools, words))
        } else if is("volume", "list") {
            ("volume list [--json]", list(Listing::Volumes, words))
        } else if is("pool", "init") {
            let request = name_and_force(words).map(|(pool, force)| Self::Format { pool, force });
            ("pool init NAME [--force]", request)
        } else if is("volume", "create") {
            ("volume create POOL/NAME SIZE [KEY=VALUE ...]", create(words)?)
        } else if is("volume", "set") {
            let (volume, settings) = (words.next().filter(|it| !it.contains('=')), words.rest());
            let request = volume.map(|volume| Self::Set { volume, settings });
            ("volume set NAME KEY=VALUE ...", request.filter(|_| !settings.is_empty()))
        } else if is("volume", "grow") {
            let (volume, bytes) = (words.next(), size(&mut words)?);
            let request = volume.zip(bytes).map(|(volume, bytes)| Self::Grow { volume, bytes });
            ("volume grow NAME SIZE", request.filter(|_| words.rest().is_empty()))
        } else if is("volume", "delete") {
            let request =
                name_and_force(words).map(|(volume, force)| Self::Delete { volume, force });
            ("volume delete NAME [--force]", request)
        } else if command == "session" {
            let id = words.rest().parse().ok().filter(|_| is("session", "end"));
            ("session end ID", id.map(Self::EndSession))
        } else if command == "pool" {
            ("pool init` or `pool list", None)
        } else {
            ("volume create`, `set`, `grow`, `delete` or `list", None)
        };
        request.ok_or(Misuse::Usage(usage))
    }
}

fn list(listing: Listing, words: Arguments<'_>) -> Option<Request<'_>> {
    let is_json = words.rest() == "--json";
    (is_json || words.rest().is_empty()).then_some(Request::List { listing, is_json })
}

fn name_and_force(words: Arguments<'_>) -> Option<(&str, bool)> {
    let is_force = |word: &&str| *word == "--force";
    let mut names = words.clone().filter(|word| !is_force(word));
    let name = names.next().filter(|_| names.next().is_none())?;
    Some((name, words.into_iter().any(|word| is_force(&word))))
}

fn create(mut words: Arguments<'_>) -> Result<Option<Request<'_>>, Misuse> {
    let Some((pool, name)) = words.next().and_then(|path| path.split_once('/')) else {
        return Ok(None);
    };
    let (name, bytes) = (ExportName::parse(name).ok_or(Misuse::Name)?, size(&mut words)?);
    Ok(bytes.map(|bytes| Request::Create { pool, name, bytes, settings: words.rest() }))
}

/// Takes `20G`, `20 GiB` or `1.5T`. A bare number is refused, since its unit is anybody's guess.
fn size(words: &mut Arguments<'_>) -> Result<Option<u64>, Misuse> {
    let Some(word) = words.next() else { return Ok(None) };
    let (number, mut unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    if unit.is_empty() {
        unit = words.next().filter(|it| it.chars().all(char::is_alphabetic)).ok_or(Misuse::Size)?;
    }
    let bytes = || {
        let unit = parse_size(&heapless::format!(8; "1{unit}").ok()?)?;
        let (whole, decimals) = number.split_once('.').unwrap_or((number, "0"));
        let is_plain =
            [whole, decimals].iter().all(|it| it.bytes().all(|digit| digit.is_ascii_digit()));
        let scale = 10_u64.checked_pow(decimals.len() as u32).filter(|_| is_plain)?;
        let fraction = decimals.parse::<u64>().ok()?.checked_mul(unit)?.div_ceil(scale);
        whole.parse::<u64>().ok()?.checked_mul(unit)?.checked_add(fraction)
    };
    bytes().map(Some).ok_or(Misuse::Size)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request<'_>, Misuse> {
        let mut words = Arguments::from(line);
        Request::parse(words.next().unwrap(), words)
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for size in ["1536M", "1.5G", "1.5 GiB", "1536 mb", "1610612736B"] {
            let line = format!("volume GROW a {size}");
            assert_eq!(parse(&line), Ok(Request::Grow { volume: "a", bytes: 3 << 29 }), "{size}");
        }
        for size in ["20", "+1G", "-1G", "G", "1.G", "1,5G", "1X", "99999999999T", "20 ro=on"] {
            assert_eq!(parse(&format!("volume create p/a {size}")), Err(Misuse::Size), "{size}");
        }
    }

    #[test]
    fn force_stands_on_either_side_and_nothing_else_is_taken_for_it() {
        for line in ["volume delete a --force", "volume delete --force a"] {
            assert_eq!(parse(line), Ok(Request::Delete { volume: "a", force: true }));
        }
        for line in ["volume delete a b", "volume delete a -f", "volume delete --force", "pool"] {
            assert!(matches!(parse(line), Err(Misuse::Usage(_))), "{line}");
        }
    }

    #[test]
    fn no_mistake_shows_a_word() {
        let words =
            ["create", "set", "grow", "delete", "list", "p/a", "é/é", "1G", "1", "chap=u:sesame"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let picks: Vec<_> =
                (0..random.usize(..6)).map(|_| random.choice(words).unwrap()).collect();
            let line = format!("volume {}", picks.join(" "));
            assert!(
                parse(&line).err().is_none_or(|it| !it.to_string().contains("sesame")),
                "{line}"
            );
        }
    }
}

//! The settings that start with `export.`, and the access rules that they share with all exports.

use bareib_storage::{Access, Config, ExportConfig, ExportName, Rule, Source, Transports};

use super::Problem;
use super::keys::Key;
use crate::spelling::Suggestion;

const PREFIX: &str = "export.";
const POOL_PREFIX: &str = "pool.";

/// These stand alone for all exports, or after `export.NAME.` for one. `allow` must be the first.
pub(super) const ACCESS_KEYS: [Key<Access>; Rule::ALL.len()] = {
    let (mut keys, mut index) = ([const { Key::switch("", |_, _| None) }; _], 0);
    while index < keys.len() {
        let Rule { name, expected, set } = Rule::ALL[index];
        (keys[index], index) = (Key { name, expected, set }, index + 1);
    }
    keys
};

const SOURCE: Key<ExportConfig> = Key {
    name: "export.NAME",
    expected: "nvme0, nvme0n1, serial:SERIAL/NSID or ram:64M (whole 4K), and perhaps `,ro`",
    set: |export, value| {
        let is_flag =
            |word: &str| ["ro", "rw"].iter().any(|it| it.eq_ignore_ascii_case(word.trim()));
        let (source, flag) =
            value.rsplit_once(',').filter(|it| is_flag(it.1)).unwrap_or((value, ""));
        // A mistyped flag must not pass for part of a serial number, and leave a disk writable.
        let is_whole = |it: &Source| {
            !source.contains(',') || matches!(it, Source::Serial { namespace: Some(_), .. })
        };
        export.source = Some(Source::parse(source.trim()).filter(is_whole)?);
        export.is_read_only = flag.trim().eq_ignore_ascii_case("ro");
        Some(())
    },
};

const POOL: Key<Option<Source>> = Key {
    name: "pool.NAME",
    expected: "serial:SERIAL or serial:SERIAL/NSID, as `drives` lists them",
    set: |source, value| {
        let is_serial = |it: &Source| matches!(it, Source::Serial { .. }) && !value.contains(',');
        Source::parse(value).filter(is_serial).map(|it| *source = Some(it))
    },
};

pub(super) const VIA: Key<ExportConfig> = Key {
    name: "via",
    expected: "any of nbd, iscsi, iser, nvme-rdma and nvme-tcp, parted by commas",
    set: |export, value| Transports::parse(value).map(|it| export.via = Some(it)),
};

/// Whether the value of `key` is read as a secret.
pub(super) fn is_secret(key: &str) -> bool {
    let last = key.rsplit('.').next().unwrap_or(key);
    // With one dot, the last part is the name of an export.
    let begins =
        |word: &str| last.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    key.matches('.').count() != 1 && ["chap", "dhchap", "ssh-host-key"].into_iter().any(begins)
}

/// Applies `key` if it is about one export.
pub(super) fn apply(
    config: &mut Config,
    key: &str,
    value: Option<&str>,
) -> Option<Result<(), Problem>> {
    let (_, rest) =
        key.split_at_checked(PREFIX.len()).filter(|it| it.0.eq_ignore_ascii_case(PREFIX))?;
    let (name, rule) = rest.split_once('.').map_or((rest, None), |(name, rule)| (name, Some(rule)));
    let export = ExportName::parse(name).ok_or_else(|| Problem::BadExportName(name.into()));
    Some(export.and_then(|name| Ok(config.export(name)?)).and_then(|export| match rule {
        None => SOURCE.apply(export, key, value),
        Some(rule) if VIA.is_called(rule) => VIA.apply(export, key, value),
        Some(rule) => match ACCESS_KEYS.iter().find(|known| known.is_called(rule)) {
            Some(known) => known.apply(&mut export.access, key, value),
            None => {
                let known = ACCESS_KEYS.map(|it| it.name).into_iter().chain([VIA.name]);
                Err(Problem::UnknownKey(key.into(), Suggestion::among(rule, known)))
            }
        },
    }))
}

/// Applies `key` if it is about one pool.
pub(super) fn apply_pool(
    config: &mut Config,
    key: &str,
    value: Option<&str>,
) -> Option<Result<(), Problem>> {
    let (start, name) = key.split_at_checked(POOL_PREFIX.len())?;
    start.eq_ignore_ascii_case(POOL_PREFIX).then(|| {
        let name = ExportName::parse(name).ok_or_else(|| Problem::BadPoolName(name.into()))?;
        let mut source = None;
        POOL.apply(&mut source, key, value)?;
        Ok(config.set_pool(name, source.expect("it has been set"))?)
    })
}

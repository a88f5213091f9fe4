//! The settings that start with `export.`, and the access rules that they share with all exports.

use bareib_storage::{
    Access, AllowList, Cache, Config, Credentials, DhchapKey, ExportConfig, ExportName, HostList,
    Source, Transports,
};

use super::Problem;
use super::keys::{Key, SUBNETS, choose};
use crate::spelling::Suggestion;

const PREFIX: &str = "export.";
const CREDENTIALS: &str = "USER:SECRET, each of 1 to 128 bytes";
const DHCHAP_KEY: &str = "a whole key from `nvme gen-dhchap-key`, which starts with DHHC-1";

/// These stand alone for all exports, or after `export.NAME.` for one. `allow` must be the first.
pub(super) const ACCESS_KEYS: [Key<Access>; 9] = [
    Key {
        name: "allow",
        expected: SUBNETS,
        set: |access, value| AllowList::parse(value).map(|it| access.allow = Some(it)),
    },
    Key {
        name: "chap",
        expected: CREDENTIALS,
        set: |access, value| Credentials::parse(value).map(|it| access.chap = Some(it)),
    },
    Key {
        name: "chap-mutual",
        expected: CREDENTIALS,
        set: |access, value| Credentials::parse(value).map(|it| access.chap_mutual = Some(it)),
    },
    Key {
        name: "dhchap",
        expected: DHCHAP_KEY,
        set: |access, value| DhchapKey::parse(value).map(|it| access.dhchap = Some(it)),
    },
    Key {
        name: "dhchap-mutual",
        expected: DHCHAP_KEY,
        set: |access, value| DhchapKey::parse(value).map(|it| access.dhchap_mutual = Some(it)),
    },
    Key {
        name: "hosts",
        expected: "NQNs and IQNs, parted by commas, of up to 4608 bytes in all",
        set: |access, value| HostList::parse(value).map(|it| access.hosts = Some(it)),
    },
    Key {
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
    Key {
        name: "fua",
        expected: "native or flush",
        set: |access, value| {
            choose(value, &[("native", false), ("flush", true)])
                .map(|it| access.flushes_for_fua = Some(it))
        },
    },
    Key {
        name: "write-fault",
        expected: "medium-error or no-space",
        set: |access, value| {
            choose(value, &[("medium-error", false), ("no-space", true)])
                .map(|it| access.write_fault_is_no_space = Some(it))
        },
    },
];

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

const VIA: Key<ExportConfig> = Key {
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
    key.matches('.').count() != 1 && (begins("chap") || begins("dhchap"))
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
